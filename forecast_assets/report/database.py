"""Step `publish`: a product's current tables in a SQL database, replaced in one transaction.

Rows are deleted and inserted, so that views and grants on the tables last. A row in `forecast_assets_published` is the
product's lock, and lists the tables that it has made: no other table is ever changed.
"""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl
import sqlalchemy as sa
from pydantic import BaseModel

from forecast_assets.core.config.operations import Publish
from forecast_assets.core.errors import ForecastAssetsError, InputError, StoreError
from forecast_assets.core.tables import Table
from forecast_assets.intake.formats.databases import connected
from forecast_assets.pipeline.order import Step
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.pipeline.steps.served import decided
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product

SQL_TABLES = Table(
    "sql_tables", "The tables in the database.", {"table": (pl.String, "Its name."), "rows": (pl.Int64, "Its rows.")}
)
_NAMES = ("forecasts", "totals", "orders", "track_record")
_RECORD, _BATCH = "current/publish.json", 20_000
_TYPES: dict[Any, sa.types.TypeEngine[Any]] = {
    pl.String: sa.Text(),
    pl.Boolean: sa.Boolean(),
    pl.Int32: sa.Integer(),
    pl.Int64: sa.BigInteger(),
    pl.Float64: sa.Double(),
    pl.Date: sa.Date(),
    pl.Datetime: sa.DateTime(timezone=True),
}


class Publication(BaseModel):
    to: Publish
    ledger_entry: int
    rows: dict[str, int]


def _last(product: Product) -> Publication | None:
    with suppress(StoreError):  # without it, the tables are written again
        return product.store.record(_RECORD, Publication)
    return None


def unpublished_entry(product: Product) -> int | None:
    """The ledger's last entry if the database lacks it, as after it could not be reached."""
    if product.config.publish is None or not (entry := Ledger(product.store).highest()):
        return None
    last = _last(product)
    return None if last and (last.to, last.ledger_entry) == (product.config.publish, entry) else entry


def _for_joins(published: Published, table: pl.DataFrame) -> pl.DataFrame:
    """With the id columns under their own names, and the local date on which each period starts."""
    if "valid_time" in table.columns:
        table = table.with_columns(valid_date=published.config.calendar.local(pl.col("valid_time")).dt.date())
    names = published.manifest.id_columns
    if "series" in table.columns and names not in ((), ("series",)):
        ids = table.select("series")  # a lone id is the key itself
        if len(names) > 1:
            ids = ids.join(published.inputs.ids(), on="series", how="left", maintain_order="left").drop("series")
        for name, column in zip(names, ids, strict=True):
            while name.casefold() in map(str.casefold, table.columns):
                name += "_id"
            table = table.with_columns(column.cast(pl.String).alias(name))
    return table.fill_nan(None)


def _locked_register(connection: sa.Connection, product: str, schema: str | None) -> sa.Table:
    register = sa.Table(
        "forecast_assets_published",
        sa.MetaData(schema),
        sa.Column("product", sa.String(200), primary_key=True),
        sa.Column("partition", sa.Text),
        sa.Column("ledger_entry", sa.Integer),
        sa.Column("published_at", sa.DateTime(timezone=True)),
        sa.Column("tables", sa.Text),
    )
    try:
        with connection.begin():
            register.create(connection, checkfirst=True)
    except sa.exc.DBAPIError:  # another writer may have been faster
        with connection.begin():
            register.create(connection, checkfirst=True)
    with suppress(sa.exc.IntegrityError), connection.begin():
        if not connection.execute(register.select().filter_by(product=product)).first():
            connection.execute(register.insert().values(product=product, tables="{}"))
    connection.execute(register.update().filter_by(product=product).values(published_at=datetime.now(UTC)))
    return register


