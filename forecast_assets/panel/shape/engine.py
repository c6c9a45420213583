"""The shape of every series at one origin, decided from the values that are handed in and from nothing else.

Each stage sees only the periods that the stages before it left live: the calendar, the seasons, the silences, and last
the one-off orders. What was stated from outside comes before them all.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from forecast_assets.core.calendar import Calendar
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, blocks, counted, known
from forecast_assets.panel.shape.opening import Opening, shutdown
from forecast_assets.panel.shape.orders import one_offs, sell_outs, shared
from forecast_assets.panel.shape.returns import Returns
from forecast_assets.panel.shape.seasonal import mark_seasons
from forecast_assets.panel.shape.seasons import Year
from forecast_assets.panel.shape.silences import Silences, mark_silences
from forecast_assets.panel.shape.states import PeriodState, Stated, States
from forecast_assets.panel.shape.strays import misleading, without_strays

_PRIOR_ZEROS = (0.02, 0.5)
_RUSH, _SINCE_A_RUSH, _BEFORE_A_RUSH = 2, 4, 4  # periods


@dataclass(frozen=True)
class Shape:
    times: NDArray[np.datetime64]
    states: States  # (series, periods + horizon)
    stated: States  # those of them that were stated
    values: Array  # (series, periods): what models learn from
    factor: Array  # (series, horizon): what their forecasts are multiplied by
    comeback: Array  # (series, 2): the chance that a silent series sells in the first and the last period ahead, or NaN
    ended: Mask  # the series whose data stopped too long ago for a forecast

    @property
    def open(self) -> Mask:
        return self.states < PeriodState.CLOSED

    def going_on(self) -> "Shape":
        """Without the series that have ended."""
        if not self.ended.any():
            return self
        parts = (self.states, self.stated, self.values, self.factor, self.comeback, self.ended)
        return Shape(self.times, *(part[~self.ended] for part in parts))  # type: ignore[arg-type]


def decide(values: Array, times: NDArray[np.datetime64], calendar: Calendar, stated: Stated | None = None) -> Shape:
    """`times` are the local starts of the periods of `values` and then of those to forecast."""
    count, width = values.shape
    stated = stated or Stated.nothing(count, len(times))
    sellers, zero_share = _survey(values)
    opening = Opening.of(sellers, times, calendar.periods_a_day) if calendar.periods_a_day else None
    year, long = Year.of(times, calendar, width), calendar.long_silence
    shut_from = width - shutdown(values, sellers, calendar)
    shape = Shape(
        times,
        stated.states.copy(),
        stated.states,
        np.empty_like(values),
        np.ones((count, len(times) - width)),
        np.full((count, 2), np.nan),
        np.zeros(count, bool),
    )
    raised, orders, silences = np.zeros(width, np.int64), [], []
    for rows in blocks(count, width):
        recorded = np.ascontiguousarray(values[rows])
        states, factor, detect = shape.states[rows], shape.factor[rows], stated.detect[rows].copy()
        past = states[:, :width]
        sold_out = _take_in_sell_outs(recorded, past)
        if opening:
            found = states.copy()
            opening.mark(recorded, found)
            np.copyto(states, found, where=detect[:, [PeriodState.CLOSED]])
        live = np.where(past == PeriodState.LIVE, recorded, np.nan)

        seasons = mark_seasons(year, recorded, states, detect, [each[rows, :width] for each in stated.planned])
        if len(seasons.rows):
            live[seasons.rows], factor[seasons.rows] = seasons.levelled()

        was_shut = (live[:, shut_from:] == 0) & detect[:, [PeriodState.CLOSED]]
        past[:, shut_from:][was_shut], live[:, shut_from:][was_shut] = PeriodState.CLOSED, np.nan

        dead_after = np.full(len(live), long)
        dead_after[seasons.rows] = seasons.lengths
        silences.append(_silences(live, states, detect, zero_share, dead_after, rows.start))
        if (was_out := (past[seasons.rows] == PeriodState.STOCK_OUT) & (seasons.sales == 0)).any():
            live[seasons.rows], factor[seasons.rows] = seasons.levelled(without=was_out)
        is_shut = states[:, width:] >= PeriodState.CLOSED
        factor[is_shut & (states[:, width:] != PeriodState.OUT_OF_SEASON)] = 0
        past[_rushes(recorded, past, stated.states[rows, :width])] = PeriodState.IGNORED
        live[past != PeriodState.LIVE] = np.nan

        usual, more, compared = one_offs(live, year.length)
        usual[seasons.rows], compared[seasons.rows] = seasons.orders, False
        row, column = np.nonzero((usual > 0) & detect[:, [PeriodState.ONE_OFF]])
        raised += more
        orders.append((row + rows.start, column, usual[row, column], compared[row, column]))
        shape.ended[rows] = _ended(recorded, past, long)
        is_blank = np.isnan(live).all(axis=1)  # models need something, if only the zeros before a stated launch
        live[is_blank] = recorded[is_blank]
        shape.values[rows] = live
        past[sold_out] = PeriodState.STOCK_OUT
    _settle(shape, Silences.of(silences))
    row, column, usual, compared = map(np.concatenate, zip(*orders, strict=True))
    # A peak that many series share may be yearly. That matters only once its date comes round again.
    alone = compared | ~shared(raised, sellers)[column] | (column + year.length > len(times) + year.length // 40)
    shape.states[row[alone], column[alone]], shape.values[row[alone], column[alone]] = PeriodState.ONE_OFF, usual[alone]
    return shape


def _take_in_sell_outs(recorded: Array, past: States) -> Mask:
    """Makes the stated stock-outs live that sold more than usual, and gives them."""
    if (sold_out := past == PeriodState.STOCK_OUT).any():
        sold_out = sell_outs(recorded, past == PeriodState.LIVE, sold_out)
        past[sold_out] = PeriodState.LIVE
    return np.asarray(sold_out)


def _silences(live: Array, states: States, detect: Mask, zero_share: float, long: Counts, first_row: int) -> Counts:
    """Marks a block's silences and the misleading periods around them, and gives its part of `Silences`."""
    mean = np.fmax(live, 0).sum(axis=1) / np.maximum(counted(live > 0), 1)
    prior = np.maximum(zero_share, 1 / (1 + mean)).clip(*_PRIOR_ZEROS)
    found = mark_silences(without_strays(live, long), states, detect, prior, long, first_row)
    own = Silences.of([found])
    past = states[:, : live.shape[1]]
    ignored = misleading(live, own.row - first_row, own.first, own.length, own.long)
    past[ignored & (past == PeriodState.LIVE)] = PeriodState.IGNORED
    return found


