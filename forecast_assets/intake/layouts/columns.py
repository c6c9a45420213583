"""Which column is the id, the time and the value. Where a table allows more than one answer, the user is asked."""

import re
from collections.abc import Sequence
from functools import cache, partial
from itertools import takewhile
from unicodedata import normalize

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.grid import TOTAL_WORDS
from forecast_assets.intake.formats.raw import RawTable, folded, listed, setting
from forecast_assets.intake.spelling.ids import id_text
from forecast_assets.intake.spelling.numbers import NULL_TOKENS, number_share
from forecast_assets.intake.spelling.times import grains_of


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_PARTS = {"year": "jahr", "quarter": "quartal", "month": "monat", "week": "woche", "day": "tag", "hour": "stunde"}
_TIME = _vocabulary(
    "time date datetime timestamp period month week day quarter year datum fecha jahr quartal monat woche mois ts dt"
)
_BOOKKEEPING = _vocabulary("updated modified loaded exported extracted")
_QUANTITY = (
    _vocabulary("quantity qty units demand sold pieces pcs menge cantidad quantite quantité"),
    _vocabulary("sales volume count value"),
)
_RIVALS = _vocabulary("revenue amount turnover shipped delivered umsatz")  # as likely as the second kind of quantity
_NOT_QUANTITY = _vocabulary(
    "price cost tax stock inventory hand lat latitude lon lng longitude elevation altitude index record unnamed flag"
)
_ITEM = _vocabulary("sku item product article artikel part material stock stockcode station sensor meter device series")
_ID = _ITEM | _vocabulary(
    "id code no nr number key store shop customer client location site region dept department zip"
)
_DOCUMENT = _vocabulary("invoice order transaction receipt")
_LINE = _DOCUMENT | _vocabulary("line row index unnamed note notes comment comments currency uom")
_PROSE = _vocabulary("description desc status flag quality qc unit weekday holiday promo promotion weather remark")
_LABEL = _ID | _LINE | _vocabulary("num channel rep person type group category territory office org document doc")
_LEVELS = _vocabulary("temp temperature tmax tmin tavg dew dewpoint humidity pressure wind price")
_UNITS = _vocabulary(
    "c f k degc degf deg degrees celsius fahrenheit kelvin pct percent pa hpa kpa mb mbar bar psi m s ms mps km h kmh "
    "kph mph kt kn knots eur usd gbp mwh kwh min max mean avg average high low point speed gust direction dir msl "
    "air water surface ambient inside outside indoor outdoor relative rel"
)
_CLOCK = r"(?i)^\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?$"
_SAMPLE = 200


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", normalize("NFC", name)).lower())


def words_of(name: str) -> set[str]:
    """The words of a name such as InvoiceDate, unit_price or Temp (°C)."""
    return set(_words(name))


def _noun(name: str) -> str | None:
    """What a name is a name of: an order in Sales Order, sales in Sales per Store, and turbines in Wind turbines."""
    words = _words(re.sub(r"(?i)^(number|no\.?|nr\.?)[ _]of[ _]|[(\[].*", "", name))
    phrase = takewhile(lambda word: word not in ("per", "by", "in", "at", "of", "this", "last"), words)
    return next((word for word in reversed(list(phrase)) if word not in _UNITS), None)


def is_level(name: str) -> bool:
    """Whether a name is that of a level, such as a temperature or a price, which cannot be added up."""
    return _noun(name) in _LEVELS


def _texts(column: pl.Series) -> pl.Series:
    texts = id_text(column.drop_nulls().head(100_000).unique(maintain_order=True).head(_SAMPLE))
    return texts.filter(~texts.str.contains(NULL_TOKENS))


