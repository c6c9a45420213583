"""What one spelled date can mean. Choosing among the meanings needs the whole column, which is the job of `times`."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Literal

Order = Literal["dmy", "mdy", "ymd"]
Grain = Literal["day", "week", "month", "quarter", "year"]
ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")

# English, German, French, Spanish, Italian, Dutch and Portuguese. Any unique start of three letters or more will do.
_MONTH_NAMES = (
    "january januar janner janvier enero gennaio januari janeiro",
    "february februar fevrier febrero febbraio februari fevereiro",
    "march marz maerz mrz mars marzo maart mrt marco",
    "april avril abril aprile",
    "may mai mayo maggio mei maio",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
_MONTHS = {
    name[:length]: month
    for month, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
_FILLER = re.compile(r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|er|of|de")
_MARKERS = {"q": "Q", "qtr": "Q", "quarter": "Q", "w": "W", "wk": "W", "week": "W", "kw": "W", "cw": "W", "m": "P"}
_CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068 and 69 is 1969


@dataclass(frozen=True)
class Spelled:
    """The date under each order of day, month and year that fits. A longer period gives its first day."""

    meanings: dict[Order, date]
    grain: Grain
    may_lack_year: bool = False  # Mar 24


def _year(number: int) -> int:
    return number if number >= 100 else number + (2000 if number < _CENTURY_PIVOT else 1900)


def _day(year: int, month: int, day: int = 1) -> date:
    return date(_year(year), month, day)


def _quarter(year: int, quarter: int) -> date:
    return _day(year, 3 * quarter - 2)


def _week(year: int, week: int, day: int = 1) -> date:
    return date.fromisocalendar(_year(year), week, day)


# A shape has Y for four digits, n for one or two, M for a month's name, and Q, W or P for the Q, W or M in 2024Q1.
# Each gives the grain, what makes the date, and the order in which that takes the shape's numbers.
_SHAPES: dict[str, tuple[Grain, Callable[..., date], tuple[int, ...]]] = {
    "Ynn": ("day", _day, (0, 1, 2)),
    "YMn": ("day", _day, (0, 1, 2)),
    "nMY": ("day", _day, (2, 1, 0)),
    "nMn": ("day", _day, (2, 1, 0)),
    "MnY": ("day", _day, (2, 0, 1)),
    "Mnn": ("day", _day, (2, 0, 1)),
    "YWnn": ("day", _week, (0, 1, 2)),
    "YWn": ("week", _week, (0, 1)),
    "WnY": ("week", _week, (1, 0)),
    "Yn": ("month", _day, (0, 1)),
    "YM": ("month", _day, (0, 1)),
    "YPn": ("month", _day, (0, 1)),
    "nY": ("month", _day, (1, 0)),
    "MY": ("month", _day, (1, 0)),
    "Mn": ("month", _day, (1, 0)),
    "YQn": ("quarter", _quarter, (0, 1)),
    "QnY": ("quarter", _quarter, (1, 0)),
    "Qnn": ("quarter", _quarter, (1, 0)),
    "nQY": ("quarter", _quarter, (1, 0)),
    "Y": ("year", lambda year: _day(year, 1), (0,)),
}
_PLACES: dict[Order, tuple[int, ...]] = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}


def _shape(text: str) -> tuple[str, list[int]]:
    if packed := re.fullmatch(r"((?:19|20)\d\d)(\d\d)(\d\d)?", text):
        text = "-".join(filter(None, packed.groups()))
    plain = "".join(
        letter for letter in unicodedata.normalize("NFKD", text.lower()) if not unicodedata.combining(letter)
    )
    shape, numbers = "", []
    for token in re.findall(r"[0-9]+|[a-z]+|[^\s/.,'_年月日-]", plain):
        if token.isascii() and token.isdigit():
            shape += "n" if len(token) <= 2 else "Y" if len(token) == 4 and token >= "1700" else "?"
            numbers.append(int(token[:4]))
        elif token in _MONTHS:
            shape += "M"
            numbers.append(_MONTHS[token])
        elif not _FILLER.fullmatch(token):
            shape += _MARKERS.get(token, "?")
    return shape, numbers


def _made(make: Callable[..., date], numbers: list[int], places: tuple[int, ...]) -> date | None:
    try:
        return make(*(numbers[place] for place in places))
    except ValueError:
        return None


def read_date(text: str, *, weekly: bool = False) -> Spelled | None:
    """None if the text is no date. With `weekly`, 2024-03 and 202403 are the third week and not March."""
    shape, numbers = _shape(text)
    if shape in ("nnY", "nnn"):
        orders = ORDERS if shape == "nnn" and "-" in text else ORDERS[:2]
        meanings = {order: day for order in orders if (day := _made(_day, numbers, _PLACES[order]))}
        return Spelled(meanings, "day") if meanings else None
    if shape not in _SHAPES:
        return None
    grain, make, places = _SHAPES["YWn" if weekly and shape == "Yn" else shape]
    day = _made(make, numbers, places)
    return Spelled(dict.fromkeys(ORDERS, day), grain, shape == "Mn") if day else None
