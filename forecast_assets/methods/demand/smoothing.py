"""Simple exponential smoothing of many rows at once, with statsforecast's arithmetic so that the results agree."""

import numpy as np

from forecast_assets.methods.base import Array

_LOWEST, _HIGHEST = 0.1, 0.3
_GOLDEN = (np.sqrt(5.0) + 1.0) / 2.0
_TOLERANCE = 1e-12
_NARROW = 0.03  # a bracket this short that still touches a bound is tested for a minimum on that bound
_NUDGE = 1e-7
_CLEAR_RISE = 1 + 1e-11


def smooth(values: Array, alpha: float | Array) -> Array:
    """Each row's last level. It starts at the row's first value and passes over NaN."""
    level = np.full(len(values), np.nan)
    for column in np.ascontiguousarray(values.T):
        updated = np.where(np.isnan(level), column, alpha * column + (1.0 - alpha) * level)
        level = np.where(np.isnan(column), level, updated)
    return level


def best_alpha(values: Array) -> Array:
    """The weight in [0.1, 0.3] with the least squared error, by golden section, for rows with only leading NaN."""
    periods = np.ascontiguousarray(values.T)
    alpha, rows = np.empty(len(values)), np.arange(len(values))
    low, high = np.full(len(rows), _LOWEST), np.full(len(rows), _HIGHEST)
    left, right = high - (high - low) / _GOLDEN, low + (high - low) / _GOLDEN
    left_loss, right_loss = _squared_error(periods, left), _squared_error(periods, right)
    bounds_tested = False
    while len(rows):
        done = (high - low < _TOLERANCE) | ~(np.abs(left_loss - right_loss) > 0)
        alpha[rows[done]] = (low + high)[done] / 2.0
        if not bounds_tested and (high - low).max() < _NARROW:
            # Most minima lie on a bound, and seeing that now spares them fifty more steps.
            bound, inward = np.where(low == _LOWEST, low, high), np.where(low == _LOWEST, _NUDGE, -_NUDGE)
            rises = _squared_error(periods, bound + inward) > _squared_error(periods, bound) * _CLEAR_RISE
            on_bound = ~done & rises & ((low == _LOWEST) | (high == _HIGHEST))
            alpha[rows[on_bound]] = bound[on_bound]
            done, bounds_tested = done | on_bound, True
        if done.any():
            periods = periods.compress(~done, axis=1)
            state = (rows, low, high, left, right, left_loss, right_loss)
            rows, low, high, left, right, left_loss, right_loss = (part[~done] for part in state)
        falls = left_loss < right_loss
        low, high = np.where(falls, low, left), np.where(falls, right, high)
        probe = np.where(falls, high - (high - low) / _GOLDEN, low + (high - low) / _GOLDEN)
        loss = _squared_error(periods, probe)
        left, right = np.where(falls, probe, right), np.where(falls, left, probe)
        left_loss, right_loss = np.where(falls, loss, right_loss), np.where(falls, left_loss, loss)
    return alpha


def _squared_error(periods: Array, alpha: Array) -> Array:
    """The first value is smoothed into itself, since on a flat minimum even that rounding moves the search."""
    level, total, keep = np.full(len(alpha), np.nan), np.zeros(len(alpha)), 1.0 - alpha
    starting = True
    for column in periods:
        if starting:
            unstarted = np.isnan(level)
            level = np.where(unstarted, column, level)
            starting = bool(unstarted.any())
        error = column - level
        error *= error
        total += np.fmax(error, 0.0) if starting else error
        level *= keep
        level += alpha * column
    return total
