"""Grounding: removing from each source the error that it usually makes at a series.

A source with too few rows at a series is left as issued. It is never given another series' correction unless the
product pools them, because series can differ in size by orders of magnitude.
"""

from typing import Literal

import numpy as np

from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.combiners.arrays import (
    Codes,
    group_means,
    group_medians,
    group_sums,
    mean_present,
    ratio,
    shrunk,
    stacked,
)
from forecast_assets.methods.combiners.rows import (
    MIN_ROWS,
    Labels,
    day_or_period,
    day_share,
    latest_values,
    recency,
    sampled,
)

Centre = Literal["mean", "median", "none"]  # which error is removed

_BUCKET_PRIOR_ROWS = 48
_HALF_LIFE = 14  # days, or periods where those are longer
_RECENT_HOUR_PRIOR_ROWS = 5
_RECENT_BUCKET_PRIOR_ROWS = 30
_HOURS = 24


class Grounding:
    """Each source's error per series and lead bucket, shrunk toward its error over all leads."""

    def __init__(self, training: Training, *, pool_series: bool, centre: Centre = "mean") -> None:
        frame = training.cases.frame
        self.series = Labels.of(frame, "series", pooled=pool_series)
        self.buckets = Labels.of(frame, "lead_bucket")
        series, cell = self.series.codes(frame), self._cells(training.cases)
        estimate = group_means if centre == "mean" else group_medians
        self._all_leads: dict[str, Array] = {}
        self._by_bucket: dict[str, Array] = {}
        for name, values in training.cases.sources.items() if centre != "none" else ():
            errors = values - training.truth
            overall, count = estimate(errors, series, len(self.series))
            local, local_count = estimate(errors, cell, len(self.series) * len(self.buckets))
            enough = count >= MIN_ROWS
            self._all_leads[name] = np.where(enough, overall, 0)
            by_bucket = shrunk(local, local_count, overall.repeat(len(self.buckets)), _BUCKET_PRIOR_ROWS)
            self._by_bucket[name] = np.where(enough.repeat(len(self.buckets)), by_bucket, 0)

    def _cells(self, cases: Cases) -> Codes:
        return self.series.codes(cases.frame) * len(self.buckets) + self.buckets.codes(cases.frame)

    def sources(self, cases: Cases) -> dict[str, Array]:
        cell = self._cells(cases)
        return {
            name: values - self._by_bucket[name][cell] if name in self._by_bucket else values
            for name, values in sorted(cases.sources.items())
        }

    def mean(self, cases: Cases) -> Array:
        return mean_present(stacked(self.sources(cases), len(cases)))

    def current_error(self, cases: Cases) -> Array:
        """The latest observation minus the grounded mean of what the sources forecast for it."""
        series = self.series.codes(cases.frame)
        grounded = {
            name: values - self._all_leads[name][series] if name in self._all_leads else values
            for name, values in cases.source_latest.items()
        }
        return latest_values(cases) - mean_present(stacked(grounded, len(cases)))


class Scale:
    """The typical size of some values per series, so that series of any size can share one fit."""

    def __init__(self, values: Array, training: Training) -> None:
        self._series = Labels.of(training.cases.frame, "series")
        size, _ = group_means(np.abs(values), self._series.codes(training.cases.frame), len(self._series))
        usable = size > 0
        usual = np.median(size[usable]) if usable.any() else 1.0
        self._size = np.where(usable, size, usual)

    def of(self, cases: Cases) -> Array:
        return self._size[self._series.codes(cases.frame)]


class EwmaGrounded:
    """The mean after removing each source's recent error at the case's time of day."""

    def __init__(self, *, pool_series: bool = False) -> None:
        self._pool_series = pool_series

    def fit(self, training: Training) -> None:
        half_life = _HALF_LIFE * day_or_period(training.calendar)
        training = sampled(training, since=4 * half_life)
        frame = training.cases.frame
        self._calendar = training.calendar
        self._series = Labels.of(frame, "series", pooled=self._pool_series)
        self._buckets = Labels.of(frame, "lead_bucket")
        weights = recency(frame, half_life)
        cells = self._cells(training.cases)
        self._errors = {
            name: self._recent_error(values - training.truth, weights, *cells)
            for name, values in training.cases.sources.items()
        }

    def _cells(self, cases: Cases) -> tuple[Codes, Codes, Codes]:
        series = self._series.codes(cases.frame)
        hour = (day_share(cases.frame["valid_time"], self._calendar) * _HOURS + 1e-9).astype(np.int64)
        return series, series * _HOURS + hour, series * len(self._buckets) + self._buckets.codes(cases.frame)

    def _recent_error(
        self, errors: Array, weights: Array, series: Codes, hour: Codes, bucket: Codes
    ) -> tuple[Array, Array]:
        """A table by series and hour, and one of what is left by series and bucket."""
        size = len(self._series)
        errors = np.where(group_means(errors, series, size)[1][series] >= MIN_ROWS, errors, np.nan)
        overall = ratio(*group_sums(errors, series, size, weights), 0.0)
        total, weight = group_sums(errors, hour, size * _HOURS, weights)
        by_hour = shrunk(ratio(total, weight), weight, overall.repeat(_HOURS), _RECENT_HOUR_PRIOR_ROWS)
        total, weight = group_sums(errors - by_hour[hour], bucket, size * len(self._buckets), weights)
        return by_hour, total / (weight + _RECENT_BUCKET_PRIOR_ROWS)

    def predict(self, cases: Cases) -> Forecast:
        _, hour, bucket = self._cells(cases)
        grounded = dict(cases.sources)
        for name in grounded.keys() & self._errors.keys():
            by_hour, by_bucket = self._errors[name]
            grounded[name] = grounded[name] - by_hour[hour] - by_bucket[bucket]
        return Forecast(mean_present(stacked(grounded, len(cases))))
