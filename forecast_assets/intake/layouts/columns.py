"""Which column is the id, the time and the value. Where a table allows more than one answer, the user is asked."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.grid import TOTAL_LABEL, TOTAL_WORDS
from forecast_assets.intake.formats.raw import RawTable, folded, listed, setting
from forecast_assets.intake.layouts.contents import (
    holds,
    holds_clocks,
    holds_dates,
    holds_numbers,
    holds_years,
    sample_of,
)
from forecast_assets.intake.layouts.names import (
    DOCUMENT,
    ID,
    ITEM,
    LABEL,
    LINE,
    NOT_QUANTITY,
    PROSE,
    QUANTITY,
    RIVALS,
    TIME,
    is_level,
    is_measure,
    names_quantity,
    noun_of,
    part_named,
    quantity_words,
    sale_dates,
    words_of,
)
from forecast_assets.intake.spelling.dates import grain_of, is_fiscal, parts_in, periods_in, read_part
from forecast_assets.intake.spelling.ids import id_text

Keys = NDArray[np.uint64]
_RESPELLED = 50  # columns whose cells are compared as ids are, which is slow


def _plain(table: RawTable, taken: Collection[str | None]) -> list[str]:
    """The columns that are free, not empty, and hold single values."""
    taken = set(taken)
    return [
        column.name
        for column in table.frame
        if column.name not in taken and column.count() and not column.dtype.is_nested() and column.dtype != pl.Binary
    ]


def ask(table: RawTable, key: str, candidates: Sequence[str]) -> InputError:
    """The error for a role that several columns can have, or none."""
    if candidates:
        return InputError(f"{table.name}: the {key} column can be {listed(candidates)}. Choose with {setting(key)}.")
    if key == "time" and (yearless := parts_in(table.columns)):
        return InputError(
            f"{table.name}: headers such as '{table.columns[yearless[0]]}' do not say which year they are in. "
            "Add a row or a column of years, or write each period in full, like 2024-03, Mar 2024 or 2024-03-22."
        )
    wanted = {"time": "dates such as 2024-03-31, and no columns headed like 2024-03", "value": "numbers"}[key]
    return InputError(
        f"{table.name}: found no column of {wanted}. The columns are {listed(table.columns)}. "
        f"Name the {key} column with {setting(key)}."
    )


def _parts(table: RawTable, free: Sequence[str]) -> dict[str, str]:
    """The column of each part of a time, by its name or else by what it holds. The calendar's beat fiscal ones."""
    parts: dict[str, str] = {}
    for name in sorted(free, key=is_fiscal):
        if part := part_named(name):
            parts.setdefault(part, table.column(name))
    for name in (name for name in free[:3] if name not in parts.values()):
        if holds(table.frame[name], lambda text: read_part(text) in ("month", "quarter")):
            parts.setdefault(next(filter(None, map(read_part, sample_of(table.frame[name])))), name)
    years = (name for name in free[:3] if _is_unnamed(name) and holds_years(table.frame[name]))
    return ({"year": year} if (year := next(years, None)) else {}) | parts


def _in_parts(table: RawTable, parts: dict[str, str], *, has_calendar: bool) -> list[str]:
    """The year's column, and those that place a row in that year."""
    if "day" in parts and "month" in parts:
        return [parts[part] for part in ("year", "month", "day", "hour") if part in parts]
    finest = next((part for part in ("week", "month", "period", "quarter") if part in parts), None)
    if finest == "period" and not (has_calendar or is_fiscal(parts["year"]) or is_fiscal(parts["period"])):
        numbers = sample_of(table.frame[parts["period"]])
        if all(map(str.isdigit, numbers)) and max(map(int, numbers), default=0) != 13:
            raise InputError(
                f"{table.name}: '{parts['period']}' can be a month, a quarter or a week. Say which with "
                f"{setting('frequency')}, or name a column of dates with {setting('time')}."
            )
    return [parts["year"], *([parts[finest]] if finest else [])]


def date_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    return [name for name in _plain(table, taken) if holds_dates(table.frame[name])]


