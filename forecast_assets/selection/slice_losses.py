"""A slice's losses as dense arrays of methods by cells, from which every comparison is made.

A comparison uses the cells that hold all of *its* methods and no others, so a further method can split cells but
cannot change the cases on which the rest are compared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from math import ceil
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.leads import round_calendar
from forecast_assets.selection.score_sums import SLICE_KEYS, Indexes, cell_codes, run_starts, sorted_codes
from forecast_assets.stats.arrays import ROUNDING, Array, Mask

_POOL_JOINER = " + "


class Slice(NamedTuple):
    series: str | None
    variable: str
    lead_bucket: str | None


def pool_of(config: ProductConfig, lead_bucket: str | None) -> tuple[str, ...]:
    """The buckets that are gated together with this one, itself included; empty if it is gated alone."""
    return next((pool for pool in config.gate.pool if lead_bucket in pool and len(pool) > 1), ())


def gate_slice(config: ProductConfig, key: Slice) -> Slice:
    """The slice whose evidence decides this one."""
    return key._replace(lead_bucket=_POOL_JOINER.join(pool_of(config, key.lead_bucket)) or key.lead_bucket)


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
    methods: tuple[str, ...]  # sorted
    references: tuple[str, ...]  # those that have scores here, in the config's order
    overlap: int
    present: Mask  # (methods, cells), with the cells in order of round
    loss: Array  # (methods, cells): sums, 0 where absent
    cases: Array  # this and the rest are per cell
    round: Indexes  # microseconds since the epoch
    is_due: Mask
    valid: Indexes  # (3, cells): the first and the last valid time, and the number of distinct ones

    def rows(self, methods: Sequence[str]) -> Indexes:
        return np.array([self.methods.index(method) for method in methods], dtype=np.intp)

    def counted(self) -> Self:
        """Only the rounds whose truth is due."""
        due = self.is_due
        cells = {name: getattr(self, name)[..., due] for name in ("present", "loss", "cases", "round", "valid")}
        return replace(self, is_due=due[due], **cells)

    @cached_property
    def _round_starts(self) -> Indexes:
        return run_starts(self.round)

    @property
    def rounds(self) -> Indexes:
        return self.round[self._round_starts]

    def by_round(self, values: Array) -> Array:
        one_cell_each = self._round_starts.size == self.round.size
        return values if one_cell_each else np.add.reduceat(values, self._round_starts, axis=-1)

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
    return column.to_physical().to_numpy().astype(np.intp, copy=False)


def _pivot(scores: pl.DataFrame, key: Slice, config: ProductConfig, cutoff: datetime) -> SliceLosses:
    """One slice's rows, which may span the buckets of a pool."""
    methods = tuple(scores["method"].unique().sort())
    buckets = sorted_codes(scores, ["lead_bucket"])
    cells, first, columns = np.unique(
        cell_codes(scores) * (buckets.max() + 1) + buckets, return_index=True, return_inverse=True
    )
    loss = np.full((len(methods), cells.size), np.nan)
    loss[sorted_codes(scores, ["method"]) - 1, columns] = scores["loss"].to_numpy()
    cases = scores["n_loss"].fill_null(0).to_numpy()[first].astype(float)
    present = np.isfinite(loss) & (cases > 0)

    rounds, due, buckets = _integers(scores["round"])[first], _integers(scores["due"])[first], buckets[first]
    if (pooled := np.unique(buckets)).size > 1:
        # A recent round has no row yet for the pool's longer buckets, so its own `due` would count it too early.
        wait = max(int(np.median((due - rounds)[buckets == bucket])) for bucket in pooled)
        starts = run_starts(rounds)
        due = np.maximum(np.repeat(np.maximum.reduceat(due, starts), np.diff(starts, append=due.size)), rounds + wait)
    longest = int(scores["lead"].to_numpy().max()) * config.calendar.length
    return SliceLosses(
        key=key,
        methods=methods,
        references=tuple(name for name in dict.fromkeys(config.references_for(key.variable)) if name in methods),
        overlap=max(1, ceil(longest / round_calendar(config).length)),
        present=present,
        loss=np.where(present, loss, 0),
        cases=cases,
        round=rounds,
        is_due=due <= round(cutoff.timestamp() * 1e6),
        valid=np.stack([_integers(scores[name])[first] for name in ("first_valid", "last_valid", "valid_times")]),
    )


def slice_losses(
    scores: pl.DataFrame, config: ProductConfig, cutoff: datetime, *, pooled: bool = False
) -> Iterator[SliceLosses]:
    """Every slice, or with `pooled` every slice of the gate, in order of series, variable and lead."""
    needed = ("method", "round", "cell", "due", "lead", "loss", "n_loss", "first_valid", "last_valid", "valid_times")
    parts: dict[Slice, list[pl.DataFrame]] = {}
    for values, part in scores.select(*SLICE_KEYS, *needed).partition_by(SLICE_KEYS, as_dict=True).items():
        key = Slice(*values)
        parts.setdefault(gate_slice(config, key) if pooled else key, []).append(part)

    def position(key: Slice) -> tuple[str, str, int, str]:
        lead = max(int(part["lead"].to_numpy().max()) for part in parts[key])
        return key.series or "", key.variable, lead, key.lead_bucket or ""

    for key in sorted(parts, key=position):
        yield _pivot(pl.concat(parts[key]), key, config, cutoff)
