"""Filling a covariate's gaps, so that no model can tell from a gap, or from its filling, whether something sold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from forecast_assets.core.identity import mix
from forecast_assets.intake.covariates.meanings import FAR, LEVELS, OFFERS, OPEN, PRICES, RARE, is_price
from forecast_assets.intake.layouts.names import words_of
from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.covariates.peers import from_peers
from forecast_assets.panel.covariates.vintages import CovariateGrid
from forecast_assets.panel.truth import Cells

_DONORS = 7


@dataclass(frozen=True)
class Filled:
    values: Array  # NaN only for a series that has no value at all
    labels: tuple[str, ...]
    assumed: Mask  # where the plan was silent
    assumption: str  # what stands there, in words

    def rows(self, which: Mask) -> "Filled":
        own = which if len(self.values) == len(which) else slice(None)
        return replace(self, values=self.values[own], assumed=self.assumed[own])


def _last_given(given: Mask) -> Cells:
    return np.asarray(np.maximum.accumulate(np.where(given, np.arange(given.shape[1]), -1), axis=1))


def _neighbours(given: Mask) -> tuple[Cells, Cells]:
    """The columns of the values before and after each cell. At an edge, both are the one that there is."""
    width = given.shape[1]
    before, after = _last_given(given), width - 1 - _last_given(given[:, ::-1])[:, ::-1]
    return np.where(before < 0, after, before) % width, np.where(after == width, before, after) % width


def carried(values: Array) -> Array:
    """The last value, and before the first one that one."""
    given = ~np.isnan(values)
    return values if given.all() else np.take_along_axis(values, _neighbours(given)[0], axis=1)


def _packed(values: Array, cells: Mask) -> Array:
    return np.take_along_axis(values, np.argsort(~cells, axis=1, kind="stable"), axis=1)


def _smallest(sales: Array) -> Mask:
    """Each series' smallest sales, which are the most like a period with none."""
    ordered, count = np.sort(np.where(sales > 0, sales, np.inf), axis=1), (sales > 0).sum(axis=1, keepdims=True)
    return (sales > 0) & (sales <= np.take_along_axis(ordered, count // 4, axis=1))


def _disguised(values: Array, lends: Mask) -> Array:
    """For values that exist only where something sold. Carried forward, each change would mark a sale.

    Values that mostly stay as they are change anywhere within a gap. Others are taken from a cell that `lends`, a few
    sales earlier.
    """
    given, column = ~np.isnan(values), np.arange(values.shape[1])
    counts = given.sum(axis=1, keepdims=True)
    packed = _packed(values, given)
    far = np.take_along_axis(packed, (column + counts // 2) % counts.clip(min=1), axis=1)
    by_chance = ((packed == far).sum() + 0.5) / (counts.sum() + 1)
    stays = (packed[:, 1:] == packed[:, :-1]).sum() / max((counts - 1).clip(min=0).sum(), 1)
    if stays - by_chance >= (1 - by_chance) / 2:
        before, after = _neighbours(given)
        lasts = mix((before * len(column) + after).astype(np.uint64)) % (after - before).clip(min=1).astype(np.uint64)
        return np.take_along_axis(values, np.where(column - before <= lasts, before, after), axis=1)
    lends = given & (lends | ~(given & lends).any(axis=1, keepdims=True))
    donors = (lends.cumsum(axis=1) - 2 - column % _DONORS) % lends.sum(axis=1, keepdims=True).clip(min=1)
    return np.where(given, values, np.take_along_axis(_packed(values, lends), donors, axis=1))


def _follows_sales(given: Mask, sales: Array) -> bool:
    sold, unsold = np.abs(sales) > 0, sales == 0
    if len(given) != len(sales) or not (sold.any() and unsold.any()):
        return False
    given = given[:, : sales.shape[1]]
    return bool(given[unsold].mean() < 0.05 * given[sold].mean())


def _is_sparse(grid: CovariateGrid, given: Mask, sales: Array) -> bool:
    """Whether it is mostly empty between its first value and its last, where there were sales to give it for."""
    inside = np.logical_or.accumulate(given, axis=1) & np.logical_or.accumulate(given[:, ::-1], axis=1)[:, ::-1]
    sold = np.abs(sales) > 0
    wanted = (inside | grid.blank)[:, : sales.shape[1]] & (sold if len(given) == len(sold) else sold.any(axis=0))
    return bool(given[:, : sales.shape[1]][wanted].sum() < 0.7 * wanted.sum())


def _stand_ins(words: frozenset[str], grid: CovariateGrid, sales: Array) -> Mask:
    """The zeros that may only say that nothing sold, like revenue over no units, or a flag from lines filled up."""
    zeros = (grid.values == 0) & (np.arange(grid.values.shape[1]) < grid.realised) & (not grid.labels)
    if not (words & (PRICES | OFFERS) and zeros.any() and _follows_sales(np.nan_to_num(grid.values) != 0, sales)):
        return np.zeros(zeros.shape, bool)
    zeros[:, : sales.shape[1]] &= sales == 0
    return zeros


def _slips(prices: Array, sales: Array) -> Mask:
    """The prices that are 0, negative or in another unit, unless so many sales have them that they must be meant."""
    ordered, count = np.sort(np.where(prices > 0, prices, np.nan), axis=1), (prices > 0).sum(axis=1, keepdims=True)
    usual = np.take_along_axis(ordered, count // 2, axis=1)
    slips = (prices <= 0) | (prices < usual / FAR) | (prices > usual * FAR)
    sold = (sales > 0) & ~np.isnan(prices[:, : sales.shape[1]])
    return slips & ((slips[:, : sales.shape[1]] & sold).sum() < RARE * sold.sum())


def filled(name: str, grid: CovariateGrid, sales: Array, groupings: Iterable[Cells]) -> Filled:
    """A gap in a promotion is no promotion, and a gap in a price is the last price. `sales` are the history's."""
    labels, words, width = grid.labels, words_of(name), sales.shape[1]
    values = np.where(stand_ins := _stand_ins(words, grid, sales), np.nan, grid.values)
    if is_price(name) and not labels:
        values[_slips(values, sales)] = np.nan
    given = ~np.isnan(values)
    if given.all() and len(labels) != 1:
        return Filled(values, labels, ~given, "nothing")
    numbers, is_sparse = values[given], _is_sparse(grid, given, sales)
    is_hidden = grid.realised > 0 and _follows_sales(given, sales)
    usual, assumption = np.nan, "its last value"
    if labels:
        if is_sparse or len(labels) == 1:
            values, labels = values + 1, ("", *labels)
        usual, assumption = 0, f"'{labels[0]}'" if labels[0] else "none"
    elif ((numbers == 0) | (numbers == 1) | (numbers < 1) & bool(words & OPEN and not words & LEVELS)).all():
        usual = float(bool(words & OPEN) and not (is_sparse and (numbers == 1).all()))
    elif is_sparse or (numbers == 0).mean() >= RARE:
        usual = 0 if words & OFFERS or not words & (LEVELS | OPEN) else np.nan
    elif words & OFFERS and not words & PRICES:
        usual = 0
    if not (labels or np.isnan(usual)):
        assumption = f"{usual:g}"
    if is_hidden:
        known = values[:, : grid.realised]
        known[grid.blank[:, : grid.realised] & np.isnan(known)] = usual
        known[:] = from_peers(known, width, groupings)
        lends = np.ones(values.shape, bool)
        if not np.isnan(usual):
            lends[:, :width], lends[:, width:] = _smallest(sales), False
            values[:, width:][(stand_ins & np.isnan(values))[:, width:]] = usual  # it is not known what sold there
        known[:] = _disguised(known, lends[:, : grid.realised])
    values = carried(values) if np.isnan(usual) else np.where(np.isnan(values), usual, values)
    # In a list of promotions, a period that is not listed has none. That is an assumption only past the list's end.
    reach = np.flatnonzero(given.any(axis=0)).max(initial=-1)
    assumed = np.broadcast_to(np.arange(given.shape[1]) > reach, given.shape) if is_sparse else ~given
    return Filled(values, labels, assumed, assumption)


def after_offers(price: Filled, grid: CovariateGrid, plans: Mapping[str, Filled]) -> Filled:
    """A promotion's price ends with it, so where the plan is silent, the last price outside of one holds."""
    is_silent = (price.values != grid.values) & (np.arange(grid.values.shape[1]) >= grid.realised)
    offers = [plan.values > 0 for name, plan in plans.items() if words_of(name) & OFFERS and not is_price(name)]
    if price.labels or not (offers and is_silent.any()):
        return price
    regular = carried(np.where(reduce(np.logical_or, offers, is_silent), np.nan, price.values))
    if not (is_back := is_silent & (regular > price.values)).any():
        return price
    values, assumed = np.where(is_back, regular, price.values), np.broadcast_to(price.assumed, regular.shape)
    return Filled(values, (), assumed, "its last value outside a promotion")
