"""The one way in for tables: observations and source forecasts, from files, queries and frames."""

import os
from dataclasses import replace
from pathlib import Path

import polars as pl

from forecast_assets.core.config.inputs import Location, Sql
from forecast_assets.core.errors import InputError
from forecast_assets.core.threads import stop_importing
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.files import list_files
from forecast_assets.intake.formats.raw import RawTable
from forecast_assets.intake.formats.readers import FORMATS, read_delimited

__all__ = ["RawTable", "read_file", "read_tables"]

_SQL_BATCH = 100_000


def read_file(path: Path, location: Location) -> RawTable:
    """One file's table, which may have no rows. A file with an unknown suffix is taken for delimited text."""
    try:
        if path.stat().st_size == 0:
            raise InputError(f"{path}: the file is empty.")
        table = FORMATS.get(path.suffix.lower(), read_delimited)(path, location)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror or error}.") from None
    return replace(table, location=location, path=path)


def read_tables(location: Location, root: Path) -> list[RawTable]:
    """The table of each file at a location, in the order of their paths, or the result of its query."""
    if location.sql is not None:
        tables = [replace(_read_query(location.sql), location=location)]
    else:
        tables = []
        for path in list_files(location, root):
            tables.append(read_file(path, location))
            limits.ROWS.check(sum(table.frame.height for table in tables), str(location.path))
    if not tables:
        place = root / str(location.path)
        cause = f"the folder has no {', '.join(FORMATS)} file" if place.is_dir() else "there is no such file"
        raise InputError(f"{place}: {cause}.")
    if not any(table.frame.height for table in tables):
        raise InputError(f"{tables[0].name}: there is a header but no rows of data.")
    return tables


def _read_query(sql: Sql) -> RawTable:
    name = f"the query on ${sql.url_env}"
    try:
        stop_importing()
        import sqlalchemy
    except ImportError:
        raise InputError(f"{name}: needs SQLAlchemy. In the project's checkout, run: pip install '.[sql]'") from None
    if not os.environ.get(sql.url_env):
        raise InputError(f"{name}: set the environment variable {sql.url_env} to the database's SQLAlchemy URL.")
    try:
        url = sqlalchemy.make_url(os.environ[sql.url_env])
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise InputError(f"{name}: the variable does not hold a URL such as postgresql://user@host/name.") from None
    try:
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(sql.query)
            columns = list(result.keys())
            if len(set(columns)) < len(columns):
                raise InputError(f"{name}: two columns have the same name. Rename one with AS.")
            batches = [pl.DataFrame(schema=columns)]
            for rows in result.partitions(_SQL_BATCH):
                cells = zip(columns, zip(*rows, strict=True), strict=True)
                batches.append(pl.DataFrame([_column(column, values) for column, values in cells]))
                limits.ROWS.check(sum(map(len, batches)), name)
    except (sqlalchemy.exc.SQLAlchemyError, ImportError) as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        # A driver's message can quote any part of the URL, and an @ in a password moves its end into the host.
        for secret in filter(None, (url.password, *str(url.host or "").split("@")[:-1], *url.query.values())):
            cause = cause.replace(str(secret), "***")
        raise InputError(f"{name} failed: {cause}") from None
    return RawTable.of(pl.concat(batches, how="vertical_relaxed"), name)


def _column(name: str, values: tuple[object, ...]) -> pl.Series:
    """A result's column. One of mixed or unusual types, as SQLite allows, becomes text so that no value is lost."""
    kinds = {type(value) for value in values if value is not None}
    if kinds == {int, float}:
        return pl.Series(name, values, pl.Float64)
    if len(kinds) <= 1 and all(kind.__module__ in ("builtins", "datetime", "decimal") for kind in kinds):
        return pl.Series(name, values)
    return pl.Series(name, [None if value is None else str(value) for value in values], pl.String)
