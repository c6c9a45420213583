"""What stood at an issue time: a source's latest forecast, and a series' latest observation.

Every answer is picked from rows issued or known by the time asked about, and computed from those rows alone. So neither
later input nor the other questions in a batch can change it by a bit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.special import ndtri

from forecast_assets.core.calendar import INSTANT
from forecast_assets.methods.base import Array

Ints = NDArray[np.int64]

NEVER = np.iinfo(np.int64).max
_REACH = 3 * 3600 * 10**6  # interpolation looks three hours to either side


def microseconds(instants: pl.Series) -> Ints:
    return instants.dt.epoch("us").fill_null(NEVER).to_numpy()


@dataclass(frozen=True)
class Questions:
    """For each: a series' code, the time that is forecast, and the time by which the forecast must be issued."""

    series: Ints
    valid: Ints
    issue: Ints


class SourceIssues:
    """One source's forecasts, indexed by series code and valid time. `values` has a row per forecast.

    Its columns are the point, the amount behind it and, for a source that gives them, the quantiles on the grid.
    """

    def __init__(self, rows: pl.DataFrame, levels: Sequence[float]) -> None:
        self._valid_times, valid_rank = np.unique(microseconds(rows["valid_time"]), return_inverse=True)
        self._issue_times, issue_rank = np.unique(microseconds(rows["issue_time"]), return_inverse=True)
        slots = rows["code"].to_numpy() * len(self._valid_times) + valid_rank
        self._slots, slot = np.unique(slots, return_inverse=True)
        self._keys, forecast = np.unique(slot * len(self._issue_times) + issue_rank, return_inverse=True)
        self._slot_series, slot_rank = np.divmod(self._slots, len(self._valid_times))
        self._slot_valid = self._valid_times[slot_rank]
        self.values = _tabulate(rows, forecast, len(self._keys), levels)

    def latest(self, asked: Questions, staleness: int) -> Array:
        """The latest forecast for exactly the valid time that is younger than `staleness`, else NaN."""
        return self._values_at(self._latest_rows(asked, staleness))

    def latest_issue_times(self, asked: Questions, staleness: int) -> pl.Series:
        """When each of those was issued."""
        rows = self._latest_rows(asked, staleness)
        issued = pl.Series(self._issue_times[self._keys[rows] % len(self._issue_times)]).cast(INSTANT)
        return issued.scatter(np.flatnonzero(rows < 0), None)

    def _latest_rows(self, asked: Questions, staleness: int) -> Ints:
        slot = self._slot_at_or_before(asked)
        found = (self._slot_series[slot] == asked.series) & (self._slot_valid[slot] == asked.valid)
        return np.where(found, self._latest(slot, asked.issue, staleness), -1)

    def interpolated(self, asked: Questions, staleness: int) -> Array:
        """The straight line between the nearest fresh forecasts on either side of the valid time."""
        slot = self._slot_at_or_before(asked)
        before, start = self._nearest(asked, slot, -1, staleness)
        after, end = self._nearest(asked, slot, 1, staleness)
        share = ((asked.valid - start) / np.maximum(end - start, 1))[:, None]
        left, right = self._values_at(before), self._values_at(after)
        return np.where(share == 0, left, left + share * (right - left))

    def _slot_at_or_before(self, asked: Questions) -> Ints:
        rank = np.searchsorted(self._valid_times, asked.valid, side="right") - 1
        slots = asked.series * len(self._valid_times) + rank
        return np.maximum(np.searchsorted(self._slots, slots, side="right") - 1, 0)

    def _latest(self, slot: Ints, issue: Ints, staleness: int) -> Ints:
        rank = np.searchsorted(self._issue_times, issue, side="right") - 1
        row = np.searchsorted(self._keys, slot * len(self._issue_times) + rank, side="right") - 1
        row_slot, row_rank = np.divmod(self._keys[row], len(self._issue_times))
        return np.where((row_slot == slot) & (issue - self._issue_times[row_rank] < staleness), row, -1)

    def _nearest(self, asked: Questions, slot: Ints, step: int, staleness: int) -> tuple[Ints, Ints]:
        """The row and valid time of the first fresh forecast met when walking from `slot` in one direction."""
        rows, times = np.full(len(slot), -1), asked.valid.copy()
        open_ = np.arange(len(slot))
        if step > 0:
            slot = slot + (self._slot_series[slot] < asked.series)
        while (inside := (slot >= 0) & (slot < len(self._slots))).any():
            open_, slot = open_[inside], slot[inside]
            distance = step * (self._slot_valid[slot] - asked.valid[open_])
            near = (self._slot_series[slot] == asked.series[open_]) & (distance <= _REACH)
            row = np.where(near & (distance >= 0), self._latest(slot, asked.issue[open_], staleness), -1)
            hit = row >= 0
            rows[open_[hit]], times[open_[hit]] = row[hit], self._slot_valid[slot[hit]]
            open_, slot = open_[near & ~hit], slot[near & ~hit] + step
        return rows, times

    def _values_at(self, rows: Ints) -> Array:
        return np.where(rows[:, None] >= 0, self.values[rows], np.nan)


