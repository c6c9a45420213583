"""Combiners that average or pick among the sources that are present for a case.

Quantile sources are combined level by level with the same rule as their points. Where only some sources give quantiles,
the result is moved onto the point of all of them, so that a band always lies around its own forecast.
"""

from collections.abc import Callable, Mapping

import numpy as np

from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.combiners.arrays import (
    group_means,
    mean_present,
    ratio,
    shrunk,
    stacked,
    trimmed_present,
    zero_if_absent,
)
from forecast_assets.methods.combiners.grounding import Centre, Grounding, Scale
from forecast_assets.methods.combiners.rows import DAY, MIN_ROWS, Labels, day_or_period, instants, sampled

_RANKING_ROWS = 30_000
_EXPERT_ROUNDS = 60
_LEARNING_RATE = 0.5
_FIXED_SHARE = 0.05
_SMALLEST_MSE = 1e-12


def combine(cases: Cases, points: Mapping[str, Array], rule: Callable[[Array], Array]) -> Forecast:
    """Applies a rule across the sources' corrected points, and across their quantiles with the same correction."""
    stack = stacked(points, len(cases))
    point = rule(stack)
    if not cases.source_quantiles:
        return Forecast(point)
    absent = np.full_like(next(iter(cases.source_quantiles.values())), np.nan)
    moved = {
        name: cases.source_quantiles.get(name, absent) + (values - cases.sources[name])[:, None]
        for name, values in points.items()
    }
    quantiles = stacked(moved, len(cases))
    own_point = rule(np.where(np.isnan(quantiles[:, :, 0]), np.nan, stack))
    return Forecast(point, rule(quantiles) + (point - own_point)[:, None])


class EqualWeight:
    def fit(self, training: Training) -> None:
        """There is nothing to learn."""

    def predict(self, cases: Cases) -> Forecast:
        return combine(cases, cases.sources, mean_present)


class BestProvider:
    """The present source with the lowest training error in the case's bucket.

    Sources with too few rows there come after the others, by their error over all leads, and unseen ones come last.
    """

    def fit(self, training: Training) -> None:
        training = sampled(training, _RANKING_ROWS)
        self._buckets = Labels.of(training.cases.frame, "lead_bucket")
        bucket = self._buckets.codes(training.cases.frame)
        self._ranks: dict[str, list[tuple[int, float]]] = {}
        for name, values in training.cases.sources.items():
            losses = np.abs(values - training.truth) ** (2 if training.loss == "brier" else 1)
            thin = (1, float(np.nanmean(losses)))
            means, counts = group_means(losses, bucket, len(self._buckets))
            self._ranks[name] = [(0, mean) if n >= MIN_ROWS else thin for mean, n in zip(means, counts, strict=True)]

    def predict(self, cases: Cases) -> Forecast:
        bucket = self._buckets.codes(cases.frame)
        point = np.full(len(cases), np.nan)
        quantiles = next((np.full_like(given, np.nan) for given in cases.source_quantiles.values()), None)
        for code in np.unique(bucket):
            ranks = {name: self._ranks[name][code] if name in self._ranks else (2, 0.0) for name in cases.sources}
            for name in sorted(sorted(ranks), key=ranks.__getitem__):
                take = (bucket == code) & np.isnan(point) & ~np.isnan(cases.sources[name])
                point[take] = cases.sources[name][take]
                if quantiles is not None and name in cases.source_quantiles:
                    quantiles[take] = cases.source_quantiles[name][take]
        return Forecast(point, quantiles)


class GroundedAverage:
    """The mean of the grounded sources, without the share `trim` of them at each end."""

    def __init__(self, *, pool_series: bool = False, centre: Centre = "mean", trim: float = 0) -> None:
        self._pool_series, self._centre, self._trim = pool_series, centre, trim

    def fit(self, training: Training) -> None:
        self._grounding = Grounding(sampled(training), pool_series=self._pool_series, centre=self._centre)

    def predict(self, cases: Cases) -> Forecast:
        return combine(cases, self._grounding.sources(cases), lambda stack: trimmed_present(stack, self._trim))


