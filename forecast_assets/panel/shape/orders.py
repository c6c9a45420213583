"""One-off orders: a sale far above those around it, of a size that the series has not made a habit of.

A second high period in a row is a step until sales fall back, and spikes that recur are demand. A rare return
in a steady seller is a one-off too, since it often takes back such an order. A strong season is taken out first.
"""

from collections.abc import Iterator
from math import exp, log, sqrt

import numpy as np
from numpy.typing import NDArray

from forecast_assets.core.compiled import INTEGER, MASKS, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, known, row_mean
from forecast_assets.methods.pooled.factors.standing import SLACK, intervals_of, third_largest
from forecast_assets.panel.shape.yearly import Yearly

_NEAR = 8  # sales on each side
_FEWEST_SALES = 4
_TIMES_USUAL = 3.0
_RAISED = 1.5  # times the usual sale
_SPREADS = 3.5  # of the logarithms of the series' other sales; more when they are few
_COUNT_SPREADS = 8.0
_STEADY = 0.2  # a spread
_KEPT_SPREADS = 3.0  # beyond that one: the more erratic a series, the more of a large order is its nature
_TRENDING = 2.0  # mean changes from one sale to the next
_SOLD_OUT = 1.25  # times the largest of the sales before it
_ABOVE_ORDERS = 1.25  # times the third largest sale, up to which a sale may be a standing order
_LONG = 48  # periods, in which two orders are not yet a habit
_MOST_RETURNS, _SALES_A_RETURN = 2, 12
_CALM = 20  # periods, and at least a year, after which two orders close together are no season


def shared(raised: Counts, sellers: Counts) -> NDArray[np.bool_]:
    """The periods in which far more series than usual sold well above their level."""
    expected = sellers * raised.sum() / max(sellers.sum(), 1)
    return np.asarray(raised >= 2 * expected + 3 * np.sqrt(expected) + 2)


@compiled(TABLE, MASKS, MASKS)
def sell_outs(values: Array, in_stock: Mask, out_of_stock: Mask) -> Mask:
    """The stock-outs that sold clearly more than any of the last periods in stock. Demand was at least that."""
    found, latest = np.zeros(values.shape, np.bool_), np.empty(_NEAR)
    for row in range(len(values)):
        latest[:], count = 0, 0
        for column in range(values.shape[1]):
            if in_stock[row, column] and values[row, column] > 0:
                latest[count % _NEAR], count = values[row, column], count + 1
            elif out_of_stock[row, column] and count >= _FEWEST_SALES:
                found[row, column] = values[row, column] > _SOLD_OUT * latest.max()
    return found


@compiled()
def _rise(sales: Array, sums: Array, sale: int, without: int) -> float:
    """Over the mean of the near sales on its higher side, `without` one of them unless that is the sale itself."""
    low, high = max(sale - _NEAR, 0), min(sale + 1 + _NEAR, len(sales))
    before = (sums[sale] - sums[low] - sales[without] * (without < sale)) / max(sale - low - (without < sale), 1)
    after = (sums[high] - sums[sale + 1] - sales[without] * (without > sale)) / max(
        high - sale - 1 - (without > sale), 1
    )
    return float(sales[sale] / max(before, after))


@compiled()
def _twin(sales: Array, sums: Array, sale: int) -> int:
    """A second order near this one, which would hide it; else the sale itself."""
    if sales[sale] < _TIMES_USUAL * min(sales[max(sale - 1, 0)], sales[min(sale + 1, len(sales) - 1)]):
        return sale
    twin = sale + 1 if sale == 0 else sale - 1
    for other in range(max(sale - _NEAR, 0), min(sale + 1 + _NEAR, len(sales))):
        if other != sale and sales[other] > sales[twin]:
            twin = other
    return twin if min(_rise(sales, sums, sale, twin), _rise(sales, sums, twin, sale)) >= _TIMES_USUAL else sale


