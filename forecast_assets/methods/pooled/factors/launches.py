"""How a series' first periods differ from what follows, and the level of an item that has not begun."""

import numpy as np

from forecast_assets.methods.base import Array, History, Mask
from forecast_assets.methods.demand.rows import Counts, row_mean
from forecast_assets.methods.pooled.pool import Pool

_FIRST, _FOLLOWING = 3, 5  # periods
_FAR_ABOVE_USUAL, _FAR_ABOVE_ALL = 2.5, 1.4
_FEWEST_LAUNCHES, _CLEAR = 3, 1.4
_MOST_LABELS = 200
_RIDGE = 0.3  # in series


def _opening(values: Array, starts: Counts) -> Array:
    """Each row's first periods, NaN where they are not in the table."""
    columns = starts[:, None] + np.arange(_FIRST + _FOLLOWING)
    inside = (starts[:, None] >= 0) & (columns < values.shape[1])
    return np.where(inside, np.take_along_axis(values, columns.clip(0, values.shape[1] - 1), axis=1), np.nan)


def launch_factors(rate: Array, starts: Counts, horizon: int, pool: Pool) -> Array:
    """Per series and period, from how the panel's other launches went on. A negative start is no launch."""

    def curve() -> Array:
        early, later = np.split(_opening(rate, starts), [_FIRST], axis=1)
        later = row_mean(later)[:, None]
        size = early.mean(axis=1, keepdims=True) + later
        if np.count_nonzero(whole := (size * later > 0)[:, 0]) < _FEWEST_LAUNCHES:
            return np.ones(_FIRST)
        early, later = early[whole] / size[whole], later[whole] / size[whole]
        factor = (early.sum(axis=0) / later.sum()).clip(0.2)
        chance = np.sqrt(((early - factor * later) ** 2).sum(axis=0)) / later.sum()
        # A small difference is growth or decline, which is left to the level.
        return np.where((np.abs(factor - 1) > 2 * chance) & (np.abs(np.log(factor)) > np.log(_CLEAR)), factor, 1.0)

    factors, by_age = np.ones((len(rate), rate.shape[1] + horizon + _FIRST)), pool.learnt("curve", curve)
    rows = np.flatnonzero(starts >= 0)
    factors[rows[:, None], starts[rows, None] + np.arange(_FIRST)] = by_age
    return factors[:, :-_FIRST]


def launch_orders(rate: Array, starts: Counts) -> Mask:
    """The first periods that lie far above those after them: they filled the shelves, and will not recur."""
    first, orders = _opening(rate, starts), np.zeros(rate.shape, bool)
    rows = np.flatnonzero(first[:, 0] > _FAR_ABOVE_USUAL * np.fmin.reduce(first[:, 1:], axis=1))
    for age in range(_FIRST - 1):
        after = np.sort(first[rows, age + 1 :], axis=1)
        count = (~np.isnan(after)).sum(axis=1)
        usual, most = (after[np.arange(len(rows)), place] for place in ((count - 1) // 2, count - 1))
        rows = rows[(usual > 0) & (first[rows, age] > np.maximum(_FAR_ABOVE_USUAL * usual, _FAR_ABOVE_ALL * most))]
        orders[rows, starts[rows] + age] = True
    return orders


def level_of_likes(known: History, levels: Array, new: History) -> Array:
    """The mean level that each new item's static attributes go with, by a log-linear fit to the known items."""
    both = {name: np.concatenate([values, new.static[name]]) for name, values in known.static.items()}
    columns = [np.zeros((len(levels) + len(new.values), 1))]
    for name, values in both.items():
        labels = np.unique(values[len(levels) :])[:_MOST_LABELS]
        if name in known.categories or len(np.unique(values)) <= len(values) // 5:
            others, counts = np.unique(values[: len(levels)], return_counts=True)
            columns.append(1.0 * (values[:, None] == np.union1d(labels, others[np.argsort(-counts)[:_MOST_LABELS]])))
        else:
            numbers = np.log(values) if np.nanmin(values, initial=1) > 0 else values
            columns.append(np.nan_to_num((numbers - np.nanmean(numbers)) / np.nanstd(numbers)).clip(-3, 3)[:, None])
    table = np.hstack(columns)
    given, wanted = np.split(table - table[: len(levels)].mean(axis=0), [len(levels)])
    slopes = np.linalg.solve(given.T @ given + _RIDGE * np.eye(table.shape[1]), given.T @ np.log(levels))
    return np.asarray(np.exp(wanted @ slopes) * levels.sum() / np.exp(given @ slopes).sum())
