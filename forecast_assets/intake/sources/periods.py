"""Source forecasts under the product's variable names and at its periods, after quality control.

A row depends only on forecasts issued by its own issue time: the other sources that it is compared with, the hours that
make up its day, and whether its source is finer than the product at all.
"""

from datetime import timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.variables import Bounds
from forecast_assets.core.tables import SOURCES, Table
from forecast_assets.intake.periods.semantics import feeds_of, is_instant
from forecast_assets.intake.periods.sensors import outside
from forecast_assets.intake.periods.vintages import (
    as_known,
    combine,
    continues,
    covers,
    happened,
    last_of,
    per_distinct,
)

SOURCE_PERIODS = Table(
    "source_periods",
    "Other people's forecasts of the product's variables and periods. A value that quality control refused is null.",
    {**SOURCES.columns, "amount": (pl.Float64, "For an event: the amount that the source forecast, if any.")},
)
SOURCE_FLAGS = Table(
    "source_flags",
    "The source values that quality control nulled.",
    {**SOURCES.columns, "rule": (pl.String, "bounds or outlier.")},
)
LAST_SECOND = timedelta(seconds=1)

_MIN_SOURCES, _MADS, _MAD_SCALE = 4, 5, 1.4826
_PERIOD = ("source", "series", "valid_time")
_VALUE, _LEVEL, _ISSUE = pl.col("value"), pl.col("quantile_level"), pl.col("issue_time")


