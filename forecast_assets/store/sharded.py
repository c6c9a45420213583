"""Tables that are written and read a shard at a time. In the store, such a table is still one Parquet file.

Its rows lie shard after shard, behind any that all shards share, and a label says where each shard begins.
"""

import json
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.core.shards import MOST_SHARDS, WHOLE, Shard, shard_numbers
from forecast_assets.store.store import ROW_GROUP, Store

_LABEL = "shards"
_ROW_GROUP = 16_384
_GROUPS_A_SHARD = 4  # at least, so that reading one shard decodes little of its neighbours


def _spans(starts: Sequence[int], shard: Shard) -> list[tuple[int, int]]:
    """The offsets and lengths of the shared rows, and of those that hold a shard's."""
    count = len(starts) - 1
    first, end = shard.number * count // shard.count, -(-(shard.number + 1) * count // shard.count)
    return [(0, starts[0]), (starts[first], starts[end] - starts[first])]


@dataclass(frozen=True)
class Piece:
    rows: pl.LazyFrame
    starts: Sequence[int]  # of each shard, and last the number of rows

    @classmethod
    def cut(cls, rows: pl.DataFrame, numbers: NDArray[np.int64]) -> "Piece":
        """`numbers` are the rows' shards in the finest cut, or −1 for those that all share."""
        starts = np.bincount(numbers + 1, minlength=MOST_SHARDS + 1).cumsum().tolist()
        return cls(rows[np.argsort(numbers.astype(np.int16), kind="stable")].lazy(), starts)

    def of(self, shard: Shard, *where: pl.Expr) -> pl.DataFrame:
        """Of a cut that is finer than its own, the rows need a `series`."""
        if shard == WHOLE:
            return self.rows.filter(True, *where).collect()
        shared, own = _spans(self.starts, shard)
        parts = (self.rows.slice(*span).filter(True, *where) for span in ([shared, own] if shared[1] else [own]))
        rows = pl.concat(part.collect(engine="streaming") for part in parts)
        return shard.of(rows) if shard.count >= len(self.starts) else rows


def stored_starts(store: Store, key: str) -> list[int]:
    starts: list[int] | None = json.loads(store.labels(key).get(_LABEL, "null"))
    return starts or [0, store.scan(key).select(pl.len()).collect().item()]


def read_shard(store: Store, key: str, shard: Shard, *where: pl.Expr) -> pl.DataFrame:
    if shard == WHOLE:
        return store.read(key).filter(True, *where)
    return Piece(store.scan(key), stored_starts(store, key)).of(shard, *where)


def parts_of(rows: pl.DataFrame, shard: Shard, count: int) -> Iterator[pl.DataFrame]:
    """A shard's rows, for each of its parts in a cut of at least `count`. Those that name no series are in all."""
    if len(parts := shard.parts(count)) == 1:
        return iter([rows])
    numbers, is_shared = pl.Series(shard_numbers(rows["series"], count)), rows["series"].is_null()
    return (rows.filter((numbers == part.number) | is_shared) for part in parts)


def scan_last_shard(store: Store, key: str) -> pl.LazyFrame:
    starts = stored_starts(store, key)
    return store.scan(key).slice(starts[-2] if len(starts) > 2 else 0)


class Scratch:
    """A temporary folder, which lasts as long as this object."""

    def __init__(self) -> None:
        self._files = 0

    @cached_property
    def _folder(self) -> Path:
        folder = tempfile.mkdtemp(prefix="forecast-assets-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def keep(self, rows: pl.DataFrame) -> pl.LazyFrame:
        self._files += 1
        rows.write_parquet(
            path := self._folder / f"{self._files}.parquet", compression="lz4", row_group_size=_ROW_GROUP
        )
        return pl.scan_parquet(path, glob=False, hive_partitioning=False)


class Spool:
    """A table that is being made, shard after shard. If there are several, they wait on disk."""

    def __init__(self) -> None:
        self._scratch = Scratch()
        self._parts: list[pl.LazyFrame] = []
        self._starts = [0]

    def add(self, shard: Shard, rows: pl.DataFrame) -> None:
        """Rows that name no series are taken from the first shard alone."""
        if shard != WHOLE and "series" in rows.columns and rows["series"].has_nulls():
            if not self._parts:
                self._parts.append((shared := rows.filter(pl.col("series").is_null())).lazy())
                self._starts[0] = shared.height
            rows = rows.drop_nulls("series")
        self._parts.append(rows.lazy() if shard == WHOLE else self._scratch.keep(rows))
        self._starts.append(self._starts[-1] + rows.height)

    @property
    def height(self) -> int:
        return self._starts[-1]

    def scan(self) -> pl.LazyFrame:
        return self._parts[0] if len(self._parts) == 1 else pl.concat(self._parts, parallel=False)

    def of(self, shard: Shard) -> pl.DataFrame:
        count = len(self._starts) - 1
        if shard != WHOLE and shard.count >= count and not self._starts[0]:
            rows = self._parts[shard.number * count // shard.count - count].collect()
            return rows if shard.count == count else shard.of(rows)
        return Piece(self.scan(), self._starts).of(shard)

    def where(self, which: pl.Expr) -> "Spool":
        """Some of its rows."""
        some = copy(self)
        some._parts = [part.filter(which) for part in self._parts]
        counts = [part.select(pl.len()).collect().item() for part in some._parts]
        some._starts = np.cumsum(counts if self._starts[0] else [0, *counts]).tolist()
        return some

    def put(self, store: Store, key: str, labels: Mapping[str, str] | None = None) -> None:
        if len(self._starts) == 2:
            store.put(key, self.of(WHOLE), labels)
        else:
            group = np.clip(self.height // (_GROUPS_A_SHARD * len(self._starts)), 1, ROW_GROUP)
            store.put(key, self.scan(), {**(labels or {}), _LABEL: json.dumps(self._starts)}, int(group))
