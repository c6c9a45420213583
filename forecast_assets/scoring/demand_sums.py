"""The sums behind demand scores, compiled. Truth and forecasts are (series, steps), with NaN for what is missing."""

import numpy as np

from forecast_assets.core.compiled import ROW, SUMS, TABLE, compiled
from forecast_assets.methods.base import Array


@compiled(SUMS, TABLE, TABLE, ROW, ROW)
def add_errors(sums: Array, truth: Array, point: Array, scale: Array, squared_scale: Array) -> None:
    """Add one fold to `sums`, shaped (7, series, steps).

    They are the counts of all cases and of scaled ones; scaled absolute and squared errors; and errors, absolute errors
    and absolute truth.
    """
    for row in range(len(truth)):
        weight = 0.0 if np.isnan(scale[row]) else 1 / scale[row]
        squared_weight = 0.0 if np.isnan(squared_scale[row]) else 1 / squared_scale[row]
        for step in range(truth.shape[1]):
            miss = point[row, step] - truth[row, step]
            if not np.isnan(miss):
                sums[0, row, step] += 1
                sums[1, row, step] += not np.isnan(scale[row])
                sums[2, row, step] += abs(miss) * weight
                sums[3, row, step] += miss * miss * squared_weight
                sums[4, row, step] += miss
                sums[5, row, step] += abs(miss)
                sums[6, row, step] += abs(truth[row, step])


@compiled(SUMS)
def over_steps(sums: Array) -> Array:
    """The same sums per series. The scaled ones add up each step's mean, and count the steps that have one."""
    totals = np.zeros((sums.shape[0], sums.shape[1]))
    for row in range(sums.shape[1]):
        for step in range(sums.shape[2]):
            for place in (0, 4, 5, 6):
                totals[place, row] += sums[place, row, step]
            if sums[1, row, step]:
                for place in range(1, 4):
                    totals[place, row] += sums[place, row, step] / sums[1, row, step]
    return totals


@compiled(TABLE, TABLE)
def squared_errors(truth: Array, point: Array) -> Array:
    """Each series' sum over the steps that have truth. It is NaN if there is none, or one of them has no forecast."""
    sums = np.empty(len(truth))
    for row in range(len(truth)):
        total, tested = 0.0, False
        for step in range(truth.shape[1]):
            if not np.isnan(truth[row, step]):
                total, tested = total + (point[row, step] - truth[row, step]) ** 2, True
        sums[row] = total if tested else np.nan
    return sums