def _plain(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """The columns that are free, not empty, and hold single values."""
    return [
        column.name
        for column in table.frame
        if column.name not in taken and column.count() and not column.dtype.is_nested() and column.dtype != pl.Binary
    ]


def holds_dates(column: pl.Series) -> bool:
    if column.dtype in (pl.Date, pl.Datetime):
        return True
    if column.dtype.is_temporal():
        return False
    texts = _texts(column)
    # Quantities and ids can look like years or like Excel's day counts, so a number needs a name that says time.
    if number_share(texts) > 0.5 and not words_of(column.name) & (_TIME | {"ds"}):
        return texts.str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$").all() and not words_of(column.name) & _ID
    return sum(grain is not None for grain in grains_of(texts.to_list())) > len(texts) / 2


def _without_year(names: Sequence[str]) -> list[str]:
    return [name for name in names if grains_of([f"{name} 2000"])[0] not in (None, "year")]


def ask(table: RawTable, key: str, candidates: Sequence[str]) -> InputError:
    """The error for a role that several columns can have, or none."""
    if candidates:
        return InputError(f"{table.name}: the {key} column can be {listed(candidates)}. Choose with {setting(key)}.")
    if key == "time" and len(yearless := _without_year(table.columns)) > 1:
        return InputError(
            f"{table.name}: headers such as '{yearless[0]}' do not say which year they are in. "
            "Use one header row, with each period written in full, like 2024-03, Mar 2024 or 2024-03-22."
        )
    wanted = {"time": "dates such as 2024-03-31, and no columns headed like 2024-03", "value": "numbers"}[key]
    return InputError(
        f"{table.name}: found no column of {wanted}. The columns are {listed(table.columns)}. "
        f"Name the {key} column with {setting(key)}."
    )


def time_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """The time column, or the columns that spell the time together."""
    free = _plain(table, taken)
    dated = [name for name in free if holds_dates(table.frame[name])]
    clocks = [name for name in free if name not in dated and _is_clock(table.frame[name])]
    standard = table.find("time", "ds")
    if standard and standard not in clocks and (standard in dated or not dated):
        return [standard]
    part = {name: found for name, german in _PARTS.items() if (found := table.find(name, german))}
    parts = list(part.values())
    if len(parts) > 1 and dated == [part.get("year")]:
        finest = [part[name] for name in ("month", "day", "hour") if name in part]
        return [parts[0], *(finest if finest and ("day" in part or "week" not in part) else parts[-1:])]
    if dated == [part.get("year")] and table.find("period"):
        raise InputError(
            f"{table.name}: 'period' can be a month, a quarter or a week. Rename the column to the one that it is, "
            f"or name a column of dates with {setting('time')}."
        )
    if len(dated) > 1:
        dated = [name for name in dated if not words_of(name) & _BOOKKEEPING] or dated
        dated = [name for name in dated if name not in parts] or dated  # a month beside a date is derived from it
    if len(dated) != 1:
        raise ask(table, "time", dated)
    if grains_of([dated[0]])[0]:
        raise InputError(f"{table.name}: the first row holds data ('{dated[0]}'). Add a header row of column names.")
    is_bare = not _texts(table.frame[dated[0]]).str.contains(r"[1-9]\d?:\d\d|:[0-5][1-9]").any()
    named = [name for name in clocks if words_of(name) <= _TIME | {"hour", "utc", "local", "uhrzeit", "zeit"}]
    return [*dated, *(named or [name for name in parts if folded(name) == "hour"])[:1]] if is_bare else dated


def _is_clock(column: pl.Series) -> bool:
    return column.dtype == pl.Time or (column.dtype == pl.String and _texts(column).str.contains(_CLOCK).all())


def _is_unnamed(name: str) -> bool:
    return re.fullmatch(r"(column \d+)?", name) is not None


def _is_number(table: RawTable, name: str) -> bool:
    column = table.frame[name]
    return column.dtype.is_numeric() or (not column.dtype.is_temporal() and number_share(_texts(column)) > 0.5)


def _is_label(name: str) -> bool:
    """Whether the numbers under a name tell rows apart, as those of Sales Order do and those of Order Qty do not."""
    words = words_of(name)
    if words & {"id", "code"} or (words and words <= _TIME | {"hour"}):
        return True
    return _noun(name) in _LABEL and not words & {"quantity", "qty", "units"}


def _numeric(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    return [name for name in _plain(table, taken) if _is_number(table, name) and not _is_unnamed(name)]


def measure_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """The free columns of numbers whose names are not those of a label, a price or a stock."""
    return [name for name in _numeric(table, taken) if not _is_label(name) and not words_of(name) & _NOT_QUANTITY]


def value_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """The value column, or all that can be one."""
    if (standard := table.find("value", "y")) and standard not in taken:
        return [standard]
    numeric, measures = _numeric(table, taken), measure_columns(table, taken)
    for words, rivals in zip(_QUANTITY, (frozenset[str](), _RIVALS), strict=True):
        if named := [name for name in measures if words_of(name) & words and _noun(name) not in _TIME]:
            if len(likely := [name for name in measures if words_of(name) & (words | rivals)]) > 1:
                raise ask(table, "value", likely)
            return named
    free = [name for name in numeric if not words_of(name) & (_ID | _LINE) and not words_of(name) <= _TIME | {"hour"}]
    found = [name for name in free if name in measures] or [name for name in free if not _is_label(name)]
    if not found:
        raise ask(table, "value", numeric)
    return found


def _label_columns(table: RawTable, taken: Sequence[str], within: Sequence[str]) -> list[str]:
    """The columns that could name a series: text, or numbers under a name such as store or code."""
    free = [name for name in _plain(table, taken) if not table.frame[name].dtype.is_temporal()]
    if within:
        free = [name for name in free if not holds_dates(table.frame[name]) and not words_of(name) & _LINE]
    first = None if within else table.columns[0]  # a wide table's first column labels its rows, whatever it holds
    return [
        name
        for name in free
        if (name == first or words_of(name) & _ID or not _is_number(table, name))
        and not words_of(name) & {"price", "cost"}
        and not re.fullmatch(TOTAL_WORDS, folded(name))
    ]


def id_columns(table: RawTable, values: Sequence[str], within: Sequence[str], others: Sequence[str] = ()) -> list[str]:
    """The fewest columns that tell series apart.

    `within` tell one series' rows apart, and are empty for a wide table. `others` have some other role.
    """
    taken = [*values, *within, *others]
    if (standard := table.find("series", "unique_id")) and standard not in taken:
        return [standard]
    labels = _label_columns(table, taken, within)
    numbers = [name for name in _plain(table, [*taken, *labels]) if not words_of(name) & (_LINE | _NOT_QUANTITY)]
    frame = table.frame.select(*labels, *within, *numbers).with_columns(id_text(table.frame[name]) for name in labels)

    @cache
    def distinct(*names: str) -> int:
        return frame.n_unique(names) if names else 1

    def is_table(ids: Sequence[str], share: float) -> bool:
        """Whether these ids give one row per time, at this share of all times, unlike order lines."""
        is_full = frame.height >= share * distinct(*ids) * distinct(*within)
        return is_full and distinct(*ids, *within) >= 0.99 * frame.height

    for name in sorted(labels, key=partial(_likelihood, labels)):
        rest = [other for other in labels if other != name]
        is_named = bool(words_of(name) & _ID) or not (rest or within)
        adds_nothing = distinct(*rest) == distinct(*labels) and (bool(rest) or not is_named)
        # A weekday or a remark only describes the rows of a table that is whole without it.
        may_describe = bool(rest or words_of(name) & _PROSE or len(values) > 1)
        describes = bool(within) and not is_named and may_describe and is_table(rest, 0.6)
        is_only_item = words_of(name) & _ITEM and not any(words_of(other) & _ITEM for other in rest)
        if (adds_nothing and not is_only_item) or describes or (words_of(name) & _PROSE and rest and within):
            labels = rest
    if within and not is_table(labels, 0):
        # A column of numbers is an id too if it is what makes the table whole.
        for name in (name for name in numbers if distinct(name) <= distinct(*within)):
            if is_table([*labels, name], 0.8):
                return [*labels, name]
    if len(labels) < 2 or not within or is_table(labels, 0.2):
        return labels
    items = [name for name in labels if words_of(name) & _ITEM]
    if len(items) != 1:
        raise InputError(
            f"{table.name}: a series can be named by any of {listed(labels)}. Choose one or more with {setting('id')}."
        )
    return items


def _likelihood(labels: Sequence[str], name: str) -> tuple[bool, bool, bool, int]:
    """Prose is the least likely id and an item's code the likeliest. Among equals the leftmost is."""
    words = words_of(name)
    return not words & _PROSE, bool(words & _ID), bool(words & _ITEM), -labels.index(name)


def names_documents(names: Sequence[str]) -> bool:
    """Whether a column numbers invoices or orders, which only order lines have."""
    allowed = _DOCUMENT | {"id", "no", "nr", "num", "number", "sales", "purchase"}
    return any(words & _DOCUMENT and words <= allowed for words in map(words_of, names))
