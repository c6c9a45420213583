"""The customary band of policy `champion`: symmetric, from each series' own absolute errors over all steps."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from forecast_assets.backtest.grid import Grid
from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import known


def own_errors(earlier: Sequence[ScoredFold], fold: FoldForecasts, method: str, levels: Sequence[float]) -> Array:
    grid, point = np.asarray(levels), fold.points[method].reshape(-1, fold.fold.horizon)
    pasts = [Grid(each, fold.series) for each in earlier]
    errors = np.hstack([np.full((len(point), 1), np.nan), *(np.abs(each.point(method) - each.truth) for each in pasts)])
    offsets = np.sign(grid - 0.5) * _row_quantiles(errors, np.abs(2 * grid - 1))
    quantiles = point[:, :, None] + offsets[:, None, :]
    untested = known(errors) == 0
    quantiles[untested] = _in_sample(fold.series["noise"].to_numpy()[untested, None], point[untested], grid)
    found, own = quantiles.reshape(-1, len(grid)), fold.quantiles.get(method)
    return found if own is None else np.where(np.isfinite(own).all(axis=1, keepdims=True), own, found)


def _in_sample(noise: Array, point: Array, levels: Array) -> Array:
    """Normal quantiles, as wide as the naive forecast's errors within the history, or else as a count's."""
    spread = np.where(np.isnan(noise), np.sqrt(np.abs(point)), noise) * np.sqrt(np.pi / 2)
    spread = spread * np.arange(1, point.shape[1] + 1, dtype=np.float64) ** 0.25
    return np.asarray(point[:, :, None] + spread[:, :, None] * ndtri(levels))


def _row_quantiles(values: Array, levels: Array) -> Array:
    """As `np.nanquantile` along rows, which loops over them in Python."""
    ordered, position = np.sort(values, axis=1), np.maximum(known(values) - 1, 0)[:, None] * levels
    below, above = (np.take_along_axis(ordered, edge(position).astype(int), axis=1) for edge in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (position % 1))
