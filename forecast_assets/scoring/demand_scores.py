"""Scores per demand series, and the accuracy of a policy as a whole. All demand policies report through these.

An undefined score is NaN here and null in a table, never 0. Each step ahead counts equally, however many folds have
reached its truth, so the short leads of the latest folds do not flatter a score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.backtest.grid import KEYS, Grid, is_sparse_class
from forecast_assets.core.tables import CANDIDATES
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, blocks
from forecast_assets.scoring.demand_sums import add_errors, over_steps
from forecast_assets.scoring.metrics import METRICS, RELATIVE_BIAS, Metric

NAIVE, AVERAGE = "SeasonalNaive", "HistoricAverage"
_SUMS = ("n", "n_scaled", "scaled_absolute", "scaled_squared", "error", "absolute", "truth")  # of `add_errors`


@dataclass(frozen=True)
class Scores:
    """One value per series. The last three are sums, to be pooled over series."""

    n: Counts
    mase: Array
    rmsse: Array
    wape: Array
    error: Array
    absolute: Array
    truth: Array

    def rows(self, which: Mask) -> "Scores":
        return Scores(*(column[which] for column in vars(self).values()))

    @classmethod
    def joined(cls, parts: Sequence["Scores"]) -> "Scores":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def pooled(self, metric: Metric) -> float | None:
        value = float(metric.of({name: getattr(self, name).sum() for name in (metric.total, metric.per)}))
        return None if np.isnan(value) else value


@dataclass(frozen=True)
class Accuracy:
    """The out-of-sample error of a policy as a whole, beside the baseline's on the same cases. None is undefined."""

    series: int = 0
    folds: int = 0
    steps: int = 0  # how many of the served steps were backtested
    mase: float | None = None  # the mean over series
    median_mase: float | None = None
    rmsse: float | None = None
    wape: float | None = None
    bias: float | None = None  # total forecast over total truth, minus 1
    naive_mase: float | None = None
    naive_median_mase: float | None = None
    naive_rmsse: float | None = None
    naive_wape: float | None = None
    baseline: str = NAIVE  # whose figures the naive ones are


def score(grids: Sequence[Grid], points: Sequence[Array], series: int) -> Scores:
    """The scores of one forecast per fold, on the cases that have both it and truth."""
    steps, parts = max((grid.shape[1] for grid in grids), default=1), []
    for rows in blocks(series, len(_SUMS) * steps):
        sums = np.zeros((len(_SUMS), len(range(series)[rows]), steps))
        for grid, point in zip(grids, points, strict=True):
            given = (grid.truth[rows], point[rows], grid.scale[rows, 0], grid.squared_scale[rows, 0])
            add_errors(sums, *map(np.ascontiguousarray, given))
        parts.append(over_steps(sums))
    totals = dict(zip(_SUMS, np.hstack(parts), strict=True))
    mase, rmsse, wape = (METRICS[name].of(totals) for name in ("mase", "rmsse", "wape"))
    return Scores(totals["n"].astype(np.int64), mase, rmsse, wape, totals["error"], totals["absolute"], totals["truth"])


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


def baseline_among(candidates: pl.DataFrame) -> str:
    """Seasonal naive; or, where no history is long enough for it, the average of the history."""
    scored = candidates.select("method", "mase").drop_nulls()["method"]
    return AVERAGE if (scored == AVERAGE).any() and not (scored == NAIVE).any() else NAIVE


@dataclass(frozen=True)
class Tally:
    """A policy's and the baseline's scores on one group of a shard's series."""

    own: Scores
    naive: Scores
    reached: Sequence[int]  # in each fold, the steps that were scored
    baseline: str


def tallies(
    series: pl.DataFrame, grids: Sequence[Grid], points: Sequence[Array], baseline: str
) -> tuple[dict[str, Tally], pl.DataFrame]:
    """Of a policy that forecast `points`, for all, dense and sparse series, and each series' part in them.

    Both it and the baseline are scored on their common cases. Only where a group has none is the policy scored alone.
    """
    naive_points = [grid.point(baseline) + 0 * point for grid, point in zip(grids, points, strict=True)]
    common_points = [point + 0 * naive for point, naive in zip(points, naive_points, strict=True)]
    naive, common = (score(grids, forecasts, series.height) for forecasts in (naive_points, common_points))
    sparse = is_sparse_class(series)
    result = {}
    for group, rows in {"all": np.ones_like(sparse), "dense": ~sparse, "sparse": sparse}.items():
        paired = naive.n[rows].any() or not rows.any()
        own, forecasts = (common, common_points) if paired else (score(grids, points, series.height), points)
        reached = [rows @ ~np.isnan(point - grid.truth) for grid, point in zip(grids, forecasts, strict=True)]
        result[group] = Tally(own.rows(rows), naive.rows(rows), [int(steps.sum()) for steps in reached], baseline)
    sides = {"compared": common, "baseline": naive}
    parts = {f"{side}_{name}": getattr(scores, name) for side, scores in sides.items() for name in ("mase", "rmsse")}
    return result, pl.DataFrame(parts).fill_nan(None).with_columns(baseline_method=pl.lit(baseline))


def accuracy(shards: Sequence[Mapping[str, Tally]]) -> dict[str, Accuracy]:
    """For each group, of all shards together."""
    found = {}
    for group in shards[0]:
        each = [shard[group] for shard in shards]
        each = [tally for tally in each if tally.naive.n.any()] or each
        each = [tally for tally in each if tally.baseline == NAIVE] or each
        own, naive = Scores.joined([tally.own for tally in each]), Scores.joined([tally.naive for tally in each])
        found[group] = Accuracy(
            series=int(np.count_nonzero(own.n)),
            folds=max(sum(map(bool, tally.reached)) for tally in each),
            steps=max((steps for tally in each for steps in tally.reached), default=0),
            bias=own.pooled(RELATIVE_BIAS),
            baseline=each[0].baseline,
            **_summary(own),
            **{f"naive_{name}": value for name, value in _summary(naive).items()},
        )
    return found


def _summary(scores: Scores) -> dict[str, Any]:
    scaled = ~np.isnan(scores.mase)
    return {
        "mase": float(scores.mase[scaled].mean()) if scaled.any() else None,
        "median_mase": float(np.median(scores.mase[scaled])) if scaled.any() else None,
        "rmsse": float(scores.rmsse[scaled].mean()) if scaled.any() else None,
        "wape": scores.pooled(METRICS["wape"]),
    }
