"""Policy `blend`: combine by default, and let a series deviate only on strong evidence.

Choosing the best of many methods on a few folds mostly chooses luck. So a series leaves the blend only for a method
that wins every fold by a wide margin, and the accuracy reported is that of choices made before their truth was known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.grid import Grid, Names, is_sparse_class
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.threads import in_threads
from forecast_assets.methods.base import Array, History, Mask, Method
from forecast_assets.methods.demand.blend import GLOBAL, LEVELS, SPARSE_BATTERY, STATISTICAL, STRUCTURAL, mature_length
from forecast_assets.methods.demand.catalog import BLEND, MODELS
from forecast_assets.methods.demand.profile import is_dense, is_sparse
from forecast_assets.methods.demand.rows import lengths, ratio
from forecast_assets.policies.near_misses import NEAR_MISSES, near_misses
from forecast_assets.policies.policy import Decision
from forecast_assets.policies.series import SeriesPolicy, decide, fallback, nested
from forecast_assets.scoring import demand_scores as scoring

FEWEST_FOLDS = 4
LEAST_GAIN = 0.2
# Among the blend's many members one often wins by luck: at any lower bar, the series that left were forecast worse.
LEAST_GAIN_OF_A_MEMBER = 0.9
MOST_BIAS = 0.25  # of the total truth

# On finer data the structural model would read too few seasons, and carry a passing drift over too many steps.
_STRUCTURAL_FREQUENCIES = ("month", "quarter", "year")
_STATISTICAL = {
    "fast": ("AdjustedTheta",),
    "standard": ("AdjustedTheta", "DynamicOptimizedTheta", "AutoCES"),
    "thorough": STATISTICAL,
}
_GLOBAL = {
    "fast": {"rows": 120_000, "trees": 60, "networks": 2},
    "standard": {},
    "thorough": {"rows": 600_000, "trees": 300, "networks": 8},
}


def _dense_and_mature(history: History) -> Mask:
    return is_dense(history) & (lengths(history.values) >= mature_length(history.seasons[0]))


class BlendPolicy(SeriesPolicy):
    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        structural = (STRUCTURAL,) if config.frequency in _STRUCTURAL_FREQUENCIES else ()
        models = [
            MODELS[scoring.NAIVE],
            *(replace(MODELS[name], applies=None if name in LEVELS else is_sparse) for name in SPARSE_BATTERY),
            *(replace(MODELS[name], applies=_dense_and_mature) for name in (*_STATISTICAL[config.preset], *structural)),
            replace(MODELS[GLOBAL], applies=is_dense, params=_GLOBAL[config.preset]),
        ]
        models = [model for model in models if model.name not in config.exclude]
        return [*models, replace(BLEND, needs=tuple(model.name for model in models))]

    def choose(self, backtest: Backtest) -> Decision:
        return _decision(backtest, backtest.methods)


def blend_everywhere(backtest: Backtest) -> Decision:
    return _decision(backtest, {BLEND.name: backtest.methods[BLEND.name]})


def _decision(backtest: Backtest, rivals: Mapping[str, Method]) -> Decision:
    series = backtest.folds[-1].series
    *grids, target = (Grid(fold, series) for fold in backtest.folds)
    each = in_threads(lambda name: scoring.method_scores(grids, name, series.height), backtest.methods)
    scores = dict(zip(backtest.methods, each, strict=True))
    methods, gains = _departures(rivals, grids, target)
    tested = np.sum([one.n for one in scores.values()], axis=0) > 0
    if not grids:
        methods = fallback(target, BLEND.name)
    picks = _explained(series.with_columns(method=methods, gain=gains, tested=tested))
    decision = decide(picks, "blend", grids, scores, nested(backtest, series, partial(_pick, rivals), FEWEST_FOLDS))
    bars = {name: _least_gain(rivals, name) for name in rivals if name != BLEND.name}
    missed = near_misses(picks, grids, target, scores, bars)
    return replace(decision, tables={**decision.tables, NEAR_MISSES.name: missed})


def _least_gain(methods: Mapping[str, Method], name: str) -> float:
    return LEAST_GAIN_OF_A_MEMBER if name in methods[BLEND.name].needs else LEAST_GAIN


def _pick(methods: Mapping[str, Method], earlier: Sequence[Grid], target: Grid) -> Names:
    return _departures(methods, earlier, target)[0]


def _departures(methods: Mapping[str, Method], earlier: Sequence[Grid], target: Grid) -> tuple[Names, Array]:
    """Each series' method, and its median gain over the blend."""
    names = [BLEND.name, *sorted(set(methods) - {BLEND.name}, key=lambda name: (methods[name].cost, name))]
    gains = np.zeros((len(names), target.shape[0]))
    if len(earlier) >= FEWEST_FOLDS:
        blend_losses = _losses(earlier, BLEND.name)

        def earned(name: str) -> Array:
            point, gain = target.point(name), _steady_gain(earlier, name, blend_losses)
            servable = np.isfinite(point).all(axis=1) & (point != 0).any(axis=1)
            return np.where(servable & (gain >= _least_gain(methods, name)), gain, 0)

        gains = np.array([gains[0], *in_threads(earned, names[1:])])
    return np.array(names)[gains.argmax(axis=0)], gains.max(axis=0)