class _Weighted:
    """A weighted mean of the grounded sources. A subclass learns the weights per bucket, around 1 for an unseen one."""

    def __init__(self, *, pool_series: bool = False, centre: Centre = "mean") -> None:
        self._pool_series, self._centre = pool_series, centre

    def fit(self, training: Training) -> None:
        sample = sampled(training)
        self._grounding = Grounding(sample, pool_series=self._pool_series, centre=self._centre)
        self._scale = Scale(self._grounding.mean(sample.cases) - sample.truth, sample)
        self._weights = self._learn(training, sample)

    def _learn(self, training: Training, sample: Training) -> dict[str, Array]:
        raise NotImplementedError

    def _errors(self, sample: Training) -> Array:
        grounded = stacked(self._grounding.sources(sample.cases), len(sample.cases))
        return (grounded - sample.truth) / self._scale.of(sample.cases)

    def predict(self, cases: Cases) -> Forecast:
        bucket = self._grounding.buckets.codes(cases.frame)
        grounded = self._grounding.sources(cases)
        weights = [self._weights[name][bucket] if name in self._weights else np.ones(len(cases)) for name in grounded]
        return combine(cases, grounded, lambda stack: mean_present(stack, weights or None))


class InverseMse(_Weighted):
    """Bates and Granger's weights. A source with few rows is taken to be about as good as the others."""

    def _learn(self, training: Training, sample: Training) -> dict[str, Array]:
        buckets = self._grounding.buckets
        bucket = buckets.codes(sample.cases.frame)
        fits = [group_means(errors**2, bucket, len(buckets)) for errors in self._errors(sample)]
        usual = zero_if_absent(mean_present(np.array([mse for mse, _ in fits]))) + _SMALLEST_MSE
        return {
            name: usual / shrunk(mse, count, usual, MIN_ROWS)
            for name, (mse, count) in zip(sample.cases.sources, fits, strict=False)
        }


class OnlineExperts(_Weighted):
    """Exponential weights, updated once per day of issues, with a fixed share so that a source can come back.

    The sources that are present in a round only trade weight among themselves, so sitting out costs and gains nothing.
    """

    def _learn(self, training: Training, sample: Training) -> dict[str, Array]:
        recent = sampled(training, since=_EXPERT_ROUNDS * day_or_period(training.calendar))
        frame, buckets = recent.cases.frame, self._grounding.buckets
        days, day = np.unique(instants(frame, "issue_time") // DAY, return_inverse=True)
        cell, shape = day * len(buckets) + buckets.codes(frame), (len(days), len(buckets))
        errors = np.abs(self._errors(recent))
        losses = np.array([group_means(row, cell, shape[0] * shape[1])[0].reshape(shape) for row in errors])
        weights = np.ones((len(errors), len(buckets)))
        for loss in losses.transpose(1, 0, 2):
            awake = ~np.isnan(loss)
            mass = (weights * awake).sum(axis=0)
            regret = np.where(awake, loss - np.fmin.reduce(loss, axis=0), np.inf)
            updated = weights * np.exp(-_LEARNING_RATE * regret)
            shares = (1 - _FIXED_SHARE) * ratio(updated, updated.sum(axis=0)) + ratio(
                awake, awake.sum(axis=0)
            ) * _FIXED_SHARE
            weights = np.where(awake, mass * shares, weights)
        return dict(zip(recent.cases.sources, weights, strict=False))


class MeanOfMembers:
    """The mean of the members that forecast a case. Where none does, it is the mean of the raw sources."""

    def fit(self, training: Training) -> None:
        """The members have done the learning."""

    def predict(self, cases: Cases) -> Forecast:
        members = mean_present(stacked(cases.members, len(cases)))
        return Forecast(np.where(np.isnan(members), mean_present(stacked(cases.sources, len(cases))), members))


class QuantileBlend:
    """Level by level, halfway between the raw sources' mean and median. In the warm-up it is their mean."""

    def fit(self, training: Training) -> None:
        self._warm = len(training.cases) > 0

    def predict(self, cases: Cases) -> Forecast:
        if not self._warm:
            return combine(cases, cases.sources, mean_present)
        return combine(cases, cases.sources, lambda stack: (mean_present(stack) + trimmed_present(stack, 0.5)) / 2)
