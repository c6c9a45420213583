"""Least squares for each series, drawn toward the panel's answer by how little the series itself can tell."""

from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array

TINY = 1e-12


def share(top: Array, bottom: Array | float, otherwise: Array | float = 0.0) -> Array:
    """The quotient, or `otherwise` where there is nothing to divide by."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        quotient = np.asarray(np.divide(top, bottom))
    np.copyto(quotient, otherwise, where=~np.greater(bottom, TINY))
    return quotient


@dataclass(frozen=True)
class NormalEquations:
    """Each series' own, divided by its noise."""

    information: Array  # (series, terms, terms)
    score: Array  # (series, terms)

    def common(self, prior: Array, precision: Array | float) -> Array:
        """The panel's coefficients. A series counts for at most a few typical ones, however exact it is."""
        size = np.trace(self.information, axis1=1, axis2=2)
        weight = np.minimum(share(np.full(len(size), 3 * np.median(size[size > 0]) if size.any() else 0.0), size), 1)
        ridge = precision * np.eye(len(prior))
        information = np.tensordot(weight, self.information, 1) + ridge
        return np.asarray(np.linalg.solve(information, weight @ self.score + ridge @ prior))

    def spread(self, common: Array) -> Array:
        """The variance of the series' true coefficients around the panel's, by a few steps of Fisher scoring."""
        variance, left = np.full(len(common), 0.02), self.score - self.information @ common
        for _ in range(4):
            inverse = np.linalg.inv(np.eye(len(common)) + self.information * variance)
            score = (inverse @ left[:, :, None])[:, :, 0]
            information = np.diagonal(inverse @ self.information, axis1=1, axis2=2)
            step = share((score**2 - information).sum(axis=0), (information**2).sum(axis=0))
            variance = (variance + step).clip(variance / 5, 4)
        return variance

    def own(self, common: Array, variance: Array) -> Array:
        left = self.score - self.information @ common
        return common + np.linalg.solve(self.information + np.diag(1 / variance), left[:, :, None])[:, :, 0]
