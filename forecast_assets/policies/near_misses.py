"""Where a method has a lower backtest error than the blend and is not selected: its figures under the blend's rule."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from forecast_assets.backtest.grid import Grid
from forecast_assets.core.tables import KEY, METHOD, Table
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.catalog import BLEND
from forecast_assets.methods.demand.rows import Counts, ratio
from forecast_assets.scoring.demand_scores import Scores
from forecast_assets.scoring.demand_sums import squared_errors

NEAR_MISSES = Table(
    "near_misses",
    "For each series that stays with the blend, the method with the lowest backtest MASE if that is below the blend's.",
    {
        **KEY,
        **METHOD,
        "mase": (pl.Float64, "Its backtest MASE."),
        "blend_mase": (pl.Float64, "The blend's."),
        "backtests": (pl.Int32, "The backtests that the series has had."),
        "entered": (pl.Int32, "Those in which the method forecast every period that has truth."),
        "won": (pl.Int32, "Those in which its squared error was below the blend's."),
        "gain": (pl.Float64, "The median share of the blend's squared error that it saved in them."),
        "gain_needed": (pl.Float64, "The share at which it would be selected."),
        "bias": (pl.Float64, "Its total forecast over the total truth, minus 1."),
        "periods_sold": (pl.Int32, "The backtested periods that had a sale."),
        "periods_ahead": (pl.Int32, "How many of the periods to be served it forecasts."),
        "all_zero": (pl.Boolean, "Whether it forecasts zero for all of them."),
    },
)


def _losses(grids: Sequence[Grid], method: str, rows: Counts) -> Array:
    return np.array([squared_errors(grid.truth[rows], grid.point(method)[rows]) for grid in grids]).T


def periods_sold(grids: Sequence[Grid], rows: Counts) -> Counts:
    """Folds overlap, and a period counts once."""
    sold = np.hstack([np.abs(grid.truth[rows]) > 0 for grid in grids])
    periods = np.concatenate([grid.fold.fold.end + np.arange(grid.shape[1]) for grid in grids])
    return np.asarray(np.sum([sold[:, periods == period].any(axis=1) for period in np.unique(periods)], axis=0))


def near_misses(
    picks: pl.DataFrame, grids: Sequence[Grid], target: Grid, scores: Mapping[str, Scores], bars: Mapping[str, float]
) -> pl.DataFrame:
    """`bars` has each rival of the blend with the gain that it needs."""
    names = [BLEND, *bars]
    best = np.nan_to_num([scores[name].mase for name in names], nan=np.inf).argmin(axis=0)
    stays = (picks["method"] == BLEND).to_numpy() & ~np.isnan(scores[BLEND].mase)

    def parts() -> Iterator[pl.DataFrame]:
        for place in np.unique(best[stays & (best > 0)]):
            name, rows = names[place], np.flatnonzero(stays & (best == place))
            own, blend, ahead = _losses(grids, name, rows), _losses(grids, BLEND, rows), target.point(name)[rows]
            yield picks.select(*KEY)[rows].with_columns(
                method=pl.lit(name),
                mase=scores[name].mase[rows],
                blend_mase=scores[BLEND].mase[rows],
                backtests=np.isfinite(blend).sum(axis=1),
                entered=np.isfinite(own + blend).sum(axis=1),
                won=(own < blend).sum(axis=1),
                gain=pl.Series(1 - ratio(own, blend)).arr.to_list().list.eval(pl.element().drop_nans()).list.median(),
                gain_needed=bars[name],
                bias=ratio(scores[name].error, scores[name].truth)[rows],
                periods_sold=periods_sold(grids, rows),
                periods_ahead=np.isfinite(ahead).sum(axis=1),
                all_zero=(ahead == 0).all(axis=1),
            )

    return NEAR_MISSES.concat(parts()).fill_nan(None).sort("series")
