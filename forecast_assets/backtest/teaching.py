"""One fold hands what it has learnt to the served fold, which then has less to fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.records import Fold
from forecast_assets.methods.base import Array, Forecast, Lessons, Method

_RESTING = "resting"
_LITTLE_WEIGHT = 0.1  # of the minor models together, in any one forecast


@dataclass(frozen=True)
class Teaching:
    teacher: Fold
    pupil: Fold  # it is forecast once the teacher is stored
    lessons: Callable[[], Lessons | None]

    def in_its_role(self, origin: Origin, fold: Fold) -> Origin:
        if fold == self.teacher:
            return replace(origin, history=replace(origin.history, teaches=True))
        if fold == self.pupil:
            history = replace(origin.history, lessons=self.lessons() or {})
            return replace(origin, history=history, teacher=self.teacher.forecasts)
        return origin


def lessons_in(forecasts: Mapping[str, Forecast], models: Sequence[Method], weights: Mapping[str, Array]) -> Lessons:
    """Those of the models, and which models can rest, going by their `weights` in the blend."""
    minor = [model.name for model in models if model.minor]
    is_little = bool(weights) and np.max(sum(weights.get(name, 0) for name in minor)) < _LITTLE_WEIGHT
    learnt = {name: array for each in forecasts.values() for name, array in each.lessons.items()}
    return learnt | {_RESTING: np.array(minor if is_little else [], np.str_)}


def awake(models: Sequence[Method], origin: Origin) -> list[Method]:
    return [model for model in models if model.name not in origin.history.lessons.get(_RESTING, ())]
