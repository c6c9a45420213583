"""The one way that files are written.

A write goes to a temporary file, is synced, then renamed, so a kill or a full disk leaves the old file whole.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import polars as pl
import psutil

from forecast_assets.core.errors import StoreError


def sync(path: Path) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache. Not every file system there takes the stronger call."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if full := getattr(fcntl, "F_FULLFSYNC", None):
            with suppress(OSError):
                fcntl.fcntl(descriptor, full)
                return
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def temporary_in(folder: Path) -> Path:
    """Its name holds the writer's process id."""
    return folder / f".{uuid4().hex[:12]}.{os.getpid()}.tmp"


def put_in_place(temporary: Path, path: Path) -> None:
    temporary.replace(path)
    sync(path.parent)


@contextmanager
def replacing(path: Path, place: Callable[[Path, Path], object] = put_in_place) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block ends well."""
    temporary = temporary_in(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            sync(temporary)
            place(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise StoreError(f"Could not write {path}: {error}") from error


def clear_leftovers(folder: Path) -> None:
    """Delete the temporary files and folders of writers that no longer run."""
    for path in list(folder.rglob(f".{'[0-9a-f]' * 12}.*.tmp")):
        writer = path.name.split(".")[2]
        if writer.isdigit() and not psutil.pid_exists(int(writer)):
            shutil.rmtree(path, ignore_errors=True)
            path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
