"""The file formats. Each is one function from a file to a RawTable, registered under its suffixes."""

import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from math import inf
from pathlib import Path
from typing import Any

import polars as pl

from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.formulas import unguarded
from forecast_assets.intake.formats.grid import header_of, table_from_grid
from forecast_assets.intake.formats.raw import RawTable, folded, listed, setting

Format = Callable[[Path, Location], RawTable]
FORMATS: dict[str, Format] = {}

_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, because commas also occur in numbers and names
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # a few accents cannot tell the other code pages apart
_BATCH_ROWS = 600  # few enough not to wake Python's garbage collector, which would double the time


def register_format(*suffixes: str) -> Callable[[Format], Format]:
    def register(read: Format) -> Format:
        FORMATS.update(dict.fromkeys(suffixes, read))
        return read

    return register


def _text(path: Path, location: Location) -> tuple[str, tuple[str, ...]]:
    """A file's text, and a note if its encoding is a guess."""
    from charset_normalizer import from_bytes

    limits.TEXT_BYTES.check(path.stat().st_size, str(path))
    encodings = [location.encoding] if location.encoding else _ENCODINGS
    match = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=inf).best()
    if match is None:
        raise InputError(
            f"{path}: cannot be read as {location.encoding or 'a'} text file. "
            f"Save it as CSV in UTF-8, or name its encoding with {setting('encoding')}."
        )
    note = f"{path.name} is read as {match.encoding}. If names look wrong, use {setting('encoding')}."
    is_guess = not location.encoding and not match.encoding.startswith(("utf", "ascii"))
    return str(match).lstrip("\ufeff"), (note,) if is_guess else ()


def _records(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(text: str, location: Location) -> str:
    """The separator that is declared, or else the one that gives the most rows the same number of cells."""
    if location.separator:
        return location.separator
    if declared := re.match(r'"?sep=(.)"?\s', text):
        return declared[1]

    def agreement(separator: str) -> int:
        sample = islice(_records(text[: csv.field_size_limit()], separator, strict=False), 200)
        return max(Counter(len(record) for record in sample if len(record) > 1).values(), default=0)

    return max(_SEPARATORS, key=agreement)


def _grid(text: str, separator: str, name: str) -> pl.DataFrame:
    batches: list[pl.DataFrame] = []
    batch: list[list[str]] = []
    width = 1

    def flush() -> None:
        columns = list(zip_longest(*batch))
        batches.append(pl.DataFrame([pl.Series(f"c{at}", cells, pl.String) for at, cells in enumerate(columns)]))
        batch.clear()

    try:
        for record in _records(text, separator, strict=True):
            batch.append(record or [""])
            if len(record) > width:
                width = len(record)
                limits.COLUMNS.check(width, name)
            if len(batch) == _BATCH_ROWS:
                flush()
    except csv.Error:
        raise InputError(
            f"{name}, row {sum(map(len, batches)) + len(batch) + 1}: a quoted value does not end properly. "
            'Close the quote, and write a quote inside a value as "".'
        ) from None
    flush()
    return pl.concat(batches, how="diagonal").rechunk()


@register_format(".csv", ".tsv", ".tab", ".txt")
def read_delimited(path: Path, location: Location) -> RawTable:
    text, notes = _text(path, location)
    separator = _separator(text, location)
    table, _ = table_from_grid(unguarded(_grid(text.rstrip("\x1a"), separator, str(path))), str(path))
    return replace(table, separator=separator, notes=notes)


def _cells(workbook: Any, sheet: str) -> pl.DataFrame:
    grid: pl.DataFrame = workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string").to_polars()
    # A date cell arrives as a stamp at midnight, and a time cell as a stamp on the day before Excel's first.
    return grid.select(pl.all().str.replace(r"^1899-12-3[01] ", "").str.strip_suffix(" 00:00:00").fill_null(""))


def _sheet(workbook: Any, path: Path, location: Location) -> tuple[str, pl.DataFrame]:
    """The sheet that is named, or else the only visible one that holds a table."""
    names: list[str] = workbook.sheet_names
    if location.sheet is not None:
        chosen = [name for name in names if folded(name) == folded(location.sheet)]
        if not chosen:
            raise InputError(f"{path}: there is no sheet '{location.sheet}'. The sheets are {listed(names)}.")
    else:
        chosen = [name for name in names if len(names) == 1 or workbook.load_sheet(name, n_rows=0).visible == "visible"]
    grids = {name: _cells(workbook, name) for name in chosen}
    tables = [name for name, grid in grids.items() if header_of(grid.head(200).rows()) is not None] or chosen[:1]
    if len(tables) != 1:
        raise InputError(f"{path}: the sheets {listed(tables)} each hold a table. Choose one with {setting('sheet')}.")
    return tables[0], grids[tables[0]]


def _with_numbers(table: RawTable, places: list[int], workbook: Any, sheet: str) -> RawTable:
    """Columns of number cells as numbers: as text they are rounded, and 1.234 would be ambiguous."""
    if not any(column.str.contains(r"^-?\d+(\.\d+)?$").all() for column in table.frame):
        return table
    first = table.rows[0] - 1
    typed = workbook.load_sheet(sheet, header_row=None, skip_rows=first, schema_sample_rows=None).to_polars()
    numbers = (
        typed.to_series(place).gather(table.rows - 1 - first).alias(name)
        for place, name in zip(places, table.columns, strict=True)
        if typed.dtypes[place].is_numeric()
    )
    whole = (column for column in numbers if column.null_count() == table.frame[column.name].null_count())
    return replace(table, frame=table.frame.with_columns(whole))


@register_format(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
def read_workbook(path: Path, location: Location) -> RawTable:
    import fastexcel

    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
        limits.WORKBOOK_BYTES.check(size, str(path))
        workbook = fastexcel.read_excel(path)
        sheet, grid = _sheet(workbook, path, location)
        table, places = table_from_grid(grid, str(path))
        return _with_numbers(table, places, workbook, sheet) if table.frame.height else table
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        raise _damaged(path, "workbook", error) from None


def _damaged(path: Path, kind: str, error: BaseException) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"{path}: not a readable {kind}; it may be cut short or damaged ({cause}). Export it again.")


@register_format(".parquet", ".pq")
def read_parquet(path: Path, location: Location) -> RawTable:
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        limits.ROWS.check(scan.select(pl.len()).collect().item(), str(path))
        frame = scan.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _damaged(path, "Parquet file", error) from None
    # A partitioned data set keeps some columns only in its folders' names, as in store=12/part-0.parquet.
    partitions = dict(part.split("=", 1) for part in path.parent.parts if re.fullmatch(r"\w+=.+", part))
    missing = (pl.lit(value).alias(name) for name, value in partitions.items() if name not in frame.columns)
    return RawTable.of(frame.with_columns(missing), str(path))


@register_format(".jsonl", ".ndjson")
def read_json_lines(path: Path, location: Location) -> RawTable:
    text, notes = _text(path, location)
    lines = pl.Series([text]).str.split("\n").explode().str.strip_chars()
    filled = lines != ""
    if not filled.any():
        raise InputError(f"{path}: the file is empty.")
    try:
        frame = pl.read_ndjson(lines.filter(filled).str.join("\n").item().encode(), infer_schema_length=None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise _damaged(path, "JSON Lines file, with one object on each line", error) from None
    return RawTable(str(path), frame, filled.arg_true() + 1, notes=notes)
