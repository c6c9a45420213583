"""The nowcast's constructions: the path plus a share of r, the latest observation minus the path.

The path is the sources' mean, interpolated to minutes, or else the series' usual day. A construction abstains where it
lacks the path or r, so no other forecast is ever scored under its name.
"""

from datetime import timedelta

import numpy as np
import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.methods.base import Array, Cases, Forecast, Training
from forecast_assets.methods.combiners.arrays import Codes, group_means, mean_present, rows_by_group, stacked
from forecast_assets.methods.combiners.rows import DAY, MIN_ROWS, Labels, instants, latest_values, sampled

_USUAL_DAYS = 7
_TRAINING_DAYS = 14
_TRAINING_ROWS = 20_000
_HOURS = 24
_HOUR = DAY // _HOURS


class _UsualDay:
    """Each series' hourly means over a week, as they stood at the origin and on each of the `days` before it.

    A training case gets the usual day from before its own, which is as blind to its truth as a new case's will be.
    """

    def __init__(self, training: Training, days: int) -> None:
        span = days + _USUAL_DAYS
        observed = training.observed.filter(
            pl.col("time").is_between(training.origin - timedelta(days=span), training.origin, closed="right")
        )
        self._origin = int(pl.Series([training.origin]).dt.epoch("us")[0])
        self._series = Labels.of(observed, "series")
        time = instants(observed, "time")
        shape = (span, len(self._series), _HOURS)
        cell = np.ravel_multi_index(
            ((self._origin - time) // DAY, self._series.codes(observed), time % DAY // _HOUR), shape
        )
        hourly = group_means(observed["value"].to_numpy(), cell, int(np.prod(shape)))[0].reshape(shape)
        usual = np.array([mean_present(hourly[ago : ago + _USUAL_DAYS]) for ago in range(days + 1)])
        smooth = (np.roll(usual, 1, axis=2) + 2 * usual + np.roll(usual, -1, axis=2)) / 4
        self._usual = np.where(np.isnan(smooth), usual, smooth)

    def at(self, cases: Cases, column: str) -> Array:
        days_ago = np.clip((self._origin - instants(cases.frame, "issue_time")) // DAY + 1, 0, len(self._usual) - 1)
        series = self._series.codes(cases.frame)
        hour, past = np.divmod((instants(cases.frame, column) - _HOUR // 2) % DAY, _HOUR)
        before, after = self._usual[days_ago, series, hour], self._usual[days_ago, series, (hour + 1) % _HOURS]
        return before + past / _HOUR * (after - before)


def _path_and_residual(cases: Cases, usual: _UsualDay) -> tuple[Array, Array]:
    """Both ends of r come from the same sources, or both from the usual day."""
    ahead = stacked(cases.sources, len(cases))
    absent = np.full(len(cases), np.nan)
    behind = stacked({name: cases.source_latest.get(name, absent) for name in cases.sources}, len(cases))
    path = mean_present(ahead)
    at_latest = path - mean_present(ahead - behind)
    from_history = np.isnan(path)
    if from_history.any():
        path = np.where(from_history, usual.at(cases, "valid_time"), path)
        at_latest = np.where(from_history, usual.at(cases, "latest_time"), at_latest)
    return path, latest_values(cases) - at_latest


class Path:
    def fit(self, training: Training) -> None:
        self._usual = _UsualDay(training, 0)

    def predict(self, cases: Cases) -> Forecast:
        return Forecast(_path_and_residual(cases, self._usual)[0])


class AnchoredPath(Path):
    """path + r·exp(−lead/τ). With no τ, r does not decay."""

    def __init__(self, *, tau_hours: float | None = None) -> None:
        self._tau = np.inf if tau_hours is None else timedelta(hours=tau_hours) // TICK

    def predict(self, cases: Cases) -> Forecast:
        path, residual = _path_and_residual(cases, self._usual)
        lead = instants(cases.frame, "valid_time") - instants(cases.frame, "issue_time")
        return Forecast(path + residual * np.exp(-lead / self._tau))


class FittedPath:
    """path + w·r, with the w per bucket that has the lowest training loss. It can be held in [0, 1] and falling."""

    def __init__(self, *, falling: bool) -> None:
        self._falling = falling

    def fit(self, training: Training) -> None:
        self._usual = _UsualDay(training, _TRAINING_DAYS)
        sample = sampled(training, _TRAINING_ROWS, since=timedelta(days=_TRAINING_DAYS - 1))
        path, residual = _path_and_residual(sample.cases, self._usual)
        self._buckets = Labels.of(sample.cases.frame, "lead_bucket")
        bucket = self._buckets.codes(sample.cases.frame)
        errors, absolute = sample.truth - path, training.loss == "absolute"
        shares = [
            _best_share(errors[rows], residual[rows], absolute) for rows in rows_by_group(bucket, len(self._buckets))
        ]
        self._shares = np.array(shares)
        if self._falling:
            self._shares = _falling(self._shares, bucket, sample.cases.frame["lead"].to_numpy())

    def predict(self, cases: Cases) -> Forecast:
        path, residual = _path_and_residual(cases, self._usual)
        return Forecast(path + self._shares[self._buckets.codes(cases.frame)] * residual)


def _best_share(errors: Array, residual: Array, absolute: bool) -> float:
    """The w that minimises the loss of error − w·r. For absolute loss it is a weighted median of their ratios."""
    usable = (np.abs(residual) > 0) & ~np.isnan(errors)
    if usable.sum() < MIN_ROWS:
        return np.nan
    errors, residual = errors[usable], residual[usable]
    if not absolute:
        return float(errors @ residual / (residual @ residual))
    return float(np.quantile(errors / residual, 0.5, weights=np.abs(residual), method="inverted_cdf"))


def _falling(shares: Array, bucket: Codes, lead: Codes) -> Array:
    by_lead = np.argsort(group_means(lead.astype(float), bucket, len(shares))[0])
    held = np.empty_like(shares)
    held[by_lead] = np.fmin.accumulate(np.clip(shares, 0, 1)[by_lead])
    return np.where(np.isnan(shares), np.nan, held)
