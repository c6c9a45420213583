"""A total's band, from the errors of that total and of those like it. Bands are never added up."""

from collections.abc import Sequence

import numpy as np
import polars as pl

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


def band_offsets(
    config: ProductConfig,
    peers: Counts,
    trials: Sequence[Trial],
    histories: Sequence[Array],
    points: Sequence[Array],
    errors: Sequence[Array],
) -> tuple[Array, Array]:
    """How far below and above the last trial's forecasts the 80% band reaches. Arrays have a row per total."""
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
    return np.maximum(points[-1] - band[..., 0], 0), np.maximum(band[..., 1] - points[-1], 0)
