"""A total's band, from the errors of that total and of those like it. Bands are never added up."""

from collections.abc import Sequence
from datetime import timedelta

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from forecast_assets.backtest.bands.demand import calibrated
from forecast_assets.backtest.records import ScoredFold
from forecast_assets.core.config import BAND, ProductConfig
from forecast_assets.methods.base import Array, History
from forecast_assets.methods.demand.catalog import BLEND
from forecast_assets.methods.demand.profile import profile
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.panel.crossed import Crossed
from forecast_assets.planning.trials import Trial

_LIKE = 10  # levels whose numbers of totals are within the same power of this learn together
_FEW_PEERS, _YEARS = 100, 6


def wandering(history: Array, year: int, horizon: int) -> Array:
    """(totals, steps): how uncertain the change in a year's mean over so many periods is.

    That is the spread of its earlier changes, and a doubt that their mean goes on, which fades with the years seen.
    """
    values, found = history[:, -_YEARS * year :], np.zeros((len(history), horizon))
    years = np.maximum(np.logical_or.accumulate(np.abs(history) > 0, axis=1).sum(axis=1) / year - 1, 1)
    values = np.where(np.logical_or.accumulate(np.abs(values) > 0, axis=1), values, np.nan)
    if values.shape[1] > year:
        means = sliding_window_view(values, year, axis=1).mean(axis=2)
        for step in range(1, min(horizon + 1, means.shape[1])):
            changes = np.ma.masked_invalid(means[:, step:] - means[:, :-step])
            found[:, step - 1] = np.sqrt((changes.var(axis=1) + changes.mean(axis=1) ** 2 / years).filled(0))
    return np.maximum.accumulate(found, axis=1)


def band_offsets(
    config: ProductConfig,
    peers: Counts,
    trials: Sequence[Trial],
    histories: Sequence[Array],
    points: Sequence[Array],
    errors: Sequence[Array],
    moves: Array,
) -> tuple[Array, Array]:
    """How far below and above the last trial's forecasts the 80% band reaches. Arrays have a row per total.

    `moves` are what reconciling adds at that trial. The further two forecasts were apart, the less either is certain.
    """
    calendar, folds = config.calendar, []
    for trial, values, point, error in zip(trials, histories, points, errors, strict=True):
        values = np.asfortranarray(np.where(np.logical_or.accumulate(np.abs(values) > 0, axis=1), values, np.nan))
        series = profile(History(values, trial.fold.end, calendar.seasons, calendar.frequency, BAND))
        layout = Crossed(series.with_row_index("series").cast({"series": pl.String}), pl.DataFrame())
        folds.append(ScoredFold(trial.fold, layout, {BLEND: point.ravel()}, truth=(point + error).ravel()))
    groups, band = np.floor(np.log(peers) / np.log(_LIKE)), np.empty((*points[-1].shape, 2))
    for group in np.unique(groups):
        masks = (np.repeat(groups == group, each.fold.horizon) for each in folds)
        *earlier, last = (each.rows(mask).with_truth(each.truth[mask]) for each, mask in zip(folds, masks, strict=True))
        band[groups == group] = calibrated(earlier, last, BLEND, BAND).reshape(-1, last.fold.horizon, 2)
    below, above = np.maximum(points[-1] - band[..., 0], 0), np.maximum(band[..., 1] - points[-1], 0)
    # A few totals in one backtest share one stretch of the business's growth, which says little of the next.
    few, year = peers < _FEW_PEERS, max(round(timedelta(days=365.25) / calendar.length), 1)
    drift = np.zeros(below.shape)
    drift[few] = wandering(histories[-1][few], year, below.shape[1])
    drift = ndtri(BAND[1]) * np.sqrt(drift**2 + (moves**2).mean(axis=1, keepdims=True))
    return np.hypot(below, drift * (below > 0)), np.hypot(above, drift * (above > 0))
