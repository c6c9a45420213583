"""One covariate's rows, read only as of a given time. Hashing and reading share one rule of what is seen."""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import Hashes, row_hashes
from forecast_assets.intake.periods.vintages import per_distinct
from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.truth import Cells, micros

_ALWAYS = np.iinfo(np.int64).min


@dataclass(frozen=True)
class Grid:
    """A row per series, or one for all of them, and a column per period."""

    values: Array  # NaN where nothing is given
    blank: Mask  # something was sold there, and the cell was left empty
    realised: int  # before this column, values are how it turned out
    labels: tuple[str, ...]  # of text, which `values` number; the commonest comes first


class Vintages:
    def __init__(self, config: ProductConfig, rows: pl.DataFrame) -> None:
        self.name, self.role = rows.select("name", "role").row(0)
        self.rows = rows = rows.sort(pl.col("series").is_not_null(), "known_at", "stated_at", maintain_order=True)
        self._ahead = config.horizon if self.role == "known" else 0
        self.series, self._labels = (rows[name].drop_nulls().unique().sort() for name in ("series", "label"))
        self._code = rows["series"].cast(pl.Enum(self.series)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        numbers = rows["label"].cast(pl.Enum(self._labels)).to_physical() if len(self._labels) else rows["value"]
        self._value = numbers.cast(pl.Float64).to_numpy()
        is_timed = rows["time"].count() > 0
        periods = per_distinct(rows["time"], config.calendar.index) if is_timed else rows["time"].to_physical()
        self._period: Cells = periods.fill_null(_ALWAYS).to_numpy()
        self._known: Cells = rows["known_at"].to_physical().fill_null(_ALWAYS).to_numpy()
        self._planned = rows["planned"].to_numpy()
        dated = rows.filter("planned", pl.col("stated_at").is_not_null())
        self.dated_from: datetime | None = dated.select(pl.min("known_at")).item()

    def is_dated(self, as_of: datetime) -> bool:
        """Whether the plan of that time is on record, so that what turned out need not stand in for it."""
        return self.dated_from is not None and self.dated_from <= as_of

    def _seen(self, as_of: datetime, end: int) -> Mask:
        """At an origin whose history stops before period `end`."""
        reach = end + self._ahead * (self._planned if self.is_dated(as_of) else 1)
        return np.asarray((self._known <= micros(as_of)) & (self._period < reach))

    @cached_property
    def _hashes(self) -> Hashes:
        return row_hashes(self.rows)

    def digest(self, as_of: datetime, end: int) -> int:
        return int(self._hashes.sum(where=self._seen(as_of, end)))

    def first_planned(self, as_of: datetime, end: int) -> pl.DataFrame:
        """Each series that has a plan for a period from `end` on, with the `first` such period."""
        ahead = self._seen(as_of, end) & self._planned & (self._period >= end) & (self._code >= 0)
        rows = pl.DataFrame({"series": self.series.gather(self._code[ahead]), "first": self._period[ahead]})
        return rows.group_by("series").min()

    def grid(self, as_of: datetime, series: pl.Series, first: int, end: int, columns: Cells) -> Grid:
        """Period `first + n` goes to `columns[n]`. What turned out stands over the plan only before `end`."""
        is_timed = self._period > _ALWAYS
        seen = self._seen(as_of, end) & (~is_timed | (self._period >= first) & (self._period < first + len(columns)))
        places = pl.Series(self.series).replace_strict(series, range(len(series)), default=-1, return_dtype=pl.Int64)
        row = np.append(places.to_numpy(), 0)[self._code]
        seen &= row >= 0
        column = columns[np.where(is_timed, self._period - first, 0).clip(0, len(columns) - 1)]
        is_general, is_past, is_given = self._code < 0, self._period < end, ~np.isnan(self._value)
        values = np.full((1 if is_general[seen].all() else len(series), columns.max() + 1), np.nan)
        blank, turned_out = np.zeros(values.shape, bool), seen & ~self._planned
        for layer in (turned_out & ~is_past, seen & self._planned, turned_out & is_past & is_given):
            general, own = layer & is_general, layer & ~is_general
            values[:, column[general]] = self._value[general]  # vintages are in order, and the last one stays
            before = values[row[own], column[own]]
            values[row[own], column[own]] = self._value[own]
            if general.any():
                values[row[own], column[own]] = np.where(np.isnan(now := values[row[own], column[own]]), before, now)
        blank[row[turned_out & ~is_given], column[turned_out & ~is_given]] = True
        values, labels = _renumbered(values, self._labels)
        return Grid(values, blank, int(column[turned_out].max(initial=-1)) + 1, labels)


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
