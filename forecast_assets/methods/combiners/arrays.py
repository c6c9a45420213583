"""Arithmetic across sources and within groups of rows.

A case's forecast must not depend on which other cases or absent sources share its batch. So whatever is used to predict
adds its terms one at a time in a fixed order: NumPy's pairwise sums and BLAS both round differently with the shape.
"""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array

Codes = NDArray[np.int64]


def stacked(sources: Mapping[str, Array], rows: int) -> Array:
    """(sources, cases, …) in order of name. With no sources it is one that is absent everywhere."""
    return np.array([sources[name] for name in sorted(sources)] or [np.full(rows, np.nan)])


def ratio(top: Array, bottom: Array, otherwise: float | Array = np.nan) -> Array:
    return np.where(bottom > 0, top / np.where(bottom > 0, bottom, 1), otherwise)


def mean_present(stack: Array, weights: Iterable[Array] | None = None) -> Array:
    """The mean over the first axis of the values that are present. Weights are per source and case."""
    total, mass = np.zeros(stack.shape[1:]), np.zeros(stack.shape[1:])
    for values, weight in zip(stack, np.ones((len(stack), 1)) if weights is None else weights, strict=True):
        present, per_case = ~np.isnan(values), weight if values.ndim == 1 else weight[:, None]
        total += np.where(present, per_case * values, 0)
        mass += per_case * present
    return ratio(total, mass)


def trimmed_present(stack: Array, share: float) -> Array:
    """The mean without that share, rounded up, of the present values at each end. A half leaves the median."""
    count = (~np.isnan(stack)).sum(axis=0)
    cut = np.minimum(np.ceil(share * count - 1e-9), (count - 1) // 2)
    rank = np.arange(len(stack)).reshape(-1, *[1] * count.ndim)
    return mean_present(np.where((rank >= cut) & (rank < count - cut), np.sort(stack, axis=0), np.nan))


def weighted_sum(features: Array, coefficients: Array) -> Array:
    """Σ over the first axis of two (features, cases) arrays."""
    total = np.zeros(features.shape[1])
    for feature, coefficient in zip(features, coefficients, strict=True):
        total += feature * coefficient
    return total


def zero_if_absent(values: Array) -> Array:
    return np.where(np.isnan(values), 0.0, values)


def group_sums(values: Array, group: Codes, groups: int, weights: Array | float = 1.0) -> tuple[Array, Array]:
    """Each group's weighted sum of the values that are present, and their weight."""
    present = ~np.isnan(values)
    total = np.bincount(group, np.where(present, weights * values, 0), groups)
    return total.astype(float), np.bincount(group, weights * present, groups).astype(float)


def group_means(values: Array, group: Codes, groups: int) -> tuple[Array, Array]:
    """Each group's mean, NaN with no values, and their count."""
    total, count = group_sums(values, group, groups)
    return ratio(total, count), count


def group_medians(values: Array, group: Codes, groups: int) -> tuple[Array, Array]:
    """Each group's median, NaN with no values, and their count."""
    present = ~np.isnan(values)
    values, group = values[present], group[present]
    by_value = np.argsort(values)
    ordered = np.append(values[by_value[np.argsort(group[by_value], kind="stable")]], np.nan)
    count = np.bincount(group, minlength=groups)
    first = np.cumsum(count) - count
    medians = (ordered[first + (count - 1) // 2] + ordered[first + count // 2]) / 2
    return np.where(count > 0, medians, np.nan), count.astype(float)


def shrunk(estimate: Array, weight: Array, prior: Array | float, prior_weight: float) -> Array:
    """An estimate pulled toward a prior. With no weight it is the prior, even if it is NaN."""
    return prior + weight / (weight + prior_weight) * zero_if_absent(estimate - prior)


def rows_by_group(group: Codes, groups: int) -> list[Codes]:
    return np.split(np.argsort(group, kind="stable"), np.cumsum(np.bincount(group, minlength=groups))[:-1])


def ridge(features: Array, target: Array, penalty: float, weights: Array | float = 1.0) -> Array:
    """The coefficients that minimise Σ weight·error² + penalty·Σ coefficient², for (features, rows)."""
    weighted = features * weights
    return np.linalg.solve(weighted @ features.T + np.eye(len(features)) * penalty, weighted @ target).astype(float)
