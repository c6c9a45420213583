"""Runs of zeros too long to be chance: before a launch, in a stock-out, or after an item's death.

A run is judged by how often the series sold around it, so a slow item between sales is left alone.
"""

import numpy as np

from forecast_assets.core.compiled import MASKS, PLACES, ROW, TABLE, compiled
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.panel.shape.chance import STATES, chance_of_silence
from forecast_assets.panel.shape.states import PeriodState, States

_CHANCE_AT_AN_END = 5e-5  # over the prior: slow items sell in clusters, so their silences say less
_CHANCE_WITHIN = 0.01  # of any such run in the series' whole life
_NEAR = 30  # sales on each side
_SALES_A_ZERO, _FEWEST_SALES = 4, 6  # around a stock-out: only an item that sells regularly is missed


@compiled(TABLE, STATES, MASKS, ROW, PLACES)
def mark_silences(values: Array, states: States, allowed: Mask, prior: Array, dead_after: Counts) -> Array:
    """Also gives how far each series that is now out of stock has come toward counting as dead, from 0 to 1."""
    waited = np.zeros(len(values))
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
            zeros = sales[high] - sales[low] - (high - low) - (stop - start) * is_within
            chance = chance_of_silence(stop - start, high - low + 1, zeros, prior[row])
            first, end = columns[start], columns[stop - 1] + 1
            length, state = end - first, PeriodState.STOCK_OUT.value
            if sale == 0:
                first, end, state = 0, columns[stop], PeriodState.NOT_LAUNCHED.value
            elif is_within:
                longest = max(longest, length)
            elif length >= max(dead_after[row], longest + 1):
                end, state = states.shape[1], PeriodState.DEAD.value
            if state == PeriodState.STOCK_OUT.value and high - low + 1 < max(_SALES_A_ZERO * zeros, _FEWEST_SALES):
                continue
            limit = _CHANCE_WITHIN / count if is_within else _CHANCE_AT_AN_END / prior[row]
            if chance < limit and allowed[row, state]:
                for column in range(first, end):
                    if state != PeriodState.STOCK_OUT.value or states[row, column] == 0:
                        states[row, column] = state
                if sale == count:
                    waited[row] = min(length / dead_after[row], 1.0)
    return waited
