"""A store's back end on a file system: each key is a file under one folder."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from forecast_assets.core.errors import BusyError
from forecast_assets.store.files import clear_leftovers, replacing

LOCK_WAIT_SECONDS = 60
_LOCK, _IN_USE, _WRITING = "lock", "in_use", ".writing"


def _lock_wait() -> float:
    return float(os.environ.get("FORECAST_ASSETS_LOCK_WAIT", LOCK_WAIT_SECONDS))


class LocalFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def where(self, key: str) -> str:
        """An address that Polars can read, and a person can look up."""
        return str(self._folder / key)

    def exists(self, key: str) -> bool:
        return (self._folder / key).is_file()

    def keys(self, prefix: str) -> list[str]:
        found = []
        for folder, _, names in os.walk(self._folder / prefix.rpartition("/")[0]):
            inside = Path(folder).relative_to(self._folder).parts
            found += ["/".join((*inside, name)) for name in names if not name.startswith(".")]
        return sorted(key for key in found if key.startswith(prefix) and key not in (_LOCK, _IN_USE))

    def size(self, key: str) -> int:
        return (self._folder / key).stat().st_size

    def read(self, key: str) -> bytes:
        return (self._folder / key).read_bytes()

    def write(self, key: str, fill: Callable[[Path], object]) -> None:
        """`fill` writes a local file, which becomes the key's whole content at once."""
        with replacing(self._folder / key) as temporary:
            fill(temporary)

    def create(self, key: str, fill: Callable[[Path], object]) -> bool:
        with FileLock(self._folder / _WRITING):
            if new := not self.exists(key):
                self.write(key, fill)
        return new

    def delete(self, key: str) -> None:
        (self._folder / key).unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty
            for folder in Path(key).parents[:-2]:
                (self._folder / folder).rmdir()

    def move(self, key: str, to: str) -> None:
        """One key, or at once all the keys under it."""
        (self._folder / to).parent.mkdir(parents=True, exist_ok=True)
        (self._folder / key).rename(self._folder / to)

    def tidy(self) -> None:
        clear_leftovers(self._folder)

    @cached_property
    def _lock(self) -> FileLock:
        return FileLock(self._folder / _LOCK)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock if the process dies."""
        wait = _lock_wait()
        try:
            held = self._lock.acquire(timeout=wait)
        except Timeout:
            raise BusyError(f"Another process has held {self._lock.lock_file} for {wait:g} s. Try again.") from None
        with held:
            yield

    @contextmanager
    def in_use(self, *, alone: bool) -> Iterator[None]:
        path, wait = self._folder / _IN_USE, _lock_wait()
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
