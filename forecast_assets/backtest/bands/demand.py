"""Quantiles of demand, from the errors that were known at a fold's origin and from nothing later.

A method's own quantiles are kept, and stretched if they have clearly covered too little or too much. They enter a
blend's band by the method's weight. A closed period has no band, and its errors count for nothing. Nor do those of a
series that has fallen silent, which sells either nothing or about as much as before.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from forecast_assets.backtest.bands.counts import counts
from forecast_assets.backtest.bands.spread import Errors, pooled
from forecast_assets.backtest.grid import is_sparse_class
from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.catalog import BLEND
from forecast_assets.methods.demand.rows import known, ratio

_SHAPING = ["series", "demand_class", "length", "noise", "level", "dispersion", "count_unit"]
_FEWEST_FOR_COUNTS = 4  # periods: a shorter history says nothing of its dispersion
_FEWEST_IN_A_SHUTDOWN = 3  # series
_MOST_CASES = 1_000_000  # of earlier folds. Beyond them, only some steps are read.
_LIKE_HISTORY = 0.7  # of the latest fold's
_CLEAR_MISS = 3.0  # standard errors of the coverage


def calibrated(earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str, levels: Sequence[float]) -> Array:
    """A method's quantiles, (cases, levels). They are NaN where it abstains."""
    series, grid = fold.series[_SHAPING], np.asarray(levels)
    chance, errors = _chance_of_sales(fold, method), _earlier_errors(earlier, method, fold)
    point = (fold.points[method] / chance).reshape(-1, fold.fold.horizon)
    quantiles = np.full((*point.shape, len(grid)), np.nan)
    for band, counted in ((pooled, False), (counts, True)):
        if (rows := (_is_counted(series) == counted) & (known(point) > 0)).any():
            like = errors.rows(_is_counted(errors.series) == counted)
            quantiles[rows] = band(series.filter(rows), point[rows], like, grid)
    found = quantiles.reshape(-1, len(grid))
    offsets = found - point.reshape(-1, 1)
    for name, weight in (fold.weights if method == BLEND else {method: np.ones(point.size)}).items():
        if name in fold.quantiles:
            own = (_stretched(earlier, fold, name, grid) - fold.points[name][:, None]) / chance[:, None]
            found = found + np.nan_to_num(weight[:, None] * (own - offsets))
    found[chance < 1] = _or_nothing(found[chance < 1], chance[chance < 1, None], grid)
    found[_is_shut(fold, method)] = 0
    return found


def around(quantiles: Array, point: Array, levels: Array) -> Array:
    """The 80% band and those outside it contain the forecast."""
    quantiles[:, levels <= 0.1] = np.minimum(quantiles[:, levels <= 0.1], point[:, None])
    quantiles[:, levels >= 0.9] = np.maximum(quantiles[:, levels >= 0.9], point[:, None])
    return quantiles


def _chance_of_sales(fold: FoldForecasts, method: str) -> Array:
    """By case. A method that expects more of a silent series than the blend does, such as a planner, is surer of it."""
    point = fold.points[method]
    surer = np.fmax(ratio(point, fold.points.get(BLEND, point)), 1)
    return np.asarray(np.minimum(fold.comeback().ravel() * surer, 1))


def _or_nothing(quantiles: Array, chance: Array, levels: Array) -> Array:
    """Of an amount that has these quantiles with this chance, and is otherwise 0."""
    within = 1 - (1 - levels) / chance
    nearest = np.interp(within, levels, np.arange(len(levels))).round().astype(int)
    return np.where(within > 0, np.maximum(np.take_along_axis(quantiles, nearest, axis=1), 0), 0)


def _is_counted(series: pl.DataFrame) -> Mask:
    return is_sparse_class(series) & (series["length"].to_numpy() >= _FEWEST_FOR_COUNTS)


def _is_shut(fold: FoldForecasts, method: str) -> Mask:
    """The blend is a mean of means, so it says exactly 0 only where nothing can be sold."""
    return np.asarray((fold.points[method] == 0) & (fold.points.get(BLEND, np.nan) == 0))


def _earlier_errors(earlier: Sequence[ScoredFold], method: str, now: FoldForecasts) -> Errors:
    """Not those from a far shorter history, which had yet to show its season, nor near a shift or a shutdown."""
    like, horizon = now.series[_SHAPING], now.fold.horizon
    folds = [fold for fold in earlier if method in fold.points]
    lengths = [fold.series["length"].to_numpy().max(initial=0) for fold in folds]
    folds = [fold for fold, length in zip(folds, lengths, strict=True) if length >= _LIKE_HISTORY * max(lengths)]
    steps = np.arange(horizon)[:: 1 + sum(len(fold.truth) for fold in folds) // _MOST_CASES]
    series, points, truths = [like.clear()], [np.empty((0, len(steps)))], [np.empty((0, len(steps)))]
    for fold in folds:
        reached, truth = steps[steps < fold.fold.horizon], np.where(_is_shut(fold, method), np.nan, fold.truth)
        is_silent = fold.comeback()[:, 0] < 1
        truth[((is_silent | _near_a_shift(fold, now))[:, None] | _shutdown(fold)).ravel()] = np.nan
        series.append(fold.series[_SHAPING])
        for found, values in ((points, fold.points[method]), (truths, truth)):
            values = values.reshape(-1, fold.fold.horizon)[:, reached]
            found.append(np.pad(values, ((0, 0), (0, len(steps) - len(reached))), constant_values=np.nan))
    errors = Errors(pl.concat(series), np.vstack(points), np.vstack(truths), steps)
    return errors.rows(known(errors.point - errors.truth) > 0)


def _shutdown(fold: ScoredFold) -> Mask:
    """The steps at which none of several dense series sold."""
    dense = fold.truth.reshape(-1, fold.fold.horizon)[~is_sparse_class(fold.series)]
    return np.asarray(((dense == 0).sum(axis=0) >= _FEWEST_IN_A_SHUTDOWN) & ~(dense > 0).any(axis=0))


def _near_a_shift(fold: FoldForecasts, now: FoldForecasts) -> Mask:
    """The series that were forecast before a shift in their level had shown, or soon after one."""
    later = now.series.filter(pl.col("settled") < now.fold.end - fold.fold.end)["series"]
    is_near = pl.col("series").is_in(later.implode()) | (pl.col("settled") < fold.fold.horizon)
    return fold.series.select(is_near).to_series().to_numpy()


def _stretched(earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str, levels: Array) -> Array:
    """A method's own quantiles, moved away from its point or toward it until its band would have covered its share."""
    low, high = np.abs(levels - 0.1).argmin(), np.abs(levels - 0.9).argmin()
    reaches, worth, wanted = [np.empty(0)], 0.0, levels[high] - levels[low]
    for each in (each for each in earlier if method in each.quantiles):
        error, offsets = (
            each.truth - each.points[method],
            each.quantiles[method][:, [low, high]] - each.points[method][:, None],
        )
        offset = np.where(error < 0, offsets[:, 0], offsets[:, 1])
        scored = error * offset > 0
        reaches.append(error[scored] / offset[scored])
        worth += np.count_nonzero(scored) ** (2 / 3)  # one fold's errors go together
    reach, own, point = np.concatenate(reaches), fold.quantiles[method], fold.points[method][:, None]
    if not len(reach) or abs(np.mean(reach <= 1) - wanted) <= _CLEAR_MISS * np.sqrt(wanted * (1 - wanted) / worth):
        return own
    return np.asarray(point + (own - point) * np.quantile(reach, wanted))
