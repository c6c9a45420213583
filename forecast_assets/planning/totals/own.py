"""Forecasting totals in their own right, by the default blend, from what was known of their series at each origin."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from forecast_assets.backtest.backtest import Backtest, forecast_folds
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs.base import Fitter
from forecast_assets.backtest.designs.demand import DemandDesign
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.grid import Grid
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config.covariates import Covariates
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import SOURCES, TRUTH
from forecast_assets.methods.base import Array, Method
from forecast_assets.methods.demand.catalog import BLEND, GLOBAL
from forecast_assets.methods.registry import identities
from forecast_assets.panel.packed import Packed
from forecast_assets.panel.panel import Panel, Stored, VariablePanel
from forecast_assets.planning.trials import Trial
from forecast_assets.policies.catalog import policy_of

_SMOOTHING = "GlobalSmoothing"


def summed_history(matrix: csr_array, trial: Trial) -> Array:
    """A series that goes on stands in for an unknown value with its last one, so that a gap is no dip in the total."""
    values, known = trial.history, ~np.isnan(trial.history)
    periods = np.arange(values.shape[1])
    last = np.maximum.accumulate(known * periods, axis=1)
    goes_on = (periods <= last[:, -1:]) | (np.nan_to_num(trial.point) != 0).any(axis=1, keepdims=True)
    filled = np.nan_to_num(np.take_along_axis(values, last, axis=1)) * goes_on
    return np.where(matrix @ known.astype(np.float64) > 0, matrix @ filled, np.nan)


def _vintages(
    panel: VariablePanel, names: pl.Series, trials: Sequence[Trial], histories: Sequence[Array]
) -> pl.DataFrame:
    """Each value is known from the first origin that saw it."""
    parts, before = [], np.empty((len(names), 0))
    for trial, values in zip(trials, histories, strict=True):
        is_new = ~np.isnan(values)
        is_new[:, : before.shape[1]] &= values[:, : before.shape[1]] != before[:, : values.shape[1]]
        (row, column), before = np.nonzero(is_new), values
        periods = pl.lit(pl.Series(column + trial.fold.end - values.shape[1]))
        rows = pl.DataFrame({"series": names.gather(row), "value": values[row, column]})
        times = {"time": panel.config.calendar.start(periods), "known_at": pl.lit(trial.fold.origin, INSTANT)}
        parts.append(rows.with_columns(variable=pl.lit(panel.name), **times))
    return TRUTH.concat(parts).sort("series", "time", "known_at")


def _without_global(methods: Sequence[Method]) -> dict[str, Method]:
    """Totals are few and are sums of the same series, too little to learn shapes from. Smoothing gets its prior."""
    kept = {method.name: method for method in methods if method.name != GLOBAL}
    blend, priors = kept[BLEND], {group: dict(each) for group, each in kept[BLEND].params["priors"].items()}
    for prior in priors.values():
        if (freed := prior.pop(GLOBAL, 0)) and _SMOOTHING in prior:
            prior[_SMOOTHING] += freed
    needs = tuple(name for name in blend.needs if name != GLOBAL)
    return kept | {BLEND: replace(blend, params={**blend.params, "priors": priors}, needs=needs)}


def own_forecasts(
    panel: VariablePanel,
    trials: Sequence[Trial],
    cutoff: datetime,
    new_cache: Callable[[dict[str, str], str], ForecastCache],
    workers: Workers,
    names: pl.Series,
    histories: Sequence[Array],
) -> list[Array]:
    """For each trial, (totals, steps). Fits are stored as the series' are."""
    columns = {each.name for each in panel.covariates.columns}
    holidays = Covariates(holidays=tuple(code for code in panel.config.covariates.holidays if code not in columns))
    config = panel.config.model_copy(update={"policy": "blend", "overrides": (), "covariates": holidays})
    truth, policy = _vintages(panel, names, trials, histories), policy_of(config)
    if truth.is_empty():
        return [np.full((len(names), each.fold.horizon), np.nan) for each in trials]
    totals = Panel.of(
        config, partial(Stored, truth, none := SOURCES.empty(), None), None, Packed(truth), none, truth.clear()
    )
    design = DemandDesign(totals.variables[panel.name], cutoff, policy.recipe)
    methods = _without_global(policy.methods(config, panel.name))
    plan = [each.fold for each in trials if design.truth.span(each.fold.origin)]
    backtest = Backtest(design, methods, cutoff, plan, Folds(None))
    cache = new_cache(identities(methods), f"forecasts/totals/{fingerprint(panel.name)}")
    forecast_folds(backtest, Fitter(methods, cache, workers))
    keys = names.to_frame("series").with_columns(variable=pl.lit(panel.name))
    points = {fold: Grid(backtest.forecasts(fold), keys).point(BLEND) for fold in plan}
    return [points.get(each.fold, np.full((len(names), each.fold.horizon), np.nan)) for each in trials]
