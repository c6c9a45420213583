"""Policy `blend`: combine by default, and let a series deviate only on strong evidence.

Choosing the best of many methods on a few folds mostly chooses luck. So a series leaves the blend only for a method
that wins every fold by a wide margin.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.designs.cases import feeds_combiners
from forecast_assets.backtest.grid import Grid, Names, is_sparse_class
from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array, Method
from forecast_assets.methods.demand.catalog import BLEND
from forecast_assets.methods.demand.members import blend_and_members
from forecast_assets.methods.demand.rows import ratio
from forecast_assets.methods.pretrained import head_starts
from forecast_assets.policies.near_misses import NEAR_MISSES, near_misses, periods_sold
from forecast_assets.policies.policy import Decision
from forecast_assets.policies.series import SeriesPolicy, decide, fallback
from forecast_assets.scoring import demand_scores as scoring
from forecast_assets.scoring.demand_sums import squared_errors

FEWEST_FOLDS = 4
FEWEST_SALES = 4  # periods with a sale in those folds: a few zeros and a sale are often matched by luck
LEAST_GAIN = 0.2
# Among the blend's many members one often wins by luck: at any lower bar, the series that left were forecast worse.
LEAST_GAIN_OF_A_MEMBER = 0.9
LEAST_GAIN_OF_THE_REFERENCE = 0.75
MOST_BIAS = 0.25  # of the total truth
_ALIKE = 0.5  # the share of their weights that two blends have in common
_NAMED_MEMBERS = 3


class BlendPolicy(SeriesPolicy):
    scores_past_choices = False
    change_rule = (
        "A series leaves the blend only for a method that wins every one of at least four backtests, typically by 20% "
        "or more (75% for SeasonalNaive, 90% for another built-in), and is not badly biased. Any method can also earn "
        "weight in the blend."
    )

    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        return blend_and_members(config)

    def joined(self, config: ProductConfig, methods: Mapping[str, Method]) -> Mapping[str, Method]:
        """Every model can earn weight, and so can a source that is not there only to compete."""
        sources = (name for name, each in methods.items() if each.scope == "source" and feeds_combiners(config, name))
        models = (name for name, each in methods.items() if each.scope in ("series", "panel"))
        params = methods[BLEND].params
        if starts := head_starts(methods.values(), config.calendar):
            params = {**params, "head_starts": starts}
        return {**methods, BLEND: replace(methods[BLEND], needs=(*sources, *models), params=params)}

    def choose(self, backtest: Backtest) -> Decision:
        return _decision(backtest, backtest.methods)


def blend_everywhere(backtest: Backtest) -> Decision:
    return _decision(backtest, {BLEND: backtest.methods[BLEND]})


def _decision(backtest: Backtest, rivals: Mapping[str, Method]) -> Decision:
    series = backtest.folds[-1].series
    *grids, target = (Grid(fold, series) for fold in backtest.folds)
    scores = {name: scoring.method_scores(grids, name, series.height) for name in backtest.methods}
    methods, gains = _departures(rivals, grids, target)
    tested = np.sum([one.n for one in scores.values()], axis=0) > 0
    if not (whole := target.complete(BLEND)).all():
        methods = np.where(whole | (gains > 0), methods, fallback(target))
    picks = _explained(series.with_columns(method=methods, gain=gains, tested=tested, mix=_mix(target.weights)))
    decision = decide(picks, "blend", grids, scores, _as_served(grids, target, methods))
    bars = {name: _least_gain(rivals, name) for name in rivals if name != BLEND}
    missed = near_misses(picks, grids, target, scores, bars)
    return replace(decision, tables={**decision.tables, NEAR_MISSES.name: missed})


def _least_gain(methods: Mapping[str, Method], name: str) -> float:
    if name == scoring.NAIVE:
        return LEAST_GAIN_OF_THE_REFERENCE
    params = methods[BLEND].params
    is_built_in = any(name in each for each in (params.get("references", ()), *params.get("priors", {}).values()))
    return LEAST_GAIN_OF_A_MEMBER if is_built_in else LEAST_GAIN


def _as_served(grids: Sequence[Grid], target: Grid, methods: Names) -> list[Array]:
    """Each fold's forecasts by the methods now served. The blend's weights in a fold come from the folds before it.

    Where those have since moved far, the earlier blend was another forecast, and is left out if a later one is alike.
    """
    none = np.zeros(target.shape[0])
    common = [
        sum((np.minimum(each, grid.weights.get(name, 0)) for name, each in target.weights.items()), none)
        for grid in grids
    ]
    alike = np.array(common).reshape(len(grids), len(none)) >= _ALIKE
    counted = alike | ~alike.any(axis=0) | (methods != BLEND)
    return [np.where(rows[:, None], grid.chosen(methods), np.nan) for grid, rows in zip(grids, counted, strict=True)]


def _mix(weights: Mapping[str, Array]) -> pl.Series | pl.Expr:
    """Each series' heaviest members in words."""
    if not weights:
        return pl.lit("several methods")
    names, table = list(weights), pl.DataFrame({name: np.round(100 * each) for name, each in weights.items()})

    def words(percents: tuple[float, ...]) -> str:
        heaviest = sorted((place for place, each in enumerate(percents) if each), key=lambda place: -percents[place])
        named = ", ".join(f"{names[place]} {percents[place]:.0f}%" for place in heaviest[:_NAMED_MEMBERS])
        return named + " and others" * (len(heaviest) > _NAMED_MEMBERS)

    distinct = table.unique()
    distinct = distinct.with_columns(pl.Series("", [words(row) for row in distinct.rows()]))
    return table.join(distinct, on=names, how="left", maintain_order="left")[""]


