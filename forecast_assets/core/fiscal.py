"""Years that start in any month, and years that are cut into periods of whole weeks. Days count from 1970-01-01."""

import re
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MONTHS = tuple("january february march april may june july august september october november december".split())  # noqa: SIM905
# The weeks in each period of a year of 52.
PATTERNS = {
    "fortnight": (2,) * 26,
    "13x4": (4,) * 13,
    "4-4-5": (4, 4, 5) * 4,
    "4-5-4": (4, 5, 4) * 4,
    "5-4-4": (5, 4, 4) * 4,
    "4x13": (13,) * 4,
}
_EPOCH = date(1970, 1, 1)
_YEAR = 364


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def day_at(number: int) -> date:
    return _EPOCH + timedelta(days=int(number))


@dataclass(frozen=True)
class YearStart:
    """`april`, `september 28` or `2021-01-03`. From a full date, every year of weeks has exactly 52."""

    month: int = 1
    day: int = 1
    year: int | None = None

    @classmethod
    def parse(cls, text: str | None) -> "YearStart":
        if text is None:
            return cls()
        try:
            if named := re.fullmatch(r"([a-z]{3,}|\d\d?)(?: (\d\d?))?", text.strip().lower()):
                months = (at for at, name in enumerate(MONTHS, 1) if name.startswith(named[1]))
                day = date(2001, int(named[1]) if named[1].isdigit() else next(months, 0), int(named[2] or 1))
                return cls(day.month, day.day)
            day = date.fromisoformat(text)
        except ValueError:
            raise ValueError(f"'{text}' is no start of a year: write it like april, april 6 or 2021-01-03") from None
        return cls(day.month, day.day, day.year)

    def __str__(self) -> str:
        if self.year:
            return date(self.year, self.month, self.day).isoformat()
        return MONTHS[self.month - 1] + (f" {self.day}" if self.day > 1 else "")

    @property
    def first_month(self) -> int:
        """The month whose first day is nearest."""
        return self.month if self.day <= 15 else self.month % 12 + 1


@lru_cache(maxsize=32)
def period_starts(frequency: str, start: YearStart, weekday: int, years: range = range(2, 9998)) -> NDArray[np.int64]:
    """The first day of every period of these years.

    A year starts on the `weekday` (Monday is 0) that is nearest to `start`. Every five or six years that leaves a
    53rd week, which goes to the last period. Fortnights never have one.
    """
    weeks = np.array(PATTERNS[frequency])
    numbers = np.arange(years.start, years.stop + 1)
    months = ((numbers - 1970) * 12 + start.month - 1).astype("datetime64[M]")
    near = months.astype("datetime64[D]").astype(np.int64) + start.day - 1
    if start.year or frequency == "fortnight":
        origin = day_number(date(start.year or _EPOCH.year, start.month, start.day))
        near = origin + _YEAR * ((near[0] - origin) // _YEAR + np.arange(len(near)))
    shift = _EPOCH.weekday() - weekday
    firsts = (near + 3 + shift) // 7 * 7 - shift
    return (firsts[:-1, None] + 7 * (weeks.cumsum() - weeks)).ravel()
