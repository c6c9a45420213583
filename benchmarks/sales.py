"""The sales sets of benchmarks/accuracy.py: retail tasks, order lines, stock-outs and simulated panels."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import forecast_assets

TASKS = ("rossmann", "walmart", "walmart_christmas", "orange_juice", "m5_monthly")
BY_DAY, BY_WEEK, STOCK_OUTS = "online-retail-daily", "online-retail-weekly", "vn2-after-stock-outs"
BY_REVENUE = "online-retail-weekly-by-revenue"
FROM_FILES, SIMULATED = (*TASKS, BY_WEEK, BY_REVENUE, BY_DAY, STOCK_OUTS), ("simulated-poisson", "simulated-lognormal")
HEADER = ("Data set", "Series", "Forecast", "WAPE", "Bias", "80% band covers", "Interval score")
_KEY = ["series", "time"]
_BEST_SELLERS, _WEEKS = 200, 8
_WITH_NOISE, _NOISE_COLUMNS = "orange_juice", 10


@dataclass(frozen=True)
class Sales:
    train: pl.DataFrame
    test: pl.DataFrame


def read(name: str, folder: Path | None) -> Sales:
    if name in SIMULATED:
        return _simulated(name)
    if folder is None:
        raise SystemExit(f"{name} needs --data")
    if name in (BY_DAY, BY_WEEK, BY_REVENUE):
        period, measure = "1d" if name == BY_DAY else "1w", "revenue" if name == BY_REVENUE else "value"
        return _orders(folder / "orders_online_retail" / "order_lines.parquet", period, measure)
    if name == STOCK_OUTS:
        return _after_stock_outs(folder / "retail_vn2" / "sales.parquet")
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


def _orders(path: Path, period: str, measure: str) -> Sales:
    """Net units in whole weeks, of the items that sold most by that measure before the weeks that are held out."""
    week = pl.col("time").dt.truncate("1w")
    columns = {"time": pl.col("time").dt.date(), "revenue": pl.col("quantity") * pl.col("unit_price")}
    lines = pl.read_parquet(path).select(series="sku", value="quantity", **columns)
    lines = lines.filter(week.is_between(week.min(), week.max(), closed="none"))
    sums = lines.group_by("series", pl.col("time").dt.truncate(period))
    sums = sums.agg(pl.sum("value", "revenue").clip(0).cast(pl.Float64))
    times = pl.date_range(sums["time"].min(), sums["time"].max(), period, eager=True).to_frame("time")
    held_out = _WEEKS * (7 if period == "1d" else 1)
    totals = sums.filter(pl.col("time") < times["time"][-held_out]).group_by("series").agg(pl.sum(measure))
    best = totals.sort(measure, "series", descending=True).head(_BEST_SELLERS).select("series")
    rows = best.join(times, how="cross").join(sums.drop("revenue"), on=_KEY, how="left")
    return _split(rows.fill_null(0).sort(_KEY), held_out)


def _after_stock_outs(path: Path) -> Sales:
    """The origin is the week in which most items that had sold were out of stock. They are scored when in stock."""
    rows = pl.read_parquet(path).select(
        series=pl.format("{}_{}", "Store", "Product"), time="Date", value="Sales", in_stock="InStock"
    )
    lacking = rows.sort(_KEY).filter(~pl.col("in_stock") & (pl.col("value").cum_sum().over("series") > 0))
    origin = lacking["time"].mode().max()
    out, end = lacking.filter(time=origin)["series"].implode(), origin + timedelta(weeks=_WEEKS)
    test = rows.filter("in_stock", pl.col("series").is_in(out), pl.col("time").is_between(origin, end, closed="right"))
    return Sales(rows.filter(pl.col("time") <= origin), test.drop("in_stock"))


def options_of(column: str) -> dict[str, Any]:
    """What a column of the tables adds to the default."""
    named = {"default": {}, "champion": {"policy": "champion"}, "chronos-2": {"methods": ["chronos-2"]}}
    return named.get(column, {"preset": column})


def _cases(data: Sales, forecasts: pl.DataFrame) -> pl.DataFrame:
    """A series with no forecast counts as one of 0."""
    forecasts = forecasts.with_columns(pl.col("time").cast(data.test["time"].dtype))
    return data.test.join(forecasts, on=_KEY, how="left").fill_null(0)


def _scores(data: Sales, forecasts: pl.DataFrame) -> list[str]:
    """All over the total truth."""
    cases, value, low, high = _cases(data, forecasts), pl.col("value"), pl.col("lo_80"), pl.col("hi_80")
    error = pl.col("forecast") - value
    wape, bias = cases.select(error.abs().sum() / value.sum(), bias=error.sum() / value.sum()).row(0)
    if "lo_80" not in cases.columns:
        return [f"{wape:.3f}", f"{bias:+.1%}", "", ""]
    interval = high - low + 10 * ((low - value).clip(0) + (value - high).clip(0))
    covered, score = cases.select(value.is_between(low, high).mean(), interval.sum() / value.sum()).row(0)
    return [f"{wape:.3f}", f"{bias:+.1%}", f"{covered:.1%}", f"{score:.3f}"]


def _inputs(name: str, data: Sales) -> Iterator[tuple[str, pl.DataFrame, dict[str, Any]]]:
    """Each way in which a set is given to the product: its label, its rows and the roles of their columns."""
    yield "", data.train.select(*_KEY, "value"), {}
    if name == STOCK_OUTS:
        yield ", with stock", data.train, {"in_stock": "in_stock"}
    if known := [each for each in data.test.columns if each not in (*_KEY, "value")]:
        planned = pl.concat([data.train, data.test.with_columns(value=None)], how="vertical_relaxed")
        yield ", with covariates", planned, {"known": known}
        if name == _WITH_NOISE:
            noise = pl.DataFrame(np.random.default_rng(0).normal(size=(planned.height, _NOISE_COLUMNS)))
            yield ", with those and noise", planned.hstack(noise), {"known": [*known, *noise.columns]}


def measure(name: str, folder: Path | None, columns: list[str]) -> Iterator[list[str]]:
    data = read(name, folder)
    labels = [name, f"{data.test['series'].n_unique():,}"]
    options = {"id": "series", "time": "time", "value": "value", "horizon": data.test["time"].n_unique()}
    for column in columns:
        for label, rows, roles in _inputs(name, data):
            forecasts = forecast_assets.forecast(rows, **options, **roles, **options_of(column))
            if name == BY_DAY:  # the shop has never sold on one
                saturdays = forecasts.filter(pl.col("time").dt.weekday() == 6)["forecast"].sum()
                label = f", {saturdays / forecasts['forecast'].sum():.1%} of it on Saturdays"
            if name == STOCK_OUTS:  # WAPE favours a low forecast of such small counts
                squares = _cases(data, forecasts).select((pl.col("forecast") - pl.col("value")) ** 2).to_series()
                label += f", RMSE {np.sqrt(squares.to_numpy().mean()):.2f}"
            yield [*labels, column + label, *_scores(data, forecasts)]
    if name in (BY_WEEK, BY_REVENUE):
        means = data.train.sort("time").group_by("series").agg(forecast=pl.col("value").tail(_WEEKS).mean())
        yield [*labels, f"mean of {_WEEKS} weeks", *_scores(data, data.test.select(_KEY).join(means, on="series"))]