def _settle(shape: Shape, silences: Silences) -> None:
    """Lower the forecast of each series that is still silent, and take it for dead if it is unlikely to return."""
    returns, going = Returns.of(silences, shape.values.shape[1]), silences.going_on()
    shares, is_final = returns.shares(going, shape.factor.shape[1]), returns.are_final(going)
    shape.factor[going.row] *= shares
    shape.comeback[going.row[~is_final]] = shares[~is_final][:, [0, -1]]
    for row, first in zip(going.row[is_final], going.first[is_final], strict=True):
        shape.states[row, first:], shape.factor[row] = PeriodState.DEAD, 0


def _rushes(recorded: Array, states: States, stated: States) -> Mask:
    """The sales that emptied the shelf before a stated stock-out, while few periods have come after them.

    A shelf empties when demand happens to be high, so as a series' latest word they overstate its level.
    """
    rushes, is_empty = np.zeros(states.shape, bool), (stated == PeriodState.STOCK_OUT) & ~(recorded > 0)
    rows = is_empty.any(axis=1)
    live = (states[rows] == PeriodState.LIVE) & ~np.isnan(recorded[rows])
    recent = is_empty[rows] & (live[:, ::-1].cumsum(axis=1)[:, ::-1] < _SINCE_A_RUSH)
    for back in range(1, _RUSH + 1):
        rushes[rows, :-back] |= recent[:, back:]
    rushes[rows] &= live & (live.cumsum(axis=1) > _BEFORE_A_RUSH)
    return rushes


def _survey(values: Array) -> tuple[Counts, float]:
    """How many series sold in each period, and how often a sale was followed by a zero."""
    sellers, stops = np.zeros(values.shape[1], np.int64), 0
    for rows in blocks(*values.shape):
        sold = np.abs(values[rows]) > 0
        sellers += counted(sold.T)
        stops += int(np.count_nonzero(sold[:, :-1] & (values[rows, 1:] == 0)))
    return sellers, (stops + 0.1) / (sellers[:-1].sum() + 0.2)


def _ended(recorded: Array, states: States, long: int) -> Mask:
    """Whether the data stopped a long silence ago, and over twice as long ago as any gap that it came back from."""
    ended = known(recorded[:, -long:]) == 0
    present = ~np.isnan(recorded[ended])
    unexplained = (~present & (states[ended] != PeriodState.OUT_OF_SEASON)).cumsum(axis=1)
    gaps = unexplained - np.maximum.accumulate(unexplained * present, axis=1)
    came_back = np.logical_or.accumulate(present, axis=1)[:, :-1] & present[:, 1:]
    ended[ended] = gaps[:, -1] > (2 * gaps[:, :-1] * came_back).max(axis=1, initial=long - 1)
    return np.asarray(ended)
