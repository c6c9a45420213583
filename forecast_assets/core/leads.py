"""Lead buckets and rounds: how cases are grouped for scores and for tests.

A case's `lead` is a whole number of periods. For a source or a nowcast it is the period of the valid time minus the
period of the issue time; for demand it is the step, from 1 for the first period after the history.
"""

from collections.abc import Sequence
from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.core.config import ProductConfig

_HOURS = (0, 1, 3, 6, 12, 24, 48, 96, 168, 240)
_MINUTES = (0, 5, 15, 30, 45, 61)
_DAYS = {0: "D1", 2: "D2", 3: "D3-4", 5: "D5-7", 8: "D8-10", 11: "D11+"}


def _span(first: int, following: int | None, unit: str) -> str:
    return f"{first}{unit}+" if following is None else f"{first}-{60 if following == 61 else following}{unit}"


def _step(config: ProductConfig, lead: int) -> str:
    minutes = config.calendar.minutes
    if minutes is not None:
        return f"{lead * minutes // 60}h" if minutes % 60 == 0 else f"{lead * minutes}min"
    return f"{'P' if config.calendar.weeks else config.frequency[0].upper()}{lead}"


def _last_at_or_below(edges: Sequence[int], value: int) -> tuple[int, int | None]:
    first = max((edge for edge in edges if edge <= value), default=edges[0])
    return first, min((edge for edge in edges if edge > first), default=None)


def bucket_of(config: ProductConfig, lead: int) -> str:
    """The label of a lead's bucket. Buckets are closed on the left."""
    minutes = config.calendar.minutes
    if isinstance(config.lead_buckets, tuple):
        first, following = _last_at_or_below(sorted({0, *config.lead_buckets}), lead)
        if following is None:
            return f"{_step(config, first)}+"
        return "-".join(dict.fromkeys((_step(config, first), _step(config, following - 1))))
    if config.lead_buckets == "default" and config.frequency == "day":
        return _DAYS[_last_at_or_below(list(_DAYS), lead)[0]]
    if config.lead_buckets == "default" and minutes is not None:
        if config.kind == "nowcast":
            return _span(*_last_at_or_below(_MINUTES, lead * minutes), "min")
        return _span(*_last_at_or_below(_HOURS, lead * minutes // 60), "h")
    return _step(config, lead)


def with_lead_bucket(cases: pl.DataFrame, config: ProductConfig) -> pl.DataFrame:
    labels = {lead: bucket_of(config, lead) for lead in cases["lead"].unique()}
    return cases.with_columns(lead_bucket=pl.col("lead").replace_strict(labels, return_dtype=pl.String))


def round_calendar(config: ProductConfig) -> Calendar:
    """A round is a day, an hour for a nowcast, or a period of the data where that is longer."""
    if config.calendar.length > timedelta(days=1):
        return config.calendar
    return Calendar("hour" if config.kind == "nowcast" else "day", config.timezone)


def round_of(config: ProductConfig, issue_time: pl.Expr) -> pl.Expr:
    """The end of the round that an issue time falls in. Like a partition, a round includes its end."""
    return round_calendar(config).end(issue_time - TICK)