def time_columns(table: RawTable, taken: Sequence[str | None], *, has_calendar: bool = False) -> list[str]:
    """The time column, or the columns that spell the time together."""
    free, dated = _plain(table, taken), date_columns(table, taken)
    clocks = [name for name in free if words_of(name) <= TIME | {"hour", "utc", "local", "uhrzeit", "zeit"}]
    clocks = [name for name in clocks if words_of(name) and name not in dated and holds_clocks(table.frame[name])]
    standard = table.find("time", "ds")
    if standard and standard not in clocks and (standard in dated or not dated):
        return [standard]
    parts = _parts(table, free)
    dated = [name for name in dated if not holds_years(table.frame[name])] or dated
    if (
        "year" in parts
        and holds_years(table.frame[parts["year"]])
        and all(holds_years(table.frame[one]) for one in dated)
    ):
        return _in_parts(table, parts, has_calendar=has_calendar)
    dated = dated or [name for name in free[:1] if _is_unnamed(name) and _holds_day_counts(table.frame[name])]
    if len(dated := sale_dates(dated)) != 1:
        raise ask(table, "time", dated)
    if grain_of(dated[0]):
        raise InputError(f"{table.name}: the first row holds data ('{dated[0]}'). Add a header row of column names.")
    hours = [parts["hour"]] if "hour" in parts else []
    return dated if has_clock(table, dated) else [*dated, *(clocks or hours)[:1]]


def _holds_day_counts(column: pl.Series) -> bool:
    """Whether it holds Excel's counts of days, from 1982 to 2064 and in even steps, as where a format was lost."""
    texts = sample_of(column)[:100]
    return len(texts) > 3 and all(re.fullmatch(r"[3-5]\d{4}", text) for text in texts) and bool(periods_in(texts))


def has_clock(table: RawTable, time: Sequence[str]) -> bool:
    """Whether the time columns give times of day."""
    texts = (re.sub(r"[-+]\d\d:\d\d$", "", text) for name in time for text in sample_of(table.frame[name]))
    return part_named(time[-1]) == "hour" or any(re.search(r"[1-9]\d?:\d\d|:(0[1-9]|[1-5]\d)", text) for text in texts)


def _is_unnamed(name: str) -> bool:
    return re.fullmatch(r"(column \d+)?", name) is not None


def _is_label(name: str) -> bool:
    """Whether the numbers under a name tell rows apart, as those of Sales Order do and those of Order Qty do not."""
    words = words_of(name)
    if words & {"id", "code"} or (words and words <= TIME | {"hour"}):
        return True
    return noun_of(name) in LABEL and not words & {"quantity", "qty", "units"}


