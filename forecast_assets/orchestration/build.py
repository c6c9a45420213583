"""The one function that builds a project's Dagster definitions."""

import warnings
from collections.abc import Sequence

from dagster import (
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
from forecast_assets.orchestration.assets import asset_key, product_assets, retention_check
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


def _product_definitions(project: Project, name: str, including: Sequence[Partition]) -> Definitions:
    try:
        product = project.product(name)
    except ForecastAssetsError as error:  # one broken config does not take the other products down
        return Definitions([AssetSpec(asset_key(name, "config_error"), description=f"`{error}`", group_name="broken")])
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
    with warnings.catch_warnings(action="ignore", category=PreviewWarning):  # checks per partition
        products = [_product_definitions(project, name, including) for name in names or project.names()]
    return Definitions.merge(shared, *products)
