"""Periods that are named by a year and a place in it, where that year is not the calendar's or its weeks not ISO's.

A fiscal year's first month is stated, or shown by the order of the rows. It is never assumed.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from itertools import pairwise

from forecast_assets.core.calendar import WEEKDAYS, Calendar
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.core.fiscal import MONTHS, YearStart
from forecast_assets.intake.formats.raw import setting
from forecast_assets.intake.spelling.dates import Label, is_fiscal, read_date, read_label

Locate = Callable[[Iterable[str]], tuple[str, str]]  # the place of the first of some texts, and that text

_LAST_NAMED_BY_START = 3  # a year that starts by March lies mostly in the calendar year in which it starts


@dataclass(frozen=True)
class Dated:
    days: dict[str, date]  # the first day of each text's period
    grain: str  # a frequency
    note: str | None = None
    settings: dict[str, str] = field(default_factory=dict)  # that would give this reading again
    covered: dict[str, int] | None = None  # the days that each text covers, if some are pieces of a week


def _first_month(labels: Sequence[Label]) -> int | None:
    """The one month from which each year's rows count on, up or down."""
    fitting = []
    for month in range(1, 13):
        for sign in (1, -1):
            steps = list(pairwise((sign * label.year, (label.number - month) % 12) for label in labels))
            if all(one <= other for one, other in steps) or all(one >= other for one, other in steps):
                fitting.append(month)
    return fitting[0] if len(set(fitting)) == 1 else None


def _is_iso(label: Label) -> bool:
    return label.number <= date(label.year, 12, 28).isocalendar().week


def _are_spreadsheet_weeks(labels: Sequence[Label]) -> bool:
    """ISO has a week 53 in some years only, and a spreadsheet in all."""
    seen = {(label.year, label.number) for label in labels}
    ended = [year for year, number in seen if number == 52 and (year + 1, 1) in seen]
    return not all(map(_is_iso, labels)) and all((year, 53) in seen for year in ended)


def _spreadsheet_weeks(labels: dict[str, Label], calendar: Calendar, locate: Locate, *, is_stated: bool) -> Dated:
    """As WEEKNUM counts: week 1 holds 1 January, so the week around New Year is in two pieces."""
    days, covered = {}, {}
    for text, label in labels.items():
        first, following = date(label.year, 1, 1), date(label.year + 1, 1, 1)
        day = first + timedelta(7 * (label.number - 1) - (first.weekday() - WEEKDAYS.index(calendar.week_start)) % 7)
        days[text], covered[text] = day, (min(day + timedelta(7), following) - max(day, first)).days
    if beyond := [text for text, count in covered.items() if count < 1]:
        raise InputError("{}: '{}' is past the end of its year.".format(*locate(beyond)))
    note = (
        f"Weeks are numbered as in a spreadsheet: they start on {calendar.week_start.title()}, week 1 holds 1 January, "
        f"and week 53 is joined with the rest of its week. For fiscal weeks, use {setting('year_start')}."
    )
    return Dated(days, "week", None if is_stated else note, {"week_numbers": "spreadsheet"}, covered)


def _unit(labels: Sequence[Label], column: str, calendar: Calendar) -> str:
    """What a bare number, or that of a period, counts."""
    unit, numbers = labels[0].unit, {label.number for label in labels}
    if unit not in ("number", "period"):
        return unit
    if "week" in column.lower() or len(numbers - set(range(14))) > 2:
        return "week"
    if calendar.frequency == "week" and unit == "number":
        return "week"
    is_short = max(numbers) == 4 and len({label.year for label in labels}) > 1
    return "quarter" if unit == "period" and is_short else unit


def _fiscal_day(year: int, number: int, unit: str, calendar: Calendar) -> date | None:
    """The first day of a period in the fiscal year that starts in `year`. None if that year has no such period."""
    if unit == "month":
        middle = date(year + (number < calendar.first_month), number, 15)
        return calendar.date_at(calendar.start_at(calendar.index_at(calendar.midnight_at(middle))))
    first, following = calendar.first_period(year), calendar.first_period(year + 1)
    if unit == "week":
        day = calendar.date_at(calendar.start_at(first)) + timedelta(weeks=number - 1)
        return day if day < calendar.date_at(calendar.start_at(following)) else None
    return calendar.date_at(calendar.start_at(first + number - 1)) if first + number <= following else None


def _periods(labels: Sequence[Label], unit: str, calendar: Calendar) -> Calendar:
    """The calendar whose periods the labels count."""
    if unit == "week":
        return replace(calendar, frequency="4x13")
    if calendar.weeks and len(calendar.weeks) in {"month": (12,), "quarter": (4,), "year": ()}.get(unit, (12, 13, 26)):
        return calendar
    if unit in ("number", "period"):
        return replace(calendar, frequency="13x4" if any(label.number == 13 for label in labels) else "month")
    return replace(calendar, frequency=unit)


