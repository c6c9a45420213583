"""Telling which old rows of a large export are just as in the last one, so that they are not checked again."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.identity import fingerprint
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.layouts.parsed import named

_DIGEST = 2**40  # small enough for the sum of a slice's rows not to overflow


@dataclass(frozen=True)
class LastExport:
    days: Mapping[date, int]  # a digest of each day's rows
    since: date  # rows from this day on are read in any case


@dataclass
class Repeats:
    """Takes an export's slices one by one. Another version of Polars may hash otherwise, which costs one full read."""

    declared: Observations
    last: LastExport | None
    rows: int = 0  # that were passed over
    _sums: Counter[date] = field(default_factory=Counter)
    _is_dated: bool = True  # whether every table has a column of dates or times, and not of their text

    def unread(self, table: RawTable) -> RawTable:
        """Without the rows from before `last.since`. They may be left out only if the export turns out `is_same`."""
        columns = list(named(table, self.declared.time, "time", "time", "ds").values()) if table.frame.height else []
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
        return table.filter(~is_old)

    @property
    def days(self) -> dict[date, int]:
        return {day: total % _DIGEST for day, total in sorted(self._sums.items())} if self._is_dated else {}

    @property
    def is_same(self) -> bool:
        """Whether the last export had just the rows of each day that was passed over."""
        if self.last is None or not self.rows:
            return True
        old = (day for day in self._sums if day < self.last.since)
        return self._is_dated and all(self._sums[day] % _DIGEST == self.last.days.get(day) for day in old)