def _numeric(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    return [name for name in _plain(table, taken) if holds_numbers(table.frame[name]) and not _is_unnamed(name)]


def measure_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """The free columns of numbers whose names are not those of a label, a price or a stock."""
    return [name for name in _numeric(table, taken) if not _is_label(name) and not words_of(name) & NOT_QUANTITY]


def value_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """The value column, or all that can be one."""
    if (standard := table.find("value", "y")) and standard not in taken:
        return [standard]
    numeric, measures = _numeric(table, taken), measure_columns(table, taken)
    for words, rivals in zip(QUANTITY, (frozenset[str](), RIVALS), strict=True):
        if named := [name for name in measures if words_of(name) & words and noun_of(name) not in TIME]:
            if len(likely := [name for name in measures if words_of(name) & (words | rivals)]) > 1:
                raise ask(table, "value", likely)
            return named
    free = [name for name in numeric if not words_of(name) & (ID | LINE) and not words_of(name) <= TIME | {"hour"}]
    found = list(filter(set(measures).__contains__, free)) or [name for name in free if not _is_label(name)]
    if not found:
        raise ask(table, "value", numeric)
    return found


def series_columns(table: RawTable, taken: Sequence[str | None]) -> list[str]:
    """In a table with one column per series, those columns. Among Tea sales and Coffee sales, CPI is none."""
    names = [name for name in _numeric(table, taken) if not is_measure(name)]
    named = [name for name in names if quantity_words(name)]
    return named if len(named) > 1 else names


def has_series_columns(table: RawTable, taken: Sequence[str | None]) -> bool:
    """Whether the columns of numbers are named after what is sold or where, and none after a measure of it."""
    names = [name for name in series_columns(table, taken) if not re.search(TOTAL_LABEL, name)]
    others = [name for name in _plain(table, [*taken, *names]) if not re.search(TOTAL_LABEL, name)]
    for name in others:
        is_value = names_quantity(name) or folded(name) == "y" or (is_level(name) and noun_of(name) != "price")
        is_value = is_value and is_measure(name) and holds_numbers(table.frame[name])
        if (
            is_value
            or noun_of(name) in ITEM - {"stock"} | DOCUMENT
            or {"id"} < words_of(name) <= ITEM | {"id", "unique"}
        ):
            return False
    kinds = {quantity_words(name) for name in names}
    return len(names) > 1 and len(kinds) == 1 and not any(grain_of(names[at]) == "year" for at in periods_in(names))


def _label_columns(table: RawTable, taken: Sequence[str], within: Sequence[str]) -> list[str]:
    """The columns that could name a series: text, or numbers under a name such as store or code."""
    free = [name for name in _plain(table, taken) if not table.frame[name].dtype.is_temporal()]
    if within:
        free = [name for name in free if not holds_dates(table.frame[name]) and not words_of(name) & LINE]
    first = None if within else table.columns[0]  # a wide table's first column labels its rows, whatever it holds
    return [
        name
        for name in free
        if (name == first or words_of(name) & ID or not holds_numbers(table.frame[name]))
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
    key, count = _keys(table, labels[:_RESPELLED]), cache(lambda name: _distinct(key(name)))
    nothing = np.zeros(table.frame.height, np.uint64)
    when, who = (sum(map(key, names), nothing) for names in (within, labels))
    times, series = _distinct(when), _distinct(who)

    def is_table(ids: Keys, share: float) -> bool:
        """Whether these ids give one row per time, at this share of all times, unlike order lines."""
        height = table.frame.height
        return height >= share * _distinct(ids) * times and _distinct(ids + when) >= 0.99 * height

    order = {name: _likelihood(name, place) for place, name in enumerate(labels)}
    for name in sorted(labels, key=order.__getitem__):
        rest, others_key = [other for other in labels if other != name], who - key(name)
        is_named = bool(words_of(name) & ID) or not (rest or within)
        adds_nothing = _distinct(others_key) == series and (bool(rest) or not is_named)
        # A weekday or a remark only describes the rows of a table that is whole without it.
        may_describe = bool(rest or words_of(name) & PROSE or len(values) > 1)
        describes = bool(within) and not is_named and may_describe and is_table(others_key, 0.6)
        is_only_item = words_of(name) & ITEM and not any(words_of(other) & ITEM for other in rest)
        # A sheet's rows that have no code, such as subtotals, need their names.
        pair = sorted(labels, key=order.__getitem__) if len(labels) == 2 and not within else []
        fills_in = pair and table.frame[pair[1]].null_count() > table.frame[pair[0]].null_count()
        if (
            (adds_nothing and not is_only_item and not fills_in)
            or describes
            or (words_of(name) & PROSE and rest and within)
        ):
            labels, who, series = rest, others_key, _distinct(others_key)
    if within and not is_table(who, 0):
        # A column of numbers is an id too if it is what makes the table whole.
        for name in _plain(table, [*taken, *order]):
            if not words_of(name) & (LINE | NOT_QUANTITY) and count(name) <= times and is_table(who + key(name), 0.8):
                return [*labels, name]
    if len(labels) < 2 or not within or is_table(who, 0.2):
        return labels
    items = [name for name in labels if words_of(name) & ITEM]
    for words in ({"sku"}, {"id", "code", "no", "number"}):
        items = [name for name in items if words_of(name) & words] or items
    if len(items) != 1:
        raise InputError(
            f"{table.name}: a series can be named by any of {listed(labels)}. Choose one or more with {setting('id')}."
        )
    return items


def _keys(table: RawTable, labels: Collection[str]) -> Callable[[str], Keys]:
    """A hash of each of a column's cells. Those of several columns add up to a hash of their combination."""
    seeds, labels = {name: place for place, name in enumerate(table.columns)}, set(labels)
    return cache(
        lambda name: (id_text(table.frame[name]) if name in labels else table.frame[name]).hash(seeds[name]).to_numpy()
    )


def _distinct(keys: Keys) -> int:
    return pl.Series(keys).n_unique()


def _likelihood(name: str, place: int) -> tuple[bool, bool, bool, bool, int]:
    """Prose is the least likely id and an item's code the likeliest. Among equals the leftmost is."""
    words = words_of(name)
    return not words & PROSE, bool(words & ID), bool(words & ITEM), "sku" in words, -place


def names_documents(names: Sequence[str]) -> bool:
    """Whether a column numbers invoices or orders, which only order lines have."""
    allowed = DOCUMENT | {"id", "no", "nr", "num", "number", "sales", "purchase"}
    return any(words & DOCUMENT and words <= allowed for words in map(words_of, names))
