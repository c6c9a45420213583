"""What one spelled date can mean. Choosing among the meanings needs the whole column, which is the job of `times`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from itertools import pairwise
from statistics import median_low
from typing import Literal

Order = Literal["dmy", "mdy", "ymd"]
Grain = str  # the frequency whose periods a text names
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
_MARKERS |= dict.fromkeys(("p", "per", "period"), "F")
_FOOTNOTE = re.compile(r"(?i)\s*(\([a-z]{1,4}\.?\)|\[\w+( \d+)?\]|\*+|(?<=\d )[pre])$")
_CLOCK = re.compile(r"(?i)(?<=[\d.])([\s,_]+(at\s)?|t)\d\d?:\d\d.*|(?<=^\d{8})t?\d{4}(\d\d)?(z|[-+]\d{4})?$")
_COUNT = re.compile(r"[1-7]\d{4}([.,]\d+)?|1\d{9}(\.\d+|\d{3})?")  # Excel's days, or Unix seconds or milliseconds
_YEAR = re.compile(
    r"(?i)(?:(?P<fiscal>fy|fiscal(?: year)?)\s*'?(?P<short>(?:19|20)?\d\d)|(?<!\d)(?P<year>(?:19|20|21)\d\d))"
    r"(?P<span>\s?[-/–]\s?(?P<next>(?:19|20)?\d\d)(?![-/.\d]))?"
)
_UNITS = {"": "year", "M": "month", "Pn": "month", "Qn": "quarter", "nQ": "quarter", "Wn": "week", "Fn": "period"}
_MOST = {"year": 1, "month": 12, "quarter": 4, "week": 54, "period": 53, "number": 53}
# Between neighbouring periods that are written as numbers: 2024, 202403, 20240331 or Excel's 45382.
_STEPS = {1, 7, 14, *range(28, 36), *range(89, 104), 300, 364, 365, 366, 10_000}
_CENTURY_PIVOT = 69  # as in POSIX: 68 is 2068 and 69 is 1969


@dataclass(frozen=True)
class Spelled:
    """The date under each order of day, month and year that fits. A longer period gives its first day."""

    meanings: dict[Order, date]
    grain: Grain
    may_lack_year: bool = False  # Mar 24


@dataclass(frozen=True)
class Label:
    """A year and a place in it, such as FY2024 P03, whose dates depend on when that year starts."""

    year: int
    unit: str  # year, quarter, month, week, period, or number where nothing says what is counted
    number: int
    is_fiscal: bool  # FY2024
    spans: bool  # 2023/24, whose `year` is the first


def _year(number: int) -> int:
    return number if number >= 100 else number + (2000 if number < _CENTURY_PIVOT else 1900)


def _day(year: int, month: int, day: int = 1) -> date:
    return date(_year(year), month, day)


def _quarter(year: int, quarter: int) -> date:
    return _day(year, 3 * quarter - 2)


def _week(year: int, week: int, day: int = 1) -> date:
    return date.fromisocalendar(_year(year), week, day)


# A shape has Y for four digits, n for one or two, M for a month's name, and Q, W, P or F for a written Q, W, M or P.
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
    "nM": ("month", _day, (0, 1)),
    "YQn": ("quarter", _quarter, (0, 1)),
    "QnY": ("quarter", _quarter, (1, 0)),
    "Qnn": ("quarter", _quarter, (1, 0)),
    "nQY": ("quarter", _quarter, (1, 0)),
    "Y": ("year", lambda year: _day(year, 1), (0,)),
}
_PLACES: dict[Order, tuple[int, ...]] = {"dmy": (2, 1, 0), "mdy": (2, 0, 1), "ymd": (0, 1, 2)}


def _shape(text: str) -> tuple[str, list[int]]:
    text = _FOOTNOTE.sub("", text)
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


def read_date(text: str) -> Spelled | None:
    """None if the text is no date."""
    shape, numbers = _shape(text)
    if shape in ("nnY", "nnn"):
        orders = ORDERS if shape == "nnn" and "-" in text else ORDERS[:2]
        meanings = {order: day for order in orders if (day := _made(_day, numbers, _PLACES[order]))}
        return Spelled(meanings, "day") if meanings else None
    if shape not in _SHAPES:
        return None
    grain, make, places = _SHAPES[shape]
    day = _made(make, numbers, places)
    return Spelled(dict.fromkeys(ORDERS, day), grain, shape in ("Mn", "nM")) if day else None


def is_fiscal(name: str) -> bool:
    return re.search(r"(?i)fiscal|financial|geschäftsjahr|(?<![a-z])(fy|fin)(?![a-z])", name) is not None


def _part(text: str) -> tuple[str, int] | None:
    shape, numbers = _shape(text)
    unit, number = "number" if shape == "n" else _UNITS.get(shape), next(iter(numbers), 1)
    return (unit, number) if unit and 1 <= number <= _MOST[unit] else None


@lru_cache(maxsize=4096)
def read_part(text: str) -> str | None:
    """The unit of a place in a year that is named without the year, as Jan, Q1, W07 and P3 are."""
    unit, _ = _part(text) or (None, 0)
    return None if unit in ("year", "number") else unit


def read_label(text: str, *, spans: bool = True) -> Label | None:
    if (found := _YEAR.search(text)) is None:
        return None
    year = _year(int(found["short"] or found["year"]))
    spans = spans and found["next"] is not None and int(found["next"]) in (year + 1, (year + 1) % 100)
    end = found.end() if spans or not found["span"] else found.start("span")
    part = _part(f"{text[: found.start()]} {text[end:]}".strip())
    return Label(year, *part, found["fiscal"] is not None, spans) if part else None


@lru_cache(maxsize=65_536)
def grain_of(text: str) -> Grain | None:
    """What a text names, if it is a date or a stamp in any order of day and month, or a fiscal period."""
    if len(text) > 60 or not any(map(str.isdigit, text)):
        return None
    if _COUNT.fullmatch(text):
        return "day"
    if spelled := read_date(_CLOCK.sub("", text)):
        return None if spelled.grain == "year" and spelled.meanings["ymd"].year > 2200 else spelled.grain
    label = read_label(text)
    return {"number": "month", "period": "month"}.get(label.unit, label.unit) if label else None


def _are_regular(numbers: list[float]) -> bool:
    steps = [after - before for before, after in pairwise(numbers) if after != before]
    steps = [-step for step in steps] if median_low(steps or [0]) < 0 else steps
    usual = median_low(steps or [0])
    is_plausible = usual in _STEPS if numbers[0] > 9999 else usual == 1 or (usual in (5, 10) and len(steps) > 2)
    return is_plausible and sum(abs(step - usual) <= usual / 4 for step in steps) >= 0.6 * len(steps)


def periods_in(row: Sequence[str | None]) -> list[int]:
    """The places of a row's periods, if there are several. Among months, a year or a quarter is a total.

    Bare numbers may as well be sales, so they must be most of the row's numbers and run on in even steps.
    """
    grains = {place: grain for place, cell in enumerate(row) if cell and (grain := grain_of(cell))}
    usual = [grain for grain, _ in Counter(grains.values()).most_common(1)]
    places = [place for place, grain in grains.items() if [grain] == usual]
    bare = {place: float(cell) for place, cell in enumerate(row) if cell and re.fullmatch(r"[0-9]+(\.0+)?", cell)}
    if len(places) < 2 or not bare.keys() >= set(places):
        return places if len(places) > 1 else []
    return places if 2 * len(places) > len(bare) and _are_regular([bare[place] for place in places]) else []


def parts_in(row: Sequence[str | None]) -> list[int]:
    """The places of a row's months, quarters or weeks that lack a year. Bare numbers must count through a year."""
    units = {place: unit for place, cell in enumerate(row) if cell and (unit := read_part(cell))}
    if len(units) > 1:
        usual = Counter(units.values()).most_common(1)[0][0]
        return [place for place, unit in units.items() if unit == usual]
    bare = {place: int(cell) for place, cell in enumerate(row) if cell and re.fullmatch(r"[0-9]{1,2}", cell)}
    last, steps = max(bare.values(), default=0), pairwise(bare.values())
    counts_on = len(bare) >= 12 and all(after in (before + 1, 1) for before, after in steps)
    return list(bare) if last in (12, 13, 52, 53) and counts_on else []
