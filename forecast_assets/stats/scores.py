"""Scores of quantile forecasts, case by case; lower is better. An undefined score is NaN, never 0.

Truth comes first throughout. Quantiles are shaped (cases, levels), with the levels ascending.
"""

from collections.abc import Sequence

import numpy as np

from forecast_assets.core.tables import PIT_BINS
from forecast_assets.stats.arrays import Array

Levels = Sequence[float] | Array


def pinball(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """The loss of each quantile, (cases, levels).

    It equals scoringrules' quantile score.
    """
    return ((truth[:, None] < quantiles) - np.asarray(levels)) * (quantiles - truth[:, None])


def crps_weighted(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """2 Σ wᵢ pinballᵢ, where wᵢ spans the midpoints to the neighbouring levels, closed at 0 and 1."""
    return 2 * (pinball(truth, quantiles, levels) * np.diff(_midpoints(levels))).sum(axis=1)


def crps_ensemble(truth: Array, quantiles: Array) -> Array:
    """The CRPS with the quantiles as equally likely members. It rewards too narrow a spread: never rank on it."""
    # The quantile decomposition equals the energy form, without its (cases, members, members) array.
    members = quantiles.shape[1]
    return 2 * pinball(truth, np.sort(quantiles), (np.arange(members) + 0.5) / members).mean(axis=1)


def _midpoints(levels: Levels) -> Array:
    grid = np.asarray(levels, dtype=float)
    return np.concatenate(([0.0], (grid[:-1] + grid[1:]) / 2, [1.0]))


def pit_histogram(truth: Array, quantiles: Array, levels: Levels) -> Array:
    """Each case's mass over the PIT bins, (cases, bins); NaN for a case with anything missing.

    Quantiles only bracket the PIT, so the mass is spread evenly over the bracket, as in the non-randomised PIT of
    Czado, Gneiting and Held (2009). Between two quantiles the bracket is their levels. A value that quantiles share
    with the truth or with each other is an atom, such as zero rain, which reaches halfway to the next levels.
    """
    count = quantiles.shape[1]
    below = (quantiles < truth[:, None]).sum(axis=1)
    up_to = (quantiles <= truth[:, None]).sum(axis=1)
    tied = up_to > below
    repeats = np.zeros((truth.size, count + 3), dtype=bool)  # column i + 1: quantile i equals quantile i − 1
    repeats[:, 2:-2] = quantiles[:, 1:] == quantiles[:, :-1]
    cases = np.arange(truth.size)
    atom_below, atom_above = repeats[cases, below], repeats[cases, up_to + 2]

    grid, midpoints = np.concatenate(([0.0], levels, [1.0])), _midpoints(levels)
    # Between two atoms, each takes a third of the gap, so that the bracket keeps a width.
    share = np.where(atom_below & atom_above, 1 / 3, 1 / 2) * np.diff(grid)[below]
    low = np.where(tied, midpoints[below], grid[below] + atom_below * share)
    high = np.where(tied, midpoints[up_to], grid[up_to + 1] - atom_above * share)

    cumulative = np.clip((np.linspace(0, 1, PIT_BINS + 1) - low[:, None]) / (high - low)[:, None], 0, 1)
    mass = np.diff(cumulative, axis=1)
    mass[np.isnan(truth) | np.isnan(quantiles).any(axis=1)] = np.nan
    return mass
