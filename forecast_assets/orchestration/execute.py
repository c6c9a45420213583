"""Running a product's job in this process, on the project's instance, so that the run shows in the UI."""

import warnings

from dagster import ExecuteInProcessResult, PreviewWarning

from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.orchestration.build import build_definitions, job_name
from forecast_assets.orchestration.instance import PROCESS_TAG, fail_orphans, open_instance
from forecast_assets.orchestration.partitions import range_tags
from forecast_assets.orchestration.resources import RUNS, Runs
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.run_record import Process, RunRecord
from forecast_assets.store.project import Project

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def execute(run: Run) -> RunRecord:
    """Raises what failed, if a step did."""
    name, project = run.config.name, Project(run.product.root)
    with warnings.catch_warnings(action="ignore", category=PreviewWarning), open_instance(project) as instance:
        fail_orphans(instance)
        job = build_definitions(project, [name], run.partitions).resolve_job_def(job_name(name))
        with Runs(project, run) as runs:
            recorded = runs.of(name, [])
            with runs.watching(name):
                result = job.execute_in_process(
                    _QUIET,
                    instance=instance,
                    raise_on_error=False,
                    tags={**range_tags(run.partitions), PROCESS_TAG: Process().model_dump_json()},
                    resources={RUNS: runs},
                )
                if not result.success:
                    raise recorded.error or ForecastAssetsError(_first_failure(result))
    return recorded.record


def _first_failure(result: ExecuteInProcessResult) -> str:
    errors = (event.step_failure_data.error for event in result.get_step_failure_events())
    return next(
        (" ".join((error.cause or error).message.split()) for error in errors if error), "The run was interrupted."
    )
