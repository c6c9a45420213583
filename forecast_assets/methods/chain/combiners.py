"""Combinations and dynamic selection over the chain's models.

They learn only from their members' out-of-sample errors at earlier origins. Each case uses the members that forecast
it, and with nothing to learn from each of them is the plain mean.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from forecast_assets.methods.base import Array, Cases, Forecast, Training


def _stack(cases: Cases) -> Array:
    """The members' points as (cases, members), in order of name."""
    return np.column_stack([cases.members[name] for name in sorted(cases.members)] or [np.full(len(cases), np.nan)])


def _weighted_mean(points: Array, weights: Array) -> Array:
    """Where no member with a weight forecasts a case, the others count equally."""
    present = np.isfinite(points)
    weights = np.where(present, np.nan_to_num(weights), 0.0)
    weights = np.where(weights.sum(axis=1, keepdims=True) > 0, weights, present)
    total = weights.sum(axis=1)
    return (np.where(present, points, 0.0) * weights).sum(axis=1) / np.where(total > 0, total, np.nan)


class Mean:
    def fit(self, training: Training) -> None:
        """There is nothing to learn."""

    def predict(self, cases: Cases) -> Forecast:
        return Forecast(_weighted_mean(_stack(cases), np.ones(1)))


class Median(Mean):
    def predict(self, cases: Cases) -> Forecast:
        points = pl.DataFrame(_stack(cases), orient="row").fill_nan(None)
        return Forecast(points.select(pl.concat_list(pl.all()).list.median()).to_series().to_numpy())


@dataclass
class _FromRecentErrors:
    origins: int  # how many of a series' latest are read
    _errors: pl.DataFrame = field(init=False)

    def fit(self, training: Training) -> None:
        squared = [
            pl.Series(f"member {name}", (points - training.truth) ** 2, nan_to_null=True)
            for name, points in training.cases.members.items()
        ]
        self._errors = (
            training.cases.frame.select("series", "issue_time", *squared)
            .filter(pl.col("issue_time").rank("dense", descending=True).over("series") <= self.origins)
            .drop("issue_time")
            .group_by("series")
            .agg(pl.all().sort().cum_sum().max() / pl.all().count())  # a sum whose order is fixed, for equal bits
        )

    def errors(self, cases: Cases) -> Array:
        """Each member's recent mean squared error on each case's series; NaN if unknown or if it abstains now."""
        joined = cases.frame.select("series").join(self._errors, on="series", how="left", maintain_order="left")
        columns = [joined.get_column(f"member {name}", default=None) for name in sorted(cases.members)]
        errors = [np.full(len(cases), np.nan) if column is None else column.to_numpy() for column in columns]
        return np.where(np.isfinite(_stack(cases)), np.column_stack(errors or [np.nan]), np.nan)


class InverseError(_FromRecentErrors):
    """Weights in inverse proportion to recent squared error, per series (Bates and Granger, 1969)."""

    def predict(self, cases: Cases) -> Forecast:
        errors = self.errors(cases) + np.finfo(float).tiny
        return Forecast(_weighted_mean(_stack(cases), np.fmin.reduce(errors, axis=1, keepdims=True) / errors))


class RecentBest(_FromRecentErrors):
    """Per series, the member with the lowest recent squared error. Ties are averaged."""

    def predict(self, cases: Cases) -> Forecast:
        errors = self.errors(cases)
        return Forecast(_weighted_mean(_stack(cases), errors == np.fmin.reduce(errors, axis=1, keepdims=True)))
