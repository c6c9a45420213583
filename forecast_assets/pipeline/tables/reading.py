"""Reading stored tables that can have millions of rows."""

from contextlib import suppress
from typing import Any

import polars as pl
import polars.selectors as cs

from forecast_assets.core.tables import Table
from forecast_assets.store.store import Store


def _constants(rows: pl.LazyFrame) -> dict[str, Any]:
    """The columns of text or times that have one value throughout."""
    labels = cs.expand_selector(rows, cs.string() | cs.datetime())
    figures = (pl.struct(low=pl.min(name), high=pl.max(name), n=pl.count(name)).alias(name) for name in labels)
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):  # the store names the damage on reading
        height, *found = rows.select(pl.len(), *figures).collect(engine="streaming").row(0)
        same = (each["n"] in (0, height) and each["low"] == each["high"] for each in found)
        return {name: each["low"] for name, each, is_same in zip(labels, found, same, strict=True) if is_same}
    return {}


def read_lean(store: Store, key: str, table: Table) -> pl.DataFrame:
    """As `lean` gives it, without ever holding the rest. Columns that the table does not declare come last."""
    constants, stored = _constants(rows := store.scan(key)), rows.collect_schema()
    constants |= {name: None for name in table.schema if name not in stored}
    schema = dict(table.schema) | {name: dtype for name, dtype in stored.items() if name not in table.schema}
    read = store.read(key, [name for name in stored if name not in constants])
    return read.select(
        (pl.lit(constants[name]) if name in constants else pl.col(name)).cast(dtype).alias(name)
        for name, dtype in schema.items()
    )
