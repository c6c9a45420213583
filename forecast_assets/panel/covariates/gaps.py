"""Filling a covariate's gaps, so that no model can tell from a gap, or from its filling, whether something sold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from forecast_assets.intake.covariates.meanings import FAR, LEVELS, OFFERS, OPEN, PRICES, RARE, is_discount, is_price
from forecast_assets.intake.layouts.names import words_of
from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.covariates.neighbours import carried, row_medians, spanned
from forecast_assets.panel.covariates.paid import as_set, list_prices
from forecast_assets.panel.covariates.peers import from_peers
from forecast_assets.panel.covariates.unsold import disguised, follows_sales, smallest, with_promotions
from forecast_assets.panel.covariates.vintages import CovariateGrid
from forecast_assets.panel.truth import Cells

_FEWEST_CHANGES = 10


@dataclass(frozen=True)
class Filled:
    values: Array  # NaN only for a series that has no value at all
    labels: tuple[str, ...]
    assumed: Mask  # where the plan was silent
    assumption: str  # what stands there, in words

    def rows(self, which: Mask) -> "Filled":
        own = which if len(self.values) == len(which) else slice(None)
        return replace(self, values=self.values[own], assumed=self.assumed[own])


def _is_sparse(grid: CovariateGrid, sales: Array) -> bool:
    """Whether it is mostly empty between its first value and its last, where there were sales to give it for."""
    given, sold = ~np.isnan(grid.values), np.abs(sales) > 0
    wanted = (spanned(given) | grid.blank)[:, : sales.shape[1]] & (sold if len(given) == len(sold) else sold.any(0))
    return bool(given[:, : sales.shape[1]][wanted].sum() < 0.7 * wanted.sum())


def _false_zeros(grid: CovariateGrid, sales: Array) -> Mask:
    """The zeros that may only say that nothing sold, like revenue over no units, or a flag from lines filled up."""
    zeros = (grid.values == 0) & (np.arange(grid.values.shape[1]) < grid.realised)
    if not (zeros.any() and follows_sales(np.nan_to_num(grid.values) != 0, sales)):
        return np.zeros(zeros.shape, bool)
    zeros[:, : sales.shape[1]] &= sales == 0
    return zeros


def _copies(grid: CovariateGrid, sales: Array) -> Mask:
    """The prices that were filled down from the last sale, as they were if none changes without a sale."""
    copies, width = np.zeros(grid.values.shape, bool), sales.shape[1]
    if len(copies) == len(sales) and (unsold := (sales == 0) & ~np.isnan(grid.values[:, :width])).any():
        changes = np.abs(np.diff(grid.values[:, :width], prepend=np.nan)) > 0
        due = (changes.sum(axis=1) * unsold.sum(axis=1) / width).sum()
        if due >= _FEWEST_CHANGES and changes[unsold].sum() < 0.05 * due:
            copies[:, :width] = unsold
    return copies


def _slips(prices: Array, sales: Array) -> Mask:
    """The prices that are 0, negative or in another unit, unless so many sales have them that they must be meant."""
    usual = row_medians(np.where(prices > 0, prices, np.nan))
    slips = (prices <= 0) | (prices < usual / FAR) | (prices > usual * FAR)
    sold = (sales > 0) & ~np.isnan(prices[:, : sales.shape[1]])
    return slips & ((slips[:, : sales.shape[1]] & sold).sum() < RARE * sold.sum())


@dataclass(frozen=True)
class _Believed(CovariateGrid):
    """With gaps in place of the numbers of a price or an offer that say nothing."""

    unsure: Mask  # the gaps ahead that were zeros: those are real where something sold, which is not known yet


def _believed(name: str, grid: CovariateGrid, sales: Array) -> _Believed:
    is_amount = not grid.labels and words_of(name) & (PRICES | OFFERS)
    zeros = _false_zeros(grid, sales) if is_amount else np.zeros(grid.values.shape, bool)
    grid = replace(grid, values=np.where(zeros, np.nan, grid.values))
    if is_amount and is_price(name):
        grid.values[_slips(grid.values, sales) | _copies(grid, sales)] = np.nan
    return _Believed(**vars(grid), unsure=zeros & (np.arange(zeros.shape[1]) >= sales.shape[1]))


def _usual(name: str, grid: CovariateGrid, *, is_sparse: bool) -> float:
    """What a gap means. NaN if it means that the last value holds."""
    if grid.labels:
        return 0
    words, numbers = words_of(name), grid.values[~np.isnan(grid.values)]
    may_be_share = bool(words & OPEN and not words & LEVELS)
    if ((numbers == 0) | (numbers == 1) | (numbers < 1) & may_be_share).all():
        lists_open_days = is_sparse and (numbers == 1).all()
        return float(bool(words & OPEN) and not lists_open_days)
    if is_sparse or (numbers == 0).mean() >= RARE:
        return 0 if words & OFFERS or not words & (LEVELS | OPEN) else np.nan
    return 0 if words & OFFERS and not words & PRICES else np.nan


def _with_unsold(name: str, grid: _Believed, usual: float, sales: Array, groupings: Iterable[Cells]) -> Array:
    """The realised periods of a column that was recorded only with sales, by the first way that can fill them."""
    values, (blank, unsure) = grid.values[:, : grid.realised], np.stack([grid.blank, grid.unsure])[..., : grid.realised]
    values = from_peers(np.where(blank & np.isnan(values), usual, values), sales.shape[1], groupings)
    sales = sales[:, : grid.realised]
    if np.isnan(usual):
        drawn = with_promotions(values, values < list_prices(values), unsure, sales) if is_price(name) else None
        return disguised(values, ~np.isnan(values)) if drawn is None else drawn
    if (drawn := with_promotions(values, np.abs(values - usual) > 0, unsure, sales)) is not None:
        return drawn
    lends = np.pad(smallest(sales), ((0, 0), (0, grid.realised - sales.shape[1])))
    return disguised(np.where(unsure & np.isnan(values), usual, values), lends)


def _without_gaps(name: str, grid: _Believed, sales: Array, groupings: Iterable[Cells]) -> Filled:
    given = ~np.isnan(grid.values)
    if given.all() and len(grid.labels) != 1:
        return Filled(grid.values, grid.labels, ~given, "nothing")
    is_sparse = _is_sparse(grid, sales)
    if grid.labels and (is_sparse or len(grid.labels) == 1):  # then a gap is a label of its own
        grid = replace(grid, values=grid.values + 1, labels=("", *grid.labels))
    usual, values = _usual(name, grid, is_sparse=is_sparse), grid.values
    if grid.realised > 0 and follows_sales(given, sales):
        values = np.hstack([_with_unsold(name, grid, usual, sales, groupings), values[:, grid.realised :]])
    values = carried(values) if np.isnan(usual) else np.where(np.isnan(values), usual, values)
    # In a list of promotions, a period that is not listed has none. That is an assumption only past the list's end.
    reach = np.flatnonzero(given.any(axis=0)).max(initial=-1)
    assumed = np.broadcast_to(np.arange(given.shape[1]) > reach, given.shape) if is_sparse else ~given
    return Filled(values, grid.labels, assumed, _in_words(usual, grid.labels))


def _in_words(usual: float, labels: tuple[str, ...]) -> str:
    if labels:
        return f"'{labels[0]}'" if labels[0] else "none"
    return "its last value" if np.isnan(usual) else f"{usual:g}"


def filled(name: str, grid: CovariateGrid, sales: Array, groupings: Iterable[Cells]) -> Filled:
    """A gap in a promotion is no promotion, and a gap in a price is the last price. `sales` are the history's."""
    return _without_gaps(name, _believed(name, grid, sales), sales, groupings)


