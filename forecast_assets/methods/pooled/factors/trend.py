"""Growth or decline at a steady rate, of the panel and of each series, as a factor that is 1 at the origin.

A trend counts if it explains the logarithms of demand clearly better than a wandering level, one step or a ramp
that is over. The longer it has lasted, the more slowly it fades. Growth goes on in a line and decline at a rate, so
neither runs away.
"""

from math import ceil, log

import numpy as np

from forecast_assets.core.compiled import ROW, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.loops import breaks, running_medians, usual_change
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import TINY, share

_BLOCKS, _FEWEST_BLOCKS = 36, 7  # a series' life is cut into equal ones
_WANDER = np.array([0.0, 0.05, 0.4, 5.0])  # the variance of a block's lasting change, over that of its noise
# How long a trend has lasted, as a share of the life; how a line bends in logarithms, where 0 is a steady rate; prior.
_SPANS, _BENDS, _PRIORS = np.array(
    [
        (1, 0.93, 0.04),
        (1, 0.6, 0.1),
        (1, 1e-6, 0.1),
        (1, -1.5, 0.06),
        (1, -6, 0.02),
        (0.65, 1e-6, 0.04),
        (0.42, 1e-6, 0.04),
        (0.27, 1e-6, 0.04),
    ]
).T
_STEP = 0.5  # its prior. Priors are relative to that of a level that only wanders.
_RAMPS, _RAMP = np.array([0.75, 0.5]), 0.04  # the shares of the life after which one is over, and the prior of each
_APART = 0.1  # the prior of a series that has no part in the panel's trend
_FEWEST_CHANGES = 3
_STRAY = 6.0  # usual changes between blocks, from the median of those around
_USUAL_CHANGE = 1.0  # over a trend or a step, in logarithms
_TEMPER = 0.8
_CLEAR, _CLEAR_IN_A_PANEL = 0.7, 0.35  # probabilities. A panel's sum seldom wanders as one series does.
_FADING, _SHORTEST_FADING = 0.5, 8  # of its span, and in periods
_FEWEST_SERIES = 8
_FARTHEST = 7.0  # in logarithms


def trend(demand: Array, exposure: Array, dense: Mask, horizon: int, pool: Pool, *, lifelong: bool = False) -> Array:
    """A factor per series and period. Both tables are 0 where demand is unknown.

    Where the season has not been taken out, only a `lifelong` trend can be told from it.
    """
    periods, factor = demand.shape[1], np.ones((len(demand), demand.shape[1] + horizon))
    demand, exposure = demand[dense], exposure[dense]
    priors = _PRIORS * (_SPANS == 1) if lifelong else _PRIORS

    def of_the_panel() -> Array:
        due = share(demand.sum(axis=1), exposure.sum(axis=1)) @ exposure
        enough = (exposure > 0).sum(axis=0) >= _FEWEST_SERIES
        return _path((demand.sum(axis=0) * enough)[None], (due * enough)[None], horizon, priors, _CLEAR_IN_A_PANEL)

    common = pool.learnt("panel", of_the_panel)
    if common.any():
        apart = _steadiness(demand, exposure) - _steadiness(demand, exposure * np.exp(common[:, :periods]))
        common = common * (_TEMPER * apart < -log(_APART))[:, None]
    path = common + _path(demand, exposure * np.exp(common[:, :periods]), horizon, priors, _CLEAR)
    ahead = path[:, periods:]
    path[:, periods:] = np.where(ahead > 0, np.log1p(np.abs(ahead)), ahead)
    factor[dense] = np.exp(path.clip(-_FARTHEST, _FARTHEST))
    return factor


def _steadiness(demand: Array, exposure: Array) -> Array:
    """The log likelihood of a level without a trend."""
    logs, weights, _ = _blocks(demand, exposure)
    return np.asarray(np.logaddexp.reduce(_fitted(logs, weights, np.zeros(logs.shape), _WANDER)[1], axis=1))


