"""The errors that the chain decides on. A unit is one series at one origin, and every array is (series, origins)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from forecast_assets.methods.base import Array, Mask, Method

Score = Literal["mase", "rmsse"]


@dataclass(frozen=True)
class Layer:
    units: Mask  # those with truth and a scale; every method is expected to forecast them
    errors: Mapping[str, Array]  # NaN where a method abstained on any step, and outside the units
    variability: Mapping[str, Array]  # hybrids only: the correction's standard deviation over that of the base's errors

    def rows(self, which: list[int]) -> Self:
        groups = ({name: values[which] for name, values in group.items()} for group in (self.errors, self.variability))
        return type(self)(self.units[which], *groups)

    def then(self, later: Self) -> Self:
        def join(first: Mapping[str, Array], second: Mapping[str, Array]) -> dict[str, Array]:
            return {name: np.hstack([first[name], second[name]]) for name in first}

        units = np.hstack([self.units, later.units])
        return type(self)(units, join(self.errors, later.errors), join(self.variability, later.variability))


def score_layer(
    methods: Mapping[str, Method], points: Mapping[str, Array], truth: Array, scale: Array, score: Score = "mase"
) -> Layer:
    """Scores points and truth shaped (series, origins, steps). `scale` is each unit's, squared for RMSSE."""
    known = np.isfinite(truth)
    units = known.any(axis=-1) & (scale > 0)
    divisor = np.where(units, known.sum(axis=-1) * scale, np.nan)
    power = 1 if score == "mase" else 2
    errors, variability = {}, {}
    for name, method in methods.items():
        losses = np.where(known, np.abs(points[name] - truth) ** power, 0).sum(axis=-1)
        errors[name] = np.where(np.isfinite(losses), losses / divisor, np.nan) ** (1 / power)
        if method.family == "residual" and (base := method.params.get("base", "")) in points:
            ratio = _spread_ratio(points[name] - points[base], truth - points[base])
            variability[name] = np.where(units, ratio, np.nan)
    return Layer(units, errors, variability)


def _spread_ratio(corrections: Array, errors: Array) -> Array:
    """One step has no spread, so with a horizon of 1 it is taken across the origins."""
    axis = -1 if errors.shape[-1] > 1 else -2
    known = np.isfinite(corrections + errors)
    count = np.maximum(known.sum(axis=axis, keepdims=True), 1)

    def spread(values: Array) -> Array:
        mean = np.sum(values, axis=axis, where=known, keepdims=True) / count
        return np.sqrt(np.sum((values - mean) ** 2, axis=axis, where=known, keepdims=True))[..., 0]

    return spread(corrections) / np.where(spread(errors) > 0, spread(errors), np.nan)
