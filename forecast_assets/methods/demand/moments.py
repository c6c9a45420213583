"""Means down each column of a table of periods, compiled. NaN is left out, and a mean of nothing is NaN."""

import numpy as np

from forecast_assets.core.compiled import FLAG, INTEGER, TABLE, compiled
from forecast_assets.methods.base import Array


@compiled(TABLE, INTEGER)
def mean_changes(periods: Array, lag: int) -> tuple[Array, Array]:
    """The mean absolute and the mean squared change over `lag` periods."""
    count, absolute, squared = np.zeros(periods.shape[1]), np.zeros(periods.shape[1]), np.zeros(periods.shape[1])
    for period in range(lag, len(periods)):
        for column in range(len(count)):
            change = abs(periods[period, column] - periods[period - lag, column])
            count[column] += 0.0 if np.isnan(change) else 1.0
            absolute[column] += 0.0 if np.isnan(change) else change
            squared[column] += 0.0 if np.isnan(change) else change * change
    for column in range(len(count)):
        absolute[column] /= count[column]
        squared[column] /= count[column]
    return absolute, squared


@compiled(TABLE, FLAG)
def sizes(periods: Array, with_zeros: bool) -> tuple[Array, Array]:
    """The mean and the variance of the absolute values."""
    count, mean, variance = np.zeros(periods.shape[1]), np.zeros(periods.shape[1]), np.zeros(periods.shape[1])
    above = -1.0 if with_zeros else 0.0
    for period in range(len(periods)):
        for column in range(len(count)):
            size = abs(periods[period, column])
            count[column] += 1.0 if size > above else 0.0
            mean[column] += size if size > above else 0.0
    for column in range(len(count)):
        mean[column] /= count[column]
    for period in range(len(periods)):
        for column in range(len(count)):
            size = abs(periods[period, column])
            variance[column] += (size - mean[column]) ** 2 if size > above else 0.0
    for column in range(len(count)):
        variance[column] /= count[column]
    return mean, variance
