"""Step `forecasts`: audit for leakage, then forecast and store every fold. A failed audit stores no forecast."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from forecast_assets.backtest.audit import Audit, audit
from forecast_assets.backtest.backtest import Backtest, forecast_folds
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs.base import Fitter
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config import BAND
from forecast_assets.core.errors import LeakageError, MissingStepError
from forecast_assets.core.shards import WHOLE
from forecast_assets.core.tables import CASE, LEAD, METHOD, Table
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.pipeline.steps.fold_plan import Planned, open_lineup, planned, stored_folds
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.store.project import Product

FOLD_FORECASTS = Table(
    "fold_forecasts",
    "The default method's forecasts in the newest fold. The stored folds have a column for every other method too.",
    {
        **CASE,
        **LEAD,
        **METHOD,
        "forecast": (pl.Float64, "The point forecast."),
        "lo_80": (pl.Float64, "The lower end of the 80% band."),
        "hi_80": (pl.Float64, "Its upper end."),
    },
)


def stored_audit(evaluations: Evaluations, evaluation: str) -> Audit | None:
    store, key = evaluations.store, evaluations.audit_key(evaluation)
    return store.record(key, Audit) if store.exists(key) else None


def passed_audit(evaluations: Evaluations, evaluation: str) -> Audit:
    if (found := stored_audit(evaluations, evaluation)) is None or found.faults:
        raise MissingStepError("forecasts")
    return found


def _audit(each: Planned, evaluations: Evaluations) -> None:
    """Every variable while any method is new; then they take turns, as shards do. A failed audit is made again."""
    if (earlier := stored_audit(evaluations, each.plan.evaluation)) and not earlier.faults:
        return
    shards, turn = sorted({part.shard for part in each.folds}) or [WHOLE], each.partition.index
    shard = shards[turn // max(len(each.plan.variables), 1) % len(shards)]
    parts = [part for part in each.folds if part.shard == shard]
    if each.plan.audited and parts:
        parts = [parts[turn % len(parts)]]
    found = audit([each.backtest(part) for part in parts], each.lineup.panels.of(shard).stored)
    evaluations.store.put_record(evaluations.audit_key(each.plan.evaluation), found)
    if found.faults:
        name = f"{each.lineup.config.name} {each.partition.key}"
        raise LeakageError(f"{name}: {'; '.join(found.faults)}. Nothing was published.")


def _forecast_apart(backtest: Backtest) -> tuple[list[FoldForecasts], int]:
    """A worker's task: the folds that a shard lacks, and the fits that they took."""
    missing = backtest.missing()
    forecast_folds(backtest, fitter := Fitter(backtest.methods, ForecastCache(), Workers()))
    return [backtest.stored.get(fold) for fold in missing], fitter.fits


def _forecast(each: Planned, workers: Workers) -> Iterator[int]:
    """The fits of each backtest."""
    folds = Folds(each.lineup.product.store)
    backtests = each.backtests("Forecasting", lambda fold: not folds.has(fold))
    if len(each.shards) > 1 and (each.lineup.config.compute.dask or workers.count > 1):
        for _, (made, fits) in workers.map_large(partial(_forecast_apart, backtest) for backtest in backtests):
            for forecasts in made:
                folds.put(forecasts)
            yield fits
    else:
        for backtest in backtests:
            forecast_folds(backtest, fitter := each.lineup.fitter(backtest, workers))
            yield fitter.fits


def forecast(run: Run) -> Figures:
    lineup, evaluations = open_lineup(run), Evaluations(run.product.store)
    for each in planned(lineup, run.partitions):
        _audit(each, evaluations)
    is_whole = lineup.panels.shards(run.partitions[-1].cutoff) == [WHOLE]  # or else the shards show the progress
    with Workers(run.product.config.compute, progress=run.progress and is_whole) as workers:
        # The last partition has the most folds, and fitting them together keeps every core busy.
        for each in planned(lineup, run.partitions[::-1]):
            yield each.partition, {"fits": sum(_forecast(each, workers))}


def forecast_rows(product: Product, evaluation: str) -> pl.DataFrame:
    """Of the last shard."""
    method, levels, tables = product.config.default_method, product.config.quantiles, []
    folds = stored_folds(Evaluations(product.store), evaluation)
    for plan in (plan for part, plan in folds.items() if part.shard == max(each.shard for each in folds)):
        newest = Folds(product.store).get(plan[-1])
        if method in newest.points:
            rows = newest.columns(*CASE, *LEAD).with_columns(method=pl.lit(method), forecast=newest.points[method])
            if (band := newest.bands.get(method)) is not None:
                rows = rows.with_columns(lo_80=band[:, levels.index(BAND[0])], hi_80=band[:, levels.index(BAND[1])])
            tables.append(rows.fill_nan(None))
    return FOLD_FORECASTS.concat(tables)
