"""Policy `chain` on a partition's folds: one champion for the dense series of a variable, and one for the sparse.

The contests are handed the search and select layers alone. The sealed test is scored after they end, so the accuracy
that is reported is that of a choice which never saw it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.designs.base import Recipe
from forecast_assets.backtest.designs.layers import SEARCH, SELECT, TEST, plan_windows, shortest_history
from forecast_assets.backtest.grid import KEYS, Grid, is_sparse_class
from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.chain import CALIBRATED_FOLDS
from forecast_assets.core.tables import CHOICES
from forecast_assets.methods.base import Array, Mask, Method
from forecast_assets.methods.chain.catalog import chain_combiners, chain_models
from forecast_assets.methods.chain.fixed_blend import fixed_blend
from forecast_assets.methods.demand.catalog import BLEND
from forecast_assets.policies.chain import log
from forecast_assets.policies.chain.contest import Contest, run_contest
from forecast_assets.policies.chain.layers import Layer, score_layer
from forecast_assets.policies.policy import Decision
from forecast_assets.policies.series import SeriesPolicy, decide, fallback
from forecast_assets.scoring import demand_scores as scoring


@dataclass(frozen=True)
class _Group:
    """The series that share a champion."""

    variable: str
    sparse: bool
    series: pl.Series
    contest: Contest

    @property
    def labels(self) -> dict[str, str]:
        return {"variable": self.variable, "group": "sparse" if self.sparse else "dense"}


class ChainPolicy(SeriesPolicy):
    recipe = Recipe(plan_windows, reads_shapes=False)
    change_rule = (
        "A more complex family takes over once it passes the acceptance rule on the select origins. "
        "`export NAME chain_decisions` lists every challenge."
    )

    def methods(self, config: ProductConfig, variable: str = "", *, quantile_sources: bool = False) -> list[Method]:
        *models, blend = fixed_blend(config)
        models += [model for model in chain_models(config.preset) if model.params.get("base") not in config.exclude]
        running = {model.name for model in models} - set(config.exclude)
        return [*(each for each in (*models, *chain_combiners(running)) if each.name not in config.exclude), blend]

    def choose(self, backtest: Backtest) -> Decision:
        config, served = backtest.config, backtest.folds[-1]
        search, select, test = (
            [fold for fold in backtest.folds[:-1] if fold.fold.layer == layer] for layer in (SEARCH, SELECT, TEST)
        )
        series = served.series
        shortest = shortest_history(config, int(series["length"].to_numpy().max(initial=0)))
        groups = list(_contests(config, backtest.methods, search, select, shortest))
        picks = _picks(config, groups, served, series, shortest)

        open_grids, sealed = ([Grid(fold, series) for fold in folds] for folds in (search + select, test))
        scores = {name: scoring.method_scores(open_grids + sealed, name, series.height) for name in backtest.methods}
        served_then = [_forecast_at(config, groups, fold, series, shortest) for fold in test]
        decision = decide(picks, "chain", sealed, scores, served_then)
        return replace(
            decision,
            choices=_with_backtest_error(decision.choices, open_grids),
            tables=_tables(config, groups, search + select),
            warnings=(*_warnings(config, select), *decision.warnings),
        )


def _contests(
    config: ProductConfig,
    methods: Mapping[str, Method],
    search: Sequence[ScoredFold],
    select: Sequence[ScoredFold],
    shortest: int,
) -> Iterator[_Group]:
    """A unit belongs to the group that its series was in at its origin, which is where its methods were run."""
    if not (search and select):
        return
    for sparse in (False, True):
        entrants = [[_entrants(fold, sparse, shortest) for fold in folds] for folds in (search, select)]
        everyone = pl.concat([*entrants[0], *entrants[1]]).unique().sort(KEYS)
        for (variable,), series in everyone.group_by("variable", maintain_order=True):
            early, late = (_layer(methods, folds, series, sparse, shortest) for folds in (search, select))
            if contest := run_contest(methods, early, late, config.chain.thresholds):
                yield _Group(variable, sparse, series["series"], contest)


def _entrants(fold: FoldForecasts, sparse: bool, shortest: int) -> pl.DataFrame:
    series = fold.series
    return series.filter(is_sparse_class(series) == sparse, pl.col("length") >= shortest).select(KEYS)


def _layer(
    methods: Mapping[str, Method], folds: Sequence[ScoredFold], series: pl.DataFrame, sparse: bool, shortest: int
) -> Layer:
    """Sparse series are scored on squared error, because absolute error rewards a forecast of all zeros."""
    grids = [Grid(fold, series) for fold in folds]
    entered = np.column_stack([_among(series, _entrants(fold, sparse, shortest)) for fold in folds])
    points = {name: np.stack([grid.point(name) for grid in grids], axis=1) for name in methods}
    truth = np.stack([grid.truth for grid in grids], axis=1)
    scale = np.hstack([grid.squared_scale if sparse else grid.scale for grid in grids])
    return score_layer(methods, points, truth, np.where(entered, scale, np.nan), "rmsse" if sparse else "mase")


def _among(series: pl.DataFrame, others: pl.DataFrame) -> Mask:
    found = series.select(KEYS).join(others.with_columns(found=True), on=KEYS, how="left", maintain_order="left")
    return found["found"].is_not_null().to_numpy()


def _picks(
    config: ProductConfig, groups: Sequence[_Group], fold: FoldForecasts, series: pl.DataFrame, shortest: int
) -> pl.DataFrame:
    """Each series' method at a fold, and why: its group's champion, or else a fallback under its own name."""
    grid = Grid(fold, series)
    methods = fallback(grid, BLEND).astype(object)
    if groups:
        methods[grid.complete(BLEND)] = BLEND
    reasons = np.full(series.height, None, dtype=object)
    obstacles = np.full(series.height, "The history is too short for the chain's layers.", dtype=object)
    mature = _among(series, fold.series.filter(pl.col("length") >= shortest).select(KEYS))
    if groups:
        obstacles[mature] = "No series of its kind could be scored on both layers."
    for group in groups:
        champion = group.contest.champion
        rows = mature & (series["variable"] == group.variable).to_numpy() & (grid.sparse == group.sparse)
        obstacles[rows] = f"The champion, {champion}, gave no forecast for this series."
        rows &= grid.complete(champion)
        methods[rows], obstacles[rows] = champion, None
        reasons[rows] = log.explain_champion(group.contest, config.chain.thresholds)
    columns = {"method": methods, "reason": reasons, "fallback_reason": obstacles}
    picks = series.with_columns(pl.Series(name, values.tolist(), pl.String) for name, values in columns.items())
    reason = pl.coalesce("reason", pl.format("{} {} is served as the fallback.", "fallback_reason", "method"))
    return picks.with_columns(
        reason=pl.lit("Exploratory: " if config.chain.profile == "exploratory" else "") + reason,
        band=pl.when(pl.Series(grid.sparse))
        .then(pl.lit("negative binomial" if groups else "in-sample negative binomial"))
        .otherwise(pl.lit("pooled backtest errors" if groups else "in-sample errors")),
    )


def _forecast_at(
    config: ProductConfig, groups: Sequence[_Group], fold: FoldForecasts, series: pl.DataFrame, shortest: int
) -> Array:
    methods = _picks(config, groups, fold, series, shortest)["method"]
    return Grid(fold, series).chosen(methods.to_numpy().astype(str))


def _with_backtest_error(choices: pl.DataFrame, grids: Sequence[Grid]) -> pl.DataFrame:
    """From the search and select layers, so that nothing in a choice depends on the sealed test."""
    methods = choices["method"].to_numpy().astype(str)
    scores = scoring.score(grids, [grid.chosen(methods) for grid in grids], choices.height)
    return CHOICES.conform(choices.with_columns(n=scores.n, backtest_error=scores.rmsse).fill_nan(None))


def _tables(config: ProductConfig, groups: Sequence[_Group], folds: Sequence[ScoredFold]) -> dict[str, pl.DataFrame]:
    origins = [fold.fold.origin for fold in folds]
    decisions = log.CHAIN_DECISIONS.of(
        row | group.labels | {"profile": config.chain.profile}
        for group in groups
        for row in log.decision_rows(group.contest, config.chain.thresholds)
    )
    units = log.CHAIN_UNITS.concat(
        log.unit_rows(group.contest, group.series, origins).with_columns(
            pl.lit(label).alias(name) for name, label in group.labels.items()
        )
        for group in groups
    )
    return {log.CHAIN_DECISIONS.name: decisions, log.CHAIN_UNITS.name: units}


def _warnings(config: ProductConfig, select: Sequence[ScoredFold]) -> Iterator[str]:
    chain = config.chain
    if not select:
        yield "The history is too short for the chain's layers, so every series gets a fallback."
        return
    if len(select) != CALIBRATED_FOLDS or len(select) < chain.origins:
        room = f", as {chain.origins} do not fit the history" if len(select) < chain.origins else ""
        yield f"Origins a layer: {len(select)}{room}. The chain is calibrated for {CALIBRATED_FOLDS}."
    if (steps := select[0].fold.horizon) < config.horizon:
        yield f"To fit the history, the chain compares and tests {steps} of the {config.horizon} steps that are served."
    if chain.thresholds.min_variability is None:
        yield "Profile quickstart does not check that a hybrid's correction varies. Set chain.min_variability to do so."
    if chain.profile == "exploratory":
        yield "These results are exploratory, and no basis for a claim that one method is better."
