import sqlite3
import time
from contextlib import closing

import dagster as dg
from sqlalchemy import NullPool, create_engine

from forecast_assets.orchestration.instance import open_instance
from forecast_assets.orchestration.sqlite import held_open
from forecast_assets.store.project import Project

NORMAL, FULL = 1, 2


def test_a_watcher_gets_each_event_while_the_files_are_held_and_no_log_is_left(tmp_path):
    project, seen = Project(tmp_path), []
    with open_instance(project) as instance, open_instance(project) as watcher, held_open(project.dagster_home):
        run = instance.add_run(dg.DagsterRun("job"))
        instance.report_engine_event("first", run)
        watcher.watch_event_logs(run.run_id, None, lambda event, _: seen.append(event.message))
        for message in ("second", "third"):
            instance.report_engine_event(message, run)
            deadline = time.monotonic() + 30
            while message not in seen and time.monotonic() < deadline:
                time.sleep(0.05)
            assert message in seen
        assert list(project.dagster_home.rglob(f"{run.run_id}.db-wal"))
    assert not list(project.dagster_home.rglob("*-wal"))


def test_other_databases_and_later_connections_keep_their_syncing(tmp_path):
    def syncing(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA journal_mode = WAL")
        with create_engine(f"sqlite:///{path}", poolclass=NullPool).connect() as connection:
            return connection.exec_driver_sql("PRAGMA synchronous").scalar()

    (home := tmp_path / "home").mkdir()
    with held_open(home):
        assert (syncing(home / "runs.db"), syncing(tmp_path / "sales.db")) == (NORMAL, FULL)
    assert syncing(home / "runs.db") == FULL
