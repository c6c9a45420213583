"""Running a model on series that its policy does not give it, because a person has pinned it there."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.designs.base import Fitter
from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.identity import fingerprint
from forecast_assets.methods.base import History, Mask, Method


def _among(series: pl.Series, history: History) -> Mask:
    return pl.Series(history.ids, dtype=pl.String).is_in(series.implode()).to_numpy()


def _lacking(forecasts: FoldForecasts, method: str) -> pl.Series:
    series, points = forecasts.series["series"], forecasts.points.get(method)
    return series if points is None else series.filter(np.isnan(points[:: forecasts.fold.horizon]))


def _filled(held: FoldForecasts, made: FoldForecasts, method: str) -> FoldForecasts:
    points, quantiles, effects = dict(held.points), dict(held.quantiles), dict(held.effects)
    if method in made.points:
        lacking = np.isnan(points.get(method, made.points[method] * np.nan))
        points[method] = np.where(lacking, made.points[method], points.get(method, np.nan))
        if method in made.quantiles:
            quantiles[method] = np.where(lacking[:, None], made.quantiles[method], quantiles.get(method, np.nan))
        effects |= {key: np.where(lacking, each, effects.get(key, 0.0)) for key, each in made.effects.items()}
    return replace(held, points=points, quantiles=quantiles, effects=effects)


def with_pinned_model(
    backtest: Backtest, model: Method, series: pl.Series, cache: Callable[[str], ForecastCache]
) -> Backtest:
    """A copy in which the model has also forecast these series, or all if one is null. Its bands need every fold."""
    lacking = _lacking(backtest.forecasts(backtest.plan[-1]), model.name)
    if not series.has_nulls():
        lacking = lacking.filter(lacking.is_in(series.implode()))
    # One that was run on every series has abstained.
    if lacking.is_empty() or (model.applies is None and model.name in backtest.methods):
        return backtest
    run = replace(model, applies=partial(_among, lacking) if model.scope == "series" else None)
    folds, wanted = Folds(None), []
    for held in map(backtest.forecasts, backtest.plan):
        folds.put(held)
        wanted += [held.fold] * _lacking(held, model.name).is_in(lacking.implode()).any()
    with Workers(backtest.config.compute) as workers:
        fitter = Fitter({model.name: run}, cache(fingerprint(lacking.to_list())), workers)
        for made in backtest.design.forecast(wanted, fitter, lambda *_: []):
            folds.put(_filled(backtest.forecasts(made.fold), made, model.name))
    methods = {**backtest.methods, model.name: model}
    return Backtest(backtest.design, methods, backtest.cutoff, backtest.plan, folds, backtest.part.shard)
