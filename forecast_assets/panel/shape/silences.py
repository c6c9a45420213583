"""Runs of zeros too long to be chance: before a launch, in a stock-out, or after an item's death.

A run is judged by how often the series sold around it, so a slow item between sales is left alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from forecast_assets.core.compiled import INTEGER, MASKS, PLACES, ROW, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.panel.shape.chance import STATES, chance_of_silence
from forecast_assets.panel.shape.states import PeriodState, States

_CHANCE_AT_AN_END = 5e-5  # over the prior: slow items sell in clusters, so their silences say less
_CHANCE_WITHIN = 0.01  # of any such run in the series' whole life
_NEAR = 30  # sales on each side
_SALES_A_ZERO, _FEWEST_SALES = 4, 6  # around a stock-out: only an item that sells regularly is missed
_STOCK_OUT, _NOT_LAUNCHED, _DEAD = map(int, (PeriodState.STOCK_OUT, PeriodState.NOT_LAUNCHED, PeriodState.DEAD))


@dataclass(frozen=True)
class Silences:
    """The runs that are marked as stock-outs. Lengths are in periods."""

    row: Counts
    first: Counts  # column
    long: Counts  # the length of a long silence in this series
    noticed: Counts  # the length at which it became too long for chance
    length: Counts
    is_over: Mask
    may_be_dead: Mask

    @classmethod
    def of(cls, found: Sequence[Counts]) -> Self:
        """From the tables of `mark_silences`."""
        row, first, long, noticed, length, is_over, may_be_dead = np.vstack(found).T.copy()
        return cls(row, first, long, noticed, length, is_over > 0, may_be_dead > 0)

    def going_on(self) -> Self:
        return type(self)(*(getattr(self, each.name)[~self.is_over] for each in fields(self)))


@compiled(TABLE, STATES, MASKS, ROW, PLACES, INTEGER)
def mark_silences(values: Array, states: States, allowed: Mask, prior: Array, long: Counts, first_row: int) -> Counts:
    """A regular seller is never marked as dead here. Gives a row of `Silences` for each stock-out."""
    found = []
    columns, sales = np.empty(values.shape[1], np.int64), np.empty(values.shape[1], np.int64)
    for row in range(len(values)):
        known = count = 0
        for column in range(values.shape[1]):
            if not np.isnan(values[row, column]):
                columns[known], sales[count] = column, known
                known, count = known + 1, count + (values[row, column] != 0)
        if count == 0 or count == known:
            continue
        longest = 0
        for sale in range(count + 1):  # the run before each sale, and the one after the last
            start, stop = sales[sale - 1] + 1 if sale else 0, sales[sale] if sale < count else known
            if start == stop:
                continue
            low, high, is_within = max(sale - _NEAR, 0), min(sale + _NEAR, count) - 1, 0 < sale < count
            sold, zeros = high - low + 1, sales[high] - sales[low] - (high - low) - (stop - start) * is_within
            first, end = columns[start], columns[stop - 1] + 1
            length = end - first
            longest = max(longest, length) if is_within else longest
            is_regular = sold >= max(_SALES_A_ZERO * zeros, _FEWEST_SALES) and allowed[row, _STOCK_OUT]
            may_be_dead = sale == count and length >= max(long[row], longest + 1)
            limit = _CHANCE_WITHIN / count if is_within else _CHANCE_AT_AN_END / prior[row]
            if chance_of_silence(stop - start, sold, zeros, prior[row]) >= limit:
                continue
            if sale == 0:
                if allowed[row, _NOT_LAUNCHED]:
                    states[row, : columns[stop]] = _NOT_LAUNCHED
            elif may_be_dead and not allowed[row, _DEAD]:
                continue
            elif is_regular:
                for column in range(first, end):
                    states[row, column] = states[row, column] or _STOCK_OUT
                telling = 1
                while chance_of_silence(telling, sold, zeros, prior[row]) >= limit:
                    telling += 1
                noticed = columns[start + telling - 1] + 1 - first
                found.extend([first_row + row, first, long[row], noticed, length, int(is_within), int(may_be_dead)])
            elif may_be_dead:
                states[row, first:] = _DEAD
    return np.array(found, np.int64).reshape(-1, 7)
