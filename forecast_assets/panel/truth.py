"""One variable's truth with all its vintages, read only as of a given time.

Every accessor takes that time, so nothing downstream can see a value before it was known.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.calendar import EPOCH, TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import Hashes, mix, row_hashes
from forecast_assets.core.tables import TRUTH
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import blocks
from forecast_assets.panel.crossed import Crossed
from forecast_assets.panel.packed import Packed, places_in

Cells = NDArray[np.int64]
_PART = 131_072
_NEVER = np.iinfo(np.int64).max


def micros(instant: datetime) -> int:
    return (instant - EPOCH) // TICK


def instant_of(microseconds: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(microseconds))


def _due(config: ProductConfig, variable: str, time: pl.Expr) -> pl.Expr:
    return config.calendar.end(time) + config.known_after(variable)


def pack_truth(config: ProductConfig, rows: pl.DataFrame) -> Packed:
    """A value is ordinary if it became known just when it was due, which makes it the first vintage of its cell."""

    def is_on_time(variable: str, own: pl.DataFrame) -> pl.Series:
        return own["known_at"] == per_distinct(own["time"], partial(_due, config, variable))

    return Packed.of(rows, "variable", is_on_time, config.calendar)


def unpack_truth(config: ProductConfig, variable: str, packed: Packed) -> pl.DataFrame:
    """One variable's rows."""
    if packed.runs.is_empty():
        return packed.rows
    cells = packed.cells(config.calendar)
    cells = cells.with_columns(variable="name", known_at=per_distinct(cells["time"], partial(_due, config, variable)))
    return (
        TRUTH.concat([cells, packed.rows]).sort("series", "time", "known_at")
        if packed.rows.height
        else TRUTH.conform(cells)
    )


def _order(cells: Cells, known: Cells) -> slice | Cells:
    """By cell, and then by vintage. Rows mostly come in long sorted runs, which a stable sort only has to merge."""
    if (cells[1:] > cells[:-1]).all():
        return slice(None)
    order = np.argsort(cells, kind="stable")
    (again,) = np.nonzero(np.diff(cells[order]) == 0)
    return order if (known[order[again]] <= known[order[again + 1]]).all() else np.lexsort((known, cells))


def _hashed(series: Hashes, period: Cells, known: Cells, value: Array) -> Hashes:
    for bits in (period, known, np.where(np.isnan(value), np.inf, value + 0.0)):
        series = mix(series ^ bits.view(np.uint64))
    return series


