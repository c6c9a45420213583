"""The asset factory: one asset per step, with its checks, under the product's own key prefix and group.

A blocking check holds back downstream assets only within one run, and a backfill splits a product over several. So the
leakage audit is part of the `forecasts` step, which fails before it has stored a forecast, and its checks report it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dagster import (
    AllPartitionMapping,
    AssetCheckEvaluation,
    AssetCheckExecutionContext,
    AssetCheckResult,
    AssetChecksDefinition,
    AssetCheckSeverity,
    AssetCheckSpec,
    AssetDep,
    AssetExecutionContext,
    AssetKey,
    AssetMaterialization,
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
from forecast_assets.core.errors import ConfigError, ForecastAssetsError, LeakageError
from forecast_assets.orchestration.metadata import column_schema, plottable, preview
from forecast_assets.orchestration.records import RUNS, Recorded, Runs, prefix_of
from forecast_assets.orchestration.tables import CURRENT
from forecast_assets.orchestration.upstream import copy_upstream, key_of, upstream_of
from forecast_assets.pipeline.checks import CHECKS, Check, CheckResult, retention
from forecast_assets.pipeline.order import STEPS, Step
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.steps.fold_plan import stored_plan
from forecast_assets.report.database import PUBLISH
from forecast_assets.report.step import REPORT
from forecast_assets.serving.ledger import Ledger

RETENTION_CHECK = "retention"
ALL_STEPS = (*STEPS, REPORT, PUBLISH)
_PLANNED = ALL_STEPS[[step.name for step in ALL_STEPS].index("fold_plan") :]  # these know a partition's outcome


def asset_key(name: str, step: str) -> AssetKey:
    return AssetKey([prefix_of(name), step])


def _findings(result: CheckResult) -> dict[str, Any]:
    """The words are metadata too, since that is what the UI's list of a check's results shows."""
    return plottable({"finding": result.message, **result.figures})


def _evaluations(run: Run, step: Step, checks: Sequence[Check], recorded: Recorded | None) -> Iterator[Any]:
    """A range run has to report every partition itself, or its checks stay planned."""
    key = asset_key(run.product.name, step.name)
    for check in checks:
        for partition in run.partitions:
            result = check.evaluate(run.product, partition)
            if recorded:
                recorded.note(f"{step.name}/{check.name}", partition, result)
            yield AssetCheckEvaluation(
                asset_key=key,
                check_name=check.name,
                passed=result.passed,
                description=result.message,
                metadata=_findings(result),
                severity=AssetCheckSeverity.WARN if check.warns else AssetCheckSeverity.ERROR,
                partition=partition.key,
            )
        # Each check is also an output of the step, and Dagster logs those that are not given.
        yield Output(None, AssetCheckSpec(check.name, asset=key).get_python_identifier())


def _described(run: Run, step: Step) -> dict[Partition, dict[str, Any]]:
    """Do the step, and give each partition's metadata."""
    figures, described = step(run), {}
    for partition in run.partitions:
        plan = stored_plan(run.product, partition) if step in _PLANNED else None
        outcome = {"outcome": plan.outcome, "reason": plan.reason or None} if plan else {}
        described[partition] = plottable({**outcome, **figures.get(partition, {})})
    shown = max(figures, default=run.partitions[-1])
    described[shown]["preview"] = preview((step.just_made if figures else step.result)(run.product, shown))
    return described


def _copy_upstream(context: AssetExecutionContext, recorded: Recorded, step: Step) -> None:
    """Once in a run. The command line has no IO manager, and has read the last copies."""
    product = recorded.run.product
    if not recorded.run.ingested:
        places = [place for place in upstream_of(product.config, step.name) if place not in recorded.copied]
        copy_upstream(product, places, context.job_def.asset_layer.asset_graph, context.instance)
        recorded.copied += places


def _materialize(context: AssetExecutionContext, recorded: Recorded, step: Step) -> Iterator[Any]:
    """If some partitions have failed, the others are still decided, and then the run's last step fails."""
    name, selection = recorded.run.product.name, context.run.asset_selection
    _copy_upstream(context, recorded, step)
    if step is REPORT:
        recorded.save()  # the report shows its failing checks
    described, key = _described(recorded.run, step), asset_key(name, step.name)
    failed = {partition: each["reason"] for partition, each in described.items() if each.get("outcome") == "failed"}
    steps = (each for each in ALL_STEPS if each.applies(recorded.run.product.config))
    if failed and step is [each for each in steps if not selection or asset_key(name, each.name) in selection][-1]:
        for partition in sorted(described.keys() - failed):
            yield AssetMaterialization(key, metadata=described[partition], partition=partition.key)
        raise ForecastAssetsError(f"{name} {min(failed).key}: {failed[min(failed)]}")
    for partition, metadata in described.items():
        context.add_asset_metadata(metadata, key, partition.key)
    yield Output(None, step.name)


