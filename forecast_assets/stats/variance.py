"""The long-run variance of loss differences, from their lowest cosine frequencies.

Forecast errors are correlated beyond their overlap. The equal-weighted cosine estimator (Lazarus, Lewis, Stock and
Watson, 2018) allows for that, and each frequency is scaled up by the fall of an AR(1) spectrum from zero, because
the plain estimator is too small under strong correlation.
"""

import numpy as np

from forecast_assets.stats.arrays import ROUNDING, Array, Mask

_MAX_CORRELATION = 0.9
_MANY_SERIES = 128  # from here on, building the few cosines needed is cheaper than a full transform of each series


def degrees_of_freedom(rounds: int, overlap: int) -> int:
    """The number of cosines, ν. With none, there is no estimate."""
    return min(int(0.4 * rounds ** (2 / 3) + 1e-9), rounds // overlap)


def centre(series: Array) -> Array:
    return series - series.mean(axis=-1, keepdims=True)


def autocovariance(centred: Array, lag: int = 0) -> Array:
    rounds = centred.shape[-1]
    return np.vecdot(centred[..., lag:], centred[..., : max(rounds - lag, 0)]) / rounds


def is_constant(mean: Array, variance: Array) -> Mask:
    return variance <= np.square(ROUNDING * mean)


def cosines(centred: Array, count: int) -> Array:
    """The orthonormal DCT-II coefficients 1…count."""
    rounds = centred.shape[-1]
    if centred.size < _MANY_SERIES * rounds:
        from scipy.fft import dct

        return dct(centred, norm="ortho")[..., 1 : count + 1]
    basis = np.cos(np.outer(np.arange(rounds) + 0.5, np.arange(1, count + 1) * np.pi / rounds)) * np.sqrt(2 / rounds)
    return (centred.reshape(-1, rounds) @ basis).reshape(*centred.shape[:-1], count)


def cosine_weights(centred: Array, overlap: int) -> Array:
    """What each coefficient is multiplied by, so that its square estimates the spectrum at frequency zero."""
    rounds = centred.shape[-1]
    variance = autocovariance(centred)
    correlation = autocovariance(centred, overlap) / np.where(variance > 0, variance, 1)
    r = np.clip(correlation, 0, _MAX_CORRELATION)[..., None]
    frequencies = np.pi * np.arange(1, degrees_of_freedom(rounds, overlap) + 1) * overlap / rounds
    return np.sqrt(1 + 2 * r * (1 - np.cos(frequencies)) / (1 - r) ** 2)


def weighted_cosines(centred: Array, overlap: int) -> Array:
    weights = cosine_weights(centred, overlap)
    return cosines(centred, weights.shape[-1]) * weights


def long_run_variance(series: Array, overlap: int = 1) -> Array:
    """Ω, so that the mean's variance is Ω/n. NaN where there are too few rounds."""
    if degrees_of_freedom(series.shape[-1], overlap) < 1:
        return np.full(series.shape[:-1], np.nan)
    return np.square(weighted_cosines(centre(series), overlap)).mean(axis=-1)


def standard_error(series: Array, overlap: int = 1) -> Array:
    return np.sqrt(long_run_variance(series, overlap) / series.shape[-1])
