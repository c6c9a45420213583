"""The one way that files are written.

A write goes to a temporary file, is synced, then renamed, so a kill or a full disk leaves the old file whole.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import polars as pl
import psutil

from forecast_assets.core.errors import StoreError


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_in(folder: Path) -> Path:
    """Its name holds the writer's process id."""
    return folder / f".{uuid4().hex[:12]}.{os.getpid()}.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block ends well."""
    temporary = temporary_in(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            _sync(temporary)
            temporary.replace(path)
            _sync(path.parent)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise StoreError(f"Could not write {path}: {error}") from error


def clear_leftovers(folder: Path, *, deep: bool = True) -> None:
    """Delete the temporary files of writers that no longer run."""
    for path in (folder.rglob if deep else folder.glob)(f".{'[0-9a-f]' * 12}.*.tmp"):
        writer = path.name.split(".")[2]
        if writer.isdigit() and not psutil.pid_exists(int(writer)):
            path.unlink(missing_ok=True)


def rename(source: Path, path: Path) -> None:
    with replacing(path) as temporary:
        source.replace(temporary)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
