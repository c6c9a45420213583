"""The calendar of open periods: the hours, weekdays and dates on which a series, or the whole panel, does not sell.

An absent row and a zero count alike. Only periods near a sale are evidence, so a silence closes no weekday.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, median_filter

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.compiled import INTEGER, MASKS, PLACES, ROW, compiled
from forecast_assets.core.feasts import feast_of
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.rows import Counts, counted
from forecast_assets.panel.shape.chance import STATES, chance_of_silence
from forecast_assets.panel.shape.states import PeriodState, States

_CHANCE = 1e-3
_STRAY = 0.05  # of the sales that an open period would have had
_STRAY_SALES = 0.7  # allowed beside that share, so that one is from six expected sales on
_SMALL = 3.0  # the larger a series' sales beyond this, the less likely is a zero by chance
_LEAST_DOUBT = 0.1
_HOLIDAY = 0.1  # of the series that usually sell then
_FEWEST_SELLERS = 7
_HOLIDAY_WEEKS = 9
_SHUT_WEEKS = 4
_OPEN_BEFORE, _FEWEST_IN_A_SHUTDOWN = 8, 3  # weeks or months, and the series that sold in each
_CHANCE_OF_ALL, _CHANCE_IF_USUAL = 1e-8, 0.03  # for a series that is clearly shut on feasts, and then for each one


@dataclass(frozen=True)
class Cycle:
    """One way in which closed periods repeat."""

    phase: Counts  # of each period
    turn: Counts  # which day, week or year each period is in
    reach: int  # a longer silence is no evidence
    turns_to_change: int  # before a phase that used to sell counts as closed

    def close(self, sold: Mask, size: Array, states: States) -> None:
        """`size` is each series' mean sale."""
        doubt = np.maximum(_SMALL / np.maximum(size, _SMALL), _LEAST_DOUBT)
        _close(sold, doubt, states, self.phase, self.turn, self.reach, self.turns_to_change)


def weekly_cycles(times: NDArray[np.datetime64], per_day: int) -> list[Cycle]:
    days = times.astype("M8[D]").astype(np.int64)
    weeks, weekday = np.divmod(days + 3, 7)
    by_weekday = Cycle(weekday, weeks, 7 * per_day, 4)
    if per_day == 1:
        return [by_weekday]
    slot = times.astype("M8[m]").astype(np.int64) % 1440 * per_day // 1440
    return [Cycle(slot, days, per_day, 8), by_weekday, Cycle(weekday * per_day + slot, weeks, 7 * per_day, 4)]


def _dates(times: NDArray[np.datetime64], per_day: int) -> Cycle:
    months = times.astype("M8[M]")
    years, month = np.divmod(months.astype(np.int64), 12)
    return Cycle(31 * month + (times.astype("M8[D]") - months).astype(np.int64), years, 14 * per_day, 3)


