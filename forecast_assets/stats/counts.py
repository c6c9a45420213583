"""Quantiles of counts. `scipy.stats` has them too, but takes longer to import than a large panel's bands to compute."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betainc

Floats = NDArray[np.float64]
_SMALL = 32


def _small_quantiles(levels: Floats, mean: Floats, dispersion: Floats) -> Floats:
    """The quantiles up to `_SMALL`. Each count's probability follows from the last one's, which is quick."""
    size, chance, counts = (mean / (dispersion - 1))[..., None], 1 / dispersion[..., None], np.arange(1, _SMALL)
    steps = np.concatenate([chance**size, (size + counts - 1) * (1 - chance) / counts], axis=-1)
    return np.asarray((steps.cumprod(axis=-1).cumsum(axis=-1) < levels[..., None]).sum(axis=-1), np.float64)


def negative_binomial_quantiles(levels: Floats, mean: Floats, dispersion: Floats) -> Floats:
    """The least count whose cumulative probability reaches each level. `dispersion` is the variance over the mean."""
    small = _small_quantiles(levels, mean, dispersion)
    levels, mean, dispersion = np.broadcast_arrays(levels, mean, dispersion)
    # Cantelli's inequality brackets any distribution's quantile, and bisection closes the bracket.
    odds, deviation = np.sqrt(levels / (1 - levels)), np.sqrt(mean * dispersion)
    below, reached = np.maximum(np.floor(mean - deviation / odds), 0) - 1, np.ceil(mean + deviation * odds)
    below, reached = np.maximum(below, small - 1), np.where(small < _SMALL, small, reached)
    while (wide := ((middle := np.floor((below + reached) / 2)) > below) & (middle < reached)).any():
        count = middle[wide]
        reaches = betainc(mean[wide] / (dispersion[wide] - 1), count + 1, 1 / dispersion[wide]) >= levels[wide]
        below[wide], reached[wide] = np.where(reaches, below[wide], count), np.where(reaches, count, reached[wide])
    return np.asarray(reached)
