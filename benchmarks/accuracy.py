"""Print the accuracy tables of docs/accuracy.md: python benchmarks/accuracy.py [SET]... [--columns ...] [--data DIR]

The default and `champion` run through `forecast_assets.forecast` and see the training part alone. Seasonal naive and
AutoETS are statsforecast's own, and the scores are computed here, so neither depends on the code that is measured.
"""

import argparse
import json
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
import published
import sales

import forecast_assets
from forecast_assets.core.calendar import Calendar
from forecast_assets.intake import competitions

COMPETITIONS = [f"{name}-{period}" for period in ("monthly", "quarterly", "yearly") for name in ("m3", "tourism")]
HELD_OUT = {"demand_carparts": 12, "demand_auto": 6}  # months; these sets are read from --data
COLUMNS = ("default", "fast", "thorough", "chronos-2", "champion", "AutoETS", "SeasonalNaive")
HEADER = (
    "Data set",
    "Series",
    "Forecast",
    "MASE",
    "RMSSE",
    "Bias",
    "80% band covers",
    "Interval score",
    "Reported MASE",
)


@dataclass(frozen=True)
class DataSet:
    name: str
    frequency: str
    train: pl.DataFrame
    test: pl.DataFrame

    @property
    def horizon(self) -> int:
        return self.test["time"].n_unique()

    @property
    def season(self) -> int:
        return Calendar(self.frequency).seasons[0]

    def sample(self, size: int) -> "DataSet":
        series = self.train["series"].unique().sort().to_numpy()
        kept = pl.col("series").is_in(np.random.default_rng(0).permutation(series)[:size].tolist())
        return replace(self, train=self.train.filter(kept), test=self.test.filter(kept))


def read(name: str, folder: Path | None) -> DataSet:
    if name not in HELD_OUT:
        return DataSet(name, competitions.FREQUENCIES[name], *competitions.load(name))
    if folder is None:
        raise SystemExit(f"{name} needs --data, a folder with {name}/observations.parquet")
    frame = pl.read_parquet(folder / name / "observations.parquet").select("series", pl.col("time").dt.date(), "value")
    complete = frame.filter(pl.len().over("series") == pl.col("time").n_unique()).sort("series", "time")
    held_out = pl.col("time") >= frame["time"].unique().sort()[-HELD_OUT[name]]
    return DataSet(name, "month", complete.filter(~held_out), complete.filter(held_out))


def by_product(data: DataSet, column: str) -> tuple[pl.DataFrame, float | None]:
    """The forecasts, and the MASE that the product reported before it saw the test part."""
    with tempfile.TemporaryDirectory() as out:
        forecasts = forecast_assets.forecast(
            data.train,
            id="series",
            time="time",
            value="value",
            horizon=data.horizon,
            frequency=data.frequency,
            out=out,
            **sales.options_of(column),
        )
        reported = json.loads((Path(out) / "forecasts.json").read_text())["accuracy"]
    (groups,) = reported.values()
    return forecasts.sort("series", "time"), groups["all"]["mase"]


def by_statsforecast(data: DataSet, column: str) -> pl.DataFrame:
    from statsforecast import models

    def one(values: np.ndarray) -> np.ndarray:
        try:
            return getattr(models, column)(season_length=data.season).forecast(values, data.horizon)["mean"]
        except NotImplementedError:  # too short for AutoETS
            return np.full(data.horizon, values[-1])

    parts = data.train.sort("series", "time").partition_by("series")
    with warnings.catch_warnings(action="ignore"):
        points = np.concatenate([one(part["value"].to_numpy()) for part in parts])
    return data.test.sort("series", "time").select("series", "time", forecast=points.clip(0))


def scores(data: DataSet, forecasts: pl.DataFrame) -> list[str]:
    """Means over the series that have a scale. Competition sets scale by the season, spare parts by one period."""
    change = pl.col("value").diff(1 if data.name in HELD_OUT else data.season)
    scales = data.train.sort("time").group_by("series").agg(scale=change.abs().mean(), squared=(change**2).mean())
    forecasts = forecasts.with_columns(pl.col("time").cast(data.test["time"].dtype))
    cases = data.test.join(forecasts, on=["series", "time"]).join(scales, on="series")
    if cases.height != data.test.height or cases["forecast"].null_count():
        raise SystemExit(f"{data.name}: some test cases have no forecast")
    error, value = pl.col("forecast") - pl.col("value"), pl.col("value")
    by_series = cases.filter(pl.col("scale") > 0).group_by("series")
    mase, rmsse = (
        by_series.agg((error.abs() / pl.col("scale")).mean(), r=(error**2 / pl.col("squared")).mean().sqrt())
        .drop("series")
        .mean()
        .row(0)
    )
    cells = [f"{mase:.3f}", f"{rmsse:.3f}", f"{cases.select(error.sum() / value.sum()).item():+.1%}"]
    if "lo_80" not in cases.columns:
        return [*cells, "", ""]
    low, high = pl.col("lo_80"), pl.col("hi_80")
    interval = high - low + 10 * ((low - value).clip(0) + (value - high).clip(0))
    covered, interval_score = cases.select(value.is_between(low, high).mean(), interval.mean()).row(0)
    return [*cells, f"{covered:.1%}", f"{interval_score:,.{2 if interval_score < 100 else 0}f}"]


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def show_header(names: tuple[str, ...]) -> None:
    print()
    show(*names)
    show(*["---"] * len(names))


def measure(data: DataSet, columns: list[str], champion_series: int) -> None:
    """`champion` is slow on the competitions, so it gets a sample, and the default is scored on that sample too."""
    default = None
    for column in (column for column in COLUMNS if column in columns):
        part = data.sample(champion_series) if column == "champion" and data.name not in HELD_OUT else data
        if column in ("AutoETS", "SeasonalNaive"):
            forecasts, reported = by_statsforecast(part, column), None
        else:
            forecasts, reported = by_product(part, column)
        series = part.test["series"].n_unique()
        show(data.name, f"{series:,}", column, *scores(part, forecasts), "" if reported is None else f"{reported:.3f}")
        default = forecasts if column == "default" else default
        if default is not None and part.test.height < data.test.height:
            show(data.name, f"{series:,}", "default, on champion's sample", *scores(part, default), "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help="Default: all, but without --data only those that need no file.")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=["default", *COLUMNS[4:]])
    parser.add_argument("--data", type=Path, help="The folder that docs/accuracy.md describes.")
    parser.add_argument("--champion-series", type=int, default=30, help="The size of champion's seeded sample.")
    arguments = parser.parse_args()
    from_files = (*HELD_OUT, *sales.FROM_FILES, *published.TASKS) if arguments.data else ()
    names = arguments.sets or [*COMPETITIONS, "taylor", *from_files, *sales.SIMULATED]
    of_sales = [name for name in names if name in (*sales.FROM_FILES, *sales.SIMULATED)]
    blends = [each for each in COLUMNS[:4] if each in arguments.columns]
    if of_sales:
        show_header(sales.HEADER)
    for name in of_sales:
        for row in sales.measure(name, arguments.data, blends):
            show(*row)
    if tasks := [name for name in names if name in published.TASKS]:
        show_header(published.HEADER)
    for name in tasks:
        for column in blends:
            show(*published.measure(name, arguments.data, column))
    if others := [name for name in names if name not in (*of_sales, *tasks)]:
        show_header(HEADER)
    for name in others:
        measure(read(name, arguments.data), arguments.columns, arguments.champion_series)


if __name__ == "__main__":
    main()
