"""Standing orders: a series' large sales that come at a fixed interval of its own, such as every sixth week."""

from math import log

import numpy as np

from forecast_assets.core.compiled import TABLE, compiled
from forecast_assets.methods.base import Array, History
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.cycles import own_cycle
from forecast_assets.methods.pooled.shrinkage import share

_LATEST, _FEWEST = 12, 3  # intervals
_LARGE = 0.5  # of the third largest sale
_CLEAR = 7.0  # the log likelihood by which regular intervals must be ahead of chance
_SLACK = 7  # an order may be off by one period in so many
_MONTH = (30, 31)  # days


def standing_orders(demand: Array, exposure: Array, history: History, horizon: int) -> Array:
    """A factor per series and period. The calendar's intervals are left to its own factors."""
    times = np.arange(demand.shape[1] + horizon)
    intervals, factor = _intervals(share(demand, exposure)), np.ones((len(demand), len(times)))
    calendar = (0, 1, *history.seasons, *(_MONTH if history.frequency == "day" else ()))
    for interval in np.setdiff1d(intervals, calendar):
        rows = intervals == interval
        level = share(demand[rows].sum(axis=1), exposure[rows].sum(axis=1))[:, None]
        factor[rows] = own_cycle(demand[rows], level * exposure[rows], times % interval)
    return factor


@compiled(TABLE)
def _intervals(rate: Array) -> Counts:
    """The periods between each row's latest large sales, if they are too regular for chance. Else 0."""
    found, gaps = np.zeros(len(rate), np.int64), np.empty(_LATEST)
    for row in range(len(rate)):
        first = second = third = 0.0
        for value in rate[row]:
            first, second, third = max(first, value), max(second, min(first, value)), max(third, min(second, value))
        count, later = 0, -1
        for period in range(rate.shape[1] - 1, -1, -1):
            if count < _LATEST and rate[row, period] > _LARGE * third:
                gaps[count] = later - period
                count, later = count + (later >= 0), period
        best, rare = _CLEAR, 1 - count / gaps[:count].sum()
        for usual in gaps[: count if count >= _FEWEST and rare > 0 else 0]:
            slack, hits, total = usual // _SLACK, 0, 0.0
            for gap in gaps[:count]:
                hits, total = hits + (abs(gap - usual) <= slack), total + gap * (abs(gap - usual) <= slack)
            chance, kept = rare ** (usual - slack - 1) - rare ** (usual + slack), hits / count
            ahead = hits * log(kept / chance) + (count - hits) * log((1 - kept + 1e-9) / (1 - chance))
            if kept > max(chance, 0.5) and ahead > best:
                best, found[row] = ahead, round(total / hits)
    return found
