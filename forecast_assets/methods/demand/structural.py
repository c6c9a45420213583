"""A Bayesian average of structural time series models, each a Gaussian process on the changes of a series.

A candidate is one mix of noise, a wandering level, a passing swing, a passing slope, a drift, a season and the
trading-day cycle. The candidates are fixed and nothing is optimised: each is weighted by its likelihood, so a short
series gets a cautious average where a search would commit to one shape. A forecast depends on its series alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.lattice import partial_correlations, predicted
from forecast_assets.methods.demand.per_series import PerSeries
from forecast_assets.methods.learners.network import Floats

_CANDIDATES = 512
_AVERAGED = 64  # the likeliest candidates, which hold nearly all of the weight
_CHANGES = 120  # the latest ones, which are all that is read
_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31)  # their roots spread the candidates evenly, one per setting
# The number of each weekday in a month repeats at these cycles a month, whatever the dates. With each, its power.
_TRADING_DAYS = {0.348125: 1.0, 0.43146: 0.25, 0.30375: 0.1}


@dataclass(frozen=True)
class _Structural:
    season: int
    mean: bool  # whether to add back what the roots leave out of small or skewed demand

    def forecast(self, y: Array, h: int) -> dict[str, Array]:
        y = y[-_CHANGES - 1 :]
        if y.min() < 0:
            return {"mean": self._continued(y, h)[0]}
        offset = 0.1 * y.mean()  # roots tame swings that grow with the level, and cannot explode as logarithms do
        roots, variance = self._continued(np.sqrt(y + offset), h)
        return {"mean": roots.clip(0) ** 2 + self.mean * variance - offset}

    def _continued(self, series: Array, steps: int) -> tuple[Array, float]:
        """The forecasts, and the variance of the noise, which the square of a mean lacks."""
        changes = np.diff(series)
        count, scale = len(changes), np.abs(changes).max(initial=0)
        if scale == 0:
            return np.full(steps, series[-1]), 0.0
        correlations, variances, determinants, noise = _candidates(self.season, _CHANGES + steps)
        surprises, ahead = np.split(predicted(changes / scale, correlations, steps), [count])
        squares = (surprises**2 / variances[:count]).sum(axis=0, dtype=np.float64)
        evidence = -(determinants[count - 1] + count * np.log(squares)) / 2
        weights = np.exp(evidence - evidence.max())
        weights[np.argsort(-evidence, kind="stable")[_AVERAGED:]] = 0
        weights /= weights.sum()
        return series[-1] + scale * (ahead @ weights).cumsum(), float(weights @ (squares * noise) * scale**2 / count)


def structural(mean: bool = False) -> PerSeries:
    return PerSeries(partial(_Structural, mean=mean))


@lru_cache(maxsize=8)
def _candidates(season: int, count: int) -> tuple[Floats, Floats, Array, Array]:
    """By length: partial correlations, the variances of surprises and log determinants. Then the noise's part."""
    covariances = _covariances(season, count)
    correlations, variances = partial_correlations(covariances)
    return correlations, variances.astype(np.float32), np.log(variances).cumsum(axis=0), -covariances[:, 1].clip(max=0)


def _covariances(season: int, count: int) -> Array:
    """The autocovariances of each candidate's changes at the first `count` lags. Only their proportions matter."""
    draws = iter((np.sqrt(_PRIMES)[:, None] * np.arange(1, _CANDIDATES + 1) % 1)[:, :, None])
    lags, span = np.arange(count), max(season, 4)

    def between(low: float, high: float, chance: float = 1) -> Array:
        """A setting per candidate: evenly spread in its logarithm, or zero where the component is left out."""
        draw = next(draws) / chance
        return np.where(draw < 1, low * (high / low) ** draw, 0)

    def differenced(kernel: Callable[[Array], Array]) -> Array:
        around = kernel(np.abs(np.arange(-1.0, count + 1)))
        return -np.diff(around, 2)

    total = between(0.05, 1.5) ** 2 * differenced(lambda lag: 1.0 * (lag == 0))  # noise
    total += between(0.01, 1) ** 2 * (lags == 0)  # level
    kept = np.exp(-1 / between(1, 4 * span))
    total += between(0.2, 1.5, 0.75) ** 2 * differenced(lambda lag: kept**lag) / (2 - 2 * kept)  # swing
    total += between(0.02, 1, 0.6) ** 2 * np.exp(-lags / between(1.5, 2 * span))  # slope
    total += between(0.03, 0.7) ** 2  # drift
    if season > 1:
        harmonics = np.arange(1, season // 2 + 1)
        power, life = harmonics ** (-2.5 * next(draws)), season * between(6, 600)
        power /= power.sum(axis=1, keepdims=True)
        pattern = differenced(lambda lag: _waves(harmonics / season, power, lag) * np.exp(-lag / life))
        total += between(0.15, 8, 0.8) ** 2 * pattern
    if season == 12:
        cycles, power = np.array(list(_TRADING_DAYS.items())).T
        total += between(0.15, 0.8, 0.35) ** 2 * differenced(lambda lag: _waves(cycles, power, lag))
    return total


def _waves(cycles: Array, power: Array, lags: Array) -> Array:
    return power @ np.cos(2 * np.pi * cycles[:, None] * lags)