@compiled()
def _has_likes(sales: Array, columns: Counts, rises: Array, sale: int, twin: int, year: int) -> bool:
    """Whether other sales of at least half its size make this one a step, a season or a habit."""
    first, second = min(sale, twin), max(sale, twin)
    is_burst = first < second and columns[first] - columns[0] >= max(year, _CALM)
    is_over = is_burst and second + 1 < len(sales)
    rivals = 0
    for other in range(len(sales)):
        if other != sale and sales[other] >= sales[sale] / 2:
            apart = abs(columns[other] - columns[sale])
            is_step = abs(other - sale) == 1 and apart <= _NEAR and not (is_over and other == twin)
            if is_step or abs(apart - year) <= year // 40:
                return True
            rivals += (other == twin or rises[other] >= _RAISED) and apart <= max(2 * year, _LONG)
    may_have_one = is_burst or columns[-1] - columns[0] >= _LONG
    return bool(rivals > may_have_one)


@compiled()
def _spread(sales: Array, rises: Array, sale: int, twin: int) -> float:
    """Of the logarithms of the sales, without this one, its twin and the spikes of at least half its size.

    It is the mean of two. Their rises miss how skewed sales can be, and their changes overstate it by every dip.
    """
    risen, above, changed, changes, last = _STEADY**2, 1, _STEADY**2, 1, 0.0
    for other, value in enumerate(sales):
        if other in (sale, twin) or (value >= sales[sale] / 2 and rises[other] >= _RAISED):
            continue
        if rises[other] > 1:
            risen, above = risen + log(rises[other]) ** 2, above + 1
        if last:
            changed, changes = changed + log(value / last) ** 2 / 2, changes + 1
        last = value
    return (sqrt(risen / above) + sqrt(changed / changes)) / 2


