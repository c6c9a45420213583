"""Demand as a level times the factors that repeat or are planned: short cycles, the year, covariates and a launch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History, Mask
from forecast_assets.methods.demand.baseline import uplifts
from forecast_assets.methods.demand.profile import is_dense
from forecast_assets.methods.demand.rows import Counts, lengths
from forecast_assets.methods.pooled.factors.cycles import cycle, phases
from forecast_assets.methods.pooled.factors.drift import drift
from forecast_assets.methods.pooled.factors.drivers import Drivers
from forecast_assets.methods.pooled.factors.launches import launch_factors, launch_orders
from forecast_assets.methods.pooled.factors.rhythm import rhythm
from forecast_assets.methods.pooled.factors.standing import on_top, standing_orders
from forecast_assets.methods.pooled.factors.trend import trend
from forecast_assets.methods.pooled.factors.yearly import year_of, yearly
from forecast_assets.methods.pooled.loops import local_means
from forecast_assets.methods.pooled.pool import Pool
from forecast_assets.methods.pooled.shrinkage import share

_SAMPLE_CELLS = 400_000
_BLOCK_CELLS = 60_000  # so that the tables of a block stay in the processor's cache
_FEWEST_PERIODS = 120  # that are read, however short a year is
_SIGNED = 0.25  # the share of a series' size that lies below zero, from which it is lifted above it
_LEAST_EXPOSURE = 1e-3
_BETWEEN_ORDERS = 0.1  # a factor


@dataclass(frozen=True)
class Decomposition:
    """Some series' latest periods. Tables of factors go on through the horizon."""

    rows: Counts  # their places in the panel
    history: History
    demand: Array  # 0 where it is unknown, and in each series' own unit
    present: Mask
    unit: Array  # (series, 1): a value is `floor + unit * demand`
    floor: Array
    age: Counts  # the periods since each series began
    launched: Mask  # whether it began after the panel did
    cycles: Array  # with standing orders, the rhythm of the weeks and the trend
    launch: Array
    year: Array
    drivers: Mapping[str, Array]  # the factor of each covariate that matters: 1 at its usual value
    covariates: Mapping[str, Array]  # how far each of those lies from that value

    @cached_property
    def factor(self) -> Array:
        return reduce(np.multiply, self.drivers.values(), self.cycles * self.launch * self.year)

    @cached_property
    def exposure(self) -> Array:
        return np.where(self.present, np.maximum(self.factor[:, : self.demand.shape[1]], _LEAST_EXPOSURE), 0.0)

    @property
    def planned(self) -> list[str]:
        return [name for name in self.drivers if name in self.history.known]

    def log_effects(self) -> dict[str, Array]:
        """Of the known covariates, over the horizon."""
        return {name: np.log(self.drivers[name][:, self.demand.shape[1] :]) for name in self.planned}

    def forecast(self, demand: Array, log_effects: Mapping[str, Array]) -> Forecast:
        """In the series' units."""
        return Forecast(self.floor + self.unit * demand, effects=uplifts(self.unit * demand, log_effects))


def stacked(parts: Iterable[tuple[Counts, Forecast]]) -> Forecast:
    """The forecasts of some rows each, in the panel's order."""
    rows, forecasts = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(rows))
    effects = {name: np.vstack([each.effects[name] for each in forecasts])[order] for name in forecasts[0].effects}
    return Forecast(np.vstack([each.point for each in forecasts])[order], effects=effects)


def decomposed(history: History, horizon: int) -> list[Decomposition]:
    """Every series, in blocks. The first is a sample of bounded size, from which the shared patterns are learnt."""
    if (key := (Decomposition, horizon)) not in history.derived:
        history.derived[key] = _blocks(history, horizon)
    return list(history.derived[key])