def _tabulate(rows: pl.DataFrame, forecast: Ints, count: int, levels: Sequence[float]) -> Array:
    level, value = rows["quantile_level"].to_numpy(), rows["value"].to_numpy()
    is_point = np.isnan(level)
    table = np.full((count, 2), np.nan)
    table[forecast[is_point], 0] = value[is_point]
    if "amount" in rows.columns:
        table[forecast[is_point], 1] = rows["amount"].cast(pl.Float64).to_numpy()[is_point]
    if is_point.all():
        return table
    given_levels, column = np.unique(np.append(level[~is_point], 0.5), return_inverse=True)
    given = np.full((count, len(given_levels)), np.nan)
    given[forecast[~is_point], column[:-1]] = value[~is_point]
    median = column[-1]
    given[:, median] = np.where(np.isnan(given[:, median]), table[:, 0], given[:, median])
    on_grid = _regrid(given, given_levels, (0.5, *levels))
    middle = np.where(np.isnan(given[:, median]), on_grid[:, 0], given[:, median])
    table[:, 0] = np.where(np.isnan(table[:, 0]), middle, table[:, 0])
    return np.hstack([table, np.sort(on_grid[:, 1:], axis=1)])


def _regrid(given: Array, given_levels: Array, levels: Sequence[float]) -> Array:
    """Quantiles at other levels, linear in the normal score and so exact for a Gaussian. It takes two to draw one."""
    result = np.full((len(given), len(levels)), np.nan)
    wanted = ndtri(np.array(levels))
    present = ~np.isnan(given)
    packed = np.packbits(present, axis=1)
    _, examples, pattern = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    for number, example in enumerate(examples):
        scores = ndtri(given_levels[present[example]])
        if len(scores) < 2:
            continue
        values = given[pattern == number][:, present[example]]
        left = np.clip(np.searchsorted(scores, wanted, side="right") - 1, 0, len(scores) - 2)
        share = (wanted - scores[left]) / (scores[left + 1] - scores[left])
        result[pattern == number] = (1 - share) * values[:, left] + share * values[:, left + 1]
    return result


def with_latest_observation(issues: pl.DataFrame, truth: pl.DataFrame) -> pl.DataFrame:
    """Adds `latest_time` and `latest_value` to rows of series and issue_time, which are in order of issue time.

    A vintage stands from when it is known until the next one is, so a value that has been retracted is passed over.
    """
    same_period = (pl.col("series") == pl.col("series").shift(-1)) & (pl.col("time") == pl.col("time").shift(-1))
    vintages = (
        truth.sort("series", "time", "known_at", maintain_order=True)
        .with_columns(known_at=pl.max_horizontal("known_at", "time"))
        .with_columns(replaced=pl.when(same_period).then(pl.col("known_at").shift(-1)))
        .filter(pl.col("value").is_finite())
        .with_row_index("row")
    )
    if vintages.is_empty() or issues.is_empty():
        return issues.with_columns(latest_time=pl.lit(None, INSTANT), latest_value=pl.lit(None, pl.Float64))
    reached = vintages.select("series", "row", reached=pl.col("known_at").cum_min(reverse=True).over("series"))
    newest = issues.join_asof(reached, left_on="issue_time", right_on="reached", by="series", check_sortedness=False)
    row = newest["row"].cast(pl.Int64).fill_null(-1).to_numpy().copy()
    issue, known, replaced = map(microseconds, (issues["issue_time"], vintages["known_at"], vintages["replaced"]))
    starts_series = vintages["series"].is_first_distinct().to_numpy()
    open_ = np.flatnonzero(row >= 0)
    while len(open_ := open_[(known[row[open_]] > issue[open_]) | (replaced[row[open_]] <= issue[open_])]):
        row[open_] = np.where(starts_series[row[open_]], -1, row[open_] - 1)
        open_ = open_[row[open_] >= 0]
    picked = pl.Series(row).replace(-1, None)
    return issues.with_columns(
        latest_time=vintages["time"].gather(picked), latest_value=vintages["value"].gather(picked)
    )
