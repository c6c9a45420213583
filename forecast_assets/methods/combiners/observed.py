"""Combiners that lean on a series' own observations: the latest one, or its usual seasons."""

from datetime import timedelta

import numpy as np

from forecast_assets.core.calendar import TICK
from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.combiners.arrays import group_sums, ridge, rows_by_group, weighted_sum
from forecast_assets.methods.combiners.grounding import Grounding
from forecast_assets.methods.combiners.rows import (
    DAY,
    MIN_ROWS,
    Labels,
    harmonics,
    instants,
    latest_values,
    sampled,
    spread_evenly,
)

_OBSERVATIONS_PER_SERIES = 3_000
_HARMONIC_PENALTY = 1.0
_HALF_YEAR = 182 * DAY
_ALPHAS = np.linspace(1, 0, 21)
_DECAY_PERIODS = (1e-3, 1, 2, 3, 6, 12, 24, 48, 96)


class Persistence:
    def fit(self, training: Training) -> None:
        """There is nothing to learn."""

    def predict(self, cases: Cases) -> Forecast:
        return Forecast(latest_values(cases).copy())


class Climatology:
    """A ridge regression per series on one annual and two daily harmonics.

    The annual one needs half a year of observations. From less it would follow the recent weather, and run far off.
    """

    def fit(self, training: Training) -> None:
        observed, self._calendar = training.observed.drop_nulls("value"), training.calendar
        self._series = Labels.of(observed, "series")
        observed = observed[spread_evenly(observed.height, _OBSERVATIONS_PER_SERIES * len(self._series))]
        features, values = harmonics(observed["time"], self._calendar), observed["value"].to_numpy()
        times = instants(observed, "time")
        self._coefficients = np.full((len(features) + 1, len(self._series)), np.nan)
        for code, rows in enumerate(rows_by_group(self._series.codes(observed), len(self._series))):
            if len(rows) < MIN_ROWS:
                continue
            centre, level = features[:, rows].mean(axis=1), values[rows].mean()
            centred = features[:, rows] - centre[:, None]
            centred[:2] *= np.ptp(times[rows]) >= _HALF_YEAR
            slopes = ridge(centred, values[rows] - level, _HARMONIC_PENALTY)
            self._coefficients[:, code] = level - slopes @ centre, *slopes

    def predict(self, cases: Cases) -> Forecast:
        coefficients = self._coefficients[:, self._series.codes(cases.frame)]
        features = harmonics(cases.frame["valid_time"], self._calendar)
        return Forecast(coefficients[0] + weighted_sum(features, coefficients[1:]))


class DampedGrounded:
    """α × the grounded mean + (1 − α) × climatology, with α per bucket by training MAE; 1 where either is thin."""

    def __init__(self, *, pool_series: bool = False) -> None:
        self._pool_series = pool_series

    def fit(self, training: Training) -> None:
        training = sampled(training)
        self._grounding = Grounding(training, pool_series=self._pool_series)
        self._climatology = Climatology()
        self._climatology.fit(training)
        grounded, pull = self._parts(training.cases)
        buckets = self._grounding.buckets
        bucket, errors = buckets.codes(training.cases.frame), grounded - training.truth
        fits = [group_sums(np.abs(errors + (1 - alpha) * pull), bucket, len(buckets)) for alpha in _ALPHAS]
        self._alpha = np.where(fits[0][1] >= MIN_ROWS, _ALPHAS[np.argmin([loss for loss, _ in fits], axis=0)], 1.0)

    def _parts(self, cases: Cases) -> tuple[Array, Array]:
        grounded = self._grounding.mean(cases)
        return grounded, np.nan_to_num(self._climatology.predict(cases).point - grounded)

    def predict(self, cases: Cases) -> Forecast:
        grounded, pull = self._parts(cases)
        return Forecast(grounded + (1 - self._alpha[self._grounding.buckets.codes(cases.frame)]) * pull)


class AnchoredMean:
    """The grounded mean plus its current error, which decays at the rate with the lowest training MAE.

    It abstains where no source forecast the latest observation.
    """

    def __init__(self, *, pool_series: bool = False) -> None:
        self._pool_series = pool_series

    def fit(self, training: Training) -> None:
        training = sampled(training)
        self._grounding = Grounding(training, pool_series=self._pool_series)
        cases = training.cases
        errors, current = self._grounding.mean(cases) - training.truth, self._grounding.current_error(cases)
        decays = [periods * training.calendar.length for periods in _DECAY_PERIODS]
        self._decay = min(decays, key=lambda decay: np.nansum(np.abs(errors + _remaining(cases, decay) * current)))

    def predict(self, cases: Cases) -> Forecast:
        current = self._grounding.current_error(cases)
        return Forecast(self._grounding.mean(cases) + _remaining(cases, self._decay) * current)


def _remaining(cases: Cases, decay: timedelta) -> Array:
    age = np.abs(instants(cases.frame, "valid_time") - instants(cases.frame, "latest_time"))
    return np.exp(-np.minimum(age / (decay // TICK), 100))
