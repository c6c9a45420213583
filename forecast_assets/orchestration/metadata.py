"""How tables and figures are shown in the Dagster UI. Users' text is shown as cells, never as Markdown."""

import math
from collections.abc import Mapping
from typing import Any

import polars as pl
from dagster import MetadataValue, TableColumn, TableRecord, TableSchema

from forecast_assets.core.tables import Table

_PREVIEW_ROWS = 8


def column_schema(table: Table) -> TableSchema:
    return TableSchema(
        [TableColumn(name, str(table.schema[name].base_type()), text) for name, (_, text) in table.columns.items()]
    )


def _cell(value: Any) -> str | int | float | bool | None:
    if isinstance(value, float):
        return float(f"{value:.5g}") if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def preview(table: pl.DataFrame | pl.LazyFrame) -> MetadataValue[Any]:
    rows = table.lazy().tail(_PREVIEW_ROWS).collect()
    rows = rows.drop(column.name for column in rows if column.null_count() == len(column) > 0)
    records = [TableRecord({name: _cell(value) for name, value in row.items()}) for row in rows.to_dicts()]
    return MetadataValue.table(
        records, TableSchema([TableColumn(name, str(dtype.base_type())) for name, dtype in rows.schema.items()])
    )


def plottable(figures: Mapping[str, Any]) -> dict[str, Any]:
    return {name: cell for name, value in figures.items() if (cell := _cell(value)) is not None}
