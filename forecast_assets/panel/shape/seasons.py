"""Items that sell in one part of the year: when they are dormant, and how their sales are spread over the season.

Few models find a season in two short bursts. So they are given the sales divided by that profile, and their forecast
is multiplied by it.
"""

from dataclasses import dataclass
from datetime import timedelta
from math import lgamma, log

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.compiled import INTEGER, PLACES, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, ratio

_DAYS_A_YEAR = 365.25
_CHANCE = 2e-3
_CHANCE_IF_CLEAN = 0.15  # large, even sales in every period of the season: as much as two years of months can show
_TRICKLE = 0.03  # of the typical unit's sale; anything less is no sale
_MOST_TRICKLE = 0.05  # of all sales
_LARGE = 10.0
BREAK = 1 / 8  # of the year
_LIFTED = 1.25  # times the other years' sales
_THIN = 0.25  # of the season's mean; dividing by less would magnify noise
_FEWEST_PAIRS = 3  # of sales a year apart
_LEAST_RATE, _MOST_RATE = log(1.2), log(2)  # from season to season: to count, and to go on
_ERRORS = 4.0  # standard errors of that rate
_DOUBT = 3  # steps from season to season, after which half of the rate goes on


@dataclass(frozen=True)
class Year:
    phase: Counts  # of each period
    phases: int
    length: int  # in periods

    @classmethod
    def of(cls, times: NDArray[np.datetime64], calendar: Calendar, origin: int) -> "Year":
        """No whole number of weeks makes a year, so each goes with the nearest by date after the `origin`."""
        days, length = times.astype("M8[D]"), calendar.length.days
        if calendar.length <= timedelta(days=1):
            day = (days - times.astype("M8[Y]")).astype(np.int64)
            return cls(np.minimum(day, 364), 365, timedelta(days=365) // calendar.length)
        phases = calendar.seasons[0]
        if calendar.length > timedelta(days=14):
            return cls(np.arange(len(times)) % phases, phases, phases)
        day = ((days - days[origin]).astype(np.int64) + length // 2) % _DAYS_A_YEAR
        return cls(np.minimum(day // length, phases - 1).astype(np.int64), phases, phases)

    def off_season(self, values: Array) -> Mask:
        """(series, phases), from values that are NaN only where a series could not sell."""
        return _off_season(values, self.phase, self.phases, self.length)

    def levelled(self, values: Array, off: Mask, promoted: Mask) -> tuple[Array, Array]:
        """The values divided by the profile, NaN where they show no level, and the profile of the periods ahead.

        What a promotion lifted is left out of the profile, so that the models can still see it.
        """
        width, is_plain = values.shape[1], ~promoted & (values > 0)
        plain = ratio(self._by_phase(np.where(is_plain, values, 0)), self._by_phase(is_plain))[:, self.phase[:width]]
        ordinary = np.where(promoted & (values > _LIFTED * plain), np.nan, values)
        growth = self._growth(ordinary, off)
        profile, telling = self._profile(ordinary / growth[:, :width], off)
        profile *= growth
        return values / np.where(telling, profile[:, :width], np.nan), profile[:, width:]

    def _growth(self, values: Array, off: Mask) -> Array:
        """Each period's season over the latest one, if every season has clearly grown or fallen at about one rate.

        Models would take such steps for noise and go back towards the older seasons. A part of the rate goes on.
        """
        growth, width = np.ones((len(values), len(self.phase))), values.shape[1]
        for row in np.flatnonzero(off.mean(axis=1) > BREAK):
            sales, is_off = values[row], off[row, self.phase[:width]]
            sold = (sales > 0) & ~is_off
            again = self.length + np.flatnonzero(sold[self.length :] & sold[: -self.length])
            if len(again) < _FEWEST_PAIRS:
                continue
            season = (np.arange(len(self.phase)) - is_off.argmax()) // self.length
            now, before = sales[again], sales[again - self.length]
            seasons = np.unique(season[again], return_inverse=True)[1]
            steps = np.log(np.bincount(seasons, now) / np.bincount(seasons, before))
            rate = log(now.sum() / before.sum())
            error = np.linalg.norm(now / now.sum() - before / before.sum())
            if abs(rate) > max(_LEAST_RATE, _ERRORS * error) and (np.abs(steps - rate) < abs(rate) / 2).all():
                since = season - season[:width][sold][-1]
                goes_on = len(steps) / (len(steps) + _DOUBT) * min(rate, _MOST_RATE)
                growth[row] = np.exp(np.where(since > 0, goes_on, rate * since))
        return growth

    def _profile(self, values: Array, off: Mask) -> tuple[Array, Mask]:
        """Each period's usual sales over the season's mean, and the past periods that show the series' level."""
        columns = np.arange(values.shape[1])
        phase, sold = self.phase[columns], values > 0
        previous = np.maximum.accumulate(np.where(sold, columns, -1), axis=1)
        following = np.minimum.accumulate(np.where(sold, columns, len(columns))[:, ::-1], axis=1)[:, ::-1]
        known = ~np.isnan(values) & (previous >= 0) & (following - previous <= self.length)
        sums, counts = self._by_phase(np.where(known, values, 0)), self._by_phase(known)
        level = ratio((sums * ~off).sum(axis=1), (counts * ~off).sum(axis=1))[:, None]
        narrow, wide = (
            ratio(*(uniform_filter1d(part * ~off, size, mode="wrap").round(9) for part in (sums, counts)))
            for size in (1 + self.phases // 100 * 2, 1 + self.phases // 24 * 2)
        )
        trickle = ratio((sums * off).sum(axis=1), (counts * off).sum(axis=1))[:, None]
        # Models find the season of an item that only has a break, and with less noise than one or two years' sales.
        has_a_break = off.mean(axis=1, keepdims=True) <= BREAK
        usual = np.select([off, has_a_break, level >= _LARGE], [np.nan_to_num(trickle), level, narrow], wide)
        profile = np.nan_to_num(usual / level, nan=1.0)[:, self.phase]
        # Seasons begin and end a little early or late, so a phase that some year's pause reached shows no level.
        pauses = np.pad(off[:, phase].cumsum(axis=1), ((0, 0), (1, 0)))
        paused = np.take_along_axis(pauses, following, 1) > np.take_along_axis(pauses, previous + 1, 1)
        telling = ~off[:, phase] & (profile[:, columns] >= _THIN)
        core = telling & (self._by_phase(paused & known) == 0)[:, phase]
        return profile, np.where((core & sold).any(axis=1, keepdims=True), core, telling)

    def _by_phase(self, cells: NDArray[np.generic]) -> Array:
        places = np.arange(len(cells))[:, None] * self.phases + self.phase[: cells.shape[1]]
        sums = np.bincount(places.ravel(), cells.ravel(), len(cells) * self.phases)
        return np.asarray(sums, np.float64).reshape(-1, self.phases)


@compiled()
def _log_chance(cells: float, off: float, sales: float) -> float:
    """That sales spread at random over the cells all miss `off` of them."""
    return lgamma(cells - off + 1) - lgamma(cells - off - sales + 1) - lgamma(cells + 1) + lgamma(cells - sales + 1)


@compiled()
def _longest_pause(taken: Mask) -> tuple[int, int]:
    """The start and the length of the longest stretch of the year that is not taken."""
    best, longest, length = 0, 0, 0
    for phase in range(2 * len(taken)):
        length = 0 if taken[phase % len(taken)] else length + 1
        if length > longest:
            best, longest = phase - length + 1, length
    return best, longest


@compiled(TABLE, PLACES, INTEGER, INTEGER)
def _off_season(values: Array, phase: Counts, phases: int, year: int) -> Mask:
    off = np.zeros((len(values), phases), np.bool_)
    shortest = 1 + phases // 30
    for row in range(len(values)):
        series, total, squares = values[row], 0.0, 0.0
        for value in series:
            total, squares = total + (value if value > 0 else 0), squares + (value * value if value > 0 else 0)
        least, taken = _TRICKLE * squares / total, np.zeros(phases, np.bool_)
        first, last, silence, sales, trickle = -1, -1, 0, 0, 0.0
        for column in range(len(series)):
            if abs(series[column]) > least:
                first, silence = (first, max(silence, column - last - 1)) if sales else (column, 0)
                taken[phase[column]], last, sales = True, column, sales + 1
            elif series[column] > 0:
                trickle += series[column]
        start, length = _longest_pause(taken)
        # It came back after each pause, and the pauses are mostly the same part of the year.
        longest = min(2 * length * year // phases, year - 1 + year // 26)
        if trickle > _MOST_TRICKLE * total or not (length - 1) * year // phases < silence <= longest:
            continue
        cells, count, earlier = np.zeros(phases, np.int64), 0, np.zeros(phases, np.int64)
        for column in range(max(0, first - year + 1), min(len(series), last + year)):
            cells[phase[column]] += not np.isnan(series[column])
            count += not np.isnan(series[column])
            earlier[phase[column]] += 1
        is_even = total >= _LARGE * sales and sales * squares < 1.25 * total * total
        quiet, pauses, best = 0, 0, 0.0
        while length >= shortest:
            seen = 0
            for each in range(start, start + length):
                taken[each % phases], quiet = True, quiet + cells[each % phases]
                seen += earlier[each % phases]
                earlier[each % phases] = -1
            if seen < 1.25 * length * year / phases:
                break
            pauses += 1
            limit = _CHANCE_IF_CLEAN if is_even and quiet + sales == count else _CHANCE
            surprise = log(limit) - _log_chance(float(count), float(quiet), float(sales)) - pauses * log(float(phases))
            is_promoted = trickle > _MOST_TRICKLE / 5 * total and 2 * sales < count - quiet  # spikes above a base
            if surprise > best and not is_promoted:
                best = surprise
                for each in range(phases):
                    off[row, each] = earlier[each] < 0
            start, length = _longest_pause(taken)
    return off
