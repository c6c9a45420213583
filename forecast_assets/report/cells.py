"""A workbook's cells, written by Polars. XlsxWriter lays out the rest, but takes over five microseconds for a cell.

It is given one blank row for each table, where that table ends. The row shows the styles, and the table replaces it.
"""

import re
from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import polars as pl

_LONGEST_TEXT = 32_767
_NOT_IN_XML = (*range(9), *range(11, 32), 0xFFFE, 0xFFFF)
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
_ESCAPES = {chr(code): f"_x{code:04X}_" for code in _NOT_IN_XML}
_LIKE_AN_ESCAPE = f"_(x[0-9A-Fa-f]{{4}}[_<{''.join(_ESCAPES)}])"
_QUICK = 2  # of deflate's levels


def reserve(page: Any, last_row: int, styles: Sequence[Any]) -> None:
    for column, style in enumerate(styles):
        page.write_blank(last_row, column, None, style)


def _content(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The rest of a cell's element after its style; null for an empty cell. Text can never be read as a formula."""
    if dtype.is_numeric():
        number = pl.when(cells.is_finite()).then(pl.format("><v>{}</v></c>", cells))
        return number.when(cells.is_not_null()).then(pl.lit(' t="e"><v>#NUM!</v></c>'))
    text = cells.cast(pl.String).str.head(_LONGEST_TEXT)
    # What would look like an escape has its underscore escaped. `<` marks those, in two passes as they can overlap.
    marked = text.str.replace_many(_ENTITIES).str.replace_all(_LIKE_AN_ESCAPE, "<$1")
    escaped = marked.str.replace_all(_LIKE_AN_ESCAPE, "<$1").str.replace_many(_ESCAPES | {"<": "_x005F_"})
    return pl.when(text != "").then(pl.format(' t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>', escaped))


def _rows(table: pl.DataFrame, reserved: re.Match[str]) -> str:
    last, blanks = int(reserved[1]), re.findall(r'<c r="([A-Z]+)\d+" s="(\d+)"', reserved[0])
    number = pl.lit(pl.int_range(last - table.height + 1, last + 1, eager=True).cast(pl.String))
    cells = (
        pl.format(f'<c r="{letters}{{}}" s="{style}"{{}}', number, _content(pl.nth(place), dtype))
        for place, (dtype, (letters, style)) in enumerate(zip(table.dtypes, blanks, strict=True))
    )
    row = pl.concat_str(pl.format('<row r="{}">', number), *cells, pl.lit("</row>"), ignore_nulls=True)
    return str(table.select(row.str.join()).item())


def _filled(sheet: str, tables: Iterator[pl.DataFrame]) -> str:
    return re.sub(r'<row r="(\d+)".*?</row>', lambda reserved: _rows(next(tables), reserved), sheet)


def write_filled(layout: BytesIO, sheets: Sequence[Sequence[pl.DataFrame]], path: Path) -> None:
    """`sheets` has the tables for which each sheet has a reserved row, from the top down."""
    tables = {f"xl/worksheets/sheet{number}.xml": each for number, each in enumerate(sheets, 1)}
    with ZipFile(layout) as source, ZipFile(path, "w") as target:
        for member in source.infolist():
            content = source.read(member)
            if member.filename in tables:
                content = _filled(content.decode(), iter(tables[member.filename])).encode()
            target.writestr(member, content, ZIP_DEFLATED, _QUICK)
