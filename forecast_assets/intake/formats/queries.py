"""The result of a SQL query as a table. No message shows the password."""

import os

import polars as pl

from forecast_assets.core.config.inputs import Sql
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import limits
from forecast_assets.intake.formats.objects import column_of, stacked
from forecast_assets.intake.formats.raw import RawTable

_SQL_BATCH = 100_000


def read_query(sql: Sql) -> RawTable:
    name = f"the query on ${sql.url_env}"
    try:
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
            batches = [[pl.Series(column) for column in columns]]
            for rows in result.partitions(_SQL_BATCH):
                cells = zip(columns, zip(*rows, strict=True), strict=True)
                batches.append([column_of(column, values) for column, values in cells])
                limits.ROWS.check(sum(len(batch[0]) for batch in batches), name)
    except (sqlalchemy.exc.SQLAlchemyError, ImportError) as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        # A driver's message can quote any part of the URL, and an @ in a password moves its end into the host.
        for secret in filter(None, (url.password, *str(url.host or "").split("@")[:-1], *url.query.values())):
            cause = cause.replace(str(secret), "***")
        raise InputError(f"{name} failed: {cause}") from None
    return RawTable.of(pl.DataFrame([stacked(parts) for parts in zip(*batches, strict=True)]), name)
