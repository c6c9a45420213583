"""One product's tables and records, each under a key such as `ledger/000001.json` or `scores/abc.parquet`.

What a key holds is either named by its content, and so never changes, or replaced whole. Only decisions take the lock;
everything else is safe to write twice, and readers never wait. Pruning alone waits for runs to end.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import polars as pl
from pydantic import BaseModel

from forecast_assets.core.errors import StoreError
from forecast_assets.core.identity import frame_fingerprint
from forecast_assets.store.local import LocalFolder

Record = TypeVar("Record", bound=BaseModel)
FORMAT_VERSION, FORMAT = 1, "format.json"
ROW_GROUP = 65_536
_OUTLIVE_A_START = (FORMAT, "forecasts/", "inputs/deleted_", "set_aside/")


class Format(BaseModel):
    version: int


@dataclass
class _Held:
    name: str
    digest: bytes  # of the file
    table: pl.DataFrame
    verified: bool = False


def table_key(kind: str, name: str) -> str:
    return f"{kind}/{name}.parquet"


def _as_json(record: BaseModel) -> Callable[[Path], object]:
    return lambda file: file.write_text(record.model_dump_json(), encoding="utf-8")


class Store:
    def __init__(self, folder: Path) -> None:
        self._files = LocalFolder(folder)
        self._last: dict[str, _Held] = {}  # by kind
        if self.exists(FORMAT) and (found := self.record(FORMAT, Format).version) > FORMAT_VERSION:
            raise StoreError(
                f"{self.where(FORMAT)} says format {found}, and this version reads up to {FORMAT_VERSION}. "
                "Upgrade forecast-assets."
            )

    def prepare(self) -> None:
        """Mark the store with its format, and clear what killed writers left."""
        if not self.exists(FORMAT):
            self.put_record(FORMAT, Format(version=FORMAT_VERSION))
        self._files.tidy()

    def locked(self) -> AbstractContextManager[None]:
        """Hold the product's lock."""
        return self._files.locked()

    def in_use(self, *, alone: bool = False) -> AbstractContextManager[None]:
        """Runs share the store. Pruning has it alone, since a run can be reading what no decision names yet."""
        return self._files.in_use(alone=alone)

    def where(self, key: str = "") -> str:
        """For messages."""
        return self._files.where(key)

    def exists(self, key: str) -> bool:
        return self._files.exists(key)

    def keys(self, prefix: str = "") -> list[str]:
        """Those that begin with a text, sorted."""
        return self._files.keys(prefix)

    def size(self, key: str) -> int:
        with self._reading(key):
            return self._files.size(key)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise StoreError(f"{self.where(key)} is missing.") from None
        except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise StoreError(f"{self.where(key)} cannot be read: {str(error).splitlines()[0]}") from None

    def record(self, key: str, model: type[Record]) -> Record:
        with self._reading(key):
            return model.model_validate_json(self._files.read(key))

    def labels(self, key: str) -> dict[str, str]:
        with self._reading(key):
            return pl.read_parquet_metadata(self.where(key))

    def _scan(self, key: str) -> pl.LazyFrame:
        return pl.scan_parquet(self.where(key), glob=False, hive_partitioning=False)

    def scan(self, key: str) -> pl.LazyFrame:
        """A table that is missing or cut short is named here, not where the frame is collected."""
        self.labels(key)
        return self._scan(key)

    def read(self, key: str, columns: list[str] | None = None) -> pl.DataFrame:
        with self._reading(key):
            return pl.read_parquet(self.where(key), columns=columns, glob=False, hive_partitioning=False)

    def read_all(self, keys: Iterable[str]) -> list[pl.DataFrame]:
        """Many small tables at once. If that fails, they are read one by one, to name the one at fault."""
        keys = list(keys)
        with suppress(StoreError), self._reading(""):
            return pl.collect_all(map(self._scan, keys))
        return [self.read(key) for key in keys]

    def stack(self, keys: Iterable[str], schema: pl.Schema, *where: pl.Expr) -> pl.DataFrame:
        """As `read_all`, but as one table of only these columns, which is faster. One that a table lacks is null."""
        keys = list(keys)
        with suppress(StoreError), self._reading(""):
            scan = pl.scan_parquet(
                [self.where(key) for key in keys],
                schema=schema,
                missing_columns="insert",
                extra_columns="ignore",
                glob=False,
                hive_partitioning=False,
            )
            return scan.filter(True, *where).collect().rechunk()
        whole = pl.concat([schema.to_frame(), *self.read_all(keys)], how="diagonal_relaxed")
        return whole.select(schema.names()).filter(True, *where).rechunk()

    def put(self, key: str, table: pl.DataFrame, labels: Mapping[str, str] | None = None) -> None:
        def fill(file: Path) -> None:
            table.write_parquet(
                file, compression="zstd", compression_level=1, row_group_size=ROW_GROUP, metadata=dict(labels or {})
            )

        self._files.write(key, fill)

    def put_record(self, key: str, record: BaseModel) -> None:
        self._files.write(key, _as_json(record))

    def create(self, key: str, record: BaseModel) -> bool:
        """Store a record unless the key is taken. Of several writers, exactly one gets True."""
        return self._files.create(key, _as_json(record))

    def delete(self, key: str) -> None:
        self._files.delete(key)

    def _digest(self, key: str) -> bytes:
        with self._reading(key):
            return hashlib.sha256(self._files.read(key)).digest()

    def keep(self, kind: str, table: pl.DataFrame) -> str:
        """Store a table under the hash of its content, and return that name."""
        name = frame_fingerprint(table)
        if not self.exists(key := table_key(kind, name)):
            self.put(key, table)
            self._last[kind] = _Held(name, self._digest(key), table, verified=True)
        return name

    def get(self, kind: str, name: str, *, verify: bool = False) -> pl.DataFrame:
        """A run asks for one table many times. It is decoded and verified only if its bytes are new to this store."""
        key, held = table_key(kind, name), self._last.get(kind)
        digest = self._digest(key)
        if held is None or (held.name, held.digest) != (name, digest):
            held = self._last[kind] = _Held(name, digest, self.read(key))
        if verify and not held.verified:
            if frame_fingerprint(held.table) != name:
                raise StoreError(f"{self.where(key)} is damaged: its content does not match its name.")
            held.verified = True
        return held.table.clone()

    def clear(self, *, into: str | None = None) -> None:
        """Delete, or move `into` a prefix, all but the stored fits and the rows of files that no longer exist."""
        with self.locked():
            # The ledger goes first, and in one step: without it, nothing else in the store is in force.
            aside = into or f"cleared/{uuid4().hex}"
            if self.keys("ledger/"):
                self._files.move("ledger", f"{aside}/ledger")
            for key in self.keys():
                if key.startswith(_OUTLIVE_A_START):
                    continue
                if into is None:
                    self.delete(key)
                else:
                    self._files.move(key, f"{into}/{key}")


def table_keys(kind: str, names: Iterable[str | None]) -> list[str]:
    """Of the tables that a ledger's entries name."""
    return [table_key(kind, name) for name in names if name]
