"""Values that seem to be in other units, such as cases for pieces. Peaks and bulk orders are ordinary."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import numpy as np
import polars as pl

from forecast_assets.panel.doubts.comparison import Comparison, amount, named

_TIME, _VALUE, _RATIO = pl.col("time"), pl.col("value"), pl.col("ratio")
_WEEK, _MONTH = timedelta(days=7), timedelta(days=28)
_SEVERAL = 3  # series
# How far the median series is from its usual size, and how far the total is beyond all before it.
_CONVERTED, _PLAIN, _BEYOND_PEAKS, _FAR, _BEYOND_PROMOTIONS = (5, 2.5), (7, 4), (20, 4), (70, 4), (70, 30)


@dataclass(frozen=True)
class _Jump:
    """A period in which the median of some series is far from its usual size."""

    rows: pl.DataFrame  # each with its `ratio` to that size
    past: pl.DataFrame  # of all the series of their group
    ratio: float

    def reaches(self, factors: tuple[float, float]) -> bool:
        totals, total = self.past.group_by("time").agg(_VALUE.sum()), self.rows["value"].sum()
        low, high = totals.select(low=_VALUE.quantile(0.02, "lower"), high=_VALUE.max()).row(0)
        median, beyond = (self.ratio, total / high) if self.ratio > 1 else (1 / self.ratio, low / total)
        return bool(median >= factors[0] and beyond >= factors[1])

    @property
    def is_converted(self) -> bool:
        """No peak or lull turns whole numbers into fractions, or into multiples of the factor by which they rose."""
        if self.rows.height < _SEVERAL or not self.reaches(_CONVERTED):
            return False
        if self.ratio < 1:
            return _share_whole(self.rows) < 0.5 and _share_whole(self.past) == 1
        pack = _divisor(self.rows) / _divisor(self.past)
        return pack >= _CONVERTED[0] and 1 / 3 <= self.ratio / pack <= 3


def _share_whole(rows: pl.DataFrame) -> float:
    return float(rows.select((_VALUE.round() == _VALUE).mean()).item())


def _divisor(rows: pl.DataFrame) -> int:
    """The greatest that all the values have. Fractions have 1."""
    whole = rows["value"].cast(pl.Int64, strict=False).fill_null(1)
    return int(np.gcd.reduce(whole.to_numpy())) if _share_whole(rows) == 1 else 1


def _sizes(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(_VALUE != 0).with_columns(_VALUE.abs())


def _jumps(data: Comparison, given: pl.DataFrame, groups: pl.DataFrame | None = None) -> Iterator[_Jump]:
    """Of the whole panel, or of each group. A fall in an old period is a correction."""
    cell, least = ["time"] if groups is None else ["time", "group"], _CONVERTED[0]
    given = given if groups is None else given.join(groups, on="series").filter(pl.len().over(cell) >= _SEVERAL)
    median = _RATIO.median().over(cell)
    far = given.filter((median >= least) | ((median <= 1 / least) & (pl.lit(data.stored["time"].max()) <= _TIME)))
    if far.is_empty():
        return
    past = data.stored if groups is None else data.stored.join(groups.join(far, on="group", how="semi"), on="series")
    pasts = {(): _sizes(past)} if groups is None else _sizes(past).partition_by("group", as_dict=True)
    for key, rows in far.sort(cell).group_by(cell, maintain_order=True):
        yield _Jump(rows, pasts[key[1:]], rows.select(_RATIO.median()).item())


def _is_plain(data: Comparison, jump: _Jump, lasting: timedelta) -> bool:
    """Of the whole panel. A short period can be all but closed, and a few days or a week can be Black Friday."""
    length, is_few = data.calendar.length, jump.rows.height < _SEVERAL
    if jump.ratio < 1:
        can_shrink = length >= _WEEK or _share_whole(jump.rows) < 1
        return can_shrink and jump.reaches(_FAR if is_few or length < _MONTH else _PLAIN)
    is_peak_season = data.calendar.date_at(jump.rows["time"][0]).month >= 11
    can_be_peak = lasting < _WEEK or (lasting == _WEEK and is_peak_season)
    return jump.reaches(_FAR if is_few else _BEYOND_PEAKS if can_be_peak else _PLAIN)


def _scaled(data: Comparison, given: pl.DataFrame, *, plain_only: bool) -> Iterator[_Jump]:
    """A promotion can move one group much further than it can move the whole panel."""
    jumps = [each for each in _jumps(data, given) if each.rows.height >= _SEVERAL or not plain_only]
    yield from (each for each in jumps if each.is_converted or _is_plain(data, each, len(jumps) * data.calendar.length))
    if data.id_count > 1 and not plain_only:
        series = data.stored["series"].unique()
        for each in _jumps(data, given, pl.DataFrame([series, data.group_of(series)])):
            if each.is_converted or (each.ratio > 1 and each.reaches(_BEYOND_PROMOTIONS)):
                yield each


def _huge(data: Comparison, steady: pl.DataFrame) -> Iterator[str]:
    """One steady series at hundreds of times its size, which is more than all of them usually sell."""
    if (steady := steady.filter(_RATIO >= 300)).is_empty():
        return
    past = _sizes(data.stored)
    size = past.group_by("time").agg(_VALUE.sum())["value"].median()
    most = past.join(steady, on="series", how="semi").group_by("series").agg(most=_VALUE.max())
    huge = steady.join(most, on="series").filter(100 * pl.col("most") <= _VALUE, pl.lit(size) < _VALUE)
    for row in huge.sort(-_RATIO, "series").head(1).iter_rows(named=True):
        yield (
            f"'{row['series']}' has {amount(row['value'])} in the period from {data.day(row['time'])}, where about "
            f"{amount(row['usual'])} is usual and {amount(row['most'])} was the most."
        )


def other_units(data: Comparison, *, plain_only: bool = False) -> Iterator[str]:
    """Throughout a period, in one group of its series, or in one of them. The first of these is said."""
    if not data.is_demand or data.changed.is_empty():
        return
    if len(times := data.stored["time"].filter(data.stored["value"] != 0).unique().sort()) < 3:
        return
    recent = times.tail(12 if data.calendar.length >= _WEEK else _MONTH // data.calendar.length)
    own = _sizes(data.stored.filter(recent[0] <= _TIME)).group_by("series").agg(usual=_VALUE.median(), sold=pl.len())
    given = _sizes(data.changed).join(own, on="series").with_columns(ratio=_VALUE / pl.col("usual"))
    if jump := next(_scaled(data, given, plain_only=plain_only), None):
        size = f"{amount(jump.ratio)} times" if jump.ratio > 1 else f"1/{amount(1 / jump.ratio)} of"
        yield (
            f"The values of the period from {data.day(jump.rows['time'][0])} are {size} the usual ones, as if in other "
            f"units. It affects {named(jump.rows['series'])}."
        )
    elif not plain_only:
        yield from _huge(data, given.filter(pl.col("sold") >= 0.8 * len(recent)))
