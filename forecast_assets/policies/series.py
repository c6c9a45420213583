"""What the policies that choose a method for each demand series have in common."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.grid import Grid, Names
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import CHOICES, KEY, SERIES
from forecast_assets.methods.base import Array
from forecast_assets.policies.demotions import replaced
from forecast_assets.policies.policy import FIGURES, Ballot, Decision, Election, Policy, Tables
from forecast_assets.scoring.demand_scores import Scores, baseline_among, candidates, score, tallies


class SeriesPolicy(Policy):
    def elect(self, ballot: Ballot) -> Election:
        choices = ballot.tables("choices")
        if ballot.demotions:
            choices, figures = _with_class(choices, ballot.tables), self.figures(ballot.tables)
            for each in ballot.demotions:
                choices = replaced(choices, each.matches & (pl.col("method") == each.method), each, figures)
        return Election(CHOICES.conform(choices))

    def figures(self, tables: Tables) -> pl.DataFrame:
        scored = tables("candidates").filter(pl.col("n") > 0)
        return scored.with_columns(lead_bucket=pl.lit(None, pl.String), backtest_error="rmsse").select(FIGURES)

    def watched_groups(self, config: ProductConfig) -> list[str]:
        return ["variable", "demand_class"]


def _with_class(rows: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    return rows.join(tables("series").select(*KEY, "demand_class"), on=list(KEY))


def fallback(target: Grid, *preferred: str) -> Names:
    """What is served with no evidence: the mean, or SBA for a sparse series; failing that, any method that ran."""
    usual = np.where(target.sparse, "CrostonSBA", "HistoricAverage")
    methods = usual
    for name in reversed([*preferred, *target.fold.points]):
        methods = np.where(target.complete(name), name, methods)
    return np.where(np.isfinite(target.chosen(usual)).all(axis=1), usual, methods)


def nested(
    backtest: Backtest, series: pl.DataFrame, pick: Callable[[Sequence[Grid], Grid], Names], needs: int
) -> list[Array]:
    """What a policy would have forecast at each backtest fold, choosing from the truth known at that fold's origin.

    `pick` gets the earlier folds and the one to forecast. With fewer than `needs` earlier folds, it gets none.
    """
    points = []
    for position, fold in enumerate(backtest.folds[:-1]):
        earlier = backtest.folds[:position] if position >= needs else ()
        grid = Grid(fold, series)
        points.append(
            grid.chosen(pick([Grid(backtest.as_known(one, fold.fold.origin), series) for one in earlier], grid))
        )
    return points


def decide(
    picks: pl.DataFrame, rule: str, grids: Sequence[Grid], scores: Mapping[str, Scores], policy_points: Sequence[Array]
) -> Decision:
    """The decision for `picks`: the served fold's series with their method, reason, fallback_reason and band."""
    methods = picks["method"].to_numpy().astype(str)
    chosen = score(grids, [grid.chosen(methods) for grid in grids], picks.height)
    policy = score(grids, policy_points, picks.height)
    validated = np.sum([one.n for one in scores.values()], axis=0) > 0
    sums = {"actual": policy.truth, "error": policy.error, "absolute_error": policy.absolute}
    picks = picks.with_columns(
        rule=pl.lit(rule),
        n=chosen.n,
        backtest_error=chosen.rmsse,
        retained=False,
        validated=validated,
        mase=policy.mase,
        wape=policy.wape,
        **{name: np.where(policy.n > 0, each, np.nan) for name, each in sums.items()},
    ).fill_nan(None)
    note = (
        pl.when(pl.Series(policy.n == 0))
        .then(pl.lit("The history is too short to score the policy."))
        .when(pl.col("mase").is_null())
        .then(pl.lit("MASE has no scale, because the history did not vary."))
        .when(pl.col("wape").is_null())
        .then(pl.lit("WAPE is undefined, because there was no demand in the backtest."))
    )
    rivals = candidates(picks, scores)
    overall, compared = tallies(picks, grids, policy_points, baseline_among(rivals))
    return Decision(
        choices=CHOICES.conform(picks.drop("lead_bucket", strict=False)),
        series=SERIES.conform(picks.with_columns(*compared, score_note=note)),
        candidates=rivals,
        tallies=overall,
    )
