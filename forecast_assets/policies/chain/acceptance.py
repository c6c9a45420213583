"""The acceptance rule. Champion and challenger are compared on the same units, and any doubt keeps the champion."""

from dataclasses import dataclass

import numpy as np

from forecast_assets.core.config.chain import Thresholds
from forecast_assets.methods.base import Array
from forecast_assets.policies.chain.layers import Layer
from forecast_assets.stats.wilcoxon import wilcoxon_greater

_SMALLEST_ERROR = 1e-12
_ROUNDING = 1e-12  # a gain of exactly 5% meets a threshold of 5%


@dataclass(frozen=True)
class Verdict:
    """What a challenger showed. None is undefined, or not asked for."""

    failures: tuple[str, ...]
    units: int
    coverage: float
    gain: float | None = None
    wins: float | None = None
    variability: float | None = None
    p_value: float | None = None

    @property
    def accepted(self) -> bool:
        return not self.failures


def gains(champion: Array, challenger: Array) -> Array:
    return (champion - challenger) / np.maximum(np.abs(champion), _SMALLEST_ERROR)


def series_variability(layer: Layer, method: str) -> Array:
    """A hybrid's median per series; NaN for a series with no finite value."""
    ratios = layer.variability[method]
    medians = np.full(len(ratios), np.nan)
    defined = np.isfinite(ratios).any(axis=1)
    medians[defined] = np.nanmedian(ratios[defined], axis=1)
    return medians


def judge(champion: str, challenger: str, layer: Layer, thresholds: Thresholds) -> Verdict:
    forecast = np.isfinite(layer.errors[challenger])
    coverage = float(forecast.sum() / max(layer.units.sum(), 1))
    common = forecast & np.isfinite(layer.errors[champion])
    if not common.any():
        return Verdict(("it shares no scored unit with the champion",), 0, coverage)

    old, new = layer.errors[champion][common], layer.errors[challenger][common]
    gain = float(gains(old.mean(), new.mean()) if thresholds.pooled else np.median(gains(old, new)))
    wins = float((new < old).mean())
    shares = (
        ("coverage", coverage, thresholds.min_coverage),
        ("mean gain" if thresholds.pooled else "median gain", gain, thresholds.min_gain),
        ("share of wins", wins, thresholds.min_wins),
    )
    failures = [
        f"its {what} is {100 * share:.4g}%, below {100 * least:.4g}%"
        for what, share, least in shares
        if share < least - _ROUNDING
    ]

    variability = None
    if challenger in layer.variability:
        per_series = series_variability(layer, challenger)
        variability = float(np.nanmedian(per_series)) if np.isfinite(per_series).any() else None
        failures += _variability_failures(variability, thresholds.min_variability)

    p_value = None
    if thresholds.alpha is not None:
        p_value = wilcoxon_greater(old - new)
        failures += _wilcoxon_failures(p_value, int((old != new).sum()), thresholds.alpha)
    return Verdict(tuple(failures), len(old), coverage, gain, wins, variability, p_value)


def _variability_failures(variability: float | None, least: float | None) -> list[str]:
    if not least or (variability is not None and variability >= least):
        return []
    if variability is None:
        return ["its correction's variability is undefined on every series"]
    return [f"its correction varies {variability:.3g} times as much as the errors, below {least:g}"]


def _wilcoxon_failures(p_value: float, untied: int, alpha: float) -> list[str]:
    if p_value <= alpha:
        return []
    needed = int(np.ceil(-np.log2(alpha)))
    if untied < needed:
        return [f"the Wilcoxon test needs {needed} untied units at alpha {alpha:g}, and has {untied}"]
    return [f"its Wilcoxon p-value is {p_value:.3g}, above {alpha:g}"]
