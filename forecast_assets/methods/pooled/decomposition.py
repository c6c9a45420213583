"""Demand as a level times the factors that repeat or are planned: short cycles, the year, covariates and a launch."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from forecast_assets.methods.base import Array, Forecast, History, Lessons, Mask
from forecast_assets.methods.demand.baseline import uplifts
from forecast_assets.methods.demand.profile import is_dense
from forecast_assets.methods.demand.rows import Counts, lengths
from forecast_assets.methods.pooled.factors.cycles import cycle, phases
from forecast_assets.methods.pooled.factors.drift import drift
from forecast_assets.methods.pooled.factors.drivers import Drivers, Slopes, Term
from forecast_assets.methods.pooled.factors.launches import launch_factors, launch_orders
from forecast_assets.methods.pooled.factors.rhythm import rhythm
from forecast_assets.methods.pooled.factors.shifts import shifts
from forecast_assets.methods.pooled.factors.standing import base_shifts, on_top, standing_orders
from forecast_assets.methods.pooled.factors.trend import trend
from forecast_assets.methods.pooled.factors.yearly import year_of, yearly
from forecast_assets.methods.pooled.lessons import recalled, taught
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
    terms: Sequence[Term]  # of the regression behind `drivers`
    slopes: Array  # (series, terms)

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
    slopes = Slopes.recalled(lessons, history) if (lessons := recalled(history, "slopes")) else None
    return [
        _decomposition(rows, _Block(latest.rows(rows), horizon, pool), age[rows], launched[rows], slopes)
        for rows in blocks
    ]


def lessons_of(history: History, horizon: int, **more: Lessons) -> Lessons:
    """What the covariates do to each series, and some `more` parts."""
    parts = decomposed(history, horizon)
    ids = np.concatenate([np.asarray(part.history.ids, np.str_) for part in parts])
    order = np.argsort(ids)
    slopes = Slopes(parts[0].terms, ids[order], np.vstack([part.slopes for part in parts])[order])
    return taught(history, {"slopes": slopes.lessons(history), **more})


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


class _Block:
    """Some series' demand in their own units, while one factor after another is measured beside those found so far."""

    def __init__(self, history: History, horizon: int, pool: Pool) -> None:
        values = np.ascontiguousarray(history.values, dtype=np.float64)
        self.history, self.horizon, self.pool, self.periods = history, horizon, pool, values.shape[1]
        self.present = ~np.isnan(values)
        values = np.where(self.present, values, 0.0)
        signed = -np.minimum(values, 0).sum(axis=1) > _SIGNED * np.abs(values).sum(axis=1)
        self.floor = np.where(signed, 2 * values.min(axis=1), 0.0)[:, None]
        values = np.maximum(values - self.floor, 0) * self.present
        self.unit = (values.sum(axis=1) / np.maximum(self.present.sum(axis=1), 1))[:, None]
        self.demand = values / np.where(self.unit > 0, self.unit, 1.0)
        self.year, self.places, self.dense = year_of(history), phases(history, horizon), is_dense(history)
        self.has_other_years = 0 < self.year < self.periods
        self.span = _span_of_a_level(history, bool(self.places))

    def ones(self) -> Array:
        return np.ones((len(self.demand), self.periods + self.horizon))

    def exposed(self, *factors: Array) -> Array:
        return reduce(np.multiply, (each[:, : self.periods] for each in factors)) * self.present

    def cycles_beside(self, others: Array, part: str, due: Mask) -> Array:
        cycles, pool = self.ones(), self.pool.part(part)
        for name, phase in self.places.items():
            exposure = np.where(due, self.exposed(cycles, others), 0.0)
            expected = local_means(share(self.demand, exposure), exposure, self.span) * exposure
            cycles = cycles * cycle(np.where(due, self.demand, 0.0), expected, phase, pool.part(name))
        return cycles

    def trend_beside(self, exposure: Array, part: str, *, lifelong: bool) -> Array:
        return trend(self.demand, exposure, self.dense, self.horizon, self.pool.part(part), lifelong=lifelong)

    def restate(self, exposure: Array) -> None:
        """Brings the demand from before a clear shift to the level after it."""
        factor = shifts(share(self.demand[self.dense], exposure[self.dense], np.nan), self.history)
        shifted = (factor != 1).any(axis=1)
        rows = np.flatnonzero(self.dense)[shifted]
        self._replace(rows, self.demand[rows] / factor[shifted])

    def restate_base(self, exposure: Array) -> bool:
        """The same for a shift in the sales between standing orders. Whether any series had one."""
        added = base_shifts(self.demand, exposure, self.history)
        rows = np.flatnonzero(added.any(axis=1))
        self._replace(rows, np.maximum(self.demand[rows] + added[rows], 0))
        return len(rows) > 0

    def _replace(self, rows: Counts, even: Array) -> None:
        mean = even.sum(axis=1, keepdims=True) / self.present[rows].sum(axis=1, keepdims=True)
        self.demand[rows], self.unit[rows] = even / mean, self.unit[rows] * mean

    def leave_out(self, cells: Mask) -> None:
        self.present &= ~cells
        self.demand[cells] = 0