def _blocks(history: History, horizon: int) -> list[Decomposition]:
    pool, (series, periods) = Pool(), history.values.shape
    read = min(
        periods, max(_FEWEST_PERIODS, 3 * year_of(history) + 30, 12 * history.seasons[-1] * (not year_of(history)))
    )
    latest, age = _latest(history, read, horizon), lengths(history.values)
    launched = age < periods - (history.seasons[0] if phases(latest, horizon) else 0)

    shuffled, size = np.random.default_rng(0).permutation(series), max(1, _BLOCK_CELLS // (read + horizon))
    sample, rest = (np.sort(each) for each in np.split(shuffled, [max(1, _SAMPLE_CELLS // read)]))
    blocks = [sample, *(rest[start : start + size] for start in range(0, len(rest), size))]
    return [_decomposition(rows, latest.rows(rows), age[rows], launched[rows], horizon, pool) for rows in blocks]


def driver_factors(history: History, horizon: int) -> dict[str, Array]:
    """What each covariate that matters multiplies demand by, in every period through the horizon."""
    found: dict[str, Array] = defaultdict(lambda: np.ones((len(history.values), history.values.shape[1] + horizon)))
    for part in _blocks(history, horizon):
        for name, factor in part.drivers.items():
            found[name][part.rows, -factor.shape[1] :] = np.where(part.floor < 0, 1.0, factor)
    return dict(found)


def _latest(history: History, periods: int, horizon: int) -> History:
    start, end = history.values.shape[1] - periods, history.values.shape[1] + horizon
    return replace(
        history,
        values=history.values[:, start:],
        times=None if history.times is None else history.times[start:end],
        open=None if history.open is None else history.open[:, start:end],
        known={name: values[:, start:end] for name, values in history.known.items()},
        past={name: values[:, start:] for name, values in history.past.items()},
    )


def _decomposition(
    rows: Counts, history: History, age: Counts, launched: Mask, horizon: int, pool: Pool
) -> Decomposition:
    values, periods = np.ascontiguousarray(history.values, dtype=np.float64), history.values.shape[1]
    present = ~np.isnan(values)
    values = np.where(present, values, 0.0)
    signed = -np.minimum(values, 0).sum(axis=1) > _SIGNED * np.abs(values).sum(axis=1)
    floor = np.where(signed, 2 * values.min(axis=1), 0.0)[:, None]
    values = np.maximum(values - floor, 0) * present
    unit = (values.sum(axis=1) / np.maximum(present.sum(axis=1), 1))[:, None]
    demand = values / np.where(unit > 0, unit, 1.0)
    unit[age == 0] = 1

    year, places = year_of(history), phases(history, horizon)
    span = max(year // 2, 12) if not places else history.seasons[-1] if not year else 4 * history.seasons[0]
    drivers = Drivers(history, horizon, span, pool.part("drivers"))

    def exposed(*factors: Array) -> Array:
        return reduce(np.multiply, (each[:, :periods] for each in factors)) * present

    def cycles_beside(others: Array, pool: Pool, due: Mask) -> Array:
        cycles = np.ones(others.shape)
        for name, phase in places.items():
            exposure = np.where(due, exposed(cycles, others), 0.0)
            expected = local_means(share(demand, exposure), exposure, span) * exposure
            cycles = cycles * cycle(np.where(due, demand, 0.0), expected, phase, pool.part(name))
        return cycles

    # Covariates go with the calendar, as a promotion does with weekdays, so each is measured beside the other.
    driven = np.ones((len(demand), periods + horizon))
    if drivers.candidates:
        alone = cycles_beside(driven, pool.part("alone"), present)
        driven = drivers.fit(demand, exposed(alone), places, last=not 0 < year < periods)
    orders, outdated = standing_orders(demand, exposed(driven), history, horizon)
    present &= ~outdated
    demand[outdated] = 0
    due = orders[:, :periods] > _BETWEEN_ORDERS  # a weekday or date on which no order fell is not a weak one
    cycles = orders * cycles_beside(driven * orders, pool.part("driven"), due)
    if history.frequency == "day":
        weeks = rhythm(demand, exposed(cycles, driven), horizon, pool.part("rhythm"))
        if weeks is not None:
            cycles = orders * weeks * cycles_beside(driven * orders * weeks, pool.part("in rhythm"), due)
    dense, season = is_dense(history), np.ones(driven.shape)
    if 0 < year < periods:
        rough = trend(demand, exposed(cycles, driven), dense, horizon, pool.part("rough"), lifelong=True)
        season = yearly(demand, exposed(cycles, driven, rough), history, horizon, pool.part("year"))
        if drivers.candidates:
            driven = drivers.fit(demand, exposed(cycles, season), places, last=True)
    if (orders != 1).any():
        cycles = cycles * on_top(demand, exposed(cycles, season, driven), orders, share(cycles * season, orders, 1.0))
    exposure = exposed(cycles, season, driven)
    cycles = cycles * trend(demand, exposure, dense, horizon, pool.part("trend"), lifelong=periods <= year)
    cycles *= drift(demand, exposure, ~dense, year, horizon, pool.part("drift"))

    rate = np.where(present, share(demand, exposed(cycles, season, driven)), np.nan)
    launch = launch_factors(rate, np.where(launched, periods - age, -1), horizon, pool.part("launch"))
    present &= ~launch_orders(rate / launch[:, :periods], periods - age)
    factors = cycles, launch, season, drivers.factors, drivers.values
    return Decomposition(rows, history, demand * present, present, unit, floor, age, launched, *factors)
