"""Writing a table in the format that its file's extension names."""

from collections.abc import Callable, Iterable
from pathlib import Path

import polars as pl
import polars.selectors as cs
from xlsxwriter import Workbook

from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.formulas import guarded
from forecast_assets.report.cells import OPTIONS, write_cells
from forecast_assets.store.files import replacing

_SHOWN: dict[type, str] = {pl.Date: "yyyy-mm-dd", pl.Datetime: "yyyy-mm-dd hh:mm:ss", pl.Duration: "[h]:mm:ss"}


def _flat(table: pl.DataFrame) -> pl.DataFrame:
    """Lists as text, for formats whose cells cannot hold one."""
    return table.with_columns(cs.list().cast(pl.List(pl.String)).list.join(" "))


def iso(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(
        cs.datetime(time_zone="*").dt.to_string("%Y-%m-%dT%H:%M:%S%.f%:z"),
        cs.datetime(time_zone=None).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
    )


def _for_csv(table: pl.DataFrame) -> pl.DataFrame:
    return iso(guarded(_flat(table)))


def csv_text(table: pl.DataFrame) -> str:
    return _for_csv(table).write_csv()


def json_text(table: pl.DataFrame) -> str:
    return iso(table).write_json()


def write_csv_parts(tables: Iterable[pl.DataFrame], path: Path) -> None:
    with replacing(path) as temporary, temporary.open("wb") as file:
        for number, table in enumerate(tables):
            _for_csv(table).write_csv(file, include_header=number == 0)


def _xlsx(table: pl.DataFrame, path: Path) -> None:
    table = _flat(table).with_columns(cs.datetime().dt.replace_time_zone(None))  # Excel has no time zones
    with Workbook(path, OPTIONS) as book:
        page = book.add_worksheet()
        styles = [book.add_format({"num_format": _SHOWN.get(type(dtype), "General")}) for dtype in table.dtypes]
        write_cells(page, table, [book.add_format({"bold": True})] * table.width, styles)
        page.freeze_panes(1, 0)
        page.autofilter(0, 0, table.height, table.width - 1)
        page.autofit()
        for place in (place for place, dtype in enumerate(table.dtypes) if dtype == pl.Datetime):
            page.set_column(place, place, len(_SHOWN[pl.Datetime]))


FORMATS: dict[str, Callable[[pl.DataFrame, Path], None]] = {
    ".parquet": lambda table, path: table.write_parquet(path),
    ".csv": lambda table, path: _for_csv(table).write_csv(path),
    ".json": lambda table, path: iso(table).write_json(path),
    ".xlsx": _xlsx,
}


def write_frame(table: pl.DataFrame, path: Path, timezone: str = "UTC") -> None:
    """Instants keep their zone. A workbook cannot hold one, so it shows them on the local clock of `timezone`."""
    if path.suffix.lower() == ".xlsx":
        table = table.with_columns(cs.datetime(time_zone="*").dt.convert_time_zone(timezone))
    if (write := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path.name}: the extension names the format, and must be one of {', '.join(FORMATS)}.")
    with replacing(path) as temporary:
        write(table, temporary)
