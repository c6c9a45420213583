"""Periods on a product's local calendar.

Every period has an integer index, and consecutive periods have consecutive indexes, so folds, leads and panels are
integer arithmetic. Instants are UTC. Days and longer periods follow the local clock, so a day can last 23 or 25 hours;
shorter periods have a fixed length.
"""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import polars as pl

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
INSTANT = pl.Datetime("us", "UTC")
TICK = timedelta(microseconds=1)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_WEEKDAY = EPOCH.weekday()
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"day": 1, "week": 7}
_SEASONS = {"day": (7, 364), "week": (52,), "month": (12,), "quarter": (4,), "year": (1,)}
_MINUTES_A_DAY = 1440


def minutes_of(frequency: str) -> int | None:
    """The length of a period shorter than a day (`hour`, `5min`, `3h`), or None for a day and longer."""
    if frequency in _SEASONS:
        return None
    match = re.fullmatch(r"(\d+)(min|h)", {"hour": "1h", "minute": "1min"}.get(frequency, frequency))
    minutes = int(match[1]) * (60 if match[2] == "h" else 1) if match else 0
    if not 0 < minutes < _MINUTES_A_DAY or _MINUTES_A_DAY % minutes:
        raise ValueError(
            f"'{frequency}' is not a frequency: use hour, day, week, month, quarter, year, "
            "or a part of a day such as 5min or 3h"
        )
    return minutes


@dataclass(frozen=True)
class Calendar:
    """A frequency in a time zone. Methods that take an expression work on columns, the others on one value."""

    frequency: str
    timezone: str = "UTC"
    week_start: Weekday = "monday"

    @property
    def minutes(self) -> int | None:
        return minutes_of(self.frequency)

    @property
    def seasons(self) -> tuple[int, ...]:
        """Season lengths in periods, the main one first."""
        if self.minutes is None:
            return _SEASONS[self.frequency]
        per_day = _MINUTES_A_DAY // self.minutes
        return (per_day, 7 * per_day)

    @property
    def long_silence(self) -> int:
        """The periods with no sale, or with no data, that are more than a passing gap."""
        if self.frequency == "day" or self.minutes:
            return 14 * self.seasons[0] if self.minutes else 45
        return next(periods for a_year, periods in ((52, 10), (12, 6), (4, 3), (0, 2)) if self.seasons[0] >= a_year)

    @property
    def length(self) -> timedelta:
        """The usual length of a period."""
        if self.minutes is not None:
            return timedelta(minutes=self.minutes)
        return timedelta(days=_DAYS.get(self.frequency) or 30.4375 * _MONTHS[self.frequency])

    @property
    def _shift(self) -> int:
        """What aligns the epoch with a period's start: microseconds below a day, days for a week."""
        if self.minutes is not None:
            winter = datetime(2020, 1, 1, tzinfo=ZoneInfo(self.timezone))
            return ((winter.utcoffset() or timedelta()) - (winter.dst() or timedelta())) // TICK
        return (_EPOCH_WEEKDAY - WEEKDAYS.index(self.week_start)) % 7 if self.frequency == "week" else 0

    def local(self, instant: pl.Expr) -> pl.Expr:
        """The wall-clock time of a UTC instant, with no zone."""
        return instant.dt.convert_time_zone(self.timezone).dt.replace_time_zone(None)

    def midnight(self, day: pl.Expr) -> pl.Expr:
        """The UTC instant at which a local date starts, also where a clock change skips midnight."""
        wall = day.cast(pl.Datetime("us"))
        if self.timezone == "UTC":
            return wall.dt.replace_time_zone("UTC")
        starts = (
            (wall + timedelta(hours=late)).dt.replace_time_zone(
                self.timezone, ambiguous="earliest", non_existent="null"
            )
            for late in (0, 1)
        )
        return pl.coalesce(starts).dt.convert_time_zone("UTC")

    def index(self, instant: pl.Expr) -> pl.Expr:
        """The index of the period that contains a UTC instant."""
        if self.minutes is not None:
            return (instant.dt.epoch("us") + self._shift) // (self.length // TICK)
        local = self.local(instant)
        if self.frequency in _DAYS:
            return (local.dt.date().cast(pl.Int64) + self._shift) // _DAYS[self.frequency]
        return (local.dt.year().cast(pl.Int64) * 12 + local.dt.month() - 1) // _MONTHS[self.frequency]

    def start(self, index: pl.Expr) -> pl.Expr:
        """The UTC instant at which a period starts. It ends at the start of `index + 1`."""
        index = index.cast(pl.Int64)
        if self.minutes is not None:
            return (index * (self.length // TICK) - self._shift).cast(INSTANT)
        if self.frequency in _DAYS:
            return self.midnight((index * _DAYS[self.frequency] - self._shift).cast(pl.Int32).cast(pl.Date))
        months = index * _MONTHS[self.frequency]
        return self.midnight(pl.date(months // 12, months % 12 + 1, 1))

    def end(self, instant: pl.Expr) -> pl.Expr:
        """The end of the period that contains a UTC instant."""
        return self.start(self.index(instant) + 1)

    def index_at(self, instant: datetime) -> int:
        if self.minutes is not None:
            return ((instant - EPOCH) // TICK + self._shift) // (self.length // TICK)
        day = self.date_at(instant)
        if self.frequency in _DAYS:
            return ((day - EPOCH.date()).days + self._shift) // _DAYS[self.frequency]
        return (day.year * 12 + day.month - 1) // _MONTHS[self.frequency]

    def start_at(self, index: int) -> datetime:
        if self.minutes is not None:
            return EPOCH + index * self.length - self._shift * TICK
        if self.frequency in _DAYS:
            return self.midnight_at(EPOCH.date() + timedelta(days=index * _DAYS[self.frequency] - self._shift))
        year, month = divmod(index * _MONTHS[self.frequency], 12)
        return self.midnight_at(date(year, month + 1, 1))

    def date_at(self, instant: datetime) -> date:
        return instant.astimezone(ZoneInfo(self.timezone)).date()

    def midnight_at(self, day: date) -> datetime:
        return datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(self.timezone)).astimezone(UTC)
