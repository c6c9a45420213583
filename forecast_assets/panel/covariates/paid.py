"""A price that was recorded with the sales is what was paid, which need not be what was set.

What was paid for a large order is a result of the sale, so models get the list price in its place. And nobody knew of
a price that exists only because something sold, so at an earlier origin it does not stand in for the plan.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import grey_closing, grey_opening, median_filter

from forecast_assets.methods.base import Array, Mask
from forecast_assets.panel.covariates.neighbours import carried, packed, row_medians
from forecast_assets.panel.covariates.unsold import follows_sales, smallest

_LASTING, _LONGEST = 7, 25  # sales in a row at a price, from which it is the list price
_SLOW = 0.1  # the share of periods with no sale, from which it is chance whether a series has a price
_SAMPLE = 1000  # series
_FEWEST = 12
_LEAST_CHANGE = 0.08  # of a list price, that shows among volume discounts
_STEEP, _STEEPER = 6.0, 15.0  # elasticities, at which 11% off and 5% off double the sales
_ORDINARY = 4.5  # the largest elasticity that is believed where a volume discount would look the same
_FEW_UNITS = 3
_LUMPY = 0.25  # the variance of logged sales that neither the price nor counting explains
_MARKED = 0.05  # a departure from the regular price that is not its scatter, in logarithms


def _along_sales(values: Array, smooth: Callable[[Array], Array]) -> Array:
    """Smooths each row's values as if it had no gaps, and were mirrored at its ends."""
    given = ~np.isnan(values)
    last = (given.sum(axis=1, keepdims=True) - 1).clip(min=0)
    place = np.arange(-2 * _LONGEST, values.shape[1] + 2 * _LONGEST) % (2 * last).clip(min=1)
    mirrored = np.take_along_axis(packed(values, given), last - np.abs(last - place), axis=1)
    smoothed = np.take_along_axis(smooth(np.nan_to_num(mirrored)), 2 * _LONGEST - 1 + given.cumsum(axis=1), axis=1)
    return np.where(given, smoothed, np.nan)


def list_prices(prices: Array, lasting: int = _LASTING) -> Array:
    """Without the cuts and peaks that do not last. A lasting change stays exactly where it was."""
    return _along_sales(prices, lambda rows: grey_opening(grey_closing(rows, (1, lasting)), (1, lasting)))


def _departures(values: Array, span: int = _LASTING) -> Array:
    return values - _along_sales(values, lambda rows: median_filter(rows, (1, span)))


def _steady(prices: Array) -> Array:
    """The list price in every period. A change outlasts any chance run of discounts, and exceeds their scatter."""
    cut = (prices < list_prices(prices)).sum() / max((~np.isnan(prices)).sum(), 1)
    lasting = next((count for count in range(_LASTING, _LONGEST, 2) if cut**count < 1e-5), _LONGEST)
    listed, scatter = carried(list_prices(prices, lasting)), row_medians(np.abs(_departures(np.log(prices))))[:, 0]
    for column in reversed(range(listed.shape[1] - 1)):
        stays = np.abs(np.log(listed[:, column] / listed[:, column + 1])) < np.maximum(3 * scatter, _LEAST_CHANGE)
        listed[stays, column] = listed[stays, column + 1]
    return listed


def _slow(sales: Array) -> Mask:
    """The series that often sell nothing, apart from the weekdays or hours at which none of them sells."""
    is_idle = ~(sales > 0).any(axis=0)
    is_closed = is_idle & np.any([np.roll(is_idle, lag) & np.roll(is_idle, -lag) for lag in (7, 24)], axis=0)
    could = np.logical_or.accumulate(sales > 0, axis=1) & ~is_closed
    periods, unsold = could.sum(axis=1), (could & (sales == 0)).sum(axis=1)
    expected = _FEWEST * unsold.sum() / max(periods.sum(), 1)  # a young series is taken to be like the others
    return np.asarray(unsold + expected > _SLOW * (periods + _FEWEST))


def _spares_small_orders(logs: Array, sales: Array) -> bool:
    """Whether each short cut came with a larger sale than those around it. A real one finds small orders too."""
    price, size = (packed(each, ~np.isnan(logs)) for each in (logs, sales))
    is_dip = (price[:, :-2] == price[:, 2:]) & (price[:, 1:-1] < price[:, 2:])
    if is_dip.sum() < _FEWEST:
        return False
    own, around = size[:, 1:-1][is_dip], np.maximum(size[:, :-2], size[:, 2:])[is_dip]
    # A steady seller with gaps, as out of season, has no small orders for a cut to find.
    elasticity = np.log(own / around).sum() / (price[:, 2:] - price[:, 1:-1])[is_dip].sum()
    is_steady = np.median(around) > _FEW_UNITS and elasticity < _ORDINARY
    return bool((own > around).mean() > 0.97 and not is_steady)


