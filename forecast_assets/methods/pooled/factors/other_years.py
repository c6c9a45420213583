"""What happened at the same time of other years: on the same weekday, on the same date, or as far from Easter."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from forecast_assets.core.feasts import MOVING, since_easter
from forecast_assets.methods.base import Array
from forecast_assets.methods.pooled.loops import lagged_means
from forecast_assets.methods.pooled.shrinkage import share

WEEKS = 52
_DAYS = 365.2425
_DECAY = 0.75  # the weight of a year against one that is nearer
_EASTER_WEEKS = (-24, 14)  # their first days, from Easter Sunday


def _lags(year: int, width: int) -> Iterator[tuple[int, float, float]]:
    """For each other year: the periods back to the same weekday, those on to the same date, and its weight."""
    days = 1 if year > WEEKS else 7
    for back in range(1, width // year + 1):
        lag = back * year if year < WEEKS else 7 // days * round(back * _DAYS / 7)
        yield from ((sign * lag, sign * (lag - back * _DAYS / days), _DECAY ** (back - 1)) for sign in (1, -1))


def other_years(values: Array, weight: Array, year: int, horizon: int) -> tuple[Array, Array]:
    """The weighted mean of each period's values in the other years, and how many years it is worth."""
    width = values.shape[1] + horizon
    lags, _, worth = zip(*_lags(year, width), strict=True)
    return lagged_means(values, weight, np.array(lags), np.array(worth), width)


def realigned(values: Array, weight: Array, years: Array, year: int, times: NDArray[np.datetime64] | None) -> Array:
    """How that mean changes if ordinary periods are lined up by date, and if those near a moving feast are by Easter.

    A week's date lies between two weeks of another year. `years` is the second result of `other_years`.
    """
    width = years.shape[1]
    days = np.full(width, _DAYS, np.int64) if times is None else since_easter(times[:width])
    if year > WEEKS:
        near = (np.abs(days[:, None] - np.array(MOVING)) <= 1).any(axis=1) | ((days >= -7) & (days < 0))
    else:
        near = (days >= _EASTER_WEEKS[0]) & (days <= _EASTER_WEEKS[1])
    changes = np.zeros((2, width, len(values)))
    values, weight = np.ascontiguousarray(values.T), np.ascontiguousarray(weight.T)
    for lag, apart, worth in _lags(year, width):
        columns = np.arange(max(lag, 0), min(width, len(values) + lag))
        usual = columns - lag
        moves = near[columns] | near[usual]
        step, part = (round(apart), 1.0) if year > WEEKS else (int(np.sign(apart)), abs(apart))
        other = usual + np.where(moves, (days[columns] - days[usual]) // (1 if year > WEEKS else 7), step)
        other = np.where((other >= 0) & (other < len(values)), other, usual)
        known = worth * np.where(moves, 1.0, part)[:, None] * np.minimum(weight[usual], weight[other])
        changes[moves.astype(np.int64), columns] += known * (values[other] - values[usual])
    return share(changes.transpose(0, 2, 1), years)
