"""Cutting a large panel into shards: random samples of its series, each small enough to work on alone.

A series' shard follows from its key and the number of shards. That number is a power of two, so each shard of a
coarser cut is a run of shards of a finer one.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.identity import row_hashes

MOST_SHARDS = 256
PROGRESS = logging.getLogger("forecast_assets.progress")
_FEWEST_SERIES = 32  # in a shard, on average
_SPELLING = r"\.0\b|[^\p{L}1-9]"


def shard_numbers(series: pl.Series, count: int) -> NDArray[np.int64]:
    """Ids that differ only in case, punctuation or zeros share a shard, so a respelled id meets its history."""
    if count == 1 or series.is_empty():
        return np.zeros(len(series), np.int64)
    repeats, runs = series.rle().struct.unnest()
    keys = runs.unique(maintain_order=True)
    plain = keys.cast(pl.String).str.to_lowercase().str.replace_all(_SPELLING, "")
    numbers = pl.Series(row_hashes(plain.to_frame()) % np.uint64(MOST_SHARDS)).cast(pl.Int64) * count // MOST_SHARDS
    return np.repeat(runs.replace_strict(keys, numbers).to_numpy(), repeats.to_numpy())


@dataclass(frozen=True, order=True)
class Shard:
    number: int = 0
    count: int = 1

    def of(self, rows: pl.DataFrame) -> pl.DataFrame:
        """The rows of its series, and those that name no series."""
        if self.count == 1:
            return rows
        return rows.filter(
            pl.Series(shard_numbers(rows["series"], self.count) == self.number) | rows["series"].is_null()
        )

    def parts(self, count: int) -> list["Shard"]:
        """Itself in a cut that is at least as fine."""
        each = max(1, count // self.count)
        return [Shard(self.number * each + place, self.count * each) for place in range(each)]


WHOLE = Shard()


def shards_for(cells: int, series: int, most_cells: int) -> list[Shard]:
    count = 1
    while cells > count * most_cells and series >= 2 * count * _FEWEST_SERIES and count < MOST_SHARDS:
        count *= 2
    return WHOLE.parts(count)


def in_turn(shards: Sequence[Shard], doing: str) -> Iterator[Shard]:
    """Says how far the work has come."""
    for shard in shards:
        if shard.count > 1:
            PROGRESS.info("%s: shard %d of %d", doing, shard.number + 1, shard.count)
        yield shard


def by_shard(rows: pl.DataFrame, shards: Sequence[Shard]) -> Iterator[tuple[Shard, pl.DataFrame]]:
    """The shards that have any of the rows, each with its own."""
    numbers = shard_numbers(rows["series"], len(shards))
    for number in np.flatnonzero(np.bincount(numbers)).tolist():
        yield shards[number], rows if len(shards) == 1 else rows.filter(numbers == number)