class Truth:
    """A cell is one series in one period. With `zeros_until`, a cell with no row is 0 up to that time."""

    def __init__(
        self,
        config: ProductConfig,
        variable: str,
        packed: Packed,
        zeros_until: datetime | None,
        opened: pl.DataFrame | None = None,
    ) -> None:
        """`opened` has each `time` and when it was first `known_at`, where other shards have series too."""
        self.config, self.variable, self.calendar = config, variable, config.calendar
        rows, self.series = packed.rows, packed.series
        self._zeros_end = None if zeros_until is None else self.calendar.index_at(zeros_until)
        times = rows.select(a=pl.min("time"), b=pl.max("time")).row(0) if rows.height else ()
        self._first, *_, last = sorted([*map(self.calendar.index_at, times), *packed.span])
        last = last if opened is None else self._periods(opened["time"]).max(initial=last)
        self._width = max(last + 1, self._zeros_end or self._first) - self._first
        places = per_distinct(rows["time"], lambda time: (self.calendar.index(time) - self._first).cast(pl.Int32))
        column = places.shrink_dtype().to_numpy()
        cells = places_in(self.series, rows["series"])
        cells *= self._width
        cells += column
        known = rows["known_at"].to_physical().to_numpy()
        order = _order(cells, known)
        self._cells, self._known, self._values = cells[order], known[order], rows["value"].to_numpy()[order]
        self._column = column[order]
        # The ordinary values. The rows above are the other vintages, and stand over them.
        self._on_time = packed.grid(self._first, self._width if packed.runs.height else 0)
        starts = self.calendar.start(pl.int_range(self._first, self._first + self._on_time.shape[1]))
        self._due = pl.select(_due(config, variable, starts).to_physical()).to_series().to_numpy()
        self._last_digests: tuple[datetime, Hashes, int | None] | None = None
        # When each period's first value became known, for any series.
        self._opened = np.full(self._width, _NEVER)
        self._opened[: len(self._due)] = np.where(np.isnan(self._on_time).all(axis=0), _NEVER, self._due)
        for part in self._parts():
            valued = ~np.isnan(self._values[part])
            np.minimum.at(self._opened, self._column[part][valued], self._known[part][valued])
        self._opened_anywhere = self._opened.copy()
        if opened is not None:
            later = (columns := self._periods(opened["time"]) - self._first) >= 0
            np.minimum.at(self._opened_anywhere, columns[later], opened["known_at"].to_physical().to_numpy()[later])

    def _parts(self) -> Iterator[slice]:
        """The rows in order, so few at a time that temporary arrays stay in the processor's cache."""
        return (slice(start, start + _PART) for start in range(0, len(self._cells), _PART))

    def _periods(self, times: pl.Series) -> Cells:
        return per_distinct(times, self.calendar.index).to_numpy()

    def known_series(self, as_of: datetime) -> pl.Series:
        known = np.asarray(~np.isnan(self._on_time[:, : self._due_by(as_of)]).all(axis=1))
        known[self._cells[self._known <= micros(as_of)] // self._width] = True
        return self.series.filter(known)

    def _due_by(self, as_of: datetime) -> int:
        """How many periods of ordinary values are known."""
        return int(np.searchsorted(self._due, micros(as_of), side="right"))

    def span(self, as_of: datetime) -> tuple[int, int] | None:
        """The first period with a known value, and the one after the last."""
        known = np.flatnonzero(self._opened <= micros(as_of))
        if not len(known):
            return None
        end = self._first + int(np.flatnonzero(self._opened_anywhere <= micros(as_of))[-1]) + 1
        if self._zeros_end is not None:
            due = self.calendar.index_at(as_of - self.config.known_after(self.variable))
            end = max(end, min(self._zeros_end, due))
        return self._first + int(known[0]), end

    def opened_at(self, period: int) -> datetime | None:
        """When anything from this period on first became known."""
        first = self._opened_anywhere[max(period - self._first, 0) :].min(initial=_NEVER)
        return None if first == _NEVER else instant_of(first)

    def covers(self, cases: pl.DataFrame | Crossed, as_of: datetime) -> bool:
        """Whether earlier periods would change nothing of these cases. They can show that a series exists, and is 0."""
        series, times = (cases.series, cases.steps) if isinstance(cases, Crossed) else (cases, cases)
        span, first = self.span(as_of), times.select(pl.min("valid_time")).item()
        if span is None or first is None or self.calendar.index_at(first) < span[0]:
            return False
        return self._zeros_end is None or bool((places_in(self.series, series["series"]) >= 0).all())

    def locate(self, cases: pl.DataFrame | Crossed) -> Cells:
        """Each case's cell, or −1 where it can have no truth."""
        if isinstance(cases, Crossed):
            code = places_in(self.series, cases.series["series"])[:, None]
            period = self._periods(cases.steps["valid_time"])
        else:
            code, period = places_in(self.series, cases["series"]), self._periods(cases["valid_time"])
        column = period - self._first
        return np.where((code >= 0) & (column >= 0) & (column < self._width), code * self._width + column, -1).ravel()

    def first_known(self, cells: Cells) -> Cells:
        """When each cell's first vintage became known, in microseconds; the largest integer for never."""
        known, row = np.full(len(cells), _NEVER), np.searchsorted(self._cells, cells)
        found = self._are_of(row, cells)
        known[found] = self._known[row[found]]
        on_time = ~np.isnan(self._ordinary(cells, len(self._due)))
        known[on_time] = self._due[cells[on_time] % self._width]
        return known

    def _are_of(self, rows: Cells, cells: Cells) -> NDArray[np.bool_]:
        """Whether each is a row of its cell."""
        inside = (rows >= 0) & (rows < len(self._cells))
        inside[inside] = self._cells[rows[inside]] == cells[inside]
        return inside

    def _ordinary(self, cells: Cells, periods: int) -> Array:
        """The cells' ordinary values, if they are in the first so many periods."""
        if not periods:
            return np.full(len(cells), np.nan)
        series, column = np.divmod(cells, self._width)
        return np.where((cells >= 0) & (column < periods), self._on_time[series, column], np.nan)

    def at(self, cells: Cells, as_of: datetime) -> Array:
        """The vintage that scores each cell, NaN where there is none."""
        values = self._ordinary(cells, self._due_by(as_of))
        found = ~np.isnan(values)
        if len(self._cells):
            row = np.searchsorted(self._cells, cells, side="right") - 1
            unseen = np.flatnonzero(later := self._are_of(row, cells))
            while len(unseen := unseen[self._known[row[unseen]] > micros(as_of)]):
                row[unseen] -= 1
                later[unseen] = self._are_of(row[unseen], cells[unseen])
                unseen = unseen[later[unseen]]
            latest = self._values[row[later]]
            if self.config.observations.vintage == "first":
                first = np.where(found[later], values[later], self._values[np.searchsorted(self._cells, cells[later])])
                latest = np.where(np.isnan(first + latest), latest, first)
            values[later], found = latest, found | later
        if self._zeros_end is not None and (span := self.span(as_of)):
            values[~found & (cells >= 0) & (cells % self._width < span[1] - self._first)] = 0.0
        return values

    def grid(self, as_of: datetime, first: int, end: int) -> Array:
        """A row per series and a column per period from `first` to before `end`, in its latest known vintage.

        Each period is contiguous in memory. Do not write to it: origins whose periods have settled share one array.
        """
        if first == self._first and 0 < end - first <= self._width and self._settled[end - first - 1] <= micros(as_of):
            return self._final[:, : end - first]
        return self._grid(micros(as_of), first, end)

    @cached_property
    def _settled(self) -> Cells:
        """When each period, and all before it, last changed."""
        changed = np.full(self._width, np.iinfo(np.int64).min)
        changed[: len(self._due)] = self._due
        np.maximum.at(changed, self._column, self._known)
        return np.maximum.accumulate(changed)

    @cached_property
    def _final(self) -> Array:
        values = self._grid(self._settled[-1], self._first, self._first + self._width)
        values.flags.writeable = False
        return values

    def _grid(self, as_of: int, first: int, end: int) -> Array:
        periods = np.full((end - first, len(self.series)), np.nan)
        start = max(first - self._first, 0)
        due = self._on_time.T[start : max(min(self._due_by(instant_of(as_of)), end - self._first), 0)]
        periods[start + self._first - first :][: len(due)] = due
        present = np.empty((0, 0), bool) if self._zeros_end is None else ~np.isnan(periods)
        for part in self._parts():
            column = self._column[part] - np.int64(first - self._first)
            seen = (self._known[part] <= as_of) & (column >= 0) & (column < end - first)
            place = (column * len(self.series) + self._cells[part] // self._width)[seen]
            periods.reshape(-1)[place] = self._values[part][seen]  # vintages are in order, and the last one stays
            if self._zeros_end is not None:
                present.reshape(-1)[place] = True
        if self._zeros_end is not None:
            periods[np.logical_or.accumulate(present) & ~present] = 0.0
        return periods.T

    def _stretches(self, as_of: datetime) -> tuple[int, Array, Cells, Cells]:
        """The first period, the grid from it on, and where each row's known values start and stop."""
        first, end = self.span(as_of) or (0, 1)
        values = self.grid(as_of, first, end)
        known = ~np.isnan(values)
        return first, values, known.argmax(axis=1), known.any(axis=1) * (end - first - known[:, ::-1].argmax(axis=1))

    def panel(self, as_of: datetime) -> pl.DataFrame:
        """Series, time and value for each series from its first known period to its last."""
        first, values, starts, stops = self._stretches(as_of)
        columns = np.arange(values.shape[1])
        row, column = np.nonzero((columns >= starts[:, None]) & (columns < stops[:, None]))
        times = pl.select(self.calendar.start(pl.int_range(first, first + len(columns)))).to_series()
        value = pl.Series(values[row, column], nan_to_null=True)
        return pl.DataFrame({"series": self.series.gather(row), "time": times.gather(column), "value": value})

    def histories(self, as_of: datetime, series: pl.Series | None = None, periods: int | None = None) -> pl.DataFrame:
        """The panel in a fraction of the memory: each `series` with its `start` period and its list of `values`.

        It can be limited to some series, and to their last so many periods.
        """
        first, values, starts, stops = self._stretches(as_of)
        if series is not None:
            stops = stops * self.series.is_in(series.implode()).to_numpy()
        hidden = max(stops.max() - periods, 0) if periods else 0
        starts = np.maximum(starts, hidden)
        (shown,) = np.nonzero(stops > starts)
        values, starts, stops = values[shown, hidden:], starts[shown], stops[shown]
        rows = pl.Series(values.ravel(), nan_to_null=True).reshape(values.shape).arr.to_list()
        if (stops - starts < values.shape[1]).any():
            rows = rows.list.slice(pl.lit(starts - hidden), pl.lit(stops - starts))
        return pl.DataFrame({"series": self.series.gather(shown), "start": first + starts, "values": rows})

    @cached_property
    def _hashes(self) -> tuple[Cells, Cells, Hashes]:
        """Columns, times of becoming known, and hashes. The rows that opened a period are added up into one."""
        of_series, opening = row_hashes(self.series.to_frame()), np.zeros(self._width, np.uint64)
        columns, sums = np.arange(len(self._due)), np.zeros(len(self._due), np.uint64)
        for some in blocks(len(self.series), 16 * len(columns)) if len(columns) else ():
            hashes = _hashed(of_series[some, None], columns + self._first, self._due, values := self._on_time[some])
            sums += hashes.sum(axis=0, where=~np.isnan(values))
        others = [(columns, self._due, sums)]
        for part in self._parts():
            column, known = self._column[part].astype(np.int64), self._known[part]
            hashes = _hashed(
                of_series[self._cells[part] // self._width], column + self._first, known, self._values[part]
            )
            opens = known == self._opened[column]
            np.add.at(opening, column, hashes * opens)
            others.append((column[~opens], known[~opens], hashes[~opens]))
        column, known, hashes = map(
            np.concatenate, zip((np.arange(self._width), self._opened, opening), *others, strict=True)
        )
        return column, known, hashes

    def _running_digests(self, as_of: datetime) -> tuple[Hashes, int | None]:
        """Of the first 0, 1, 2 … periods. The last answer is kept, since every fold of a partition asks for it."""
        last = self._last_digests
        if last is None or last[0] != as_of:
            column, known, hashes = self._hashes
            sums, span = np.zeros(self._width + 1, np.uint64), self.span(as_of)
            np.add.at(sums[1:], column, hashes * (known <= micros(as_of)))
            last = self._last_digests = as_of, sums.cumsum(), span[1] if span and self._zeros_end is not None else None
        return last[1:]

    def digest(self, as_of: datetime, last_period: int | None = None) -> tuple[int, int | None]:
        """Identifies what is known, of all periods or of those up to one."""
        if last_period is None:
            _, known, hashes = self._hashes
            span = None if self._zeros_end is None else self.span(as_of)
            return int(hashes.sum(where=known <= micros(as_of))), span[1] if span else None
        sums, end = self._running_digests(as_of)
        periods = min(max(last_period + 1 - self._first, 0), self._width)
        return int(sums[periods]), None if end is None else min(end, last_period + 1)