@compiled()
def _steady_level(near: Array) -> float:
    """The median of these periods, if none but a return is under half of it. Else 0."""
    sales = np.sort(near[near >= 0])
    return (
        float(sales[len(sales) // 2]) if len(sales) >= _FEWEST_SALES and 2 * sales[0] > sales[len(sales) // 2] else 0.0
    )


@compiled()
def _reached(sales: Array, sale: int, twin: int) -> float:
    """The sale before this one, if a trend has taken it far from the mean of those before. Else 0."""
    stop = min(sale, twin) if abs(sale - twin) == 1 else sale
    logs = np.log(sales[max(stop - _NEAR, 0) : stop])
    if len(logs) < _NEAR:
        return 0.0
    changes = np.abs(logs[1:] - logs[:-1])
    is_trend = abs(logs[-1] - logs.mean()) > max(_TRENDING * changes.mean(), changes.max())
    return float(sales[stop - 1]) if is_trend else 0.0


def one_offs(values: Array, year: int) -> tuple[Array, Counts, Mask]:
    """What counts of each one-off order and 0 elsewhere, and how many series were raised in each period.

    Last come the sales that were judged against the same period of other years.
    """
    usual, raised = _one_offs(values, year)
    compared = np.zeros(values.shape, bool)
    if yearly := Yearly.of(values, year):
        by_season = _for_the_time_of_year(values[yearly.rows], yearly, year)
        compared[yearly.rows] = ~np.isnan(by_season)
        usual[compared] = by_season[compared[yearly.rows]]
    for row, orders, bulk, interval in _standing_orders_beside_bulk(values, year):
        between, among = np.where(orders, np.nan, values[row]), np.where(orders | bulk, values[row], np.nan)
        if np.count_nonzero(between[~bulk] > 0) < _FEWEST_SALES:
            continue
        as_sale, as_order = _one_offs(np.array([between, among]), year)[0]
        for column in np.flatnonzero(bulk):
            is_due = interval - interval // SLACK <= np.abs(np.flatnonzero(orders) - column).min() <= 2 * interval
            usual[row, column] = as_order[column] if is_due and as_sale[column] else as_sale[column]
    return usual, raised, compared


def _for_the_time_of_year(values: Array, yearly: Yearly, year: int) -> Array:
    """What counts of each one-off order, judged without the season. NaN where the other years cannot tell."""
    season = yearly.usual / row_mean(yearly.usual)[:, None]
    usual = _one_offs(values / season, year)[0] * season
    is_whole = ~(values % 1 > 0).any(axis=1, keepdims=True)
    is_chance = is_whole & (values - usual < _COUNT_SPREADS * np.sqrt(usual))
    beside = np.pad(values, ((0, 0), (1, 1)), constant_values=np.nan)
    is_level = values < _RAISED * np.fmin(beside[:, :-2], beside[:, 2:])
    usual[(values > 0) & (usual > 0) & (is_chance | is_level | (values < yearly.most))] = 0
    # Orders of one size are a habit, though they differ as multiples of the season.
    habit = third_largest(np.where(values > _TIMES_USUAL * yearly.usual, values, 0))[:, None]
    usual[(usual > 0) & (values < 2 * habit)] = np.nan
    return np.where(is_whole, np.rint(usual), usual)


def _standing_orders_beside_bulk(values: Array, year: int) -> Iterator[tuple[int, Mask, Mask, int]]:
    """Each row with a standing order and a far larger sale: its periods of both kinds, and the order's interval.

    Such orders are no spread. The larger sale is judged by the sales between them, and also by them if one was due.
    """
    sales = np.fmax(values, 0)
    size = third_largest(sales)
    rows = np.flatnonzero(sales.max(axis=1, initial=0) > _RAISED * size)
    sales, size = sales[rows], size[rows, None]
    mean = np.minimum(sales, size).sum(axis=1, keepdims=True) / known(values[rows])[:, None]
    bulk = sales > _ABOVE_ORDERS * size
    orders = (sales > np.maximum(size / 2, mean)) & ~bulk
    without, with_bulk = intervals_of(1.0 * orders), intervals_of(1.0 * (orders | bulk))
    intervals = np.where(without > 0, without, with_bulk)  # it may have come in an order's place
    for each in np.flatnonzero((intervals > 1) & (intervals < year - 1)):
        yield rows[each], orders[each], bulk[each], intervals[each]


@compiled(TABLE, INTEGER)
def _one_offs(values: Array, year: int) -> tuple[Array, Counts]:
    width = values.shape[1]
    usual, raised = np.zeros(values.shape), np.zeros(width, np.int64)
    columns, twins = np.empty(width, np.int64), np.empty(width, np.int64)
    sales, sums, rises = np.empty(width), np.zeros(width + 1), np.empty(width)
    for row in range(len(values)):
        count, is_whole, returns = 0, True, 0
        for column in range(width):
            value = values[row, column]
            returns += value < 0
            if value > 0:
                columns[count], sales[count], sums[count + 1] = column, value, sums[count] + value
                count, is_whole = count + 1, is_whole and value == np.floor(value)
        if count < _FEWEST_SALES or returns > min(_MOST_RETURNS, count // _SALES_A_RETURN):
            continue
        for column in range(width if returns else 0):
            if values[row, column] < 0:
                level = _steady_level(values[row, max(column - _NEAR, 0) : column + 1 + _NEAR])
                usual[row, column] = np.rint(level) if is_whole else level
        for sale in range(count):
            twins[sale] = _twin(sales[:count], sums, sale)
            rises[sale] = _rise(sales[:count], sums, sale, twins[sale])
            raised[columns[sale]] += rises[sale] >= _RAISED
        for sale in range(count):
            if rises[sale] >= _TIMES_USUAL:
                value = sales[sale]
                level = value / rises[sale]
                if is_whole and value - level < _COUNT_SPREADS * sqrt(level):
                    continue
                if _has_likes(sales[:count], columns[:count], rises, sale, twins[sale], year):
                    continue
                spread = _spread(sales[:count], rises, sale, twins[sale])
                if log(rises[sale]) > (_SPREADS + 12 / count) * spread:
                    level *= exp(_KEPT_SPREADS * max(spread - _STEADY, 0))
                    level = _reached(sales, sale, twins[sale]) or level
                    usual[row, columns[sale]] = np.rint(level) if is_whole else level
    return usual, raised
