"""Which training rows a combiner reads, and how it groups them.

A fit reads a bounded sample, so that its cost follows the number of series and not the length of the archive. The
sample depends on the training rows' positions alone, so it is the same in every run.
"""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Self

import numpy as np
import polars as pl

from forecast_assets.core.calendar import TICK, Calendar
from forecast_assets.methods.base import Array, Cases, Training
from forecast_assets.methods.combiners.arrays import Codes

MIN_ROWS = 24
SAMPLE_ROWS = 8_000
DAY = timedelta(days=1) // TICK
_ROWS_PER_SERIES = 400
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def spread_evenly(count: int, wanted: int) -> Codes:
    """One row from each of `wanted` equal stretches. A fixed stride could lock onto one lead or hour."""
    if count <= wanted:
        return np.arange(count)
    steps = np.arange(wanted)
    return ((steps + steps * _GOLDEN_RATIO % 1) * (count / wanted)).astype(np.int64)


def sampled(training: Training, rows: int = SAMPLE_ROWS, since: timedelta | None = None) -> Training:
    """An even sample of the training, or of its last stretch of issues, without the sources that are absent from it."""
    frame, first = training.cases.frame, 0
    if since is not None and frame.height:
        first = int(
            np.searchsorted(instants(frame, "issue_time"), instants(frame[-1], "issue_time")[0] - since // TICK)
        )
    wanted = max(rows, _ROWS_PER_SERIES * frame["series"].tail(10 * rows).n_unique())
    which = first + spread_evenly(frame.height - first, wanted)
    cases = replace(training.cases, source_quantiles={}).rows(which)
    present = {name: values for name, values in sorted(cases.sources.items()) if not np.isnan(values).all()}
    return replace(training, cases=replace(cases, sources=present), truth=training.truth[which])


def instants(frame: pl.DataFrame, column: str) -> Codes:
    """Microseconds since the epoch; 0 for a null."""
    return _integers(frame[column], 0)


def _integers(column: pl.Series, null: int) -> Codes:
    """Filling is skipped where it can be, since it costs far more than the rest."""
    physical = column.to_physical()
    return (physical.cast(pl.Int64).fill_null(null) if column.has_nulls() else physical).to_numpy().astype(np.int64)


def day_or_period(calendar: Calendar) -> timedelta:
    return max(timedelta(days=1), calendar.length)


def recency(frame: pl.DataFrame, half_life: timedelta) -> Array:
    """Weights that halve with each half-life before the newest valid time."""
    valid = instants(frame, "valid_time")
    return 0.5 ** ((valid.max(initial=0) - valid) / (half_life // TICK))


def latest_values(cases: Cases) -> Array:
    return cases.frame["latest_value"].to_numpy()


def day_share(times: pl.Series, calendar: Calendar) -> Array:
    """The time of day in [0, 1). It is read in UTC, which follows the sun across a clock change."""
    return times.to_physical().to_numpy() % DAY / DAY if calendar.minutes else np.zeros(len(times))


def harmonics(times: pl.Series, calendar: Calendar) -> Array:
    """The sine and cosine of the year and then, for data finer than a day, of the day and the half day."""
    year, day = times.to_physical().to_numpy() / (365.2425 * DAY), day_share(times, calendar)
    cycles = (year % 1, day, 2 * day) if calendar.minutes else (year % 1,)
    return np.array([wave(2 * np.pi * cycle) for cycle in cycles for wave in (np.sin, np.cos)])


@dataclass(frozen=True)
class Labels:
    """Numbers a column's values as seen in training. Any other value gets the last code, which has no rows."""

    column: str
    names: pl.Enum | None  # None puts every value, seen or not, in one group

    @classmethod
    def of(cls, frame: pl.DataFrame, column: str, *, pooled: bool = False) -> Self:
        return cls(column, None if pooled else pl.Enum(frame[column].unique().sort()))

    def __len__(self) -> int:
        return 1 if self.names is None else len(self.names.categories) + 1

    def codes(self, frame: pl.DataFrame) -> Codes:
        if self.names is None or len(self) == 1:
            return np.zeros(frame.height, dtype=np.int64)
        return _integers(frame[self.column].cast(self.names, strict=False), len(self) - 1)
