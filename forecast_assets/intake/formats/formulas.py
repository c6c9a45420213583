"""Keeping text in a CSV file from being run as a formula by a spreadsheet, and reading it back exactly.

Text that starts like a formula gets an apostrophe in front. So does text that already has some, so that no two differ
only by the guard.
"""

import re

import polars as pl
import polars.selectors as cs

_FORMULA = r"('*[=+\-@\t\r])"


def guarded(table: pl.DataFrame) -> pl.DataFrame:
    texts = table.select((cs.string(include_categorical=True) | cs.enum()).cast(pl.String))
    risky = (each for each in texts if each.unique().str.contains(f"^{_FORMULA}").any())
    return table.with_columns(each.str.replace(f"^{_FORMULA}", "'$1") for each in risky).rename(
        lambda name: re.sub(f"^{_FORMULA}", r"'\1", name)
    )


def unguarded(grid: pl.DataFrame) -> pl.DataFrame:
    return grid.with_columns(
        column.str.replace(f"^'{_FORMULA}", "$1") for column in grid if column.str.starts_with("'").any()
    )
