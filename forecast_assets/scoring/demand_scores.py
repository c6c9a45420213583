"""Scores per demand series, and the accuracy of a policy as a whole. All demand policies report through these.

An undefined score is NaN here and null in a table, never 0. Each step ahead counts equally, however many folds have
reached its truth, so the short leads of the latest folds do not flatter a score.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.core.tables import CANDIDATES, CHOICES, SERIES
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.profile import SPARSE_CLASSES
from forecast_assets.methods.demand.rows import Counts, blocks, ratio
from forecast_assets.policies.policy import Accuracy, Backtest, Decision

KEYS = ["series", "variable"]
NAIVE = "SeasonalNaive"
_SUMS = 7  # of `add_errors`
Names = NDArray[np.str_]


def series_of(fold: FoldForecasts) -> pl.DataFrame:
    """A row per series, with its profile."""
    return fold.series


def is_sparse(series: pl.DataFrame) -> Mask:
    return series["demand_class"].is_in(SPARSE_CLASSES).to_numpy()


class Grid:
    """A fold as (series, steps) arrays that follow the rows of `series`. Those that it lacks are NaN."""

    def __init__(self, fold: FoldForecasts, series: pl.DataFrame) -> None:
        self.fold = fold
        own, wanted = series_of(fold), series.select(KEYS)
        self._rows: Counts | None = None
        if not own.select(KEYS).equals(wanted):
            found = wanted.join(own.select(KEYS).with_row_index(), on=KEYS, how="left", maintain_order="left")
            self._rows = found["index"].cast(pl.Int64).fill_null(-1).to_numpy()
        self.shape = (series.height, fold.fold.horizon)
        self.scale, self.squared_scale = (
            self._align(own[name].to_numpy()[:, None]) for name in ("scale", "squared_scale")
        )
        self.sparse = self._align(is_sparse(own)[:, None].astype(float))[:, 0] == 1
        self.truth = self._steps(fold.truth if isinstance(fold, ScoredFold) else None)

    def point(self, method: str) -> Array:
        return self._steps(self.fold.points.get(method))

    def complete(self, method: str) -> Mask:
        return np.asarray(np.isfinite(self.point(method)).all(axis=1))

    def chosen(self, methods: Names) -> Array:
        """Each series' forecast by the method named for it."""
        point = np.full(self.shape, np.nan)
        for name in self.fold.points:
            if (rows := methods == name).any():
                point[rows] = self.point(name)[rows]
        return point

    def _steps(self, values: Array | None) -> Array:
        return np.full(self.shape, np.nan) if values is None else self._align(values.reshape(-1, self.shape[1]))

    def _align(self, values: Array) -> Array:
        if self._rows is None:
            return values
        return np.vstack([values, np.full((1, values.shape[1]), np.nan)])[self._rows]


@dataclass(frozen=True)
class Scores:
    """One value per series. The last three are sums, to be pooled over series."""

    n: Counts
    mase: Array
    rmsse: Array
    error: Array
    absolute: Array
    truth: Array

    @property
    def wape(self) -> Array:
        return ratio(self.absolute, self.truth)


def score(grids: Sequence[Grid], points: Sequence[Array], series: int) -> Scores:
    """The scores of one forecast per fold, on the cases that have both it and truth."""
    from forecast_assets.scoring.demand_sums import add_errors, over_steps

    steps, parts = max((grid.shape[1] for grid in grids), default=1), []
    for rows in blocks(series, _SUMS * steps):
        sums = np.zeros((_SUMS, len(range(series)[rows]), steps))
        for grid, point in zip(grids, points, strict=True):
            given = (grid.truth[rows], point[rows], grid.scale[rows, 0], grid.squared_scale[rows, 0])
            add_errors(sums, *map(np.ascontiguousarray, given))
        parts.append(over_steps(sums))
    n, *others = np.hstack(parts)
    return Scores(n.astype(np.int64), *others)


