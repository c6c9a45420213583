"""The last stage of a run: the report and the files beside it, made once from where the product then stands."""

from concurrent.futures import Future
from pathlib import Path
from weakref import WeakKeyDictionary

import polars as pl

from forecast_assets.core.process import give_back_memory
from forecast_assets.core.tables import Table
from forecast_assets.core.threads import thread_pool
from forecast_assets.pipeline.published import Published
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.stages import Stage
from forecast_assets.report.outputs import WRITERS, write_outputs
from forecast_assets.report.planner import series_scores
from forecast_assets.store.files import clear_leftovers, rename, temporary_in

FILES = Table("files", "The files for people.", {"file": (pl.String, "Its path."), "bytes": (pl.Int64, "Its size.")})
_begun: WeakKeyDictionary[Run, tuple[Published, Future[Path]]] = WeakKeyDictionary()


def _files(run: Run) -> pl.DataFrame:
    paths = (run.product.output / name for name in WRITERS)
    return FILES.of({"file": str(path), "bytes": path.stat().st_size} for path in paths if path.exists())


def begin_report(run: Run) -> None:
    """Deciding a release keeps only one core busy, so meanwhile make what follows from the evaluation alone.

    The history waits under a hidden name, so a run that fails leaves the earlier outputs as they were.
    """
    if run.config.kind != "demand" or len(run.partitions) > 1 or not run.evaluated():
        return
    early, draft = Published(run.product, run.ingested.archive), temporary_in(run.product.output)
    early.evaluation = run.look(run.partitions[0]).evaluation

    def begin() -> Path:
        WRITERS["history.csv"](early, draft)
        series_scores(early)
        return draft

    give_back_memory()
    run.callback(draft.unlink, missing_ok=True)
    _begun[run] = early, run.enter_context(thread_pool()).submit(begin)


def _write(run: Run) -> None:
    run.forget()
    clear_leftovers(run.product.output, deep=False)
    published = Published(run.product, run.ingested.archive)
    early, history = _begun.pop(run, (None, None))
    if early and history and early.evaluation == published.evaluation:
        write_outputs(early, {"history.csv": lambda _, path: rename(history.result(), path)})
    else:
        write_outputs(published)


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
