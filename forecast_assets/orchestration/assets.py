"""The asset factory: one asset per stage, with its checks, under the product's own key prefix and group.

A blocking check holds back downstream assets only within one run, and a backfill splits a product over several. So a
check that guards runs inside the producing asset, which then fails before it has stored anything.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from dagster import (
    AssetCheckEvaluation,
    AssetCheckExecutionContext,
    AssetCheckResult,
    AssetChecksDefinition,
    AssetCheckSeverity,
    AssetCheckSpec,
    AssetDep,
    AssetExecutionContext,
    AssetKey,
    AssetOut,
    AssetsDefinition,
    BackfillPolicy,
    Failure,
    Nothing,
    Output,
    TimeWindowPartitionMapping,
    TimeWindowPartitionsDefinition,
    asset_check,
    multi_asset,
)

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import ForecastAssetsError, LeakageError
from forecast_assets.orchestration.metadata import column_schema, plottable, preview
from forecast_assets.orchestration.resources import CURRENT, RUNS, Recorded, Runs, prefix_of
from forecast_assets.pipeline.checks import CHECKS, Check, retention
from forecast_assets.pipeline.published import Published
from forecast_assets.pipeline.run_record import save_record
from forecast_assets.pipeline.stages import STAGES, Stage
from forecast_assets.report.stage import REPORT, begin_report

RETENTION_CHECK = "retention"


def asset_key(name: str, stage: str) -> AssetKey:
    return AssetKey([prefix_of(name), stage])


def _evaluations(recorded: Recorded, stage: Stage, checks: Sequence[Check]) -> Iterator[AssetCheckEvaluation]:
    """A range run has to report every partition itself, or its checks stay planned."""
    run = recorded.run
    for partition in run.partitions if checks else ():
        results = [(check, check(run, partition)) for check in checks]
        for check, result in results:
            recorded.note(f"{stage.name}/{check.name}", partition, result)
            yield AssetCheckEvaluation(
                asset_key=asset_key(run.config.name, stage.name),
                check_name=check.name,
                passed=result.passed,
                description=result.message,
                metadata=plottable(result.figures),
                severity=AssetCheckSeverity.WARN if check.warns else AssetCheckSeverity.ERROR,
                partition=partition.key,
            )
        if faults := [result.message for check, result in results if check.guards and not result.passed]:
            raise LeakageError(f"{run.config.name} {partition.key}: {' '.join(faults)} Nothing was published.")


def _materialize(context: AssetExecutionContext, recorded: Recorded, stage: Stage) -> Output[Any]:
    run, selection = recorded.run, context.run.asset_selection
    if stage.name == "release" and (not selection or asset_key(run.config.name, REPORT.name) in selection):
        begin_report(run)
    elif stage is REPORT:
        save_record(run.store, recorded.record)  # the report shows its failing checks
    stage.prepare(run)
    for partition in run.partitions:
        context.add_asset_metadata(
            plottable(stage(run, partition)), asset_key(run.config.name, stage.name), partition.key
        )
    rows = stage.rows(run, Published(run.product, run.ingested.archive))
    context.add_asset_metadata(
        {"preview": preview(rows)}, asset_key(run.config.name, stage.name), run.partitions[-1].key
    )
    return Output(rows if stage.current else None, stage.name)


def _described(check: Check) -> str:
    """The UI calls every check here non-blocking, since a guard stops its own asset and not the next."""
    return check.description + (" If this fails, the asset fails and nothing is published." if check.guards else "")


def _asset(
    config: ProductConfig, stage: Stage, names: set[str], partitions: TimeWindowPartitionsDefinition
) -> AssetsDefinition:
    key = asset_key(config.name, stage.name)
    checks = [check for check in CHECKS.get(stage.name, ()) if check.applies(config)]
    deps = [AssetDep(asset_key(config.name, name)) for name in stage.after if name in names]
    if stage.in_order:
        deps.append(AssetDep(key, partition_mapping=TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)))
    out = AssetOut(
        key=key,
        description=stage.description + (" Made from simulated data." if config.simulated else ""),
        metadata={"dagster/column_schema": column_schema(stage.table), "product": config.name},
        is_required=False,
        io_manager_key=CURRENT,
        kinds={"polars"},
        dagster_type=Any if stage.current else Nothing,
    )

    @multi_asset(
        name=f"{prefix_of(config.name)}__{stage.name}",
        outs={stage.name: out},
        deps=deps,
        check_specs=[
            AssetCheckSpec(check.name, asset=key, description=_described(check), partitions_def=partitions)
            for check in checks
        ],
        group_name=prefix_of(config.name),
        partitions_def=partitions,
        backfill_policy=BackfillPolicy.single_run(),
        required_resource_keys={RUNS},
        can_subset=True,
    )
    def compute(context: AssetExecutionContext) -> Iterator[Any]:
        runs: Runs = getattr(context.resources, RUNS)
        selected = [
            check for check in checks if check.name in {each.name for each in context.selected_asset_check_keys}
        ]
        try:
            recorded = runs.of(config.name, context.partition_keys)
            with runs.watching(config.name):
                yield from _evaluations(recorded, stage, [check for check in selected if check.guards])
                if key in context.selected_asset_keys:
                    yield _materialize(context, recorded, stage)
                yield from _evaluations(recorded, stage, [check for check in selected if not check.guards])
        except ForecastAssetsError as error:
            raise Failure(str(error), allow_retries=False) from None

    return compute


def product_assets(config: ProductConfig, partitions: TimeWindowPartitionsDefinition) -> list[AssetsDefinition]:
    stages = [stage for stage in (*STAGES, REPORT) if stage.name != "sources" or config.forecasts]
    return [_asset(config, stage, {each.name for each in stages}, partitions) for stage in stages]


def retention_check(config: ProductConfig, verifying_job: str) -> AssetChecksDefinition:
    @asset_check(
        asset=asset_key(config.name, "release"),
        name=RETENTION_CHECK,
        description="The approval log, the releases and all that they refer to are whole. Any doubt suspends pruning.",
        required_resource_keys={RUNS},
    )
    def check(context: AssetCheckExecutionContext) -> AssetCheckResult:
        runs: Runs = getattr(context.resources, RUNS)
        try:
            started = runs.started.get(config.name)
            product = started.run.product if started else runs.project.product(config.name)
            result = retention(product, fresh=context.run.job_name == verifying_job)
        except ForecastAssetsError as error:
            raise Failure(str(error), allow_retries=False) from None
        return AssetCheckResult(passed=result.passed, description=result.message, metadata=plottable(result.figures))

    return check
