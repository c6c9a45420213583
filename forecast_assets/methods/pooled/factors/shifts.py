"""A sudden, clear shift in a series' level: a step that lasts, or a slump that is over.

Left in, either passes for a trend, for noise or for a part of the year's pattern. It is looked for in the changes over
a year, and a step also in the values themselves. A season that begins suddenly every year is no shift.
"""

from math import log

import numpy as np

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.compiled import INTEGER, TABLE, compiled
from forecast_assets.methods.base import Array, History, Mask
from forecast_assets.methods.demand.rows import known, ratio, zero_filled
from forecast_assets.methods.pooled.factors.yearly import year_of

# Lengths are in periods, or in weeks where a period is a day or less.
_SHORTEST, _LASTING, _FEWEST, _LEAST_READ = 3, 6, 8, 48
_YEARS = 4  # that are read
_SMALLEST = log(1.4)
_CLEAR, _CLEAR_IF_FEW = 3.5, 12.0  # times the spread that a shift leaves, and more over few values
_EXPLAINED = 0.6  # of the variance
_BESIDE_A_LINE = 10.0  # twice the log likelihood by which it must be ahead of steady growth
_MOST_ZEROS = 0.1  # a share


def shifts(values: Array, calendar: Calendar | History) -> Array:
    """A factor for each of these values. It is 1 at the origin."""
    size, year = _week_and_year(calendar)
    count = min(values.shape[1] // size, max(_YEARS * year, _LEAST_READ))
    factor = np.ones(values.shape)
    if count >= _FEWEST:
        weeks = values[:, -count * size :].reshape(-1, size)
        found = _shifts(ratio(zero_filled(weeks).sum(axis=1), known(weeks)).reshape(-1, count), year)
        rows, week = found.any(axis=1), (np.arange(-values.shape[1], 0) // size + count).clip(0)
        factor[rows] = np.exp(found[rows][:, week])
    return factor


def settled(factor: Array, calendar: Calendar | History) -> Array:
    """The periods since each series' shift could first be seen for what it is. NaN where it has none."""
    shifted = factor[:, ::-1] != 1
    return np.where(shifted.any(axis=1), shifted.argmax(axis=1) - _SHORTEST * _week_and_year(calendar)[0], np.nan)


def _week_and_year(calendar: Calendar | History) -> tuple[int, int]:
    """How many periods are taken together, and how many of those make a year, if that is a cycle."""
    seasons = calendar.seasons
    week = 1 if len(seasons) == 1 else seasons[0] if calendar.frequency == "day" else seasons[-1]
    return week, year_of(calendar) // week


@compiled()
def _jumps(logs: Array, year: int) -> Array:
    """The change into each period, if it is large and far beyond those at that time of the nearest years. Else 0."""
    found = np.zeros(len(logs))
    for period in range(1, len(logs)):
        change = logs[period] - logs[period - 1]
        if abs(change) > _SMALLEST / 2:
            found[period] = change
            for other in (period - year, period + year):
                if year and 0 < other < len(logs) and (logs[other] - logs[other - 1]) / change > 0.5:
                    found[period] = 0
    return found


@compiled()
def _fitted(sums: Array, start: int, stop: int, lag: int) -> tuple[float, float]:
    """The size of a shift over these periods, and the squared error that it explains.

    `sums` are the running count and the running sum of what is observed, less its mean. In changes over a `lag`, a
    shift shows a second time, with the other sign.
    """
    end = sums.shape[1] - 1
    echo, echo_end = min(start + (lag or end), end), min(stop + (lag or end), end)
    first, second = sums[:, min(stop, echo)] - sums[:, start], sums[:, echo_end] - sums[:, max(stop, echo)]
    score = first[1] - second[1]
    information = first[0] + second[0] - (first[0] - second[0]) ** 2 / sums[0, end]
    return (score / information, score**2 / information) if information >= _SHORTEST / 2 else (0.0, 0.0)


@compiled()
def _off_a_line(centred: Array, present: Mask) -> float:
    """The squared error that a straight line leaves."""
    times = np.flatnonzero(present)
    apart = times - times.mean()
    return float((centred**2).sum() - (apart * centred[times]).sum() ** 2 / (apart**2).sum())


@compiled()
def _best(logs: Array, jumps: Array, lag: int) -> tuple[int, int, float]:
    """The start, stop and size of the clear shift that explains most of the changes over a `lag`, or of the values."""
    periods, observed = len(logs), logs[lag:] - logs[:-lag] if lag else logs
    present, found = ~np.isnan(observed), (0, 0, 0.0)
    count, sums = np.count_nonzero(present), np.zeros((2, periods + 1))
    if count < _FEWEST:
        return found
    observed = np.where(present, observed - np.nanmean(observed), 0.0)
    sums[0, lag + 1 :], sums[1, lag + 1 :] = np.cumsum(1.0 * present), np.cumsum(observed)
    squares = (observed**2).sum()
    most = max(_EXPLAINED * squares, squares - np.exp(-_BESIDE_A_LINE / count) * _off_a_line(observed, present)) + 1e-9
    clear = _CLEAR + _CLEAR_IF_FEW / count
    for start in map(int, np.flatnonzero(jumps)):
        for stop in range(start + _SHORTEST, periods + 1):
            if stop == periods or (lag and jumps[start] < 0 < jumps[stop]):
                size, explained = _fitted(sums, start, stop, lag)
                is_sudden = jumps[start] / size > 0.5 and (stop == periods or jumps[stop] / size < -0.5)
                spread = np.sqrt(max(squares - explained, 0.0) / (count - 2))
                if explained > most and is_sudden and abs(size) > max(_SMALLEST, clear * spread):
                    found, most = (start, stop, size), explained
    return found


@compiled(TABLE, INTEGER)
def _shifts(values: Array, year: int) -> Array:
    """In logarithms."""
    found = np.zeros(values.shape)
    for row in range(len(values)):
        if np.count_nonzero(values[row] <= 0) > _MOST_ZEROS * np.count_nonzero(values[row] > 0):
            continue
        logs = np.log(np.where(values[row] > 0, values[row], np.nan))
        jumps = _jumps(logs, year)
        start, stop, size = _best(logs, jumps, year)
        is_young = np.count_nonzero(values[row] > 0) < year + _SHORTEST and year < len(logs)
        if not size and not is_young:  # the older series may show its step to be a season
            start, stop, size = _best(logs, jumps, 0)
        # Many a recent step proves to be a slump. A long history keeps its season beside one, so it can wait.
        if not (len(logs) == _YEARS * year and values[row, 0] > 0 and len(logs) - start < _LASTING):
            found[row, start:stop] = size
            found[row] -= found[row, -1]
    return found
