"""The incumbent of policy `chain`: a fixed combination of its members, by the series' class and age.

Nothing is fitted, so there is nothing to overfit. A member that abstains passes its weight to the others.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import Array, Cases, Forecast, Method, Training
from forecast_assets.methods.demand.catalog import (
    BLEND,
    GLOBAL,
    GLOBAL_BY_PRESET,
    MODELS,
    SPARSE_BATTERY,
    STATISTICAL,
    STATISTICAL_BY_PRESET,
    STRUCTURAL,
)
from forecast_assets.methods.demand.profile import SPARSE_CLASSES, is_dense, is_sparse, mature_length
from forecast_assets.methods.demand.rows import Counts, median_of, row_mean

_LEVELS = ("HistoricAverage", "CrostonSBA", "TSB")
_STRUCTURAL_FREQUENCIES = ("month", "quarter", "year")
_GLOBAL_WEIGHT = 0.6
_GLOBAL_WEIGHT_BESIDE_STRUCTURAL = 0.5
_GLOBAL_WEIGHT_WHILE_YOUNG = 0.25
_STRUCTURAL_WEIGHT = 0.6  # of what the global model leaves


def fixed_blend(config: ProductConfig) -> list[Method]:
    """Its members, and then itself."""
    names = [
        *STATISTICAL[: STATISTICAL_BY_PRESET[config.preset]],
        *[STRUCTURAL] * (config.frequency in _STRUCTURAL_FREQUENCIES),
    ]
    models = [
        MODELS["SeasonalNaive"],
        *(replace(MODELS[name], applies=None if name in (*_LEVELS, "Naive") else is_sparse) for name in SPARSE_BATTERY),
        *(replace(MODELS[name], applies=is_dense) for name in names),
        replace(MODELS[GLOBAL], applies=is_dense, params=GLOBAL_BY_PRESET[config.preset]),
    ]
    models = [model for model in models if model.name not in config.exclude]
    needs = tuple(model.name for model in models)
    return [*models, Method(BLEND, "combiner", FixedBlend, needs=needs, trains=False, family="ensemble", cost=0)]


class FixedBlend:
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
        level = median_of([members[name] for name in _LEVELS])  # not the mean: a launch order weighs on SBA for years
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
