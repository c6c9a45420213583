"""The default forecast of demand: a fixed combination of its members, by the series' class and age.

Nothing is fitted, so there is nothing to overfit. A member that abstains passes its weight to the others.
"""

import numpy as np

from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.demand.profile import SPARSE_CLASSES
from forecast_assets.methods.demand.rows import known, row_mean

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
        def members(*names: str) -> Array:
            absent = np.full(len(cases), np.nan)
            return np.column_stack([cases.members.get(name, absent) for name in names])

        level = _median(members(*LEVELS))  # not the mean: a launch order weighs on SBA for years
        mature = cases.frame["length"].to_numpy() >= mature_length(self._season)
        structural = members(STRUCTURAL)[:, 0]
        fitted = _or(_towards(row_mean(members(*STATISTICAL)), structural, _STRUCTURAL_WEIGHT), structural)
        local = _or(np.where(mature, fitted, np.nan), level)
        weight = np.where(np.isnan(structural), _GLOBAL_WEIGHT, _GLOBAL_WEIGHT_BESIDE_STRUCTURAL)
        dense = _towards(local, members(GLOBAL)[:, 0], np.where(mature, weight, _GLOBAL_WEIGHT_WHILE_YOUNG))
        sparse = cases.frame["demand_class"].is_in(SPARSE_CLASSES).to_numpy()
        point = np.where(sparse, _median(members(*SPARSE_BATTERY, "SeasonalNaive")), dense)
        if np.isnan(point).any() and cases.members:  # the usual members were excluded
            point = _or(point, _median(members(*cases.members)))
        return Forecast(point)


def _towards(first: Array, second: Array, weight: Array | float) -> Array:
    return _or(first + weight * (second - first), first)


def _or(first: Array, second: Array) -> Array:
    return np.where(np.isnan(first), second, first)


def _median(members: Array) -> Array:
    ordered, count, rows = np.sort(members, axis=1), known(members), np.arange(len(members))
    return np.asarray((ordered[rows, (count - 1) // 2] + ordered[rows, count // 2]) / 2)
