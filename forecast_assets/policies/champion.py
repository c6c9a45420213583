"""Policy `champion`, the classic rule: each series is served by the method with its lowest backtest MASE.

The rule is kept as it is commonly used, faults included. Only the reported accuracy departs from custom: it is that of
choices made before their truth was known, since the winner's own score flatters it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.bands.classic import own_errors
from forecast_assets.backtest.designs.base import Recipe
from forecast_assets.backtest.designs.windows import from_the_end
from forecast_assets.backtest.grid import Grid, Names
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array, History, Mask, Method
from forecast_assets.methods.demand.catalog import MODELS, SPARSE_BATTERY
from forecast_assets.methods.demand.profile import is_dense, is_sparse
from forecast_assets.methods.demand.rows import lengths
from forecast_assets.policies.policy import Decision
from forecast_assets.policies.series import SeriesPolicy, decide, fallback, nested
from forecast_assets.scoring import demand_scores as scoring

_WITH_OWN_BAND = ("AutoTheta", "AutoETS", "AutoARIMA")
_IN_BOTH_BATTERIES = ("CrostonSBA", "HistoricAverage")


def _dense_with_a_season(history: History) -> Mask:
    return is_dense(history) & (lengths(history.values) >= history.seasons[0])


class ChampionPolicy(SeriesPolicy):
    recipe = Recipe(from_the_end, own_errors, reads_shapes=False)
    change_rule = "The method with the lowest mean MASE in the next backtest takes over."

    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        models = [
            MODELS[scoring.NAIVE],
            *(
                replace(MODELS[name], applies=None if name in _IN_BOTH_BATTERIES else is_sparse)
                for name in SPARSE_BATTERY
            ),
            *(replace(MODELS[name], applies=_dense_with_a_season, params={"bands": True}) for name in _WITH_OWN_BAND),
        ]
        return [model for model in models if model.name not in config.exclude]

    def choose(self, backtest: Backtest) -> Decision:
        series = backtest.folds[-1].series
        grids, target = [Grid(fold, series) for fold in backtest.folds[:-1]], Grid(backtest.folds[-1], series)
        scores = {name: scoring.method_scores(grids, name, series.height) for name in backtest.methods}
        methods, mase = _champions(backtest.methods, grids, target)
        tested = np.sum([one.n for one in scores.values()], axis=0) > 0
        scaled = np.asarray(~np.isnan([one.mase for one in scores.values()]).all(axis=0))
        own_band = np.zeros(series.height, dtype=bool)
        for name in target.fold.quantiles:
            own_band |= (methods == name) & _has_own_band(target.fold, name).reshape(target.shape).all(axis=1)
        picks = series.with_columns(method=methods, best=mase, tested=tested, scaled=scaled, own_band=own_band)
        served_then = nested(backtest, series, partial(_pick, backtest.methods), 1)
        if served_then:
            served_then[0][:] = np.nan  # nothing precedes the first fold, so it has no champion to judge
        return decide(_explained(picks), "champion", grids, scores, served_then)


def _has_own_band(fold: FoldForecasts, method: str) -> Mask:
    return np.asarray(np.isfinite(fold.quantiles[method]).all(axis=1))


def _pick(methods: Mapping[str, Method], earlier: Sequence[Grid], target: Grid) -> Names:
    return _champions(methods, earlier, target)[0]


def _champions(methods: Mapping[str, Method], earlier: Sequence[Grid], target: Grid) -> tuple[Names, Array]:
    """Each series' method and its mean MASE, which is infinite for a fallback."""
    names = sorted(methods, key=lambda name: (methods[name].cost, name))
    ran = np.array([[grid.complete(name) for grid in earlier] for name in names], dtype=bool)
    ran = ran.reshape(len(names), len(earlier), target.shape[0])
    servable = np.array([target.complete(name) for name in names])
    # A series is judged on the folds that its battery ran on, so that all its candidates face the same cases. Those
    # from before it was old enough for some members, or from when it was of another class, are left out.
    members = (ran & servable[:, None]).sum(axis=0)
    judged = (members == members.max(axis=0, initial=0)) & (members > 0)
    mase = np.full(servable.shape, np.inf)
    for row, name in enumerate(names):
        points = [np.where(rows[:, None], grid.point(name), np.nan) for grid, rows in zip(earlier, judged, strict=True)]
        error = scoring.score(earlier, points, target.shape[0]).mase
        eligible = servable[row] & (ran[row] | ~judged).all(axis=0) & ~np.isnan(error)
        mase[row, eligible] = error[eligible].round(12)
    best = mase.min(axis=0)
    return np.where(np.isfinite(best), np.array(names)[mase.argmin(axis=0)], fallback(target)), best


def _explained(picks: pl.DataFrame) -> pl.DataFrame:
    why_not = (
        pl.when(pl.col("best").is_finite())
        .then(None)
        .when(~pl.col("tested"))
        .then(pl.lit("The history is too short for a backtest."))
        .when(~pl.col("scaled"))
        .then(pl.lit("The history did not vary, so methods cannot be ranked by MASE."))
        .otherwise(pl.lit("No method gave finite forecasts in both the backtest and the final fit."))
    )
    return picks.with_columns(
        fallback_reason=why_not,
        reason=pl.coalesce(
            pl.format("{} {} is served as a fallback.", why_not, "method"),
            pl.format("{} had the lowest backtest error (MASE {}).", "method", pl.col("best").round(2)),
        ),
        band=pl.when("own_band")
        .then(pl.lit("the model's own"))
        .when("tested")
        .then(pl.lit("backtest errors"))
        .otherwise(pl.lit("in-sample errors")),
    )
