"""Step `covariates`: prices, promotions and the like, with the plan of each time. And its quality check."""

import polars as pl

from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.panel.inputs import Inputs
from forecast_assets.panel.summaries import by_arrival, keep_summaries, of_archive
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import scan_last_shard


def read_covariates(run: Run) -> Figures:
    """They are checked against the truth, so either step reads both, and the second finds nothing new."""
    if not run.ingested:
        ingest(run.product)
    keep_summaries((inputs := Inputs(run.product)).covariates_table, by_arrival)
    for each in run.partitions:
        counts = _counts(inputs, each).select(pl.sum("len"), pl.n_unique("name"), pl.sum("ahead")).collect()
        yield each, dict(zip(("rows", "covariates", "values planned ahead"), counts.row(0), strict=True))


def _counts(inputs: Inputs, partition: Partition) -> pl.LazyFrame:
    """The `len` of each covariate's known rows, and how many are `ahead`. An archive that is over is not read."""
    table, rows, old = inputs.covariates_table, inputs.scan_covariates(), []
    if (archive := table.archive) and archive.until <= partition.cutoff:
        arrivals = of_archive(table.store, archive.key, by_arrival).filter(_has_arrived(partition))
        rows, old = table.store.scan(table.key), [arrivals.drop("known_at")]
    ahead = pl.col("planned") & (pl.col("time") >= partition.cutoff)
    counts = _known(rows, partition).group_by("name").agg(pl.len(), ahead=ahead.sum()).collect(engine="streaming")
    return pl.concat([counts.lazy(), *old], how="diagonal")


def covariate_rows(product: Product, partition: Partition) -> pl.LazyFrame:
    store, table = product.store, Inputs(product).covariates_table
    rows = [scan_last_shard(store, key) for key in table.keys if store.exists(key)]
    return _known(pl.concat([COVARIATES.empty().lazy(), *rows]), partition)


def _has_arrived(partition: Partition) -> pl.Expr:
    return (pl.col("known_at") <= partition.cutoff).fill_null(True)


def _known(rows: pl.LazyFrame, partition: Partition) -> pl.LazyFrame:
    return rows.filter(pl.col("planned") | (pl.col("time") < partition.cutoff), _has_arrived(partition))
