"""Exact prediction under many stationary Gaussian processes at once, by Levinson's recursion and a compiled lattice."""

import numpy as np

from forecast_assets.core.compiled import FLOATS, INTEGER, ROW, compiled
from forecast_assets.methods.base import Array
from forecast_assets.methods.learners.network import Floats


def partial_correlations(covariances: Array) -> tuple[Floats, Array]:
    """From (processes, lags). Row n of each result is for n known values: the correlation, and the error's variance."""
    partial, variances, slopes = np.zeros((3, *covariances.T.shape))
    variances[0] = covariances[:, 0]
    for order in range(1, len(partial)):
        explained = np.einsum("lp,pl->p", slopes[1:order], covariances[:, order - 1 : 0 : -1])
        partial[order] = slopes[order] = (covariances[:, order] - explained) / variances[order - 1]
        slopes[1:order] -= partial[order] * slopes[order - 1 : 0 : -1]
        variances[order] = variances[order - 1] * (1 - partial[order] ** 2)
    partial[np.abs(partial) < 1e-12] = 0  # arithmetic that underflows is slow
    return partial.astype(np.float32), variances


@compiled()
def _add(total: Floats, links: Floats, backward: Floats) -> None:
    for each in range(len(total)):
        total[each] += links[each] * backward[each]


@compiled()
def _cross(forward: Floats, links: Floats, backward: Floats) -> None:
    for each in range(len(forward)):
        ahead, behind = forward[each], backward[each]
        forward[each], backward[each] = ahead - links[each] * behind, behind - links[each] * ahead


@compiled(ROW, FLOATS, INTEGER)
def predicted(values: Array, partial: Floats, steps: int) -> Floats:
    """(periods, processes): each value's surprise given those before it, and then the forecasts."""
    found = np.zeros((len(values) + steps, partial.shape[1]), np.float32)
    backward = np.zeros(found.shape, np.float32)  # the error in guessing each value from those after it
    for period in range(len(found)):
        if period < len(values):
            found[period].fill(values[period])
        else:
            for lag in range(1, period + 1):
                _add(found[period], partial[lag], backward[period - lag])
        for each in range(found.shape[1]):
            backward[period, each] = found[period, each]
        forward = found[period] if period < len(values) else found[period].copy()
        for lag in range(1, period + 1):
            _cross(forward, partial[lag], backward[period - lag])
    return found
