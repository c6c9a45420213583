"""One product's folder of Parquet and JSON files.

Files are either named by their content, and so never change, or replaced whole. Only decisions take the lock;
everything else is safe to write twice, and readers never wait. Pruning alone waits for runs to end.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout
from pydantic import BaseModel

from forecast_assets.core.errors import BusyError, StoreError
from forecast_assets.core.identity import frame_fingerprint
from forecast_assets.store.files import (
    clear_leftovers,
    read_columns,
    read_digest,
    read_record,
    read_table,
    read_tables,
    write_record,
    write_table,
)

FORMAT_VERSION = 1
LOCK_WAIT_SECONDS = 60
_OUTLIVE_A_START = ("format.json", "lock", "forecasts", "inputs", "set_aside")


def _lock_wait() -> float:
    return float(os.environ.get("FORECAST_ASSETS_LOCK_WAIT", LOCK_WAIT_SECONDS))


class Format(BaseModel):
    version: int


@dataclass
class _Held:
    name: str
    digest: bytes  # of the file
    table: pl.DataFrame
    verified: bool = False


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._last: dict[str, _Held] = {}  # by kind
        self._format = folder / "format.json"
        if self._format.exists() and (found := read_record(self._format, Format).version) > FORMAT_VERSION:
            raise StoreError(
                f"{self._format} says format {found}, and this version reads up to {FORMAT_VERSION}. "
                "Upgrade forecast-assets."
            )

    def __truediv__(self, name: str) -> Path:
        return self.folder / name

    def prepare(self) -> None:
        """Mark the folder with its format, and clear what killed writers left."""
        if not self._format.exists():
            write_record(self._format, Format(version=FORMAT_VERSION))
        clear_leftovers(self.folder)

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self.folder / "lock")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the product's lock. The system releases it if the process dies."""
        wait = _lock_wait()
        try:
            held = self._lock.acquire(timeout=wait)
        except Timeout:
            raise BusyError(f"Another process has held {self._lock.lock_file} for {wait:g} s. Try again.") from None
        with held:
            yield

    @contextmanager
    def in_use(self, *, alone: bool = False) -> Iterator[None]:
        """Runs share the store. Pruning has it alone, since a run can be reading what no decision names yet."""
        path, wait = self.folder / "in_use", _lock_wait()
        deadline = time.monotonic() + wait
        self.folder.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            while True:
                try:
                    fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        other = "A run" if alone else "Pruning"
                        raise BusyError(f"{other} has held {path} for {wait:g} s. Try again.") from None
                    time.sleep(0.05)
            yield

    def clear(self, *, into: Path | None = None) -> None:
        """Delete, or move `into` a folder, all but the stored fits and the rows of files that no longer exist."""
        with self.locked():
            inputs = (path for path in (self / "inputs").glob("*") if not path.name.startswith("deleted_"))
            others = (path for path in self.folder.iterdir() if path.name not in _OUTLIVE_A_START)
            # The ledger goes first: without it, nothing else in the store is in force.
            for path in sorted((*others, *inputs), key=lambda path: path.name != "ledger"):
                if into is not None:
                    (target := into / path.relative_to(self.folder)).parent.mkdir(parents=True, exist_ok=True)
                    path.rename(target)
                elif path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()

    def path_of(self, kind: str, name: str) -> Path:
        return self.folder / kind / f"{name}.parquet"

    def put(self, kind: str, table: pl.DataFrame) -> str:
        """Store a table under the hash of its content, and return that name."""
        name = frame_fingerprint(table)
        if not (path := self.path_of(kind, name)).exists():
            write_table(path, table)
            self._last[kind] = _Held(name, read_digest(path), table, verified=True)
        return name

    def get(self, kind: str, name: str, *, verify: bool = False) -> pl.DataFrame:
        """A run asks for one table many times. It is decoded and verified only if its bytes are new to this store."""
        path, held = self.path_of(kind, name), self._last.get(kind)
        digest = read_digest(path)
        if held is None or (held.name, held.digest) != (name, digest):
            held = self._last[kind] = _Held(name, digest, read_table(path))
        if verify and not held.verified:
            if frame_fingerprint(held.table) != name:
                raise StoreError(f"{path} is damaged: its content does not match its name.")
            held.verified = True
        return held.table.clone()

    def get_all(self, kind: str, names: Iterable[str | None]) -> list[pl.DataFrame]:
        """The tables that a ledger's entries name, which are many and small."""
        return read_tables([self.path_of(kind, name) for name in names if name])

    def stack(self, kind: str, names: Iterable[str | None], schema: pl.Schema, *where: pl.Expr) -> pl.DataFrame:
        """Some columns of such tables, one table after another."""
        return read_columns([self.path_of(kind, name) for name in names if name], schema, *where).rechunk()
