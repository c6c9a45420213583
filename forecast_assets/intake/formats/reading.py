"""The one way in for tables: observations and source forecasts, from files, queries and assets."""

import re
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
from forecast_assets.intake.formats.readers import FORMATS, read_delimited, read_parquet
from forecast_assets.store.mirror import original_of

__all__ = ["RawTable", "read_file", "read_tables"]

_NO_PARTITION = ("", "__HIVE_DEFAULT_PARTITION__")


def read_file(path: Path, location: Location) -> RawTable:
    """One file's table, which may have no rows. A file with an unknown suffix is taken for delimited text."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty.")
        table = FORMATS.get(path.suffix.lower(), read_delimited)(path, location)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None
    table = replace(table, location=location, path=path)
    is_alone = Path(location.path or "").name == path.name and FORMATS.get(path.suffix.lower()) is not read_parquet
    return table if is_alone else _with_partitions(table, path)


def _with_partitions(table: RawTable, path: Path) -> RawTable:
    """A partitioned data set keeps some columns only in its folders' names, as in city=New%20York/part-0.parquet."""
    folders = (part.split("=", 1) for part in path.parent.parts if re.fullmatch(r"[\w% ]+=.*", part))
    values = {unquote(name): None if value in _NO_PARTITION else unquote(value) for name, value in folders}
    missing = [pl.lit(value, pl.String).alias(name) for name, value in values.items() if not table.find(name)]
    return replace(table, frame=table.frame.with_columns(missing)) if missing else table


def _read_named(path: Path, location: Location, root: Path) -> RawTable:
    """Messages name an object in a bucket, not its copy."""
    if (address := original_of(path, root)) is None:
        return read_file(path, location)
    try:
        table = read_file(path, location)
    except InputError as error:
        raise InputError(str(error).replace(str(path), str(address))) from None
    return replace(table, name=table.name.replace(str(path), str(address)))


def read_tables(location: Location, root: Path) -> list[RawTable]:
    """The table of each file at a location, in the order of their paths, or the result of its query."""
    if location.sql is not None:
        tables = [replace(read_query(location.sql), location=location)]
    else:
        tables = []
        for path in list_files(location, root):
            tables.append(_read_named(path, location, root))
            limits.ROWS.check(sum(table.frame.height for table in tables), location.origin)
    if not tables and location.asset:
        raise InputError(
            f"Dagster has not loaded {location.origin} yet. Materialize it and then the product, in a code location "
            "that has both. The command line reads the copy that this leaves."
        )
    if not tables:
        place = root / str(location.path)
        cause = f"the folder has no {', '.join(FORMATS)} file" if place.is_dir() else "there is no such file"
        raise InputError(f"{address_of(location.path) or place}: {cause}.")
    if not any(table.frame.height for table in tables):
        raise InputError(f"{tables[0].name}: there is a header but no rows of data.")
    return tables
