"""Demand backtests built straight from an array, for testing policies apart from the engine."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl

from forecast_assets.backtest.designs.demand import DemandDesign
from forecast_assets.backtest.records import Fold, ScoredFold
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Cases, History, Training
from forecast_assets.methods.demand.profile import profile

END = 2016 * 12  # January 2016, on a monthly calendar


def config_for(**keys):
    return ProductConfig.model_validate({"name": "p", "frequency": "month", "observations": {"path": "x.csv"}} | keys)


def history_of(values, seasons=(12,), frequency="month", **keys):
    return History(np.atleast_2d(np.asarray(values, dtype=float)), keys.pop("end", END), seasons, frequency, **keys)


def backtest_of(policy, config, values, extra=(), members=()):
    """`extra` pairs further methods with functions of a fold's truth, its other points and its number.

    `members` does the same for those that the policy's combiners are told of.
    """
    calendar, first = config.calendar, END - values.shape[1]
    methods = policy.joined(
        config, {each.name: each for each in [*(each for each, _ in members), *policy.methods(config)]}
    )
    folds = []

    def as_known(fold, time):
        last_lead = calendar.index_at(time) - calendar.index_at(fold.fold.origin)
        return replace(fold, truth=np.where(fold.cases["lead"].to_numpy() <= last_lead, fold.truth, np.nan))

    for number, window in enumerate(policy.recipe.windows(config, first, END, ())):
        past, steps = values[:, : window.end - first], window.horizon
        live = np.flatnonzero(~np.isnan(past).all(axis=1))
        history = History(
            past[live], window.end, calendar.seasons, config.frequency, config.quantiles, window.served, past.shape[1]
        )
        cases = profile(history).with_columns(series=pl.Series([f"s{row}" for row in live]), variable=pl.lit("v"))
        cases = cases[np.repeat(np.arange(len(live)), steps)].with_columns(
            lead=np.tile(np.arange(1, steps + 1), len(live)), lead_bucket=pl.lit("M")
        )
        origin = calendar.start_at(window.end)
        cases = cases.with_columns(issue_time=origin, valid_time=window.end + pl.col("lead"))
        truth = np.pad(values[live, past.shape[1] :], ((0, 0), (0, steps)), constant_values=np.nan)[:, :steps].ravel()
        points, quantiles = _forecasts(methods.values(), history, steps)
        points |= {method.name: make(truth, points, number) for method, make in members}
        weights, training = {}, _training([as_known(fold, origin) for fold in folds], cases, points, origin, calendar)
        for method in (method for method in methods.values() if method.scope == "combiner"):
            combiner = method.create()
            combiner.fit(training)
            forecast = combiner.predict(Cases(cases, members=dict(points)))
            points[method.name], weights = forecast.point, forecast.weights
        points |= {method.name: make(truth, points, number) for method, make in extra}
        fold = Fold(origin, origin, steps, window.served, layer=window.layer, end=window.end)
        folds.append(ScoredFold(fold, cases, points, quantiles, weights=weights, truth=truth))

    methods = {**methods, **{method.name: method for method, _ in extra}}
    return SimpleNamespace(config=config, methods=methods, folds=folds, as_known=as_known)


def _training(earlier, cases, names, origin, calendar):
    truth = np.concatenate([[], *(fold.truth for fold in earlier)])
    points = {name: np.concatenate([[], *(f.points.get(name, f.truth * np.nan) for f in earlier)]) for name in names}
    past, known = Cases(pl.concat([cases.clear(), *(fold.cases for fold in earlier)]), members=points), ~np.isnan(truth)
    return Training(origin, past.rows(known), truth[known], pl.DataFrame(), calendar, (), "squared")


def bands(policy, config, earlier, fold, method):
    return DemandDesign.bands(SimpleNamespace(config=config, recipe=policy.recipe), earlier, fold, method)


def _forecasts(methods, history, steps):
    points, quantiles = {}, {}
    for method in (method for method in methods if method.scope in ("series", "panel")):
        rows = method.applies(history) if method.applies else np.ones(len(history.values), dtype=bool)
        if rows.any():
            forecast, at = method.create().forecast(history.rows(rows), steps), np.repeat(rows, steps)
            points[method.name] = np.full(len(at), np.nan)
            points[method.name][at] = forecast.point.clip(0).ravel()
            if forecast.quantiles is not None:
                quantiles[method.name] = np.full((len(at), len(history.levels)), np.nan)
                quantiles[method.name][at] = forecast.quantiles.reshape(at.sum(), -1)
    return points, quantiles


def served(policy, backtest, decision):
    """The served points, (series, steps), and their quantiles."""
    *earlier, last = backtest.folds
    methods = np.repeat(decision.choices["method"].to_numpy(), last.fold.horizon)
    point, quantiles = np.empty(len(methods)), np.empty((len(methods), len(backtest.config.quantiles)))
    for name in set(methods):
        point[methods == name] = last.points[name][methods == name]
        quantiles[methods == name] = bands(policy, backtest.config, earlier, last, name)[methods == name]
    return point.reshape(-1, last.fold.horizon), quantiles.reshape(-1, last.fold.horizon, quantiles.shape[1])
