"""One product's tables and records, each under a key such as `ledger/000001.json` or `scores/abc.parquet`.

What a key holds is either named by its content, and so never changes, or replaced whole. Only decisions take the lock;
everything else is safe to write twice, and readers never wait. Pruning alone waits for runs to end.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import polars as pl
from pydantic import BaseModel, JsonValue, RootModel

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import InputError, StoreError
from forecast_assets.core.identity import frame_fingerprint
from forecast_assets.store.bucket import Bucket
from forecast_assets.store.local import LocalFolder
from forecast_assets.store.receipts import DISPOSABLE
from forecast_assets.store.s3 import at_once

Record = TypeVar("Record", bound=BaseModel)
FORMAT_VERSION, FORMAT = 2, "format.json"
_HALF_COPIED = 0  # the format of a store while it is being copied
SET_ASIDE = "set_aside/"
ROW_GROUP = 65_536
# Each of these vouches for what follows it, so a start over that is killed leaves nothing that looks damaged.
_CLEARED_FIRST = ("last_run.json", "ledger", "replay", "inputs/manifest.json", "evaluations")
_OUTLIVE_A_START = (FORMAT, "forecasts/", "inputs/deleted_", "corrections/", "outbox/", SET_ASIDE)


class Format(BaseModel):
    version: int


def table_key(kind: str, name: str) -> str:
    return f"{kind}/{name}.parquet"


def _as_json(record: BaseModel) -> Callable[[Path], object]:
    return lambda file: file.write_text(record.model_dump_json(), encoding="utf-8")


def _scanned(table: str | bytes) -> pl.LazyFrame:
    return pl.scan_parquet(table, glob=False, hive_partitioning=False)


class Store:
    def __init__(self, place: Path | Address, root: Path | None = None) -> None:
        """In the project folder `root`, a store in a bucket keeps copies of its largest tables."""
        self._files = Bucket(place, root) if isinstance(place, Address) else LocalFolder(place)
        self._name = place.name
        self._verified: set[tuple[str, bytes]] = set()  # keys, with the digests of their files
        found = Format(version=FORMAT_VERSION)
        with suppress(StoreError):  # the store is new, or its check names the damage
            found = self.record(FORMAT, Format)
        if found.version > FORMAT_VERSION:
            raise StoreError(
                f"{self.where(FORMAT)} says format {found.version}, and this version reads up to {FORMAT_VERSION}. "
                "Upgrade forecast-assets."
            )
        if found.version == _HALF_COPIED:
            raise StoreError(
                f"{place} is not copied whole yet. Finish that with `forecast-assets copy-store {self._name}`."
            )

    def prepare(self) -> None:
        """Mark the store with its format, and clear what killed writers left."""
        if not self.exists(FORMAT):
            self.put_record(FORMAT, Format(version=FORMAT_VERSION))
        self._files.tidy()

    def upgrade(self) -> None:
        """Before a whole store takes new inputs. An earlier format is a part of this one, so only the mark changes."""
        if self.record(FORMAT, Format).version < FORMAT_VERSION:
            self.put_record(FORMAT, Format(version=FORMAT_VERSION))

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

    def was_written(self, key: str) -> bool:
        """It exists, or has been lost."""
        return self._files.exists(key) or self._files.receipt(key) is not None

    def keys(self, prefix: str = "") -> list[str]:
        """Those that begin with a text, sorted."""
        return self._files.keys(prefix)

    def size(self, key: str) -> int:
        with self._reading(key):
            return self._files.size(key)

    def damage(self, key: str, state: str = "damaged") -> StoreError:
        remedy = "Run" if key.startswith(DISPOSABLE) else "Restore it from a backup, or run"
        return StoreError(f"{self.where(key)} is {state}. {remedy} `forecast-assets repair {self._name}`.")

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self.damage(key, "missing") from None
        except PermissionError as error:
            raise StoreError(f"{self.where(key)} cannot be read: {error.strerror}.") from None
        except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise self.damage(key) from error

    def record(self, key: str, model: type[Record]) -> Record:
        with self._reading(key):
            return model.model_validate_json(self._files.read(key))

    def labels(self, key: str) -> dict[str, str]:
        with self._reading(key):
            return pl.read_parquet_metadata(self._files.footer(key))

    def scan(self, key: str) -> pl.LazyFrame:
        """A table that is missing or cut short is named here, not where the frame is collected."""
        with self._reading(key):
            pl.read_parquet_metadata(table := self._files.scannable(key))
            return _scanned(table)

    def read(self, key: str, columns: list[str] | None = None) -> pl.DataFrame:
        with self._reading(key):
            [table] = self._files.tables([key])
            return pl.read_parquet(table, columns=columns, glob=False, hive_partitioning=False)

    def read_all(self, keys: Iterable[str]) -> list[pl.DataFrame]:
        """Many small tables at once. If that fails, they are read one by one, to name the one at fault."""
        keys = list(keys)
        with suppress(StoreError), self._reading(""):
            return pl.collect_all(map(_scanned, self._files.tables(keys)))
        return [self.read(key) for key in keys]

    def stack(self, keys: Iterable[str], schema: pl.Schema, *where: pl.Expr) -> pl.DataFrame:
        """As `read_all`, but as one table of only these columns, which is faster. One that a table lacks is null."""
        keys = list(keys)
        with suppress(StoreError), self._reading(""):
            scan = pl.scan_parquet(
                self._files.tables(keys),
                schema=schema,
                missing_columns="insert",
                extra_columns="ignore",
                glob=False,
                hive_partitioning=False,
            )
            return scan.filter(True, *where).collect().rechunk()
        whole = pl.concat([schema.to_frame(), *self.read_all(keys)], how="diagonal_relaxed")
        return whole.select(schema.names()).filter(True, *where).rechunk()

    def put(
        self,
        key: str,
        table: pl.DataFrame | pl.LazyFrame,
        labels: Mapping[str, str] | None = None,
        group: int = ROW_GROUP,
    ) -> None:
        """A lazy table is never held whole. A `group` of rows is the least that can be read of it."""

        def fill(file: Path) -> None:
            (table.write_parquet if isinstance(table, pl.DataFrame) else table.sink_parquet)(
                file, compression="zstd", compression_level=1, row_group_size=group, metadata=dict(labels or {})
            )

        self._files.write(key, fill)

    def put_record(self, key: str, record: BaseModel) -> None:
        self._files.write(key, _as_json(record))

    def create(self, key: str, record: BaseModel) -> bool:
        """Store a record unless the key is taken. Of several writers, exactly one gets True."""
        return self._files.write(key, _as_json(record), replace=False)

    def delete(self, key: str) -> None:
        self._files.delete(key)

    def keep(self, kind: str, table: pl.DataFrame) -> str:
        """Store a table under the hash of its content, and return that name."""
        name = frame_fingerprint(table)
        if not self.exists(key := table_key(kind, name)):
            self.put(key, table)
        return name

    def get(self, kind: str, name: str, *, verify: bool = False) -> pl.DataFrame:
        """With `verify`, its content is held against its name, unless these very bytes have passed before."""
        table = self.read(key := table_key(kind, name))
        if verify and (file := (key, hashlib.sha256(self._files.read(key)).digest())) not in self._verified:
            if frame_fingerprint(table) != name:
                raise self.damage(key)
            self._verified.add(file)
        return table

    def unreceipted(self) -> list[str]:
        """What an earlier release wrote, or a writer that was killed."""
        keys = (key for key in self.keys() if key.endswith((".json", ".parquet")) and not key.startswith(SET_ASIDE))
        return self._files.unreceipted(keys)

    def damaged(self, unreceipted: Iterable[str], *, quickly: bool) -> list[str]:
        """The keys that depart from their receipts and, of some that have none, those that cannot be read to the end.

        `quickly` reads only the inputs, and what has been touched since it was written.
        """
        found = self._files.departing(trusted=lambda key: quickly and not key.startswith("inputs/"))
        for key in unreceipted:
            try:
                self.record(key, RootModel[JsonValue]) if key.endswith(".json") else self.read(key)
            except StoreError:
                found += [key] if self.exists(key) else []
        return sorted(found)

    def adopt(self, key: str) -> None:
        self._files.adopt(key)

    def restore(self, key: str) -> bool:
        """Write a record again from the copy in its receipt, if there is one."""
        text = receipt.copy_of_record() if (receipt := self._files.receipt(key)) else None
        return text is not None and self._files.write(key, lambda file: file.write_bytes(text))

    def set_aside(self, key: str, into: str) -> None:
        self._files.remove(key, into)

    def clear(self, *, into: str | None = None) -> None:
        """Delete, or move `into` a prefix, all but the stored fits and the rows of files that no longer exist."""
        with self.locked():
            keys = (key for key in {*self.keys(), *self._files.receipted()} if not key.startswith(_OUTLIVE_A_START))
            names = {key if key.startswith("inputs/") else key.partition("/")[0] for key in keys}
            for name in dict.fromkeys((*(name for name in _CLEARED_FIRST if name in names), *names)):
                self._files.remove(name, into)

    def holds_other_files(self) -> bool:
        """Whether what lies here is no store at all."""
        return bool(keys := self.keys()) and FORMAT not in keys and not self._files.receipted()

    def copy_to(self, address: Address) -> int:
        """Gives the number of keys. The copy cannot be opened until all of it is there and has been read back."""
        bucket, half = Bucket(address), Format(version=_HALF_COPIED)
        own = self.record(FORMAT, Format) if self.exists(FORMAT) else Format(version=FORMAT_VERSION)
        with bucket.locked():
            held = bucket.keys("")
            is_resumed = FORMAT in held and bucket.read(FORMAT) == half.model_dump_json().encode()
            if held and not is_resumed and [key for key in held if not key.startswith(DISPOSABLE)] != [FORMAT]:
                raise InputError(f"{address} is not empty, so nothing was copied. Empty it, or choose another prefix.")
            bucket.write(FORMAT, _as_json(half))
            keys = [key for key in self.keys() if key != FORMAT]
            for key in {*held, *bucket.receipted()} - {*keys, FORMAT}:
                bucket.delete(key)
            at_once(lambda key: bucket.write(key, lambda file: file.write_bytes(self._files.read(key))), keys)
            if departing := bucket.departing(trusted=lambda key: False):
                raise StoreError(f"{bucket.where(departing[0])} did not arrive whole. Copy the store again.")
            bucket.write(FORMAT, _as_json(own))
        return len(keys) + 1


def table_keys(kind: str, names: Iterable[str | None]) -> list[str]:
    """Of the tables that a ledger's entries name."""
    return [table_key(kind, name) for name in names if name]
