"""Logistic recalibration of the sources' probabilities, or of their amounts where they give only those.

The penalty pulls a fit toward leaving the mean probability as it is, so thin data cannot make it much worse.
"""

import numpy as np
from scipy.special import expit, logit

from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.combiners.arrays import (
    group_sums,
    mean_present,
    ridge,
    rows_by_group,
    stacked,
    weighted_sum,
    zero_if_absent,
)
from forecast_assets.methods.combiners.rows import Labels, harmonics, sampled

_MIN_ROWS = 50
_MIN_OUTCOMES = 5
_CERTAIN = 0.02  # how near 0 and 1 a probability is taken to be
_PENALTY = 3.0
_BUCKET_PENALTY = 20.0
_SERIES_PENALTY = 10.0
_NEWTON_STEPS = 25


class Logistic:
    """A logistic regression on the sources' mean. With `per_source`, also on each one's deviation and the calendar."""

    def __init__(self, *, pool_series: bool = False, per_source: bool = False, rows: int) -> None:
        self._pool_series, self._per_source, self._rows = pool_series, per_source, rows

    def fit(self, training: Training) -> None:
        sample = sampled(training, self._rows)
        usable = ~np.isnan(mean_present(stacked(sample.cases.sources, len(sample.cases))))
        cases, outcome = sample.cases.rows(usable), sample.truth[usable]
        self._coefficients: Array | None = None
        if len(outcome) < _MIN_ROWS or min(outcome.sum(), (1 - outcome).sum()) < _MIN_OUTCOMES:
            return
        self._calendar, self._names = training.calendar, list(cases.sources)
        self._buckets = Labels.of(cases.frame, "lead_bucket")
        self._series = Labels.of(cases.frame, "series", pooled=self._pool_series)
        amounts = mean_present(stacked(_roots(cases), len(cases)))
        given = amounts[~np.isnan(amounts)]
        self._amount_centre: float = given.mean() if len(given) else np.nan
        self._amount_size: float = (given.std() if len(given) else 0) or 1.0

        log_odds, features = self._features(cases)
        shared = _logistic_regression(features, outcome, log_odds, _PENALTY)
        log_odds = log_odds + shared @ features
        bucket = self._buckets.codes(cases.frame)
        own = np.array(
            [
                _logistic_regression(features[:, rows], outcome[rows], log_odds[rows], _BUCKET_PENALTY)
                for rows in rows_by_group(bucket, len(self._buckets))
            ]
        ).T
        self._coefficients = shared[:, None] + own
        fitted = expit(log_odds + weighted_sum(features, own[:, bucket]))
        series = self._series.codes(cases.frame)
        missed, _ = group_sums(outcome - fitted, series, len(self._series))
        information, _ = group_sums(fitted * (1 - fitted), series, len(self._series))
        self._intercepts = missed / (information + _SERIES_PENALTY)

    def _features(self, cases: Cases) -> tuple[Array, Array]:
        """The log odds of the mean probability, and (features, cases) with 0 for what is absent."""
        mean = mean_present(stacked(cases.sources, len(cases)))
        log_odds = logit(np.clip(mean, _CERTAIN, 1 - _CERTAIN))
        amounts = {name: (root - self._amount_centre) / self._amount_size for name, root in _roots(cases).items()}
        amount = mean_present(stacked(amounts, len(cases)))
        features = [np.ones(len(cases)), log_odds, 4 * (mean - 0.5), amount]
        if self._per_source:
            features += [4 * (cases.sources.get(name, mean) - mean) for name in self._names]
            features += [amounts.get(name, amount) - amount for name in self._names]
            features += list(harmonics(cases.frame["valid_time"], self._calendar) / 2)
        return log_odds, zero_if_absent(np.array(features))

    def predict(self, cases: Cases) -> Forecast:
        if self._coefficients is None:
            return Forecast(np.full(len(cases), np.nan))
        log_odds, features = self._features(cases)
        shift = weighted_sum(features, self._coefficients[:, self._buckets.codes(cases.frame)])
        return Forecast(expit(log_odds + shift + self._intercepts[self._series.codes(cases.frame)]))


def _roots(cases: Cases) -> dict[str, Array]:
    """Amounts such as rain are very skewed, so they enter by their signed square root."""
    return {name: np.sign(amount) * np.sqrt(np.abs(amount)) for name, amount in cases.source_amounts.items()}


def _logistic_regression(features: Array, outcome: Array, offset: Array, penalty: float) -> Array:
    """Newton's method on the penalised likelihood, halving any step that would not improve it."""

    def loss(coefficients: Array) -> float:
        log_odds = offset + coefficients @ features
        return float(np.sum(np.logaddexp(0, log_odds) - outcome * log_odds) + penalty * coefficients @ coefficients / 2)

    coefficients = np.zeros(len(features))
    current = loss(coefficients)
    for _ in range(_NEWTON_STEPS):
        shift = coefficients @ features
        fitted = expit(offset + shift)
        variance = np.maximum(fitted * (1 - fitted), 1e-9)
        step = ridge(features, shift + (outcome - fitted) / variance, penalty, variance) - coefficients
        while (reached := loss(coefficients + step)) > current and np.abs(step).max() > 1e-6:
            step /= 2
        coefficients, current = coefficients + step, reached
        if np.abs(step).max() < 1e-3:
            break
    return coefficients
