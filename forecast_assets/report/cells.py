"""A table's cells in a worksheet. Text is always written as text, so no id becomes a number, a link or a formula."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl

from forecast_assets.core.errors import InputError

ROWS, COLUMNS = 1_048_575, 16_384
OPTIONS = {"nan_inf_to_errors": True}


def write_text(page: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>"):  # XlsxWriter would take it for its own markup
        page.write_rich_string(row, column, *text.partition("r"), style)
    elif text:
        page.write_string(row, column, text, style)


def write_cells(page: Any, table: pl.DataFrame, headers: Sequence[Any], styles: Sequence[Any]) -> None:
    """`headers` and `styles` hold a format for each column."""
    if table.height > ROWS or table.width > COLUMNS:
        raise InputError(
            f"The table has {table.height:,} rows and {table.width:,} columns, and a worksheet holds {ROWS:,} and "
            f"{COLUMNS:,}. Use .parquet or .csv."
        )
    for place, (column, header, style) in enumerate(zip(table, headers, styles, strict=True)):
        write_text(page, 0, place, column.name, header)
        if column.dtype.is_numeric():
            write = page.write_number
        elif column.dtype.is_temporal() or column.dtype == pl.Boolean:
            write = page.write
        else:
            column, write = column.cast(pl.String), partial(write_text, page)
        for row, value in enumerate(column.to_list(), 1):
            if value is not None:
                write(row, place, value, style)
