"""What the steps have stored for one partition. Nothing here holds anything from after its cutoff."""

from collections.abc import Callable

import polars as pl

from forecast_assets.core.errors import StoreError
from forecast_assets.core.tables import SCORES, Table
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Ledgers
from forecast_assets.pipeline.steps.evaluation import ScoreReader
from forecast_assets.pipeline.steps.fold_plan import stored_folds, stored_plan
from forecast_assets.pipeline.steps.forecasts import FOLD_FORECASTS, forecast_rows
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.store.project import Product

Result = Callable[[Product, Partition], pl.DataFrame]


def evaluation_of(product: Product, partition: Partition) -> str | None:
    """The one that was last planned for the partition, or else the one that decided it."""
    if (plan := stored_plan(product, partition)) and plan.evaluation:
        return plan.evaluation
    entry = Ledgers(product).of(partition).decisions().get(partition.cutoff)
    return entry.evaluation if entry else None


def of_evaluation(table: Table) -> Result:
    def read(product: Product, partition: Partition) -> pl.DataFrame:
        evaluations, name = Evaluations(product.store), evaluation_of(product, partition)
        if name and not evaluations.has_table(name, table.name):
            raise StoreError(f"{product.name} {partition.key}: its {table.name} is not stored. Run that date again.")
        return table.conform(evaluations.table(name, table.name)) if name else table.empty()

    return read


def fold_forecasts(product: Product, partition: Partition) -> pl.DataFrame:
    name = evaluation_of(product, partition)
    return forecast_rows(product, name) if name else FOLD_FORECASTS.empty()


def scores(product: Product, partition: Partition) -> pl.DataFrame:
    evaluations, name = Evaluations(product.store), evaluation_of(product, partition)
    return ScoreReader(evaluations).read(stored_folds(evaluations, name)) if name else SCORES.empty()


def published_at(product: Product, partition: Partition) -> Published:
    """The results as they stood until the next partition was decided."""
    return Published(product, Ledgers(product).of(partition).until(partition.cutoff))


def of_ledger(table: str) -> Result:
    return lambda product, partition: published_at(product, partition).table(table)
