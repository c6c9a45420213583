"""What safety stock is sized from: sales as the models learnt from them, without closings, stock-outs and one-offs."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl

from forecast_assets.backtest.history import Origin
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import lengths
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.panel.shape.seasons import BREAK
from forecast_assets.panel.shape.states import PeriodState, States
from forecast_assets.planning.orders.noise import Noise
from forecast_assets.planning.trials import Trial
from forecast_assets.policies.catalog import policy_of


def as_learnt(panel: VariablePanel, trials: Sequence[Trial], series: pl.Series) -> tuple[list[Noise], list[Trial]]:
    """The noise at each origin, and the trials without the sales that the last origin knows to be exceptional."""
    reads_shapes, noises = policy_of(panel.config).recipe.reads_shapes, []
    for trial in trials:
        origin = Origin.at(panel, trial.fold.origin, trial.fold.window, reads_shapes=reads_shapes)
        noise = Noise.of(_lined_up(origin.history.values, origin, series), panel.config.calendar)
        noises.append(noise.in_seasons(_lined_up(_seasons_seen(origin), origin, series)))
    if (shape := origin.shape) is None:
        return noises, list(trials)
    states, values = (_lined_up(each, origin, series) for each in (shape.states, shape.values))
    firsts = (values.shape[1] - (origin.window.end - each.fold.end) for each in trials)
    return noises, [_ordinary(each, states[:, at:], values[:, at:]) for each, at in zip(trials, firsts, strict=True)]


def _lined_up(values: Array | States, origin: Origin, series: pl.Series) -> Array:
    """The origin's rows in the order of `series`, and NaN for those that it lacks."""
    rows = series.replace_strict(origin.series, np.arange(len(values)), default=-1, return_dtype=pl.Int64)
    return np.concatenate([values, np.full((1, *values.shape[1:]), np.nan)])[rows.to_numpy()]


def _seasons_seen(origin: Origin) -> Array:
    """Of each item that sells in only a part of the year, and 0 for the others."""
    if origin.shape is None:
        return np.zeros(len(origin.series))
    years = np.ceil(lengths(origin.shape.values) / (timedelta(days=365) // origin.truth.calendar.length or 1))
    return np.asarray(years * ((origin.shape.states == PeriodState.OUT_OF_SEASON).mean(axis=1) > BREAK))


def _ordinary(trial: Trial, states: Array, values: Array) -> Trial:
    """With one-off orders as they count, and without ignored periods and closings that were not foreseen.

    The tables begin at the trial's origin.
    """
    known = min(values.shape[1], trial.truth.shape[1])
    truth, states = trial.truth.copy(), states[:, :known]
    truth[:, :known] = np.select(
        [states == PeriodState.ONE_OFF, states == PeriodState.CLOSED, states == PeriodState.IGNORED],
        [np.minimum(truth[:, :known], values[:, :known]), np.where(trial.point[:, :known] == 0, 0, np.nan), np.nan],
        truth[:, :known],
    )
    return replace(trial, truth=truth)