def _fiscal(labels: dict[str, Label], unit: str, calendar: Calendar, stated: str | None, locate: Locate) -> Dated:
    month = calendar.first_month
    named = stated or ("start" if month <= _LAST_NAMED_BY_START else "end")
    periods = _periods(list(labels.values()), unit, calendar)
    found = {
        text: _fiscal_day(label.year - (named == "end" and month > 1 and not label.spans), label.number, unit, periods)
        for text, label in labels.items()
    }
    days = {text: day for text, day in found.items() if day}
    if len(days) < len(found):
        where, text = locate(found.keys() - days.keys())
        raise InputError(
            f"{where}: '{text}' is past the end of a year that starts in {calendar.year_start}. "
            f"Check {setting('frequency')}, {setting('year_start')} and {setting('week_start')}."
        )
    text, other = min(days, key=days.__getitem__), "start" if named == "end" else "end"
    note = f"The fiscal year starts in {MONTHS[month - 1].title()}, and '{text}' is read as starting on {days[text]}."
    if month > 1 and not labels[text].spans:
        note += f" If a year is named after its {other}, use {setting('year_named', other)}."
    if unit in ("number", "period") and not periods.weeks:
        note += f" If the periods are not months, use {setting('frequency')}, such as 4-4-5."
    settings = {"year_start": str(calendar.year_start), "year_named": named}
    return Dated(days, "week" if unit == "week" else periods.frequency, None if stated else note, settings)


def _months_typed_as_days(texts: Sequence[str]) -> Dated | None:
    """A spreadsheet takes a typed Jan-22 for 22 January of the current year. The order of the dates gives it away."""
    if not 12 < len(texts) < 366 or not all(
        re.fullmatch(rf"{re.escape(texts[0][:4])}-\d\d-\d\d", text) for text in texts
    ):
        return None
    months = [12 * int(text[8:]) + int(text[5:7]) - 1 for text in texts]
    if {after - before for before, after in pairwise(months)} not in ({1}, {-1}):
        return None
    days = {text: date(2000 + month // 12, month % 12 + 1, 1) for text, month in zip(texts, months, strict=True)}
    note = f"The dates run like months that a spreadsheet took for days, so '{texts[0]}' is {days[texts[0]]:%B %Y}."
    return Dated(days, "month", note)


def read_years(texts: Sequence[str], column: str, calendar: Calendar, file: Location, locate: Locate) -> Dated | None:
    """The periods that a column's distinct texts name, in the file's order. None if they are ordinary dates."""
    if months := _months_typed_as_days(texts):
        return months
    found = {text: read_label(text) for text in texts} if texts and read_label(texts[0]) else {}
    if any(label and label.unit != "year" for label in found.values()):  # so 2011-12 is December
        found |= {text: read_label(text, spans=False) for text, one in found.items() if one and one.unit == "year"}
    by_text = {text: label for text, label in found.items() if label}
    labels = list(by_text.values())
    if len(labels) < len(texts) or len({label.unit for label in labels}) != 1:
        return None
    unit = _unit(labels, column, calendar)
    if unit == "year" and len(labels) == 1 and read_date(texts[0]):
        return None
    by_name = is_fiscal(column) and unit != "month"
    is_marked = by_name or file.year_named is not None or any(label.is_fiscal or label.spans for label in labels)
    is_month = unit in ("month", "number") and max(label.number for label in labels) <= 12
    shown = _first_month(labels) if is_month and (is_marked or len(labels) > 12) else None
    if shown and shown > 1:
        calendar, unit = replace(calendar, year_start=calendar.year_start or str(YearStart(shown))), "month"
    elif not is_marked and unit == "month":  # a retailer's February is its period around that month
        days = {
            text: _fiscal_day(one.year - (one.number < calendar.first_month), one.number, unit, calendar)
            for text, one in by_text.items()
        }
        is_period = len(calendar.weeks or ()) == 12
        return Dated({text: day for text, day in days.items() if day}, calendar.frequency) if is_period else None
    elif not is_marked and is_month and not calendar.weeks:
        return None
    elif calendar.year_start is None:
        if unit == "week" and not is_marked:
            return _calendar_weeks(by_text, calendar, file, locate)
        if (unit == "year" and not labels[0].spans) or (unit == "quarter" and not is_marked and labels[0].unit == unit):
            years_only = {text: date(label.year, 1, 1) for text, label in by_text.items()}
            return Dated(years_only, unit) if unit == "year" else None
        if unit == "number" and not is_marked and not calendar.weeks and sum(one.number == 13 for one in labels) < 2:
            return None  # a mistyped month
        if is_marked or calendar.frequency == "day":
            where, text = locate(texts)
            raise InputError(
                f"{where}: '{text}' is part of a fiscal year, and nothing shows that year's first month. Name it with "
                f"{setting('year_start')}, such as april, and periods of whole weeks with {setting('frequency')}, "
                "such as 4-4-5."
            )
        calendar = replace(calendar, year_start=str(YearStart()))
    return _fiscal(by_text, unit, calendar, file.year_named, locate)


def _calendar_weeks(labels: dict[str, Label], calendar: Calendar, file: Location, locate: Locate) -> Dated:
    if file.week_numbers == "spreadsheet" or (not file.week_numbers and _are_spreadsheet_weeks(list(labels.values()))):
        return _spreadsheet_weeks(labels, calendar, locate, is_stated=bool(file.week_numbers))
    if beyond := [text for text, label in labels.items() if not _is_iso(label)]:
        where, text = locate(beyond)
        raise InputError(
            f"{where}: '{text}' is no ISO week. For the weeks of a fiscal or an epidemiological year, give "
            f"{setting('year_start')} and {setting('week_start')}."
        )
    return Dated({text: date.fromisocalendar(one.year, one.number, 1) for text, one in labels.items()}, "week")
