"""The sales sets of benchmarks/accuracy.py: retail tasks, order lines and simulated panels."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

import forecast_assets

TASKS = ("rossmann", "walmart", "walmart_christmas", "orange_juice", "m5_monthly")
ORDERS, SIMULATED = ("online-retail-weekly",), ("simulated-poisson", "simulated-lognormal")
HEADER = ("Data set", "Series", "Forecast", "WAPE", "Bias", "80% band covers", "Interval score")
_KEY = ["series", "time"]
_BEST_SELLERS, _WEEKS = 200, 8


@dataclass(frozen=True)
class Sales:
    train: pl.DataFrame
    test: pl.DataFrame


def read(name: str, folder: Path | None) -> Sales:
    if name in SIMULATED:
        return _simulated(name)
    if folder is None:
        raise SystemExit(f"{name} needs --data")
    if name in ORDERS:
        return _weekly_orders(folder / "orders_online_retail" / "order_lines.parquet")
    return Sales(*(pl.read_parquet(folder / "tasks" / name / f"{part}.parquet") for part in ("history", "future")))


def _split(frame: pl.DataFrame, periods: int) -> Sales:
    held_out = pl.col("time") >= frame["time"].unique().sort()[-periods]
    return Sales(frame.filter(~held_out), frame.filter(held_out))


def _simulated(name: str) -> Sales:
    random, shape = np.random.default_rng(0), (300, 60)
    values = random.poisson(2, shape) if name == "simulated-poisson" else random.lognormal(3, 0.8, shape)
    months = pl.date_range(date(2020, 1, 1), date(2024, 12, 1), "1mo", eager=True).to_frame("time")
    cases = pl.DataFrame({"series": [f"simulated_{row}" for row in range(shape[0])]}).join(months, how="cross")
    return _split(cases.with_columns(value=values.ravel().astype(float)), 12)


def _weekly_orders(path: Path) -> Sales:
    """Net units in whole weeks, of the items that sold most before the weeks that are held out."""
    lines = pl.read_parquet(path).select(
        series="sku", time=pl.col("time").dt.date().dt.truncate("1w"), value="quantity"
    )
    lines = lines.filter(pl.col("time").is_between(pl.min("time"), pl.max("time"), closed="none"))
    sums = lines.group_by(_KEY).agg(pl.sum("value").clip(0).cast(pl.Float64))
    weeks = pl.date_range(sums["time"].min(), sums["time"].max(), "1w", eager=True).to_frame("time")
    totals = sums.filter(pl.col("time") < weeks["time"][-_WEEKS]).group_by("series").agg(pl.sum("value"))
    best = totals.sort("value", "series", descending=True).head(_BEST_SELLERS).select("series")
    return _split(best.join(weeks, how="cross").join(sums, on=_KEY, how="left").fill_null(0).sort(_KEY), _WEEKS)


def _scores(data: Sales, forecasts: pl.DataFrame) -> list[str]:
    """All over the total truth. A series with no forecast counts as one of 0."""
    forecasts = forecasts.with_columns(pl.col("time").cast(data.test["time"].dtype))
    cases = data.test.join(forecasts, on=_KEY, how="left").fill_null(0)
    value, low, high = pl.col("value"), pl.col("lo_80"), pl.col("hi_80")
    error = pl.col("forecast") - value
    wape, bias = cases.select(error.abs().sum() / value.sum(), bias=error.sum() / value.sum()).row(0)
    if "lo_80" not in cases.columns:
        return [f"{wape:.3f}", f"{bias:+.1%}", "", ""]
    interval = high - low + 10 * ((low - value).clip(0) + (value - high).clip(0))
    covered, score = cases.select(value.is_between(low, high).mean(), interval.sum() / value.sum()).row(0)
    return [f"{wape:.3f}", f"{bias:+.1%}", f"{covered:.1%}", f"{score:.3f}"]


def measure(name: str, folder: Path | None, presets: list[str]) -> Iterator[list[str]]:
    data = read(name, folder)
    labels = [name, f"{data.test['series'].n_unique():,}"]
    options = {"id": "series", "time": "time", "value": "value", "horizon": data.test["time"].n_unique()}
    for column in presets:
        preset = None if column == "default" else column
        forecasts = forecast_assets.forecast(data.train.select(*_KEY, "value"), preset=preset, **options)
        yield [*labels, column, *_scores(data, forecasts)]
        if known := [each for each in data.test.columns if each not in (*_KEY, "value")]:
            planned = pl.concat([data.train, data.test.with_columns(value=None)], how="vertical_relaxed")
            forecasts = forecast_assets.forecast(planned, preset=preset, known=known, **options)
            yield [*labels, f"{column}, with covariates", *_scores(data, forecasts)]
    if name in ORDERS:
        means = data.train.sort("time").group_by("series").agg(forecast=pl.col("value").tail(_WEEKS).mean())
        yield [*labels, f"mean of {_WEEKS} weeks", *_scores(data, data.test.select(_KEY).join(means, on="series"))]
