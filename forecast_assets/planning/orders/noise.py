"""How much each series' demand has lately varied from one period to the next."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from forecast_assets.core.calendar import Calendar
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.profile import CV2_LIMIT, sparse_rows
from forecast_assets.methods.demand.rows import Counts, ratio
from forecast_assets.methods.pooled.factors.shifts import settled, shifts

_HALF_LIFE, _MEMORY = 18, 6  # periods, or a season where that is more; and how many half-lives are read
_UNSEEN_LEVEL = 0.6  # the error of the level of an item that has not sold yet, as a share of it
_FEW_SERIES = 20


@dataclass(frozen=True)
class Noise:
    """What each series' recent history says."""

    level: Array
    dispersion: Array  # the variance of a period over its mean
    kind: Counts  # 0 if it sells in most periods; else 1, or 2 if its amounts vary much
    doubt: Array  # the error of a young series' level, as a share of it
    change: Array  # the mean square of the change from one period to the next
    settled: Array  # the periods since a clear shift in its level had shown, or NaN
    is_seasonal: Mask  # whether it was known to sell in only a part of the year

    @classmethod
    def of(cls, history: Array, calendar: Calendar) -> Self:
        # Many series show how often a level shifts, which is a risk to cover. A few would make one shift their habit.
        shift = shifts(history, calendar) if len(history) < _FEW_SERIES else np.ones((len(history), 1))
        season = calendar.seasons[0]
        half_life = max(_HALF_LIFE, season / 2)
        values = np.maximum(_last_known(history / shift, int(_MEMORY * half_life)), 0)
        has_begun = np.logical_or.accumulate(values > 0, axis=1)
        values = np.where(has_begun, values, np.nan)

        def mean(values: Array) -> Array:
            weights = 0.5 ** (np.arange(values.shape[1])[::-1] / half_life)
            return ratio(np.nan_to_num(values) @ weights, ~np.isnan(values) @ weights)

        level, known, sold = mean(values), (~np.isnan(values)).sum(axis=1), np.where(values > 0, values, np.nan)
        short, seasonal = (mean(each**2) / 2 for each in (_changes(values), values[:, season:] - values[:, :-season]))
        is_sparse = sparse_rows(values)
        variance = np.where(is_sparse | (known < 2 * season), short, np.fmin(short, seasonal))
        # A young series is taken to be a count whose level is a third off.
        level, age = np.nan_to_num(level), has_begun.sum(axis=1)
        young = 1 + level / 9
        dispersion = young + (1 - _youth(known)) * np.nan_to_num(ratio(variance, level) - young)
        is_lumpy = mean(sold**2) >= (1 + CV2_LIMIT) * mean(sold) ** 2
        dispersion = np.where(is_sparse, np.maximum(dispersion, 1), dispersion)
        doubt = _UNSEEN_LEVEL * _youth(age) / np.sqrt(1 + known)
        kind = is_sparse * (1 + is_lumpy)
        return cls(level, dispersion, kind, doubt, 2 * short, settled(shift, calendar), np.zeros(len(level), bool))

    def rows(self, which: Counts) -> Self:
        return type(self)(*(getattr(self, each.name)[which] for each in fields(self)))

    def in_seasons(self, seen: Array) -> Self:
        """For items of one season that was `seen` so often. A profile of a few years takes up much of their noise."""
        is_seasonal, seen = seen > 0, np.fmax(seen, 2)
        dispersion = self.dispersion * np.where(is_seasonal, seen / (seen - 1), 1)
        return replace(self, dispersion=dispersion, is_seasonal=is_seasonal)

    def less_foreseen(self, unforeseen: Array) -> Self:
        """A promotion or a season that the forecasts follow is no noise. Only regular series show enough of that.

        The history of an item of one season has been divided by its profile already.
        """
        left = np.where((self.kind == 0) & ~self.is_seasonal, ratio(unforeseen * self.change / 2, self.level), np.nan)
        return replace(self, dispersion=np.where(unforeseen < 1, np.fmin(self.dispersion, left), self.dispersion))


def _last_known(values: Array, periods: int) -> Array:
    """So many periods up to each row's last known one, since a closing or an off-season can outlast them."""
    unknown = (~np.isnan(values))[:, ::-1].argmax(axis=1, keepdims=True)
    columns = np.arange(values.shape[1])[-periods:] - unknown
    return np.where(columns >= 0, np.take_along_axis(values, columns.clip(0), axis=1), np.nan)


def _changes(values: Array) -> Array:
    """From the last known period."""
    last = np.maximum.accumulate(~np.isnan(values) * np.arange(values.shape[1]), axis=1)
    return np.asarray(values[:, 1:] - np.take_along_axis(values, last[:, :-1], axis=1))


def _youth(periods: Counts) -> Array:
    return np.asarray(1 / (1 + (periods / 3) ** 3))
