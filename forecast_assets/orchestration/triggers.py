"""What starts a product's runs unattended: a sensor on its inputs, and a daily schedule."""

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
from pydantic import BaseModel

from forecast_assets.core.calendar import TICK
from forecast_assets.core.errors import BucketError, ForecastAssetsError, InputError, StoreError
from forecast_assets.core.identity import fingerprint
from forecast_assets.intake.formats.queries import watched
from forecast_assets.orchestration.assets import ALL_STEPS, asset_key
from forecast_assets.orchestration.instance import PRODUCT_TAG, live_runs
from forecast_assets.orchestration.partitions import range_tags
from forecast_assets.orchestration.records import prefix_of, report_killed
from forecast_assets.orchestration.upstream import copy_upstream, key_of, last_events, upstream_of
from forecast_assets.panel.holds import signature
from forecast_assets.panel.inputs import MANIFEST, input_files
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.pending import last_ended, pending_partitions
from forecast_assets.report.database import unpublished_entry
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.webhooks import deliver_due
from forecast_assets.store.project import Product, Project

_RUN_KEY_TAG = "dagster/run_key"
_LONGEST_PAUSE = 3600  # seconds between retries
_PATIENCE = 10  # ticks, after which a table that is always being written to is read as it is
_SLOW_QUERY, _REST = 1, 20  # one that takes over this many seconds is followed by a pause so many times as long
_Context = SensorEvaluationContext | ScheduleEvaluationContext


def _interval() -> int:
    return int(os.environ.get("FORECAST_ASSETS_SENSOR_SECONDS", "30"))


class _Cursor(BaseModel):
    files: str = ""  # their names, sizes and times at the last tick
    events: str = ""  # the same, of the queries, the upstream assets and what is left to publish
    changes: int = 0  # the ticks in a row at which those have changed
    answers: list[str] = []  # of the `watch` queries
    query_error: str = ""
    ask_at: float = 0
    settled: bool = False  # whether nothing is left to do for these inputs
    requests: int = 0  # a run key is never requested twice, so each is numbered
    failures: int = 0
    run_key: str | None = None
    requested_at: float = 0


def _files(product: Product) -> tuple[str, float]:
    """A signature of the config, the files and the clock, and when the last file was written."""
    files, written = signature(product, copies=False)
    return fingerprint(files, last_ended(product).key), written


def _events(instance: DagsterInstance, product: Product, cursor: _Cursor) -> str:
    """A signature of all else that can call for a run. A query that turns out not to be cheap is asked less often."""
    if (began := time.time()) >= cursor.ask_at:
        cursor.answers, cursor.query_error = [], ""
        for sql in filter(None, (place.sql for place in product.config.locations)):
            try:
                cursor.answers.append(watched(sql))
            except InputError as error:
                cursor.query_error = f" New rows are not noticed, because {error}"
        if (seconds := time.time() - began) > _SLOW_QUERY:
            cursor.ask_at = began + min(seconds * _REST, _LONGEST_PAUSE)
    upstream = [last_events(instance, place) for place in upstream_of(product.config)]
    return fingerprint(cursor.answers, upstream, unpublished_entry(product))


def _graph(context: _Context) -> Any:
    assert context.repository_def is not None
    return context.repository_def.asset_graph


def _has_input(context: _Context, product: Product) -> bool:
    """Files that were deleted once they were read still count. So does an asset that Dagster cannot materialize."""
    place = product.config.observations
    if place.sql or product.store.exists(MANIFEST):
        return True
    if place.asset:
        return (
            bool(last_events(context.instance, place)) or key_of(place) not in _graph(context).materializable_asset_keys
        )
    return bool(input_files(product))


def _is_running(instance: DagsterInstance, product: Product) -> bool:
    """A backfill counts between its runs too: a decision made meanwhile would make it skip its partitions.

    So does a backfill of an upstream asset, whose history is not whole until it ends.
    """
    runs = live_runs(instance)
    backfills = [each for each in instance.get_backfills() if each.status.name == "REQUESTED"]
    filled = {key for backfill in backfills for key in backfill.asset_selection or ()}
    keys = filled.union(*(run.asset_selection or () for run in runs))
    return (
        any(run.tags.get(PRODUCT_TAG) == product.name for run in runs)
        or not keys.isdisjoint(asset_key(product.name, step.name) for step in ALL_STEPS)
        or not filled.isdisjoint(map(key_of, upstream_of(product.config)))
    )


def _to_run(context: _Context, product: Product) -> list[Partition]:
    try:
        if places := upstream_of(product.config):
            copy_upstream(product, places, _graph(context), context.instance)
        partitions = pending_partitions(product)
        if not partitions and unpublished_entry(product) and (head := Ledger(product.store).head()):
            return [Partition.at(product.config, head - TICK)]
        return partitions
    except BucketError:  # nothing is known of what is pending, so the next tick asks again
        raise
    except ForecastAssetsError:  # the run fails with the message, where an operator and the webhook see it
        head = None
        with suppress(StoreError, InputError):
            head = Ledger(product.store).head()
        # Should the fault be mended before the run starts, it must not pass over a pending partition.
        return [last_ended(product) if head is None else min(Partition.at(product.config, head), last_ended(product))]


def _request(partitions: list[Partition], run_key: str | None = None) -> RunRequest:
    if len(partitions) == 1:
        return RunRequest(run_key, partition_key=partitions[0].key)
    return RunRequest(run_key, tags=range_tags(partitions))


def _tick(context: SensorEvaluationContext, product: Product, cursor: _Cursor) -> RunRequest | SkipReason:
    instance, (files, written) = context.instance, _files(product)
    events = _events(instance, product, cursor)
    are_files_new = files != cursor.files or 0 <= time.time() - written < _interval()
    cursor.changes = (cursor.changes + 1) % _PATIENCE if events != cursor.events else 0
    if are_files_new or events != cursor.events:
        cursor.files, cursor.events, cursor.settled, cursor.run_key, cursor.failures = files, events, False, None, 0
    if are_files_new or cursor.changes:
        return SkipReason("The inputs have just changed. Waiting to see that they are complete.")
    if cursor.settled or not _has_input(context, product):
        return SkipReason(f"No new input.{cursor.query_error}")
    if _is_running(instance, product):
        return SkipReason("A run of this product is under way.")
    if cursor.run_key is not None:
        last = instance.get_runs(RunsFilter(tags={_RUN_KEY_TAG: cursor.run_key}), limit=1)
        if last and last[0].status != DagsterRunStatus.FAILURE:
            cursor.settled = True
            return SkipReason("These inputs have been run.")
        if time.time() - cursor.requested_at < min(_interval() * 2**cursor.failures, _LONGEST_PAUSE):
            return SkipReason("The last run failed. Waiting to try again.")
        cursor.failures += 1
    if not (partitions := _to_run(context, product)):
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
        description="Runs the pending partitions when a file, query or upstream asset changes, and retries a failure.",
    )
    def watch(context: SensorEvaluationContext) -> RunRequest | SkipReason:
        cursor = _Cursor.model_validate_json(context.cursor or "{}")
        report_killed(product := project.product(name))
        deliver_due(product)
        result = _tick(context, product, cursor)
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
        if not _has_input(context, product):
            return SkipReason("No input has arrived yet.")
        if _is_running(context.instance, product):
            return SkipReason("A run of this product is under way.")
        if partitions := _to_run(context, product):
            return _request(partitions)
        due, head = last_ended(product), Ledger(product.store).head()
        if product.config.observations.wait and head is not None and head < due.cutoff:
            return _request([Partition.at(product.config, head)])
        return SkipReason("No partition is pending.")

    return daily