def _losses(grids: Sequence[Grid], method: str) -> Array:
    """Squared error per series and fold; NaN with no truth or a missing forecast. A fold's scale cancels in a gain."""
    from forecast_assets.scoring.demand_sums import squared_errors

    return np.array([squared_errors(*map(np.ascontiguousarray, (grid.truth, grid.point(method)))) for grid in grids]).T


def _steady_gain(grids: Sequence[Grid], method: str, blend_losses: Array) -> Array:
    """A method's median gain where it wins enough folds, loses none and is not badly biased, and otherwise 0."""
    gains = 1 - ratio(_losses(grids, method), blend_losses)
    counted = ~np.isnan(blend_losses)
    rows = np.flatnonzero(((gains > 0) | ~counted).all(axis=1) & (counted.sum(axis=1) >= FEWEST_FOLDS))
    steady = np.zeros(len(gains))
    if len(rows):
        truth = np.hstack([grid.truth[rows] for grid in grids])
        error = np.hstack([grid.point(method)[rows] for grid in grids]) - truth
        unbiased = np.abs(np.nansum(error, axis=1)) < MOST_BIAS * np.nansum(np.abs(truth), axis=1)
        steady[rows] = np.where(unbiased, np.nanmedian(gains[rows], axis=1), 0)
    return steady


def _explained(picks: pl.DataFrame) -> pl.DataFrame:
    sparse, tested = pl.lit(pl.Series(is_sparse_class(picks))), pl.col("tested")
    percent = (100 * pl.col("gain")).round().cast(pl.Int64)
    return picks.with_columns(
        reason=pl.when(pl.col("gain") > 0)
        .then(
            pl.format("{} beat the blend in every backtest, typically with {}% less squared error.", "method", percent)
        )
        .when(~tested)
        .then(pl.format("The history is too short for a backtest, so {} is served without validation.", "method"))
        .when(sparse)
        .then(pl.lit("Demand is sparse, so this is the median of several methods. None alone proved clearly better."))
        .otherwise(pl.lit("This is an average of several methods. None alone proved clearly better.")),
        fallback_reason=pl.when(~tested).then(pl.lit("The history is too short for a backtest.")),
        band=pl.when(sparse)
        .then(pl.when(tested.any()).then(pl.lit("negative binomial")).otherwise(pl.lit("in-sample negative binomial")))
        .when(tested.any())
        .then(pl.lit("pooled backtest errors"))
        .otherwise(pl.lit("in-sample errors")),
    )
