"""Strong and weak weeks that follow one another in a rhythm, as leaflets and pay days make them, in daily data.

The rhythm is a covariate that nobody gave. Its past is read from the whole panel, and its future fades as fast as the
rhythm has been broken before.
"""

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.pooled.loops import local_means
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, NormalEquations, share

_WEEK = 7
_FEWEST_WEEKS, _LEVEL_WEEKS = 10, 8
_ORDERS = (2, 3, 4)  # in weeks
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
    gain, slopes = max((_autoregression(past, order) for order in _ORDERS), key=lambda fit: fit[0])
    if gain <= 0 or past[1:] @ past[:-1] > _PERSISTENT * past @ past:
        return None
    path = np.append(past, np.zeros(ahead))
    for week in range(len(past) - 1, len(path)):
        path[week] = slopes @ path[week - len(slopes) : week][::-1]
        if week < len(past):
            path[week] += (sums[week] - seen[week] * path[week]) / (seen[week] + 0.2 * (1 - seen[week]))
    return path


def _autoregression(past: Array, order: int) -> tuple[float, Array]:
    """How far it is ahead of chance, and its slopes."""
    before = np.column_stack([past[order - lag : -lag] for lag in range(1, order + 1)])
    after, ridge = past[order:], (_RIDGE * np.mean(past**2) + TINY) * np.eye(order)
    slopes = np.linalg.solve(before.T @ before + ridge, before.T @ after)
    left = (((after - before @ slopes) ** 2).sum() + TINY) / (after @ after + TINY)
    return float(-np.count_nonzero(after) * np.log(left) - _CLEAR * order**2), slopes
