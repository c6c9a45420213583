"""A part of the panel that is missing from the newest period, such as one region, while the rest is as usual.

Only what has sold all year round is missed. Anything else may be a season's range that has ended.
"""

from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise

import numpy as np
import polars as pl

from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.panel.doubts.comparison import Comparison, named
from forecast_assets.panel.doubts.new_periods import is_christmas

_TIME, _VALUE = pl.col("time"), pl.col("value")
_WEEK, _YEAR = timedelta(days=7), timedelta(days=364)
_MEMORY = timedelta(days=400)  # a closing can come some weeks later than last year's
_STEADY = 8  # weeks or months, at the least
_FEWEST, _SHARE = 6, 0.15  # steady sellers that stop, and their share
_NO_LUCK = 0.1  # of the series that sell are steady. Among many slow sellers, a few seem so by chance.
_GROUP_SHARE = 0.01  # of the series that sell
_CHANCE = 0.005  # that any group sells nothing, if each series skips periods as often as it has


def _sold(data: Comparison, periods: int) -> tuple[pl.Series, np.ndarray]:
    """Whether each series sold in each recent run of so many periods, the newest first and without Christmas."""
    calendar, through = data.calendar, data.calendar.index_at(data.through)
    parts = (data.stored.filter(data.through - _MEMORY <= _TIME), data.given.filter(data.end <= _TIME))
    rows = pl.concat(each.filter(_VALUE > 0).select("series", "time") for each in parts)
    back = ((through - 1 - per_distinct(rows["time"], calendar.index)) // periods).clip(0).to_numpy()
    series = rows["series"].unique().sort()
    sold = np.zeros((len(series), int(back.max(initial=0)) + 1), dtype=bool)
    sold[rows["series"].cast(pl.Enum(series)).to_physical().to_numpy(), back] = True
    edges = [calendar.start_at(through - run * periods) for run in range(sold.shape[1] + 1)]
    runs = [run for run, (end, start) in enumerate(pairwise(edges)) if not is_christmas(calendar, start, end)]
    return series, sold[:, runs[:-1] if periods > 1 else runs]  # the oldest week can lack days


def _missing_groups(data: Comparison, series: pl.Series, sold: np.ndarray) -> list[str]:
    """Those that have not paused before, and whose silence is no chance."""
    group, skipping = data.group_of(series), 1 - sold[:, 1:].sum(axis=1) / sold.shape[1]
    by_group = pl.DataFrame(sold, orient="row").with_columns(chance=np.log(skipping)).group_by(group).sum().drop_nulls()
    selling = by_group.drop("group", "chance").to_numpy()
    is_missing = (
        (selling[:, 0] == 0)
        & (selling[:, 1:] > 0).all(axis=1)
        & (selling[:, 1] >= _GROUP_SHARE * sold[:, 1].sum())
        & (np.exp(by_group["chance"].to_numpy()) * by_group.height * data.shards <= _CHANCE)
    )
    return by_group["group"].filter(is_missing).to_list()


def missing_part(data: Comparison) -> Iterator[str]:
    """A whole group has no sales, or many steady sellers stop at once. Days go by weeks."""
    calendar, periods = data.calendar, max(_WEEK // data.calendar.length, 1)
    start = calendar.start_at(calendar.index_at(data.through) - periods)
    if not data.is_demand or start < data.end or calendar.minutes or is_christmas(calendar, start, data.through):
        return
    series, sold = _sold(data, periods)
    if is_open := sold[:, :1].any():
        sold = sold[:, sold.any(axis=0)]  # a closing of all is no pause of a part
    is_young = (data.first or data.stored.select(_TIME.min()).item()) > start - _YEAR
    if sold.shape[1] <= _STEADY or (is_young and is_open):
        return
    steady = sold[:, 1:].all(axis=1)
    stopped = steady & ~sold[:, 0]
    if is_open and (groups := _missing_groups(data, series, sold)):
        yield f"From {data.day(start)} on there are no sales of any series of {named(groups)}, which sells all year."
    elif stopped.sum() >= max(_FEWEST, _SHARE * steady.sum()) and steady.sum() >= _NO_LUCK * sold[:, 1].sum():
        yield (
            f"From {data.day(start)} on there are no sales of {stopped.sum():,} of the {steady.sum():,} series that "
            f"sell in every period: {named(series.filter(stopped))}."
        )
