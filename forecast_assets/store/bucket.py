"""A store's back end in a bucket: each key is an object under one prefix, laid out as in a local folder.

An object carries its own digest, so two writers of one key cannot make it look damaged. Its receipt shows that it is
missing, or that something else has overwritten it.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import BucketError, StoreError
from forecast_assets.store.leases import ALONE, LOCK, RUN, Leases
from forecast_assets.store.mirror import copy_of
from forecast_assets.store.receipts import DISPOSABLE, RECEIPTS, Receipt, receipt_key, receipted_key
from forecast_assets.store.s3 import ABSENT, ANY, Objects, at_once

_TAIL = 65_536  # bytes, which hold most Parquet footers
_SHARDED = ("inputs/", "panel/")  # large, and scanned once for each shard


class Bucket:
    def __init__(self, address: Address, root: Path | None = None) -> None:
        self._objects, self._root = Objects(address), root
        self._leases, self._is_tried = Leases(self._objects), False

    def _try_the_server(self) -> None:
        if not self._is_tried:
            self._leases.try_the_server()
            self._is_tried = True

    def where(self, key: str) -> str:
        return str(self._objects.address / key)

    def exists(self, key: str) -> bool:
        return self._objects.find(key) is not None

    def keys(self, prefix: str) -> list[str]:
        found = self._objects.under(prefix.rpartition("/")[0])
        return sorted(key for key in found if key.startswith(prefix) and not key.startswith((".", RECEIPTS)))

    def size(self, key: str) -> int:
        if (found := self._objects.find(key)) is None:
            raise FileNotFoundError
        return found.size

    def read(self, key: str) -> bytes:
        return self._objects.read(key)

    def tables(self, keys: Iterable[str]) -> list[bytes]:
        return at_once(self.read, keys)

    def scannable(self, key: str) -> str | bytes:
        return (
            str(copy_of(self._objects, key, self._root)) if self._root and key.startswith(_SHARDED) else self.read(key)
        )

    def footer(self, key: str) -> bytes:
        try:
            tail = self._objects.read(key, last=_TAIL)
        except BucketError:
            if self.size(key):
                raise
            return b""  # a server refuses any range of nothing
        length = int.from_bytes(tail[-8:-4], "little") + 12
        return tail if length <= len(tail) else self._objects.read(key, last=length)

    def write(self, key: str, fill: Callable[[Path], object], *, replace: bool = True) -> bool:
        """Under the lock, a write cannot land after the lock has passed to another process and that has written."""
        self._try_the_server()
        try:
            with TemporaryDirectory() as folder:
                fill(file := Path(folder, "draft"))
                content = file.read_bytes()
        except (OSError, pl.exceptions.ComputeError) as error:
            raise StoreError(f"Could not write a temporary file for {self.where(key)}: {error}") from error
        expecting, is_lasting = ANY if replace else ABSENT, not key.startswith(DISPOSABLE)
        if is_lasting and replace:
            before = self._objects.find(key)
            if self._leases.has_lock:
                expecting = before.version if before else ABSENT
            self._leases.confirm()
            if before:  # the receipt's copy of a record must never be of an earlier one
                self._objects.delete(receipt_key(key))
        elif is_lasting:
            self._leases.confirm()
        if (version := self._objects.put(key, content, expecting)) is None:
            if replace:
                raise self._leases.lost()
            return False
        self._issue(key, content, version)
        return True

    def _issue(self, key: str, content: bytes, version: str) -> None:
        """It is taken back if the object has been replaced or deleted meanwhile."""
        self._objects.put(receipt_key(key), Receipt.of_content(content, key).model_dump_json().encode())
        if not key.startswith(DISPOSABLE) and not ((now := self._objects.find(key)) and now.version == version):
            self._objects.delete(receipt_key(key))

    def delete(self, key: str) -> None:
        self._leases.confirm()
        for name in (receipt_key(key), key, receipt_key(key)):  # its writer can have issued one in between
            self._objects.delete(name)

    def remove(self, name: str, into: str | None) -> None:
        """All is copied before anything is deleted, and the earliest goes first: half a ledger shows as damaged."""
        keys = [name] if self.exists(name) else sorted(self._objects.under(name))
        if into is not None:
            at_once(lambda key: self._objects.copy(key, f"{into}/{key}"), keys)
        self._leases.confirm()
        self._objects.delete(receipt_key(name), *self._objects.under(f"{RECEIPTS}{name}"))
        self._objects.delete(*keys[:1])
        self._objects.delete(*keys[1:])

    def receipt(self, key: str) -> Receipt | None:
        with suppress(FileNotFoundError, ValueError):
            return Receipt.model_validate_json(self.read(receipt_key(key)))
        return None

    def receipted(self) -> list[str]:
        return sorted(map(receipted_key, self._objects.under(RECEIPTS)))

    def unreceipted(self, keys: Iterable[str]) -> list[str]:
        return sorted(set(keys) - set(self.receipted()))

    def adopt(self, key: str) -> None:
        with suppress(FileNotFoundError):
            if (found := self._objects.find(key)) and self.receipt(key) is None:
                self._issue(key, self.read(key), found.version)

    def departing(self, *, trusted: Callable[[str], bool]) -> list[str]:
        """One listing vouches for the `trusted` objects that are no newer than their receipts."""
        found = self._objects.under()
        receipts = {receipted_key(key): each for key, each in found.items() if key.startswith(RECEIPTS)}
        keys = [
            key
            for key, receipt in receipts.items()
            if not (key in found and trusted(key) and found[key].modified <= receipt.modified)
        ]
        return [key for key, departs in zip(keys, at_once(self._departs, keys), strict=True) if departs]

    def _departs(self, key: str) -> bool:
        try:
            digest, stated = self._objects.digests(key)
        except FileNotFoundError:  # another process can have deleted it, and even written it again
            return self.exists(receipt_key(key)) and not self.exists(key)
        return digest != (stated or (receipt.digest if (receipt := self.receipt(key)) else digest))

    def tidy(self) -> None:
        """A killed writer leaves nothing in a bucket."""

    def locked(self) -> AbstractContextManager[None]:
        self._try_the_server()
        return self._leases.holding(LOCK)

    def in_use(self, *, alone: bool) -> AbstractContextManager[None]:
        self._try_the_server()
        return self._leases.holding(ALONE if alone else RUN)
