"""Which periods with no row are zeros, in a table that writes none down.

A zero is plausible for a series that often has no row, or that has values close to zero. It is also plausible in a
long gap, and on a weekday or in a month in which the series seldom has a row. Any other gap is a hole in the data.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.tables import TRUTH
from forecast_assets.intake.observations.spacing import STREAM
from forecast_assets.intake.periods.vintages import continues, per_distinct

_OFTEN = 0.2  # of the periods
_SMALL = 0.1  # of the median
_HOLES_A_SMALL_VALUE = 4
_NEARLY_ALL = 0.8
_VALUE, _GAP, _INDEX, _STREAM = pl.col("value"), pl.col("gap"), pl.col("index"), pl.col("stream")


@dataclass(frozen=True)
class Absent:
    """The periods with no row, from each series' first row to the end of the data."""

    count: int
    holes: pl.DataFrame  # TRUTH: a null for each one that is not plausibly zero

    @property
    def are_holes(self) -> bool:
        """Whether so many are holes that the table does not leave out zeros at all."""
        return self.holes.height > _NEARLY_ALL * self.count


def absent_periods(truth: pl.DataFrame, calendar: Calendar, through: datetime, *, judge: bool) -> Absent:
    """Of a truth in the order of series, variable and time. Without `judge` they are only counted."""
    rows = truth.select(*STREAM, "value", index=per_distinct(truth["time"], calendar.index), goes_on=continues(*STREAM))
    following = pl.when(pl.col("goes_on").shift(-1)).then(_INDEX.shift(-1)).otherwise(calendar.index_at(through))
    rows = rows.with_columns(gap=(following - _INDEX - 1).clip(0), stream=(~pl.col("goes_on")).cum_sum())
    count = int(rows["gap"].sum())
    if not judge or not count:
        return Absent(count, TRUTH.empty())
    is_short = _GAP.is_between(1, calendar.long_silence - 1)
    streams = rows.group_by("stream").agg(short=(_GAP * is_short).sum(), present=pl.len())
    streams = streams.filter(pl.col("short").is_between(1, 2 * pl.col("present")))
    rows = rows.filter(_STREAM.is_in(streams["stream"].implode()))
    holes = rows.filter(is_short).select(*STREAM, "stream", index=pl.int_ranges(_INDEX + 1, _INDEX + 1 + _GAP))
    holes = holes.explode("index")
    phase = _STREAM.cast(pl.Int64) * calendar.seasons[0] + _INDEX % calendar.seasons[0]
    present = rows.group_by(phase=phase).len("present")
    holes = holes.with_columns(phase=phase).join(present, on="phase", how="left")
    holes = holes.filter(pl.len().over("phase") <= 1 + 2 * pl.col("present").fill_null(0))
    streams = streams.join(holes.group_by("stream").len("holes"), on="stream")
    streams = streams.filter(pl.col("holes") < _OFTEN * (pl.col("holes") + pl.col("present")))
    rows = rows.filter(_STREAM.is_in(streams["stream"].implode()))
    streams = streams.join(_small_values(rows), on="stream")
    streams = streams.filter(pl.col("holes") > _HOLES_A_SMALL_VALUE * pl.col("small"))
    holes = holes.filter(_STREAM.is_in(streams["stream"].implode()))
    return Absent(count, TRUTH.conform(holes.with_columns(time=calendar.start(_INDEX))))


def _small_values(rows: pl.DataFrame) -> pl.DataFrame:
    """How many of each stream's values are a small part of its median, or at most two of the packs that it sells in."""
    starts = np.flatnonzero(~rows["goes_on"].to_numpy())
    values = rows["value"].fill_null(0).to_numpy()
    whole = np.where((values == np.floor(values)) & (np.abs(values) < 2**53), values, 1).astype(np.int64)
    pack = pl.Series(np.repeat(np.gcd.reduceat(whole, starts), np.diff(starts, append=rows.height)))
    is_count = (_VALUE.floor() == _VALUE).all() & ((_VALUE.n_unique() > 2) | (pl.col("pack").first() == 1))
    is_small = (_SMALL * _VALUE.median() >= _VALUE) | (is_count & (2 * pl.col("pack") >= _VALUE))
    return rows.with_columns(pack=pack).group_by("stream").agg(small=is_small.sum())
