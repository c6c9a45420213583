"""Each series' level under the pooled factors, by a Bayesian average of Kalman filters.

The filters range from a level that never moves to one that has just jumped, and some have a damped trend. Each counts
by its likelihood on the series and by how often it suits the panel's other series. It needs no more than one period.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.pooled.decomposition import Decomposition, decomposed, stacked
from forecast_assets.methods.pooled.factors.launches import level_of_likes
from forecast_assets.methods.pooled.factors.yearly import year_of
from forecast_assets.methods.pooled.loops import breaks, filtered, running_medians, usual_change
from forecast_assets.methods.pooled.shrinkage import share

# Those of `filtered`, how far each series' likelihood is trusted, and what it adds to each filter's log prior.
States = tuple[Array, Array, Array, Array, Array]

# Variances are in units of the noise's. drift, is_slope, kept, shock, start, jump; and then the prior.
_FILTERS = np.array(
    [
        *((drift, 0, 0, 0, 0, 0, 1) for drift in (1e-4, 0.003, 0.02, 0.1, 0.5, 4)),
        *((drift, 0, 0.7, shock, 2 * shock, 0, 0.5) for drift in (0.003, 0.05) for shock in (0.3, 3)),
        (0.01, 0, 0.9, 0.3, 1.5, 0, 0.5),
        (0.003, 1, 0.98, 1e-5, 0.01, 0, 0.3),
        (0.02, 1, 0.98, 1e-3, 0.3, 0, 0.3),
        (0.3, 1, 0.98, 0.01, 5, 0, 0.2),
        (3, 1, 0.99, 0.3, 300, 0, 0.1),
        (0.001, 0, 0, 0, 0, 100, 0.02),
        (0.02, 0, 0.7, 0.3, 0.6, 100, 0.01),
    ]
).T.copy()
_MOVES = _FILTERS[0] + _FILTERS[1] * _FILTERS[4]  # the variance of a period's lasting change
_WANDER, _LEAST_WANDER = 20, 0.04
_READ = 400  # periods, or four weeks where that is more
_TEMPER, _ROUGHNESS = 0.8, 8
_PRIOR_SERIES, _PANEL_TEMPER = 10, 0.5
_DAMPING = 0.88
_SHORTEST_STEP = 3
_IDLE = 0.15  # of a usual period's exposure
_SPIKES = 0.15  # the most, as a share of the periods with demand
_FAR = 2.5  # typical changes from the neighbouring periods


@dataclass(frozen=True)
class GlobalSmoothing:
    def forecast(self, history: History, horizon: int) -> Forecast:
        parts = decomposed(history, horizon)
        return stacked(
            (part.rows, part.forecast(levels * part.factor[:, -horizon:], part.log_effects()))
            for part, levels in zip(parts, smoothed_levels(history, horizon), strict=True)
        )


def smoothed_levels(history: History, horizon: int) -> list[Array]:
    """(series, steps) for each block of `decomposed`."""
    if (key := (GlobalSmoothing, horizon)) not in history.derived:
        history.derived[key] = list(_levels_by_block(decomposed(history, horizon), horizon))
    return list(history.derived[key])


def _levels_by_block(parts: list[Decomposition], horizon: int) -> Iterator[Array]:
    prior = fixed = _FILTERS[-1] / _FILTERS[-1].sum()
    sample, states = parts[0], _states(parts[0])
    for _ in range(5):
        weights = _weights(states[2] * np.maximum(states[3], _PANEL_TEMPER) + states[4], prior)
        prior = (weights.sum(axis=0) + _PRIOR_SERIES * fixed) / (len(weights) + _PRIOR_SERIES)
    usual = sample.unit[:, 0] * _levels(states, prior, horizon).mean(axis=1)
    for part in parts:
        levels = _levels(states if part is sample else _states(part), prior, horizon)
        if (new := part.age == 0).any() and (usual > 0).any():
            likes = level_of_likes(sample.history.rows(usual > 0), usual[usual > 0], part.history.rows(new))
            levels[new] = likes[:, None]
        yield levels


def _states(part: Decomposition) -> States:
    read = max(_READ, 4 * part.history.seasons[-1] * (not year_of(part.history)))
    demand, exposure = part.demand[:, -read:], part.exposure[:, -read:]
    # A run of periods in which nothing was due and nothing sold would pass for a slump. It joins the next period.
    telling = (exposure > _IDLE) | (demand > 0)
    exposure = np.diff(np.maximum.accumulate(exposure.cumsum(axis=1) * telling, axis=1), prepend=0)
    rate, weight = share(demand, exposure), np.minimum(exposure, 1)
    rate = _calmed(rate, weight)
    level, second, evidence = filtered(rate, weight, _FILTERS[:-1], breaks(rate, weight, _SHORTEST_STEP))
    # Rough demand is skewed. Its Gaussian likelihood favours whichever filter chases the latest high value.
    pairs = weight[:, 1:] * weight[:, :-1]
    roughness = share(
        (pairs * np.diff(rate) ** 2).sum(axis=1) * pairs.sum(axis=1), 2 * (pairs * rate[:, 1:]).sum(axis=1) ** 2
    )
    # A level does not wander by as much as rough demand's noise from one day to the next.
    wander = max((_WANDER / part.history.seasons[-1]) ** 2, _LEAST_WANDER)
    leaning = -roughness[:, None] * _MOVES / wander
    return level, second, evidence, _TEMPER / (1 + _ROUGHNESS * roughness[:, None]), leaning


def _calmed(rate: Array, weight: Array) -> Array:
    """With each lone spike or dip spread over the series, so that it counts in the mean and as no step."""
    known, sold = ((each > 0).sum(axis=1, keepdims=True) for each in (weight, rate))
    medians, ordered = running_medians(rate, weight), np.sort(np.where(weight > 0, rate, np.inf), axis=1)
    high = known - 1 - np.minimum(np.ceil(_SPIKES * sold), np.maximum(sold - 1, 0))
    low, high = (
        np.take_along_axis(ordered, at.astype(np.int64), axis=1) for at in (np.ceil(_SPIKES * (known - 1)), high)
    )
    changes, paired = np.diff(rate, prepend=0), weight * np.pad(weight[:, :-1], ((0, 0), (1, 0)))
    reach = _FAR * np.maximum(usual_change(rate, weight), np.abs(running_medians(changes, paired)) * (paired > 0))
    reach[np.abs(rate - medians) > 2 * reach] = 0  # so far off that it says nothing of the level
    calm = np.clip(rate, np.minimum(low, medians - reach), np.maximum(high, medians + reach))
    # Evenly, but for the periods in which the series was low, so that a decline gets no floor.
    room = np.minimum(calm, share((calm**2 * weight).sum(axis=1), (calm * weight).sum(axis=1))[:, None] / 2)
    return np.asarray(calm + room * share(((rate - calm) * weight).sum(axis=1), (room * weight).sum(axis=1))[:, None])


def _weights(evidence: Array, prior: Array) -> Array:
    weights = prior * np.exp(evidence - evidence.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def _levels(states: States, prior: Array, horizon: int) -> Array:
    level, second, evidence, temper, leaning = states
    weights, steps = _weights(temper * evidence + leaning, prior), np.arange(1, horizon + 1)
    paths = np.where(_FILTERS[1, :, None] > 0, (_DAMPING**steps).cumsum(), _FILTERS[2, :, None] ** steps)
    ahead = (weights * level).sum(axis=1, keepdims=True) + (weights * second) @ paths
    # A straight decline would end in an item that cannot sell. Below half its level it tails off.
    half = np.maximum(ahead[:, :1], 0) / 2
    return np.where(ahead < half, half * np.exp(np.minimum(share(ahead, half), 1) - 1), ahead)
