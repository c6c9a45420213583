"""Step `covariates`: prices, promotions and the like, with the plan of each time. And its quality check."""

import polars as pl

from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.panel.inputs import Inputs
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import scan_last_shard


def read_covariates(run: Run) -> Figures:
    """They are checked against the truth, so either step reads both, and the second finds nothing new."""
    if not run.ingested:
        ingest(run.product)
    for each in run.partitions:
        ahead = pl.col("planned") & (pl.col("time") >= each.cutoff)
        counts = (
            _known(Inputs(run.product).scan_covariates(), each)
            .select(pl.len(), pl.col("name").n_unique(), ahead.sum())
            .collect(engine="streaming")
        )
        yield each, dict(zip(("rows", "covariates", "values planned ahead"), counts.row(0), strict=True))


def covariate_rows(product: Product, partition: Partition) -> pl.LazyFrame:
    store, table = product.store, Inputs(product).covariates_table
    rows = [scan_last_shard(store, key) for key in table.keys if store.exists(key)]
    return _known(pl.concat([COVARIATES.empty().lazy(), *rows]), partition)


def _known(rows: pl.LazyFrame, partition: Partition) -> pl.LazyFrame:
    is_due = pl.col("planned") | (pl.col("time") < partition.cutoff)
    return rows.filter(is_due, (pl.col("known_at") <= partition.cutoff).fill_null(True))
