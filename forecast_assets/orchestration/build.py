"""The one function that builds a project's Dagster definitions."""

import warnings
from collections.abc import Sequence

from dagster import (
    AssetKey,
    AssetSelection,
    AssetSpec,
    DefaultScheduleStatus,
    Definitions,
    PreviewWarning,
    ScheduleDefinition,
    define_asset_job,
    in_process_executor,
)

from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.orchestration.assets import ALL_STEPS, asset_key, product_assets, retention_check
from forecast_assets.orchestration.instance import PRODUCT_TAG
from forecast_assets.orchestration.operator_jobs import operator_jobs
from forecast_assets.orchestration.partitions import partitions_of
from forecast_assets.orchestration.records import RUNS, prefix_of, runs_resource
from forecast_assets.orchestration.tables import CURRENT, ProductTables
from forecast_assets.orchestration.triggers import daily_schedule, file_sensor
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.store.project import Project

_RUN = (
    "Backtest, decide and serve. A partition needs its truth: if the observations ended long ago, "
    "choose **Show all partitions** and take one that they cover."
)


def job_name(name: str) -> str:
    return f"{prefix_of(name)}_run"


def _broken(name: str, error: Exception, taken: set[AssetKey]) -> Definitions:
    """A product that cannot be built keeps the assets that users' own depend on, with its last tables."""
    text = f"`{error}`" if isinstance(error, ForecastAssetsError) else f"`configs/{name}.yaml: {error!r}`"
    steps = ["config_error", *(step.name for step in ALL_STEPS)]
    specs = (
        AssetSpec(asset_key(name, step), description=text, group_name="broken", metadata={"product": name})
        for step in steps
    )
    return Definitions([spec.with_io_manager_key(CURRENT) for spec in specs if spec.key not in taken])


def _product_definitions(project: Project, name: str, including: Sequence[Partition]) -> Definitions:
    product = project.product(name)
    config, verifying = product.config, f"{prefix_of(name)}_verify"
    assets, check = product_assets(config, partitions_of(product, including)), retention_check(config, verifying)
    run = define_asset_job(
        job_name(name), assets, description=f"{config.description}\n\n{_RUN}".strip(), tags={PRODUCT_TAG: name}
    )
    verify = define_asset_job(verifying, AssetSelection.checks(check), description="Verify the store. Deletes nothing.")
    verify_daily = ScheduleDefinition(
        job=verify,
        cron_schedule="30 5 * * *",
        execution_timezone=config.timezone,
        default_status=DefaultScheduleStatus.RUNNING,
    )
    return Definitions(
        assets=assets,
        asset_checks=[check],
        jobs=[run, verify, *operator_jobs(project, name)],
        schedules=[daily_schedule(project, name, config.timezone, run), verify_daily],
        sensors=[file_sensor(project, name, run)],
    )


def build_definitions(
    project: Project, names: Sequence[str] | None = None, including: Sequence[Partition] = ()
) -> Definitions:
    """Of every product, or of some. `including` stretches their partitions to hold these."""
    shared = Definitions(
        resources={RUNS: runs_resource(project), CURRENT: ProductTables(project=str(project.root))},
        # Starting a process costs more than most steps do, and models are fitted in processes of their own.
        executor=in_process_executor,
    )
    products, errors = [], {}
    with warnings.catch_warnings(action="ignore", category=PreviewWarning):  # checks per partition
        for name in names or project.names():
            try:
                products.append(_product_definitions(project, name, including))
            except Exception as error:  # whatever is wrong with one product, the others go on
                if names:
                    raise
                errors[name] = error
        for name, cause in errors.items():
            taken = {spec.key for spec in Definitions.merge(shared, *products).resolve_all_asset_specs()}
            products.append(_broken(name, cause, taken))
    return Definitions.merge(shared, *products)
