"""Letting the current tables, the files for people and downstream assets follow an entry that no run made."""

from dagster import AssetMaterialization

from forecast_assets.core.calendar import TICK
from forecast_assets.orchestration.assets import ALL_STEPS, asset_key
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.orchestration.metadata import plottable
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Run
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product, Project


def follow(product: Product) -> list[AssetMaterialization]:
    """Do the steps after `release` again for the last decided partition. Gives what Dagster is to be told."""
    if (head := Ledger(product.store).head()) is None:
        return []
    partition = Partition.at(product.config, head - TICK)
    release, *later = ALL_STEPS[[step.name for step in ALL_STEPS].index("release") :]
    release.refresh(product)
    figures = {step.name: step(Run(product, [partition])) for step in later if step.applies(product.config)}
    return [
        AssetMaterialization(
            asset_key(product.name, name), metadata=plottable(done.get(partition, {})), partition=partition.key
        )
        for name, done in {release.name: {}, **figures}.items()
    ]


def follow_outside_a_run(product: Product) -> None:
    events = follow(product)
    with open_instance(Project(product.root)) as instance:
        for event in events:
            instance.report_runless_asset_event(event)
