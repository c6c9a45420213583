"""Forecasting a data frame in one call, and adjusting a product's forecasts."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from forecast_assets.core.config.planning import GRAND
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import frames
from forecast_assets.pipeline.ingest import ingest
from forecast_assets.pipeline.one_shot import propose_one_shot, start_over
from forecast_assets.pipeline.order import run_steps
from forecast_assets.pipeline.partitions import last_complete
from forecast_assets.pipeline.published import Published
from forecast_assets.pipeline.run import Run
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.planner import forecasts_table
from forecast_assets.report.planning.orders import orders_file
from forecast_assets.report.planning.totals import totals_file
from forecast_assets.store.project import Project

_log = logging.getLogger("forecast_assets")
_FILE, _STOCK = "frame.parquet", "stock.parquet"
_TABLES: dict[str, Callable[[Published], pl.DataFrame]] = {
    "forecasts": forecasts_table,
    "totals": totals_file,
    "orders": orders_file,
}


def _as_file(frame: Any, file: Path) -> tuple[Path, str | None]:
    """Frames go through the same reader as files, so they get the same checks. Also gives a frame's week start."""
    if isinstance(frame, str | Path):
        return Path(frame), None
    read = frames.read_frame(frame)
    read.table.write_parquet(file)
    return file, read.week_start


def _reworded(message: str, scratch: Path) -> str:
    """A message without the name of a frame's temporary file."""
    message = re.sub(rf"{re.escape(str(scratch))}/plan\d*\.parquet", "the plan", message)
    if (scratch / _STOCK).exists():
        message = re.sub(rf"(\S*/)?{re.escape(_STOCK)}", "the stock", message)
    if not (scratch / _FILE).exists():
        return message
    return re.sub(rf"({re.escape(str(scratch))}/|(\.\./)+(\S*/)?)?{re.escape(_FILE)}", frames.NAME, message)


@contextmanager
def _scratch() -> Iterator[Path]:
    with TemporaryDirectory() as name:
        try:
            yield Path(name).resolve()
        except InputError as error:
            raise type(error)(_reworded(str(error), Path(name).resolve())) from None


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
    known: str | Sequence[str] = (),
    past: str | Sequence[str] = (),
    static: str | Sequence[str] = (),
    holidays: str | Sequence[str] = (),
    in_stock: str | Sequence[str] = (),
    plan: Any = None,
    totals: str | Sequence[str | Sequence[str]] = (),
    stock: Any = None,
    table: str = "forecasts",
    out: str | Path | None = None,
    **spelling: Any,
) -> pl.DataFrame:
    """Backtest, select and forecast every series of a Polars or pandas frame, a pandas series, or a file.

    Whatever is not given is inferred, and logged at INFO. `methods` adds registered names or dotted paths to the
    candidates. `spelling` takes `timezone`, `week_start` and the keys of a config's `observations`. With `out`, that
    folder gets the report and the other files of the `forecast` command, and keeps the fits for the next call.

    `known`, `past`, `static`, `holidays` and `in_stock` name covariates. `plan` is a frame or a file that holds some of
    them, or a list of such tables.

    `totals` names levels, such as `["state", "state,purpose"]`. `stock` is a frame or a file, and `spelling` also takes
    the other keys of `orders`, such as `lead_time`.

    Returns the id columns, then `time`, `forecast`, `lo_80`, `hi_80` and `method`. With `table` set to "totals" or
    "orders", it returns what that CSV file holds.
    """
    if table not in _TABLES:
        raise InputError(f"`table` is one of {', '.join(_TABLES)}, not '{table}'.")
    with _scratch() as scratch:
        file, week_start = _as_file(frame, scratch / _FILE)
        if week_start and spelling.get("week_start") is None:
            spelling["week_start"] = week_start
            _log.info("Weeks start on %s, as the frame's frequency says.", week_start.title())
        folder = scratch / "out" if out is None else Path(out)
        plans = plan if isinstance(plan, list | tuple) else [] if plan is None else [plan]
        options = {
            "id": id,
            "time": time,
            "value": value,
            "horizon": horizon,
            "frequency": frequency,
            "policy": policy,
            "preset": preset,
            "known": known,
            "past": past,
            "static": static,
            "holidays": holidays,
            "in_stock": in_stock,
            "plan": [_as_file(each, scratch / f"plan{place or ''}.parquet")[0] for place, each in enumerate(plans)],
            "totals": totals or (GRAND if table == "totals" else ()),
            "stock": None if stock is None else _as_file(stock, scratch / _STOCK)[0],
        }
        if table == "orders":
            spelling.setdefault("review", 1)
        settings = {"methods": list(methods)} if methods else {}
        proposal = propose_one_shot(file, folder, settings, **options, **spelling)
        for note in proposal.notes:
            _log.info("%s", _reworded(note, scratch))
        product = start_over(proposal, folder)
        manifest = ingest(product, proposal.observed).manifest
        for warning in manifest.warnings:
            _log.warning("%s", _reworded(warning, scratch))
        run_steps(Run(product, [last_complete(product.config, manifest)], progress=True, ingested=True))
        published = Published(product)
        if out is not None:
            write_outputs(published)
        return _TABLES[table](published)


def adjust(name: str, *, reason: str, project: str | Path = ".", **request: Any) -> pl.DataFrame:
    """The command `adjust`, with its options as keywords. `total` maps columns to values, and `{}` is the grand total.

    Returns the current forecasts as `forecast` does, with `statistical` and `adjustment_reason` while any is adjusted.
    """
    from forecast_assets.orchestration.adjusting import Request, carry_out
    from forecast_assets.orchestration.following import follow_outside_a_run

    product = Project(Path(project)).product(name)
    _log.info("%s", "\n".join(carry_out(product, Request(reason, **request))))
    follow_outside_a_run(product)
    return forecasts_table(Published(product))
