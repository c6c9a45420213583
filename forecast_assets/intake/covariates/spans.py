"""A promotion from one day to another, in a product by the week or longer, counts for the days that it has."""

from datetime import timedelta

import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.intake.covariates.meanings import OFFERS, OPEN, PRICES
from forecast_assets.intake.layouts.names import words_of

_TIME, _UNTIL, _VALUE = pl.col("time"), pl.col("until"), pl.col("value")


def cuts_periods(spans: pl.DataFrame, calendar: Calendar) -> bool:
    """Not if the dates are all periods' first days, or all their last: then they name whole periods."""
    if calendar.length <= timedelta(days=1):
        return False
    days, day = pl.concat([spans["time"], spans["until"].alias("time")]).to_frame(), Calendar("day", calendar.timezone)
    is_first = day.start(day.index(_TIME)) == calendar.start(calendar.index(_TIME))
    return not days.select(is_first.all() | (day.end(_TIME) == calendar.end(_TIME)).all()).item()


def elsewhere(name: str, values: pl.Series) -> float | None:
    """A column's value on the days that no row covers, if that goes without saying, as a price's does not."""
    words = words_of(name)
    if values.count() and values.drop_nulls().is_in([0.0, 1.0]).all():
        return float(bool(words & OPEN))
    return 0.0 if values.count() and words & OFFERS and not words & PRICES else None


def by_days(rows: pl.DataFrame, calendar: Calendar, rest: float) -> pl.DataFrame:
    """`rows` each lie in one period, from `time` to `until` at the most. Each gets the mean of that period's days."""
    day, period = Calendar("day", calendar.timezone), ["series", "period", "stated_at"]
    first, end = day.index(calendar.start(pl.col("period"))), day.index(calendar.end(_TIME))
    rows = rows.with_columns(period=calendar.index(_TIME))
    days = rows.drop_nulls("value").select(
        *period,
        added=_VALUE - rest,
        length=end - first,
        day=pl.int_ranges(day.index(_TIME), pl.min_horizontal(day.index(_UNTIL + TICK), end)),
    )
    days = days.explode("day").group_by(*period, "day").agg(pl.mean("added"), pl.first("length"))
    means = days.group_by(period).agg(value=(rest + pl.col("added").sort().sum() / pl.first("length")).round(9))
    return rows.drop("value").join(means, on=period, how="left", nulls_equal=True, maintain_order="left")
