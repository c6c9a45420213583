"""Sparing a run some thousand waits for the disk.

Dagster opens its SQLite files anew for every event, and SQLite syncs and folds in its log whenever the last connection
closes. Here one more connection stays open, and the log is synced when that closes. A killed run loses nothing. A power
cut can lose its latest events, but damages no file.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import Pool, event


@contextmanager
def held_open(home: Path) -> Iterator[None]:
    """The SQLite files under `home`."""
    home, held = home.resolve(), set()

    def on_connect(connection: Any, record: Any) -> None:
        if not isinstance(connection, sqlite3.Connection):
            return
        path = Path(connection.execute("PRAGMA database_list").fetchone()[2])
        if path.is_relative_to(home) and connection.execute("PRAGMA journal_mode").fetchone() == ("wal",):
            connection.execute("PRAGMA synchronous = NORMAL")
            record.info["held"] = path
            if path not in held:
                held.add(path)
                own = stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False)))
                own.execute("PRAGMA schema_version").fetchone()  # only a read joins the log

    def on_close(connection: Any, record: Any) -> None:
        if "held" in record.info and connection.total_changes:
            os.utime(record.info["held"])  # the UI follows a run by changes to this file

    with ExitStack() as stack:
        for name, listener in (("connect", on_connect), ("close", on_close)):
            event.listen(Pool, name, listener)
            stack.callback(event.remove, Pool, name, listener)
        yield
