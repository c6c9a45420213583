"""The last stage of a run: the report and the files beside it, made once from where the product then stands."""

import polars as pl

from forecast_assets.core.tables import Table
from forecast_assets.pipeline.published import Published
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.stages import Stage
from forecast_assets.report.outputs import WRITERS, write_outputs

FILES = Table("files", "The files for people.", {"file": (pl.String, "Its path."), "bytes": (pl.Int64, "Its size.")})


def _files(run: Run) -> pl.DataFrame:
    paths = (run.product.output / name for name in WRITERS)
    return FILES.of({"file": str(path), "bytes": path.stat().st_size} for path in paths if path.exists())


def _write(run: Run) -> None:
    run.forget()
    write_outputs(Published(run.product, run.ingested.archive))


REPORT = Stage(
    "report",
    ("live_ledger",),
    "report.html, forecasts.xlsx, and the forecasts and the data quality report as CSV and JSON.",
    FILES,
    lambda run, _: {"bytes": _files(run)["bytes"].sum()},
    lambda run, _: _files(run),
    needs_evaluation=False,
    prepare=_write,
)
