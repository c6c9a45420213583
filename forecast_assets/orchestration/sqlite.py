"""Sparing a run some thousand waits for the disk.

Dagster opens its SQLite files anew for every event, and SQLite syncs and folds in its log whenever the last connection
closes. Here one more connection stays open, and the log is synced when that closes. A killed run loses nothing. A power
cut can lose its latest events, but damages no file.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock
from typing import Any

from sqlalchemy import Pool, event

_held: dict[Path, dict[Path, sqlite3.Connection]] = {}  # by home, then by file
_lock = Lock()


@contextmanager
def held_open(home: Path) -> Iterator[None]:
    """The SQLite files under `home`."""
    with _lock:
        files = _held.setdefault(home := home.resolve(), {})
    try:
        yield
    finally:
        with _lock:
            _held.pop(home, None)
            for connection in files.values():
                connection.close()


# These listen for good, since SQLAlchemy cannot remove a listener while another thread connects.
@event.listens_for(Pool, "connect")
def _on_connect(connection: Any, record: Any) -> None:
    if not _held or not isinstance(connection, sqlite3.Connection):
        return
    path = Path(connection.execute("PRAGMA database_list").fetchone()[2])
    with _lock:
        for home, files in _held.items():
            if path.is_relative_to(home) and connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
                connection.execute("PRAGMA synchronous = NORMAL")
                record.info["held"] = path
                if path not in files:
                    files[path] = sqlite3.connect(path, check_same_thread=False)
                    files[path].execute("PRAGMA schema_version").fetchone()  # only a read joins the log


@event.listens_for(Pool, "close")
def _on_close(connection: Any, record: Any) -> None:
    if "held" in record.info and connection.total_changes:
        with suppress(OSError):  # its run may have been deleted
            os.utime(record.info["held"])  # the UI follows a run by changes to this file