def _offers(plans: Mapping[str, Filled], shape: tuple[int, ...]) -> Mask:
    marks = (plan.values > 0 for name, plan in plans.items() if words_of(name) & OFFERS and not is_price(name))
    return reduce(np.logical_or, marks, np.zeros(shape, bool))


def filled_as_set(
    name: str,
    grid: CovariateGrid,
    planned: Array,
    plans: Mapping[str, Filled],
    sales: Array,
    groupings: Iterable[Cells],
) -> Filled:
    """A known price or discount. `planned` has only what a plan says of it, and `plans` are the other covariates."""
    grid, promoted = _believed(name, grid, sales), _offers(plans, (len(sales), grid.values.shape[1]))
    if is_discount(name):  # it is judged as the price that is left of the whole
        whole = 100.0 if (grid.values > 1).any() else 1.0
        left = whole - np.where(grid.blank & np.isnan(grid.values), 0, grid.values)
        found = as_set(left, whole - planned, promoted, sales, grid.realised)
        if found is None or not found.follows_size:
            return _without_gaps(name, grid, sales, groupings)
        values, ahead = ((whole - each).round(9) for each in (found.values, found.ahead))
    elif (found := as_set(grid.values, planned, promoted, sales, grid.realised)) is None:
        return _after_offers(_without_gaps(name, grid, sales, groupings), grid, promoted)
    else:
        values, ahead = found.values, found.ahead
    own = _without_gaps(name, replace(grid, values=values), sales, groupings)
    own = replace(own, values=np.where(np.isnan(ahead), own.values, ahead))
    if is_discount(name):
        return own
    return _after_offers(replace(own, assumption="the list price") if found.follows_size else own, grid, promoted)


def _after_offers(price: Filled, grid: CovariateGrid, promoted: Mask) -> Filled:
    """A promotion's price ends with it, so where the plan is silent, the last price outside of one holds."""
    is_silent = (price.values != grid.values) & (np.arange(grid.values.shape[1]) >= grid.realised)
    if not (promoted.any() and is_silent.any()):
        return price
    regular = carried(np.where(promoted | is_silent, np.nan, price.values))
    if not (is_back := is_silent & (regular > price.values)).any():
        return price
    values, assumed = np.where(is_back, regular, price.values), np.broadcast_to(price.assumed, regular.shape)
    return replace(price, values=values, assumed=assumed, assumption="its last value outside a promotion")
