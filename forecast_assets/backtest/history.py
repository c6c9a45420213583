"""The history that models see at an origin, and the cases that they forecast from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.backtest.records import Window
from forecast_assets.core.calendar import INSTANT, TICK, Calendar
from forecast_assets.core.identity import Hashes, fingerprint, mix
from forecast_assets.core.leads import bucket_of
from forecast_assets.methods.base import COMEBACK, Array, History, Method
from forecast_assets.methods.demand.profile import profile
from forecast_assets.methods.demand.rows import blocks, counted, known
from forecast_assets.methods.pooled.decomposition import driver_factors
from forecast_assets.panel.covariates.gaps import Filled
from forecast_assets.panel.covariates.given import Frame
from forecast_assets.panel.crossed import Crossed
from forecast_assets.panel.panel import VariablePanel
from forecast_assets.panel.shape.engine import Shape, decide
from forecast_assets.panel.shape.overrides import stated_by
from forecast_assets.panel.shape.table import SHAPES, shapes_table
from forecast_assets.panel.truth import Truth


def _on_local_clock(calendar: Calendar, periods: NDArray[np.int64]) -> NDArray[np.int64]:
    """Period numbers by the wall clock, on which a day always has the same number of periods."""
    if calendar.minutes is None or calendar.timezone == "UTC":
        return periods
    wall = calendar.local(calendar.start(pl.lit(pl.Series(periods))))
    return pl.select(wall.dt.epoch("us") // (calendar.length // TICK)).to_series().to_numpy()


def _local_starts(calendar: Calendar, clock: NDArray[np.int64]) -> NDArray[np.datetime64]:
    if calendar.minutes is not None:
        return (clock * (calendar.length // TICK)).astype("M8[us]")
    return pl.select(calendar.local(calendar.start(pl.lit(pl.Series(clock))))).to_series().to_numpy()


def _rows(values: Array, which: NDArray[np.bool_]) -> Array:
    """Each period stays contiguous."""
    return values if which.all() else values.T.compress(which, axis=1).T


@dataclass(frozen=True)
class Origin:
    """The series that are forecast from an origin."""

    truth: Truth
    time: datetime
    window: Window
    series: pl.Series
    history: History
    steps: NDArray[np.int64]  # for each period to forecast, its column in a model's output
    recorded: Array  # the history's values as they were known, whatever its shape
    shape: Shape | None
    lengths: Array | None  # of the periods ahead against the usual one, where they differ in their weeks
    plans: Mapping[str, Filled]  # the known covariates, with what is assumed of them
    reads_shapes: bool
    teacher: str = ""  # the name of the fold whose lessons its history has

    @classmethod
    def at(cls, panel: VariablePanel, time: datetime, window: Window, *, reads_shapes: bool) -> "Origin":
        """Unless it `reads_shapes`, only the overrides apply, and a series ends as soon as it lacks a day or period."""
        truth, config, calendar, end = panel.truth, panel.config, panel.truth.calendar, window.end
        first = min((truth.span(time) or (end, end))[0], end - 1)
        values = truth.grid(time, first, end)
        latest = 1 + (calendar.periods_a_day if calendar.minutes else 0)
        live = known(values if reads_shapes else values[:, -latest:]) > 0
        values, series = _rows(values, live), truth.series.filter(live)
        new = panel.covariates.new_items(time, end, series if reads_shapes else truth.known_series(time))
        if new.height:
            order = (series := pl.concat([series, new["series"]])).arg_sort()
            values = np.pad(values, ((0, new.height), (0, 0)), constant_values=np.nan)[order]
            series = series.gather(order)
        clock = _on_local_clock(calendar, np.arange(first, end + window.horizon))
        past, ahead = clock[: end - first], clock[end - first :]
        if (np.diff(past) != 1).any():
            by_clock = np.full((len(values), past.max() + 1 - past.min()), np.nan)
            by_clock[:, past - past.min()] = values
            values = by_clock
        following = int(past.max()) + 1
        steps = (ahead - following).clip(min=0)
        edges = _local_starts(calendar, np.arange(past.min(), following + steps.max() + 2))
        settings = calendar.seasons, calendar.frequency, config.quantiles, window.served, end - first
        is_sum = config.semantics(truth.variable) == "sum"
        lengths = calendar.relative_lengths(first, end + window.horizon) if is_sum else None
        even = values if lengths is None else values / lengths[: end - first]  # so periods compare per week
        columns = np.concatenate([past, following + steps]) - past.min()
        given = panel.covariates.at(Frame(time, series, values, first, end, columns, edges, new))
        history, shape = given.added_to(History(even, following, *settings, series.to_numpy(), edges[:-1])), None
        if reads_shapes or config.overrides or panel.covariates:
            stated = stated_by(config.overrides, series, edges)
            stated.detect[:] &= reads_shapes and is_sum
            shape = decide(even, edges[:-1], calendar, given.state(stated, even))
            given.explain(shape, even)
            if not (going := ~shape.ended).all():
                history, given.plans = history.rows(going), {key: each.rows(going) for key, each in given.plans.items()}
            values, series, shape = _rows(values, going), series.filter(going), shape.going_on()
            history = replace(history, values=shape.values, open=shape.open)
        lengths = None if lengths is None else lengths[end - first :]
        return cls(truth, time, window, series, history, steps, values, shape, lengths, given.plans, reads_shapes)

    def with_drivers(self, models: Sequence[Method]) -> "Origin":
        """With the covariates' pooled factors, if a model that needs them is run here."""
        history, rules = self.history, {each.applies for each in models if each.adjusted}
        if not (history.known or history.past) or not any(rule is None or rule(history).any() for rule in rules):
            return self
        return replace(self, history=replace(history, drivers=driver_factors(history, int(self.steps.max()) + 1)))

    @cached_property
    def seen(self) -> Hashes:
        """A hash of each series' history and covariates."""
        history, hashes = self.history, np.zeros(len(self.series), dtype=np.uint64)
        closed = () if history.open is None else (np.packbits(~history.open, axis=1).astype(np.float64),)
        covariates = (history.known, history.past, history.static, history.drivers)
        if any(covariates):
            hashes += np.uint64(int(fingerprint(*map(list, covariates), history.categories), 16))
        for grid in (history.values, *closed, *(each for group in covariates for each in group.values())):
            bits = np.atleast_2d(grid.T).T.view(np.uint64)
            places = mix(np.arange(1, bits.shape[1] + 1, dtype=np.uint64))
            for rows in blocks(*bits.shape):
                hashes[rows] = mix(hashes[rows]) + mix(bits[rows] ^ places).sum(axis=1)
        return mix(hashes)

    @property
    def factor(self) -> Array:
        """By case, what a forecast is multiplied by, for the closings, seasons and lengths that models did not see."""
        factor = (
            np.ones((len(self.series), len(self.steps))) if self.shape is None else self.shape.factor[:, self.steps]
        )
        return (factor if self.lengths is None else factor * self.lengths).ravel()

    def shapes(self) -> pl.DataFrame:
        if self.shape is None:
            return SHAPES.empty()
        table = shapes_table(self.shape, self.recorded, self.series, self.truth.calendar)
        return table.with_columns(variable=pl.lit(self.truth.variable))

    def cases(self) -> Crossed:
        """Every live series at every step, with what its history says about it."""
        horizon, config = self.window.horizon, self.truth.config
        steps = pl.select(
            valid_time=self.truth.calendar.start(pl.int_range(self.window.end, self.window.end + horizon)),
            lead=pl.int_range(1, horizon + 1, dtype=pl.Int32),
            lead_bucket=pl.Series([bucket_of(config, lead) for lead in range(1, horizon + 1)]),
        )
        series = profile(self.history, as_recorded=not self.reads_shapes).with_columns(series=self.series).rechunk()
        if self.shape is not None:
            series = series.with_columns(map(pl.Series, COMEBACK, self.shape.comeback.T))
        changed = np.full(len(self.series), self.lengths is not None)
        if (changed := changed if self.shape is None else changed | (counted(self.shape.states > 0) > 0)).any():
            # Errors are scaled by the sales as recorded, so that scores compare with anyone else's.
            recorded = replace(self.history, values=_rows(self.recorded, changed))
            scales = profile(recorded, as_recorded=True)["scale", "squared_scale"]
            series = series.with_columns(series[each.name].scatter(np.flatnonzero(changed), each) for each in scales)
        labels = {"variable": pl.lit(self.truth.variable), "issue_time": pl.lit(self.time, INSTANT)}
        return Crossed(series.with_columns(**labels), steps)
