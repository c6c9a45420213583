"""Simple exponential smoothing of many series at once, with statsforecast's arithmetic so that the results agree.

Choices are made by multiplying with 0 or 1. That is exact, and several times faster than `np.where` on a random mask.
"""

from functools import cached_property

import numpy as np

from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts

_LOWEST, _HIGHEST = 0.1, 0.3
_GOLDEN = (np.sqrt(5.0) + 1.0) / 2.0
_TOLERANCE = 1e-12
_STEPS_TO_A_BOUND = 4  # a bracket that still touches a bound after these is tested for a minimum on that bound
_NUDGE = 1e-7
_CLEAR_RISE = 1 + 1e-11
_WORTH_DROPPING = 0.4  # the share of finished searches from which the others go on without them


def smooth(periods: Array, counted: Mask, alpha: float) -> Array:
    """The last level of each column's counted values, starting at the first of them. All values are finite."""
    level, rate = np.zeros(periods.shape[1]), np.ones(periods.shape[1])
    for values, counts in zip(periods, counted, strict=True):
        weight = rate * counts
        level *= 1.0 - weight
        level += weight * values
        np.maximum(rate - counts, alpha, out=rate)
    return np.where(rate < 1, level, np.nan)


class Ragged:
    """Series of any lengths in one array, longest first, so that those under way at any age are a prefix.

    A series' last value is at its place in `lasts`, and each earlier one lies a stride before the next.
    """

    def __init__(self, values: Array, lasts: Counts, strides: Counts, lengths: Counts) -> None:
        self._values, self._lasts, self._strides, self._lengths = values, lasts, strides, lengths
        self._first = values.take(lasts - (lengths - 1) * strides)

    def __len__(self) -> int:
        return len(self._lasts)

    def only(self, kept: Counts) -> "Ragged":
        return Ragged(self._values, self._lasts[kept], self._strides[kept], self._lengths[kept])

    @cached_property
    def _periods(self) -> list[Array]:
        places, periods = self._lasts, []
        for count in np.searchsorted(-self._lengths, -np.arange(self._lengths.max(initial=0))):
            periods.append(self._values.take(places[:count]))
            places = places[:count] - self._strides[:count]
        return periods[::-1]

    def level(self, alpha: Array) -> Array:
        level, keep, started = self._first.copy(), 1.0 - alpha, 0
        for period in self._periods:
            level[:started] = alpha[:started] * period[:started] + keep[:started] * level[:started]
            started = len(period)
        return level

    def squared_error(self, alpha: Array) -> Array:
        """The first value is smoothed into itself, since on a flat minimum even that rounding moves the search."""
        state = np.empty((5, len(self)))
        state[0], state[1], state[2], state[3] = 0.0, self._first, alpha, 1.0 - alpha
        count = -1
        for period in self._periods:
            if len(period) != count:
                total, level, weight, keep, scratch = state[:, : (count := len(period))]
            np.subtract(period, level, out=scratch)
            scratch *= scratch
            total += scratch
            level *= keep
            level += np.multiply(weight, period, out=scratch)
        return np.asarray(state[0])


def best_alpha(series: Ragged) -> Array:
    """The weight in [0.1, 0.3] with the least squared error, by golden section."""
    alpha, places, searching = np.empty(len(series)), np.arange(len(series)), np.ones(len(series), bool)
    low, high = np.full(len(series), _LOWEST), np.full(len(series), _HIGHEST)
    left, right = high - (high - low) / _GOLDEN, low + (high - low) / _GOLDEN
    left_loss, right_loss = series.squared_error(left), series.squared_error(right)
    steps = 0
    while True:
        done = np.flatnonzero(searching & ((high - low < _TOLERANCE) | ~(np.abs(left_loss - right_loss) > 0)))
        alpha[places[done]], searching[done] = (low[done] + high[done]) / 2.0, False
        if steps == _STEPS_TO_A_BOUND:
            # Most minima lie on a bound, and seeing that now spares them fifty more steps.
            bound, inward = np.where(low == _LOWEST, low, high), np.where(low == _LOWEST, _NUDGE, -_NUDGE)
            rises = series.squared_error(bound + inward) > series.squared_error(bound) * _CLEAR_RISE
            done = np.flatnonzero(searching & rises & ((low == _LOWEST) | (high == _HIGHEST)))
            alpha[places[done]], searching[done] = bound[done], False
        if not searching.any():
            return alpha
        if np.count_nonzero(searching) < (1 - _WORTH_DROPPING) * len(series):
            series = series.only(kept := np.flatnonzero(searching))
            places, searching, state = (
                places.take(kept),
                searching[kept],
                (low, high, left, right, left_loss, right_loss),
            )
            low, high, left, right, left_loss, right_loss = (part[kept] for part in state)
        falls = (left_loss < right_loss).astype(np.float64)
        climbs = 1.0 - falls
        low, high = np.maximum(low, climbs * left), np.maximum(right, climbs * high)
        reach = (high - low) / _GOLDEN
        left, right = falls * (high - reach) + climbs * right, falls * left + climbs * (low + reach)
        loss, least = series.squared_error(falls * left + climbs * right), np.minimum(left_loss, right_loss)
        left_loss, right_loss = falls * loss + climbs * least, falls * least + climbs * loss
        steps += 1
