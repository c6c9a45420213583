"""statsforecast's searching models, and cheaper backtests of the two slow ones.

A served forecast always gets the full search. A backtest refits the structure that the search chose at the last anchor:
an earlier period on a fixed calendar grid. So a forecast follows from its history alone, whatever the memo holds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.per_series import PerSeries
from forecast_assets.methods.demand.rows import last_columns
from forecast_assets.methods.demand.seasonal import Seasons

_ANCHOR_EVERY = 24
_LONGEST_SEARCHED = 400
_CYCLES = 6
Maker = Callable[[], Any]


def _model(name: str, season: int, **options: Any) -> Any:
    from statsforecast import models

    return getattr(models, name)(season_length=season, **options)


@dataclass(frozen=True)
class Anchored(PerSeries):
    structure: Callable[[Any, int], Maker] = field(kw_only=True)  # reads a search's result

    def model_for(self, series: Array, season: int, end: int, served: bool) -> Any:
        anchored = series[: max(0, len(series) - end % _ANCHOR_EVERY)][-_LONGEST_SEARCHED:]
        if served or len(anchored) < max(2 * season, 10) or np.ptp(anchored) == 0:
            return self.make_model(season)
        if series.min() <= 0 < anchored.min():  # a multiplicative structure would no longer fit
            return self.make_model(season)
        return _search(self.make_model, self.structure, anchored.tobytes(), season)()


@lru_cache(maxsize=4096)
def _search(
    make_model: Callable[[int], Any], structure: Callable[[Any, int], Maker], series: bytes, season: int
) -> Maker:
    return structure(make_model(season).fit(np.frombuffer(series).copy()).model_, season)


def _ets(season: int) -> Any:
    return _model("AutoETS", season)


def _ets_structure(found: Any, season: int) -> Maker:
    components = found["components"]
    return partial(_model, "AutoETS", season, model=components[:3], damped=components[3] == "D")


def _arima(season: int) -> Any:
    return _model("AutoARIMA", season, max_p=2, max_q=2, max_P=1, max_Q=1, nmodels=20, approximation=True)


def _arima_structure(found: Any, season: int) -> Maker:
    p, q, seasonal_p, seasonal_q, _, d, seasonal_d = found["arma"]
    constant = bool({"intercept", "drift"} & set(found["coef"]))
    orders = {"order": (p, d, q), "seasonal_order": (seasonal_p, seasonal_d, seasonal_q)}
    return partial(_model, "ARIMA", season, include_constant=constant, **orders)


def auto_ets(bands: bool = False) -> PerSeries:
    return Anchored(_ets, bands, structure=_ets_structure)


def auto_arima(bands: bool = False) -> PerSeries:
    return Anchored(_arima, bands, structure=_arima_structure)


@dataclass(frozen=True)
class _AdjustedTheta:
    """Theta without the shrunk seasonal pattern, where Theta's own test would keep all of a noisy pattern or none."""

    season: int

    def forecast(self, y: Array, h: int) -> dict[str, Array]:
        seasons = Seasons.of(last_columns(y[None], _CYCLES * self.season), self.season)
        adjusted = seasons.removed_from(y[None])[0]
        level = _model("DynamicOptimizedTheta", 1).forecast(adjusted, h)["mean"][None]
        return {"mean": (level + seasons.effect(level, np.arange(h)[None], shrunk=True))[0]}


def adjusted_theta() -> PerSeries:
    return PerSeries(_AdjustedTheta)


def searched(name: str, bands: bool = False) -> PerSeries:
    """A model that is quick enough to search at every origin."""
    return PerSeries(partial(_model, name), bands)