def _are_offers(logs: Array, sales: Array) -> bool:
    """Whether the price leaves a regular one only for cuts, which have an ordinary effect and find small sales too."""
    given = ~np.isnan(logs)
    sold = np.where(given, sales, np.nan)
    price, size = (_departures(each, _LONGEST)[given] for each in (logs, np.log(sold)))
    is_cut = price < -_MARKED
    if is_cut.sum() < _FEWEST or (price > _MARKED).sum() > 0.25 * is_cut.sum():
        return False
    elasticity = (size[~is_cut].mean() - size[is_cut].mean()) / price[is_cut].mean()
    return bool(elasticity < _ORDINARY and is_cut[smallest(sold)[given]].mean() > 0.15 * is_cut.mean())


def _follows_size(logs: Array, sales: Array, slow: Mask) -> bool:
    """Whether the logged prices fall because the sales are large, and not the other way round."""
    sample = slice(None, None, -(-len(sales) // _SAMPLE))
    logs, sales, slow, given = logs[sample], sales[sample], slow[sample], ~np.isnan(logs[sample])
    price, size = (_departures(each)[given] for each in (logs, np.log(np.where(given, sales, np.nan))))
    if np.count_nonzero(price) < _FEWEST or not size.any():
        return False
    slope, correlation = price @ size / (price @ price), price @ size / np.sqrt((price @ price) * (size @ size))
    are_slow = slow.mean() > 0.5
    # No demand doubles for a few percent, unless a display goes with them. Then the cut is nearly always the same.
    kinds = 1 + (np.diff(np.sort(logs, axis=1)) > 1e-9).sum(axis=1)
    is_steep = slope < -(_STEEP if are_slow or np.median(kinds) > 4 else _STEEPER)
    # Where a few orders make a period, a price tells of their size if it is one order's, or a mean that never repeats.
    is_mean = (np.abs(np.diff(packed(logs, given))) < 1e-9).sum() < 0.35 * given.sum()
    is_lumpy = np.mean((size - slope * price) ** 2) - np.mean(1 / sales[given].clip(min=1)) > _LUMPY
    is_of_orders = (are_slow or is_mean) and is_lumpy and not _are_offers(logs, sales)
    is_telling = (is_steep and correlation < -0.3) or (is_of_orders and correlation < -0.1)
    return bool(is_telling) or _spares_small_orders(logs[slow], sales[slow])


@dataclass(frozen=True)
class AsSet:
    values: Array  # NaN in the gaps, and in the periods ahead whose price was not known
    ahead: Array  # what stands in those periods; NaN elsewhere
    follows_size: bool


def as_set(prices: Array, planned: Array, promoted: Mask, sales: Array, realised: int) -> AsSet | None:
    """None if they can be taken as they are. What is `planned` stands, and a `promoted` period has its usual cut."""
    width, column = sales.shape[1], np.arange(prices.shape[1])
    is_paid = ~np.isnan(prices) & (prices != planned) & (column < realised)
    if len(prices) != len(sales) or not is_paid.any() or ((sales == 0).any() and not follows_sales(is_paid, sales)):
        return None
    of_sales = np.where(np.pad(sales > 0, ((0, 0), (0, len(column) - width))) & (prices > 0), prices, np.nan)
    ordinary, slow = np.where(promoted, np.nan, of_sales), _slow(sales)
    follows_size = _follows_size(np.log(ordinary[:, :width]), sales, slow)
    if not (follows_size or (slow.any() and realised > width)):
        return None
    regular = _steady(ordinary)
    regular = np.where(np.isnan(regular), carried(of_sales), regular)
    cut = np.nan_to_num(row_medians(np.where(promoted, of_sales / regular, np.nan)), nan=1)
    listed = np.where(np.isnan(planned), np.where(promoted, cut, 1) * regular, planned)
    is_unknown = (slow | follows_size)[:, None] & (column >= width) & (column < realised) & np.isnan(planned)
    values = np.where(is_paid & follows_size, listed, prices)
    return AsSet(np.where(is_unknown, np.nan, values), np.where(is_unknown, listed, np.nan), follows_size)
