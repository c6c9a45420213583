"""The history that models see at an origin, and the cases that they forecast from it."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.backtest.records import Window
from forecast_assets.core.calendar import INSTANT, TICK, Calendar
from forecast_assets.core.identity import Hashes, mix
from forecast_assets.core.leads import bucket_of
from forecast_assets.methods.base import History
from forecast_assets.methods.demand.profile import profile
from forecast_assets.panel.crossed import Crossed
from forecast_assets.panel.truth import Truth


def silence_allowed(calendar: Calendar) -> int:
    """How many of the last periods a series may lack before it counts as ended."""
    return 0 if calendar.minutes is None else timedelta(days=1) // calendar.length


def _on_local_clock(calendar: Calendar, periods: NDArray[np.int64]) -> NDArray[np.int64]:
    """Period numbers by the wall clock, on which a day always has the same number of periods."""
    if calendar.minutes is None or calendar.timezone == "UTC":
        return periods
    wall = calendar.local(calendar.start(pl.lit(pl.Series(periods))))
    return pl.select(wall.dt.epoch("us") // (calendar.length // TICK)).to_series().to_numpy()


@dataclass(frozen=True)
class Origin:
    """The series that are live at an origin."""

    truth: Truth
    time: datetime
    window: Window
    series: pl.Series
    history: History
    steps: NDArray[np.int64]  # for each period to forecast, its column in a model's output

    @classmethod
    def at(cls, truth: Truth, time: datetime, window: Window) -> "Origin":
        calendar, end = truth.calendar, window.end
        first = min((truth.span(time) or (end, end))[0], end - 1)
        values = truth.grid(time, first, end)
        live = np.isfinite(values[:, -1 - silence_allowed(calendar) :]).sum(axis=1) > 0
        values = values if live.all() else values.T.compress(live, axis=1).T
        clock = _on_local_clock(calendar, np.arange(first, end + window.horizon))
        past, ahead = clock[: end - first], clock[end - first :]
        if (np.diff(past) != 1).any():
            by_clock = np.full((len(values), past.max() + 1 - past.min()), np.nan)
            by_clock[:, past - past.min()] = values
            values = by_clock
        following = int(past.max()) + 1
        levels = truth.config.quantiles
        history = History(values, following, calendar.seasons, calendar.frequency, levels, window.served, end - first)
        return cls(truth, time, window, truth.series.filter(live), history, (ahead - following).clip(min=0))

    @cached_property
    def seen(self) -> Hashes:
        """A hash of each series' history."""
        hashes = np.zeros(len(self.series), dtype=np.uint64)
        for column in self.history.values.T:
            hashes = mix(hashes + np.uint64(1)) ^ np.ascontiguousarray(column).view(np.uint64)
        return mix(hashes)

    def cases(self) -> Crossed:
        """Every live series at every step, with what its history says about it."""
        horizon, config = self.window.horizon, self.truth.config
        steps = pl.select(
            valid_time=self.truth.calendar.start(pl.int_range(self.window.end, self.window.end + horizon)),
            lead=pl.int_range(1, horizon + 1, dtype=pl.Int32),
            lead_bucket=pl.Series([bucket_of(config, lead) for lead in range(1, horizon + 1)]),
        )
        series = profile(self.history).with_columns(series=self.series).rechunk()
        labels = {"variable": pl.lit(self.truth.variable), "issue_time": pl.lit(self.time, INSTANT)}
        return Crossed(series.with_columns(**labels), steps)
