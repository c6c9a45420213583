"""One variable's truth with all its vintages, read only as of a given time.

Every accessor takes that time, so nothing downstream can see a value before it was known.
"""

from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import EPOCH, TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import Hashes, mix, row_hashes
from forecast_assets.methods.base import Array

Cells = NDArray[np.int64]


def micros(instant: datetime) -> int:
    return (instant - EPOCH) // TICK


def instant_of(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(microseconds))


class Truth:
    """A cell is one series in one period. With `zeros_until`, a cell with no row is 0 up to that time."""

    def __init__(self, config: ProductConfig, variable: str, rows: pl.DataFrame, zeros_until: datetime | None) -> None:
        self.config, self.variable, self.calendar = config, variable, config.calendar
        self.series = rows["series"].unique().sort()
        self._numbering = pl.Enum(self.series)
        self._zeros_end = None if zeros_until is None else self.calendar.index_at(zeros_until)
        period = self._periods(rows["time"])
        self._first = int(period.min())
        self._width = max(int(period.max()) + 1, self._zeros_end or self._first) - self._first
        cells = self._codes(rows["series"]) * self._width + (period - self._first)
        known = rows["known_at"].to_physical().to_numpy()
        order = slice(None) if (np.diff(cells) > 0).all() else np.lexsort((known, cells))
        self._cells, self._known, self._values = cells[order], known[order], rows["value"].to_numpy()[order]
        self._column = (self._cells % self._width).astype(np.int32)
        # When each period's first value became known, for any series.
        self._opened = np.full(self._width, np.iinfo(np.int64).max)
        valued = ~np.isnan(self._values)
        np.minimum.at(self._opened, self._column[valued], self._known[valued])

    def _periods(self, times: pl.Series) -> Cells:
        return pl.select(self.calendar.index(pl.lit(times))).to_series().to_numpy()

    def _codes(self, series: pl.Series) -> Cells:
        return series.cast(self._numbering, strict=False).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()

    def span(self, as_of: datetime) -> tuple[int, int] | None:
        """The first period with a known value, and the one after the last."""
        known = np.flatnonzero(self._opened <= micros(as_of))
        if not len(known):
            return None
        end = self._first + int(known[-1]) + 1
        if self._zeros_end is not None:
            due = self.calendar.index_at(as_of - self.config.known_after(self.variable))
            end = max(end, min(self._zeros_end, due))
        return self._first + int(known[0]), end

    def opened_at(self, period: int) -> datetime | None:
        """When anything from this period on first became known."""
        first = self._opened[max(period - self._first, 0) :].min(initial=np.iinfo(np.int64).max)
        return None if first == np.iinfo(np.int64).max else instant_of(first)

    def locate(self, cases: pl.DataFrame) -> Cells:
        """Each case's cell, or −1 where it can have no truth."""
        code, column = self._codes(cases["series"]), self._periods(cases["valid_time"]) - self._first
        return np.where((code >= 0) & (column >= 0) & (column < self._width), code * self._width + column, -1)

    def first_known(self, cells: Cells) -> Cells:
        """When each cell's first vintage became known, in microseconds; the largest integer for never."""
        row = np.searchsorted(self._cells, cells).clip(max=len(self._cells) - 1)
        return np.where(self._cells[row] == cells, self._known[row], np.iinfo(np.int64).max)

    def at(self, cells: Cells, as_of: datetime) -> Array:
        """The vintage that scores each cell, NaN where there is none."""
        row = np.searchsorted(self._cells, cells, side="right") - 1
        found = (row >= 0) & (self._cells[row] == cells)
        unseen = np.flatnonzero(found)
        while len(unseen := unseen[self._known[row[unseen]] > micros(as_of)]):
            row[unseen] -= 1
            found[unseen] = (row[unseen] >= 0) & (self._cells[row[unseen]] == cells[unseen])
            unseen = unseen[found[unseen]]
        values = np.where(found, self._values[row], np.nan)
        if self.config.observations.vintage == "first":
            valued = ~np.isnan(values)
            first = self._values[np.searchsorted(self._cells, cells[valued])]
            values[valued] = np.where(np.isnan(first), values[valued], first)
        if self._zeros_end is not None and (span := self.span(as_of)):
            values[~found & (cells >= 0) & (cells % self._width < span[1] - self._first)] = 0.0
        return values

    def grid(self, as_of: datetime, first: int, end: int) -> Array:
        """A row per series and a column per period from `first` to before `end`, in its latest known vintage."""
        column = self._column - (first - self._first)
        seen = (self._known <= micros(as_of)) & (column >= 0) & (column < end - first)
        place = self._cells[seen] // self._width * (end - first) + column[seen]
        values = np.full((len(self.series), end - first), np.nan)
        if self._zeros_end is not None:
            present = np.zeros(values.shape, dtype=bool)
            present.flat[place] = True
            values[np.logical_or.accumulate(present, axis=1)] = 0.0
        values.reshape(-1)[place] = self._values[seen]  # vintages are in order, and the last assignment stays
        return values

    def panel(self, as_of: datetime) -> pl.DataFrame:
        """Series, time and value for each series from its first known period to its last."""
        first, end = self.span(as_of) or (0, 0)
        values = self.grid(as_of, first, end)
        known = ~np.isnan(values)
        inside = np.logical_or.accumulate(known, axis=1) & np.logical_or.accumulate(known[:, ::-1], axis=1)[:, ::-1]
        row, column = np.nonzero(inside)
        times = pl.select(self.calendar.start(pl.int_range(first, end))).to_series()
        return pl.DataFrame(
            {
                "series": self.series.gather(row),
                "time": times.gather(column),
                "value": pl.Series(values[inside], nan_to_null=True),
            }
        )

    @cached_property
    def _hashes(self) -> Hashes:
        hashes = row_hashes(self.series.to_frame())[self._cells // self._width]
        values = np.nan_to_num(self._values + 0.0, nan=np.inf)
        for part in (self._column.astype(np.int64) + self._first, self._known, values):
            hashes = mix(hashes ^ part.view(np.uint64))
        return hashes

    def digest(self, as_of: datetime, last_period: int | None = None) -> tuple[int, int | None]:
        """Identifies what is known, of all periods or of those up to one."""
        seen = self._known <= micros(as_of)
        span = self.span(as_of)
        end = span[1] if span and self._zeros_end is not None else None
        if last_period is not None:
            seen &= self._column <= last_period - self._first
            end = None if end is None else min(end, last_period + 1)
        return int(self._hashes.sum(where=seen)), end
