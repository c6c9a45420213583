"""What the global model sees of a series at one origin: a window of earlier periods, freed of its level and scale."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts, known, ratio
from forecast_assets.methods.demand.seasonal import Seasons

_CYCLES = 6
_SHORTEST_WINDOW = 36
_LAGS = 12
_ROUNDING = 1e-12


@dataclass(frozen=True)
class WindowExamples:
    """A forecast is `base + scale * target`, where the target is learnt from the features."""

    features: NDArray[np.float32]  # (windows * steps, features)
    base: Array  # (windows, steps)
    scale: Array  # (windows, 1); NaN for a window that never changes
    shift: Array  # (windows,): how many scales the last three values all lie to one side of the earlier level


def window_width(season: int) -> int:
    return season * max(_CYCLES, -(-_SHORTEST_WINDOW // season))


@dataclass(frozen=True)
class Windows:
    """The windows of `values[rows]` that stop before the columns `ends`, each with its `steps`, which count from 0."""

    values: Array
    rows: Counts
    ends: Counts
    steps: Counts

    def part(self, block: slice) -> "Windows":
        return Windows(self.values, self.rows[block], self.ends[block], self.steps[block])

    def at(self, offsets: Counts) -> Array:
        columns = self.ends[:, None] + offsets
        return np.where(columns >= 0, self.values[self.rows[:, None], columns.clip(0)], np.nan)

    def last(self, periods: int) -> Array:
        return self.at(np.arange(-periods, 0)[None])

    def same_phase(self, season: int, back: int = 1) -> Array:
        return self.at(self.steps % season - back * season)


def decomposed(windows: Windows, season: int, other_seasons: tuple[int, ...]) -> WindowExamples:
    """Levels and trends with the seasonal pattern taken out. The base is the latest level plus that pattern."""
    window, steps = windows.last(window_width(season)), windows.steps
    span = max(season, 4)
    seasons = Seasons.of(window, season)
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
    mean_cycle = _cycle_means(window, span)

    levels = [adjusted[:, -lag, None] for lag in (1, 2, 3)]
    levels += [_recent(adjusted, memory) for memory in (4, 8, 2 * span, 6 * span)] + mean_cycle
    levels += [
        np.fmin.reduce(adjusted[:, -span:], axis=1)[:, None],
        np.fmax.reduce(adjusted[:, -span:], axis=1)[:, None],
    ]
    same_phase = [windows.same_phase(season, back) for back in (1, 2, 3)]
    in_units = [value - level for value in levels]
    in_units += [slope * (steps + 1) for slope in slopes + trends] + [slopes[-1], trends[0]]
    in_units += [effect, measured - effect, seasons.effect(level, np.full((len(steps), 1), -1), True)]
    in_units += [value - mean - effect for value, mean in zip(same_phase, mean_cycle, strict=True)]
    in_units += [same_phase[0] - base, noise, _recent(np.abs(changes), span / 3), seasons.spread(level)]
    for other in other_seasons:
        then = _mean(windows.at(np.arange(-other - min(span, other), -other)[None]))
        in_units += [windows.same_phase(other) - reference for reference in (base, then + effect)]

    columns: list[Array | Counts] = [value / scale for value in in_units]
    columns += [steps + 1, known(window)[:, None], ratio(scale, np.abs(level)), (steps + 1) % season]
    columns += [ratio(_recent(changes[:, 1:] * changes[:, :-1], 4 * span), _recent(changes**2, 4 * span))]
    columns += [ratio(_recent(np.abs(adjusted[:, span:] - adjusted[:, :-span]), 4 * span), noise)]
    columns += [ratio(_recent(changes, 3 * span), noise)]
    latest = (adjusted[:, -3:] - _recent(adjusted[:, :-3], 2 * span)) / scale
    return _examples(columns, base, scale, np.maximum(latest.min(axis=1), -latest.max(axis=1)))


def plain(windows: Windows, season: int, other_seasons: tuple[int, ...]) -> WindowExamples:
    """The values as they are, around the last season's mean. It errs differently where a decomposition misleads."""
    window, steps = windows.last(window_width(season)), windows.steps
    span = max(season, 4)
    mean_cycle = _cycle_means(window, span)
    level = mean_cycle[0]
    scale = _mean(np.abs(np.diff(window[:, -3 * span - 1 :], axis=1)))
    scale[~(scale > _ROUNDING * np.abs(level))] = np.nan
    same_phase = [windows.same_phase(season, back) for back in (1, 2, 3)]
    effects = np.stack([value - mean for value, mean in zip(same_phase, mean_cycle, strict=True)], axis=-1)
    drift = _mean(window[:, span:] - window[:, :-span]) / span

    levels = [window[:, -lag, None] for lag in range(1, min(span, _LAGS) + 2)]
    levels += [_mean(window[:, -3:]), _mean(window[:, -span // 2 :]), *mean_cycle[1:], _mean(window), *same_phase]
    levels += [windows.same_phase(other) for other in other_seasons]
    in_units = [value - level for value in levels]
    in_units += [_mean(effects.reshape(-1, 3)).reshape(steps.shape), drift, drift * (steps + 1)]
    in_units += [_mean(np.abs(window[:, season:] - window[:, :-season]))]
    columns: list[Array | Counts] = [*(value / scale for value in in_units), steps + 1, ratio(scale, np.abs(level))]
    return _examples(columns, np.broadcast_to(level, steps.shape), scale, np.zeros(len(scale)))


def _examples(columns: Sequence[Array | Counts], base: Array, scale: Array, shift: Array) -> WindowExamples:
    features = np.empty((*base.shape, len(columns)), dtype=np.float32)
    for position, column in enumerate(columns):
        features[:, :, position] = column
    return WindowExamples(features.reshape(-1, len(columns)), base, scale, shift)


def _cycle_means(window: Array, span: int) -> list[Array]:
    """The means of the last three spans, latest first."""
    return [_mean(window[:, -(back + 1) * span :][:, :span]) for back in range(3)]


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
