"""The calendar of whole weeks on which a table's dates lie, such as 4-4-5. No calendar is taken unless all fit it."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date, timedelta
from itertools import accumulate, pairwise
from statistics import median_low

import polars as pl

from forecast_assets.core.calendar import WEEKDAYS, Calendar
from forecast_assets.core.errors import InputError
from forecast_assets.core.fiscal import PATTERNS, YearStart, day_number, period_starts
from forecast_assets.intake.formats.raw import setting

_FEWEST = 6  # fewer dates fit by chance
_PRESENT = 0.8  # the share of the periods in their span that must have a date


def _is_customary(near: date) -> bool:
    """Whether a year then starts nearest to a month's first day, in its first week, or after a month's last week."""
    return near.day in (1, 4) or (near + timedelta(3)).day == 1


def _year_starts(first: date, frequency: str, skip: int) -> Iterator[tuple[tuple[int, ...], YearStart]]:
    """Each start of a year under which `first` may start a period, with how unusual it is.

    A file usually opens with a year's first period, which lies `skip` periods before `first`.
    """
    weeks = PATTERNS[frequency]
    for at, before in enumerate(accumulate(weeks[:-1], initial=0)):
        start, place = first - timedelta(weeks=before), (at - skip) % len(weeks)
        yield (1 if len(set(weeks)) > 1 else -1, place), YearStart(start.month, start.day, start.year)
        for near in (start + timedelta(days) for days in range(-3, 4) if frequency != "fortnight"):
            if (near.month, near.day) != (2, 29):
                yield (0 if _is_customary(near) else 2, place, near.day != 1), YearStart(near.month, near.day)


def usual_weeks(days: Sequence[date]) -> int | None:
    """The usual number of weeks between sorted dates, if there are enough and all are on one weekday."""
    if len(days) < _FEWEST or len({day.weekday() for day in days}) > 1:
        return None
    return median_low((after - before).days // 7 for before, after in pairwise(days))


def calendar_from(
    days: Sequence[date],
    timezone: str,
    frequency: str | None = None,
    year_start: str | None = None,
    *,
    ends: bool = False,
) -> Calendar | None:
    """The most usual calendar in which each of these sorted dates starts a period, or `ends` one."""
    starts = [day + timedelta(ends) for day in days]
    usual, numbers = usual_weeks(starts), list(map(day_number, starts))
    candidates = [
        (rank, start, name)
        for name, weeks in PATTERNS.items()
        if usual in weeks and frequency in (None, name)
        for rank, start in ([((), YearStart.parse(year_start))] if year_start else _year_starts(starts[0], name, ends))
    ]
    for _, start, name in sorted(candidates, key=lambda candidate: candidate[0]):
        weekday, years = starts[0].weekday(), range(starts[0].year - 1, starts[-1].year + 3)
        known = period_starts(name, start, weekday, years)
        inside = known[(known >= numbers[0]) & (known <= numbers[-1])].tolist()
        if set(numbers) <= set(inside) and len(numbers) >= _PRESENT * len(inside):
            return Calendar(name, timezone, WEEKDAYS[weekday], str(start))
    return None


def lie_on(days: Collection[date], calendar: Calendar) -> bool:
    """Whether the dates are all first days of the calendar's periods, or all last days."""
    firsts, lasts = ([calendar.midnight_at(day + timedelta(late)) for day in days] for late in (0, 1))
    return any(all(calendar.start_at(calendar.index_at(one)) == one for one in edges) for edges in (firsts, lasts))


def refuse_other_calendar(times: pl.Series, calendar: Calendar, origin: str) -> None:
    """Periods of several weeks are not weeks with zeros between, and no two of them make one month or other period."""
    days = sorted({calendar.date_at(time) for time in times})
    usual, found = usual_weeks(days) or 0, None
    if usual < 4 or calendar.length > timedelta(weeks=2 * usual + 1):
        return
    periods = [calendar.index_at(calendar.midnight_at(day)) for day in days]
    is_shared = len(set(periods)) < len(periods)
    if (is_shared and calendar.weeks) or (
        (is_shared or calendar.length < timedelta(weeks=4)) and (found := calendar_from(days, calendar.timezone))
    ):
        fix = (
            f"{setting('frequency', found.frequency)} and {setting('year_start')}"
            if found
            else f"another {setting('frequency')} or {setting('year_start')}"
        )
        raise InputError(
            f"{origin}: the data has one value for each period of about {usual} weeks, and these do not fit the "
            f"product's periods ({calendar.frequency}). Use {fix}."
        )
