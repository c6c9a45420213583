"""The sequential test: evidence that a candidate beats a reference, which may be read after every round.

The e-value is the likelihood ratio of a t statistic, mixed over a half-normal effect. The statistic allows for
overlap, autocorrelation and skew, so the guarantee is asymptotic; `policies.gate.calibration` measures it.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtr

from forecast_assets.stats.arrays import Array, Mask
from forecast_assets.stats.variance import autocovariance, centre, degrees_of_freedom, is_constant, weighted_cosines

_VARIANCE_FLOOR = 0.75
_PRIOR_ROUNDS = 50


def rounds_needed(overlap: int) -> int:
    """With fewer rounds than this, the e-value is 1."""
    return max(30, 4 * overlap)


def log_t_mixture(t: Array, degrees: int, prior_variance: float) -> Array:
    """The log e-value of a Student t statistic whose noncentrality is half-normal with the given variance."""
    g = prior_variance
    q = degrees + t**2 / (1 + g)
    tail = stdtr(degrees + 1, t * np.sqrt(g * (degrees + 1) / ((1 + g) * q)))
    ratio = (degrees + 1) / 2 * np.log((degrees + t**2) / q)
    return np.log(2) - np.log1p(g) / 2 + ratio + np.log(np.maximum(tail, np.finfo(float).tiny))


def _left_skew(centred: Array, block: int) -> Array:
    """How far the mean is skewed to the left, from moving sums. Rare large losses make a candidate look too good."""
    totals = np.cumsum(centred, axis=-1)
    sums = totals[:, block - 1 :].copy()
    sums[:, 1:] -= totals[:, :-block]
    second, third = autocovariance(sums), np.vecdot(sums * sums, sums) / sums.shape[-1]
    return np.maximum(0, -third / np.where(second > 0, second, 1) ** 1.5) * np.sqrt(block / centred.shape[-1])


def log_evidences(differences: Array, overlap: int = 1) -> Array:
    """`log_evidence` of every series in a batch."""
    *batch, rounds = differences.shape
    if rounds < rounds_needed(overlap):
        return np.zeros(batch)
    series = differences.reshape(-1, rounds)
    mean, centred = series.mean(axis=-1), centre(series)
    variance, degrees = autocovariance(centred), degrees_of_freedom(rounds, overlap)
    constant = is_constant(mean, variance)
    long_run = np.maximum(np.square(weighted_cosines(centred, overlap)).mean(axis=-1), _VARIANCE_FLOOR * variance)
    t = mean * np.sqrt(rounds / np.where(constant, 1, long_run))
    ahead = t > 0
    t[ahead] /= np.sqrt(1 + 3 * _left_skew(centred[ahead], rounds // (2 * degrees)) * t[ahead])
    log_e = log_t_mixture(t, degrees, rounds / (_PRIOR_ROUNDS * np.sqrt(overlap)))
    return np.where(constant, 0, log_e).reshape(batch)


def log_evidence(differences: Sequence[float] | Array, overlap: int = 1) -> float:
    """The log e-value that a candidate has a lower expected loss than a reference.

    `differences` holds reference loss − candidate loss, one value per round, oldest first. `overlap` is the number of
    rounds that a forecast spans. A single candidate is proved at level alpha once this reaches log(1/alpha).
    """
    series = np.asarray(differences, dtype=float)
    if series.ndim != 1 or not np.isfinite(series).all():
        raise ValueError("differences must be one finite number per round: leave out the rounds that have none")
    if overlap < 1 or overlap != int(overlap):
        raise ValueError(f"overlap must be a whole number of rounds, at least 1, not {overlap}")
    # The test ignores the unit, and third powers of very large or small losses would leave the range of a float.
    return float(log_evidences(series / (np.abs(series).max(initial=0) or 1), int(overlap)))


def closure_threshold(log_e: Array, alpha: float, retired: int = 0) -> Array:
    """The log e-value that each candidate (last axis) needs: 1/α plus what every other one lacks of 1/α.

    The mean e-value of every set of candidates that holds it then reaches 1/α, which bounds the chance of any false
    proof under any dependence. `retired` counts further candidates at E = 1.
    """
    lacking = np.maximum(0, 1 / alpha - np.exp(np.minimum(log_e, 1 - np.log(alpha))))
    others = np.maximum(0, lacking.sum(axis=-1, keepdims=True) - lacking)
    return np.log(1 / alpha + others + retired * (1 / alpha - 1))


def proved(log_e: Array, alpha: float, retired: int = 0) -> Mask:
    return log_e >= closure_threshold(log_e, alpha, retired) - 1e-12  # so that equality survives the logarithm
