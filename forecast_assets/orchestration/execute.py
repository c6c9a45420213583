"""Running a product's job in this process, on the project's instance, so that the run shows in the UI."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from dagster import PreviewWarning
from sqlalchemy.exc import DBAPIError

from forecast_assets.core.errors import ForecastAssetsError, cause_of
from forecast_assets.orchestration.build import job_name, product_definitions
from forecast_assets.orchestration.instance import fail_orphans, open_instance, process_tag, renewing
from forecast_assets.orchestration.partitions import range_tags
from forecast_assets.orchestration.records import RUNS, STOPPED, Runs
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.run_record import RunRecord
from forecast_assets.store.project import Project

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def _storage_errors(project: Project) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        cause = cause_of(error.orig or error)
        raise ForecastAssetsError(f"Dagster could not record the run in {project.dagster_home}: {cause}") from None


def execute(run: Run) -> RunRecord:
    """Raises what failed, if a step did."""
    name, project, run_id = run.product.name, Project(run.product.root), str(uuid4())
    with warnings.catch_warnings(action="ignore", category=PreviewWarning), open_instance(project) as instance:
        job = product_definitions(project, name, run.partitions).resolve_job_def(job_name(name))
        with Runs(project, run) as runs:
            recorded = runs.of(name, [])
            lease = renewing(lambda: instance.add_run_tags(run_id, process_tag()))
            with recorded.watching(), _storage_errors(project), lease:
                fail_orphans(instance)
                result = job.execute_in_process(
                    _QUIET,
                    instance=instance,
                    raise_on_error=False,
                    run_id=run_id,
                    tags={**range_tags(run.partitions), **process_tag()},
                    resources={RUNS: runs},
                )
                if not result.success:
                    runs.note_failed_steps(instance, result.run_id)
                    raise recorded.error or KeyboardInterrupt(STOPPED)
    return recorded.record