@dataclass(frozen=True)
class Opening:
    """The panel's calendar, which a series too sparse or too young to show its own borrows."""

    cycles: list[Cycle]
    closed: Mask  # by a pattern, which goes on through the horizon
    holidays: Mask  # past periods in which almost none sold of the many that usually do
    feast: Counts  # which one each period is in, or −1
    per_day: int

    @classmethod
    def of(cls, sellers: Counts, times: NDArray[np.datetime64], per_day: int) -> "Opening":
        """`sellers` is how many series sold in each period."""
        week, cycles = 7 * per_day, weekly_cycles(times, per_day)
        states = np.zeros((1, len(times)), np.int8)
        is_open = (sellers > _STRAY * maximum_filter1d(sellers, week))[None]
        for cycle in (*cycles, _dates(times, per_day)):
            cycle.close(is_open, _mean_sale(sellers[None], is_open), states)
        spare = -len(sellers) % week
        weeks = np.pad(sellers, (spare, 0)).reshape(-1, week)
        usual = median_filter(weeks, (_HOLIDAY_WEEKS, 1), mode="mirror").ravel()[spare:]
        holidays = (usual >= _FEWEST_SELLERS) & (sellers <= _HOLIDAY * usual)
        return cls(cycles, states[0] == PeriodState.CLOSED, holidays, feast_of(times), per_day)

    def mark(self, values: Array, states: States) -> None:
        sold = np.abs(values) > 0
        past, live = states[:, : sold.shape[1]], states == PeriodState.LIVE
        past[:, self.holidays] = np.where(
            (live[:, : sold.shape[1]] & ~sold)[:, self.holidays], PeriodState.CLOSED, past[:, self.holidays]
        )
        if self.closed.any():
            closed = self.closed[: sold.shape[1]]
            strays = counted(sold[:, closed])
            expected = (counted(sold) - strays) * closed.sum() / max(1, (~closed).sum())
            states[live & self.closed & (strays <= _STRAY * expected + _STRAY_SALES)[:, None]] = PeriodState.CLOSED
        size = _mean_sale(values, sold)
        for cycle in self.cycles:
            cycle.close(sold, size, states)
        _close_feasts(sold, states, self.feast, self.holidays[None], self.per_day)


def shutdown(values: Array, sellers: Counts, calendar: Calendar) -> int:
    """For how many of the last periods the whole business has been shut, if not for so long that it may have ended."""
    week = 7 * calendar.periods_a_day or 1
    longest = _SHUT_WEEKS * week if calendar.periods_a_day else (calendar.long_silence - 1) // 2
    latest = np.array([sellers[-longest - week :], np.nansum(values[:, -longest - week :], axis=0)])
    periods = int((latest > _HOLIDAY * latest.max(axis=1, keepdims=True)).any(axis=0)[::-1].argmax())
    before = sellers[: len(sellers) - periods][-_OPEN_BEFORE * week :]
    if periods > longest or len(before) < _OPEN_BEFORE * week:
        return 0
    return periods * int(before.reshape(-1, week).max(axis=1).min() >= _FEWEST_IN_A_SHUTDOWN)


def _mean_sale(values: Array | Counts, sold: Mask) -> Array:
    return np.asarray(np.abs(np.where(sold, values, 0)).sum(axis=1) / np.maximum(counted(sold), 1))


@compiled()
def _evidence(sold: Mask, states: States, reach: int) -> Counts:
    """The open periods from the first sale to the last, without the long silences."""
    columns, count, last = np.empty(len(sold), np.int64), 0, -reach - 2
    for column in range(len(sold)):
        if sold[column] and states[column] == 0:
            for each in range(last + 1 if column - last <= reach + 1 else column, column + 1):
                columns[count] = each
                count += states[each] == 0
            last = column
    return columns[:count]


@compiled()
def _closing(sold: Mask, doubt: float, phase: Counts, turn: Counts, phases: int, turns_to_change: int) -> Counts:
    """For each phase, the place from which it is closed: −1 for all along, and `len(sold)` for never.

    `doubt` is how many imagined open periods had no sale.
    """
    tally = np.zeros((8, phases), np.int64)
    cells, sales, silent, silent_turns, streak = tally[0], tally[1], tally[2], tally[3], tally[4]
    last_turn, last_sale, before = tally[5], tally[6], tally[7]
    total = 0
    for place in range(len(sold)):
        at = phase[place]
        if cells[at] == 0 or turn[place] != last_turn[at]:
            streak[at] *= silent_turns[at] == 0  # the turns in a row with a sale
            silent_turns[at] += 1
        cells[at], silent[at], last_turn[at] = cells[at] + 1, silent[at] + 1, turn[place]
        if sold[place]:
            total += 1
            streak[at] += silent_turns[at] > 0
            sales[at], silent[at], silent_turns[at], last_sale[at], before[at] = sales[at] + 1, 0, 0, place, total
    # A phase counts as selling because of one of its sales, so that sale says nothing of the rate.
    repeats, chances = 0, doubt
    for at in range(phases):
        if sales[at] > _STRAY * cells[at]:
            repeats, chances = repeats + sales[at] - 1, chances + cells[at] - 1
    rate, since = repeats / chances, np.full(phases, len(sold))
    for at in range(phases):
        if sales[at] <= _STRAY * rate * cells[at] + _STRAY_SALES and streak[at] < 2:
            if (sales[at] or silent_turns[at] > 1) and (1 - rate) ** (cells[at] - 2 * sales[at]) < _CHANCE:
                since[at] = -1
        elif silent_turns[at] >= turns_to_change:
            others = 0
            for other in range(phases):
                others += last_sale[other] > last_sale[at]
            lately = min((total - before[at] - others) / (others * (silent[at] - 1) + 1), 1.0)
            own = chance_of_silence(silent[at], sales[at], cells[at] - silent[at] - sales[at], 0.5)
            if max(own, (1 - lately) ** silent[at]) < _CHANCE:
                since[at] = last_sale[at] + 1
    return since


