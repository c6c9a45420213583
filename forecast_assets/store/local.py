"""A store's back end on a file system: each key is a file under one folder, with a receipt under `receipts/`.

A receipt is withdrawn before its file changes and written after, so a kill can leave a file with none, but never with
a wrong one.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from forecast_assets.core.errors import BusyError
from forecast_assets.store.files import clear_leftovers, digest_of, put_in_place, replacing, sync, temporary_in
from forecast_assets.store.receipts import RECEIPTS, Receipt, receipt_key, receipted_key
from forecast_assets.store.waiting import lock_wait

_LOCK, _IN_USE, _WRITING = "lock", "in_use", "receipts/.writing"


class LocalFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def where(self, key: str) -> str:
        return str(self._folder / key)

    def exists(self, key: str) -> bool:
        return (self._folder / key).is_file()

    def _names(self, prefix: str) -> list[str]:
        found = []
        for folder, folders, names in os.walk(self._folder / prefix.rpartition("/")[0]):
            inside = Path(folder).relative_to(self._folder).parts
            folders[:] = (name for name in folders if name[0] != "." and (inside or f"{name}/" != RECEIPTS))
            found += ["/".join((*inside, name)) for name in names if name[0] != "."]
        return sorted(name for name in found if name.startswith(prefix))

    def keys(self, prefix: str) -> list[str]:
        return [name for name in self._names(prefix) if name not in (_LOCK, _IN_USE)]

    def size(self, key: str) -> int:
        return (self._folder / key).stat().st_size

    def read(self, key: str) -> bytes:
        return (self._folder / key).read_bytes()

    def tables(self, keys: Iterable[str]) -> list[str]:
        """What Polars can read them from."""
        return [self.where(key) for key in keys]

    def scannable(self, key: str) -> str:
        return self.where(key)

    def footer(self, key: str) -> str:
        """What Polars can read a table's labels from."""
        return self.where(key)

    def write(self, key: str, fill: Callable[[Path], object], *, replace: bool = True) -> bool:
        """`fill` writes a local file, which becomes the key's whole content at once."""
        written = False

        def place(temporary: Path, path: Path) -> None:
            nonlocal written
            receipt = Receipt.of(temporary, key)
            with self._writing():
                if written := replace or not path.exists():
                    self._withdraw(key)
                    put_in_place(temporary, path)
                    self._issue(key, receipt)

        with replacing(self._folder / key, place) as temporary:
            fill(temporary)
        return written

    def delete(self, key: str) -> None:
        with self._writing():
            self._withdraw(key)
            for name in (key, receipt_key(key)):
                if self.exists(name):
                    (self._folder / name).unlink()
                with suppress(OSError):  # it is not empty
                    for folder in Path(name).parents[:-2]:
                        (self._folder / folder).rmdir()

    def remove(self, name: str, into: str | None) -> None:
        """Delete a key, or at once all the keys under a name, or move that `into` a prefix."""
        source, receipts = self._folder / name, self._folder / RECEIPTS / name
        (waste := temporary_in(self._folder)).mkdir()
        target = waste / "files" if into is None else self._folder / into / name
        with self._writing():
            self._withdraw(name)
            if receipts.is_dir():
                receipts.rename(waste / "receipts")
                sync(receipts.parent)
            if source.exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                source.rename(target)
        shutil.rmtree(waste)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Held for the moment in which a file and its receipt change."""
        (path := self._folder / _WRITING).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _receipt_path(self, key: str) -> Path:
        return self._folder / receipt_key(key)

    def _withdraw(self, key: str) -> None:
        if (path := self._receipt_path(key)).exists():
            path.unlink()
            sync(path.parent)

    def _issue(self, key: str, receipt: Receipt) -> None:
        """It is not synced, and may fail: one that is lost or torn counts as none, and the next check issues it."""
        with suppress(OSError):
            (path := self._receipt_path(key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(receipt.model_dump_json(), encoding="utf-8")

    def receipt(self, key: str) -> Receipt | None:
        with suppress(OSError, ValueError):
            return Receipt.model_validate_json(self._receipt_path(key).read_bytes())
        return None

    def receipted(self) -> list[str]:
        return [receipted_key(name) for name in self._names(RECEIPTS)]

    def unreceipted(self, keys: Iterable[str]) -> list[str]:
        return [key for key in keys if self.receipt(key) is None]

    def adopt(self, key: str) -> None:
        """Issue a receipt for a file that has none."""
        with self._writing():
            if self.exists(key) and self.receipt(key) is None:
                self._issue(key, Receipt.of(self._folder / key, key))

    def departing(self, *, trusted: Callable[[str], bool]) -> list[str]:
        """Missing, or different from their receipts. A `trusted` file is not read if its size and time stand."""
        return [key for key in self.receipted() if self._departs(key, quickly=trusted(key))]

    def _departs(self, key: str, *, quickly: bool) -> bool:
        def differs() -> bool:
            if (receipt := self.receipt(key)) is None:
                return False
            try:
                stat = (path := self._folder / key).stat()
                untouched = quickly and (stat.st_size, stat.st_mtime_ns) == (receipt.size, receipt.modified)
                return not untouched and digest_of(path) != receipt.digest
            except OSError:
                return True

        if not differs():
            return False
        with self._writing():  # another process can have replaced it between the two reads
            return differs()

    def tidy(self) -> None:
        clear_leftovers(self._folder)

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self._folder / _LOCK)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock if the process dies."""
        wait = lock_wait()
        try:
            held = self._lock.acquire(timeout=wait)
        except Timeout:
            raise BusyError(f"Another process has held {self._lock.lock_file} for {wait:g} s. Try again.") from None
        with held:
            yield

    @contextmanager
    def in_use(self, *, alone: bool) -> Iterator[None]:
        path, wait = self._folder / _IN_USE, lock_wait()
        deadline = time.monotonic() + wait
        self._folder.mkdir(parents=True, exist_ok=True)
        with path.open("a+") as file:  # NFS gives a shared lock only to a reader, and a sole one only to a writer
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
