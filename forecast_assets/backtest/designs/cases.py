"""The cases of products with outside sources, and of nowcasts.

A case holds only what was known at its own issue time, whatever the span that it was built with. So cases are built
once and sliced per fold, and a partition's cases equal those of a longer run bit for bit.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Self

import numpy as np
import polars as pl

from forecast_assets.backtest.designs.as_of import (
    NEVER,
    Questions,
    SourceIssues,
    microseconds,
    with_latest_observation,
)
from forecast_assets.backtest.records import Fold
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.leads import with_lead_bucket
from forecast_assets.core.tables import CASE
from forecast_assets.methods.base import Array, Cases, Forecast, Mask

_ISSUE_EVERY = timedelta(minutes=30)
_RECENT = timedelta(hours=1)
_HOURLY_STALENESS = timedelta(hours=12)
_FEWEST_DAYS = {"day": 1, "week": 7, "month": 28, "quarter": 90, "year": 365}
_ORDER = ("issue_time", "series", "valid_time")


@dataclass(frozen=True)
class Issued:
    cases: Cases  # with the sources that feed combiners
    forecasts: dict[str, Forecast]  # every source as issued

    def rows(self, which: Mask | slice) -> Self:
        forecasts = {
            name: Forecast(forecast.point[which], None if forecast.quantiles is None else forecast.quantiles[which])
            for name, forecast in self.forecasts.items()
        }
        return type(self)(self.cases.rows(which), forecasts)


def source_cases(
    config: ProductConfig, variable: str, sources: pl.DataFrame, truth: pl.DataFrame, after: datetime, until: datetime
) -> Issued:
    """What the sources issued in (after, until], in order of issue time, series and valid time."""
    sources = sources.filter(pl.col("value").is_finite(), pl.col("issue_time") <= until)
    frame = _source_frame(config, sources, truth.filter(pl.col("known_at") <= until), after)
    return _with_sources(config, variable, frame, sources, SourceIssues.latest)


def nowcast_cases(
    config: ProductConfig, variable: str, sources: pl.DataFrame, truth: pl.DataFrame, after: datetime, until: datetime
) -> Issued:
    """The same for a nowcast, which is issued on a grid and interpolates its sources."""
    sources = sources.filter(pl.col("value").is_finite(), pl.col("issue_time") <= until)
    frame = _nowcast_frame(config, truth.filter(pl.col("known_at") <= until), after, until)
    return _with_sources(config, variable, frame, sources, SourceIssues.interpolated)


def _with_sources(
    config: ProductConfig,
    variable: str,
    frame: pl.DataFrame,
    sources: pl.DataFrame,
    look_up: Callable[[SourceIssues, Questions, int], Array],
) -> Issued:
    frame = with_lead_bucket(frame.with_columns(pl.col("lead").cast(pl.Int32), variable=pl.lit(variable)), config)
    frame = frame.select(*CASE, "lead", "lead_bucket", "latest_time", "latest_value")

    asked, latest = _questions(frame, "valid_time"), _questions(frame, "latest_time")
    forecasts, points, quantiles, at_latest, amounts = {}, {}, {}, {}, {}
    for name, issues in _by_source(config, sources, frame):
        values = look_up(issues, asked, _staleness(config, name, _until_next_issue(config)))
        forecasts[name] = forecast = _forecast(values)
        if not feeds_combiners(config, name):
            continue
        points[name] = forecast.point
        at_latest[name] = look_up(issues, latest, NEVER)[:, 0].copy()
        if forecast.quantiles is not None:
            quantiles[name] = forecast.quantiles
        if not np.isnan(issues.values[:, 1]).all():
            amounts[name] = values[:, 1].copy()
    return Issued(Cases(frame, points, quantiles, at_latest, source_amounts=amounts), forecasts)


def _for_a_fold(
    config: ProductConfig, sources: pl.DataFrame, cases: pl.DataFrame, fold: Fold
) -> Iterator[tuple[str, SourceIssues, Questions, int]]:
    """A demand fold takes what was issued by its `until`. At its origin, that stands for two periods, or a day."""
    asked = _questions(cases.with_columns(issue_time=fold.until), "valid_time")
    usual, late = max(2 * config.calendar.length, timedelta(days=1)), (fold.until - fold.origin) // TICK
    for name, issues in _by_source(config, sources.filter(pl.col("value").is_finite()), cases):
        yield name, issues, asked, _staleness(config, name, usual) + late


def source_forecasts(
    config: ProductConfig, sources: pl.DataFrame, cases: pl.DataFrame, fold: Fold
) -> dict[str, Forecast]:
    """Each source's latest forecast for a demand fold's cases."""
    found = _for_a_fold(config, sources, cases, fold)
    return {name: _forecast(issues.latest(asked, staleness)) for name, issues, asked, staleness in found}


def source_issue_times(
    config: ProductConfig, sources: pl.DataFrame, cases: pl.DataFrame, fold: Fold
) -> dict[str, pl.Series]:
    """When each of those was issued."""
    found = _for_a_fold(config, sources, cases, fold)
    return {name: issues.latest_issue_times(asked, staleness) for name, issues, asked, staleness in found}


def _staleness(config: ProductConfig, source: str, usual: timedelta) -> int:
    """The age, in microseconds, at which a source's forecast is too old for a case."""
    named = [entry for entry in config.forecasts if entry.name == source]
    for entry in named or [entry for entry in config.forecasts if entry.name is None]:
        if entry.staleness is not None:
            return max(entry.staleness // TICK, 1)
    return usual // TICK


def _until_next_issue(config: ProductConfig) -> timedelta:
    if config.calendar.minutes is not None:
        return _HOURLY_STALENESS
    # The shortest that a period can be, so that last period's issue never stands in, even across a clock change.
    weeks = config.calendar.weeks
    return timedelta(days=7 * min(weeks) if weeks else _FEWEST_DAYS[config.frequency], hours=-1)


def feeds_combiners(config: ProductConfig, source: str) -> bool:
    for entry in config.forecasts:
        if entry.compete_only is True and entry.name is None and len(config.forecasts) > 1:
            raise ConfigError(
                f"{config.name}: forecasts.compete_only is true for one of several tables, which has no name. "
                "List its sources instead, as in `compete_only: [planner]`, or give the table a `name`."
            )
        if entry.compete_only is True and entry.name in (None, source):
            return False
        if isinstance(entry.compete_only, tuple) and source in entry.compete_only:
            return False
    return True


def _source_frame(config: ProductConfig, sources: pl.DataFrame, truth: pl.DataFrame, after: datetime) -> pl.DataFrame:
    index = config.calendar.index
    cases = (
        sources.filter(pl.col("issue_time") > after)
        .select(_ORDER)
        .unique()
        .with_columns(lead=index(pl.col("valid_time")) - index(pl.col("issue_time")))
        .filter(pl.col("lead") >= 0)
        .sort(_ORDER)
    )
    return with_latest_observation(cases, truth)


def _nowcast_frame(config: ProductConfig, truth: pl.DataFrame, after: datetime, until: datetime) -> pl.DataFrame:
    calendar = config.calendar
    step = max(1, (config.backtest.issue_every or _ISSUE_EVERY) // calendar.length)
    recent = _RECENT + max(config.observations.delay or timedelta(), timedelta())
    first = calendar.index(pl.max_horizontal(pl.col("time").min() - TICK, pl.lit(after, truth["time"].dtype)))
    last = calendar.index(pl.min_horizontal(pl.col("time").max() + recent, pl.lit(until, truth["time"].dtype)))
    issues = (
        truth.group_by("series")
        .agg(first=(first // step + 1) * step, last=last)
        .filter(pl.col("first") <= pl.col("last"))
        .select("series", period=pl.int_ranges("first", pl.col("last") + 1, step))
        .explode("period")
        .with_columns(issue_time=calendar.start(pl.col("period")))
        .sort("issue_time", "series")
    )
    return (
        with_latest_observation(issues, truth)
        .filter(pl.col("issue_time") - pl.col("latest_time") <= recent)
        .join(pl.DataFrame({"lead": range(1, config.horizon + 1)}), how="cross", maintain_order="left_right")
        .with_columns(valid_time=calendar.start(pl.col("period") + pl.col("lead")))
    )


def _series_code(cases: pl.DataFrame) -> pl.Expr:
    """Numbers the series that have cases. Others are null."""
    return pl.col("series").cast(pl.Enum(cases["series"].unique().sort()), strict=False).to_physical().cast(pl.Int64)


def _questions(cases: pl.DataFrame, time: str) -> Questions:
    codes = cases.select(_series_code(cases)).to_series().to_numpy()
    valid = cases[time].dt.epoch("us").fill_null(-(NEVER // 2)).to_numpy()
    return Questions(codes, valid, microseconds(cases["issue_time"]))


def _by_source(config: ProductConfig, sources: pl.DataFrame, cases: pl.DataFrame) -> Iterator[tuple[str, SourceIssues]]:
    coded = sources.with_columns(code=_series_code(cases).fill_null(cases.height))
    for (name,), rows in sorted(coded.partition_by("source", as_dict=True).items()):
        yield str(name), SourceIssues(rows, config.quantiles)


def _forecast(values: Array) -> Forecast:
    return Forecast(values[:, 0].copy(), values[:, 2:].copy() if values.shape[1] > 2 else None)
