"""Standing orders: a series' large sales that come at a fixed interval of its own, such as every sixth week."""

from math import log

import numpy as np

from forecast_assets.core.compiled import INTEGER, TABLE, compiled
from forecast_assets.methods.base import Array, History, Mask
from forecast_assets.methods.demand.rows import Counts, blocks, known, ratio, zero_filled
from forecast_assets.methods.pooled.factors.cycles import own_cycle
from forecast_assets.methods.pooled.factors.shifts import shifts
from forecast_assets.methods.pooled.shrinkage import TINY, share

_LATEST, _VERY_LATEST, _FEWEST = 12, 4, 3  # intervals
_LARGE, _LARGE_BEFORE = 0.5, 0.2  # of the third largest sale; the second finds an order that has grown
_CLEAR = 7.0  # the log likelihood by which regular intervals must be ahead of chance
SLACK = 7  # an order may be off by one period in so many
_CHANGED, _CHANGED_IF_FEW = 2.0, 10.0  # how many times a change must cut the squared error, and more over few orders
_MISSED, _ORDERS_A_MISS = 0.35, 8  # of the usual order; and the fewest orders for each miss that is rare
_LIFT = 0.05  # of the mean sale between orders, so that a step to 0 has a logarithm
_MONTH = (30, 31)  # days


def standing_orders(demand: Array, exposure: Array, history: History, horizon: int) -> tuple[Array, Mask]:
    """A factor per series and period, and the periods that do not tell what the next orders will be.

    Those lie before an order last changed, or are a rare one that was missed. The calendar's intervals are left to its
    own factors.
    """
    times, rate = np.arange(demand.shape[1] + horizon), share(demand, exposure)
    intervals, factor, outdated = intervals_of(rate), np.ones((len(demand), len(times))), np.zeros(demand.shape, bool)
    for interval in np.setdiff1d(intervals, _of_the_calendar(history)):
        rows = intervals == interval
        outdated[rows] = _outdated(rate[rows], exposure[rows], int(interval))
        outdated[rows] |= _missed(rate[rows], exposure[rows] * ~outdated[rows], int(interval))
        sold, due = (each[rows] * ~outdated[rows] for each in (demand, exposure))
        factor[rows] = own_cycle(sold, share(sold.sum(axis=1), due.sum(axis=1))[:, None] * due, times % interval)
    return factor, outdated


def base_shifts(demand: Array, exposure: Array, history: History) -> Array:
    """What to add to the demand from before a clear shift in the sales between standing orders that kept their size."""
    rate, added = share(demand, exposure), np.zeros(demand.shape)
    intervals, times = intervals_of(rate), np.arange(demand.shape[1])
    for interval in np.setdiff1d(intervals, _of_the_calendar(history)):
        rows = intervals == interval
        is_due = times % interval == _place(rate[rows], interval)
        is_order = is_due | (rate[rows] > _LARGE * third_largest(rate[rows])[:, None])
        is_known = exposure[rows] > 0
        added[rows] = _base_shifts(np.where(is_known, rate[rows], np.nan), is_order & is_known, history)
    return added * exposure


def _base_shifts(rate: Array, is_order: Mask, history: History) -> Array:
    """The base under an order is the sale before it. A series whose orders shifted too is left to `shifts`."""
    latest = np.maximum.accumulate(np.where(is_order, 0, np.arange(rate.shape[1])), axis=1)
    base = np.take_along_axis(np.where(is_order, np.nan, rate), latest, axis=1).clip(0)
    lifted = base + _LIFT * ratio(zero_filled(base).sum(axis=1), known(base))[:, None]
    factor = shifts(lifted, history)
    before = factor != 1
    most = np.where(before, 0, zero_filled(base)).max(axis=1, keepdims=True)  # or a stray sale would be blown up
    added = zero_filled(np.clip(lifted / factor - lifted, -base, most))

    def mean_order(values: Array, periods: Mask) -> Array:
        return share(np.where(is_order & periods, values, 0).sum(axis=1), (is_order & periods).sum(axis=1), np.nan)

    since = mean_order(rate, ~before)
    off_if_kept, off_if_shifted = (np.abs(mean_order(each, before) - since) for each in (rate + added, rate / factor))
    return np.where((off_if_shifted < off_if_kept)[:, None], 0.0, added)


def has_standing_order(history: History) -> Mask:
    """One that a seasonal pattern cannot hold. It can hold two peaks a season, if they keep their time and base."""
    if has_standing_order not in history.derived:
        parts = [_beyond_the_season(history.values[rows], history) for rows in blocks(*history.values.shape)]
        history.derived[has_standing_order] = np.concatenate(parts)
    return np.asarray(history.derived[has_standing_order])


def _beyond_the_season(values: Array, history: History) -> Mask:
    intervals = intervals_of(rate := np.fmax(values, 0, order="C"))
    found, half = ~np.isin(intervals, _of_the_calendar(history)), history.seasons[0] // 2
    if (rows := found & (2 * intervals == history.seasons[0])).any():
        rate, present = rate[rows], np.isfinite(values[rows], order="C") * 1.0
        outdated = _outdated(rate, present, half)
        moved = outdated & (_place(rate * outdated, half) != _place(rate * ~outdated, half))
        found[rows] = (moved | _missed(rate, present, half) | (base_shifts(rate, present, history) != 0)).any(axis=1)
    return found


def _place(rate: Array, interval: int) -> Counts:
    """(series, 1): the period of the interval that sold most."""
    places = np.arange(rate.shape[1])[:, None] % interval == np.arange(interval)
    return np.asarray((rate @ places).argmax(axis=1, keepdims=True))


