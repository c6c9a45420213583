"""The engine's seasonal stage: which series are dormant for a part of the year, and what they sell in the rest."""

from dataclasses import dataclass

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, counted, zero_filled
from forecast_assets.panel.shape.orders import one_offs
from forecast_assets.panel.shape.seasons import Year
from forecast_assets.panel.shape.states import PeriodState, States


@dataclass(frozen=True)
class Seasonal:
    """The seasonal series of a block. Each table has a row for each of `rows`."""

    year: Year
    rows: Counts
    off: Mask  # by phase
    sales: Array  # NaN in one-off orders, and where the series was not live
    orders: Array  # what counts of each one-off order, and 0 elsewhere
    promoted: Mask

    @property
    def lengths(self) -> Counts:
        """Of each one's season, in periods."""
        return np.maximum(counted(~self.off) * self.year.length // self.year.phases, 1)

    def levelled(self, without: Mask | bool = False) -> tuple[Array, Array]:
        """The sales divided by the season's profile, and the profile of the periods ahead."""
        return self.year.levelled(np.where(without, np.nan, self.sales), self.off, self.promoted)


def mark_seasons(year: Year, recorded: Array, states: States, detect: Mask, planned: list[Array]) -> Seasonal:
    """Marks the periods that are out of season in `states`. `planned` are the known covariates of the past periods."""
    width = recorded.shape[1]
    is_live = states == PeriodState.LIVE
    off = year.off_season(np.where(is_live[:, :width], zero_filled(recorded), np.nan))
    rows = np.flatnonzero(off.any(axis=1) & detect[:, PeriodState.OUT_OF_SEASON])
    dormant = off[rows][:, year.phase] & is_live[rows]
    states[rows] = np.where(dormant, PeriodState.OUT_OF_SEASON, states[rows])
    sales = np.where(is_live[rows, :width], recorded[rows], np.nan)
    # A bulk order would pass for the season's peak, so it is found before the profile.
    orders = one_offs(np.where(dormant[:, :width], np.nan, sales), year.length)[0]
    orders *= detect[rows][:, [PeriodState.ONE_OFF]]
    sales[orders > 0] = np.nan
    return Seasonal(year, rows, off[rows], sales, orders, _unusual([each[rows] for each in planned], sales.shape))


def _unusual(covariates: list[Array], shape: tuple[int, ...]) -> Mask:
    """Where a covariate that mostly has one value, such as a promotion or a regular price, has another."""
    found = np.zeros(shape, bool)
    for values in covariates:
        differs = values != np.quantile(values, 0.5, axis=1, method="lower", keepdims=True)
        found |= differs & (differs.mean(axis=1, keepdims=True) <= 0.5)
    return found
