"""How often the chain accepts what it should not, and what it should, measured on simulated series.

The windows, the models, the ranking and the acceptance rule are the product's own, so the rates cannot drift from what
the product does. Each seed is a product with one series.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from forecast_assets.backtest.designs.layers import SEARCH, SELECT, plan_windows
from forecast_assets.backtest.records import Window
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.chain import PROFILES, Profile, Thresholds
from forecast_assets.core.tables import Table
from forecast_assets.methods.base import Array, Method
from forecast_assets.methods.chain.catalog import hybrid_methods
from forecast_assets.methods.chain.residual import BASES, Hybrid, extend
from forecast_assets.policies.chain.acceptance import judge
from forecast_assets.policies.chain.contest import judged_layer, run_contest
from forecast_assets.policies.chain.layers import Layer, score_layer

CHAIN_CALIBRATION = Table(
    "chain_calibration",
    "Acceptance rates of policy `chain` on simulated series.",
    {
        "profile": (pl.String, "The profile of thresholds."),
        "control": (pl.String, "negative (false acceptance), positive (useful acceptance) or equal."),
        "seeds": (pl.Int32, "Simulated series."),
        "rate": (pl.Float64, "The share whose final champion is a hybrid, or the equally good challenger."),
        "standard_error": (pl.Float64, "Of the rate."),
    },
)
_LENGTH = 300
_SEASON = _HORIZON = 7
_BURN_IN = 100
_PERSISTENCE = 0.8

Trial = Callable[[Thresholds], bool]  # one series: whether these thresholds accept


def calibrate_chain(
    seeds: int = 500, *, first_seed: int = 0, profiles: Sequence[Profile] = ("standard", "pooled")
) -> pl.DataFrame:
    """A `CHAIN_CALIBRATION` row per profile and control."""
    if seeds < 1:
        raise ValueError("seeds must be 1 or more")
    generators = map(np.random.default_rng, range(first_seed, first_seed + seeds))
    noise = np.stack([generator.normal(size=(5, _BURN_IN + _LENGTH)) for generator in generators], axis=1)
    white = noise[:4, :, _BURN_IN:]
    controls = {
        "negative": _hybrid_trials(50 + white[0], ("Naive", "SeasonalNaive", "LinearAR")),
        "positive": _hybrid_trials(_predictable(noise[4]), ("Naive", "SeasonalNaive")),
        "equal": _equal_trials(50 + white[1], champion=50 + white[2], challenger=50 + white[3]),
    }
    rows = []
    for profile in profiles:
        for control, trials in controls.items():
            rate = sum(trial(PROFILES[profile]) for trial in trials) / seeds
            error = (rate * (1 - rate) / seeds) ** 0.5
            rows.append({"profile": profile, "control": control, "seeds": seeds, "rate": rate, "standard_error": error})
    return CHAIN_CALIBRATION.of(rows)


def _predictable(shocks: Array) -> Array:
    """A trend, a season and AR(1) noise, which leave the naive bases' errors predictable."""
    noise = shocks.copy()
    for time in range(1, noise.shape[1]):
        noise[:, time] += _PERSISTENCE * noise[:, time - 1]
    times = np.arange(_LENGTH)
    return 50 + 0.03 * times + 3 * np.sin(2 * np.pi * times / _SEASON) + noise[:, _BURN_IN:]


def _hybrid_trials(y: Array, bases: Sequence[str]) -> list[Trial]:
    methods = {base: Method(base, "series", family="linear" if base == "LinearAR" else "statistical") for base in bases}
    methods |= {method.name: method for method in hybrid_methods() if method.params["base"] in bases}

    def forecast(name: str, origin: int) -> Array:
        if name in bases:
            return extend(BASES[name], y[:, :origin], _HORIZON, _SEASON)
        return Hybrid(**methods[name].params)(y[:, :origin], _HORIZON, _SEASON)

    def trial(search: Layer, select: Layer) -> Trial:
        def accepts(thresholds: Thresholds) -> bool:
            contest = run_contest(methods, search, select, thresholds)
            return contest is not None and methods[contest.champion].family == "residual"

        return accepts

    return [trial(*layers) for layers in _layers(y, methods, forecast)]


def _equal_trials(y: Array, **paths: Array) -> list[Trial]:
    """Two forecasters that differ only in their own independent noise."""

    def trial(search: Layer, select: Layer) -> Trial:
        return lambda rule: judge("champion", "challenger", judged_layer(search, select, rule), rule).accepted

    methods = {name: Method(name, "series") for name in paths}
    return [trial(*layers) for layers in _layers(y, methods, lambda name, at: paths[name][:, at : at + _HORIZON])]


def _layers(
    y: Array, methods: Mapping[str, Method], forecast: Callable[[str, int], Array]
) -> list[tuple[Layer, Layer]]:
    """Each series' search and select layers, from forecasts made for all series at once."""

    def score(layer: str) -> list[Layer]:
        origins = [window.end for window in _windows() if window.layer == layer]
        points = {name: np.stack([forecast(name, origin) for origin in origins], axis=1) for name in methods}
        truth = np.stack([y[:, origin : origin + _HORIZON] for origin in origins], axis=1)
        changes = np.abs(y[:, _SEASON:] - y[:, :-_SEASON])
        scale = np.column_stack([changes[:, : origin - _SEASON].mean(axis=1) for origin in origins])
        scored = score_layer(methods, points, truth, scale)
        return [scored.rows([row]) for row in range(len(y))]

    return list(zip(score(SEARCH), score(SELECT), strict=True))


def _windows() -> list[Window]:
    """In positions within a series, whose first period is placed so that the origins fall on the grid."""
    config = ProductConfig.model_validate(
        {"name": "calibration", "frequency": "day", "horizon": _HORIZON, "observations": {"path": "simulated"}}
    )
    first = -_LENGTH
    return [replace(window, end=window.end - first) for window in plan_windows(config, first, 0)]
