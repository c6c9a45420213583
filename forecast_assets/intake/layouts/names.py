"""What a column's name says about it. Names are recognised mainly in English."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile
from unicodedata import normalize


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PARTS = {
    "year": _vocabulary("year yr fy jahr geschäftsjahr"),
    "quarter": _vocabulary("quarter qtr quartal"),
    "month": _vocabulary("month monat"),
    "period": _vocabulary("period periode"),
    "week": _vocabulary("week wk weeknum kw woche"),
    "day": _vocabulary("day tag"),
    "hour": _vocabulary("hour stunde"),
}
TIME = _vocabulary(
    "time date datetime timestamp period month week day quarter year datum fecha jahr quartal monat woche mois ts dt "
    "yr fy wk qtr geschäftsjahr"
)
QUANTITY = (
    _vocabulary("quantity qty units demand sold pieces pcs menge cantidad quantite quantité"),
    _vocabulary("sales volume count value"),
)
RIVALS = _vocabulary("revenue amount turnover shipped delivered umsatz")  # as likely as the second kind of quantity
NOT_QUANTITY = _vocabulary(
    "price cost tax stock inventory hand lat latitude lon lng longitude elevation altitude index record unnamed flag"
)
ITEM = _vocabulary("sku item product article artikel part material stock stockcode station sensor meter device series")
ID = ITEM | _vocabulary("id code no nr number key store shop customer client location site region dept department zip")
DOCUMENT = _vocabulary("invoice order transaction receipt")
LINE = DOCUMENT | _vocabulary("line row index unnamed note notes comment comments currency uom")
PROSE = _vocabulary("description desc status flag quality qc unit weekday holiday promo promotion weather remark")
LABEL = ID | LINE | _vocabulary("num channel rep person type group category territory office org document doc")
_LEVELS = _vocabulary("temp temperature tmax tmin tavg dew dewpoint humidity pressure wind price")
_UNITS = _vocabulary(
    "c f k degc degf deg degrees celsius fahrenheit kelvin pct percent pa hpa kpa mb mbar bar psi m s ms mps km h kmh "
    "kph mph kt kn knots eur usd gbp mwh kwh min max mean avg average high low point speed gust direction dir msl "
    "air water surface ambient inside outside indoor outdoor relative rel"
)
# With the above, the words from which the names of measures are made, as against those of items.
_QUALIFIERS = _vocabulary(
    "net gross daily weekly monthly ordered returned returns actual actuals forecast budget plan target profit margin "
    "discount customers visitors visits orders transactions footfall traffic open close high low avg average mean "
    "of per in on is out y eur usd gbp pct percent rate fiscal calendar iso name hour"
)
_MEASURE = frozenset[str]().union(*QUANTITY, RIVALS, NOT_QUANTITY, TIME, ID, LINE, PROSE, _LEVELS, _QUALIFIERS)
_WEAK = _vocabulary("value count volume pieces pcs")  # also found in the names of items
_PART_FILLER = _vocabulary("fiscal financial fin calendar iso no nr num number name of")
# The date of a sale is in the first of these kinds of column that a table has, and in none that names another event.
_SALE_DATES = (
    _vocabulary("order ordered sale sales sold transaction purchase purchased bestelldatum auftragsdatum"),
    _vocabulary("date day datum fecha"),
    _vocabulary("created create creation placed"),
    _vocabulary("invoice invoiced posting rechnungsdatum"),
    _vocabulary("start starting begin beginning from"),
)
_OTHER_EVENTS = _vocabulary(
    "updated modified loaded exported extracted ship shipped shipping delivery delivered due paid payment fulfilled "
    "cancelled canceled refunded returned return required requested promised closed birth launch expiry first last next"
)


@lru_cache(maxsize=65_536)
def _words(name: str) -> tuple[str, ...]:
    name = re.sub(r"(?i)^lineitem name$", "item name", name)  # a shop's item, where it has no SKU
    return tuple(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", name)).lower()))


@lru_cache(maxsize=65_536)
def words_of(name: str) -> frozenset[str]:
    """The words of a name such as InvoiceDate, unit_price or Temp (°C)."""
    return frozenset(_words(name))


@lru_cache(maxsize=65_536)
def noun_of(name: str) -> str | None:
    """What a name is a name of: an order in Sales Order, sales in Sales per Store, and turbines in Wind turbines."""
    words = _words(re.sub(r"(?i)^(number|no\.?|nr\.?)[ _]of[ _]|[(\[].*", "", name))
    phrase = takewhile(lambda word: word not in ("per", "by", "in", "at", "of", "this", "last"), words)
    return next((word for word in reversed(list(phrase)) if word not in _UNITS), None)


def is_level(name: str) -> bool:
    """Whether a name is that of a level, such as a temperature or a price, which cannot be added up."""
    return noun_of(name) in _LEVELS


def names_quantity(name: str) -> bool:
    return bool(words_of(name) & (QUANTITY[0] | QUANTITY[1] | RIVALS))


def quantity_words(name: str) -> frozenset[str]:
    return words_of(name) & (QUANTITY[0] | QUANTITY[1] | RIVALS) - _WEAK


def is_measure(name: str) -> bool:
    """Whether a name says only what is measured, as Net Sales and Unit Price do, and not of what, as Store 1 does."""
    is_plain = bool(words_of(name)) and words_of(name) <= _MEASURE and not any(map(str.isdigit, name))
    return is_plain or is_level(name) or noun_of(name) == "cost"


def part_named(name: str) -> str | None:
    """Which part of a time a column is called after: the year in Fiscal Year, and the week in Week No."""
    words = words_of(name) - _PART_FILLER
    return next((part for part, spellings in _PARTS.items() if len(words) == 1 and words <= spellings), None)


def sale_dates(names: Sequence[str]) -> list[str]:
    """Those among columns of dates that are likeliest to date a sale."""
    words = {name: words_of(re.sub(r"(?i)(?<=[a-z]{3})(?<!\bup)date\b", " date", name)) for name in names}
    kept = [name for name in names if not words[name] & _OTHER_EVENTS] or list(names)
    kept = [name for name in kept if part_named(name) in (None, "day")] or kept  # a month beside a date comes from it
    for kind in _SALE_DATES:
        if found := [name for name in kept if (words[name] <= kind if "date" in kind else words[name] & kind)]:
            return found
    return kept