def _until_leak(run: Run, checks: Sequence[Check]) -> Run:
    """The partitions after a failed audit were not audited, so nothing is said of them."""
    failed = (each for each in run.partitions if not all(check.evaluate(run.product, each).passed for check in checks))
    last = next(failed, run.partitions[-1])
    return replace(run, partitions=[each for each in run.partitions if each <= last])


def _checked_alone(context: AssetExecutionContext, runs: Runs, name: str) -> Run:
    """Checks that are started with no partition take the latest decided one."""
    if context.has_partition_key or context.has_partition_key_range:
        return runs.run_of(name, context.partition_keys)
    if (last := next(reversed(Ledger(runs.project.product(name).store).decisions().values()), None)) is None:
        raise ForecastAssetsError(f"{name} has no decided partition to check yet.")
    return runs.run_of(name, [str(last.partition)])


def _dependencies(config: ProductConfig, step: Step, names: set[str]) -> list[AssetDep]:
    after = [name for name in step.after if name in names]
    if not after and step.name != "truth" and upstream_of(config):
        after = ["truth"]  # which copies what this step reads
    deps = [AssetDep(asset_key(config.name, name)) for name in after]
    for key in dict.fromkeys(map(key_of, upstream_of(config, step.name))):
        if key in {asset_key(config.name, name) for name in names}:
            raise ConfigError(f"{config.name}: asset: {key.to_user_string()} is one of the product's own assets.")
        deps.append(AssetDep(key, partition_mapping=AllPartitionMapping()))
    if step.in_order:
        before = TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)
        deps.append(AssetDep(asset_key(config.name, step.name), partition_mapping=before))
    return deps


def _asset(
    config: ProductConfig, step: Step, names: set[str], partitions: TimeWindowPartitionsDefinition
) -> AssetsDefinition:
    key = asset_key(config.name, step.name)
    checks = [check for check in CHECKS.get(step.name, ()) if check.applies(config)]
    out = AssetOut(
        key=key,
        description=step.description + (" Made from simulated data." if config.simulated else ""),
        metadata={"dagster/column_schema": column_schema(step.table), "product": config.name},
        is_required=False,
        io_manager_key=CURRENT,
        kinds={"sql" if step is PUBLISH else "polars"},
        dagster_type=Any if step.current else Nothing,
    )

    @multi_asset(
        name=f"{prefix_of(config.name)}__{step.name}",
        outs={step.name: out},
        deps=_dependencies(config, step, names),
        check_specs=[
            AssetCheckSpec(check.name, asset=key, description=check.description, partitions_def=partitions)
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
        wanted = {each.name for each in context.selected_asset_check_keys}
        selected = [check for check in checks if check.name in wanted]
        try:
            if key not in context.selected_asset_keys:
                yield from _evaluations(_checked_alone(context, runs, config.name), step, selected, None)
                return
            recorded = runs.of(config.name, context.partition_keys)
            with recorded.watching():
                try:
                    yield from _materialize(context, recorded, step)
                except LeakageError:
                    yield from _evaluations(_until_leak(recorded.run, checks), step, selected, recorded)
                    raise
                yield from _evaluations(recorded.run, step, selected, recorded)
        except ForecastAssetsError as error:
            raise Failure(str(error), allow_retries=False) from None

    return compute


def product_assets(config: ProductConfig, partitions: TimeWindowPartitionsDefinition) -> list[AssetsDefinition]:
    steps = [step for step in ALL_STEPS if step.applies(config)]
    return [_asset(config, step, {each.name for each in steps}, partitions) for step in steps]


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
            result = retention(runs.run_of(config.name, []).product, fresh=context.run.job_name == verifying_job)
        except ForecastAssetsError as error:
            raise Failure(str(error), allow_retries=False) from None
        return AssetCheckResult(passed=result.passed, description=result.message, metadata=_findings(result))

    return check