def _departures(methods: Mapping[str, Method], earlier: Sequence[Grid], target: Grid) -> tuple[Names, Array]:
    """Each series' method, and its median gain over the blend."""
    names = [BLEND, *sorted(set(methods) - {BLEND}, key=lambda name: (methods[name].cost, name))]
    gains = np.zeros((len(names), target.shape[0]))
    if len(earlier) >= FEWEST_FOLDS:
        blend_losses = _losses(earlier, BLEND)

        def earned(name: str) -> Array:
            point, gain = target.point(name), _steady_gain(earlier, name, blend_losses)
            servable = np.isfinite(point).all(axis=1) & (point != 0).any(axis=1)
            return np.where(servable & (gain >= _least_gain(methods, name)), gain, 0)

        gains = np.array([gains[0], *map(earned, names[1:])])
    return np.array(names)[gains.argmax(axis=0)], gains.max(axis=0)


def _losses(grids: Sequence[Grid], method: str) -> Array:
    """Squared error per series and fold; NaN with no truth or a missing forecast. A fold's scale cancels in a gain."""
    return np.array([squared_errors(*map(np.ascontiguousarray, (grid.truth, grid.point(method)))) for grid in grids]).T


def _steady_gain(grids: Sequence[Grid], method: str, blend_losses: Array) -> Array:
    """A method's median gain where it wins enough folds, loses none, met enough sales and is not badly biased."""
    gains = 1 - ratio(_losses(grids, method), blend_losses)
    counted = ~np.isnan(blend_losses)
    rows = np.flatnonzero(((gains > 0) | ~counted).all(axis=1) & (counted.sum(axis=1) >= FEWEST_FOLDS))
    steady = np.zeros(len(gains))
    if len(rows):
        truth = np.hstack([grid.truth[rows] for grid in grids])
        error = np.hstack([grid.point(method)[rows] for grid in grids]) - truth
        unbiased = np.abs(np.nansum(error, axis=1)) < MOST_BIAS * np.nansum(np.abs(truth), axis=1)
        steady[rows] = np.where(
            unbiased & (periods_sold(grids, rows) >= FEWEST_SALES), np.nanmedian(gains[rows], axis=1), 0
        )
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
        .otherwise(pl.format("This is an average, weighted by the backtest: {}.", "mix")),
        fallback_reason=pl.when(~tested).then(pl.lit("The history is too short for a backtest.")),
        band=pl.when(sparse)
        .then(pl.when(tested.any()).then(pl.lit("negative binomial")).otherwise(pl.lit("in-sample negative binomial")))
        .when(tested.any())
        .then(pl.lit("pooled backtest errors"))
        .otherwise(pl.lit("in-sample errors")),
    )