def _of_the_calendar(history: History) -> tuple[int, ...]:
    """A yearly peak that lasts two periods, or moves as Easter does, can seem to come a period early or late."""
    year = (history.seasons[0] - 1, history.seasons[0] + 1) if history.frequency in ("month", "week") else ()
    return (0, 1, *history.seasons, *year, *(_MONTH if history.frequency == "day" else ()))


@compiled()
def _squares(rate: Array, weight: Array, interval: int) -> Array:
    """The squared error of a mean for each place in the interval, over the first 0, 1, 2... periods."""
    found, means, weights = np.zeros(len(rate) + 1), np.zeros(interval), np.zeros(interval)
    for period in range(len(rate)):
        place = period % interval
        error, weights[place] = rate[period] - means[place], weights[place] + weight[period]
        means[place] += error * weight[period] / max(weights[place], TINY)
        found[period + 1] = found[period] + weight[period] * error * (rate[period] - means[place])
    return found


def on_top(demand: Array, exposure: Array, orders: Array, calendar: Array) -> Array:
    """A correction for the orders that keep their size while the `calendar`'s factor moves the series' other sales."""
    correction, rows = np.ones(orders.shape), (orders != 1).any(axis=1)
    usual = np.quantile(orders[rows], 0.25, axis=1, keepdims=True)
    added = share(
        usual + share(np.maximum(orders[rows] - usual, 0), calendar[rows]), np.maximum(orders[rows], usual), 1.0
    )

    def explained(due: Array) -> Array:
        return share((demand[rows] * due).sum(axis=1) ** 2, (due**2).sum(axis=1))

    fits = explained(exposure[rows] * added[:, : demand.shape[1]]) > explained(exposure[rows])
    correction[rows] = np.where(fits[:, None], added, 1.0)
    return correction


@compiled(TABLE, TABLE, INTEGER)
def _outdated(rate: Array, weight: Array, interval: int) -> Mask:
    """The periods before the order began, moved, stopped or changed in size, if two patterns fit far better."""
    found, periods = np.zeros(rate.shape, np.bool_), rate.shape[1]
    for row in range(len(rate)):
        before, after = (
            _squares(rate[row], weight[row], interval),
            _squares(rate[row, ::-1], weight[row, ::-1], interval),
        )
        known = np.flatnonzero(weight[row])
        last = known[-1] + 1 - _FEWEST * interval
        least, start = before[-1] / (_CHANGED + _CHANGED_IF_FEW * interval / len(known)) - 1e-9, 0
        for period in range(known[0] + interval, last + 1):
            if before[period] + after[periods - period] <= least:
                least, start = before[period] + after[periods - period], period
        found[row, :start] = True
    return found


@compiled(TABLE, TABLE, INTEGER)
def _missed(rate: Array, weight: Array, interval: int) -> Mask:
    """The periods in which an order was due and none came, if that is rare. Two in a row may be its end."""
    found, slack = np.zeros(rate.shape, np.bool_), interval // SLACK
    for row in range(len(rate)):
        sold = np.bincount(np.arange(rate.shape[1]) % interval, rate[row] * (weight[row] > 0))
        due = np.arange(sold.argmax(), rate.shape[1], interval)
        due = due[weight[row][due] > 0]
        sizes = np.array([rate[row, max(period - slack, 0) : period + slack + 1].max() for period in due])
        missed = due[sizes < _MISSED * np.median(sizes)] if len(due) else due
        if len(missed) <= len(due) // _ORDERS_A_MISS and (missed[1:] - missed[:-1] > interval).all():
            for period in missed:
                found[row, max(period - slack, 0) : period + slack + 1] = True
    return found


@compiled()
def _usual(gaps: Array) -> int:
    """The interval that most of these keep to, beyond chance. Else 0."""
    found, best, count = 0, _CLEAR, len(gaps)
    rare = 1 - count / max(gaps.sum(), 1)
    for usual in gaps[: count if count >= _FEWEST and rare > 0 else 0]:
        slack, hits, total = usual // SLACK, 0, 0.0
        for gap in gaps:
            hits, total = hits + (abs(gap - usual) <= slack), total + gap * (abs(gap - usual) <= slack)
        chance, kept = rare ** (usual - slack - 1) - rare ** (usual + slack), hits / count
        ahead = hits * log(kept / chance) + (count - hits) * log((1 - kept + 1e-9) / (1 - chance))
        if kept > max(chance, 0.5) and ahead > best:
            best, found = ahead, round(total / hits)
    return found


@compiled()
def _interval(rate: Array, large: float) -> int:
    gaps, count, later = np.empty(_LATEST), 0, -1
    for period in range(len(rate) - 1, -1, -1):
        if count < _LATEST and rate[period] > large:
            gaps[count] = later - period
            count, later = count + (later >= 0), period
    usual, lately = _usual(gaps[:count]), _usual(gaps[: min(count, _VERY_LATEST)])
    return lately if lately and abs(lately - usual) > usual // SLACK else usual


@compiled()
def _third_largest(rate: Array) -> float:
    first = second = third = 0.0
    for value in rate:
        first, second, third = max(first, value), max(second, min(first, value)), max(third, min(second, value))
    return third


@compiled(TABLE)
def third_largest(rate: Array) -> Array:
    """Of each row. It is the size of a standing order, beside up to two larger sales."""
    return np.array([_third_largest(row) for row in rate])


@compiled(TABLE)
def intervals_of(rate: Array) -> Counts:
    """The periods between each row's latest large sales, if they are too regular for chance. Else 0."""
    found = np.zeros(len(rate), np.int64)
    for row in range(len(rate)):
        third = _third_largest(rate[row])
        found[row] = _interval(rate[row], _LARGE * third) or _interval(rate[row], _LARGE_BEFORE * third)
    return found