def method_scores(grids: Sequence[Grid], method: str, series: int) -> Scores:
    return score(grids, [grid.point(method) for grid in grids], series)


def candidates(series: pl.DataFrame, scores: Mapping[str, Scores]) -> pl.DataFrame:
    """CANDIDATES. Seasonal naive has a row for every series, null where it could not run."""
    return CANDIDATES.concat(
        series.select(KEYS)
        .with_columns(method=pl.lit(name), n=one.n, mase=one.mase, rmsse=one.rmsse, wape=one.wape)
        .filter((pl.col("n") > 0) | (name == NAIVE))
        .fill_nan(None)
        for name, one in scores.items()
    )


def accuracy(series: pl.DataFrame, grids: Sequence[Grid], points: Sequence[Array]) -> dict[str, Accuracy]:
    """The accuracy of a policy that forecast `points`, for all, dense and sparse series.

    Both it and seasonal naive are scored on their common cases. Only where a group has none is the policy scored alone.
    """
    naive_points = [grid.point(NAIVE) + 0 * point for grid, point in zip(grids, points, strict=True)]
    common_points = [point + 0 * naive for point, naive in zip(points, naive_points, strict=True)]
    naive, common = (score(grids, forecasts, series.height) for forecasts in (naive_points, common_points))
    sparse = is_sparse(series)
    result = {}
    for group, rows in {"all": np.ones_like(sparse), "dense": ~sparse, "sparse": sparse}.items():
        paired = naive.n[rows].any() or not rows.any()
        own, forecasts = (common, common_points) if paired else (score(grids, points, series.height), points)
        reached = [rows @ ~np.isnan(point - grid.truth) for grid, point in zip(grids, forecasts, strict=True)]
        result[group] = Accuracy(
            series=int(np.count_nonzero(own.n[rows])),
            folds=sum(bool(steps.any()) for steps in reached),
            steps=max((int(steps.sum()) for steps in reached), default=0),
            bias=_share(own.error[rows], own.truth[rows]),
            **_summary(own, rows),
            **{f"naive_{name}": value for name, value in _summary(naive, rows).items()},
        )
    return result


def _summary(scores: Scores, rows: Mask) -> dict[str, Any]:
    scaled = rows & ~np.isnan(scores.mase)
    return {
        "mase": float(scores.mase[scaled].mean()) if scaled.any() else None,
        "median_mase": float(np.median(scores.mase[scaled])) if scaled.any() else None,
        "rmsse": float(scores.rmsse[scaled].mean()) if scaled.any() else None,
        "wape": _share(scores.absolute[rows], scores.truth[rows]),
    }


def _share(part: Array, whole: Array) -> float | None:
    return float(part.sum() / whole.sum()) if whole.sum() > 0 else None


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
    picks = picks.with_columns(
        rule=pl.lit(rule),
        n=chosen.n,
        backtest_error=chosen.rmsse,
        retained=False,
        validated=validated,
        mase=policy.mase,
        wape=policy.wape,
    ).fill_nan(None)
    note = (
        pl.when(pl.Series(policy.n == 0))
        .then(pl.lit("The history is too short to score the policy."))
        .when(pl.col("mase").is_null())
        .then(pl.lit("MASE has no scale, because the history did not vary."))
        .when(pl.col("wape").is_null())
        .then(pl.lit("WAPE is undefined, because there was no demand in the backtest."))
    )
    unvalidated = int((~validated).sum())
    warning = (
        f"{unvalidated:,} of {picks.height:,} series have too little history for a backtest and are not validated."
    )
    return Decision(
        choices=CHOICES.conform(picks.drop("lead_bucket", strict=False)),
        series=SERIES.conform(picks.with_columns(score_note=note)),
        candidates=candidates(picks, scores),
        accuracy=accuracy(picks, grids, policy_points),
        warnings=(warning,) if unvalidated else (),
    )
