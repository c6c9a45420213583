"""The result of a SQL query as a table, and a cheap sign that it has changed."""

import polars as pl

from forecast_assets.core.config.inputs import Sql
from forecast_assets.core.errors import InputError
from forecast_assets.core.identity import fingerprint
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.databases import connected
from forecast_assets.intake.formats.objects import column_of, stacked
from forecast_assets.intake.formats.raw import RawTable

_SQL_BATCH = 100_000


def read_query(sql: Sql) -> RawTable:
    name = f"the query on ${sql.url_env}"
    with connected(sql.url_env, name) as connection:
        result = connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(sql.query)
        columns = list(result.keys())
        if len(set(columns)) < len(columns):
            raise InputError(f"{name}: two columns have the same name. Rename one with AS.")
        batches = [[pl.Series(column) for column in columns]]
        for rows in result.partitions(_SQL_BATCH):
            cells = zip(columns, zip(*rows, strict=True), strict=True)
            batches.append([column_of(column, values) for column, values in cells])
            limits.ROWS.check(sum(len(batch[0]) for batch in batches), name)
    return RawTable.of(pl.DataFrame([stacked(parts) for parts in zip(*batches, strict=True)]), name)


def watched(sql: Sql) -> str:
    """A fingerprint of the first row of the `watch` query."""
    query = sql.watch or f"SELECT count(*) FROM (\n{sql.query.strip().rstrip(';')}\n) counted"
    with connected(sql.url_env, f"the `watch` query on ${sql.url_env}") as connection:
        return fingerprint(repr(connection.execution_options(no_parameters=True).exec_driver_sql(query).first()))
