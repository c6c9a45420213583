"""Simulated losses whose expected values are known exactly, for measuring the gate.

Every draw is shaped (runs, methods, rounds), with the reference first. In a null scenario all methods have the same
expected loss, or the candidate a higher one over a year. Otherwise the first candidate is the better one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from forecast_assets.stats.arrays import Array

Draw = Callable[[Generator, int, int], Array]  # from a generator, the runs and the rounds
Noise = Callable[[Generator, tuple[int, ...]], Array]

_WEEK = 7
_BURN_IN = 200


@dataclass(frozen=True)
class Scenario:
    name: str
    measures: Literal["false promotions", "power"]
    draw: Draw
    candidates: int = 1
    overlap: int = 1


def autoregressive(generator: Generator, shape: tuple[int, ...], correlation: float) -> Array:
    """A stationary AR(1) process with unit variance."""
    values = generator.standard_normal(shape)
    for t in range(1, shape[-1]):
        values[..., t] = correlation * values[..., t - 1] + np.sqrt(1 - correlation**2) * values[..., t]
    return values


def _overlapping(generator: Generator, shape: tuple[int, ...]) -> Array:
    shocks = generator.standard_normal((*shape[:-1], shape[-1] + _WEEK - 1))
    return sliding_window_view(shocks, _WEEK, axis=-1).sum(axis=-1)


def _yearly_cycle(generator: Generator, shape: tuple[int, ...]) -> Array:
    phase = np.arange(shape[-1]) / 365 + generator.random((*shape[:-1], 1))
    return 0.5 * np.sin(2 * np.pi * phase) + generator.standard_normal(shape)


def _blow_ups(generator: Generator, shape: tuple[int, ...]) -> Array:
    return generator.standard_normal(shape) + 0.5 - 50 * (generator.random(shape) < 0.01)


def _differences(noise: Noise) -> Draw:
    """Losses whose difference, reference − candidate, is this noise."""

    def draw(generator: Generator, runs: int, rounds: int) -> Array:
        difference = noise(generator, (runs, 1, rounds))
        return np.maximum(np.concatenate((difference, -difference), axis=1), 0) + 1

    return draw


def _absolute_errors(*, candidates: int, correlation: float, gain: float = 0, shared: float = 0) -> Draw:
    """Absolute AR(1) errors. `shared` is the correlation between methods, and `gain` the first candidate's skill."""

    def draw(generator: Generator, runs: int, rounds: int) -> Array:
        errors = autoregressive(generator, (runs, candidates + 2, rounds), correlation)
        losses = np.abs(np.sqrt(shared) * errors[:, :1] + np.sqrt(1 - shared) * errors[:, 1:])
        losses[:, 1] *= 1 - gain
        return losses

    return draw


def _one_good_season(generator: Generator, runs: int, rounds: int) -> Array:
    """The candidate's errors are 40% smaller in the first third of each year, and 35% larger in the rest."""
    losses = _absolute_errors(candidates=1, correlation=0.5, shared=0.8)(generator, runs, rounds)
    losses[:, 1] *= np.where(np.arange(rounds) % 365 < 365 / 3, 0.6, 1.35)
    return losses


def _smoothers(generator: Generator, runs: int, rounds: int, *, rates: tuple[float, float]) -> Array:
    """Exponential smoothing of a noisy random walk, whose step is set so that both rates have the same error."""
    rate = np.array(rates)
    from_noise, from_steps = rate / (2 - rate), (1 - rate) ** 2 / (rate * (2 - rate))
    step = np.sqrt(-np.diff(from_noise) / np.diff(from_steps))
    shape = (runs, 1, _BURN_IN + rounds + _WEEK)
    observed = step * generator.standard_normal(shape).cumsum(axis=-1) + generator.standard_normal(shape)
    level = np.zeros((runs, 2, shape[-1]))
    for t in range(1, shape[-1]):
        level[..., t] = (1 - rate) * level[..., t - 1] + rate * observed[..., t]
    return np.abs(level[..., _BURN_IN:-_WEEK] - observed[..., _BURN_IN + _WEEK :])


def _mean_and_naive(generator: Generator, runs: int, rounds: int) -> Array:
    """On an AR(0.5) series the last value and the long-run mean have the same error."""
    observed = autoregressive(generator, (runs, rounds + 1), 0.5)
    return np.abs(np.stack((observed[:, 1:], np.diff(observed)), axis=1))


def _null(name: str, draw: Draw, *, candidates: int = 1, overlap: int = 1) -> Scenario:
    return Scenario(name, "false promotions", draw, candidates, overlap)


def _smoothing(rate: float, *, against: float) -> Scenario:
    draw = partial(_smoothers, rates=(against, rate))
    return _null(f"Smoothing at {rate} against {against}, 7 steps", draw, overlap=_WEEK)


def _crowd(candidates: int) -> Scenario:
    draw = _absolute_errors(candidates=candidates, correlation=0.8)
    return _null(f"{candidates} candidates, AR(0.8) errors", draw, candidates=candidates)


def _gain(name: str, *, shared: float, gain: float = 0.1, candidates: int = 1) -> Scenario:
    draw = _absolute_errors(candidates=candidates, correlation=0.5, gain=gain, shared=shared)
    return Scenario(f"{gain:.0%} gain, AR(0.5) errors, {name}", "power", draw, candidates)


ONE_GOOD_SEASON = _null("Better for four months, 10% worse over the year", _one_good_season)
SCENARIOS = (
    _null("Independent differences", _differences(lambda generator, shape: generator.standard_normal(shape))),
    _null("Heavy tails (t with 3 degrees)", _differences(lambda generator, shape: generator.standard_t(3, shape))),
    _null("Skewed (lognormal)", _differences(lambda generator, shape: np.exp(0.5) - generator.lognormal(size=shape))),
    _null("Seven-step overlap", _differences(_overlapping), overlap=_WEEK),
    _null("AR(0.8)", _differences(partial(autoregressive, correlation=0.8))),
    _smoothing(0.1, against=0.5),
    _smoothing(0.5, against=0.1),
    _null("Naive against the mean", _mean_and_naive),
    _crowd(10),
    _crowd(40),
    _smoothing(0.05, against=0.5),
    _null("A yearly cycle in the differences", _differences(_yearly_cycle)),
    _null("A blow-up once in 100 rounds", _differences(_blow_ups)),
    ONE_GOOD_SEASON,
    _gain("correlated 0.8 between methods", shared=0.8),
    _gain("correlated 0.8, one of 10 candidates", shared=0.8, candidates=10),
    _gain("independent between methods", shared=0),
    _gain("independent between methods", shared=0, gain=0.2),
)
