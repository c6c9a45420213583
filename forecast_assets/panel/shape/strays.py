"""Small sales in and beside a steady seller's silence: the last units found, a return, a period cut short."""

import numpy as np

from forecast_assets.core.compiled import PLACES, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts

_BEFORE = 6  # sales that show what is usual
_OF_THE_USUAL, _OF_THE_LEAST = 0.1, 0.25  # a stray sale is under both
_MOST_STRAYS = 3  # with more, the item has become a slow seller
_PART = 0.5  # of the least


@compiled()
def _known_from(series: Array, column: int, step: int) -> int:
    """The next known period in that direction, or one past the end."""
    while 0 <= column < len(series) and np.isnan(series[column]):
        column += step
    return column


@compiled()
def _sales_before(series: Array, column: int) -> tuple[float, float]:
    """The mean and the least of the known periods before this one; 0 if they are too few."""
    total, least = 0.0, np.inf
    for _ in range(_BEFORE):
        column = _known_from(series, column - 1, -1)
        if column < 0 or series[column] <= 0:
            return 0.0, 0.0
        total, least = total + series[column], min(least, series[column])
    return total / _BEFORE, least


@compiled()
def _silence_from(series: Array, first: int, limit: float) -> int:
    """The end of the run under the limit, if it has zeros and few sales; else `first`."""
    end, zeros, strays = first, 0, 0
    while end < len(series) and not series[end] >= limit:
        end, zeros, strays = end + 1, zeros + (series[end] == 0), strays + (series[end] > 0)
    return end if strays <= min(zeros, _MOST_STRAYS) and zeros > 0 else first


@compiled(TABLE)
def without_strays(values: Array) -> Array:
    """With 0 in place of the returns and the few tiny sales that would break up a silence."""
    found = values.copy()
    for series in found:
        last = 0.0
        for column in range(len(series)):
            if last > 0 and series[column] < last * _PART:
                usual, least = _sales_before(series, column)
                limit = min(_OF_THE_USUAL * usual, _OF_THE_LEAST * least)
                if limit > 0:
                    first = column + (series[column] >= limit)  # the period before a silence can be cut short
                    series[first : _silence_from(series, first, limit)] *= 0
            last = last if np.isnan(series[column]) else series[column]
    return found


@compiled(TABLE, PLACES, PLACES, PLACES)
def cut_short(values: Array, rows: Counts, firsts: Counts, lengths: Counts) -> Mask:
    """The periods at either end of these silences that sold far less than the ones before: stock ran out in them."""
    found = np.zeros(values.shape, np.bool_)
    for each in range(len(rows)):
        series = values[rows[each]]
        before, after = _known_from(series, firsts[each] - 1, -1), _known_from(series, firsts[each] + lengths[each], 1)
        least = _sales_before(series, before)[1]
        for column in (before, after):
            if 0 <= column < len(series) and 0 < series[column] < _PART * least:
                found[rows[each], column] = True
    return found
