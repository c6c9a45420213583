"""A project's Dagster instance. The command line, the UI and the daemon all open this one, so they share every run."""

import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from threading import Event, Thread

import yaml
from dagster import DagsterError, DagsterInstance, DagsterRun, DagsterRunStatus, RunsFilter
from filelock import FileLock

from forecast_assets.core.errors import ConfigError, ForecastAssetsError, cause_of, without_credentials
from forecast_assets.core.identity import fingerprint
from forecast_assets.pipeline.run_record import LEASE, Process
from forecast_assets.store.files import write_text
from forecast_assets.store.project import Project

PROJECT_VARIABLE = "FORECAST_ASSETS_PROJECT"
PRODUCT_TAG, PROCESS_TAG = "forecast-assets/product", ".dagster/forecast-assets-process"
_RENEWAL_SECONDS = 60
UNFINISHED = [
    DagsterRunStatus.QUEUED,
    DagsterRunStatus.NOT_STARTED,
    DagsterRunStatus.STARTING,
    DagsterRunStatus.STARTED,
    DagsterRunStatus.CANCELING,
]


def _home(project: Project) -> Path:
    """Dagster puts its home into SQLite's URL unquoted, so a path that a URL would misread is reached by a link."""
    home = project.dagster_home
    if not {"?", "%"} & set(str(home)):
        return home
    link = Path.home() / ".cache" / "forecast-assets" / fingerprint(str(home))
    link.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError):
        link.symlink_to(home)
    return link


def environment(project: Project) -> dict[str, str]:
    return {
        # A sensor reads the inputs to see what is pending, which can take longer than Dagster's usual minute.
        "DAGSTER_SENSOR_GRPC_TIMEOUT_SECONDS": "900",
        "DAGSTER_SCHEDULE_GRPC_TIMEOUT_SECONDS": "900",
        **os.environ,
        "DAGSTER_HOME": str(_home(project)),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        PROJECT_VARIABLE: str(project.root),
    }


def _open_whole(home: Path) -> DagsterInstance:
    """The first opening creates the databases in many steps. If it was cut short, they hold nothing: start again."""
    unfinished, databases = home / "creating", (home / "history", home / "schedules")
    if unfinished.exists():
        for folder in databases:
            shutil.rmtree(folder, ignore_errors=True)
    elif not any(folder.exists() for folder in databases):
        unfinished.touch()
    instance = DagsterInstance.from_config(str(home))
    instance.all_instigator_state()
    instance.get_asset_keys(limit=1)
    instance.get_runs(limit=1)
    unfinished.unlink(missing_ok=True)
    return instance


def _is_no_retry(record: logging.LogRecord) -> bool:
    """dagster-postgres logs each attempt to connect, and the last one's error is reported anyway."""
    return not str(record.msg).startswith("Retrying failed database")


def open_instance(project: Project) -> DagsterInstance:
    own, installed = project.root / "dagster.yaml", project.dagster_home / "dagster.yaml"
    wanted = (own if own.exists() else files(__package__) / "dagster.yaml").read_text(encoding="utf-8")
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    logging.getLogger().addFilter(_is_no_retry)
    with FileLock(project.dagster_home / "setup.lock"):
        if not installed.exists() or installed.read_text(encoding="utf-8") != wanted:
            write_text(installed, wanted)
        try:
            return _open_whole(_home(project))
        except (DagsterError, yaml.YAMLError) as error:
            problem = without_credentials(re.sub(r'Value ".*?" of', "The value of", " ".join(str(error).split())))
            raise ConfigError(f"{own if own.exists() else installed}: {problem}") from None
        except Exception as error:  # each storage has errors of its own
            cause = cause_of(error.__cause__ or error)
            raise ForecastAssetsError(f"Dagster's storage, as set in {installed}, does not open: {cause}") from None


def process_tag() -> dict[str, str]:
    return {PROCESS_TAG: Process.this().model_dump_json()}


@contextmanager
def renewing(renew: Callable[[], object]) -> Iterator[None]:
    """Keep telling other machines that this process is alive."""
    ended = Event()

    def repeat() -> None:
        while not ended.wait(_RENEWAL_SECONDS):
            with suppress(Exception):  # the next renewal can succeed, and a step that needs the same will say so
                renew()

    (thread := Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


@contextmanager
def leased(instance: DagsterInstance, run_id: str) -> Iterator[None]:
    """The lease is given back, because a run outlives the process of one step if each step has its own."""
    instance.add_run_tags(run_id, process_tag())
    try:
        with renewing(lambda: instance.add_run_tags(run_id, process_tag())):
            yield
    finally:
        instance.add_run_tags(run_id, {PROCESS_TAG: ""})


def fail_orphans(instance: DagsterInstance) -> None:
    """Mark the runs whose process was killed. Dagster sees that only while the server that launched them lives."""
    for run in instance.get_runs(RunsFilter(statuses=UNFINISHED)):
        if run.tags.get(PROCESS_TAG) and Process.model_validate_json(run.tags[PROCESS_TAG]).is_gone:
            if (now := instance.get_run_by_id(run.run_id)) and now.is_finished:  # its process has just ended well
                continue
            instance.report_run_failed(run, "The process of this run was killed.")


def live_runs(instance: DagsterInstance) -> list[DagsterRun]:
    """One that holds no lease can have been killed between two steps, so it counts only if it was lately active."""
    fail_orphans(instance)
    return [
        each.dagster_run
        for each in instance.get_run_records(RunsFilter(statuses=UNFINISHED))
        if each.dagster_run.status == DagsterRunStatus.QUEUED
        or each.dagster_run.tags.get(PROCESS_TAG)
        or datetime.now(UTC) - each.update_timestamp < LEASE
    ]
