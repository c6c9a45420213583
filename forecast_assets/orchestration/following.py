"""Letting the current tables, the files for people and downstream assets follow an entry that no run made."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

from dagster import AssetMaterialization

from forecast_assets.core.calendar import TICK
from forecast_assets.orchestration.assets import ALL_STEPS, asset_key
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.orchestration.metadata import plottable
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Run
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product, Project


def follow(product: Product) -> Iterator[AssetMaterialization]:
    """Do the steps after `release` again for the last decided partition. Gives what Dagster is to be told.

    That is held back until the steps are over, so that no downstream asset reads a table that one has yet to amend.
    """
    if (head := Ledger(product.store).head()) is None:
        return
    partition = Partition.at(product.config, head - TICK)
    release, *later = ALL_STEPS[[step.name for step in ALL_STEPS].index("release") :]
    release.refresh(product)
    figures: dict[str, Mapping[str, Any]] = {release.name: {}}
    try:
        for step in later:
            if step.applies(product.config):
                figures[step.name] = step(Run(product, [partition], following=True)).get(partition, {})
    finally:
        for name, done in figures.items():
            yield AssetMaterialization(asset_key(product.name, name), metadata=plottable(done), partition=partition.key)


def follow_outside_a_run(product: Product) -> None:
    events = follow(product)
    if first := next(events, None):  # the files follow even if Dagster's storage does not open
        with open_instance(Project(product.root)) as instance:
            for event in chain([first], events):
                instance.report_runless_asset_event(event)
