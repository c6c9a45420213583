"""Stacks: regressions that learn the grounded mean's error.

Features and errors are divided by each series' typical error, so that all series share one fit. Only sources that were
seen in training are features, so one that starts later changes nothing before it does.
"""

from datetime import timedelta
from typing import Any

import numpy as np

from forecast_assets.core.calendar import TICK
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
from forecast_assets.methods.combiners.rows import Labels, harmonics, instants, latest_values, sampled, spread_evenly

P = dict(pen=100.0, bpen=300.0, hl=180, lr=0.12, leaves=12, leaf=40, mf=0.5, inter=1, huber=2, cur=1, bins=63, l2=10)
_RIDGE_MIN_ROWS = 200
_GBM_MIN_ROWS = 1_000
_OUTLIER = 6.0


class _Stack:
    def __init__(self, *, pool_series: bool = False, rows: int) -> None:
        self._pool_series, self._rows = pool_series, rows

    def _prepare(self, training: Training) -> tuple[Training, Array, Array, Array]:
        """The sample, with its features, its scaled errors and weights that favour recent rows."""
        sample = sampled(training, self._rows)
        cases = sample.cases
        self._calendar, self._names = training.calendar, list(cases.sources)
        self._grounding = Grounding(sample, pool_series=self._pool_series)
        base = self._grounding.mean(cases)
        self._scale = Scale(base - sample.truth, sample)
        self._series = Labels.of(cases.frame, "series")
        series = self._series.codes(cases.frame)
        self._level = group_means(base, series, len(self._series))[0]
        self._range = Scale(base - self._level[series], sample)
        errors = np.clip((sample.truth - base) / self._scale.of(cases), -_OUTLIER, _OUTLIER)
        valid = instants(cases.frame, "valid_time")
        half_life = max(timedelta(days=P["hl"]), P["hl"] * training.calendar.length)
        weights = 0.5 ** ((valid.max(initial=0) - valid) / (half_life // TICK))
        return sample, self._features(cases)[1], errors, weights

    def _features(self, cases: Cases) -> tuple[Array, Array]:
        """The grounded mean, and (features, cases) with 0 for what is absent."""
        grounded = self._grounding.sources(cases)
        stack, scale = stacked(grounded, len(cases)), self._scale.of(cases)
        base = mean_present(stack)
        deviations = [(grounded.get(name, base) - base) / scale for name in self._names]
        spread = mean_present(np.abs(stack - base)) / scale
        level = (base - self._level[self._series.codes(cases.frame)]) / self._range.of(cases)
        current = self._grounding.current_error(cases) / scale * P["cur"]
        change = (latest_values(cases) - base) / self._range.of(cases) * P["cur"]
        relative = np.clip(zero_if_absent(np.array([*deviations, spread, current, change, level])), -_OUTLIER, _OUTLIER)
        return base, np.concatenate([relative, harmonics(cases.frame["valid_time"], self._calendar)])


class RidgeStack(_Stack):
    """A robust ridge regression over all leads, and one per bucket on what is left."""

    def fit(self, training: Training) -> None:
        sample, features, errors, weights = self._prepare(training)
        usable = ~np.isnan(errors)
        self._coefficients: Array | None = None
        if usable.sum() < _RIDGE_MIN_ROWS:
            return
        buckets = self._grounding.buckets
        bucket = buckets.codes(sample.cases.frame)[usable]
        terms, errors, weights = self._terms(features[:, usable]), errors[usable], weights[usable]
        shared = ridge(terms, errors, P["pen"], weights)
        weights = weights / np.maximum(np.abs(errors - shared @ terms), 1) ** (P["huber"] > 0)
        shared = ridge(terms, errors, P["pen"], weights)
        left = errors - shared @ terms
        own = [
            ridge(terms[:, rows], left[rows], P["bpen"], weights[rows]) for rows in rows_by_group(bucket, len(buckets))
        ]
        self._coefficients = (shared + np.array(own)).T

    def _terms(self, features: Array) -> Array:
        """The features, a constant, and a daily cycle that can change with the season."""
        terms = [features, np.ones((1, features.shape[1]))]
        if self._calendar.minutes and P["inter"]:
            year, day = features[[-6, -3]], features[[-5, -4, -2, -1]]
            terms += [year[0] * day, year[1] * day]
        return np.concatenate(terms)

    def predict(self, cases: Cases) -> Forecast:
        if self._coefficients is None:
            return Forecast(np.full(len(cases), np.nan))
        base, features = self._features(cases)
        coefficients = self._coefficients[:, self._grounding.buckets.codes(cases.frame)]
        return Forecast(base + self._scale.of(cases) * weighted_sum(self._terms(features), coefficients))


class GbmStack(_Stack):
    """One gradient-boosted model for all leads, with the lead as a feature."""

    def __init__(self, *, pool_series: bool = False, rows: int, trees: int) -> None:
        super().__init__(pool_series=pool_series, rows=rows)
        self._trees = trees

    def fit(self, training: Training) -> None:
        sample, features, errors, weights = self._prepare(training)
        usable = np.flatnonzero(~np.isnan(errors))
        self._model: Any = None
        if len(usable) < _GBM_MIN_ROWS:
            return
        from sklearn.ensemble import HistGradientBoostingRegressor
        from threadpoolctl import threadpool_limits

        rows = usable[spread_evenly(len(usable), self._rows)]
        self._model = HistGradientBoostingRegressor(
            learning_rate=P["lr"],
            max_iter=self._trees,
            max_leaf_nodes=P["leaves"],
            min_samples_leaf=P["leaf"],
            max_features=P["mf"],
            max_bins=P["bins"],
            l2_regularization=P["l2"],
            early_stopping=False,
            random_state=0,
        )
        self._model.fit(_with_lead(features, sample.cases)[rows], errors[rows])

    def predict(self, cases: Cases) -> Forecast:
        if self._model is None or not len(cases):
            return Forecast(np.full(len(cases), np.nan))
        base, features = self._features(cases)
        return Forecast(base + self._scale.of(cases) * self._model.predict(_with_lead(features, cases)))


def _with_lead(features: Array, cases: Cases) -> Array:
    return np.column_stack([*features, cases.frame["lead"].to_numpy()])
