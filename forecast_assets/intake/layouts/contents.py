"""What kind of values a column holds, going by most of a sample, so that one mistyped cell changes no role."""

import re
from collections.abc import Callable
from itertools import filterfalse

import polars as pl

from forecast_assets.intake.layouts.names import ID, TIME, words_of
from forecast_assets.intake.spelling.dates import grain_of, read_part
from forecast_assets.intake.spelling.numbers import is_null, is_number

_CLOCK = re.compile(r"(?i)\d{1,2}:\d\d(:\d\d(\.\d+)?)?\s*([ap]m)?")
_ROWS = 100


def sample_of(column: pl.Series) -> list[str]:
    """The distinct values of the first rows and of some spread over the others, as text."""
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object, pl.Duration):
        return []
    if len(column) > 2 * _ROWS:
        column = column.drop_nulls() if column.has_nulls() else column
        column = column[[*range(min(_ROWS, len(column))), *range(0, len(column), len(column) // _ROWS + 1)]]
    texts = (str(value).strip().removesuffix(".0") for value in dict.fromkeys(column.to_list()) if value is not None)
    return list(filterfalse(is_null, texts))


def _most(texts: list[str], test: Callable[[str], object]) -> bool:
    return 2 * len(list(filter(test, texts))) > len(texts)


def holds(column: pl.Series, test: Callable[[str], object]) -> bool:
    return _most(sample_of(column), test)


def holds_numbers(column: pl.Series) -> bool:
    if column.dtype.is_numeric():
        return column.count() > 0
    return not column.dtype.is_temporal() and holds(column, is_number)


def holds_years(column: pl.Series) -> bool:
    return not column.dtype.is_temporal() and holds(column, lambda text: grain_of(text) == "year")


def holds_outline(column: pl.Series) -> bool:
    """Whether each year has a row of its own above those of its months or quarters, as in a pivot table."""
    texts = sample_of(column)
    return bool(texts) and grain_of(texts[0]) == "year" and _most(texts, read_part)


def holds_clocks(column: pl.Series) -> bool:
    return column.dtype == pl.Time or (column.dtype == pl.String and holds(column, _CLOCK.fullmatch))


def holds_dates(column: pl.Series) -> bool:
    if column.dtype.is_temporal() or column.dtype.is_nested():
        return column.dtype in (pl.Date, pl.Datetime)
    words = words_of(column.name)
    is_named = bool(words & (TIME | {"ds"}))
    if holds_outline(column):
        return True
    texts = sample_of(column)
    # Quantities and ids can look like years or like Excel's day counts, so a number needs a name that says time.
    if not is_named and _most(texts, is_number):
        return all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", text) for text in texts) and not words & ID
    return _most(texts, grain_of)
