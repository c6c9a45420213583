"""The last step of a run: the report and the files beside it, made once from where the product then stands."""

import polars as pl

from forecast_assets.core.tables import Table
from forecast_assets.pipeline.order import Step
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.pipeline.steps.served import decided
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import WRITERS, write_outputs
from forecast_assets.store.delivery import sizes_in
from forecast_assets.store.project import Product

FILES = Table("files", "The files for people.", {"file": (pl.String, "Its path."), "bytes": (pl.Int64, "Its size.")})


def _files(product: Product, partition: Partition) -> pl.DataFrame:
    sizes = sizes_in(product.output, WRITERS)
    return FILES.of({"file": str(product.output / name), "bytes": size} for name, size in sizes.items())


def _write(run: Run) -> Figures:
    list(decided(run))
    write_outputs(Published(run.product))
    size = _files(run.product, run.partitions[-1])["bytes"].sum()
    for partition in run.partitions:
        yield partition, {"bytes": size}


REPORT = Step(
    "report",
    ("live_ledger", "adjustments", "track_record", "orders"),
    "report.html, forecasts.xlsx, and the forecasts and the data quality report as CSV and JSON.",
    _write,
    FILES,
    _files,
)
