"""Writing a table in the format that its file's extension names."""

from collections.abc import Callable, Iterable
from io import SEEK_END
from pathlib import Path
from typing import BinaryIO

import polars as pl
import polars.selectors as cs

from forecast_assets.core.errors import InputError
from forecast_assets.store.files import replacing

EXCEL_ROWS = 1_048_575
_JSON_BYTES = 3_000_000


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    """Lists as text, for formats whose cells cannot hold one."""
    return table.with_columns(cs.list().cast(pl.List(pl.String)).list.join(" "))


def iso(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(
        cs.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"),
        cs.datetime(time_zone=None).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
    )


def csv_text(table: pl.DataFrame) -> str:
    return iso(_flat(table)).write_csv()


def json_text(table: pl.DataFrame) -> str:
    return iso(table).write_json()


def append_json(table: pl.DataFrame, file: BinaryIO) -> None:
    """`json_text`, a few rows at a time. The CSV writer carries them, as it alone reaches a file without the GIL."""
    file.write(b"[")
    rows = max(1, _JSON_BYTES * table.height // int(table.estimated_size() + 1))
    for part in table.iter_slices(rows):
        encoded = iso(part).select(pl.struct(pl.all()).struct.json_encode())
        encoded.write_csv(file, include_header=False, line_terminator=",", quote_style="never")
    file.seek(-min(table.height, 1), SEEK_END)
    file.write(b"]")


def write_csv_parts(tables: Iterable[pl.DataFrame], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        for number, table in enumerate(tables):
            table.write_csv(file, include_header=number == 0)


def _csv(table: pl.DataFrame, path: Path) -> None:
    iso(_flat(table)).write_csv(path)


def _json(table: pl.DataFrame, path: Path) -> None:
    with path.open("wb") as file:
        append_json(table, file)


def _xlsx(table: pl.DataFrame, path: Path) -> None:
    from xlsxwriter import Workbook

    if table.height > EXCEL_ROWS:
        raise InputError(
            f"The table has {table.height:,} rows, and a worksheet holds {EXCEL_ROWS:,}. Use .parquet or .csv."
        )
    # Excel has no time zones, and text must never be taken for a formula or a link.
    cells = _flat(table).with_columns(cs.datetime().dt.replace_time_zone(None))
    with Workbook(path, {"strings_to_formulas": False, "strings_to_urls": False, "nan_inf_to_errors": True}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        cells.write_excel(book, sheet, autofit=True, freeze_panes=(1, 0), dtype_formats={pl.Float64: "General"})


FORMATS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    ".parquet": lambda table, path: table.write_parquet(path),
    ".csv": _csv,
    ".json": _json,
    ".xlsx": _xlsx,
}


def write_frame(table: pl.DataFrame, path: Path, timezone: str = "UTC") -> None:
    """Instants keep their zone. A workbook cannot hold one, so it shows them on the local clock of `timezone`."""
    if path.suffix.lower() == ".xlsx":
        table = table.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone(timezone))
    if (write := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the extension names the format, and must be one of {', '.join(FORMATS)}.")
    with replacing(path) as temporary:
        write(table, temporary)
