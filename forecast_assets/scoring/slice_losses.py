"""A slice's losses as dense arrays of methods by cells, from which every comparison is made.

A comparison uses the cells that hold all of *its* methods and no others, so a further method can split cells but
cannot change the cases on which the rest are compared.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.leads import round_calendar
from forecast_assets.scoring.score_sums import SLICE_KEYS, Indexes, cell_codes, ranks, run_starts, sorted_codes
from forecast_assets.stats.arrays import ROUNDING, Array, Mask

_POOL_JOINER = " + "
_VALID = ("first_valid", "last_valid", "valid_times")


class Slice(NamedTuple):
    series: str | None
    variable: str
    lead_bucket: str | None


def gate_slice(config: ProductConfig, key: Slice) -> Slice:
    """The slice whose evidence decides this one: its pool, or itself."""
    pool = next((pool for pool in config.gate.pool if key.lead_bucket in pool), None)
    return key._replace(lead_bucket=_POOL_JOINER.join(pool)) if pool else key


@dataclass(frozen=True)
class Differences:
    """Reference loss − method loss for some pairs, (pairs, rounds); NaN in a round with no common case."""

    values: Array

    @cached_property
    def rounds(self) -> Indexes:
        return (~np.isnan(self.values)).sum(axis=1)

    @cached_property
    def batches(self) -> list[tuple[Indexes, Array]]:
        """The pairs with equally many rounds, and their series with the gaps closed."""
        groups = [np.flatnonzero(self.rounds == count) for count in np.unique(self.rounds) if count]
        return [(rows, (block := self.values[rows])[~np.isnan(block)].reshape(rows.size, -1)) for rows in groups]


@dataclass(frozen=True)
class SliceLosses:
    key: Slice
    parts: tuple[Slice, ...]  # the slices of a pool, or only this one
    methods: tuple[str, ...]  # sorted
    references: tuple[str, ...]  # those that have scores here, in the config's order
    overlap: int
    present: Mask  # (methods, cells), with the cells in order of round
    loss: Array  # (methods, cells): sums, 0 where absent
    cases: Array  # those with a loss; this and the rest are per cell
    scored: Indexes  # the cases with truth
    round: Indexes  # microseconds since the epoch
    part: Indexes
    is_due: Mask
    valid: Indexes  # (3, cells): the first and the last valid time, and the number of distinct ones

    def rows(self, methods: Sequence[str]) -> Indexes:
        return np.array([self.methods.index(method) for method in methods], dtype=np.intp)

    def counted(self) -> Self:
        """Only the rounds whose truth is due."""
        per_cell = ("present", "loss", "cases", "scored", "round", "part", "is_due", "valid")
        due: dict[str, Any] = {name: np.compress(self.is_due, getattr(self, name), axis=-1) for name in per_cell}
        return replace(self, **due)

    @cached_property
    def _round_starts(self) -> Indexes:
        return run_starts(self.round)

    @property
    def rounds(self) -> Indexes:
        return self.round[self._round_starts]

    def by_round(self, values: Array) -> Array:
        one_cell_each = self._round_starts.size == self.round.size
        return values if one_cell_each else np.add.reduceat(values, self._round_starts, axis=-1)

    def rounds_forecast(self) -> Indexes:
        """How many rounds each method has a loss in."""
        return (self.by_round(self.present * self.cases) > 0).sum(axis=1)

    def common(self, rows: Indexes) -> tuple[Array, Array]:
        """These methods' mean loss in each round that has cases common to all, and the number of those cases."""
        shared = self.present[rows].all(axis=0)
        cases = self.by_round(self.cases * shared)
        return self.by_round(self.loss[rows] * shared)[:, cases > 0] / cases[cases > 0], cases[cases > 0]

    def skill(self, methods: Indexes, references: Indexes) -> tuple[Array, Array]:
        """Each pair's common cases, and 1 − loss(method) / loss(reference) on them."""
        shared = self.present[methods] & self.present[references]
        own, theirs = ((self.loss[rows] * shared).sum(axis=1) for rows in (methods, references))
        skill = 1 - own / np.where(theirs > 0, theirs, np.nan)
        return (self.cases * shared).sum(axis=1), np.where(np.abs(skill) <= ROUNDING, 0, skill)

    def differences(self, methods: Indexes, references: Indexes) -> Differences:
        shared = self.present[methods] & self.present[references]
        theirs = self.loss[references]
        gains = theirs - self.loss[methods]
        gains *= shared & (np.abs(gains) > ROUNDING * theirs)
        cases = self.by_round(self.cases * shared)
        return Differences(self.by_round(gains) / np.where(cases > 0, cases, np.nan))