@compiled(MASKS, ROW, STATES, PLACES, PLACES, INTEGER, INTEGER)
def _close(
    sold: Mask, doubt: Array, states: States, phase: Counts, turn: Counts, reach: int, turns_to_change: int
) -> None:
    """A phase that opened late is one that closes when time runs backwards."""
    phases = phase.max() + 1
    for row in range(len(sold)):
        columns = _evidence(sold[row], states[row], reach)
        count = len(columns)
        if count == sold[row].sum():
            continue
        sales, at, turns = np.empty(count, np.bool_), np.empty(count, np.int64), np.empty(count, np.int64)
        start, stop = np.zeros(phases, np.int64), np.full(phases, len(phase))
        for backwards in range(2):
            for place in range(count):
                column = columns[count - 1 - place if backwards else place]
                sales[place], at[place], turns[place] = sold[row, column], phase[column], turn[column]
            since = _closing(sales, doubt[row], at, turns, phases, turns_to_change)
            for each in range(phases):
                if backwards and 0 < since[each] < count:
                    start[each] = columns[count - since[each]]
                elif not backwards and since[each] < count:
                    stop[each] = 0 if since[each] < 0 else columns[since[each]]
        for column in range(len(phase)):
            if states[row, column] == 0 and not start[phase[column]] <= column < stop[phase[column]]:
                states[row, column] = PeriodState.CLOSED.value


@compiled(MASKS, STATES, PLACES, MASKS, INTEGER)
def _close_feasts(sold: Mask, states: States, feast: Counts, holidays: Mask, per_day: int) -> None:
    """A series that has never sold on a feast is shut on it, if the panel was or if the series seldom has a zero."""
    for row in range(len(sold)):
        tally = np.zeros((4, feast.max() + 2), np.int64)  # the last column is for ordinary days
        cells, sales, shared, shut = tally[0], tally[1], tally[2], tally[3]
        for column in _evidence(sold[row], states[row], 7 * per_day):
            cells[feast[column]] += 1
            sales[feast[column]] += sold[row, column]
        for column in range(sold.shape[1]):
            shared[feast[column]] += holidays[0, column]
        zeros = (cells[-1] - sales[-1] + 0.5) / (cells[-1] + 1)
        chances = np.ones(len(cells))
        for at in range(len(cells) - 1):
            chances[at] = 1.0 if sales[at] else zeros ** np.ceil(cells[at] / per_day)
        limit = _CHANCE_IF_USUAL if chances[chances < _CHANCE_IF_USUAL].prod() < _CHANCE_OF_ALL else _CHANCE
        for at in range(len(cells) - 1):
            shut[at] = chances[at] < limit if cells[at] else shared[at] > 0
        for column in range(len(feast)):
            if shut[feast[column]] and states[row, column] == 0:
                states[row, column] = PeriodState.CLOSED.value
