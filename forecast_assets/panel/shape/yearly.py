"""What an item that sells all year usually sells at each time of the year, if its season is strong.

That is each year's level times a profile. Both are lower medians, so a bulk order moves neither.
"""

from dataclasses import dataclass
from math import log

import numpy as np
from scipy.ndimage import maximum_filter1d

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts, counted, known, last_columns, lower_median, row_mean

_PERIODS_A_YEAR = range(4, 54)  # in finer data, the sales around one are of the same time of year
_SELLING = 0.9  # of the periods
_STRONG = 0.15  # the mean distance of the profile's logarithms from their mean
_CLEAR = 1.25  # times the median change from year to year
_MOVES = 0.1  # of the year, as Easter does
_TWICE = log(2)


@dataclass(frozen=True)
class Yearly:
    """The series of a block with two years of a strong season. Each table has a row for each of `rows`."""

    rows: Counts
    usual: Array  # NaN where its year or its time of year has too few other sales
    most: Array  # that the other years explain, as a peak that has grown or moved

    @classmethod
    def of(cls, values: Array, year: int) -> "Yearly | None":
        width, sales = values.shape[1], counted(values > 0)
        rows = np.flatnonzero(sales >= np.maximum(2 * year, _SELLING * known(values)))
        if year not in _PERIODS_A_YEAR or not len(rows):
            return None
        years = -(-width // year)
        logs = last_columns(np.log(np.where(values[rows] > 0, values[rows], np.nan)), years * year)
        logs = logs.reshape(len(rows), years, year)
        level = lower_median(logs - lower_median(logs, 1), 2)
        level = lower_median(logs - lower_median(logs - level, 1), 2)
        levelled = logs - level
        profile = lower_median(levelled, 1)
        swing = row_mean(np.abs(profile[:, 0] - row_mean(profile[:, 0])[:, None]))
        noise = lower_median(np.abs(np.diff(levelled, axis=1)).reshape(len(rows), -1), 1)[:, 0]
        is_strong = (swing > np.maximum(_STRONG, _CLEAR * noise)) & ~np.isnan(profile).any(axis=(1, 2))
        if not is_strong.any():
            return None
        logs, level, profile = logs[is_strong], level[is_strong], profile[is_strong]
        sold = ~np.isnan(logs)
        is_shown = (sold.sum(axis=1, keepdims=True) > 1) & (sold.sum(axis=2, keepdims=True) > 2)
        tables = (np.where(is_shown, level + profile, np.nan), _most_of_other_years(logs, level))
        return cls(rows[is_strong], *(np.exp(each.reshape(len(logs), -1)[:, -width:]) for each in tables))


def _most_of_other_years(logs: Array, level: Array) -> Array:
    """Of (series, years, periods): what a sale could be without being an order, by the sales of the other years.

    That is anything they sold around that time, and twice a peak of theirs, which may have moved. It is also twice the
    same period of the year before or after, without the levels, which miss a step within a year.
    """
    logs, reach = np.nan_to_num(logs, nan=-np.inf), max(round(_MOVES * logs.shape[2]), 1)
    in_a_row = (logs - np.nan_to_num(level)).reshape(len(logs), -1)
    is_peak = in_a_row == maximum_filter1d(in_a_row, 3)
    near = maximum_filter1d(in_a_row + _TWICE * is_peak, 2 * reach + 1).reshape(logs.shape)
    second, first = np.split(np.sort(near, axis=1)[:, -2:], 2, axis=1)
    years = np.pad(logs, ((0, 0), (1, 1), (0, 0)), constant_values=-np.inf)
    beside = np.maximum(years[:, :-2], years[:, 2:])
    return np.asarray(np.maximum(level + np.where(near == first, second, first), _TWICE + beside))