def _insert(connection: sa.Connection, table: sa.Table, rows: pl.DataFrame) -> None:
    if connection.dialect.driver != "psycopg":
        for batch in rows.rename({column.name: column.key for column in table.columns}).iter_slices(_BATCH):
            connection.execute(table.insert(), batch.to_dicts())
        return
    from psycopg.sql import SQL, Identifier

    name, columns = Identifier(*filter(None, (table.schema, table.name))), SQL(", ").join(map(Identifier, rows.columns))
    cursor: Any = connection.connection.cursor()
    with cursor, cursor.copy(SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(name, columns)) as copy:
        for batch in rows.iter_slices(_BATCH):
            copy.write(batch.write_csv(include_header=False))


def _replace(
    connection: sa.Connection, name: str, schema: str | None, rows: pl.DataFrame, own: list[str] | None
) -> None:
    """`own` has the columns that were last published, if any were."""
    columns = [sa.Column(each.name, _TYPES[each.dtype.base_type()], key=f"c{at}") for at, each in enumerate(rows)]
    table, inspector = sa.Table(name, sa.MetaData(schema), *columns), sa.inspect(connection)
    if inspector.has_table(name, schema):
        present = {column["name"] for column in inspector.get_columns(name, schema)}
        if own is None or not present.issuperset(own):
            raise InputError(
                f"The database has a table '{name}' that is not as forecast-assets made it, so it is left alone. "
                "Rename it, or set `publish.sql.schema`."
            )
        for column in (column for column in columns if column.name not in present):
            quoted = connection.dialect.identifier_preparer.format_table(table)
            connection.exec_driver_sql(f"ALTER TABLE {quoted} ADD {sa.schema.CreateColumn(column).compile(connection)}")
        connection.execute(table.delete())
    else:
        table.create(connection)
    _insert(connection, table, rows)


def _write(product: Product, to: Publish) -> Publication:
    schema = to.sql.schema_name
    with connected(to.sql.url_env, f"Publishing {product.name} to ${to.sql.url_env}") as connection:
        prefix = product.name.replace("-", "_")
        register = _locked_register(connection, prefix, schema)
        made = json.loads(connection.execute(sa.select(register.c.tables).filter_by(product=prefix)).scalar_one())
        # Read under the lock, so that of two writers the later has the newer tables.
        published, counts = Published(product), {}
        entry, head = published.ledger.highest(), published.head
        for name in _NAMES:
            rows, named = _for_joins(published, published.table(name)), f"{prefix}_{name}"
            _replace(connection, named, schema, rows, made.get(named))
            made[named], counts[named] = rows.columns, rows.height
        state = {"partition": head and head.partition, "ledger_entry": entry, "tables": json.dumps(made)}
        connection.execute(register.update().filter_by(product=prefix).values(state))
        connection.commit()
    return Publication(to=to, ledger_entry=entry, rows=counts)


def _publish(run: Run) -> Figures:
    product, to = run.product, run.product.config.publish
    list(decided(run))
    if to is None or Ledger(product.store).head() is None:
        return
    try:
        publication = _write(product, to)
    except InputError as error:
        product.store.delete(_RECORD)  # orders can change while the ledger does not
        outlook = "The results are safe in the store, and the next run publishes them."
        raise ForecastAssetsError(f"{str(error).rstrip('.')}. {outlook}") from None
    product.store.put_record(_RECORD, publication)
    yield run.partitions[-1], {"ledger entry": publication.ledger_entry, "rows": sum(publication.rows.values())}


def _tables(product: Product, partition: Partition) -> pl.DataFrame:
    counts = last.rows if (last := _last(product)) else {}
    return SQL_TABLES.of({"table": name, "rows": rows} for name, rows in counts.items())


PUBLISH = Step(
    "publish",
    ("served", "totals", "adjustments", "track_record", "orders"),
    "The current forecasts, totals, orders and track record, as tables in a SQL database.",
    _publish,
    SQL_TABLES,
    _tables,
    applies=lambda config: config.publish is not None,
)
