"""A workbook's table: which sheet holds it, and its cells with the types that they have there."""

import logging
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import fastexcel
import polars as pl

from forecast_assets.core.config.inputs import Location, Observations
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.grid import HEAD, column_names, table_from_grid
from forecast_assets.intake.formats.headers import main_row
from forecast_assets.intake.formats.raw import NUMBER_CELL, RawTable, damaged, folded, listed, setting
from forecast_assets.intake.formats.spans import check_spans
from forecast_assets.intake.layouts.sheets import evident_sheets

logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # it reports each empty column


def _cells(workbook: Any, sheet: str) -> pl.DataFrame:
    grid: pl.DataFrame = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    # A date cell arrives as a stamp at midnight, and a time cell as a stamp on the day before Excel's first.
    return grid.select(pl.all().str.replace(r"^1899-12-3[01] ", "").str.strip_suffix(" 00:00:00").fill_null(""))


def _sheets(workbook: Any, path: Path, location: Location) -> dict[str, pl.DataFrame]:
    """The sheet that is named, or else the visible ones that hold a table."""
    names: list[str] = workbook.sheet_names
    if location.sheet is not None:
        chosen = [name for name in names if folded(name) == folded(location.sheet)]
        if not chosen:
            raise InputError(f"{path}: there is no sheet '{location.sheet}'. The sheets are {listed(names)}.")
    else:
        chosen = [name for name in names if len(names) == 1 or workbook.load_sheet(name, n_rows=0).visible == "visible"]
    grids = {name: _cells(workbook, name) for name in chosen}
    tables = [name for name, grid in grids.items() if main_row(grid.head(HEAD).rows()) is not None]
    return {name: grids[name] for name in tables or chosen[:1]}


def _chosen(grids: dict[str, pl.DataFrame], path: Path, location: Location) -> str:
    """Only observations have a shape by which their sheet can be told from the others."""
    names = list(grids)
    if len(names) > 1 and isinstance(location, Observations):
        heads = {name: table_from_grid(grid.head(HEAD), str(path))[0] for name, grid in grids.items()}
        names = evident_sheets(heads, location)
    if len(names) != 1:
        raise InputError(f"{path}: the sheets {listed(names)} each hold a table. Choose one with {setting('sheet')}.")
    return names[0]


def _with_numbers(table: RawTable, places: list[int], workbook: Any, sheet: str) -> RawTable:
    """Number cells as numbers: as text they are rounded, and 1.234 would be ambiguous."""
    if not any(table.frame.select(pl.all().str.contains(r"^-?\d+(\.\d+)?$").any()).row(0)):
        return table
    first = table.rows[0] - 1
    rows = table.rows - 1 - first

    def load(**options: Any) -> list[pl.Series]:
        cells = workbook.load_sheet(sheet, header_row=None, skip_rows=first, **options).to_polars()[rows]
        return [cells.to_series(place) for place in places]

    columns = [
        typed.alias(texts.name) if typed.dtype.is_numeric() and typed.count() == texts.count() else texts
        for typed, texts in zip(load(schema_sample_rows=None), table.frame, strict=True)
    ]
    mixed = [at for at, cells in enumerate(columns) if cells.dtype == pl.String and _has_fraction(cells).any()]
    truths = load(dtypes="boolean") if mixed else []  # a number has a truth value, and text has none
    for at in mixed:
        cells = columns[at]
        columns[at] = (cells + NUMBER_CELL).zip_with(_has_fraction(cells) & truths[at].is_not_null(), cells)
    return replace(table, frame=pl.DataFrame(columns))


def _has_fraction(cells: pl.Series) -> pl.Series:
    return cells.str.contains(r"^-?\d+\.\d+$")


@contextmanager
def _opened(path: Path, sheet: str | None) -> Iterator[Any]:
    try:
        limits.WORKBOOK_BYTES.check(path.stat().st_size, str(path))
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                limits.WORKBOOK_BYTES.check(sum(member.file_size for member in archive.infolist()), str(path))
                check_spans(archive, sheet)
        yield fastexcel.read_excel(path)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, ParseError) as error:
        raise damaged(path, "workbook", error) from None


def sheet_names(path: Path) -> list[str]:
    with _opened(path, None) as workbook:
        return list(workbook.sheet_names)


def read_own_sheet(path: Path, sheet: str) -> RawTable:
    """A sheet that the product wrote: its first row is the header, and no row below is taken for a total or a note."""
    with _opened(path, sheet) as workbook:
        grid = _sheets(workbook, path, Location(path=str(path), sheet=sheet)).popitem()[1]
        if grid.height < 2:
            raise InputError(f"{path}: the sheet {sheet} holds no table.")
        body = grid.slice(1).select(pl.all().str.strip_chars().replace("", None))
        body.columns = column_names(grid.row(0))
        table = RawTable(f"{path}, sheet {sheet}", body, pl.int_range(2, grid.height + 1, dtype=pl.UInt32, eager=True))
        return _with_numbers(table, list(range(grid.width)), workbook, sheet)


def read_workbook(path: Path, location: Location) -> RawTable:
    with _opened(path, location.sheet) as workbook:
        grids = _sheets(workbook, path, location)
        sheet = _chosen(grids, path, location)
        table, places = table_from_grid(grids[sheet], str(path))
        table = replace(table, sheet=sheet if len(grids) > 1 else None)
        return _with_numbers(table, places, workbook, sheet) if table.frame.height else table
