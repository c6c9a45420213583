"""The one function that builds a project's Dagster definitions."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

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

from forecast_assets.core.config.files import config_files, product_name
from forecast_assets.core.errors import ConfigError, ForecastAssetsError
from forecast_assets.core.identity import fingerprint
from forecast_assets.orchestration.assets import ALL_STEPS, asset_key, product_assets, retention_check
from forecast_assets.orchestration.instance import PRODUCT_TAG
from forecast_assets.orchestration.operator_jobs import operator_jobs
from forecast_assets.orchestration.partitions import partitions_of
from forecast_assets.orchestration.records import RUNS, prefix_of, runs_resource
from forecast_assets.orchestration.tables import CURRENT, ProductTables
from forecast_assets.orchestration.triggers import daily_schedule, file_sensor
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.store.project import Project

_ERROR = "config_error"
_RUN = (
    "Backtest, decide and serve. A partition needs its truth: if the observations ended long ago, "
    "choose **Show all partitions** and take one that they cover."
)


def job_name(name: str) -> str:
    return f"{prefix_of(name)}_run"


def _owns_keys(project: Project, name: str) -> bool:
    """Of products whose assets would have the same keys, the one whose config loads has them, or else the first."""
    alike = [each for each in project.names() if prefix_of(each) == prefix_of(name)]
    for each in alike:
        with suppress(Exception):
            return project.product(each).name == name
    return alike[0] == name


def _broken(project: Project, name: str, error: Exception) -> Definitions:
    """A product that cannot be built keeps the assets that users' own depend on, with its last tables."""
    text = error if isinstance(error, ForecastAssetsError) else f"{project.config_path(name)}: {error!r}"
    keys = [asset_key(name, step) for step in (_ERROR, *(step.name for step in ALL_STEPS))]
    if not _owns_keys(project, name):
        keys = [AssetKey([prefix_of(name), fingerprint(name), _ERROR])]
    specs = (AssetSpec(key, description=f"`{text}`", group_name="broken", metadata={"product": name}) for key in keys)
    return Definitions([spec.with_io_manager_key(CURRENT) for spec in specs])


def _product_definitions(project: Project, name: str, including: Sequence[Partition]) -> Definitions:
    product = project.product(name)
    config, verifying = product.config, f"{prefix_of(name)}_verify"
    assets, check = product_assets(config, partitions_of(product, including)), retention_check(config, verifying)
    run = define_asset_job(
        job_name(name),
        assets,
        description=f"{config.description}\n\n{_RUN}".strip(),
        tags={PRODUCT_TAG: name},
        # Starting a process costs more than most steps do, and models are fitted in processes of their own.
        executor_def=in_process_executor,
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


@cache
def _resources(project: Project) -> Definitions:
    """Definitions can be merged only if they have the very same resources."""
    return Definitions(resources={RUNS: runs_resource(project), CURRENT: ProductTables(project=str(project.root))})


def product_definitions(project: Project, name: str, including: Sequence[Partition] = ()) -> Definitions:
    """`including` stretches its partitions to hold these."""
    with warnings.catch_warnings(action="ignore", category=PreviewWarning):  # checks per partition
        return Definitions.merge(_resources(project), _product_definitions(project, name, including))


def _built_or_broken(project: Project, name: str) -> Definitions:
    try:
        return product_definitions(project, name)
    except Exception as error:  # whatever is wrong with one product, the others go on
        return Definitions.merge(_resources(project), _broken(project, name, error))


def build_definitions(project: Project) -> Definitions:
    products = (_built_or_broken(project, name) for name in project.names())
    return Definitions.merge(_resources(project), *products, Definitions(executor=in_process_executor))


def declared_definitions(project: Project, file: Path) -> Definitions:
    """Of a component. It sets no default executor, since the code location is the user's."""
    if file.resolve() not in {path.resolve() for path in config_files(project.root)}:
        raise ConfigError(f"{file}: declare a product in a folder of its own under src/PACKAGE/defs or PACKAGE/defs.")
    name = product_name(file)
    # A name that is declared twice is marked broken, once.
    return _built_or_broken(project, name) if project.config_path(name).samefile(file) else Definitions()
