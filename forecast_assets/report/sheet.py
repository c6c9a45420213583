"""A table for people: a sheet of the workbook, or a table on the page."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

_SHARES = ("WAPE", "Bias", "Baseline WAPE", "Error saved", "Helped", "Share", "Chance of", "Service level", "Fill rate")


@dataclass(frozen=True)
class Sheet:
    name: str
    table: pl.DataFrame
    frozen: int = 0  # columns
    footnote: str | None = None
    marked: Sequence[tuple[int, int]] = ()  # the row and column of each number that stands out
    hidden: bool = False
    on_page: bool = True  # False where the page has a view of its own


def is_share(column: pl.Series) -> bool:
    return column.name.startswith(_SHARES)


def as_text(table: pl.DataFrame) -> list[tuple[str, ...]]:
    """The rows, with their numbers as the workbook shows them."""

    def texts(column: pl.Series) -> list[str]:
        digits = "" if not column.dtype.is_numeric() else ".1%" if is_share(column) else ",.2f"
        return ["" if cell is None else format(cell, "," if column.dtype.is_integer() else digits) for cell in column]

    return list(zip(*map(texts, table), strict=True))
