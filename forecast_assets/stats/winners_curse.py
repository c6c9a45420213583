"""How far the lowest of several mean losses flatters the method that has it.

Both estimates are shifts to add to that method's loss. Both use the long-run covariance of the means, because short
bootstrap blocks understate it when errors are autocorrelated.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from forecast_assets.stats.arrays import ROUNDING, Array
from forecast_assets.stats.confidence_set import first_identical
from forecast_assets.stats.variance import centre, degrees_of_freedom, weighted_cosines

_DRAWS = 2000
_SEED = 0
_MIN_ROUNDS = 8
_GRID = np.linspace(-1, 1, 801)[1:-1]


@dataclass(frozen=True)
class Curse:
    winner: int
    standard_error: float  # of the winner's mean
    bootstrap: float  # min mean − E*[min mean]
    hybrid: float  # to the median-unbiased value of Andrews, Kitagawa and McCloskey (2024)
    upper: float  # to their upper confidence bound

    @property
    def near_tie(self) -> bool:
        return abs(self.hybrid - self.bootstrap) > self.standard_error


def _covariance_factor(losses: Array, overlap: int) -> Array:
    """F, such that F Fᵀ is the covariance of the means.

    What all methods share is weighted apart from the rest, or unequal weights would leak it into their differences.
    """
    centred = centre(losses)
    shared = centred.mean(axis=0)
    factor = weighted_cosines(shared, overlap) + weighted_cosines(centred - shared, overlap)
    return factor / np.sqrt(factor.shape[1] * losses.shape[1])


def _winning_range(means: Array, covariance: Array, winner: int) -> tuple[float, float]:
    """How far the winner's mean could move, in standard errors, and still win with all else held fixed."""
    variance = covariance[winner, winner]
    closing, lead = 1 - covariance[winner] / variance, (means - means[winner]) / np.sqrt(variance)
    down, up = closing < -ROUNDING, closing > ROUNDING
    return (lead[down] / closing[down]).max(initial=-np.inf), (lead[up] / closing[up]).min(initial=np.inf)


def _hybrid_shift(low: float, high: float, band: float, probability: float) -> float:
    """The true mean, in standard errors from the observed one, at which the truncated CDF there is `probability`."""
    shifts = band * _GRID
    floor, ceiling = ndtr(np.maximum(low - shifts, -band)), ndtr(np.minimum(high - shifts, band))
    cumulative = (ndtr(-shifts) - floor) / np.maximum(ceiling - floor, np.finfo(float).tiny)
    return float(np.interp(-probability, -cumulative, shifts))


def winners_curse(losses: Array, overlap: int = 1, alpha: float = 0.1) -> Curse | None:
    """For losses shaped (methods, rounds) on common cases. None with too few rounds, or nothing to choose between."""
    rounds = losses.shape[1]
    if rounds < _MIN_ROUNDS or degrees_of_freedom(rounds, overlap) < 1:
        return None
    distinct = np.unique(first_identical(losses))
    if distinct.size < 2:
        return None
    means, factor = losses[distinct].mean(axis=1), _covariance_factor(losses[distinct], overlap)
    winner, errors = int(np.argmin(means)), np.linalg.norm(factor, axis=1)
    error = float(errors[winner])
    if error <= ROUNDING * abs(means[winner]):
        return Curse(int(distinct[winner]), 0.0, 0.0, 0.0, 0.0)
    half = factor @ np.random.default_rng(_SEED).standard_normal((factor.shape[1], _DRAWS // 2))
    noise = np.concatenate((half, -half), axis=1)  # antithetic, so that a clear winner's shift is exactly zero
    beta = alpha / 10
    band = float(np.quantile((np.abs(noise[errors > 0]) / errors[errors > 0, None]).max(axis=0), 1 - beta))
    low, high = _winning_range(means, factor @ factor.T, winner)
    return Curse(
        winner=int(distinct[winner]),
        standard_error=error,
        bootstrap=max(0.0, float(means[winner] - (means[:, None] + noise).min(axis=0).mean())),
        hybrid=error * _hybrid_shift(low, high, band, 0.5),
        upper=error * _hybrid_shift(low, high, band, (alpha - beta) / (1 - beta)),
    )
