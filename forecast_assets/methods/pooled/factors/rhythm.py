"""Strong and weak weeks that follow one another in a rhythm, as leaflets and pay days make them, in daily data.

The rhythm is a covariate that nobody gave. Its past is read from the whole panel, and its future fades as fast as the
rhythm has been broken before. Promotion calendars often repeat, so the same weeks of last year have a say too.
"""

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.loops import local_means
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, NormalEquations, share

_WEEK = 7
_FEWEST_WEEKS, _LEVEL_WEEKS = 10, 8
_ORDERS = (2, 3, 4)  # in weeks
_LAST_YEAR = (52, 53)  # lags: the same week, and the one that led to it
_RIDGE = 2.0  # in weeks
_CLEAR = 3.5  # times the squared order: what a rhythm must add to twice the log likelihood
_PERSISTENT = 0.2  # weeks that are more like the one before are a level that moves
_LARGEST = 4.0  # times the usual excess: a holiday's rush must not come back a fortnight later


def rhythm(demand: Array, exposure: Array, horizon: int, pool: Pool) -> Array | None:
    """A factor per series and day, or None if the panel has no rhythm. Both tables are 0 where demand is unknown."""
    periods = demand.shape[1]

    def expected() -> Array:
        return local_means(share(demand, exposure), exposure, _LEVEL_WEEKS * _WEEK) * exposure

    path = pool.learnt("path", lambda: _of_the_panel(demand.sum(axis=0), expected().sum(axis=0), horizon))
    if path is None:
        return None
    due = expected()
    weight, excess = np.minimum(due, 1), share(demand, due, 1.0) - 1
    noise = 1e-4 + share((weight * (excess - path[:periods]) ** 2).sum(axis=1), weight.sum(axis=1), 1.0)
    information, score = weight @ path[:periods] ** 2 / noise, (weight * excess) @ path[:periods] / noise
    evidence, usual = NormalEquations(information[:, None, None], score[:, None]), np.ones(1)
    loadings = evidence.own(usual, pool.learnt("spread", lambda: evidence.spread(usual)))
    return np.maximum(1 + loadings * path, 0.1)


def _of_the_panel(sold: Array, due: Array, horizon: int) -> Array | None:
    """The excess over the level, through the horizon: each week's strength times one shape over its days."""
    periods, weight = len(sold), np.minimum(share(due, float(np.median(due))), 1)
    if not weight.any() or periods < _FEWEST_WEEKS * _WEEK:
        return None
    excess = share(sold, due, 1.0) - 1
    usual = _LARGEST * np.median(np.abs(excess[weight > 0]))
    excess = excess.clip(-usual, usual)

    def weeks(values: Array, start: int) -> Array:
        return np.pad(values, (start, -(start + periods) % _WEEK)).reshape(-1, _WEEK)

    # A leaflet's week can start on any day.
    tables = [weeks(excess * weight, start) for start in range(_WEEK)]
    sizes, shapes = np.linalg.eigh([table.T @ table for table in tables])
    start = int(sizes[:, -1].argmax())
    shape = shapes[start, :, -1]
    seen = weeks(weight, start) @ shape**2
    path = _continued(tables[start] @ shape, seen, horizon // _WEEK + 2)
    return None if path is None else np.outer(path, shape).ravel()[start : start + periods + horizon]


def _continued(sums: Array, seen: Array, ahead: int) -> Array | None:
    """Each week's strength, by an autoregression on the weeks before. `seen` is how much of a week is known."""
    past = share(sums, np.maximum(seen, 0.5))
    gain, order = max((_gain(past, order), order) for order in _ORDERS)
    if gain <= 0 or past[1:] @ past[:-1] > _PERSISTENT * past @ past:
        return None
    lags, start = np.array([*range(1, order + 1), *_LAST_YEAR]), _LAST_YEAR[-1]
    slopes, _ = _autoregression(past, lags, order)
    path = np.pad(past, (start, ahead))
    for week in range(len(past) - 1, len(past) + ahead):
        path[start + week] = due = slopes @ path[start + week - lags]
        if week < len(past):
            path[start + week] += (sums[week] - seen[week] * due) / (seen[week] + 0.2 * (1 - seen[week]))
    return path[start:]


def _gain(past: Array, order: int) -> float:
    """How far the weeks just before are ahead of chance."""
    _, left = _autoregression(past, np.arange(1, order + 1), order)
    return float(-np.count_nonzero(past[order:]) * np.log(left) - _CLEAR * order**2)


def _autoregression(past: Array, lags: Counts, first: int) -> tuple[Array, float]:
    """The slopes, and the share of the squares that they leave, from week `first` on. A week before the data is 0."""
    before = np.pad(past, (lags[-1], 0))[np.arange(first, len(past))[:, None] + lags[-1] - lags]
    after, ridge = past[first:], (_RIDGE * np.mean(past**2) + TINY) * np.eye(len(lags))
    slopes = np.linalg.solve(before.T @ before + ridge, before.T @ after)
    return slopes, float((((after - before @ slopes) ** 2).sum() + TINY) / (after @ after + TINY))
