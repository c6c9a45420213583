"""The global model of mean demand: boosted trees and networks with the Poisson loss, for every class of series.

Each example is one series, origin and step. Its target is demand over a base, which is the series' recent level times
the pooled factors, so the learners correct a sound forecast and need not extrapolate. Training is on a seeded sample of
bounded size, on one thread.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History, Lessons
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.learners.network import Floats, Networks
from forecast_assets.methods.learners.trees import Trees
from forecast_assets.methods.pooled.decomposition import Decomposition, decomposed, lessons_of, stacked
from forecast_assets.methods.pooled.examples import Examples
from forecast_assets.methods.pooled.factors.yearly import year_of
from forecast_assets.methods.pooled.lessons import periods_since, recalled
from forecast_assets.methods.pooled.shrinkage import share
from forecast_assets.methods.pooled.smoothing import smoothed_levels

_FEWEST_CELLS = 1000  # of known demand
_STEPS_AN_ORIGIN = 4
_LARGEST_TARGET = 200.0
_CASES_AT_A_TIME = 16_000
_NETWORKS_WEIGHT = 0.4
_STEADY = 0.5  # of the usual doubt
_CLEAR_SHIFT = 2.0  # standard deviations of the noise
_LEAST_NOISE = 0.01
_YOUNG = 6  # periods


@dataclass(frozen=True)
class _Learnt:
    trees: Trees
    networks: Networks | None
    steady: float  # the doubt below which a series is steadier than those that it was learnt from
    since: int = 0  # the periods from the origin at which it was learnt

    @classmethod
    def recalled(cls, history: History) -> Self | None:
        arrays: list[Any] = [recalled(history, part) for part in ("trees", "networks", "learner")]
        trees, networks, own = arrays
        if not own:
            return None
        return cls(Trees(**trees), Networks(**networks) if networks else None, own["steady"], periods_since(history))

    def lessons(self) -> dict[str, Lessons]:
        parts = {"trees": vars(self.trees), "networks": vars(self.networks) if self.networks else {}}
        return parts | {"learner": {"steady": np.array(self.steady)}}

    def predict(self, features: Floats) -> Array:
        by_trees = self.trees.predict(features)
        if self.networks is None:
            return by_trees
        return (1 - _NETWORKS_WEIGHT) * by_trees + _NETWORKS_WEIGHT * self.networks.predict(features)


@dataclass(frozen=True)
class GlobalLearner:
    """The sizes are the most for a served forecast. A backtest trains half the trees alone, which err a little more."""

    rows: int = 80_000
    trees: int = 80
    networks: int = 1

    def forecast(self, history: History, horizon: int) -> Forecast:
        nothing = Forecast(np.full((len(history.values), horizon), np.nan))
        if np.count_nonzero(~np.isnan(history.values)) < _FEWEST_CELLS:
            return nothing
        parts = decomposed(history, horizon)
        size = self if history.served else GlobalLearner(self.rows // 2, self.trees // 2, 0)
        if (learnt := _Learnt.recalled(history) or size._trained(parts[0], horizon)) is None:
            return nothing
        forecast = stacked(
            (part.rows, _forecast(part, learnt, levels))
            for part, levels in zip(parts, smoothed_levels(history, horizon), strict=True)
        )
        if history.teaches and (full := learnt if history.served else self._trained(parts[0], horizon)):
            return replace(forecast, lessons=lessons_of(history, horizon, **full.lessons()))
        return forecast

    def _trained(self, sample: Decomposition, horizon: int) -> _Learnt | None:
        rows, ends, steps = _chosen(sample, horizon, self.rows)
        batch = Examples(sample).at(rows, ends, steps)
        base = batch.base
        cells = rows[:, None], ends[:, None] + steps
        usable = (sample.present[cells] & (base > 0)).ravel()
        target = np.minimum(share(sample.demand[cells], base).ravel()[usable], _LARGEST_TARGET)
        if len(target) < _FEWEST_CELLS or not target.any():
            return None
        # Halfway between series and units, by the size at the origin. A later one would make large sales count less.
        weight = (base * np.sqrt(share(sample.unit[rows], batch.usual[:, None]))).ravel()[usable]
        weight = np.minimum(weight, np.quantile(weight, 0.99))
        features, weight = batch.features[usable], weight / weight.mean()
        noise = max(1.0, float(np.mean(weight * (target - 1) ** 2)))  # a leaf needs so many more rows of lumpy demand
        trees = Trees.fitted(features, target, self.trees, weight / noise)
        networks = Networks.fitted(features, target, self.networks, weight) if self.networks else None
        return _Learnt(trees, networks, _STEADY * float(np.median(batch.doubt)))


def _chosen(sample: Decomposition, horizon: int, most: int) -> tuple[Counts, Counts, Counts]:
    """Rows, ends and steps. Recent origins are the likeliest, and those of a series that has just been launched."""
    random, periods = np.random.default_rng(0), sample.demand.shape[1]
    rows, last = np.nonzero((sample.demand[:, :-1] > 0).cumsum(axis=1) > 0)
    ahead = periods - 1 - last
    weight = np.minimum(ahead, horizon) / (1 + ahead / max(year_of(sample.history), 4 * horizon, 24))
    weight *= np.where(sample.age[rows] - ahead <= _YOUNG, np.where(sample.launched[rows], 3, 0.5), 1)
    count, waits = min(horizon, _STEPS_AN_ORIGIN), random.exponential(size=len(rows)) / weight
    chosen = np.sort(np.argpartition(waits, min(most // count, len(rows) - 1))[: most // count])
    spread = (np.arange(count) + random.random((len(chosen), 1))) / count
    return rows[chosen], last[chosen] + 1, (spread * np.minimum(ahead[chosen], horizon)[:, None]).astype(np.int64)


def _forecast(part: Decomposition, learnt: _Learnt, smoothed: Array) -> Forecast:
    """A served forecast is made again with each covariate at its usual value, to see what that one adds.

    What was learnt does not hold for an item far steadier than the others, or for one that has clearly left its earlier
    level. There the forecast leans on the `smoothed` level.
    """
    examples, (count, periods), horizon = Examples(part, learnt.since), part.demand.shape, smoothed.shape[1]
    noise = np.maximum(examples.noise(), smoothed[:, 0] * _LEAST_NOISE)
    point, effects = np.empty((count, horizon)), part.log_effects()
    for rows in np.array_split(np.arange(count), min(count, 1 + count * horizon // _CASES_AT_A_TIME)):
        batch = examples.at(
            rows, np.full(len(rows), periods), np.broadcast_to(np.arange(horizon), (len(rows), horizon))
        )
        shift = share(smoothed[rows, 0] - batch.level, _CLEAR_SHIFT * noise[rows])
        trust = (np.minimum(batch.doubt / learnt.steady, 1) / (1 + shift**4))[:, None]
        rest = (1 - trust) * share(smoothed[rows], batch.level[:, None], 1.0)
        predicted = learnt.predict(batch.features).reshape(-1, horizon)
        correction = trust * predicted + rest
        point[rows] = batch.base * correction
        for name in effects if part.history.served else ():
            (cases, features), muted = batch.muted(name), predicted.copy()
            muted.flat[cases] = learnt.predict(features)
            effects[name][rows] += np.log(share(correction, trust * muted + rest, 1.0).clip(1e-6))
    return part.forecast(np.where(part.present.any(axis=1, keepdims=True), point, np.nan), effects)
