"""What the global model sees of a series at one origin: a window of earlier periods, freed of its level and scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts, known, ratio
from forecast_assets.methods.demand.seasonal import deviations, pattern

_CYCLES = 6
_SHORTEST_WINDOW = 36
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Examples:
    """A forecast is `base + scale * target`, where the target is learnt from the features."""

    features: NDArray[np.float32]  # (windows * steps, features)
    base: Array  # (windows, steps)
    scale: Array  # (windows, 1); NaN for a window that never changes


def window_width(season: int) -> int:
    return season * max(_CYCLES, -(-_SHORTEST_WINDOW // season))


def examples(
    values: Array, rows: Counts, ends: Counts, steps: Counts, season: int, other_seasons: tuple[int, ...]
) -> Examples:
    """Examples for the windows of `values[rows]` that stop before the columns `ends`. `steps` count from 0."""

    def before_end(offsets: Counts) -> Array:
        columns = ends[:, None] + offsets
        return np.where(columns >= 0, values[rows[:, None], columns.clip(0)], np.nan)

    window = before_end(np.arange(-window_width(season), 0)[None])
    span = max(season, 4)
    seasons = _Seasons.of(window, season)
    adjusted = seasons.removed_from(window)
    changes = np.diff(adjusted, axis=1)
    noise = _recent(np.abs(changes), 2 * span)
    yearly = _recent(np.abs(window[:, season:] - window[:, :-season]), 4 * span)
    scale = np.fmax(noise, yearly)
    level = _recent(adjusted, 2)
    scale[~(scale > _ROUNDING * np.abs(level))] = np.nan
    effect, measured = (seasons.effect(level, steps, shrunk) for shrunk in (True, False))
    base = level + effect
    slopes = [_recent(changes, memory) for memory in (span / 3, span, 6 * span)]
    trends = [_slope(adjusted, memory) for memory in (span / 2, 2 * span)]
    mean_cycle = [_mean(window[:, -(back + 1) * span :][:, :span]) for back in range(3)]

    levels = [adjusted[:, -lag, None] for lag in (1, 2, 3)]
    levels += [_recent(adjusted, memory) for memory in (4, 8, 2 * span, 6 * span)] + mean_cycle
    levels += [
        np.fmin.reduce(adjusted[:, -span:], axis=1)[:, None],
        np.fmax.reduce(adjusted[:, -span:], axis=1)[:, None],
    ]
    same_phase = [before_end(steps % season - back * season) for back in (1, 2, 3)]
    in_units = [value - level for value in levels]
    in_units += [slope * (steps + 1) for slope in slopes + trends] + [slopes[-1], trends[0]]
    in_units += [effect, measured - effect, seasons.effect(level, np.full_like(rows[:, None], -1), True)]
    in_units += [value - mean - effect for value, mean in zip(same_phase, mean_cycle, strict=True)]
    in_units += [same_phase[0] - base, noise, _recent(np.abs(changes), span / 3), seasons.spread(level)]
    for other in other_seasons:
        then = _mean(before_end(np.arange(-other - min(span, other), -other)[None]))
        in_units += [before_end(steps % other - other) - reference for reference in (base, then + effect)]

    columns: list[Array | Counts] = [value / scale for value in in_units]
    columns += [steps + 1, known(window)[:, None], ratio(scale, np.abs(level)), (steps + 1) % season]
    columns += [ratio(_recent(changes[:, 1:] * changes[:, :-1], 4 * span), _recent(changes**2, 4 * span))]
    columns += [ratio(_recent(np.abs(adjusted[:, span:] - adjusted[:, :-span]), 4 * span), noise)]
    columns += [ratio(_recent(changes, 3 * span), noise)]
    features = np.empty((*steps.shape, len(columns)), dtype=np.float32)
    for position, column in enumerate(columns):
        features[:, :, position] = column
    return Examples(features.reshape(-1, len(columns)), base, scale)


@dataclass(frozen=True)
class _Seasons:
    """Each window's seasonal pattern: factors where all its values are positive, and otherwise amounts."""

    relative: NDArray[np.bool_]
    measured: Array
    shrunk: Array

    @classmethod
    def of(cls, window: Array, season: int) -> "_Seasons":
        relative = np.asarray(~(window <= 0).any(axis=1, keepdims=True))
        patterns = pattern(deviations(np.log(window, where=relative, out=window.copy()), season))
        factors = (np.exp(np.where(relative, effect, 0)) for effect in patterns)
        measured, shrunk = (
            np.where(relative, factor / factor.mean(axis=1, keepdims=True) - 1, effect)
            for factor, effect in zip(factors, patterns, strict=True)
        )
        return cls(relative, measured, shrunk)

    def removed_from(self, window: Array) -> Array:
        effect = np.tile(self.shrunk, window.shape[1] // self.shrunk.shape[1])
        return np.divide(window, 1 + effect, where=self.relative, out=window - effect)

    def effect(self, level: Array, steps: Counts, shrunk: bool) -> Array:
        effects = self.shrunk if shrunk else self.measured
        return np.take_along_axis(effects, steps % effects.shape[1], axis=1) * np.where(self.relative, level, 1)

    def spread(self, level: Array) -> Array:
        return np.asarray(self.shrunk.std(axis=1, keepdims=True) * np.where(self.relative, level, 1))


def _weighted(values: Array, weights: Array) -> Array:
    present = ~np.isnan(values)
    return ratio(np.einsum("ij,j->i", np.where(present, values, 0), weights), (present * weights).sum(axis=1))[:, None]


def _mean(values: Array) -> Array:
    return _weighted(values, np.ones(values.shape[1]))


def _recent(values: Array, memory: float) -> Array:
    """The exponentially weighted mean in which the last value has the weight 1 / `memory`."""
    return _weighted(values, (1 - 1 / memory) ** np.arange(values.shape[1], dtype=np.float64)[::-1])


def _slope(values: Array, memory: float) -> Array:
    """The slope of an exponentially weighted straight line."""
    periods = np.where(np.isnan(values), np.nan, np.arange(values.shape[1]))
    periods -= _recent(periods, memory)
    return ratio(_recent(periods * values, memory), _recent(periods**2, memory))
