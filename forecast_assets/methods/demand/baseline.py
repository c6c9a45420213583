"""Demand at the covariates' usual values, and what each covariate adds to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import exprel

from forecast_assets.methods.base import Array, Forecast, History, Model


def uplifts(point: Array, log_effects: Mapping[str, Array]) -> dict[str, Array]:
    """A forecast's excess over its baseline, shared by each covariate's part of its logarithm."""
    total = sum(log_effects.values(), np.zeros(1))
    return {name: point * exprel(-total) * each for name, each in log_effects.items()}


@dataclass(frozen=True)
class OnBaseline:
    """A model that cannot read covariates, on a history with their factors divided out."""

    model: Model

    def forecast(self, history: History, horizon: int) -> Forecast:
        if not history.drivers:
            return self.model.forecast(history, horizon)
        periods, factor = history.values.shape[1], reduce(np.multiply, history.drivers.values())
        ahead = slice(periods, periods + horizon)
        baseline = self.model.forecast(replace(history, values=history.values / factor[:, :periods]), horizon)
        point = baseline.point * factor[:, ahead]
        logs = {name: np.log(each[:, ahead]) for name, each in history.drivers.items() if name in history.known}
        return Forecast(point, effects=uplifts(point, logs))


def on_baseline(factory: Callable[..., Model], /, **params: Any) -> Model:
    return OnBaseline(factory(**params))
