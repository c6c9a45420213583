"""What a covariate was in the periods with no sale, if it was recorded only with sales.

Carried forward, each change would mark a sale. So the gaps get values that those periods are likely to have had.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from forecast_assets.core.identity import mix
from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.covariates.neighbours import carried, neighbours, packed, spanned

_DONORS = 7
_SAMPLE = 1000  # series
_BAR = 2.5  # standard deviations of chance
_LARGEST_LIFT = 50.0
_STEADY = 0.25  # a share of the variance that orders by chance would have
_SLOW = 0.7  # the share of periods with a sale


def follows_sales(given: Mask, sales: Array) -> bool:
    """Whether the `given` cells are those with a sale, but for a few, such as periods that had only returns."""
    sold, unsold = np.abs(sales) > 0, sales == 0
    if len(given) != len(sales) or not (sold.any() and unsold.any()):
        return False
    given, between = given[:, : sales.shape[1]], unsold & spanned(sold)
    is_whole = given[sold].mean() > 0.95 and given[between].sum() < 0.5 * between.sum()
    return bool(is_whole or given[unsold].mean() < 0.05 * given[sold].mean())


def smallest(sales: Array) -> Mask:
    """Each series' smallest sales, which are the most like a period with none."""
    ordered, count = np.sort(np.where(sales > 0, sales, np.inf), axis=1), (sales > 0).sum(axis=1, keepdims=True)
    return (sales > 0) & (sales <= np.take_along_axis(ordered, count // 4, axis=1))


def disguised(values: Array, lends: Mask) -> Array:
    """Values that mostly stay change anywhere within a gap. Others come from a cell that `lends`, a few sales ago."""
    given, column = ~np.isnan(values), np.arange(values.shape[1])
    counts, in_turn = given.sum(axis=1, keepdims=True), packed(values, given)
    far = np.take_along_axis(in_turn, (column + counts // 2) % counts.clip(min=1), axis=1)
    by_chance = ((in_turn == far).sum() + 0.5) / (counts.sum() + 1)
    stays = (in_turn[:, 1:] == in_turn[:, :-1]).sum() / max((counts - 1).clip(min=0).sum(), 1)
    if stays - by_chance >= (1 - by_chance) / 2:
        before, after = neighbours(given)
        lasts = mix((before * len(column) + after).astype(np.uint64)) % (after - before).clip(min=1).astype(np.uint64)
        return np.take_along_axis(values, np.where(column - before <= lasts, before, after), axis=1)
    lends = given & (lends | ~(given & lends).any(axis=1, keepdims=True))
    donors = (lends.cumsum(axis=1) - 2 - column % _DONORS) % lends.sum(axis=1, keepdims=True).clip(min=1)
    return np.where(given, values, np.take_along_axis(packed(values, lends), donors, axis=1))


@dataclass(frozen=True)
class _Sales:
    """Sales outside a promotion and in one, which are the two places on the first axis, of orders that come by chance.

    More orders make a sale both likelier and larger. So the sales' sizes show how many promotions passed with none.
    """

    cells: Mask  # (2, series, periods): where something sold
    sizes: Array  # (series, periods), over the series' mean
    periods: Array  # of each series, from its first sale through its last

    @classmethod
    def of(cls, is_on: Mask, sales: Array) -> "_Sales":
        sold = sales > 0
        sizes = np.where(sold, sales, 0.0)
        sizes *= sold.sum(axis=1, keepdims=True) / sizes.sum(axis=1, keepdims=True).clip(min=1e-300)
        return cls(np.stack([sold & ~is_on, sold & is_on]), sizes, 1.0 * (spanned(sold) & ~np.isnan(sales)).sum(axis=1))

    def rates(self, counts: Array, lift: float) -> Array:
        """(2, series): the orders in a period at which so many sales account for all of a series' periods."""
        low, high, lifts = np.full(len(self.periods), -10.0), np.full(len(self.periods), 2.5), np.array([[1], [lift]])
        for _ in range(16):
            rates = lifts * np.exp(middle := (low + high) / 2)
            is_low = (counts / -np.expm1(-rates)).sum(axis=0) > self.periods
            low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
        return np.asarray(rates)

    def are_steady(self, counts: Array) -> bool:
        """Whether the sales outside promotions vary far less than orders that leave so many gaps would."""
        rate, own = self.rates(counts, 1)[0], self.cells[0] * self.sizes
        orders, mean = rate / -np.expm1(-rate), (own.sum(axis=1) / counts[0].clip(min=1)).clip(min=1e-300)
        scatter = (self.cells[0] * (own / mean[:, None] - 1) ** 2).sum()
        return bool(scatter < _STEADY * (counts[0] - 1).clip(min=0) @ ((1 + rate - orders) / orders))

    def lift(self) -> float | None:
        """How many times as many orders a promotion brings. None if the sales do not show it."""
        counts, sums = 1.0 * self.cells.sum(axis=2), (self.cells * self.sizes).sum(axis=2)

        def surplus(totals: Array, relative: Array) -> float:
            """What the promotions have of the `totals`, beyond their share if their sales count for so much each."""
            weights = counts * relative
            return float((totals[1] - totals.sum(axis=0) * weights[1] / weights.sum(axis=0).clip(min=1e-300)).sum())

        def unexplained(lift: float) -> float:
            rates = self.rates(counts, lift)
            return surplus(sums, rates / -np.expm1(-rates))

        sold, count = self.cells.any(axis=0), counts.sum(axis=0).clip(min=2)
        chance = np.sqrt((counts.prod(axis=0) / count * (sold * (self.sizes - 1) ** 2).sum(axis=1) / (count - 1)).sum())
        if unexplained(1) <= _BAR * chance + 1e-6:
            return None
        if self.are_steady(counts):  # the gaps have another cause, which strikes promotions as often
            return 1.0
        if unexplained(_LARGEST_LIFT) >= 0:
            return None
        rates = self.rates(counts, lift := float(brentq(unexplained, 1, _LARGEST_LIFT, xtol=0.01)))
        # If it makes each order larger instead, it has too few of the smallest sales, which are single orders.
        singles = (self.cells & smallest(self.sizes)).sum(axis=2)
        due = singles[1].sum() - surplus(singles, rates / np.expm1(rates.clip(max=50)))
        if singles[1].sum() >= 0.7 * due - 2 * np.sqrt(max(due, 0)):
            return lift
        return 1.0 if counts.sum() < _SLOW * self.periods.sum() else None

    def persistence(self, chances: Array) -> float:
        """How much likelier a promotion is after a period with one than after a period without."""
        seen = self.cells / chances[:, :, None]
        pairs = np.einsum("ast,bst->sab", seen[:, :, :-1], seen[:, :, 1:])
        starts, count = pairs.sum(axis=2), pairs.sum(axis=(1, 2)).clip(min=1)
        together = (pairs[:, 0, 0] * pairs[:, 1, 1] - pairs[:, 0, 1] * pairs[:, 1, 0]) / count
        return float(np.clip(together.sum() / max((starts.prod(axis=1) / count).sum(), 1), 0, 0.98))


def _drawn(likelihood: Array, share: Array, persistence: float) -> Mask:
    """One course of each series' promotions, as a Markov chain, given each cell's `likelihood` without and with one."""
    width, start = likelihood.shape[2], (1 - persistence) * share
    so_far, chance = np.empty((width, len(share))), share
    for column in range(width):
        off, on = likelihood[0, :, column] * (1 - chance), likelihood[1, :, column] * chance
        so_far[column] = on / (off + on)
        chance = start + persistence * so_far[column]
    lots = np.random.default_rng(0).random(so_far.shape)
    is_on = lots < so_far
    for column in range(width - 2, -1, -1):
        off, on = (np.where(is_on[column + 1], goes_on, 1 - goes_on) for goes_on in (start, start + persistence))
        off, on = off * (1 - so_far[column]), on * so_far[column]
        is_on[column] = lots[column] * (off + on) < on
    return is_on.T


def with_promotions(values: Array, is_on: Mask, unsure: Mask, sales: Array) -> Array | None:
    """With the promotions in which nothing sold, if the sales show how many those were.

    `is_on` marks the others. A gap had no sale, or if it is `unsure`, may have had one with no promotion.
    """
    gaps, width = np.isnan(values), sales.shape[1]
    if not (gaps[:, :width] & spanned(sales > 0)).any():
        return None
    sample = slice(None, None, -(-len(sales) // _SAMPLE))
    if (lift := (some := _Sales.of(is_on[sample, :width], sales[sample])).lift()) is None:
        return None
    sold = _Sales.of(is_on[:, :width], sales)
    counts = 1.0 * sold.cells.sum(axis=2)
    chances = -np.expm1(-sold.rates(counts, lift)).clip(min=1e-6 - 1)
    share = (counts[1] / chances[1] / sold.periods.clip(min=1)).clip(1e-6, 1 - 1e-6)
    likelihood = np.where(gaps, 1 - chances[:, :, None], np.stack([~is_on, is_on]))
    likelihood[0, gaps & unsure] = 1
    drawn = _drawn(likelihood, share, some.persistence(chances[:, sample]))
    off, on = (carried(np.where(which, values, np.nan)) for which in (~is_on, is_on))
    return np.where(gaps, np.where(drawn & ~np.isnan(on) | np.isnan(off), on, off), values)
