"""Numbers as people spell them. The decimal mark is decided once for a whole column, never cell by cell."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Literal

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.limits import LARGEST_VALUE
from forecast_assets.intake.formats.raw import NUMBER_CELL, AmbiguousError, RawTable, setting

Mark = Literal[".", ","]

NULL_TOKENS = r"(?i)^(|-+|–|—|\.+|…|:( [bcdenpruz]{1,3})?|\?|\((s|d|x|na)\)|\[[a-z]\]|n/?a|n\.a\.?|#n/a|<na>|nan|nat|null|none|nil|missing|\\n|[-+]?(inf|infinity|∞)|#[a-z/0]+[!?])$"  # noqa: E501
_NULL = re.compile(NULL_TOKENS)
_NUMBER = re.compile(r"(?i)'?[-+−–(]?\s*[.,]?\d[\d.,'’\s]*(e[-+]?\d+)?\s*[)-]?|true|false")
_CURRENCY = re.compile(f"[$¢-¥฿\u20a0-\u20c0{NUMBER_CELL}]")
_REMARK = r"(\d)( [bdepru]{1,3}| ?[(\[][bepr][)\]]| ?\*+)$"  # a statistics office's sign for provisional and the like
_OTHER: dict[Mark, Mark] = {".": ",", ",": "."}
_WITNESSES = 100  # columns
_FLAGS = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class Numbers:
    values: pl.Series  # Float64; null for a blank, a token such as n/a, NaN and infinity
    decimal: Mark | None = None  # the decimal mark, if the spelling showed or needed one
    note: str | None = None  # what was assumed


@lru_cache(maxsize=65_536)
def is_null(text: str) -> bool:
    return _NULL.match(text.strip()) is not None


@lru_cache(maxsize=65_536)
def is_number(text: str) -> bool:
    """Whether a text looks like a number under some decimal mark. 31.03.2024 does not."""
    bare = re.sub(_REMARK, r"\1", _CURRENCY.sub("", text).strip())
    return _NUMBER.fullmatch(bare) is not None and not re.search(r"\.\d\d?\.|\d{4}\.\d+\.", bare)


def _plain(text: pl.Series) -> pl.Series:
    """Without currency signs, with one kind of minus in front, and with _ for a space or apostrophe among digits."""
    return (
        text.str.replace_all(r"^'|\s*\p{Sc}\s*", "")
        .str.replace(_REMARK, "$1")
        .str.replace(r"^[−–]\s*", "-")
        .str.replace(r"^\((.+)\)$", "-$1")
        .str.replace(r"^(.+)-$", "-$1")
        .str.replace_all(r"[\s'’]", "_")
        .str.to_lowercase()
        .replace(_FLAGS)
    )


def _read(plain: pl.Series, decimal: Mark) -> pl.Series:
    """The values under one decimal mark; null where the spelling does not fit it."""
    group = f"[{_OTHER[decimal]}_]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?(,\d\d)+,\d{{3}})" if decimal == "." else None
    whole = whole or rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    fits = plain.str.contains(rf"^[-+]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?$")
    values = plain.str.replace_all(group, "").str.replace(",", ".").cast(pl.Float64, strict=False)
    return values.set(~fits, None)


def _spellings(columns: Sequence[pl.Series]) -> pl.Series:
    """The distinct texts that should be numbers."""
    texts = pl.concat([pl.Series(dtype=pl.String), *(column.alias("") for column in columns)]).unique()
    return texts.filter(~texts.str.strip_chars().str.contains(NULL_TOKENS) & ~texts.str.ends_with(NUMBER_CELL)).sort()


def _readings(texts: pl.Series) -> dict[Mark, pl.Series]:
    plain = _plain(texts.str.strip_chars())
    return {mark: _read(plain, mark) for mark in _OTHER}


def _first(table: RawTable, columns: Sequence[str], texts: pl.Series) -> tuple[str, str]:
    """Where one of these texts first occurs, and which it is."""
    found = ((table.frame[name].cast(pl.String).is_in(texts.implode()).arg_true(), name) for name in columns)
    index, name = min((hits[0], name) for hits, name in found if len(hits))
    return table.at(name, index), table.frame[name][index]


def _assumed(table: RawTable, columns: Collection[str], texts: pl.Series) -> Mark | None:
    """What 1,234 or 1.234 means, going by the rest of the file.

    Other columns of amounts can show the mark. Failing that, a comma-separated file has no decimal comma. There,
    1.234 among whole numbers stays open: three decimals on some values and none on the rest look like thousands.
    """
    others = (column for column in table.frame if column.dtype == pl.String and column.name not in columns)
    samples = (_spellings([column.head(1000)]) for column in islice(others, _WITNESSES))
    fits = [[mark for mark, values in _readings(sample).items() if not values.has_nulls()] for sample in samples]
    if shown := {marks[0] for marks in fits if len(marks) == 1}:
        return shown.pop() if len(shown) == 1 else None
    has_point = texts.str.contains(".", literal=True)
    return "." if table.separator == "," and (has_point.all() or not has_point.any()) else None


def _decide(table: RawTable, columns: Sequence[str], texts: pl.Series) -> Numbers:
    readings = _readings(texts)
    declared = table.location.decimal
    best = declared or max(readings, key=lambda mark: readings[mark].count())
    values, others = readings[best], readings[_OTHER[best]]
    if values.has_nulls():
        where, text = _first(table, columns, texts.filter(values.is_null()))
        if others.filter(texts == text).count():
            basis = f"{setting('decimal')} says" if declared else "other values show"
            raise InputError(f"{where}: '{text}' does not fit the decimal mark '{best}' that {basis}. Use one mark.")
        raise InputError(f"{where}: '{text}' is not a number. Correct or empty the cell, or choose another column.")
    if values.equals(others):
        return Numbers(values)
    if declared or others.has_nulls():
        return Numbers(values, best)
    where, text = _first(table, columns, texts.filter(values != others))
    as_point, as_comma = (readings[mark].filter(texts == text)[0] for mark in _OTHER)
    if mark := _assumed(table, set(columns), texts):
        taken, other = (as_point, as_comma) if mark == "." else (as_comma, as_point)
        note = f"{where}: '{text}' is read as {taken:g}. If it means {other:g}, use {setting('decimal', _OTHER[mark])}."
        return Numbers(readings[mark], mark, note)
    raise AmbiguousError(
        f"{where}: '{text}' is {as_point:g} with a decimal point and {as_comma:g} with a decimal comma, "
        "and no other value settles it.",
        f"Give the decimal mark with {setting('decimal')}.",
    )


def parse_numbers(table: RawTable, *columns: str) -> Numbers:
    """The numbers in a column, or in several columns that share a spelling, one column after the other."""
    cells = [table.frame[name] for name in columns]
    cells = [column.cast(pl.String) if column.dtype in (pl.Categorical, pl.Enum) else column for column in cells]
    for column in cells:
        if not (column.dtype.is_numeric() or column.dtype in (pl.String, pl.Boolean, pl.Null)):
            raise InputError(f"{table.at(column.name)}: holds {column.dtype}, not numbers. Choose another column.")
    spelled = [column for column in cells if column.dtype == pl.String]
    texts = _spellings(spelled)
    read = _decide(table, [column.name for column in spelled], texts)
    joined = pl.concat([pl.Series(dtype=pl.String), *(column.alias("") for column in spelled)])
    parsed = joined.replace_strict(texts, read.values, default=None, return_dtype=pl.Float64)
    if (exact := joined.str.ends_with(NUMBER_CELL)).any():
        parsed = joined.str.strip_suffix(NUMBER_CELL).cast(pl.Float64, strict=False).zip_with(exact, parsed)
    parts = (parsed.slice(at * table.frame.height, table.frame.height) for at in range(len(spelled)))
    values = pl.concat((next(parts) if one.dtype == pl.String else one).cast(float).alias(columns[0]) for one in cells)
    finite = values.is_finite()
    if len(huge := (finite & (values.abs() > LARGEST_VALUE)).arg_true()):
        place, index = divmod(huge[0], table.frame.height)
        raise InputError(
            f"{table.at(columns[place], index)}: {values[huge[0]]:g} is over the limit of {LARGEST_VALUE:g}. "
            "Correct or empty the cell."
        )
    return Numbers(values if finite.all() else values.set(~finite.fill_null(False), None), read.decimal, read.note)
