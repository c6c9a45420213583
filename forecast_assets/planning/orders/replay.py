"""What a way of ordering would have reached: stock is kept period by period against the demand that came."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import ratio
from forecast_assets.planning.orders.rule import Terms, advise, rounded
from forecast_assets.planning.orders.spread import Spread
from forecast_assets.planning.trials import Trial

AVERAGED_PERIODS = 13
Ordering = Callable[[int, Array], Array]  # from a period's place and the receipts from then on, stock included


@dataclass(frozen=True)
class Reached:
    cycles: int
    service_level: float
    fill_rate: float
    stock: float  # of all series, at the end of an average period
    cost: float  # NaN unless every series has costs


def recent_average(history: Array) -> Array:
    recent = np.maximum(history[:, -AVERAGED_PERIODS:], 0)
    return np.nan_to_num(ratio(np.nansum(recent, axis=1), (~np.isnan(recent)).sum(axis=1)))


def replay(ordering: Ordering, demand: Array, opening: Array, terms: Terms, *, backorders: bool) -> Reached:
    """Periods count from each series' first delivery. In one whose demand is unknown, nothing is sold."""
    (count, length), rows = demand.shape, np.arange(len(demand))
    receipts, stock = np.zeros((count, length + terms.periods.max())), opening
    left, short, wanted = np.zeros(demand.shape), np.zeros(demand.shape), np.maximum(np.nan_to_num(demand), 0)
    for period in range(length):
        if (reviewed := period % terms.review == 0).any():
            ahead = receipts[:, period:].copy()
            ahead[:, 0] += stock
            receipts[rows, period + terms.lead_time] += ordering(period, ahead) * reviewed
        stock = stock + receipts[:, period] - wanted[:, period]
        left[:, period], short[:, period] = np.maximum(stock, 0), np.clip(-stock, 0, wanted[:, period])
        stock = stock if backorders else left[:, period]
    since = np.arange(length) - terms.lead_time[:, None]
    counts = since >= 0
    cycle = (rows[:, None] * length + since // terms.review[:, None])[counts]
    known, failed = (np.bincount(cycle, each[counts]) > 0 for each in (~np.isnan(demand), short > 0))
    costs = terms.holding_cost[:, None] * left + terms.shortage_cost[:, None] * short
    return Reached(
        cycles=int(known.sum()),
        service_level=float(1 - failed.sum() / max(known.sum(), 1)),
        fill_rate=float(1 - short[counts].sum() / (wanted[counts].sum() or 1)),
        stock=float(np.nansum(ratio((left * counts).sum(axis=1), counts.sum(axis=1)))),
        cost=float(costs[counts].sum()),
    )


def _newest(trials: Sequence[Trial], period: int) -> tuple[int, int]:
    """The last trial made by a period, which counts from the first one's origin, and its age."""
    ages = [trials[0].fold.end + period - each.fold.end for each in trials]
    age = min(each for each in ages if each >= 0)
    return ages.index(age), age


def by_forecast(
    trials: Sequence[Trial], spreads: Sequence[Spread], terms: Terms, paths: int, *, backorders: bool
) -> Ordering:
    def order(period: int, receipts: Array) -> Array:
        place, age = _newest(trials, period)
        point, due = trials[place].point, period % terms.review == 0
        point, orders = point[due, min(age, point.shape[1] - 1) :], np.zeros(len(due))
        spread, own = spreads[place].rows(due), terms.rows(due)
        orders[due] = advise(point, spread, own, receipts[due], paths, backorders=backorders).order
        return orders

    return order


def by_cover(trials: Sequence[Trial], terms: Terms, extra: float) -> Ordering:
    """Up to the lead time, the review and `extra` periods of the average that was known at the newest trial."""
    levels = [recent_average(each.history) * (terms.periods + extra) for each in trials]

    def order(period: int, receipts: Array) -> Array:
        return rounded(np.round(levels[_newest(trials, period)[0]] - receipts.sum(axis=1)), terms.pack, terms.minimum)

    return order
