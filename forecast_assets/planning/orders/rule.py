"""The order: stock is run down through the lead time on sample paths, and enough of what is then missing is ordered."""

import math
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.planning.orders.spread import Spread, sample_paths, through

_NEGLIGIBLE = 0.01  # of a unit


@dataclass(frozen=True)
class Terms:
    """A value per series. The costs are NaN where a service level is the aim, and the other way round."""

    lead_time: Counts
    review: Counts
    service_level: Array
    holding_cost: Array
    shortage_cost: Array
    pack: Counts
    minimum: Counts
    seed: Counts  # so that one series' order does not depend on the others

    def rows(self, which: Mask | Counts) -> Self:
        return replace(self, **{each.name: getattr(self, each.name)[which] for each in fields(self)})

    @property
    def periods(self) -> Counts:
        return self.lead_time + self.review

    @property
    def chance(self) -> Array:
        """Of not running out in a cycle. With costs, it is the critical ratio."""
        critical = self.shortage_cost / (self.shortage_cost + self.holding_cost * self.review)
        return np.where(np.isnan(self.service_level), critical, self.service_level)


def rounded(need: Array, pack: Counts, minimum: Counts) -> Array:
    """Up to the minimum and to whole packs, if anything is needed."""
    units = np.ceil(need - _NEGLIGIBLE)
    return np.where(units > 0, np.ceil(np.maximum(units, minimum) / pack) * pack, 0.0)


@dataclass(frozen=True)
class Advice:
    order: Array
    need: Array  # before rounding; negative where there is more than enough
    safety_stock: Array
    stockout_chance: Array


def _missing(demand: Array, receipts: Array, lead_time: int, *, backorders: bool) -> Array:
    """(periods of the cycle, paths): what would be short at each period's end with no order."""
    balance = np.cumsum(demand - receipts[:, None], axis=0)
    lost = 0 if backorders else balance[:lead_time].max(axis=0, initial=0)
    return np.asarray(balance[lead_time:] - lost)


def _least_cost(worst: Array, holding: float, shortage: float) -> float:
    """One more unit is worth ordering while the sale that it may save outweighs the periods that it may be held."""
    order = worst.argsort(axis=None)
    costs = np.cumsum(holding + shortage * (order >= worst.size - worst.shape[1]))
    return float(worst.flat[order[min(np.searchsorted(costs, shortage * worst.shape[1]), worst.size - 1)]])


def advise(point: Array, spread: Spread, terms: Terms, receipts: Array, paths: int, *, backorders: bool) -> Advice:
    """`receipts` (series, periods) reach the shelf at a period's start. The first holds what is there already."""
    point = through(point, terms.periods)
    chance, found = spread.chance_of_sales(point), np.empty((len(point), 4))
    alone, whole = spread.variances(point / chance[:, None])
    # Where sales are lost, a surplus outlasts its cycle: the next orders are placed before anyone knows of it.
    holding = terms.holding_cost * (1 + (not backorders) * terms.lead_time / terms.periods)
    for row, periods in enumerate(terms.periods):
        mean, level = point[row, :periods], terms.service_level[row]
        demand = sample_paths(mean / chance[row], alone[row], whole[row], paths, terms.seed[row])
        demand[:, round(chance[row] * paths) :] = 0
        missing = _missing(demand, receipts[row, :periods], terms.lead_time[row], backorders=backorders)
        worst = np.maximum.accumulate(missing)
        if np.isnan(level):
            need = _least_cost(worst, holding[row], terms.shortage_cost[row])
        else:
            need = np.sort(worst[-1])[math.ceil(level * worst.shape[1]) - 1]
        order = rounded(np.asarray(need), terms.pack[row], terms.minimum[row])
        # The paths' own mean is off by chance, so only the share of the lead time's demand that is lost is theirs.
        lost = (demand.sum(axis=0) - missing[-1]).mean() - receipts[row, :periods].sum()
        drawn, expected = demand[: terms.lead_time[row]].sum(axis=0).mean(), mean[: terms.lead_time[row]].sum()
        left = order + receipts[row, :periods].sum() + (lost * expected / drawn if drawn else 0) - mean.sum()
        found[row] = order, need, left, np.count_nonzero(worst[-1] > order + _NEGLIGIBLE) / worst.shape[1]
    return Advice(*found.T)