def _span_of_a_level(history: History, has_cycles: bool) -> int:
    year = year_of(history)
    if not has_cycles:
        return max(year // 2, 12)
    return 4 * history.seasons[0] if year else history.seasons[-1]


def _decomposition(rows: Counts, block: _Block, age: Counts, launched: Mask, slopes: Slopes | None) -> Decomposition:
    """With the `slopes` of an earlier origin, the covariates are not fitted."""
    drivers = Drivers(block.history, block.horizon, block.span, block.pool.part("drivers"))
    fits_drivers = slopes is None and bool(drivers.candidates)
    # Covariates go with the calendar, as a promotion does with weekdays, so each is measured beside the other.
    driven, alone = block.ones() if slopes is None else drivers.take(slopes), None
    if fits_drivers:
        alone = block.cycles_beside(driven, "alone", block.present)
        driven = drivers.fit(block.demand, block.exposed(alone), block.places, last=not block.has_other_years)
    orders, cycles = _orders_and_cycles(block, driven, None if drivers.factors else alone)
    block.restate(block.exposed(cycles, driven))
    season = _season(block, cycles, driven)
    if fits_drivers and block.has_other_years:
        driven = drivers.fit(block.demand, block.exposed(cycles, season), block.places, last=True)
    cycles = _with_trend(block, orders, cycles, season, driven)
    launch = _launch(block, block.exposed(cycles, season, driven), age, launched)
    unit = np.where(age[:, None] == 0, 1.0, block.unit)
    factors = cycles, launch, season, drivers.factors, drivers.values, drivers.terms, drivers.slopes
    return Decomposition(rows, block.history, block.demand, block.present, unit, block.floor, age, launched, *factors)


def _orders_and_cycles(block: _Block, driven: Array, alone: Array | None) -> tuple[Array, Array]:
    """The standing orders, and the cycles with those and the rhythm of the weeks in them.

    `alone` are the cycles as fitted beside nothing, if no covariate counts. With no standing order either, they stand.
    """
    is_restated = block.restate_base(block.exposed(driven))
    orders, outdated = standing_orders(block.demand, block.exposed(driven), block.history, block.horizon)
    block.leave_out(outdated)
    due = orders[:, : block.periods] > _BETWEEN_ORDERS  # a weekday or date on which no order fell is not a weak one
    is_plain = alone is not None and (orders == 1).all() and not outdated.any() and not is_restated
    part = block.pool.learnt("cycles", lambda: "alone" if is_plain else "driven")
    if alone is not None and is_plain and part == "alone":
        cycles = alone
    else:
        cycles = orders * block.cycles_beside(driven * orders, part, due)
    if block.history.frequency == "day":
        weeks = rhythm(block.demand, block.exposed(cycles, driven), block.horizon, block.pool.part("rhythm"))
        if weeks is not None:
            cycles = orders * weeks * block.cycles_beside(driven * orders * weeks, "in rhythm", due)
    return orders, cycles


def _season(block: _Block, cycles: Array, driven: Array) -> Array:
    if not block.has_other_years:
        return block.ones()
    rough = block.trend_beside(block.exposed(cycles, driven), "rough", lifelong=True)
    exposure = block.exposed(cycles, driven, rough)
    return yearly(block.demand, exposure, block.history, block.horizon, block.pool.part("year"))


def _with_trend(block: _Block, orders: Array, cycles: Array, season: Array, driven: Array) -> Array:
    """The cycles with what comes on top of standing orders, the trend, and the drift of the sparse series."""
    if (orders != 1).any():
        usual = share(cycles * season, orders, 1.0)
        cycles = cycles * on_top(block.demand, block.exposed(cycles, season, driven), orders, usual)
    exposure = block.exposed(cycles, season, driven)
    cycles = cycles * block.trend_beside(exposure, "trend", lifelong=block.periods <= block.year)
    cycles *= drift(block.demand, exposure, ~block.dense, block.year, block.horizon, block.pool.part("drift"))
    return cycles


def _launch(block: _Block, exposure: Array, age: Counts, launched: Mask) -> Array:
    """The factors of a new series' first periods. The order that fills the shelves is left out of its demand."""
    rate, starts = np.where(block.present, share(block.demand, exposure), np.nan), block.periods - age
    launch = launch_factors(rate, np.where(launched, starts, -1), block.horizon, block.pool.part("launch"))
    block.leave_out(launch_orders(rate / launch[:, : block.periods], starts))
    return launch
