"""A Bayesian average of structural time series models, each a Gaussian process on the changes of a series.

A candidate is one mix of noise, a wandering level, a passing swing, a passing slope, a drift, a season and the
trading-day cycle. The candidates are fixed and nothing is optimised: each is weighted by its likelihood, so a short
series gets a cautious average where a search would commit to one shape. A forecast depends on its series alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.network import Floats
from forecast_assets.methods.demand.per_series import PerSeries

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
        changes = np.diff(series)[::-1]
        count, scale = len(changes), np.abs(changes).max(initial=0)
        if scale == 0:
            return np.full(steps, series[-1]), 0.0
        whiteners, log_determinants = _whiteners(self.season)
        whiteners = whiteners[:, :count, :count]
        surprises = whiteners @ (changes / scale).astype(np.float32)
        evidence = log_determinants[:, count - 1] - count / 2 * np.log((surprises**2).sum(axis=1))
        best = np.argsort(-evidence, kind="stable")[:_AVERAGED]
        weights = np.exp(evidence[best] - evidence.max())
        loadings = (surprises[best, None] @ whiteners[best])[:, 0] * (weights / weights.sum())[:, None]
        ahead = sliding_window_view(_covariances(self.season, _CHANGES + steps)[best, 1 : count + steps], count, axis=1)
        variances = (surprises[best] ** 2).mean(axis=1) * scale**2 * -_covariances(self.season, 2)[best, 1].clip(max=0)
        path = series[-1] + scale * np.einsum("cj,csj->s", loadings, ahead).cumsum()
        return path, float(np.average(variances, weights=weights))


def structural(mean: bool = False) -> PerSeries:
    return PerSeries(partial(_Structural, mean=mean))


@lru_cache(maxsize=2)
def _whiteners(season: int) -> tuple[Floats, Array]:
    """Each candidate's inverse Cholesky factor, and the log determinants of its leading blocks.

    With the latest change first, a leading block is the factor for a shorter series, so one factor serves all lengths.
    """
    from scipy.linalg import cholesky, lapack, toeplitz

    whiteners = np.empty((_CANDIDATES, _CHANGES, _CHANGES), dtype=np.float32)
    for whitener, covariances in zip(whiteners, _covariances(season, _CHANGES), strict=True):
        whitener[:] = lapack.dtrtri(cholesky(toeplitz(covariances), lower=True), lower=True)[0]
    whiteners[np.abs(whiteners) < 1e-15] = 0  # arithmetic that underflows is slow
    return whiteners, np.log(np.diagonal(whiteners, axis1=1, axis2=2), dtype=np.float64).cumsum(axis=1)


@lru_cache(maxsize=8)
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
