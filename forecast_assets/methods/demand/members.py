"""The blend's members, the series that each is run on, and their prior weights."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from forecast_assets.core.config import ProductConfig
from forecast_assets.methods.base import History, Mask, Method
from forecast_assets.methods.demand.baseline import on_baseline
from forecast_assets.methods.demand.blend import GROUPS, Blend
from forecast_assets.methods.demand.catalog import (
    BLEND,
    GLOBAL,
    GLOBAL_BY_PRESET,
    MODELS,
    STATISTICAL,
    STATISTICAL_BY_PRESET,
    STRUCTURAL,
)
from forecast_assets.methods.demand.profile import is_dense, is_sparse, is_steep, mature_length
from forecast_assets.methods.demand.rows import lengths
from forecast_assets.methods.pooled.factors.standing import has_standing_order

_LONGEST_COARSE_YEAR = 13  # periods
_FEW_SERIES, _FEW_COARSE_SERIES = 20, 100
_MOST_REGRESSIONS = 300
_SLIVER = 0.03  # of a panel's series
_RECENT_WINDOWS = {"rows": 100_000}  # a larger sample reaches further back, and forecasts worse
_LEARNER_BY_PRESET = {
    "fast": {"rows": 40_000, "trees": 60, "networks": 0},
    "standard": {"rows": 80_000, "trees": 80, "networks": 1},
    "thorough": {"rows": 300_000, "trees": 300, "networks": 4},
}


@dataclass(frozen=True)
class _Member:
    """Priors are in the order of `GROUPS`, and only their proportions among the members that forecast matter."""

    name: str
    priors: tuple[float, float, float]
    applies: Callable[[History], Mask] | None = None  # default: the model's own rule
    params: Mapping[str, Any] = field(default_factory=dict)
    minor: bool = False

    def method(self) -> Method:
        model = MODELS[self.name]
        model = replace(model, applies=self.applies or model.applies, params=self.params, minor=self.minor)
        if self.name in (GLOBAL, STRUCTURAL, *STATISTICAL) and model.factory:
            return replace(model, factory=partial(on_baseline, model.factory), version="7", adjusted=True)
        return model


def _untimed(history: History) -> Mask:
    """Only the pooled models time a standing order. Any other would spread it over all periods."""
    return ~has_standing_order(history)


def _ordinary(history: History) -> Mask:
    """Models that add their trend and season are far off on a steep series, which is left to the pooled ones."""
    return is_dense(history) & ~is_steep(history) & _untimed(history)


def _sporadic(history: History) -> Mask:
    return is_sparse(history) & _untimed(history)


def _mature(history: History) -> Mask:
    return _ordinary(history) & (lengths(history.values) >= mature_length(history.seasons[0]))


def _mature_among(most: int, history: History) -> Mask:
    return _mature(history) & (len(history.values) <= most)


def _dense_among_enough(history: History) -> Mask:
    """In a panel of sparse series, a sliver looks dense by chance."""
    return _ordinary(history) & (is_dense(history).mean() >= _SLIVER)


def _among_hundreds(history: History) -> Mask:
    return is_dense(history) & (len(history.values) <= _MOST_REGRESSIONS)


_REFERENCES = ("SeasonalNaive", "Naive", "HistoricAverage")  # they have only the weight that they earn
_SIMPLE = (
    *(_Member(name, (0, 0, 0)) for name in _REFERENCES),
    *(_Member(name, (0, 0, 0.02), _sporadic, minor=True) for name in ("TSB", "ADIDA", "IMAPA")),
    *(_Member(name, (0, 0, 0.005), _sporadic, minor=True) for name in ("CrostonClassic", "CrostonSBA")),
)


def _members(config: ProductConfig) -> list[_Member]:
    """The statistical models cost most and add little in a large panel, so only a small one gets them."""
    preset, calendar = config.preset, config.calendar
    statistical, learner = STATISTICAL[: STATISTICAL_BY_PRESET[preset]], _LEARNER_BY_PRESET[preset]
    boosted = {**GLOBAL_BY_PRESET[preset], "mean": True} | ({} if preset == "thorough" else _RECENT_WINDOWS)
    coarse, thorough = len(calendar.seasons) == 1 and calendar.seasons[0] <= _LONGEST_COARSE_YEAR, preset == "thorough"
    few = _FEW_COARSE_SERIES if coarse else 0 if calendar.minutes else _FEW_SERIES
    among_few = _mature if thorough else partial(_mature_among, few)
    if coarse:
        return [
            _Member("GlobalSmoothing", (0.02, 0.45, 0.2)),
            _Member("GlobalLearner", (0.025, 0.45, 0.7), params=learner),
            _Member(GLOBAL, (0.6, 0.4, 0), _dense_among_enough, boosted),
            _Member(STRUCTURAL, (0.27, 0, 0), _mature, {"mean": True}),
            *(_Member(name, (0.17 / len(statistical), 0, 0), among_few) for name in statistical),
        ]
    return [
        _Member("GlobalSmoothing", (0.45 if calendar.minutes else 0.55, 0.45, 0.4)),
        _Member("GlobalLearner", (0.15 if calendar.minutes else 0.35, 0.45, 0.5), params=learner),
        *([_Member("Regression", (4, 0, 0), _among_hundreds)] if calendar.minutes else []),
        *([_Member(GLOBAL, (0.2, 0.1, 0), is_dense, boosted)] if thorough else []),
        *(_Member(name, (0.09 / len(statistical), 0, 0), among_few) for name in statistical),
    ]


def blend_and_members(config: ProductConfig) -> list[Method]:
    members = [each for each in (*_SIMPLE, *_members(config)) if each.name not in config.exclude]
    models = [each.method() for each in members]
    priors = {
        group: {each.name: each.priors[place] for each in members if each.priors[place]}
        for place, group in enumerate(GROUPS)
    }
    needs = tuple(each.name for each in members)
    return [
        *models,
        Method(
            BLEND,
            "combiner",
            Blend,
            {"priors": priors, "references": _REFERENCES},
            "6",
            needs,
            family="ensemble",
            cost=0,
            pools=True,
        ),
    ]
