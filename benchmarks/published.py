"""Tasks of fev-bench for benchmarks/accuracy.py, scored as its published MASE is.

Windows are a horizon apart and end with the data. The scale is the mean absolute seasonal change of each window's past.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import sales

import forecast_assets

HEADER = ("Task", "Series", "Windows", "Forecast", "MASE", "Seasonal naive")
_KEY = ["series", "time"]
_FEWEST_WEEKS = 79


@dataclass(frozen=True)
class Task:
    file: str
    columns: dict[str, str | pl.Expr]
    known: list[str]
    horizon: int
    windows: int
    season: int


TASKS = {
    "fev-epf_np": Task(
        "power_prices/prices.parquet",
        {"series": "market", "time": "Date", "value": "price"},
        ["exog1", "exog2"],
        *(24, 20, 24),
    ),
    "fev-rossmann_1D": Task(
        "retail_rossmann/sales.parquet",
        {"series": pl.col("Store").cast(pl.String), "time": "Date", "value": "Sales"},
        ["Open", "Promo", "StateHoliday", "SchoolHoliday"],
        *(48, 3, 7),
    ),
    "fev-walmart": Task(
        "retail_walmart/sales.parquet",
        {"series": pl.format("{}_{}", "Store", "Dept"), "time": "Date", "value": "Weekly_Sales"},
        ["IsHoliday"],
        *(39, 1, 1),
    ),
}


def _rows(name: str, folder: Path) -> pl.DataFrame:
    """With each row's distance from its series' end. A series' rows are taken as consecutive periods only to score."""
    task = TASKS[name]
    rows = pl.read_parquet(folder / task.file).select(*task.known, **task.columns).filter(pl.col("series") != "PJM")
    rows = rows.filter(pl.len().over("series") >= _FEWEST_WEEKS).sort(_KEY).with_columns(pl.col("value").cast(float))
    return rows.with_columns(back=(pl.len() - pl.int_range(pl.len())).over("series"))


def measure(name: str, folder: Path | None, column: str) -> list[str]:
    if folder is None:
        raise SystemExit(f"{name} needs --data")
    task, rows, scores = TASKS[name], _rows(name, folder), []
    # The product forecasts a panel from one origin, so a series with gaps or an early end is laid on the last periods.
    times = rows["time"].unique().sort(descending=True)
    rows = rows.with_columns(time=times.gather(rows["back"] - 1)) if task.windows == 1 else rows
    options = {"id": "series", "time": "time", "value": "value", "horizon": task.horizon, "known": task.known}
    with tempfile.TemporaryDirectory() as out:
        for window in reversed(range(task.windows)):
            seen = rows.filter(pl.col("back") > window * task.horizon)
            ahead = pl.col("back") <= (window + 1) * task.horizon
            given = seen.with_columns(value=pl.when(~ahead).then("value")).drop("back")
            keep = {"out": out} if task.windows > 3 else {}  # many windows share their fits
            found = forecast_assets.forecast(given, **options, **keep, **sales.options_of(column))
            found = found.select("series", pl.col("time").cast(rows["time"].dtype), "forecast")
            past = seen.filter(~ahead).group_by("series")
            past = past.agg(
                scale=pl.col("value").diff(task.season).abs().mean(), last=pl.col("value").tail(task.season)
            )
            cases = seen.filter(ahead).join(found, on=_KEY, how="left").join(past.filter(pl.col("scale") > 0), "series")
            naive = pl.col("last").list.get(((window + 1) * task.horizon - pl.col("back")) % task.season)
            errors = [
                (each - pl.col("value")).abs() / pl.col("scale") for each in (pl.col("forecast").fill_null(0), naive)
            ]
            scores.append(cases.select(errors[0].mean().alias("own"), errors[1].mean().alias("naive")).row(0))
    mase = (f"{each:.3f}" for each in np.mean(scores, axis=0))
    return [name, f"{rows['series'].n_unique():,}", str(task.windows), column, *mase]
