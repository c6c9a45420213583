"""What starts a product's runs unattended: a sensor on its files, and a daily schedule."""

import os
import time
from contextlib import suppress
from typing import Any

from dagster import (
    DagsterInstance,
    DagsterRunStatus,
    DefaultScheduleStatus,
    DefaultSensorStatus,
    RunRequest,
    RunsFilter,
    ScheduleDefinition,
    ScheduleEvaluationContext,
    SensorDefinition,
    SensorEvaluationContext,
    SkipReason,
    schedule,
    sensor,
)
from dagster._core.execution.backfill import BulkActionsFilter, BulkActionStatus  # these have no public name
from pydantic import BaseModel

from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.core.identity import fingerprint
from forecast_assets.orchestration.instance import PRODUCT_TAG, UNFINISHED, fail_orphans
from forecast_assets.orchestration.partitions import range_tags
from forecast_assets.orchestration.records import prefix_of
from forecast_assets.panel.holds import signature
from forecast_assets.panel.inputs import MANIFEST, input_files
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.pending import last_ended, pending_partitions
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.webhooks import deliver_due
from forecast_assets.store.project import Product, Project

_RUN_KEY_TAG = "dagster/run_key"
_LONGEST_PAUSE = 3600  # seconds between retries


def _interval() -> int:
    return int(os.environ.get("FORECAST_ASSETS_SENSOR_SECONDS", "30"))


class _Cursor(BaseModel):
    files: str = ""  # their names, sizes and times at the last tick
    settled: bool = False  # whether nothing is left to do for these files
    requests: int = 0  # a run key is never requested twice, so each is numbered
    failures: int = 0
    run_key: str | None = None
    requested_at: float = 0


def _files(product: Product) -> tuple[str, float]:
    """A signature of all that can make a partition pending, and when the last file was written."""
    files, written = signature(product)
    return fingerprint(files, last_ended(product).key), written


def _has_input(product: Product) -> bool:
    """Files that were deleted once they were read still count."""
    return bool(product.config.observations.sql or input_files(product) or product.store.exists(MANIFEST))


def _is_running(instance: DagsterInstance, product: Product) -> bool:
    """A backfill counts between its runs too: a decision made meanwhile would make it skip its partitions."""
    fail_orphans(instance)
    runs = instance.get_runs(RunsFilter(statuses=UNFINISHED))
    backfills = instance.get_backfills(BulkActionsFilter(statuses=[BulkActionStatus.REQUESTED]))
    keys = [key for run in runs for key in run.asset_selection or ()]
    keys += [key for backfill in backfills for key in backfill.asset_selection or ()]
    return any(run.tags.get(PRODUCT_TAG) == product.name for run in runs) or any(
        key.path[0] == prefix_of(product.name) for key in keys
    )


def _to_run(product: Product) -> list[Partition]:
    try:
        return pending_partitions(product)
    except ForecastAssetsError:  # the run fails with the message, where an operator and the webhook see it
        head = None
        with suppress(ForecastAssetsError):
            head = Ledger(product.store).head()
        # Should the fault be mended before the run starts, it must not pass over a pending partition.
        return [last_ended(product) if head is None else min(Partition.at(product.config, head), last_ended(product))]


def _request(partitions: list[Partition], run_key: str | None = None) -> RunRequest:
    if len(partitions) == 1:
        return RunRequest(run_key, partition_key=partitions[0].key)
    return RunRequest(run_key, tags=range_tags(partitions))


def _tick(instance: DagsterInstance, product: Product, cursor: _Cursor) -> RunRequest | SkipReason:
    files, written = _files(product)
    if files != cursor.files or 0 <= time.time() - written < _interval():
        cursor.files, cursor.settled, cursor.run_key, cursor.failures = files, False, None, 0
        return SkipReason("The files have just changed. Waiting to see that they are complete.")
    if cursor.settled or not _has_input(product):
        return SkipReason("No new file.")
    if _is_running(instance, product):
        return SkipReason("A run of this product is under way.")
    if cursor.run_key is not None:
        last = instance.get_runs(RunsFilter(tags={_RUN_KEY_TAG: cursor.run_key}), limit=1)
        if last and last[0].status != DagsterRunStatus.FAILURE:
            cursor.settled = True
            return SkipReason("These files have been run.")
        if time.time() - cursor.requested_at < min(_interval() * 2**cursor.failures, _LONGEST_PAUSE):
            return SkipReason("The last run failed. Waiting to try again.")
        cursor.failures += 1
    if not (partitions := _to_run(product)):
        cursor.settled = True
        return SkipReason("No partition is pending.")
    cursor.requests, cursor.requested_at = cursor.requests + 1, time.time()
    cursor.run_key = f"{product.name}-{files}-{cursor.requests}"
    return _request(partitions, cursor.run_key)


def file_sensor(project: Project, name: str, job: Any) -> SensorDefinition:
    @sensor(
        name=f"{prefix_of(name)}_files",
        job=job,
        minimum_interval_seconds=_interval(),
        default_status=DefaultSensorStatus.RUNNING,
        description="Runs the pending partitions when truth or source files arrive or change, and retries a failure.",
    )
    def watch(context: SensorEvaluationContext) -> RunRequest | SkipReason:
        cursor = _Cursor.model_validate_json(context.cursor or "{}")
        deliver_due(product := project.product(name))
        result = _tick(context.instance, product, cursor)
        context.update_cursor(cursor.model_dump_json())
        return result

    return watch


def daily_schedule(project: Project, name: str, timezone: str, job: Any) -> ScheduleDefinition:
    @schedule(
        name=f"{prefix_of(name)}_daily",
        cron_schedule="0 4 * * *",
        execution_timezone=timezone,
        job=job,
        default_status=DefaultScheduleStatus.RUNNING,
        description="Runs the pending partitions. With none, it runs the next that is due, so late truth shows.",
    )
    def daily(context: ScheduleEvaluationContext) -> RunRequest | SkipReason:
        product = project.product(name)
        if not _has_input(product):
            return SkipReason("No file has arrived yet.")
        if _is_running(context.instance, product):
            return SkipReason("A run of this product is under way.")
        if partitions := _to_run(product):
            return _request(partitions)
        due, head = last_ended(product), Ledger(product.store).head()
        if product.config.observations.wait and head is not None and head < due.cutoff:
            return _request([Partition.at(product.config, head)])
        return SkipReason("No partition is pending.")

    return daily
