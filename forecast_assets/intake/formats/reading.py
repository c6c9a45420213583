"""The one way in for tables: observations and source forecasts, from files, queries and assets."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from forecast_assets.core.addresses import address_of
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.files import list_files
from forecast_assets.intake.formats.queries import read_query
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.formats.readers import FORMATS, parquet_slices, read_delimited, read_parquet
from forecast_assets.store.mirror import original_of

__all__ = ["RawTable", "read_file", "read_slices", "read_tables"]

_NO_PARTITION = ("", "__HIVE_DEFAULT_PARTITION__")


def _slices(path: Path, location: Location, most: int) -> Iterator[RawTable]:
    """A file with an unknown suffix is taken for delimited text."""
    read = FORMATS.get(path.suffix.lower(), read_delimited)
    is_alone = Path(location.path or "").name == path.name and read is not read_parquet
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty.")
        for table in parquet_slices(path, most) if read is read_parquet else [read(path, location)]:
            table = replace(table, location=location, path=path)
            yield table if is_alone else _with_partitions(table, path)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None


def read_file(path: Path, location: Location) -> RawTable:
    """One file's table, which may have no rows."""
    return next(_slices(path, location, limits.ROWS.most))


def _with_partitions(table: RawTable, path: Path) -> RawTable:
    """A partitioned data set keeps some columns only in its folders' names, as in city=New%20York/part-0.parquet."""
    folders = (part.split("=", 1) for part in path.parent.parts if re.fullmatch(r"[\w% ]+=.*", part))
    values = {unquote(name): None if value in _NO_PARTITION else unquote(value) for name, value in folders}
    missing = [pl.lit(value, pl.String).alias(name) for name, value in values.items() if not table.find(name)]
    return replace(table, frame=table.frame.with_columns(missing)) if missing else table


def _named_slices(path: Path, location: Location, root: Path, most: int) -> Iterator[RawTable]:
    """Messages name an object in a bucket, not its copy."""
    address = original_of(path, root) or path
    try:
        for table in _slices(path, location, most):
            yield replace(table, name=table.name.replace(str(path), str(address)))
    except InputError as error:
        raise type(error)(str(error).replace(str(path), str(address))) from None


def read_tables(location: Location, root: Path) -> list[RawTable]:
    """The table of each file at a location, in the order of their paths, or the result of its query."""
    return list(read_slices(location, root, limits.ROWS.most))


def read_slices(location: Location, root: Path, most: int) -> Iterator[RawTable]:
    """As `read_tables`, one at a time, and with a Parquet file of more than so many rows in parts."""
    tables = (each for path in list_files(location, root) for each in _named_slices(path, location, root, most))
    rows, first = 0, None
    for table in tables if location.sql is None else [replace(read_query(location.sql), location=location)]:
        limits.ROWS.check(rows := rows + table.frame.height, location.origin)
        first = first or table.name
        yield table
    if not first and location.asset:
        raise InputError(
            f"Dagster has not loaded {location.origin} yet. Materialize it and then the product, in a code location "
            "that has both. The command line reads the copy that this leaves."
        )
    if not first:
        place = root / str(location.path)
        cause = f"the folder has no {', '.join(FORMATS)} file" if place.is_dir() else "there is no such file"
        raise InputError(f"{address_of(location.path) or place}: {cause}.")
    if not rows:
        raise InputError(f"{first}: there is a header but no rows of data.")
