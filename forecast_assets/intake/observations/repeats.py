"""Telling which old rows of a large export are just as in the last one, so that they are not checked again."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import fingerprint
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.layouts.parsed import labels_of, named

_DIGEST = 2**40  # small enough for the sum of a slice's rows not to overflow


@dataclass(frozen=True)
class LastExport:
    days: Mapping[date, int]  # a digest of each day's rows
    since: date  # rows from this day on are read in any case


@dataclass
class Repeats:
    """Takes an export's slices one by one. Another version of Polars may hash otherwise, which costs one full read."""

    config: ProductConfig
    last: LastExport | None
    rows: int = 0  # that were passed over
    _sums: Counter[date] = field(default_factory=Counter)
    _is_dated: bool = True  # whether every table has a column of dates or times, and not of their text
    _attributes: list[pl.DataFrame] = field(default_factory=list)  # the distinct ones of old rows, and of the others

    def unread(self, table: RawTable, ids: dict[str, str]) -> RawTable:
        """Without the rows from before `last.since`. Only the whole export shows whether they `can_be_left_out`."""
        columns = list(named(table, self.config.observations.time, "time", "time", "ds").values()) if ids else []
        if len(columns) != 1 or table.frame.schema[columns[0]] not in (pl.Date, pl.Datetime):
            self._is_dated &= table.frame.is_empty()
            return table
        days, seed = table.frame[columns[0]].dt.date(), int(fingerprint(list(table.frame.schema.items())), 16)
        digests = pl.DataFrame({"day": days, "digest": table.frame.hash_rows(seed) % _DIGEST})
        self._sums.update(dict(digests.drop_nulls().group_by("day").sum().iter_rows()))
        if self.last is None:
            return table
        is_old = (days < self.last.since).fill_null(False)
        self.rows += int(is_old.sum())
        self._note_attributes(table, ids, is_old)
        return table.filter(~is_old)

    def _note_attributes(self, table: RawTable, ids: dict[str, str], is_old: pl.Series) -> None:
        for name in (*self.config.covariates.static, *self.config.covariates.holidays):
            if column := table.find(name):
                is_first = (table.frame.select(*{*ids.values(), column}).hash_rows() + is_old).is_first_distinct()
                cells = labels_of(firsts := table.filter(is_first), ids, None).select(
                    "series", name=pl.lit(name), cell=firsts.frame[column].cast(str), is_old=is_old.filter(is_first)
                )
                self._attributes.append(cells.drop_nulls())

    @property
    def days(self) -> dict[date, int]:
        return {day: total % _DIGEST for day, total in sorted(self._sums.items())} if self._is_dated else {}

    @property
    def _has_new_attribute(self) -> bool:
        """Whether a series has one in its later rows that differs from that of its old ones."""
        is_old = pl.col("is_old").any()
        is_new = is_old.over("series", "name") & ~is_old.over("series", "name", "cell")
        return bool(self._attributes) and pl.concat(self._attributes).select(is_new.any()).item()

    @property
    def can_be_left_out(self) -> bool:
        """Whether the last export had just the rows that were passed over, and the others do not contradict them."""
        if self.last is None or not self.rows:
            return True
        old = (day for day in self._sums if day < self.last.since)
        is_same = self._is_dated and all(self._sums[day] % _DIGEST == self.last.days.get(day) for day in old)
        return is_same and not self._has_new_attribute
