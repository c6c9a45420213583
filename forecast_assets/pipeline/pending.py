"""Which partitions are waiting to be run. Finding out reads the inputs and writes nothing."""

from datetime import UTC, datetime

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.panel.inputs import Extent, Inputs
from forecast_assets.pipeline.ingest import deleted_rows
from forecast_assets.pipeline.partitions import Partition, between, last_complete
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product


def extent_of_files(product: Product) -> Extent:
    observed = read_observations(product.config, product.root, deleted_rows(product, "observations"))
    delivered = observed.truth.select(pl.col("known_at").max()).item()
    return Extent(first=observed.report.first, through=observed.through, delivered=delivered)


def last_ended(product: Product) -> Partition:
    """The last partition whose cutoff has passed on the clock."""
    return Partition.numbered(product.config, Partition.at(product.config, datetime.now(UTC)).index - 1)


def pending_partitions(product: Product) -> list[Partition]:
    """From the one after the ledger's head to the last complete one. With no decision yet, only that last one."""
    config, head = product.config, Ledger(product.store).head()
    last = max(
        last_complete(config, extent) for extent in (extent_of_files(product), Inputs(product).manifest()) if extent
    )
    if not DESIGNS[config.kind].issues_at_cutoffs:  # forecasts can still be issued until the cutoff
        last = min(last, last_ended(product))
    return [last] if head is None else between(config, Partition.at(config, head), last)
