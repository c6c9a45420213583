"""Step `forecasts`: audit for leakage, then forecast and store every fold. A failed audit stores no forecast."""

import polars as pl

from forecast_assets.backtest.audit import Audit, audit
from forecast_assets.backtest.backtest import forecast_folds
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config import BAND
from forecast_assets.core.errors import LeakageError, MissingStepError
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
    """Every variable while any method is new; after that they take turns. A failed audit is always made again."""
    if (earlier := stored_audit(evaluations, each.plan.evaluation)) and not earlier.faults:
        return
    backtests = [backtest for backtest in each.backtests.values() if backtest.plan]
    if each.plan.audited and backtests:
        backtests = [backtests[each.partition.index % len(backtests)]]
    found = audit(backtests, each.lineup.panel.stored)
    evaluations.store.put_record(evaluations.audit_key(each.plan.evaluation), found)
    if found.faults:
        name = f"{each.lineup.config.name} {each.partition.key}"
        raise LeakageError(f"{name}: {'; '.join(found.faults)}. Nothing was published.")


def forecast(run: Run) -> Figures:
    lineup, evaluations = open_lineup(run), Evaluations(run.product.store)
    for each in planned(lineup, run.partitions):
        _audit(each, evaluations)
    with Workers(run.product.config.compute, progress=run.progress) as workers:
        # The last partition has the most folds, and fitting them together keeps every core busy.
        for each in planned(lineup, run.partitions[::-1]):
            fitters = {backtest: lineup.fitter(backtest, workers) for backtest in each.backtests.values()}
            for backtest, fitter in fitters.items():
                forecast_folds(backtest, fitter)
            yield each.partition, {"fits": sum(fitter.fits for fitter in fitters.values())}


def forecast_rows(product: Product, evaluation: str) -> pl.DataFrame:
    method, levels, tables = product.config.default_method, product.config.quantiles, []
    for plan in stored_folds(Evaluations(product.store), evaluation).values():
        newest = Folds(product.store).get(plan[-1])
        if method in newest.points:
            rows = newest.columns(*CASE, *LEAD).with_columns(method=pl.lit(method), forecast=newest.points[method])
            if (band := newest.bands.get(method)) is not None:
                rows = rows.with_columns(lo_80=band[:, levels.index(BAND[0])], hi_80=band[:, levels.index(BAND[1])])
            tables.append(rows.fill_nan(None))
    return FOLD_FORECASTS.concat(tables)
