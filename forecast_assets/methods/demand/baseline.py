"""Demand at the covariates' usual values, and what each covariate adds to it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import exprel

from forecast_assets.methods.base import Array, Forecast, History, Model
from forecast_assets.methods.pooled.factors.shifts import shifts


def uplifts(point: Array, log_effects: Mapping[str, Array]) -> dict[str, Array]:
    """A forecast's excess over its baseline, shared by each covariate's part of its logarithm."""
    total = sum(log_effects.values(), np.zeros(1))
    return {name: point * exprel(-total) * each for name, each in log_effects.items()}


@dataclass(frozen=True)
class OnBaseline:
    """A model that cannot read covariates, on a history with their factors and its clear shifts divided out."""

    model: Model

    def forecast(self, history: History, horizon: int) -> Forecast:
        periods = history.values.shape[1]
        factor = reduce(np.multiply, history.drivers.values(), np.ones((1, periods + horizon)))
        values = history.values / factor[:, :periods]
        values /= shifts(values, history)
        ahead = slice(periods, periods + horizon)
        point = self.model.forecast(replace(history, values=values), horizon).point * factor[:, ahead]
        logs = {name: np.log(each[:, ahead]) for name, each in history.drivers.items() if name in history.known}
        return Forecast(point, effects=uplifts(point, logs))


def on_baseline(factory: Callable[..., Model], /, **params: Any) -> Model:
    return OnBaseline(factory(**params))
