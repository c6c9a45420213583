"""The global model of mean demand: boosted trees and networks with the Poisson loss, for every class of series.

Each example is one series, origin and step. Its target is demand over a base, which is the series' recent level times
the pooled factors, so the learners correct a sound forecast and need not extrapolate. Training is on a seeded sample of
bounded size, on one thread.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.learners.network import Floats, Networks
from forecast_assets.methods.learners.trees import Trees
from forecast_assets.methods.pooled.decomposition import Decomposition, decomposed, stacked
from forecast_assets.methods.pooled.examples import Examples
from forecast_assets.methods.pooled.factors.yearly import year_of
from forecast_assets.methods.pooled.shrinkage import share
from forecast_assets.methods.pooled.smoothing import smoothed_levels

Predictor = Callable[[Floats], Array]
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
class GlobalLearner:
    """The sizes are the most for a served forecast. A backtest trains half the trees alone, which err a little more."""

    rows: int = 80_000
    trees: int = 80
    networks: int = 1

    def forecast(self, history: History, horizon: int) -> Forecast:
        nothing = Forecast(np.full((len(history.values), horizon), np.nan))
        if np.count_nonzero(~np.isnan(history.values)) < _FEWEST_CELLS:
            return nothing
        size = self if history.served else GlobalLearner(self.rows // 2, self.trees // 2, 0)
        parts = decomposed(history, horizon)
        sample = parts[0]
        rows, ends, steps = _chosen(sample, horizon, size.rows)
        batch = Examples(sample).at(rows, ends, steps)
        base = batch.base
        cells = rows[:, None], ends[:, None] + steps
        usable = (sample.present[cells] & (base > 0)).ravel()
        target = np.minimum(share(sample.demand[cells], base).ravel()[usable], _LARGEST_TARGET)
        if len(target) < _FEWEST_CELLS or not target.any():
            return nothing
        # Halfway between series and units, by the size at the origin. A later one would make large sales count less.
        weight = (base * np.sqrt(share(sample.unit[rows], batch.usual[:, None]))).ravel()[usable]
        weight = np.minimum(weight, np.quantile(weight, 0.99))
        predict, steady = size._fitted(batch.features[usable], target, weight / weight.mean()), np.median(batch.doubt)
        return stacked(
            (part.rows, _forecast(part, predict, levels, _STEADY * steady))
            for part, levels in zip(parts, smoothed_levels(history, horizon), strict=True)
        )

    def _fitted(self, features: Floats, target: Array, weight: Array) -> Predictor:
        noise = max(1.0, float(np.mean(weight * (target - 1) ** 2)))  # a leaf needs so many more rows of lumpy demand
        trees = Trees(features, target, self.trees, weight / noise)
        if not self.networks:
            return trees.predict
        networks = Networks(features, target, self.networks, weight)
        return lambda cases: (1 - _NETWORKS_WEIGHT) * trees.predict(cases) + _NETWORKS_WEIGHT * networks.predict(cases)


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


def _forecast(part: Decomposition, predict: Predictor, smoothed: Array, steady: float) -> Forecast:
    """A served forecast is made again with each covariate at its usual value, to see what that one adds.

    What was learnt does not hold for an item far steadier than the others, or for one that has clearly left its earlier
    level. There the forecast leans on the `smoothed` level.
    """
    examples, (count, periods), horizon = Examples(part), part.demand.shape, smoothed.shape[1]
    noise = np.maximum(examples.noise(), smoothed[:, 0] * _LEAST_NOISE)
    point, effects = np.empty((count, horizon)), part.log_effects()
    for rows in np.array_split(np.arange(count), min(count, 1 + count * horizon // _CASES_AT_A_TIME)):
        batch = examples.at(
            rows, np.full(len(rows), periods), np.broadcast_to(np.arange(horizon), (len(rows), horizon))
        )
        shift = share(smoothed[rows, 0] - batch.level, _CLEAR_SHIFT * noise[rows])
        trust = (np.minimum(batch.doubt / steady, 1) / (1 + shift**4))[:, None]
        rest = (1 - trust) * share(smoothed[rows], batch.level[:, None], 1.0)
        correction = trust * predict(batch.features).reshape(-1, horizon) + rest
        point[rows] = batch.base * correction
        for name in effects if part.history.served else ():
            without = trust * predict(batch.muted(name)).reshape(-1, horizon) + rest
            effects[name][rows] += np.log(share(correction, without, 1.0).clip(1e-6))
    return part.forecast(np.where(part.present.any(axis=1, keepdims=True), point, np.nan), effects)
