"""Values that seem to be in other units, such as cases for pieces. Peaks and bulk orders are ordinary."""

from collections.abc import Iterator
from datetime import timedelta

import polars as pl

from forecast_assets.panel.doubts.comparison import Comparison, amount, named
from forecast_assets.panel.doubts.new_periods import is_christmas

_TIME, _VALUE, _RATIO = pl.col("time"), pl.col("value"), pl.col("ratio")
_WEEK, _MONTH = timedelta(days=7), timedelta(days=28)
_MANY = 6  # series, whose median is believed sooner


def _scaled(
    data: Comparison, past: pl.DataFrame, given: pl.DataFrame, groups: pl.DataFrame, *, plain_only: bool = False
) -> Iterator[str]:
    """A `group` whose median series is many times its usual size, and whose total is far from all that it has had."""
    calendar, count, median = data.calendar, pl.len(), _RATIO.median()
    given = given.join(groups, on="series").filter(~median.over("group", "time").is_between(1 / 5, 5, "none"))
    if given.is_empty():
        return
    totals = past.join(groups, on="series").group_by("group", "time").agg(_VALUE.sum())
    ranges = totals.group_by("group").agg(low=_VALUE.quantile(0.02, "lower"), high=_VALUE.max())
    is_many = (count >= _MANY) & (not plain_only)
    factor = pl.when(is_many).then(5).when(count >= 3).then(7).otherwise(float("inf") if plain_only else 70)
    beyond = pl.when(is_many).then(2.5).otherwise(4)
    # A short period can be all but closed. Fractions of what used to be whole numbers tell it from other units.
    can_shrink = pl.lit(calendar.length >= _WEEK) | (_VALUE.round() != _VALUE).any()
    is_open = is_many & (calendar.length >= _WEEK and not is_christmas(calendar, data.end, data.through))
    shrunk = median * pl.when(is_open | (calendar.length >= _MONTH)).then(factor).otherwise(factor.clip(70)) <= 1
    found = (
        given.join(ranges, on="group")
        .group_by("group", "time")
        .agg(
            "series",
            median,
            larger=(median >= factor) & (_VALUE.sum() >= beyond * pl.first("high")),
            smaller=shrunk & can_shrink & (_VALUE.sum() * beyond <= pl.first("low")),
        )
        .filter(pl.col("larger") | (pl.col("smaller") & (pl.lit(past["time"].max()) <= _TIME)))
        .sort("time", "group")
    )
    for row in found.head(1).iter_rows(named=True):
        times = f"{amount(row['ratio'])} times" if row["larger"] else f"1/{amount(1 / row['ratio'])} of"
        yield (
            f"The values of the period from {data.day(row['time'])} are {times} the usual ones, as if in other units. "
            f"It affects {named(row['series'])}."
        )


def _huge(data: Comparison, past: pl.DataFrame, steady: pl.DataFrame, size: float) -> Iterator[str]:
    """One steady series at hundreds of times its size, or three at dozens."""
    steady, most = steady.filter(_RATIO >= 40), pl.col("most")
    steady = steady.join(past.join(steady, on="series", how="semi").group_by("series").agg(most=_VALUE.max()), "series")
    is_far = 10 * most <= _VALUE
    is_alone = (_RATIO >= 300) & (100 * most <= _VALUE) & (size < _VALUE)
    is_together = is_far & ((is_far.sum() >= 3) & (_VALUE.filter(is_far).sum() > size)).over("time")
    for row in steady.filter(is_alone | is_together).sort(-_RATIO, "series").head(1).iter_rows(named=True):
        yield (
            f"'{row['series']}' has {amount(row['value'])} in the period from {data.day(row['time'])}, where about "
            f"{amount(row['usual'])} is usual and {amount(row['most'])} was the most."
        )


def other_units(data: Comparison, *, plain_only: bool = False) -> Iterator[str]:
    """Throughout a period, in one group of its series, or in a few of them. The first of these is said."""
    if not data.is_demand or data.changed.is_empty():
        return
    past, given = (rows.filter(_VALUE != 0).with_columns(_VALUE.abs()) for rows in (data.stored, data.changed))
    totals = past.group_by("time").agg(_VALUE.sum()).sort("time")
    if totals.height < 3:
        return
    recent = totals["time"].tail(12 if data.calendar.length >= _WEEK else _MONTH // data.calendar.length)
    own = past.filter(recent[0] <= _TIME).group_by("series").agg(usual=_VALUE.median(), sold=pl.len())
    given = given.join(own, on="series").with_columns(ratio=_VALUE / pl.col("usual"))
    series = past.select(pl.col("series").unique())
    found = [*_scaled(data, past, given, series.with_columns(group=pl.lit("")), plain_only=plain_only)]
    if not (found or plain_only):
        groups = series.with_columns(data.group_of(series["series"]))
        several = given.join(groups, on="series").filter(pl.len().over("group", "time") >= 3).drop("group")
        found += _scaled(data, past, several, groups)
        steady = given.filter(pl.col("sold") >= 0.8 * len(recent))
        found += _huge(data, past, steady, totals.select(_VALUE.median()).item())
    yield from found[:1]
