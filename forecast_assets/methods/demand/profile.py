"""What the history at an origin says of each series: its class, its age and the scales of its errors."""

import numpy as np
import polars as pl

from forecast_assets.methods.base import COMEBACK, Array, History, Mask
from forecast_assets.methods.demand.moments import mean_changes, sizes
from forecast_assets.methods.demand.rows import by_period, counted, known, lengths, ratio
from forecast_assets.methods.pooled.factors.shifts import settled, shifts
from forecast_assets.methods.pooled.factors.standing import has_standing_order

_ADI_LIMIT = 1.32
CV2_LIMIT = 0.49
CLASSES = ("smooth", "erratic", "intermittent", "lumpy")
SPARSE_CLASSES = CLASSES[2:]
_STEEP, _STEEP_PERIODS, _CLEARLY = 1.6, 6, 3.5
_OF_THE_LEVEL = ("noise", "level", "dispersion")
_RECENT = 24  # periods, or two seasons where that is more


def mature_length(season: int) -> int:
    """The age from which trends and seasons are estimated: two seasons, within reason."""
    return min(max(2 * season, 6), 24)


def is_sparse(history: History) -> Mask:
    """Whether the mean interval between non-zero periods is long. A series of zeros is sparse."""
    return sparse_rows(history.values)


def is_dense(history: History) -> Mask:
    return ~sparse_rows(history.values)


def is_steep(history: History) -> Mask:
    """Whether the latest periods lie far above or far below those of a season before, and steadily so."""
    season, values = history.seasons[0], history.values
    if values.shape[1] < season + _STEEP_PERIODS:
        return np.zeros(len(values), bool)
    latest = values[:, -_STEEP_PERIODS - season :]
    logs = np.log(np.where(latest > 0, latest, np.nan))
    changes = logs[:, season:] - logs[:, :-season]
    noise = np.abs(np.diff(changes)).mean(axis=1)
    return np.asarray(np.abs(changes.mean(axis=1)) > np.maximum(np.log(_STEEP), _CLEARLY * noise))


def sparse_rows(values: Array) -> Mask:
    present = known(values)
    return present >= _ADI_LIMIT * (present - counted(values == 0))


def profile(history: History, *, as_recorded: bool = False) -> pl.DataFrame:
    """A row per series. An undefined number is NaN.

    `scale` and `squared_scale` divide MASE and RMSSE. The rest shapes bands: `noise` is the recent error of the better
    naive forecast, `level` the recent mean of a series that is seldom negative, `dispersion` the variance over the
    mean, and `count_unit` the size of one count. Unless it is taken `as_recorded`, the first three are of the history
    without a clear shift in its level, and `settled` counts the periods since forecasts could know of that shift.
    The chances of a comeback are NaN, since only a shape tells of a silence.
    """
    season = history.seasons[0]
    lag = season if (history.panel_length or history.values.shape[1]) >= 2 * season else 1
    found = pl.concat(_profile(block, lag) for block in by_period(history.values))
    found = found.with_columns(pl.lit(np.nan).alias(name) for name in COMEBACK)
    if as_recorded:
        return found.with_columns(settled=np.nan, has_standing_order=False)
    return _without_shifts(found, history, lag).with_columns(has_standing_order=has_standing_order(history))


def _without_shifts(found: pl.DataFrame, history: History, lag: int) -> pl.DataFrame:
    dense, since = np.flatnonzero(~found["demand_class"].is_in(SPARSE_CLASSES)), np.full(found.height, np.nan)
    factor = shifts(history.values[dense], history)
    since[dense] = settled(factor, history)
    if (shifted := ~np.isnan(since)).any():
        even = _profile(np.asfortranarray(history.values[shifted] / factor[shifted[dense]]), lag)
        found = found.with_columns(found[name].scatter(np.flatnonzero(shifted), even[name]) for name in _OF_THE_LEVEL)
    return found.with_columns(settled=since)


def _profile(values: Array, lag: int) -> pl.DataFrame:
    periods, window = values.T, max(_RECENT, 2 * lag)
    (mean, variance), (mean_demand, demand_variance) = sizes(periods, True), sizes(periods, False)
    varied = demand_variance >= CV2_LIMIT * mean_demand**2
    absolute, squared = zip(mean_changes(periods, lag), mean_changes(periods, 1), strict=True)
    scale = _first_positive(*absolute)
    recent = (_first_positive(mean_changes(periods[-window - step :], step)[0]) for step in (lag, 1))
    latest = sizes(periods[-window:], True)[0]
    fractional = (values > np.floor(values)).any(axis=1)
    return pl.DataFrame(
        {
            "demand_class": pl.Series(CLASSES).gather(2 * sparse_rows(values) + varied),
            "length": lengths(values).astype(np.int32),
            "scale": scale,
            "squared_scale": _first_positive(*squared),
            "noise": _first_positive(np.fmin(*recent), scale),
            "level": np.where((values < 0).sum(axis=1) > known(values) / 10, np.nan, _first_positive(latest, mean)),
            "dispersion": ratio(variance, mean),
            "count_unit": np.where(fractional, mean_demand / 4, 1.0),
        }
    )


def _first_positive(*choices: Array) -> Array:
    return np.select([choice > 0 for choice in choices], choices, np.nan)
