"""Two-sided tests of equal expected loss (Diebold and Mariano, 1995). They hold for one look, not for repeated ones.

Too few rounds give NaN. Constant differences have no statistic, and p = 1 if they are zero, otherwise p = 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from forecast_assets.stats.arrays import Array
from forecast_assets.stats.variance import autocovariance, centre, degrees_of_freedom, is_constant, long_run_variance

MIN_ROUNDS = 8


@dataclass(frozen=True)
class Significance:
    statistic: Array
    p_value: Array


def _untested(differences: Array) -> Significance:
    return Significance(np.full(differences.shape[:-1], np.nan), np.full(differences.shape[:-1], np.nan))


def _student(mean: Array, variance_of_mean: Array, degrees: int) -> Significance:
    constant = is_constant(mean, variance_of_mean)
    statistic = mean / np.sqrt(np.where(constant, np.nan, variance_of_mean))
    return Significance(statistic, np.where(constant, mean == 0, 2 * stdtr(degrees, -np.abs(statistic))))


def diebold_mariano(differences: Array, overlap: int = 1) -> Significance:
    """Studentised by the long-run variance, against Student t(ν)."""
    rounds = differences.shape[-1]
    if rounds < MIN_ROUNDS or overlap >= rounds:
        return _untested(differences)
    variance = long_run_variance(differences, overlap) / rounds
    return _student(differences.mean(axis=-1), variance, degrees_of_freedom(rounds, overlap))


def classic_diebold_mariano(differences: Array, overlap: int = 1) -> Significance:
    """Bartlett weights and the correction of Harvey, Leybourne and Newbold (1997), as R's `dm.test` has them."""
    rounds = differences.shape[-1]
    if rounds < MIN_ROUNDS or overlap >= rounds:
        return _untested(differences)
    centred = centre(differences)
    variance = autocovariance(centred)
    for lag in range(1, overlap):
        variance = variance + 2 * (1 - lag / overlap) * autocovariance(centred, lag)
    corrected_rounds = rounds + 1 - 2 * overlap + overlap * (overlap - 1) / rounds
    return _student(differences.mean(axis=-1), variance / corrected_rounds, rounds - 1)
