"""The record of a Dagster run, which `status` shows and the webhook is told of."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, date, datetime

from dagster import (
    DagsterEventType,
    DagsterExecutionInterruptedError,
    DagsterInstance,
    InitResourceContext,
    ResourceDefinition,
)

from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import BucketError, ForecastAssetsError, InputError, StoreError, without_credentials
from forecast_assets.orchestration.instance import leased, renewing
from forecast_assets.panel.holds import signature
from forecast_assets.pipeline.checks import CheckResult
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.run_record import Process, RunRecord, last_run, save_record
from forecast_assets.pipeline.steps.fold_plan import stored_plan
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.webhooks import deliver_due, notify
from forecast_assets.store.project import Product, Project

RUNS, STOPPED = "forecast_runs", "It was stopped."
_STOPS = (KeyboardInterrupt, DagsterExecutionInterruptedError)


def prefix_of(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name)


def report_killed(product: Product) -> None:
    """A run that was killed could tell nobody, so whoever finds it does."""
    with suppress(StoreError):
        if (record := last_run(product.store)) and record.outcome == "failed" and record.finished_at is None:
            record.finished_at = record.process.seen_at or record.started_at
            save_record(product.store, record)
            notify(product, "run.failed", {"partition": record.last_partition, "reason": record.message})


class Recorded:
    """A run, with the record that `status` shows of it."""

    def __init__(self, run: Run) -> None:
        self.run, self._store, self._ledger = run, run.product.store, Ledger(run.product.store)
        self.error: BaseException | None = None
        self.copied: list[Location] = []  # the upstream assets that this run has loaded
        self._earlier = RunRecord()
        with suppress(StoreError):  # it only informs, and this run replaces it
            self._earlier = last_run(self._store) or self._earlier
        self.record = RunRecord(
            first_partition=run.partitions[0].key,
            last_partition=run.partitions[-1].key,
            failing_checks=self._earlier.failing_checks,
        )

    def note(self, check: str, partition: Partition, result: CheckResult) -> None:
        """A backfill of the past says nothing of how the product stands now."""
        if partition.cutoff < (self._ledger.head() or partition.cutoff):
            return
        self.record.failing_checks.pop(check, None)
        if not result.passed:
            self.record.failing_checks[check] = result.message

    def save(self) -> None:
        save_record(self._store, self.record)

    def renew(self) -> None:
        self.record.process = Process.this()
        self.save()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Remember the run's first error."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = self.error or (KeyboardInterrupt(STOPPED) if isinstance(error, _STOPS) else error)
            raise

    def finish(self) -> None:
        record, product = self.record, self.run.product
        if self.error is not None:
            record.outcome, record.message = "failed", without_credentials(str(self.error)) or type(self.error).__name__
        elif plan := stored_plan(product, self.run.partitions[-1]):
            record.outcome, record.message = plan.outcome, plan.reason
        else:
            record.outcome, record.message = "pending", "Only some of its steps have been run."
        if record.outcome == "held" or isinstance(self.error, InputError):
            record.refused = signature(product)[0]
        record.finished_at = datetime.now(UTC)
        with suppress(StoreError, BucketError):  # a full disk or a bucket that is down can be the very failure
            self.save()
        with suppress(BucketError):
            deliver_due(product)
        # A retry that fails in the same way is no news.
        if record.outcome == "failed" and (self._earlier.outcome, self._earlier.message) != ("failed", record.message):
            notify(product, "run.failed", {"partition": record.last_partition, "reason": record.message})


class Runs(ExitStack):
    """The products that a Dagster run touches, each with its record."""

    def __init__(self, project: Project, *prepared: Run) -> None:
        super().__init__()
        self.project, self._prepared = project, {run.product.name: run for run in prepared}
        self.started: dict[str, Recorded] = {}

    def run_of(self, name: str, keys: Sequence[str]) -> Run:
        if name in self._prepared:
            return self._prepared[name]
        product = self.project.product(name)
        return Run(product, sorted(Partition.containing(product.config, date.fromisoformat(key)) for key in keys))

    def of(self, name: str, keys: Sequence[str]) -> Recorded:
        """The first call starts the product's record, and keeps pruning away until the run ends."""
        if name not in self.started:
            run = self._prepared[name] = self.run_of(name, keys)
            report_killed(run.product)
            recorded = self.started[name] = Recorded(run)
            self.callback(recorded.finish)
            with recorded.watching():
                self.enter_context(run.product.store.in_use())
                run.product.store.prepare()
                recorded.save()
                self.enter_context(renewing(recorded.renew))
        return self.started[name]

    def note_failed_steps(self, instance: DagsterInstance, run_id: str) -> None:
        """A step can also fail outside its own code, as when it is interrupted."""
        for entry in instance.all_logs(run_id, of_type=DagsterEventType.STEP_FAILURE):
            error = entry.get_dagster_event().step_failure_data.error
            for name, recorded in self.started.items():
                if error and recorded.error is None and str(entry.step_key).startswith(f"{prefix_of(name)}__"):
                    message = (error.cause or error).message
                    failure = ForecastAssetsError(" ".join(message.split(": ", 1)[-1].split()))
                    stopped = error.cls_name in {kind.__name__ for kind in _STOPS}
                    recorded.error = KeyboardInterrupt(STOPPED) if stopped else failure


def runs_resource(project: Project) -> ResourceDefinition:
    def provide(context: InitResourceContext) -> Iterator[Runs]:
        instance, run = context.instance, context.run
        assert instance is not None and run is not None
        with leased(instance, run.run_id), Runs(project) as runs:
            try:
                yield runs
            finally:
                runs.note_failed_steps(instance, run.run_id)

    return ResourceDefinition(provide, description="The project's products, and the record of this run.")
