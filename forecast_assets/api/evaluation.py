"""Forecasting a data frame in one call."""

import logging
import re
import shutil
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from inspect import signature
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import polars as pl

from forecast_assets.api.result import Result
from forecast_assets.core.config import parse_config
from forecast_assets.core.config.inputs import Observations
from forecast_assets.core.config.planning import Orders
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats import frames
from forecast_assets.methods.demand.catalog import BLEND, MODELS
from forecast_assets.methods.registry import as_entries
from forecast_assets.pipeline.commands.one_shot import propose_one_shot, start_over
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.order import run_steps
from forecast_assets.pipeline.partitions import last_complete
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.store.project import Product
from forecast_assets.store.store import Store

_log = logging.getLogger("forecast_assets")
_FILE, _STOCK = "frame.parquet", "stock.parquet"
_SETTINGS = ("exclude", "overrides", "references", "backtest", "gate", "chain", "compute", "description", "simulated")
_CALENDAR = ("timezone", "week_start", "year_start", "cadence")


@dataclass(frozen=True)
class _Copied(Product):
    """A product with a copy of its store, since the next call with the same `out` clears that."""

    copy: Path

    @cached_property
    def store(self) -> Store:
        return Store(self.copy)


def _as_file(frame: Any, file: Path) -> tuple[Path, str | None]:
    """Frames go through the same reader as files, so they get the same checks. Also gives a frame's week start."""
    if isinstance(frame, str | Path):
        return Path(frame).expanduser(), None
    read = frames.read_frame(frame)
    read.table.write_parquet(file)
    return file, read.week_start


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _refuse_unknown(options: Iterable[str]) -> None:
    named = [name for name in signature(evaluate).parameters if name != "options"]
    known = [*named, *_SETTINGS, *_CALENDAR, *Observations.model_fields, *Orders.model_fields]
    if unknown := next((name for name in options if name not in known), None):
        close = get_close_matches(unknown, known, n=1)
        hint = f"Did you mean '{close[0]}'?" if close else f"The arguments are {', '.join(dict.fromkeys(known))}."
        raise InputError(f"There is no argument '{unknown}'. {hint}")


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
    """A temporary folder that outlives the block only if that ends well."""
    scratch = Path(mkdtemp()).resolve()
    try:
        yield scratch
    except BaseException as error:
        message = _reworded(str(error), scratch)
        shutil.rmtree(scratch)
        if isinstance(error, InputError):
            raise type(error)(message) from None
        raise


def _run(file: Path, folder: Path, scratch: Path, options: dict[str, Any]) -> Product:
    settings = {key: value for key in _SETTINGS if (value := options.pop(key, None)) not in (None, ())}
    proposal = propose_one_shot(file, folder, settings, **options)
    parse_config(proposal.settings, "the options")
    for note in proposal.notes:
        _log.info("%s", _reworded(note, scratch))
    product = start_over(proposal, folder)
    manifest = ingest(product, proposal.read).manifest
    for warning in manifest.warnings:
        _log.warning("%s", _reworded(warning, scratch))
    run_steps(Run(product, [last_complete(product.config, manifest)], progress=True, ingested=True))
    return product


def evaluate(
    frame: Any,
    *,
    id: str | Sequence[str] = (),
    time: str | None = None,
    value: str | Sequence[str] | None = None,
    horizon: int | None = None,
    frequency: str | None = None,
    policy: str | None = None,
    preset: str | None = None,
    methods: Any = (),
    exclude: str | Sequence[str] = (),
    quantiles: float | Sequence[float] = (),
    known: str | Sequence[str] = (),
    past: str | Sequence[str] = (),
    static: str | Sequence[str] = (),
    holidays: str | Sequence[str] = (),
    in_stock: str | Sequence[str] = (),
    plan: Any = None,
    totals: str | Sequence[str | Sequence[str]] = (),
    stock: Any = None,
    out: str | Path | None = None,
    **options: Any,
) -> Result:
    """Backtest, select and forecast every series of a Polars or pandas frame, a pandas series, or a file.

    Whatever is not given is inferred, and logged at INFO. `methods` adds estimators, classes, functions, registered
    names or dotted paths to the candidates, and `exclude` leaves built-in ones out. `quantiles` adds columns such as
    `q0.95` to the forecasts. With `out`, that folder gets the report and the other files of the `forecast` command, and
    keeps the fits for the next call.

    `known`, `past`, `static`, `holidays` and `in_stock` name covariates. `plan` is a frame or a file that holds some of
    them, or a list of such tables. `totals` names levels, such as `["state", "state,purpose"]`, and `stock` is a frame
    or a file.

    `options` takes `timezone`, `week_start`, the keys of a config's `observations` and `orders`, and sections such as
    `backtest` and `compute`.
    """
    _refuse_unknown(options)
    with _scratch() as scratch:
        file, week_start = _as_file(frame, scratch / _FILE)
        if week_start and options.get("week_start") is None:
            options["week_start"] = week_start
            _log.info("Weeks start on %s, as the frame's frequency says.", week_start.title())
        plans = [_as_file(each, scratch / f"plan{place or ''}.parquet")[0] for place, each in enumerate(_listed(plan))]
        options |= {
            "id": id,
            "time": time,
            "value": value,
            "horizon": horizon,
            "frequency": frequency,
            "policy": policy,
            "preset": preset,
            "methods": as_entries(_listed(methods), taken={BLEND, *MODELS}),
            "exclude": exclude,
            "quantiles": quantiles,
            "known": known,
            "past": past,
            "static": static,
            "holidays": holidays,
            "in_stock": in_stock,
            "plan": plans,
            "totals": totals,
            "stock": None if stock is None else _as_file(stock, scratch / _STOCK)[0],
        }
        product = _run(file, scratch / "out" if out is None else Path(out).expanduser(), scratch, options)
        if out is not None:
            write_outputs(Published(product))
            product = _Copied(product.config, product.root, shutil.copytree(product.store.where(""), scratch / "store"))
        result = Result(Published(product))
    weakref.finalize(result, shutil.rmtree, scratch, ignore_errors=True)
    return result


def forecast(frame: Any, **options: Any) -> pl.DataFrame:
    """The `forecasts` of `evaluate`, whose arguments it takes.

    Returns the id columns, then `time`, `forecast`, `lo_80`, `hi_80`, `method`, and a column for each of `quantiles`.
    """
    return evaluate(frame, **options).forecasts
