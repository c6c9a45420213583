"""Sheets whose rows are months, weeks or days, and whose columns are the days, weekdays or clock times in them."""

import re
from calendar import monthrange
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta

import polars as pl

from forecast_assets.core.calendar import WEEKDAYS
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.layouts.columns import time_columns
from forecast_assets.intake.layouts.contents import holds, holds_numbers, sample_of
from forecast_assets.intake.layouts.names import words_of
from forecast_assets.intake.layouts.parsed import Reading, joined_time
from forecast_assets.intake.spelling.dates import grain_of
from forecast_assets.intake.spelling.times import Times

_DAYS, _HOURS = [str(day) for day in range(1, 32)], [str(hour) for hour in range(24)]
_CLOCK = re.compile(r"(?i)\d\d?:\d\d(:00)?\s*([ap]m)?")
_FEWEST = 4  # weekdays or clock times
_STARTING, _ENDING = {"commencing", "beginning", "starting", "start", "of"}, {"ending", "ended", "end"}


@dataclass(frozen=True)
class DaysAcross:
    side: list[str]  # the columns that date a row
    across: list[str]


def _weekday(name: str) -> int | None:
    word = name.lower().rstrip(".")
    return next((at for at, day in enumerate(WEEKDAYS) if len(word) > 2 and day.startswith(word)), None)


def _are_months(table: RawTable, side: Sequence[str]) -> bool:
    """Stores can be numbered up to 31 too, but only a day is missing from five months in twelve."""
    joined, name = joined_time(table, side)
    empty = table.frame["31"].cast(pl.String).str.contains("[1-9]").fill_null(False).not_().sum() / table.frame.height
    return 0.25 <= empty <= 0.7 and holds(joined.frame[name], lambda text: grain_of(text) == "month" or "-01" in text)


def days_across(table: RawTable) -> DaysAcross | None:
    """Flags for the weekdays of a long table are no such columns."""
    columns = table.columns
    numbers = [name for name in columns if name.isdigit()]
    weekdays = [name for name in columns if _weekday(name) is not None]
    across = numbers if numbers in (_DAYS, _HOURS) else weekdays or list(filter(_CLOCK.fullmatch, columns))
    if len(across) < _FEWEST or not any(holds_numbers(table.frame[name]) for name in across):
        return None
    if all(set(sample_of(table.frame[name])) <= {"0", "1", "True", "False", "true", "false"} for name in across):
        return None
    with suppress(InputError):
        side = time_columns(table, across)
        return DaysAcross(side, across) if across != _DAYS or _are_months(table, side) else None
    return None


def _week_from(day: date, weekdays: Sequence[int], table: RawTable, column: str) -> date:
    """The day of the first column. A row is dated by any day of its week, or by one just outside it."""
    start, words = day - timedelta((day.weekday() - weekdays[0]) % 7), words_of(column)
    if day.weekday() in weekdays or words & _ENDING:
        return start
    if words & _STARTING:
        return start + timedelta(7)
    raise InputError(
        f"{table.at(column)}: {day} can start or end its week. Call the column 'Week starting' or 'Week ending'."
    )


def cell_times(table: RawTable, days: DaysAcross, blank: pl.Series, zero: pl.Series, reading: Reading) -> Times:
    """Of each cell, one column after the other. A blank has none, nor has a 0 on a day that its month lacks."""
    joined, name = joined_time(table, days.side)
    rows = reading.times(joined, name)
    dates = pl.select(reading.dating.calendar.local(pl.lit(rows.instants)).dt.date()).to_series().to_list()
    weekdays = [day for day in map(_weekday, days.across) if day is not None]

    def spelled(day: date | None, header: str, is_blank: bool, is_zero: bool) -> str | None:
        if day is None or is_blank:
            return None
        if days.across == _DAYS:
            return None if is_zero and int(header) > monthrange(day.year, day.month)[1] else f"{day:%Y-%m}-{header}"
        if (weekday := _weekday(header)) is not None:
            return str(_week_from(day, weekdays, joined, name) + timedelta((weekday - weekdays[0]) % 7))
        return f"{day} {header}:00" if header.isdigit() else f"{day} {header}"

    ends = days.across[-1].startswith("24:") and days.across[0].startswith(("0:", "00:", "1:", "01:"))
    headers = ["00:00", *days.across[:-1]] if ends else days.across
    cells = zip(((day, header) for header in headers for day in dates), blank, zero, strict=True)
    texts = pl.Series(name, [spelled(*cell, *flags) for cell, *flags in cells], pl.String)
    times = reading.times(replace(table, frame=texts.to_frame(), rows=pl.concat([table.rows] * len(days.across))), name)
    return replace(times, day_first=rows.day_first, note=rows.note)
