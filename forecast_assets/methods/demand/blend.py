"""The default forecast of demand: a fixed combination of its members, by the series' class and age.

Nothing is fitted, so there is nothing to overfit. A member that abstains passes its weight to the others.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.demand.profile import SPARSE_CLASSES
from forecast_assets.methods.demand.rows import Counts, median_of, row_mean

GLOBAL = "global"
STRUCTURAL = "Structural"
STATISTICAL = ("AdjustedTheta", "DynamicOptimizedTheta", "AutoCES", "AutoETS", "AutoARIMA")
LEVELS = ("HistoricAverage", "CrostonSBA", "TSB")
SPARSE_BATTERY = ("CrostonClassic", "CrostonSBA", "TSB", "ADIDA", "IMAPA", "Naive", "HistoricAverage")
_GLOBAL_WEIGHT = 0.6
_GLOBAL_WEIGHT_BESIDE_STRUCTURAL = 0.5
_GLOBAL_WEIGHT_WHILE_YOUNG = 0.25
_STRUCTURAL_WEIGHT = 0.6  # of what the global model leaves


def mature_length(season: int) -> int:
    """The age from which trends and seasons are estimated: two seasons, within reason."""
    return min(max(2 * season, 6), 24)


class Blend:
    def __init__(self) -> None:
        self._season = 1

    def fit(self, training: Training) -> None:
        self._season = training.calendar.seasons[0]

    def predict(self, cases: Cases) -> Forecast:
        sparse = cases.frame["demand_class"].is_in(SPARSE_CLASSES).to_numpy()
        absent = np.full(len(cases), np.nan)
        members = defaultdict(lambda: absent, cases.members)
        point = absent if sparse.all() else self._dense(members, cases.frame["length"].to_numpy())
        if sparse.any():
            point = np.where(sparse, median_of([members[name] for name in (*SPARSE_BATTERY, "SeasonalNaive")]), point)
        if np.isnan(point).any() and cases.members:  # the usual members were excluded
            point = _or(point, median_of(list(cases.members.values())))
        return Forecast(point)

    def _dense(self, members: Mapping[str, Array], length: Counts) -> Array:
        level = median_of([members[name] for name in LEVELS])  # not the mean: a launch order weighs on SBA for years
        mature, structural = length >= mature_length(self._season), members[STRUCTURAL]
        statistical = row_mean(np.array([members[name] for name in STATISTICAL]).T)
        fitted = _or(_towards(statistical, structural, _STRUCTURAL_WEIGHT), structural)
        local = _or(np.where(mature, fitted, np.nan), level)
        weight = np.where(np.isnan(structural), _GLOBAL_WEIGHT, _GLOBAL_WEIGHT_BESIDE_STRUCTURAL)
        return _towards(local, members[GLOBAL], np.where(mature, weight, _GLOBAL_WEIGHT_WHILE_YOUNG))


def _towards(first: Array, second: Array, weight: Array | float) -> Array:
    return _or(first + weight * (second - first), first)


def _or(first: Array, second: Array) -> Array:
    return np.where(np.isnan(first), second, first)
