"""The global model: gradient-boosted trees and small networks, trained on windows from all of a panel's series.

It learns only from the history that it is handed. Its training rows are a seeded sample of bounded size and it runs on
one thread, so it is deterministic, and the time and memory of training do not grow with the panel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History
from forecast_assets.methods.demand.per_series import near_history
from forecast_assets.methods.demand.rows import blocks, known, row_mean
from forecast_assets.methods.learners.features import WindowExamples, Windows, decomposed, plain, window_width
from forecast_assets.methods.learners.network import Floats, Networks
from forecast_assets.methods.learners.trees import Trees

_FEWEST_WINDOWS = 1000
_FEWEST_KNOWN = 4  # values in a window
_STEPS_A_WINDOW = 4
_PANEL_CELLS = 5_000_000  # a larger panel trains on a sample of its series
_WINDOW_CELLS = 12_000_000
_LARGEST_TARGET = 20.0
_ROWS_A_TREE = 400
_ROWS_A_NETWORK = 20_000
_TREES_WEIGHT = 1 / 3  # within the decomposed view
_PLAIN_WEIGHT = 1 / 4
_SEEN_SHIFTS, _UNSEEN = 0.98, 2.0  # a quantile, and a multiple of it
_CHECKED_ROWS, _CLASSES = 30_000, 6

Predictor = Callable[[Floats], Array]
View = Callable[[Windows], WindowExamples]


@dataclass(frozen=True)
class Boosted:
    """The sizes are the most for a served forecast. A backtest trains a smaller model, which errs a little more."""

    rows: int = 200_000
    trees: int = 200
    networks: int = 4
    mean: bool = False  # whether to add back what the Huber loss leaves out of skewed demand

    def forecast(self, history: History, horizon: int) -> Forecast:
        size = self if history.served else Boosted(self.rows // 3, self.trees // 2, max(1, self.networks // 4))
        values, (season, others) = history.values, _seasons(history)
        training, width = _sample(values, horizon, season, size.rows), window_width(season)
        if len(training.rows) < _FEWEST_WINDOWS or values.shape[1] < 2 * horizon + _FEWEST_KNOWN:
            return Forecast(np.full((len(values), horizon), np.nan))
        views = (partial(view, season=season, other_seasons=others) for view in (decomposed, plain))
        point, second = (
            _learnt(view, fit, training, width, horizon, self.mean)
            for view, fit in zip(views, (size._networks_and_trees, size._fewer_networks), strict=True)
        )
        point += _PLAIN_WEIGHT * np.nan_to_num(second - point)
        point[(known(values[:, -width:]) < _FEWEST_KNOWN) | ~near_history(values, point)] = np.nan
        return Forecast(point)

    def _networks_and_trees(self, features: Floats, target: Array) -> Predictor:
        networks = Networks.fitted(features, target, min(self.networks, 2 + len(target) // _ROWS_A_NETWORK))
        trees = Trees.fitted(
            features, networks.tempered(features, target), min(self.trees, 30 + len(target) // _ROWS_A_TREE)
        )
        return lambda cases: _TREES_WEIGHT * trees.predict(cases) + (1 - _TREES_WEIGHT) * networks.predict(cases)

    def _fewer_networks(self, features: Floats, target: Array) -> Predictor:
        return Networks.fitted(
            features, target, 1 + min(self.networks - 1, len(target) // _ROWS_A_NETWORK) // 2
        ).predict


def _learnt(
    view: View, fit: Callable[[Floats, Array], Predictor], training: Windows, width: int, horizon: int, mean: bool
) -> Array:
    """Every series' forecast by one learner on one view of the windows; NaN with too little to learn from.

    So is that of a series that has stepped far more than the others ever did: the learner takes that for noise.
    """
    values = training.values
    point = np.full((len(values), horizon), np.nan)
    parts = [view(training.part(block)) for block in blocks(len(training.rows), width)]
    base, scale = np.vstack([part.base for part in parts]), np.vstack([part.scale for part in parts])
    target = ((training.at(training.steps) - base) / scale).ravel()
    usable = np.isfinite(target)
    if usable.sum() < _FEWEST_WINDOWS:
        return point
    features = np.vstack([part.features for part in parts])[usable]
    target = target[usable].clip(-_LARGEST_TARGET, _LARGEST_TARGET)
    predict = fit(features, target)
    shortfall = None
    unseen = _UNSEEN * np.nanquantile(np.concatenate([part.shift for part in parts]), _SEEN_SHIFTS, method="lower")
    if mean:
        size = scale / row_mean(np.abs(values))[training.rows, None]
        classes = (np.broadcast_to(each, base.shape).ravel()[usable] for each in (_roughness(base, scale), size))
        shortfall = _shortfall(predict, features, target, *classes)
    steps = np.broadcast_to(np.arange(horizon), point.shape)
    latest = Windows(values, np.arange(len(values)), np.full(len(values), values.shape[1]), steps)
    for block in blocks(len(values), width + 10 * horizon):
        cases = view(latest.part(block))
        point[block] = cases.base + cases.scale * predict(cases.features).reshape(cases.base.shape)
        if shortfall is not None:
            point[block] += cases.scale * np.interp(_roughness(cases.base, cases.scale), *shortfall)
        point[block][cases.shift > max(unseen, 1)] = np.nan
    return point


def _roughness(base: Array, scale: Array) -> Array:
    return np.asarray(scale / (scale + np.abs(base).mean(axis=1, keepdims=True)))


def _shortfall(
    predict: Predictor, features: Floats, target: Array, roughness: Array, size: Array
) -> tuple[Array, Array]:
    """The error that would make the total right, in classes of roughness, since rough demand is the more skewed."""
    groups = np.array_split(np.argsort(roughness, kind="stable")[:: 1 + len(target) // _CHECKED_ROWS], _CLASSES)
    errors = [np.average(target[rows] - predict(features[rows]), weights=size[rows]) for rows in groups]
    return np.array([roughness[rows].mean() for rows in groups]), np.array(errors)


def _seasons(history: History) -> tuple[int, tuple[int, ...]]:
    """The season to decompose, which is the week where there is one and it has been seen thrice, and the others."""
    weekly = history.frequency != "day" and history.values.shape[1] >= 3 * history.seasons[-1]
    season = history.seasons[-1] if weekly else history.seasons[0]
    return season, tuple(other for other in history.seasons if other != season)


def _sample(values: Array, horizon: int, season: int, most: int) -> Windows:
    """The training windows. Recent ones are the likeliest."""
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
    return Windows(values, series[rows[chosen]], last[chosen] + 1, steps)