def _path(demand: Array, exposure: Array, horizon: int, priors: Array, least: float) -> Array:
    """In logarithms, for the rows whose trend has more than the `least` probability."""
    logs, weights, sizes = _blocks(demand, exposure)
    count, back = _BLOCKS - (weights > 0).argmax(axis=1), np.arange(1.0 - _BLOCKS, 1)
    spans = np.maximum(count[:, None] * _SPANS, _FEWEST_BLOCKS)
    others = [1, _STEP, *(_RAMP for _ in _RAMPS)]
    shapes, first = np.zeros((len(logs), len(others) + len(priors), _BLOCKS)), len(others)
    shapes[:, 1] = np.arange(_BLOCKS) >= breaks(logs, weights, 1)[:, None]
    shapes[:, 2:first] = _shape(np.minimum((1 + back / count[:, None, None]) / _RAMPS[:, None] - 1, 0), _BENDS[1])
    shapes[:, first:] = _shape(back / spans[:, :, None], _BENDS[:, None])
    found = [_fitted(logs, weights, np.ascontiguousarray(shape), _WANDER) for shape in shapes.swapaxes(0, 1)]
    change, evidence = np.stack(found, axis=2)
    likelihood = np.exp(_TEMPER * (evidence - evidence.max(axis=(1, 2), keepdims=True)))
    belief = np.array([*others, *priors])[:, None] * likelihood
    trending = belief[:, first:].sum(axis=(1, 2))
    # All or nothing: the rest of a trend that was half taken out would pass for noise.
    clear = (trending > least * belief.sum(axis=(1, 2))) & ((weights > 0).sum(axis=1) >= _FEWEST_BLOCKS)
    changes = (belief * change)[clear, first:].sum(axis=2) / trending[clear, None]
    past, steps = np.arange(1.0 - demand.shape[1], 1), np.arange(1, horizon + 1)
    path = np.zeros((len(logs), len(past) + horizon))
    for each in np.flatnonzero(priors):
        span, bend = (spans[clear, each] * sizes[clear])[:, None], _BENDS[each]
        change = changes[:, each, None]
        path[clear] += change * np.hstack([_shape(past / span, bend), _ahead(steps, span, bend, falls=change < 0)])
    return path


def _ahead(steps: Counts, span: Array, bend: float, *, falls: Mask) -> Array:
    """How `_shape` goes on, fading. A straight decline goes on straight, until it has halved."""
    fading = np.maximum(_FADING * span, _SHORTEST_FADING)
    ahead: Array = fading / span * np.expm1(-steps / fading) * bend / np.log1p(-bend)
    if bend > 0:
        return ahead
    left = 1 - np.log1p(-bend) * ahead
    straight = -(np.log(np.maximum(left, 0.5)) + np.minimum(2 * left - 1, 0)) / np.log1p(-bend)
    return np.where(falls, straight, ahead)


def _blocks(demand: Array, exposure: Array) -> tuple[Array, Array, Array]:
    """Without the stray ones: in logarithms, one period without a sale would hide any trend."""
    logs, weights, sizes = _in_blocks(np.ascontiguousarray(demand), np.ascontiguousarray(exposure))
    far = np.maximum(_STRAY * usual_change(logs, weights), _USUAL_CHANGE)
    return logs, weights * (np.abs(logs - running_medians(logs, weights)) <= far), sizes


def _shape(passed: Array, bend: Array) -> Array:
    """From -1 at the trend's start, and before it, to 0 at the origin."""
    return np.asarray(-np.log1p(bend * np.maximum(passed, -1)) / np.log1p(-bend))


@compiled(TABLE, TABLE)
def _in_blocks(demand: Array, exposure: Array) -> tuple[Array, Array, Array]:
    """The logarithm of each block's rate of demand, its weight, and the periods in each series' blocks."""
    logs, weights, sizes = np.zeros((len(demand), _BLOCKS)), np.zeros((len(demand), _BLOCKS)), np.ones(len(demand))
    periods = demand.shape[1]
    for row in range(len(demand)):
        first, least, sold, due = 0, np.inf, logs[row], weights[row]
        while first < periods - 1 and not exposure[row, first] > 0:
            first += 1
        sizes[row] = size = ceil((periods - first) / _BLOCKS)
        for period in range(first, periods):
            block = _BLOCKS - 1 - (periods - 1 - period) // size
            sold[block] += demand[row, period]
            due[block] += exposure[row, period]
            if demand[row, period] > 0:
                least = min(least, demand[row, period])
        for block in range(_BLOCKS):
            known = due[block] > TINY and least < np.inf
            sold[block] = log(max(sold[block], least / 2) / due[block]) if known else 0.0
            due[block] = min(2 * due[block] / size, 1.0) if known else 0.0
    return logs, weights, sizes


@compiled(TABLE, TABLE, TABLE, ROW)
def _fitted(values: Array, weights: Array, shape: Array, wander: Array) -> Array:
    """Per row and variance of a wandering level: the size of the shape beside it, and the log likelihood."""
    found = np.zeros((2, len(values), len(wander)))
    for row in range(len(values)):
        for each in range(len(wander)):
            count, level, beside, doubt = -1, 0.0, 0.0, 0.0
            squares, score, information, spread = TINY, 0.0, 0.0, 1.0
            for block in range(values.shape[1]):
                weight = weights[row, block]
                doubt += wander[each]
                if weight > 0:
                    error, term = values[row, block] - level, shape[row, block] - beside
                    variance, gain = doubt + 1 / weight, 1.0
                    count += 1
                    if count > 0:
                        squares, score = squares + error * error / variance, score + error * term / variance
                        information, spread = information + term * term / variance, spread * variance * weight
                        gain = doubt / variance
                    level, beside, doubt = level + gain * error, beside + gain * term, gain / weight
            if count >= _FEWEST_CHANGES:
                left = max(squares - score * score / (information + TINY), 1e-8)
                ridge = left / count / _USUAL_CHANGE**2
                found[0, row, each] = score / (information + ridge)
                found[1, row, each] = -(log(spread) + count * log(left) + log(1 + information / ridge)) / 2
    return found
