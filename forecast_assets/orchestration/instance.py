"""A project's Dagster instance. The command line, the UI and the daemon all open this one, so they share every run."""

import os
from importlib.resources import files

from dagster import DagsterInstance, DagsterRunStatus, RunsFilter
from filelock import FileLock

from forecast_assets.pipeline.run_record import Process
from forecast_assets.store.files import write_text
from forecast_assets.store.project import Project

PROJECT_VARIABLE = "FORECAST_ASSETS_PROJECT"
PRODUCT_TAG, PROCESS_TAG = "forecast-assets/product", ".dagster/forecast-assets-process"
UNFINISHED = [
    DagsterRunStatus.QUEUED,
    DagsterRunStatus.NOT_STARTED,
    DagsterRunStatus.STARTING,
    DagsterRunStatus.STARTED,
]


def environment(project: Project) -> dict[str, str]:
    return {
        "DAGSTER_HOME": str(project.dagster_home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        PROJECT_VARIABLE: str(project.root),
    }


def open_instance(project: Project) -> DagsterInstance:
    own, installed = project.root / "dagster.yaml", project.dagster_home / "dagster.yaml"
    wanted = (own if own.exists() else files(__package__) / "dagster.yaml").read_text(encoding="utf-8")
    os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
    with FileLock(project.dagster_home / "setup.lock"):  # the first opening creates the databases
        if not installed.exists() or installed.read_text(encoding="utf-8") != wanted:
            write_text(installed, wanted)
        return DagsterInstance.from_config(str(project.dagster_home))


def fail_orphans(instance: DagsterInstance) -> None:
    """Mark the command-line runs whose process was killed. Dagster watches only those that it launched."""
    for run in instance.get_runs(RunsFilter(statuses=UNFINISHED)):
        if PROCESS_TAG in run.tags and Process.model_validate_json(run.tags[PROCESS_TAG]).is_gone:
            instance.report_run_failed(run, "The process of this run was killed.")
