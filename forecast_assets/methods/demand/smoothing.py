"""Simple exponential smoothing down each column of a table of periods, compiled.

The search for the best weight repeats statsforecast's operation by operation, because on a flat minimum even a rounding
moves the result. One series is a chain of steps that each wait for the last, so many are smoothed side by side.
"""

import numpy as np

from forecast_assets.core.compiled import MASKS, NUMBER, PLACES, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts

_LOWEST, _HIGHEST = 0.1, 0.3
_GOLDEN = (np.sqrt(5.0) + 1.0) / 2.0
_TOLERANCE = 1e-12
_STEPS_TO_A_BOUND = 4  # a bracket that still touches a bound after these is tested for a minimum on that bound
_NUDGE = 1e-7
_CLEAR_RISE = 1 + 1e-11
_LANES = 64
_STRIDE = 4  # periods for which a lane stays in the registers


@compiled(TABLE, MASKS, NUMBER)
def smooth(periods: Array, counted: Mask, alpha: float) -> Array:
    """The last level of the counted values, starting at the first of them."""
    level = np.full(periods.shape[1], np.nan)
    for period in range(len(periods)):
        for column in range(len(level)):
            value, before = periods[period, column], level[column]
            after = value if np.isnan(before) else (1.0 - alpha) * before + alpha * value
            level[column] = after if counted[period, column] else before
    return level


@compiled(TABLE)
def intervals(periods: Array) -> Array:
    """In each period, how many known ones have passed since the last demand before it."""
    passed, since = np.empty(periods.shape), np.zeros(periods.shape[1])
    for period in range(len(periods)):
        for column in range(len(since)):
            value = periods[period, column]
            passed[period, column] = since[column] + (0.0 if np.isnan(value) else 1.0)
            since[column] = 0.0 if abs(value) > 0 else passed[period, column]
    return passed


@compiled()
def _add_up(periods: Array, columns: Counts, width: int, sums: Array) -> None:
    """The last of the sums ends with the periods. Spare lanes repeat the last column."""
    lanes = np.empty(_LANES, np.uint64)
    for lane in range(_LANES):
        lanes[lane] = columns[min(lane, len(columns) - 1)]
    for back in range(1, len(periods) // width + 1):
        start, place = len(periods) - back * width, len(sums) - back
        for lane in range(_LANES):
            sums[place, lane] = 0.0
        for period in range(start, start + width):
            for lane in range(_LANES):
                sums[place, lane] += periods[period, lanes[lane]]


@compiled()
def _squared_errors(sums: Array, alpha: Array, level: Array, loss: Array) -> None:
    """The first value is smoothed into itself, as statsforecast does here."""
    for lane in range(_LANES):
        level[lane], loss[lane] = np.nan, 0.0
    for stride in range(len(sums) // _STRIDE):
        for lane in range(_LANES):
            weight, latest, total = alpha[lane], level[lane], loss[lane]
            for step in range(_STRIDE):
                value = sums[stride * _STRIDE + step, lane]
                total += 0.0 if np.isnan(latest) else (value - latest) ** 2
                latest = (1.0 - weight) * (value if np.isnan(latest) else latest) + weight * value
            level[lane], loss[lane] = latest, total


@compiled()
def _search(sums: Array, best: Array, screening: bool) -> None:
    """Golden section. Screening stops early, and leaves NaN where it has not found the minimum on a bound."""
    state = np.empty((9, _LANES))
    low, high, left, right, left_loss, right_loss = state[0], state[1], state[2], state[3], state[4], state[5]
    probe, loss, level = state[6], state[7], state[8]
    for lane in range(_LANES):
        best[lane], low[lane], high[lane] = np.nan, _LOWEST, _HIGHEST
        left[lane], right[lane] = _HIGHEST - (_HIGHEST - _LOWEST) / _GOLDEN, _LOWEST + (_HIGHEST - _LOWEST) / _GOLDEN
    _squared_errors(sums, left, level, left_loss)
    _squared_errors(sums, right, level, right_loss)
    steps = 0
    while True:
        searching = 0
        for lane in range(_LANES):
            ends = (high[lane] - low[lane] < _TOLERANCE) | (not abs(left_loss[lane] - right_loss[lane]) > 0)
            best[lane] = (low[lane] + high[lane]) / 2.0 if ends & np.isnan(best[lane]) else best[lane]
            searching += np.isnan(best[lane])
        if not searching or (screening and steps == _STEPS_TO_A_BOUND):
            break
        for lane in range(_LANES):
            falls = left_loss[lane] < right_loss[lane]
            low[lane], high[lane] = low[lane] if falls else left[lane], right[lane] if falls else high[lane]
            reach = (high[lane] - low[lane]) / _GOLDEN
            probe[lane] = high[lane] - reach if falls else low[lane] + reach
        _squared_errors(sums, probe, level, loss)
        for lane in range(_LANES):
            falls = left_loss[lane] < right_loss[lane]
            left[lane], right[lane] = probe[lane] if falls else right[lane], left[lane] if falls else probe[lane]
            least = left_loss[lane] if falls else right_loss[lane]
            left_loss[lane], right_loss[lane] = loss[lane] if falls else least, least if falls else loss[lane]
        steps += 1
    if searching:
        for lane in range(_LANES):
            left[lane] = _LOWEST if low[lane] == _LOWEST else high[lane]
            right[lane] = left[lane] + (_NUDGE if low[lane] == _LOWEST else -_NUDGE)
        _squared_errors(sums, left, level, left_loss)
        _squared_errors(sums, right, level, right_loss)
        for lane in range(_LANES):
            on_bound = low[lane] == _LOWEST or high[lane] == _HIGHEST
            if np.isnan(best[lane]) and on_bound and right_loss[lane] > left_loss[lane] * _CLEAR_RISE:
                best[lane] = left[lane]


@compiled()
def _levels(periods: Array, columns: Counts, width: int, screening: bool, levels: Array) -> None:
    places = -(-(len(periods) // width) // _STRIDE) * _STRIDE
    sums, alpha, level = np.full((places, _LANES), np.nan), np.empty(_LANES), np.empty(_LANES)
    for first in range(0, len(columns), _LANES):
        _add_up(periods, columns[first:], width, sums)
        _search(sums, alpha, screening)
        for place in range(places):
            for lane in range(_LANES):
                value, weight, latest = sums[place, lane], alpha[lane], level[lane] if place else np.nan
                level[lane] = value if np.isnan(latest) else weight * value + (1.0 - weight) * latest
        for lane in range(min(_LANES, len(columns) - first)):
            levels[columns[first + lane]] = np.nan if np.isnan(alpha[lane]) else level[lane]


@compiled(TABLE, PLACES)
def aggregated_levels(periods: Array, widest: Counts) -> tuple[Array, Array]:
    """The level per period from sums of `widest` periods, and the total of those from every width up to that.

    NaN may only precede a column's values.
    """
    level, total, columns = np.zeros(len(widest)), np.zeros(len(widest)), np.empty(len(widest), np.int64)
    for width in range(1, len(periods) + 1):
        # Most minima lie on a bound, and screening for that spares them fifty steps.
        for screening in (True, False):
            count = 0
            for column in range(len(widest)):
                columns[count] = column
                count += (widest[column] >= width) & (screening | np.isnan(level[column]))
            if not count and screening:
                return level, total
            _levels(periods, columns[:count], width, screening, level)
        for column in range(len(widest)):
            if widest[column] >= width:
                level[column] /= width
                total[column] += level[column]
    return level, total
