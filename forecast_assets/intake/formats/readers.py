"""The file formats. Each is one function from a file to a RawTable, registered under its suffixes."""

import csv
import io
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

import chardet
import polars as pl

from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.formulas import unguarded
from forecast_assets.intake.formats.grid import table_from_grid
from forecast_assets.intake.formats.raw import NUMBER_CELL, RawTable, damaged, listed, setting
from forecast_assets.intake.formats.workbooks import read_workbook

Format = Callable[[Path, Location], RawTable]
FORMATS: dict[str, Format] = {}

_SEPARATORS = "\t;|,"  # a tie goes to the earlier one, because commas also occur in numbers and names
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5hkscs"]
_ENCODINGS += [f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)]
_FROM_ACCENT = re.compile(rb"[\x80-\xff][A-Za-z\x80-\xff]*")
_LETTERS, _LONGEST_WORD = string.ascii_letters.encode(), 40
_BATCH_ROWS = 600  # few enough not to wake Python's garbage collector, which would double the time


def register_format(*suffixes: str) -> Callable[[Format], Format]:
    def register(read: Format) -> Format:
        FORMATS.update(dict.fromkeys(suffixes, read))
        return read

    return register


def _accented_words(data: bytes) -> Iterator[bytes]:
    """Each is found by its first accent, which is many times faster than by its first letter."""
    for found in islice(_FROM_ACCENT.finditer(data), 100_000):
        before = data[max(found.start() - _LONGEST_WORD, 0) : found.start()]
        yield before[len(before.rstrip(_LETTERS)) :] + found[0]


def _encoding(data: bytes, path: Path) -> tuple[str, tuple[str, ...]]:
    """Unicode's, or Windows-1252 with a note. That is refused if another code page is a third likelier.

    Only the accented words are judged, since a table's digits and codes would drown them. UTF-16 has no such words.
    """
    words = data if b"\0" in data else b" ".join(dict.fromkeys(_accented_words(data)))
    guesses = chardet.detect_all(words, ignore_threshold=True, max_bytes=len(words) + 1, include_encodings=_ENCODINGS)
    if (best := guesses[0]["encoding"]) is None or best.lower().startswith("utf"):
        return str(best), ()
    western = next((each["confidence"] for each in guesses if each["encoding"] == "Windows-1252"), 0)
    for word in words.split() if guesses[0]["confidence"] > 4 / 3 * western else ():
        if (here := word.decode("cp1252", "replace")) != (there := word.decode(best, "replace")):
            raise InputError(
                f"{path}: the file is not in UTF-8, and its encoding is unclear. A word in it reads '{there}' in "
                f"{best}, and '{here}' in Windows-1252. Save it as CSV in UTF-8, or name its encoding, as in "
                f"{setting('encoding', best.lower())}."
            )
    shown = listed(words.decode("cp1252", "replace").split(" ")[:3])
    note = f"{path.name} is read as Windows-1252, and so has {shown}. If that looks wrong, use {setting('encoding')}."
    return "cp1252", () if data.isascii() else (note,)


def _text(path: Path, location: Location) -> tuple[str, tuple[str, ...]]:
    """A file's text, and a note if its encoding is a guess."""
    limits.TEXT_BYTES.check(path.stat().st_size, str(path))
    data = path.read_bytes()
    encoding, notes = (location.encoding, ()) if location.encoding else _encoding(data, path)
    try:
        return data.decode(encoding).lstrip("\ufeff"), notes
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path}: cannot be read as {location.encoding or 'a'} text file. "
            f"Save it as CSV in UTF-8, or name its encoding with {setting('encoding')}."
        ) from None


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
    return replace(table, separator=separator, notes=(*notes, *table.notes))


register_format(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")(read_workbook)


def parquet_slices(path: Path, most: int) -> Iterator[RawTable]:
    """The only format that can be read in parts, each of at most so many rows."""
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        limits.ROWS.check(rows := scan.select(pl.len()).collect().item(), str(path))
        for offset in range(0, max(rows, 1), most):
            table = RawTable.of(scan.slice(offset, most).collect(), str(path))
            yield replace(table, rows=table.rows + offset)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise damaged(path, "Parquet file", error) from None


@register_format(".parquet", ".pq")
def read_parquet(path: Path, location: Location) -> RawTable:
    return next(parquet_slices(path, limits.ROWS.most))


def _with_number_cells(frame: pl.DataFrame, data: bytes) -> pl.DataFrame:
    """A column with both numbers and text is read as text, in which 1.234 would be ambiguous."""
    mixed = [cells.name for cells in frame if cells.dtype == pl.String and cells.str.contains(r"^-?\d+\.\d+$").any()]
    if not mixed:
        return frame
    numbers = pl.read_ndjson(data, schema=dict.fromkeys(mixed, pl.Float64), ignore_errors=True)
    return frame.with_columns(
        (frame[name] + NUMBER_CELL).zip_with(numbers[name].is_not_null(), frame[name]) for name in mixed
    )


@register_format(".jsonl", ".ndjson")
def read_json_lines(path: Path, location: Location) -> RawTable:
    text, notes = _text(path, location)
    lines = pl.Series([text]).str.split("\n").explode().str.strip_chars()
    filled = lines != ""
    if not filled.any():
        raise InputError(f"{path}: the file is empty.")
    data = lines.filter(filled).str.join("\n").item().encode()
    try:
        frame = _with_number_cells(pl.read_ndjson(data, infer_schema_length=None), data)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise damaged(path, "JSON Lines file, with one object on each line", error) from None
    return RawTable(str(path), frame, filled.arg_true() + 1, notes=notes)
