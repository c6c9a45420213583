"""Forecasting a data frame in one call."""

import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.pipeline.one_shot import propose_one_shot, start_over
from forecast_assets.pipeline.published import Published
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.stages import run_stages
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.planner import forecasts_table

_log = logging.getLogger("forecast_assets")


def _as_file(frame: Any, folder: Path) -> Path:
    """Frames go through the same reader as files, so they get the same checks."""
    if isinstance(frame, str | Path):
        return Path(frame)
    if type(frame).__module__.startswith("pandas"):
        indexed = any(frame.index.names) or frame.index.dtype.kind == "M"
        frame = (frame.reset_index() if indexed else frame).rename(columns=str)
        mixed = dict.fromkeys(frame.select_dtypes("object").columns, "string")
        frame = pl.from_pandas(frame.astype(mixed))
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise InputError(f"Expected a Polars or pandas frame, or a path, and got {type(frame).__name__}.")
    frame.lazy().collect().write_parquet(path := folder / "frame.parquet")
    return path


def forecast(
    frame: Any,
    *,
    id: str | Sequence[str] = (),
    time: str | None = None,
    value: str | Sequence[str] | None = None,
    horizon: int | None = None,
    frequency: str | None = None,
    policy: str | None = None,
    preset: str | None = None,
    methods: Sequence[str | dict[str, Any]] = (),
    out: str | Path | None = None,
    **spelling: Any,
) -> pl.DataFrame:
    """Backtest, select and forecast every series of a Polars or pandas frame, or of a file.

    Whatever is not given is inferred, and logged at INFO. `methods` adds registered names or dotted paths to the
    candidates. `spelling` takes `timezone`, `week_start` and the keys of a config's `observations`. With `out`, that
    folder gets the report and the other files of the `forecast` command, and keeps the fits for the next call.

    Returns the id columns, then `time`, `forecast`, `lo_80`, `hi_80` and `method`.
    """
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "out") if out is None else Path(out)
        options = {
            "id": id,
            "time": time,
            "value": value,
            "horizon": horizon,
            "frequency": frequency,
            "policy": policy,
            "preset": preset,
        }
        settings = {"methods": list(methods)} if methods else {}
        proposal = propose_one_shot(_as_file(frame, Path(scratch)), folder, settings, **options, **spelling)
        for note in proposal.notes:
            _log.info("%s", note)
        with Run(start_over(proposal, folder), progress=True) as run:
            for warning in run.ingested.manifest.warnings:
                _log.warning("%s", warning)
            run_stages(run)
            published = Published(run.product, run.ingested.archive)
            if out is not None:
                write_outputs(published)
            return forecasts_table(published)
