"""Stacks: regressions that learn the grounded mean's error.

Features and errors are divided by each series' typical size, so that all series share one fit. Only sources that were
seen in training are features, so one that starts later changes nothing before it does.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.combiners.arrays import (
    group_means,
    mean_present,
    ridge,
    rows_by_group,
    stacked,
    weighted_sum,
    zero_if_absent,
)
from forecast_assets.methods.combiners.grounding import Grounding, Scale
from forecast_assets.methods.combiners.observed import Climatology
from forecast_assets.methods.combiners.rows import (
    Labels,
    day_or_period,
    harmonics,
    latest_values,
    recency,
    sampled,
    spread_evenly,
)

_OUTLIER = 6.0  # typical sizes; features and errors are held within it
_RIDGE_MIN_ROWS = 200
_RIDGE_HALF_LIFE = 180  # days, or periods where those are longer
_SHARED_PENALTY = 200.0
_BUCKET_PENALTY = 100.0
_GBM_MIN_ROWS = 1_000
_GBM_TOTAL_RATE = 6.0  # trees × learning rate, so that more trees take smaller steps


@dataclass(frozen=True)
class _Described:
    base: Array  # the grounded mean
    scale: Array  # its typical error at the case's series
    features: Array  # (features, cases), 0 for what is absent
    year: Array  # the annual harmonics
    day: Array  # the daily ones, if any

    def scaled_errors(self, truth: Array) -> Array:
        return np.clip((truth - self.base) / self.scale, -_OUTLIER, _OUTLIER)


class _Features:
    """Each source's deviation, their spread, the current error, and the base against the present and the usual."""

    def __init__(self, sample: Training, *, pool_series: bool) -> None:
        self.grounding = Grounding(sample, pool_series=pool_series)
        self._calendar, self._names = sample.calendar, list(sample.cases.sources)
        self._climatology = Climatology()
        self._climatology.fit(sample)
        self._series = Labels.of(sample.cases.frame, "series")
        base, series = self.grounding.mean(sample.cases), self._series.codes(sample.cases.frame)
        self._level = group_means(base, series, len(self._series))[0]
        self._error_size = Scale(base - sample.truth, sample)
        self._swing = Scale(base - self._level[series], sample)

    def describe(self, cases: Cases) -> _Described:
        grounded = self.grounding.sources(cases)
        stack = stacked(grounded, len(cases))
        base, scale = mean_present(stack), self._error_size.of(cases)
        small = [
            *(grounded.get(name, base) - base for name in self._names),
            mean_present(np.abs(stack - base)),
            self.grounding.current_error(cases),
            base - self._climatology.predict(cases).point,
        ]
        large = [latest_values(cases) - base, base - self._level[self._series.codes(cases.frame)]]
        features = zero_if_absent(np.concatenate([np.array(small) / scale, np.array(large) / self._swing.of(cases)]))
        waves = harmonics(cases.frame["valid_time"], self._calendar)
        return _Described(base, scale, np.clip(features, -_OUTLIER, _OUTLIER), waves[:2], waves[2:])


class RidgeStack:
    """A ridge regression over all leads that favours recent rows, and one per bucket on what is left."""

    def __init__(self, *, rows: int, pool_series: bool = False) -> None:
        self._rows, self._pool_series = rows, pool_series

    def fit(self, training: Training) -> None:
        sample = sampled(training, self._rows)
        self._features = _Features(sample, pool_series=self._pool_series)
        described = self._features.describe(sample.cases)
        usable = ~np.isnan(described.base)
        self._coefficients: Array | None = None
        if usable.sum() < _RIDGE_MIN_ROWS:
            return
        terms, errors = _terms(described)[:, usable], described.scaled_errors(sample.truth)[usable]
        weights = recency(sample.cases.frame, _RIDGE_HALF_LIFE * day_or_period(sample.calendar))[usable]
        # One Huber reweighting, because promotion is judged by absolute error.
        weights /= np.maximum(np.abs(errors - ridge(terms, errors, _SHARED_PENALTY, weights) @ terms), 1)
        shared = ridge(terms, errors, _SHARED_PENALTY, weights)
        left, buckets = errors - shared @ terms, self._features.grounding.buckets
        own = [
            ridge(terms[:, rows], left[rows], _BUCKET_PENALTY, weights[rows])
            for rows in rows_by_group(buckets.codes(sample.cases.frame)[usable], len(buckets))
        ]
        self._coefficients = (shared + np.array(own)).T

    def predict(self, cases: Cases) -> Forecast:
        if self._coefficients is None:
            return Forecast(np.full(len(cases), np.nan))
        described = self._features.describe(cases)
        coefficients = self._coefficients[:, self._features.grounding.buckets.codes(cases.frame)]
        return Forecast(described.base + described.scale * weighted_sum(_terms(described), coefficients))


def _terms(described: _Described) -> Array:
    """The features, a constant, and a daily cycle that can change with the season."""
    year, day = described.year, described.day
    return np.vstack([described.features, np.ones(len(described.base)), year, day, year[0] * day, year[1] * day])


class GbmStack:
    """One gradient-boosted model for all leads.

    It is not told the time of year: from a year or two of data, trees use that to memorise single days.
    """

    def __init__(self, *, rows: int, trees: int, pool_series: bool = False) -> None:
        self._rows, self._trees, self._pool_series = rows, trees, pool_series

    def fit(self, training: Training) -> None:
        sample = sampled(training, self._rows)
        self._features = _Features(sample, pool_series=self._pool_series)
        cases = sample.cases
        usable = np.flatnonzero(~np.isnan(mean_present(stacked(cases.sources, len(cases)))))
        self._model: Any = None
        if len(usable) < _GBM_MIN_ROWS:
            return
        from sklearn.ensemble import HistGradientBoostingRegressor

        rows = usable[spread_evenly(len(usable), self._rows)]
        cases = cases.rows(rows)
        described = self._features.describe(cases)
        self._model = HistGradientBoostingRegressor(
            learning_rate=_GBM_TOTAL_RATE / self._trees,
            max_iter=self._trees,
            max_leaf_nodes=10,
            min_samples_leaf=60,
            max_features=0.4,
            max_bins=32,
            l2_regularization=10,
            early_stopping=False,
            random_state=0,
        )
        with _one_thread():
            self._model.fit(_columns(described, cases), described.scaled_errors(sample.truth[rows]))

    def predict(self, cases: Cases) -> Forecast:
        if self._model is None or not len(cases):
            return Forecast(np.full(len(cases), np.nan))
        described = self._features.describe(cases)
        with _one_thread():
            return Forecast(described.base + described.scale * self._model.predict(_columns(described, cases)))


def _columns(described: _Described, cases: Cases) -> Array:
    return np.vstack([described.features, described.day, cases.frame["lead"].to_numpy()]).T


@cache
def _thread_pools() -> ThreadpoolController:
    """Finding the pools is slow, so it is done once, after scikit-learn has loaded its own."""
    return ThreadpoolController()


def _one_thread() -> AbstractContextManager[Any]:
    """A fit this small is slower on several threads, and much slower beside other workers."""
    return _thread_pools().limit(limits=1, user_api="openmp")
