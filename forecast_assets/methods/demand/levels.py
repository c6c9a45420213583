"""The sparse battery and the naive forecasts, for a whole panel at once.

Each equals statsforecast's model of the same name on a series' known values, and depends on that series alone.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.rows import (
    Counts,
    by_period,
    counted,
    known,
    last_columns,
    ratio,
    row_mean,
    without_gaps,
    zero_filled,
)
from forecast_assets.methods.demand.smoothing import Ragged, best_alpha, smooth

_CROSTON_ALPHA = 0.1
_TSB_ALPHA = 0.2


@dataclass(frozen=True)
class Flat:
    """A model that forecasts one level for every step."""

    level: Callable[[Array], Array]  # of rows that have only leading NaN

    def forecast(self, history: History, horizon: int) -> Forecast:
        values = last_columns(history.values, 1) if not history.values.shape[1] else history.values
        level = np.concatenate([self.level(without_gaps(block)) for block in by_period(values)])
        return Forecast(np.repeat(level[:, None], horizon, axis=1))


class SeasonalNaive:
    """The latest known value at the same point of the main season."""

    def forecast(self, history: History, horizon: int) -> Forecast:
        season = history.seasons[0]
        latest = last_columns(history.values, season)
        for stop in range(history.values.shape[1] - season, 0, -season):
            if not np.isnan(latest).any():
                break
            latest = np.where(np.isnan(latest), last_columns(history.values[:, :stop], season), latest)
        return Forecast(latest[:, np.arange(horizon) % season])


def naive(values: Array) -> Array:
    return values[:, -1]


def historic_average(values: Array) -> Array:
    return row_mean(values)


def _of_the_last_block(compute: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """Two methods that differ only in their last step are given the same block in turn, and share the work."""
    last = [(np.empty(0, np.uint64), np.empty(0))]

    @wraps(compute)  # pickled by name, so that in a worker too both methods share the remembered result
    def remembered(values: Array) -> Array:
        seen, result = last[0]
        if not np.array_equal(seen, bits := values.view(np.uint64)):
            last[0] = bits.copy(order="K"), (result := compute(values))
        return result

    return remembered


@_of_the_last_block
def croston(values: Array) -> Array:
    periods = zero_filled(values).T
    demands, intervals, since = periods != 0, np.empty(periods.shape), np.zeros(len(values))
    for interval, present, demand in zip(intervals, ~np.isnan(values.T), demands, strict=True):
        since = np.add(since, present, out=interval) * ~demand
    size = smooth(periods, periods > 0, _CROSTON_ALPHA)
    return np.where(np.isnan(size), naive(values), size / smooth(intervals, demands, _CROSTON_ALPHA))


def croston_sba(values: Array) -> Array:
    return (1 - _CROSTON_ALPHA / 2) * croston(values)


def tsb(values: Array) -> Array:
    periods = zero_filled(values).T
    chance = smooth((periods != 0).astype(np.float64), ~np.isnan(values.T), _TSB_ALPHA)
    return np.where(chance == 0, 0.0, chance * smooth(periods, periods > 0, _TSB_ALPHA))


def adida(values: Array) -> Array:
    return np.asarray(_aggregated(values)[0])


def imapa(values: Array) -> Array:
    return np.asarray(_aggregated(values)[1])


@_of_the_last_block
def _aggregated(values: Array) -> Array:
    """The level from smoothing sums as wide as the mean interval, and the mean of the levels of all widths up to it."""
    length, widest = known(values), _mean_interval(values)
    widths = range(1, widest.max(initial=0) + 1)
    members = [np.flatnonzero(widest >= width) for width in widths]
    sums = [
        _sums(values.T if len(rows) == len(values) else values.T.take(rows, axis=1), width)
        for width, rows in zip(widths, members, strict=True)
    ]
    levels = _levels(sums, [length[rows] // width for width, rows in zip(widths, members, strict=True)])
    last, total = 0.0 * naive(values), 0.0 * naive(values)
    for width, rows, level in zip(widths, members, levels, strict=True):
        last[rows] = level / width
        total[rows] += last[rows]
    return np.stack([last, total / np.maximum(widest, 1)])


def _mean_interval(values: Array) -> Counts:
    """The rounded mean interval between demands; 0 with no demand."""
    demands = np.abs(values) > 0
    age = known(values) - demands[:, ::-1].argmax(axis=1)  # at the last demand
    return np.nan_to_num(ratio(age, counted(demands))).round().astype(np.int64)


def _sums(periods: Array, width: int) -> Array:
    """Each series' sums of `width` periods. The last sum ends with the periods."""
    start = len(periods) % width
    sums = periods[start::width].copy()
    for offset in range(1, width):
        sums += periods[start + offset :: width]
    return sums


def _levels(tables: list[Array], lengths: list[Counts]) -> list[Array]:
    """Each column's level at its best weight. All tables share one search, and so its overhead."""
    if not tables:
        return []
    counts = np.array([table.shape[1] for table in tables])
    ends = np.cumsum([table.size for table in tables])
    lasts = np.concatenate([np.arange(end - count, end) for end, count in zip(ends, counts, strict=True)])
    length = np.concatenate(lengths)
    order, levels = np.argsort(-length, kind="stable"), np.empty(len(length))
    series = Ragged(np.concatenate(tables, axis=None), lasts[order], counts.repeat(counts)[order], length[order])
    levels[order] = series.level(best_alpha(series))
    return np.split(levels, counts.cumsum()[:-1])
