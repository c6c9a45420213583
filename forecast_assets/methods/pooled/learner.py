"""The global model of mean demand: a network and boosted trees with the Poisson loss, for every class of series.

Each example is one series, origin and step. Its target is demand over a base, which is the series' recent level times
the pooled factors, so the learners correct a sound forecast and need not extrapolate. Training is on a seeded sample of
bounded size, on one thread.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.network import Floats, Networks
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.pooled.decomposition import Decomposition, decomposed, stacked
from forecast_assets.methods.pooled.examples import Examples
from forecast_assets.methods.pooled.shrinkage import share
from forecast_assets.methods.pooled.yearly import year_of

Predictor = Callable[[Floats], Array]
_FEWEST_CELLS = 1000  # of known demand
_STEPS_AN_ORIGIN = 4
_LARGEST_TARGET = 50.0
_CASES_AT_A_TIME = 16_000
_BINS, _BINNED_ROWS = 62, 5000
_YOUNG = 6  # periods


@dataclass(frozen=True)
class GlobalLearner:
    """The sizes are the most for a served forecast. A backtest trains a smaller model, which errs a little more."""

    rows: int = 80_000
    trees: int = 60
    networks: int = 2

    def forecast(self, history: History, horizon: int) -> Forecast:
        nothing = Forecast(np.full((len(history.values), horizon), np.nan))
        if np.count_nonzero(~np.isnan(history.values)) < _FEWEST_CELLS:
            return nothing
        size = self if history.served else GlobalLearner(self.rows // 2, self.trees, max(1, self.networks // 2))
        if self.trees:
            import_module("sklearn.ensemble")  # first, since only thread pools that are loaded can be limited
        with threadpool_limits(1):
            sample, parts = decomposed(history, horizon)
            rows, ends, steps = _chosen(sample, horizon, size.rows)
            features, base = Examples(sample).at(rows, ends, steps)
            cells = rows[:, None], ends[:, None] + steps
            usable = (sample.present[cells] & (base > 0)).ravel()
            target = np.minimum(share(sample.demand[cells], base).ravel()[usable], _LARGEST_TARGET)
            if len(target) < _FEWEST_CELLS or not target.any():
                return nothing
            weight = (base * np.sqrt(sample.unit[rows])).ravel()[usable]  # halfway between series and units
            weight = np.minimum(weight, np.quantile(weight, 0.99))
            predict = size._fitted(features[usable], target, weight / weight.mean())
            return stacked([_forecast(part, predict, horizon) for part in parts])

    def _fitted(self, features: Floats, target: Array, weight: Array) -> Predictor:
        networks = Networks(features, target, self.networks, weight)
        if not self.trees:
            return networks.predict
        from sklearn.ensemble import HistGradientBoostingRegressor

        trees = HistGradientBoostingRegressor(
            loss="poisson",
            max_iter=self.trees,
            learning_rate=min(0.2, 6 / self.trees),
            max_leaf_nodes=int(np.clip(len(target) // 1500, 4, 31)),
            min_samples_leaf=100,
            max_features=0.3,
            max_bins=_BINS + 1,
            early_stopping=False,
            random_state=0,
        ).fit(_coarse(features), target, weight)
        return lambda cases: (trees.predict(cases) + networks.predict(cases)) / 2


def _coarse(features: Floats) -> Floats:
    """Each feature at the nearest of a few quantiles. scikit-learn's own weighted ones cost as much as the trees."""
    sample, coarse = features[:: 1 + len(features) // _BINNED_ROWS], np.empty(features.shape, np.float32, order="F")
    for place, quantiles in enumerate(np.quantile(sample, np.linspace(0, 1, _BINS), axis=0, method="nearest").T):
        values = np.unique(quantiles)
        coarse[:, place] = values[np.searchsorted((values[1:] + values[:-1]) / 2, features[:, place])]
    return coarse


def _chosen(sample: Decomposition, horizon: int, most: int) -> tuple[Counts, Counts, Counts]:
    """Rows, ends and steps. Recent origins are the likeliest, and those of a series that has just been launched."""
    random, periods = np.random.default_rng(0), sample.demand.shape[1]
    rows, last = np.nonzero((sample.demand[:, :-1] > 0).cumsum(axis=1) > 0)
    ahead = periods - 1 - last
    weight = np.minimum(ahead, horizon) / (1 + ahead / max(year_of(sample.history), 4 * horizon, 24))
    weight *= np.where(sample.age[rows] - ahead <= _YOUNG, np.where(sample.launched[rows], 3, 0.5), 1)
    count = min(horizon, _STEPS_AN_ORIGIN)
    chosen = np.sort(np.argsort(random.exponential(size=len(rows)) / weight)[: most // count])
    spread = (np.arange(count) + random.random((len(chosen), 1))) / count
    return rows[chosen], last[chosen] + 1, (spread * np.minimum(ahead[chosen], horizon)[:, None]).astype(np.int64)


def _forecast(part: Decomposition, predict: Predictor, horizon: int) -> Forecast:
    """A served forecast is made again with each covariate at its usual value, to see what that one adds."""
    examples, (count, periods) = Examples(part), part.demand.shape

    def demand(muted: str | None = None) -> Array:
        found = np.empty((count, horizon))
        for rows in np.array_split(np.arange(count), min(count, 1 + count * horizon // _CASES_AT_A_TIME)):
            steps = np.broadcast_to(np.arange(horizon), (len(rows), horizon))
            features, base = examples.at(rows, np.full(len(rows), periods), steps, muted)
            found[rows] = base * predict(features).reshape(base.shape)
        return found

    point, effects = demand(), part.log_effects()
    if part.history.served:
        effects = {name: np.log(share(point, demand(name), 1.0).clip(1e-6)) for name in effects}
    return part.forecast(np.where(part.present.any(axis=1, keepdims=True), point, np.nan), effects)