def source_periods(rows: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
    """SOURCE_PERIODS from the rows of `read_sources`."""
    return SOURCE_PERIODS.concat(
        _variable_periods(rows, config, name, feed).with_columns(variable=pl.lit(name))
        for name, feed in _feeds(rows, config).items()
    )


def source_flags(rows: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
    """SOURCE_FLAGS: what `source_periods` nulls in these rows, and why."""
    return SOURCE_FLAGS.concat(
        _judged(rows, config, name, given).drop_nulls("rule").with_columns(variable=pl.lit(name))
        for name, feed in _feeds(rows, config).items()
        for given in dict.fromkeys((name, feed))
    )


def is_probability(config: ProductConfig, given: str) -> bool:
    """Whether a variable in the source files is one of the product's events, rather than the amount behind it."""
    return config.semantics(given) == "event"


def _feeds(rows: pl.DataFrame, config: ProductConfig) -> dict[str, str]:
    return feeds_of(config, rows["variable"].unique().sort().to_list())


def _variable_periods(rows: pl.DataFrame, config: ProductConfig, name: str, feed: str) -> pl.DataFrame:
    """A source's forecast of the variable itself comes before what can be derived from its feed."""
    direct = _at_periods(rows, config, name, name)
    if feed == name:
        return direct
    derived = _at_periods(rows, config, name, feed)
    if config.semantics(name) == "event":
        amounts = _points(derived).rename({"value": "amount"})
        derived = amounts.with_columns(value=happened(pl.col("amount"), config.variable(name)))
        case = [*_PERIOD, "issue_time"]
        direct = direct.join(amounts.select(*case, "amount"), on=case, how="left", maintain_order="left")
    return SOURCE_PERIODS.concat([direct, derived.filter(~_since_first(derived, direct))])


def _since_first(rows: pl.DataFrame, marks: pl.DataFrame) -> pl.Series:
    """Whether each row was issued at or after the first of its source's `marks` for the series."""
    keys = ["source", "series"]
    first = marks.group_by(keys).agg(first=_ISSUE.min())
    joined = rows.select(*keys, "issue_time").join(first, on=keys, how="left", maintain_order="left")
    return (joined["issue_time"] >= joined["first"]).fill_null(False)


def _points(rows: pl.DataFrame) -> pl.DataFrame:
    """Point forecasts, with the median standing in where there is none. Quantiles of parts do not add up."""
    central = rows.filter(_LEVEL.is_null() | (_LEVEL == 0.5))
    if central["quantile_level"].null_count() == central.height:
        return central
    case = [*_PERIOD, "issue_time"]
    return last_of(central.sort(*case, "quantile_level", nulls_last=True), *case).with_columns(quantile_level=None)


def _judged(rows: pl.DataFrame, config: ProductConfig, name: str, given: str) -> pl.DataFrame:
    """The rows of one variable in the files, with the `rule` that each breaks, if any."""
    rows, variable = rows.filter(variable=given).select(SOURCES.schema.names()), config.variable(name)
    if not config.quality_control:
        return rows.with_columns(rule=pl.lit(None, pl.String))
    probability = given == name and is_probability(config, name)
    bounds: Bounds | None = (0, 1) if probability else variable.bounds
    rows = rows.with_columns(rule=pl.when(outside(_VALUE, bounds)).then(pl.lit("bounds")))
    if variable.outlier is None or probability:
        return rows
    points = rows.with_row_index().filter(_LEVEL.is_null(), pl.col("rule").is_null(), _VALUE.is_not_null())
    return rows.with_columns(rows["rule"].scatter(_outliers(points, variable.outlier), "outlier"))


def _outliers(points: pl.DataFrame, floor: float) -> pl.Series:
    """The `index` of each point that is far from the sources' latest forecasts as they stood when it was issued."""
    sources = points["source"].n_unique()
    if sources < _MIN_SOURCES:
        return points["index"].clear()
    points = points.sort("series", "valid_time", "issue_time").with_columns(
        look=(~continues("series", "valid_time", "issue_time")).cum_sum() - 1,
        opens=~continues("series", "valid_time"),
        column=pl.col("source").rank("dense") - 1,
    )
    look, value = points["look"].to_numpy(), points["value"].to_numpy()
    issued = np.full((look[-1] + 1, sources), np.nan)
    issued[look, points["column"].to_numpy()] = value
    fresh = ~np.isnan(issued)
    fresh[look[points["opens"].to_numpy()]] = True  # nothing is carried over from another valid time
    latest = np.maximum.accumulate(np.where(fresh, np.arange(len(issued))[:, None], 0), axis=0)
    current = np.take_along_axis(issued, latest, axis=0)
    count = (~np.isnan(current)).sum(axis=1)
    median = _row_medians(current, count)
    spread = _MAD_SCALE * _row_medians(np.abs(current - median[:, None]), count)
    enough = count >= _MIN_SOURCES
    return points["index"].filter(
        enough[look] & (np.abs(value - median[look]) > np.maximum(_MADS * spread, floor)[look])
    )


def _row_medians(values: NDArray[np.float64], count: NDArray[np.int64]) -> NDArray[np.float64]:
    """Several times faster than `np.nanmedian` on many short rows. NaN sorts last."""
    ordered, rows = np.sort(values, axis=1), np.arange(len(values))
    return (ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2


def _at_periods(rows: pl.DataFrame, config: ProductConfig, name: str, given: str) -> pl.DataFrame:
    calendar = config.calendar
    rows = _judged(rows, config, name, given).with_columns(value=pl.when(pl.col("rule").is_null()).then(_VALUE))
    rows = rows.drop("rule").with_columns(
        stamp="valid_time",
        valid_time=per_distinct(rows["valid_time"], lambda time: calendar.start(calendar.index(time))),
    )
    inside = pl.col("stamp") != pl.col("valid_time")
    finer = _since_first(rows, rows.filter(inside))
    if not finer.any() or is_instant(config, name):
        return SOURCES.conform(rows.filter(~inside))
    return SOURCES.concat([rows.filter(~finer), _aggregates(rows.filter(finer), config, name)])


def _aggregates(rows: pl.DataFrame, config: ProductConfig, name: str) -> pl.DataFrame:
    """A period from the latest forecast of each of its parts, issued again whenever the source says more about it."""
    calendar, variable = config.calendar, config.variable(name)
    members = _points(rows.with_columns(valid_time="stamp", period="valid_time")).sort("issue_time")
    members = members.select(
        "source",
        "series",
        "stamp",
        "value",
        valid_time="period",
        known_at=per_distinct(members["issue_time"], lambda issue: _reissued(issue, calendar)),
    )
    step = pl.col("stamp").list.eval(pl.element().diff()).list.median()
    return (
        as_known(members, _PERIOD)
        .group_by(*_PERIOD, issue_time="known_at", maintain_order=True)
        .agg(_VALUE.drop_nulls(), pl.col("stamp").dt.epoch("us"))
        .filter(
            covers(_VALUE.list.len(), step, pl.col("valid_time"), calendar, variable),
            calendar.end(pl.col("valid_time")) > _ISSUE + LAST_SECOND,
        )
        .with_columns(value=combine(_VALUE, variable))
    )


def _reissued(issue: pl.Expr, calendar: Calendar) -> pl.Expr:
    """For days and longer periods, a source's issues are gathered at the last second of each local day."""
    if calendar.minutes is not None:
        return issue
    return Calendar("day", calendar.timezone).end(issue + LAST_SECOND - TICK) - LAST_SECOND
