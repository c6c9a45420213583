"""What a Dagster run's steps share: one `Run` per product, and the IO manager of the current tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import polars as pl
from dagster import (
    DagsterEventType,
    DagsterInstance,
    InitResourceContext,
    InputContext,
    MetadataValue,
    OutputContext,
    ResourceDefinition,
)
from dagster_polars import PolarsParquetIOManager
from upath import UPath

from forecast_assets.core.errors import ForecastAssetsError, StoreError
from forecast_assets.orchestration.instance import process_tag
from forecast_assets.pipeline.checks import Result
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.run_record import RunRecord, last_run, save_record
from forecast_assets.serving.webhooks import notify
from forecast_assets.store.project import Product, Project
from forecast_assets.store.store import Store

RUNS, CURRENT = "forecast_runs", "forecast_tables"


def prefix_of(name: str) -> str:
    return name.replace("-", "_")


class Recorded:
    """A run, with the record that `status` shows of it."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.error: BaseException | None = None
        self.record = RunRecord()
        self._earlier = RunRecord()
        with suppress(StoreError):  # it only informs, and this run replaces it
            self._earlier = last_run(run.store) or self._earlier
        self.record.failing_checks = self._earlier.failing_checks

    def note(self, check: str, partition: Partition, result: Result) -> None:
        """A backfill of the past says nothing of how the product stands now."""
        if partition.cutoff < (self.run.ledger.head() or partition.cutoff):
            return
        self.record.failing_checks.pop(check, None)
        if not result.passed:
            self.record.failing_checks[check] = result.message

    def start(self) -> None:
        partitions = self.run.partitions
        self.record.first_partition, self.record.last_partition = partitions[0].key, partitions[-1].key
        self.run.store.prepare()
        save_record(self.run.store, self.record)

    def finish(self) -> None:
        record, run = self.record, self.run
        if self.error is None:
            outcomes = [run.outcome(partition) for partition in run.partitions]
            outcome = next((each for each in outcomes if each.name == "failed"), outcomes[-1])
            record.outcome, record.message = outcome.name, outcome.reason
        else:
            record.outcome, record.message = "failed", str(self.error) or type(self.error).__name__
        record.finished_at = datetime.now(UTC)
        with suppress(StoreError):  # the disk being full can be the very failure
            save_record(run.store, record)
        # A retry that fails in the same way is no news.
        if record.outcome == "failed" and (self._earlier.outcome, self._earlier.message) != ("failed", record.message):
            notify(run.config, "run.failed", {"partition": record.last_partition, "reason": record.message})


class Runs(ExitStack):
    """Steps run in one process, so they share what has been read and fitted instead of loading it again."""

    def __init__(self, project: Project, *prepared: Run) -> None:
        super().__init__()
        self.project, self._prepared = project, {run.config.name: run for run in prepared}
        self.started: dict[str, Recorded] = {}

    def of(self, name: str, keys: Sequence[str]) -> Recorded:
        if name not in self.started:
            run = self._prepared.get(name) or self.enter_context(self._new(self.project.product(name), keys))
            recorded = self.started[name] = Recorded(run)
            self.callback(recorded.finish)
            with self.watching(name):
                self.enter_context(run.store.in_use())
                recorded.start()
        return self.started[name]

    def note_failed_steps(self, instance: DagsterInstance, run_id: str) -> None:
        """A step can also fail outside its own code, as when its output is written."""
        for entry in instance.all_logs(run_id, of_type=DagsterEventType.STEP_FAILURE):
            error = entry.get_dagster_event().step_failure_data.error
            for name, recorded in self.started.items():
                if error and recorded.error is None and str(entry.step_key).startswith(f"{prefix_of(name)}__"):
                    message = (error.cause or error).message
                    recorded.error = ForecastAssetsError(" ".join(message.split(": ", 1)[-1].split()))

    @staticmethod
    def _new(product: Product, keys: Sequence[str]) -> Run:
        return Run(product, [Partition.containing(product.config, date.fromisoformat(key)) for key in keys])

    @contextmanager
    def watching(self, name: str) -> Iterator[None]:
        """Remember the first error of a product's run."""
        try:
            yield
        except GeneratorExit:
            raise
        except BaseException as error:
            self.started[name].error = self.started[name].error or error
            raise


def runs_resource(project: Project) -> ResourceDefinition:
    def provide(context: InitResourceContext) -> Iterator[Runs]:
        instance, run = context.instance, context.run
        assert instance is not None and run is not None
        instance.add_run_tags(run.run_id, process_tag())
        with Runs(project) as runs:
            try:
                yield runs
            finally:
                runs.note_failed_steps(instance, run.run_id)

    return ResourceDefinition(provide, description="The product's store, and what the run's steps share.")


class CurrentTables(PolarsParquetIOManager):
    """One Parquet file per asset, whatever the partition, so a downstream asset gets the product's current table.

    dagster-polars cannot read on Polars 2 and overwrites in place, so both are done here.
    """

    def _get_path_without_extension(self, context: InputContext | OutputContext) -> UPath:
        output = context if isinstance(context, OutputContext) else context.upstream_output
        assert output is not None
        return self._base_path / str(output.definition_metadata["product"]) / "current" / context.asset_key.path[-1]

    def write_df_to_path(self, context: OutputContext, df: pl.DataFrame, path: UPath) -> None:
        file = Path(str(path))
        Store(file.parents[1]).put(f"current/{file.name}", df)

    def scan_df_from_path(self, path: UPath, context: InputContext, partition_key: str | None = None) -> pl.LazyFrame:
        return pl.scan_parquet(str(path), glob=False)

    def handle_output(self, context: OutputContext, obj: Any) -> None:
        if obj is not None:
            self.write_df_to_path(context, obj, self._get_path(context))
            context.add_output_metadata({"path": MetadataValue.path(str(self._get_path(context)))})

    def load_input(self, context: InputContext) -> Any:
        return self.load_from_path(context, self._get_path(context))
