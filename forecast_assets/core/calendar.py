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

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.fiscal import PATTERNS, YearStart, day_at, day_number, period_starts

Weekday = Literal["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
INSTANT = pl.Datetime("us", "UTC")
TICK = timedelta(microseconds=1)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EPOCH_WEEKDAY = EPOCH.weekday()
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_DAYS = {"day": 1, "week": 7}
_SEASONS = {"day": (7, 364), "week": (52,), "month": (12,), "quarter": (4,), "year": (1,)}
_SEASONS |= {frequency: (len(weeks),) for frequency, weeks in PATTERNS.items()}
_MINUTES_A_DAY = 1440


def minutes_of(frequency: str) -> int | None:
    """The length of a period shorter than a day (`hour`, `5min`, `3h`), or None for a day and longer."""
    if frequency in _SEASONS:
        return None
    match = re.fullmatch(r"(\d+)(min|h)", {"hour": "1h", "minute": "1min"}.get(frequency, frequency))
    minutes = int(match[1]) * (60 if match[2] == "h" else 1) if match else 0
    if not 0 < minutes < _MINUTES_A_DAY or _MINUTES_A_DAY % minutes:
        raise ValueError(
            f"'{frequency}' is not a frequency: use hour, day, week, month, quarter, year, a part of a day such as "
            f"5min or 3h, or periods of whole weeks: {', '.join(PATTERNS)}"
        )
    return minutes


@dataclass(frozen=True)
class Calendar:
    """A frequency in a time zone. Methods that take an expression work on columns, the others on one value."""

    frequency: str
    timezone: str = "UTC"
    week_start: Weekday = "monday"
    year_start: str | None = None  # as `YearStart` spells it. Default: January.

    @property
    def weeks(self) -> tuple[int, ...] | None:
        """The weeks in each period of an ordinary year, for a frequency such as 4-4-5."""
        return PATTERNS.get(self.frequency)

    @property
    def first_month(self) -> int:
        return YearStart.parse(self.year_start).first_month

    @property
    def _starts(self) -> NDArray[np.int64]:
        """Of all periods of whole weeks. A period's index is its place here."""
        weekday = WEEKDAYS.index(self.week_start)
        return period_starts(self.frequency, YearStart.parse(self.year_start), weekday)

    def first_period(self, year: int) -> int:
        """The index of the first month, quarter or other period of the fiscal year that starts in a calendar year."""
        middle = self.index_at(self.midnight_at(date(year, self.first_month, 1) + timedelta(days=182)))
        before = self.first_month - 1 - self._shift if self.weeks is None else 0
        return middle - (middle - before // _MONTHS.get(self.frequency, 1)) % self.seasons[0]

    def relative_lengths(self, first: int, end: int) -> NDArray[np.float64] | None:
        """The weeks of each of these periods over the usual number. None unless periods differ in their weeks."""
        if self.weeks is None or self.frequency == "fortnight":
            return None
        return np.diff(self._starts[first : end + 1]) / (7 * np.mean(self.weeks))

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
    def periods_a_day(self) -> int:
        """0 for periods longer than a day."""
        return timedelta(days=1) // self.length

    @property
    def long_silence(self) -> int:
        """The periods with no sale, or with no data, that are more than a passing gap."""
        if self.periods_a_day:
            return 14 * self.periods_a_day if self.minutes else 45
        return next(periods for a_year, periods in ((52, 10), (12, 6), (4, 3), (0, 2)) if self.seasons[0] >= a_year)

    @property
    def length(self) -> timedelta:
        """The usual length of a period."""
        if self.minutes is not None:
            return timedelta(minutes=self.minutes)
        if self.weeks and self.seasons[0] > 12:
            return timedelta(weeks=self.weeks[0])
        if self.weeks:
            return timedelta(days=365.25 / self.seasons[0])
        return timedelta(days=_DAYS.get(self.frequency) or 30.4375 * _MONTHS[self.frequency])

    @property
    def _shift(self) -> int:
        """What aligns the epoch with a period's start: microseconds below a day, days for a week, or months."""
        if self.minutes is not None:
            winter = datetime(2020, 1, 1, tzinfo=ZoneInfo(self.timezone))
            return ((winter.utcoffset() or timedelta()) - (winter.dst() or timedelta())) // TICK
        if self.frequency in _MONTHS:
            return (self.first_month - 1) % _MONTHS[self.frequency]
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
        if self.weeks:
            return local.dt.date().cast(pl.Int64).map_batches(self._places, pl.Int64, is_elementwise=True)
        if self.frequency in _DAYS:
            return (local.dt.date().cast(pl.Int64) + self._shift) // _DAYS[self.frequency]
        return (local.dt.year().cast(pl.Int64) * 12 + local.dt.month() - 1 - self._shift) // _MONTHS[self.frequency]

    def _places(self, days: pl.Series) -> pl.Series:
        places = self._starts.searchsorted(days.fill_null(0).to_numpy(), side="right") - 1
        return pl.Series(days.name, places, pl.Int64).set(days.is_null(), None)

    def start(self, index: pl.Expr) -> pl.Expr:
        """The UTC instant at which a period starts. It ends at the start of `index + 1`."""
        index = index.cast(pl.Int64)
        if self.minutes is not None:
            return (index * (self.length // TICK) - self._shift).cast(INSTANT)
        if self.frequency in _DAYS:
            return self.midnight((index * _DAYS[self.frequency] - self._shift).cast(pl.Int32).cast(pl.Date))
        if self.weeks:
            starts = pl.Series(self._starts, dtype=pl.Int32).cast(pl.Date)
            return self.midnight(
                index.clip(0, len(starts) - 1).map_batches(
                    lambda at: starts.gather(at).alias(at.name), pl.Date, is_elementwise=True
                )
            )
        months = index * _MONTHS[self.frequency] + self._shift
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
        if self.weeks:
            return int(self._starts.searchsorted(day_number(day), side="right")) - 1
        return (day.year * 12 + day.month - 1 - self._shift) // _MONTHS[self.frequency]

    def start_at(self, index: int) -> datetime:
        if self.minutes is not None:
            return EPOCH + index * self.length - self._shift * TICK
        if self.frequency in _DAYS:
            return self.midnight_at(EPOCH.date() + timedelta(days=index * _DAYS[self.frequency] - self._shift))
        if self.weeks:
            return self.midnight_at(day_at(self._starts[index]))
        year, month = divmod(index * _MONTHS[self.frequency] + self._shift, 12)
        return self.midnight_at(date(year, month + 1, 1))

    def date_at(self, instant: datetime) -> date:
        return instant.astimezone(ZoneInfo(self.timezone)).date()

    def midnight_at(self, day: date) -> datetime:
        return datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(self.timezone)).astimezone(UTC)
