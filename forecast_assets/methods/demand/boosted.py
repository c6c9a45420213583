"""The global model: gradient-boosted trees trained on windows from all of a panel's series.

It learns only from the history that it is handed. Its training rows are a seeded sample of bounded size, so it is
deterministic and its time and memory do not grow with the panel.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.features import Examples, examples, window_width
from forecast_assets.methods.demand.per_series import plausible
from forecast_assets.methods.demand.rows import Counts, blocks

_FEWEST_WINDOWS = 1000
_FEWEST_KNOWN = 4  # values in a window
_STEPS_A_WINDOW = 4
_PANEL_CELLS = 5_000_000  # a larger panel trains on a sample of its series
_WINDOW_CELLS = 12_000_000
_CLIP = 3.0
_OPT = dict(
    loss="absolute_error", learning_rate=0.08, max_leaf_nodes=63, min_samples_leaf=50, max_features=0.3, max_bins=63
)


@dataclass(frozen=True)
class Boosted:
    rows: int = 150_000  # the most training rows
    trees: int = 200

    def forecast(self, history: History, horizon: int) -> Forecast:
        values = history.values
        point = np.full((len(values), horizon), np.nan)
        season, others = _seasons(history)
        random = np.random.default_rng(0)
        rows, ends, steps = _sample(values, horizon, season, self.rows, random)
        if len(rows) < _FEWEST_WINDOWS:
            return Forecast(point)
        width = window_width(season)
        parts = [examples(values, rows[i], ends[i], steps[i], season, others) for i in blocks(len(rows), width)]
        base, scale = np.vstack([part.base for part in parts]), np.vstack([part.scale for part in parts])
        target = ((values[rows[:, None], ends[:, None] + steps] - base) / scale).ravel()
        usable = np.isfinite(target)
        if usable.sum() < _FEWEST_WINDOWS:
            return Forecast(point)
        model = self._fit(np.vstack([part.features for part in parts])[usable], target[usable])
        for block in blocks(len(values), width + 10 * horizon):
            rows = np.arange(len(values))[block]
            ends, steps = np.full(len(rows), values.shape[1]), np.tile(np.arange(horizon), (len(rows), 1))
            point[block] = _predict(model, examples(values, rows, ends, steps, season, others))
        young = (~np.isnan(values[:, -width:])).sum(axis=1) < _FEWEST_KNOWN
        point[young | ~plausible(values, point)] = np.nan
        return Forecast(point)

    def _fit(self, features: Any, target: Array) -> Any:
        from sklearn.ensemble import HistGradientBoostingRegressor

        features[:, np.isnan(features).all(axis=0)] = 0
        model = HistGradientBoostingRegressor(max_iter=self.trees, early_stopping=False, random_state=0, **_OPT)
        return model.fit(features, target.clip(-_CLIP * 3, _CLIP * 3))


def _predict(model: Any, cases: Examples) -> Array:
    return np.asarray(cases.base + cases.scale * model.predict(cases.features).reshape(cases.base.shape))


def _seasons(history: History) -> tuple[int, tuple[int, ...]]:
    """The season to decompose, which is the week where there is one and it has been seen thrice, and the others."""
    weekly = history.frequency != "day" and history.values.shape[1] >= 3 * history.seasons[-1]
    season = history.seasons[-1] if weekly else history.seasons[0]
    return season, tuple(other for other in history.seasons if other != season)


def _sample(
    values: Array, horizon: int, season: int, most: int, random: np.random.Generator
) -> tuple[Counts, Counts, Counts]:
    """The rows, ends and steps of the training windows. Recent windows are the likeliest."""
    series = np.sort(random.permutation(len(values))[: max(1, _PANEL_CELLS // max(values.shape[1], 1))])
    seen = (~np.isnan(values[series, :-1])).cumsum(axis=1)
    rows, last = np.nonzero(seen >= max(_FEWEST_KNOWN, min(season, values.shape[1] // 3)))
    ahead = values.shape[1] - 1 - last
    windows = min(len(rows), most // min(horizon, _STEPS_A_WINDOW), _WINDOW_CELLS // window_width(season))
    weight = np.minimum(ahead, horizon) / (1 + ahead / window_width(season))
    chosen = np.sort(np.argsort(random.exponential(size=len(rows)) / weight)[:windows])
    count = min(horizon, most // max(windows, 1), 4 * _STEPS_A_WINDOW)
    spread = (np.arange(count) + random.random((windows, 1))) / count
    steps = (spread * np.minimum(ahead[chosen], horizon)[:, None]).astype(np.int64)
    return series[rows[chosen]], last[chosen] + 1, steps
