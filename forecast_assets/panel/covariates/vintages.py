"""One covariate's rows, read only as of a given time. Hashing and reading share one rule of what is seen."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import Hashes, fingerprint, mix, row_hashes
from forecast_assets.intake.covariates.rows import COVARIATES, as_text
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import blocks
from forecast_assets.panel.packed import Packed, places_in
from forecast_assets.panel.truth import Cells, micros

_ALWAYS = np.iinfo(np.int64).min
_TURNED_OUT_FOR_ALL = ~pl.col("planned") & pl.col("series").is_null()


@dataclass(frozen=True)
class CovariateGrid:
    """A row per series, or one for all of them, and a column per period."""

    values: Array  # NaN where nothing is given
    blank: Mask  # something was sold there, and the cell was left empty
    realised: int  # before this column, values are how it turned out
    labels: tuple[str, ...]  # of text, which `values` number; the commonest comes first


@dataclass(frozen=True)
class _Outcomes:
    """How a covariate turned out, where that was always known. Nearly all rows are such, so they are held as a grid."""

    first: int  # the period of its first column
    values: Array  # (series, periods)
    blank: Mask

    @classmethod
    def of(cls, packed: Packed, codes: Cells, periods: Cells, values: Array) -> "_Outcomes":
        """From the runs, and from some of the rows."""
        ends = [*packed.span, *((periods.min(), periods.max()) if len(periods) else ())]
        first = int(min(ends, default=0))
        grid = packed.grid(first, int(max(ends, default=-1)) + 1 - first)
        blank = np.zeros(grid.shape, bool)
        grid[codes, periods - first], blank[codes, periods - first] = values, np.isnan(values)
        return cls(first, grid, blank)

    def column(self, period: int) -> int:
        return min(max(period - self.first, 0), self.values.shape[1])


def pack_covariates(config: ProductConfig, rows: pl.DataFrame) -> Packed:
    """A number is ordinary if it is how a covariate turned out, and was always known."""

    def is_ordinary(name: str, own: pl.DataFrame) -> pl.Series:
        role = config.covariates.roles.get(name)
        return _are_outcomes(own) & (own["role"] == role) & (role in ("known", "past"))

    return Packed.of(rows, "name", is_ordinary, config.calendar)


def _are_outcomes(rows: pl.DataFrame) -> pl.Series:
    is_undated = pl.col("known_at").is_null() & pl.col("stated_at").is_null() & pl.col("time").is_not_null()
    return rows.select(~pl.col("planned") & is_undated & ~_TURNED_OUT_FOR_ALL.any()).to_series()


class Vintages:
    def __init__(self, config: ProductConfig, name: str, packed: Packed, dated_from: datetime | None = None) -> None:
        self.name, self.role = name, config.covariates.roles[name]
        if (
            packed.runs.height
            and packed.rows.select((pl.col("label").is_not_null() | _TURNED_OUT_FOR_ALL).any()).item()
        ):
            # Then no row is ordinary, which did not show in the part of the table that was packed.
            packed = Packed(COVARIATES.concat([packed.cells(config.calendar).with_columns(planned=False), packed.rows]))
        rows = as_text(packed.rows)
        self.stock = rows if self.role == "in_stock" else None
        self._ahead = config.horizon if self.role == "known" else 0
        self.series = packed.series
        self._labels = rows["label"].drop_nulls().unique().sort()
        is_timed = rows["time"].count() > 0
        periods = per_distinct(rows["time"], config.calendar.index) if is_timed else rows["time"].to_physical()
        period, code = periods.fill_null(_ALWAYS).to_numpy(), places_in(self.series, rows["series"])
        numbers = rows["label"].cast(pl.Enum(self._labels)).to_physical() if len(self._labels) else rows["value"]
        value, planned = numbers.cast(pl.Float64).to_numpy(), rows["planned"].to_numpy()
        known = rows["known_at"].to_physical().fill_null(_ALWAYS).to_numpy()
        is_outcome = _are_outcomes(rows).to_numpy()
        self._outcomes = _Outcomes.of(packed, *(each[is_outcome] for each in (code, period, value)))
        others = rows.select("planned", "known_at", "stated_at", is_own=code >= 0).with_row_index().filter(~is_outcome)
        others = others.sort("is_own", "known_at", "stated_at", maintain_order=True)
        order = others["index"].to_numpy()
        self._code, self._period, self._value = code[order], period[order], value[order]
        self._known, self._planned = known[order], planned[order]
        self._marks = row_hashes(others.drop("index"))
        dated = others.filter("planned", pl.col("stated_at").is_not_null())
        self.dated_from: datetime | None = dated_from or dated.select(pl.min("known_at")).item()

    def is_dated(self, as_of: datetime) -> bool:
        """Whether the plan of that time is on record, so that what turned out need not stand in for it."""
        return self.dated_from is not None and self.dated_from <= as_of

    def _seen(self, as_of: datetime, end: int) -> Mask:
        """At an origin whose history stops before period `end`."""
        reach = end + self._ahead * (self._planned if self.is_dated(as_of) else 1)
        return np.asarray((self._known <= micros(as_of)) & (self._period < reach))

    def _outcomes_end(self, as_of: datetime, end: int) -> int:
        return end + (0 if self.is_dated(as_of) else self._ahead)

    @cached_property
    def _hashes(self) -> tuple[Hashes, Hashes]:
        """Of the outcomes of the first 0, 1, 2 … periods, and of each other row."""
        of_name, outcomes = np.uint64(int(fingerprint(self.name, self.role), 16)), self._outcomes
        of_series = np.append(row_hashes(self.series.to_frame()), np.uint64(0)) + of_name
        of_labels = np.append(row_hashes(self._labels.to_frame()), np.uint64(0))

        def bits(values: Array) -> Hashes:
            """A label's number changes with labels that come later."""
            if len(self._labels):
                return of_labels[np.nan_to_num(values, nan=-1).astype(np.intp)]
            return np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)

        sums = np.zeros(outcomes.values.shape[1], np.uint64)
        for rows in blocks(len(self.series), 16 * len(sums)):
            values = outcomes.values[rows]
            sums += mix(of_series[:-1][rows, None] ^ bits(values)).sum(
                0, where=outcomes.blank[rows] | ~np.isnan(values)
            )
        sums *= mix((np.arange(len(sums)) + outcomes.first).view(np.uint64)) | np.uint64(1)
        others = mix(mix(of_series[self._code] + self._period.view(np.uint64)) ^ bits(self._value))
        return np.append(np.uint64(0), sums.cumsum()), mix(others ^ self._marks)

    def digest(self, as_of: datetime, end: int) -> int:
        outcomes, others = self._hashes
        settled = outcomes[self._outcomes.column(self._outcomes_end(as_of, end))]
        return (int(settled) + int(others.sum(where=self._seen(as_of, end)))) % 2**64

    def first_planned(self, as_of: datetime, end: int) -> pl.DataFrame:
        """Each series that has a plan for a period from `end` on, with the `first` such period."""
        ahead = self._seen(as_of, end) & self._planned & (self._period >= end) & (self._code >= 0)
        rows = pl.DataFrame({"series": self.series.gather(self._code[ahead]), "first": self._period[ahead]})
        return rows.group_by("series").min()

    def grid(self, as_of: datetime, series: pl.Series, first: int, end: int, columns: Cells) -> CovariateGrid:
        """Period `first + n` goes to `columns[n]`. What turned out stands over the plan only before `end`."""
        is_timed = self._period > _ALWAYS
        seen = self._seen(as_of, end) & (~is_timed | (self._period >= first) & (self._period < first + len(columns)))
        places = pl.Series(self.series).replace_strict(series, range(len(series)), default=-1, return_dtype=pl.Int64)
        row = np.append(places.to_numpy(), 0)[self._code]
        seen &= row >= 0
        column = columns[np.where(is_timed, self._period - first, 0).clip(0, len(columns) - 1)]
        is_general, is_past, is_given = self._code < 0, self._period < end, ~np.isnan(self._value)
        outcomes, (source,) = self._outcomes, np.nonzero(places.to_numpy() >= 0)
        start = outcomes.column(first)
        stop = max(start, outcomes.column(min(self._outcomes_end(as_of, end), first + len(columns))))
        at, middle = columns[outcomes.first - first + np.arange(start, stop)], max(outcomes.column(end) - start, 0)
        held, is_blank = outcomes.values[source, start:stop], outcomes.blank[source, start:stop]
        (filled,) = np.nonzero((is_blank | ~np.isnan(held)).any(axis=0))
        values = np.full((1 if is_general[seen].all() and not len(filled) else len(series), columns.max() + 1), np.nan)
        blank, turned_out = np.zeros(values.shape, bool), seen & ~self._planned

        def lay(grid: NDArray[Any], part: slice, cells: NDArray[Any], over: Mask | bool) -> None:
            if len(filled):
                place = _block(places.to_numpy()[source], at[part], len(series))
                grid[place] = np.where(over, cells[:, part], grid[place])

        def lay_rows(layer: Mask) -> None:
            general, own = layer & is_general, layer & ~is_general
            values[:, column[general]] = self._value[general]  # vintages are in order, and the last one stays
            before = values[row[own], column[own]]
            values[row[own], column[own]] = self._value[own]
            if general.any():
                values[row[own], column[own]] = np.where(np.isnan(now := values[row[own], column[own]]), before, now)

        lay(values, slice(middle, None), held, True)
        lay_rows(turned_out & ~is_past)
        lay_rows(seen & self._planned)
        lay(values, slice(middle), held, ~np.isnan(held[:, :middle]))
        lay_rows(turned_out & is_past & is_given)
        lay(blank, slice(None), is_blank, True)
        blank[row[turned_out & ~is_given], column[turned_out & ~is_given]] = True
        realised = max(column[turned_out].max(initial=-1), at[filled].max(initial=-1))
        values, labels = _renumbered(values, self._labels)
        return CovariateGrid(values, blank, int(realised) + 1, labels)


def _block(rows: Cells, columns: Cells, height: int) -> tuple[Any, Any]:
    """The index of these rows and columns. Slices are many times faster, and nearly always do."""
    if len(columns) and (np.diff(columns) == 1).all():
        is_all = np.array_equal(rows, np.arange(height))
        return slice(None) if is_all else rows, slice(columns[0], columns[-1] + 1)
    return rows[:, None], columns


def _renumbered(values: Array, labels: pl.Series) -> tuple[Array, tuple[str, ...]]:
    """A label that is not seen yet has no number, and shifts no other's."""
    if labels.is_empty():
        return values, ()
    given = ~np.isnan(values)
    codes: NDArray[np.intp] = values[given].astype(np.intp)
    counts = np.bincount(codes, minlength=len(labels))
    order = np.argsort(-counts, kind="stable")
    values[given] = np.argsort(order)[codes]
    return values, tuple(labels.gather(order[: np.count_nonzero(counts)]))
