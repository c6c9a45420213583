"""The global model: gradient-boosted trees and small networks, trained on windows from all of a panel's series.

It learns only from the history that it is handed. Its training rows are a seeded sample of bounded size and it runs on
one thread, so it is deterministic, and the time and memory of training do not grow with the panel.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.features import examples, window_width
from forecast_assets.methods.demand.network import Floats, Networks
from forecast_assets.methods.demand.per_series import plausible
from forecast_assets.methods.demand.rows import Counts, blocks, known

_FEWEST_WINDOWS = 1000
_FEWEST_KNOWN = 4  # values in a window
_STEPS_A_WINDOW = 4
_PANEL_CELLS = 5_000_000  # a larger panel trains on a sample of its series
_WINDOW_CELLS = 12_000_000
_LARGEST_TARGET = 20.0
_TREES_WEIGHT = 0.3


@dataclass(frozen=True)
class Boosted:
    """The sizes are those of a served forecast. A backtest trains a smaller model, whose errors are a little larger."""

    rows: int = 200_000
    trees: int = 150
    networks: int = 4

    def forecast(self, history: History, horizon: int) -> Forecast:
        size = self if history.served else Boosted(self.rows // 3, self.trees // 2, max(1, self.networks // 2))
        values, (season, others) = history.values, _seasons(history)
        point = np.full((len(values), horizon), np.nan)
        rows, ends, steps = _sample(values, horizon, season, size.rows)
        if len(rows) < _FEWEST_WINDOWS or values.shape[1] < 2 * horizon + _FEWEST_KNOWN:
            return Forecast(point)
        width = window_width(season)
        parts = [examples(values, rows[i], ends[i], steps[i], season, others) for i in blocks(len(rows), width)]
        base, scale = np.vstack([part.base for part in parts]), np.vstack([part.scale for part in parts])
        target = ((values[rows[:, None], ends[:, None] + steps] - base) / scale).ravel()
        usable = np.isfinite(target)
        if usable.sum() < _FEWEST_WINDOWS:
            return Forecast(point)
        features = np.vstack([part.features for part in parts])[usable]
        predict = size._fit(features, target[usable])
        with threadpool_limits(1):
            for block in blocks(len(values), width + 10 * horizon):
                rows = np.arange(len(values))[block]
                ends, steps = np.full(len(rows), values.shape[1]), np.tile(np.arange(horizon), (len(rows), 1))
                cases = examples(values, rows, ends, steps, season, others)
                point[block] = cases.base + cases.scale * predict(cases.features).reshape(steps.shape)
        point[(known(values[:, -width:]) < _FEWEST_KNOWN) | ~plausible(values, point)] = np.nan
        return Forecast(point)

    def _fit(self, features: Floats, target: Array) -> Callable[[Floats], Array]:
        from sklearn.ensemble import HistGradientBoostingRegressor

        features[:, np.isnan(features).all(axis=0)] = 0  # scikit-learn cannot bin a feature with no values
        target = target.clip(-_LARGEST_TARGET, _LARGEST_TARGET)
        trees = HistGradientBoostingRegressor(
            loss="absolute_error",
            max_iter=self.trees,
            learning_rate=min(0.15, 15 / self.trees),
            max_leaf_nodes=int(np.clip(len(target) // 2000, 8, 63)),
            min_samples_leaf=50,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
            random_state=0,
        )
        with threadpool_limits(1):
            trees.fit(features, target)
            networks = Networks(features, target, self.networks)
        return lambda cases: _TREES_WEIGHT * trees.predict(cases) + (1 - _TREES_WEIGHT) * networks.predict(cases)


def _seasons(history: History) -> tuple[int, tuple[int, ...]]:
    """The season to decompose, which is the week where there is one and it has been seen thrice, and the others."""
    weekly = history.frequency != "day" and history.values.shape[1] >= 3 * history.seasons[-1]
    season = history.seasons[-1] if weekly else history.seasons[0]
    return season, tuple(other for other in history.seasons if other != season)


def _sample(values: Array, horizon: int, season: int, most: int) -> tuple[Counts, Counts, Counts]:
    """The rows, ends and steps of the training windows. Recent windows are the likeliest."""
    random = np.random.default_rng(0)
    series = np.sort(random.permutation(len(values))[: max(1, _PANEL_CELLS // max(values.shape[1], 1))])
    seen = (~np.isnan(values[series, :-1])).cumsum(axis=1)
    rows, last = np.nonzero(seen >= max(_FEWEST_KNOWN, min(season, values.shape[1] // 3)))
    ahead = values.shape[1] - 1 - last
    affordable = max(_FEWEST_WINDOWS, _WINDOW_CELLS // window_width(season))
    windows = min(len(rows), most // min(horizon, _STEPS_A_WINDOW), affordable)
    weight = np.minimum(ahead, horizon) / (1 + ahead / window_width(season))
    chosen = np.sort(np.argsort(random.exponential(size=len(rows)) / weight)[:windows])
    count = min(horizon, most // max(windows, 1), 4 * _STEPS_A_WINDOW)
    spread = (np.arange(count) + random.random((windows, 1))) / count
    steps = (spread * np.minimum(ahead[chosen], horizon)[:, None]).astype(np.int64)
    return series[rows[chosen]], last[chosen] + 1, steps
