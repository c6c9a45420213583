"""Every built-in demand method, by name. A policy picks from these and says which series each is run on."""

from collections.abc import Callable
from functools import partial

from forecast_assets.methods.base import Array, History, Mask, Method
from forecast_assets.methods.demand import levels
from forecast_assets.methods.demand.rows import lengths
from forecast_assets.methods.demand.statistical import adjusted_theta, auto_arima, auto_ets, searched
from forecast_assets.methods.demand.structural import structural
from forecast_assets.methods.learners.boosted import Boosted
from forecast_assets.methods.pooled.learner import GlobalLearner
from forecast_assets.methods.pooled.regression import Regression
from forecast_assets.methods.pooled.smoothing import GlobalSmoothing

BLEND = "blend"
GLOBAL = "global"
STRUCTURAL = "Structural"
STATISTICAL = ("AdjustedTheta", "DynamicOptimizedTheta", "AutoCES", "AutoETS", "AutoARIMA")
STATISTICAL_BY_PRESET = {"fast": 1, "standard": 3, "thorough": 5}  # how many of them
SPARSE_BATTERY = ("CrostonClassic", "CrostonSBA", "TSB", "ADIDA", "IMAPA", "Naive", "HistoricAverage")
GLOBAL_BY_PRESET = {
    "fast": {"rows": 120_000, "trees": 120, "networks": 2},
    "standard": {},
    "thorough": {"rows": 600_000, "trees": 600, "networks": 8},
}


def above_one_season(history: History) -> Mask:
    return lengths(history.values) > history.seasons[0]


def _flat(name: str, level: Callable[[Array], Array], cost: int, family: str = "intermittent") -> Method:
    return Method(name, "series", partial(levels.Flat, level), vectorised=True, family=family, cost=cost)


MODELS: dict[str, Method] = {
    method.name: method
    for method in (
        _flat("Naive", levels.naive, 1, "statistical"),
        _flat("HistoricAverage", levels.historic_average, 2, "statistical"),
        Method("SeasonalNaive", "series", levels.SeasonalNaive, applies=above_one_season, vectorised=True, cost=3),
        _flat("CrostonClassic", levels.croston, 10),
        _flat("CrostonSBA", levels.croston_sba, 11),
        _flat("TSB", levels.tsb, 12),
        _flat("ADIDA", levels.adida, 13),
        _flat("IMAPA", levels.imapa, 14),
        Method("DynamicOptimizedTheta", "series", partial(searched, "DynamicOptimizedTheta"), cost=20),
        Method("AutoTheta", "series", partial(searched, "AutoTheta"), cost=21),
        Method("AutoCES", "series", partial(searched, "AutoCES"), cost=22),
        Method("AdjustedTheta", "series", adjusted_theta, cost=23),
        Method(STRUCTURAL, "series", structural, cost=24),
        Method(
            "GlobalSmoothing",
            "panel",
            GlobalSmoothing,
            version="9",
            cost=25,
            shares=True,
        ),
        Method("Regression", "series", Regression, version="4", family="linear", cost=26),
        Method("AutoETS", "series", auto_ets, cost=30),
        Method("AutoARIMA", "series", auto_arima, cost=40),
        Method(
            "GlobalLearner",
            "panel",
            GlobalLearner,
            version="9",
            shares=True,
            family="tree",
            cost=44,
            audit_params={"rows": 3000, "trees": 10, "networks": 1},
        ),
        Method(
            GLOBAL,
            "panel",
            Boosted,
            version="2",
            family="tree",
            cost=45,
            audit_params={"rows": 4000, "trees": 10, "networks": 1},
        ),
    )
}
