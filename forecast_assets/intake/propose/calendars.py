"""A product's calendar from its rows' dates: the frequency, and where weeks and years start."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.calendar import WEEKDAYS, Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import InputError
from forecast_assets.core.fiscal import MONTHS, YearStart
from forecast_assets.intake.formats.raw import setting
from forecast_assets.intake.layouts.names import words_of
from forecast_assets.intake.observations.spacing import Spacing
from forecast_assets.intake.spelling.calendars import calendar_from, usual_weeks

Settings = dict[str, Any]

_ENDING = {"end", "ending", "ended", "ends", "we"}
_STARTING = {"start", "starting", "begin", "beginning", "from"}
_WEEK_ENDING = re.compile(r"(?i)\bw[/.-]e\b|(week|wk|period)end|wochenende")
_SATURDAY = WEEKDAYS.index("saturday")
_DAY = timedelta(days=1)
_PLAINLY_SMOOTHER = 0.6


def _frequency(rows: pl.DataFrame, spacing: Spacing, grain: str | None, *, lines: bool) -> str:
    """A table's own frequency. For order lines, the longest period of which there are a dozen."""
    if grain and grain != "day":
        return max(grain, spacing.frequency or grain, key=lambda frequency: Calendar(frequency).length)
    if spacing.frequency and (not lines or spacing.step > _DAY):
        return spacing.frequency
    span = rows.select(pl.max("time") - pl.min("time")).item()
    if not lines:
        return "hour" if spacing.step <= timedelta(hours=1) else "day"
    return next((frequency for frequency in ("month", "week") if span >= 11.5 * Calendar(frequency).length), "day")


def _named_edge(time: Sequence[str]) -> bool | None:
    """Whether the time's name says that it is a period's last day. None if it says neither."""
    if any(words_of(name) & _ENDING or _WEEK_ENDING.search(name) for name in time):
        return True
    return False if any(words_of(name) & _STARTING for name in time) else None


def _roughness(calendar: Calendar, days: Sequence[date], totals: pl.Series) -> float:
    """How much the sales per week change from one period to the next."""
    indexes = np.array([calendar.index_at(calendar.midnight_at(day)) for day in days])
    lengths = calendar.relative_lengths(indexes[0], indexes[-1] + 1)
    per_week = totals.to_numpy() / (1 if lengths is None else lengths[indexes - indexes[0]])
    return float(np.abs(np.diff(per_week)).mean())


def _in_weeks(
    days: list[date], totals: pl.Series, stated: ProductConfig, time: Sequence[str], *, is_open: bool
) -> tuple[Calendar | None, bool]:
    """The calendar of several weeks a period that the dates lie on, and whether they are last days.

    The last days of 4-4-5 periods are spaced like the first days of 4-5-4 ones, so the name or the sales must tell.
    """
    named = True if stated.observations.stamp == "end" else _named_edge(time)
    if named is None and "week_start" in stated.model_fields_set:
        named = WEEKDAYS[days[0].weekday()] != stated.week_start
    frequency = None if is_open else stated.frequency
    fits = {
        ends: calendar_from(days, stated.timezone, frequency, stated.year_start, ends=ends)
        for ends in ((False, True) if named is None else (named,))
    }
    rough = {ends: _roughness(fit, days, totals) for ends, fit in fits.items() if fit}
    plain = [ends for ends in rough if rough[ends] < _PLAINLY_SMOOTHER * rough.get(not ends, np.inf)]
    ends = next(iter(plain), days[0].weekday() == _SATURDAY) if named is None else named
    return fits[ends], ends


def _without_calendar(days: list[date], origin: str) -> Settings:
    """Dates four or five weeks apart are months if each month has one, as with its first Monday. They are no weeks."""
    if not usual_weeks(days) or any(not 4 <= (after - before).days // 7 <= 6 for before, after in pairwise(days)):
        return {}
    if all((after.month - before.month) % 12 == 1 for before, after in pairwise(days)):
        return {"frequency": "month"}
    raise InputError(
        f"{origin}: the dates are four to six weeks apart, but fit neither months nor a calendar such as 4-4-5. Check "
        f"them, or state the calendar with {setting('frequency')} and {setting('year_start')}."
    )


def _first_month(days: list[date], frequency: str) -> int:
    """Of quarters or years. Statistics offices date a quarter by the first day of its last month."""
    months, following = {"quarter": 3, "year": 12}[frequency], [day + _DAY for day in days]
    for starts in (days, following):
        if len(days) > 2 and all(day.day == 1 for day in starts):
            return 1 if starts is days and starts[0].month % months == 0 else (starts[0].month - 1) % months + 1
    return 1


def propose_calendar(
    rows: pl.DataFrame,
    spacing: Spacing,
    grain: str | None,
    stated: ProductConfig,
    time: Sequence[str],
    *,
    lines: bool,
    is_open: bool,
) -> tuple[Settings, list[str]]:
    """The settings, of which those that are stated will stand, and notes. `is_open` if no frequency is stated."""
    frequency = _frequency(rows, spacing, grain, lines=lines) if is_open else stated.frequency
    settings: Settings = {"frequency": frequency}
    if grain not in (None, "day") or spacing.frequency not in ("week", "quarter", "year"):
        return settings | ({"week_start": stated.week_start} if grain == "week" else {}), []
    totals = rows.group_by("time").agg(pl.sum("value")).group_by(stated.calendar.local(pl.col("time")).dt.date())
    dated = totals.agg(pl.sum("value")).sort("time")
    days: list[date] = dated["time"].to_list()
    if spacing.frequency != "week":
        month = _first_month(days, spacing.frequency) if frequency == spacing.frequency else 1
        if month == 1 or stated.year_start:
            return settings, []
        note = f"A year starts in {MONTHS[month - 1].title()}. If not, use {setting('year_start')}."
        return settings | {"year_start": str(YearStart(month))}, [note]
    calendar, ends = _in_weeks(days, dated["value"], stated, time, is_open=is_open)
    edge = f"dated by their {'last' if ends else 'first'} day"
    if calendar is None:
        settings |= _without_calendar(days, str(stated.observations.path)) if is_open else {}
        start = WEEKDAYS[(days[0].weekday() + ends) % 7]
        if "week_start" in stated.model_fields_set or (is_open and settings["frequency"] == "month"):
            return settings, []
        note = f"Weeks start on {start.title()} and are {edge}. If not, use {setting('week_start')}."
        return settings | {"week_start": start}, [note]
    found = {key: getattr(calendar, key) for key in ("frequency", "week_start", "year_start")}
    start_of = YearStart.parse(calendar.year_start)
    near = f"the {calendar.week_start.title()} nearest to {start_of.day} {MONTHS[start_of.month - 1].title()}"
    years = f"Every year from {start_of} has 52 weeks" if start_of.year else f"A year starts on {near}"
    notes = [f"The periods are whole weeks, {calendar.frequency}, and are {edge}. If not, use {setting('week_start')}."]
    notes += [] if calendar.frequency == "fortnight" else [f"{years}. If not, use {setting('year_start')}."]
    return {key: value for key, value in found.items() if value}, notes
