"""Scores of forecasts against truth; lower is better. An undefined score is NaN or None, never 0.

Truth comes first throughout. Quantiles are shaped (cases, levels), with the levels ascending.
"""

from collections.abc import Sequence

import numpy as np

from forecast_assets.core.tables import PIT_BINS
from forecast_assets.stats.arrays import Array

Levels = Sequence[float] | Array


def _ratio(numerator: float, denominator: float) -> float | None:
    return float(numerator / denominator) if denominator > 0 and np.isfinite(numerator) else None


def mae(truth: Array, forecast: Array) -> float | None:
    return _ratio(np.abs(forecast - truth).sum(), truth.size)


def rmse(truth: Array, forecast: Array) -> float | None:
    return _ratio(float(np.linalg.norm(forecast - truth)), np.sqrt(truth.size))


def bias(truth: Array, forecast: Array) -> float | None:
    """The mean of forecast − truth."""
    return _ratio((forecast - truth).sum(), truth.size)


def wape(truth: Array, forecast: Array) -> float | None:
    return _ratio(np.abs(forecast - truth).sum(), np.abs(truth).sum())


def mase(truth: Array, forecast: Array, history: Array, *, season: int = 1) -> float | None:
    """MAE over that of the seasonal naive forecast in the history (Hyndman and Koehler, 2006)."""
    error, scale = mae(truth, forecast), mae(history[season:], history[:-season])
    return None if error is None or scale is None else _ratio(error, scale)


def rmsse(truth: Array, forecast: Array, history: Array, *, season: int = 1) -> float | None:
    error, scale = rmse(truth, forecast), rmse(history[season:], history[:-season])
    return None if error is None or scale is None else _ratio(error, scale)


def pinball(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """The loss of each quantile, (cases, levels).

    It equals scoringrules' quantile score. No run imports that library, which takes seconds where Numba is installed.
    """
    return ((truth[:, None] < quantiles) - np.asarray(levels)) * (quantiles - truth[:, None])


def crps(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """Twice the mean pinball loss. On a symmetric grid with the median, this is the weighted interval score."""
    return 2 * pinball(truth, quantiles, levels).mean(axis=1)


def crps_weighted(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """2 Σ wᵢ pinballᵢ, where wᵢ spans the midpoints to the neighbouring levels, closed at 0 and 1."""
    return 2 * (pinball(truth, quantiles, levels) * np.diff(_midpoints(levels))).sum(axis=1)


def crps_ensemble(truth: Array, quantiles: Array) -> Array:
    """The CRPS with the quantiles as equally likely members. It rewards too narrow a spread: never rank on it."""
    # The quantile decomposition equals the energy form, without its (cases, members, members) array.
    members = quantiles.shape[1]
    return crps(truth, np.sort(quantiles), (np.arange(members) + 0.5) / members)


def interval_score(truth: Array, lower: Array, upper: Array, alpha: float) -> Array:
    """The width of a central 1 − alpha interval, plus 2/alpha times the distance by which it misses."""
    import scoringrules

    return scoringrules.interval_score(truth, lower, upper, alpha, backend="numpy").reshape(truth.shape)


def brier(truth: Array, probability: Array) -> Array:
    """The squared error of a probability.

    scoringrules refuses a whole array for one value outside [0, 1], which would let one source stop all scoring.
    """
    return np.square(probability - truth)


def _midpoints(levels: Levels) -> Array:
    grid = np.asarray(levels, dtype=float)
    return np.concatenate(([0.0], (grid[:-1] + grid[1:]) / 2, [1.0]))


def pit_histogram(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """Each case's mass over the PIT bins, (cases, bins); NaN for a case with anything missing.

    Quantiles only bracket the PIT, so the mass is spread evenly over the bracket, as in the non-randomised PIT of
    Czado, Gneiting and Held (2009). Between two quantiles the bracket is their levels. A value that quantiles share
    with the truth or with each other is an atom, such as zero rain, which reaches halfway to the next levels.
    """
    count = quantiles.shape[1]
    below = (quantiles < truth[:, None]).sum(axis=1)
    up_to = (quantiles <= truth[:, None]).sum(axis=1)
    tied = up_to > below
    repeats = np.zeros((truth.size, count + 3), dtype=bool)  # column i + 1: quantile i equals quantile i − 1
    repeats[:, 2:-2] = quantiles[:, 1:] == quantiles[:, :-1]
    cases = np.arange(truth.size)
    atom_below, atom_above = repeats[cases, below], repeats[cases, up_to + 2]

    grid, midpoints = np.concatenate(([0.0], levels, [1.0])), _midpoints(levels)
    # Between two atoms, each takes a third of the gap, so that the bracket keeps a width.
    share = np.where(atom_below & atom_above, 1 / 3, 1 / 2) * np.diff(grid)[below]
    low = np.where(tied, midpoints[below], grid[below] + atom_below * share)
    high = np.where(tied, midpoints[up_to], grid[up_to + 1] - atom_above * share)

    cumulative = np.clip((np.linspace(0, 1, PIT_BINS + 1) - low[:, None]) / (high - low)[:, None], 0, 1)
    mass = np.diff(cumulative, axis=1)
    mass[np.isnan(truth) | np.isnan(quantiles).any(axis=1)] = np.nan
    return mass
