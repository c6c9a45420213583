"""Handing a product's tables to users' own assets."""

from datetime import date
from pathlib import Path
from typing import Any

import polars as pl
from dagster import DagsterInvariantViolationError, Failure, InputContext, MetadataValue, OutputContext
from dagster_polars import PolarsParquetIOManager
from upath import UPath

from forecast_assets.pipeline.order import STEPS, current_key
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.store.project import Product, Project

CURRENT = "forecast_tables"


def _is_partitioned(context: InputContext) -> bool:
    """Whether the reader asks for partitions. Outside a step, as in `load_asset_value`, it names them itself."""
    try:
        step = context.step_context
    except DagsterInvariantViolationError:
        return context.has_partition_key
    return step.has_partition_key or step.has_partition_key_range


class ProductTables(PolarsParquetIOManager):
    """A partitioned asset gets its partition's table, or the last of several. Any other gets the newest.

    The steps store their own tables, so nothing is written here. dagster-polars cannot scan on Polars 2.
    """

    project: str

    def _product(self, output: OutputContext | None) -> Product:
        assert output is not None
        return Project(Path(self.project)).product_to_read(str(output.definition_metadata["product"]))

    def handle_output(self, context: OutputContext, obj: Any) -> None:
        if "product" in context.definition_metadata:
            path = self._product(context).store.where(current_key(context.asset_key.path[-1]))
            context.add_output_metadata({"path": MetadataValue.path(path)})

    def load_input(self, context: InputContext) -> Any:
        return self.load_from_path(context, UPath(self.project))

    def scan_df_from_path(self, path: UPath, context: InputContext, partition_key: str | None = None) -> pl.LazyFrame:
        product, name = self._product(context.upstream_output), context.asset_key.path[-1]
        if not _is_partitioned(context):
            return product.store.scan(current_key(name))
        if not context.has_asset_partitions:
            raise Failure(f"{product.name} has a broken config, so only its newest tables can be read. See its assets.")
        last = date.fromisoformat(context.asset_partition_key_range.end)
        [result] = (each.result for each in STEPS if each.name == name)
        return result(product, Partition.containing(product.config, last)).lazy()
