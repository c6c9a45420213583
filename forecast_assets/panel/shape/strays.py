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
def _silence_from(series: Array, first: int, limit: float, long: int) -> int:
    """The end of the run under the limit, if it has zeros and few sales; else `first`.

    Two sales in a row that end a long run are no strays, since the item would be dead while it sells.
    """
    end, zeros, strays, quiet_until, since = first, 0, 0, first, 0
    while end < len(series) and not series[end] >= limit:
        zeros, strays, since = zeros + (series[end] == 0), strays + (series[end] > 0), since + (series[end] > 0)
        if series[end] <= 0:
            quiet_until, since = end + 1, 0
        end += 1
    if since > 1 and end - first >= long:
        end, strays = quiet_until, strays - since
    return end if strays <= min(zeros, _MOST_STRAYS) and zeros > 0 else first


@compiled(TABLE, PLACES)
def without_strays(values: Array, long: Counts) -> Array:
    """With 0 in place of the returns and the few tiny sales that would break up a silence."""
    found = values.copy()
    for row, series in enumerate(found):
        last = 0.0
        for column in range(len(series)):
            if last > 0 and series[column] < last * _PART:
                usual, least = _sales_before(series, column)
                limit = min(_OF_THE_USUAL * usual, _OF_THE_LEAST * least)
                if limit > 0:
                    first = column + (series[column] >= limit)  # the period before a silence can be cut short
                    series[first : _silence_from(series, first, limit, long[row])] *= 0
            last = last if np.isnan(series[column]) else series[column]
    return found


@compiled()
def _starts_anew(before: Array, since: Array, limit: float, short_by: int) -> bool:
    """Whether the few sales since a silence are under the limit, and small for any time of the item's earlier life.

    The silence is `short_by` so many periods of a long one. Several small sales can make up for that.
    """
    sales = (since > 0).sum()
    if not 0 < sales <= _BEFORE or short_by > sales * (sales > 1) or (since >= limit).any():
        return False
    earlier = np.sort(before[before > 0])
    return not (since >= _PART * earlier[len(earlier) // 10]).any()


@compiled(TABLE, PLACES, PLACES, PLACES, PLACES)
def misleading(values: Array, rows: Counts, firsts: Counts, lengths: Counts, long: Counts) -> Mask:
    """The periods around these silences that do not show a series' level.

    Those are the ones at either end in which stock ran out. But an item that has long sold next to nothing starts anew.
    """
    found = np.zeros(values.shape, np.bool_)
    for each, row in enumerate(rows):
        series, first = values[row], firsts[each]
        before, after = _known_from(series, first - 1, -1), _known_from(series, first + lengths[each], 1)
        limit = _PART * _sales_before(series, before)[1]
        if _starts_anew(series[:first], series[after:], limit, long[each] - lengths[each]):
            found[row, :first] = ~np.isnan(series[:first])
            continue
        for column in (before, after):
            if 0 <= column < len(series) and 0 < series[column] < limit:
                found[row, column] = True
    return found