def _integers(column: pl.Series) -> Indexes:
    return column.to_physical().fill_null(0).to_numpy().astype(np.intp, copy=False)


def _round_due(due: Indexes, rounds: Indexes, parts: Indexes) -> Indexes:
    """When the whole of each cell's round is due."""
    if parts.any():
        # A recent round has no row yet for a pool's longer buckets, so its own `due` would count it too early.
        wait = max(int(np.median((due - rounds)[parts == part])) for part in np.unique(parts))
        due = np.maximum(due, rounds + wait)
    starts = run_starts(rounds)
    return np.repeat(np.maximum.reduceat(due, starts), np.diff(starts, append=due.size))


class _Pivot:
    """The scores as plain arrays, with their text turned into numbers once."""

    def __init__(self, scores: pl.DataFrame) -> None:
        codes = sorted_codes(scores, SLICE_KEYS)
        order = np.argsort(codes, kind="stable")
        starts = run_starts(codes[order])
        keys = [Slice(*row) for row in scores.select(SLICE_KEYS)[order[starts]].iter_rows()]
        self.rows = dict(zip(keys, np.split(order, starts[1:]), strict=True))
        self.names, self.method = ranks(scores["method"])
        self.cell, self.loss = cell_codes(scores), scores["loss"].to_numpy()
        self.columns = {name: _integers(scores[name]) for name in ("round", "due", "lead", "n", "n_loss", *_VALID)}
        self.lead = {key: int(self.columns["lead"][rows].max()) for key, rows in self.rows.items()}

    def losses(self, key: Slice, parts: Sequence[Slice], config: ProductConfig, cutoff: datetime) -> SliceLosses:
        rows = np.concatenate([self.rows[part] for part in parts])
        part = np.repeat(np.arange(len(parts)), [self.rows[part].size for part in parts])
        _, first, cell = np.unique(self.cell[rows] * len(parts) + part, return_index=True, return_inverse=True)
        method = self.method[rows]
        occurs = np.bincount(method) > 0
        methods = tuple(self.names[code] for code in np.flatnonzero(occurs))
        loss = np.full((len(methods), first.size), np.nan)
        loss[np.cumsum(occurs)[method] - 1, cell] = self.loss[rows]

        cells = {name: column[rows[first]] for name, column in self.columns.items()}
        present = np.isfinite(loss) & (cells["n_loss"] > 0)
        due = _round_due(cells["due"], cells["round"], part[first])
        longest = max(self.lead[part] for part in parts) * config.calendar.length
        return SliceLosses(
            key=key,
            parts=tuple(parts),
            methods=methods,
            references=tuple(name for name in dict.fromkeys(config.references_for(key.variable)) if name in methods),
            overlap=max(1, ceil(longest / round_calendar(config).length)),
            present=present,
            loss=np.where(present, loss, 0),
            cases=cells["n_loss"].astype(float),
            scored=cells["n"],
            round=cells["round"],
            part=part[first],
            is_due=due <= round(cutoff.timestamp() * 1e6),
            valid=np.stack([cells[name] for name in _VALID]),
        )


@dataclass(frozen=True)
class Slices:
    """One look's scores by slice, in order of series, variable and lead. The board, the tests and the gate share it."""

    scores: pl.DataFrame
    config: ProductConfig
    cutoff: datetime

    @cached_property
    def each(self) -> list[SliceLosses]:
        return self._pivoted(lambda key: key)

    @cached_property
    def gated(self) -> list[SliceLosses]:
        """The slices of the gate, in which a pool is one."""
        return self._pivoted(partial(gate_slice, self.config)) if self.config.gate.pool else self.each

    def _pivoted(self, whole: Callable[[Slice], Slice]) -> list[SliceLosses]:
        if self.scores.is_empty():
            return []
        pivot = _Pivot(self.scores)
        parts: dict[Slice, list[Slice]] = {}
        for key in sorted(pivot.rows, key=lambda key: (key.series or "", key.variable, pivot.lead[key])):
            parts.setdefault(whole(key), []).append(key)
        return [pivot.losses(key, members, self.config, self.cutoff) for key, members in parts.items()]
