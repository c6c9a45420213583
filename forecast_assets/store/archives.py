"""A large table's old rows in a file of their own, so that adding new ones does not read or write them again.

The table's own file names its archive in a label. An archive is written first and never changes, so replacing that
one file changes both at once.
"""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime

import polars as pl
from pydantic import BaseModel

from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.store.sharded import Spool, read_shard
from forecast_assets.store.store import Store

_LABEL = "archive"
_IS_DATED = pl.col("series").is_not_null() & pl.col("time").is_not_null()


class Archive(BaseModel):
    key: str
    until: datetime  # it has the rows that name a series and an earlier time


def is_before(until: datetime) -> pl.Expr:
    return _IS_DATED & (pl.col("time") < until)


@dataclass(frozen=True)
class Archived:
    """A stored table, which may have an archive."""

    store: Store
    key: str

    @property
    def archive(self) -> Archive | None:
        label = self.store.labels(self.key).get(_LABEL) if self.store.exists(self.key) else None
        return Archive.model_validate_json(label) if label else None

    @property
    def keys(self) -> list[str]:
        return [archive.key, self.key] if (archive := self.archive) else [self.key]

    @property
    def archive_prefix(self) -> str:
        return f"{self.key.removesuffix('.parquet')}-until-"

    def scan(self) -> pl.LazyFrame:
        return pl.concat(map(self.store.scan, self.keys))

    def read(self, shard: Shard = WHOLE) -> pl.DataFrame:
        return pl.concat(read_shard(self.store, key, shard) for key in self.keys)

    def drop_replaced(self) -> None:
        """Delete the archives that it no longer names."""
        for key in set(self.store.keys(self.archive_prefix)) - set(self.keys):
            self.store.delete(key)


@dataclass(frozen=True)
class Draft:
    """What a table is to hold: some rows, beside its archive if that is `kept` as it is."""

    table: Archived
    rows: Spool
    kept: Archive | None = None

    def of(self, shard: Shard) -> pl.DataFrame:
        old = [read_shard(self.table.store, self.kept.key, shard)] if self.kept else []
        return pl.concat([*old, self.rows.of(shard)])

    def scan(self) -> pl.LazyFrame:
        return pl.concat([self.table.store.scan(self.kept.key), self.rows.scan()]) if self.kept else self.rows.scan()

    def put(self, until: datetime | None, labels: Mapping[str, str]) -> None:
        """Unless the archive is kept, the rows before `until` go to a new one. Each file gets the labels."""
        store, archive, rows = self.table.store, self.kept, self.rows
        if until and not archive and (old := rows.where(is_before(until))).height:
            name = f"{self.table.archive_prefix}{until:%Y%m%d}-{uuid.uuid4().hex[:8]}.parquet"
            archive, rows = Archive(key=name, until=until), rows.where(~is_before(until))
            old.put(store, archive.key, labels)
        rows.put(store, self.table.key, {**labels, **({_LABEL: archive.model_dump_json()} if archive else {})})
