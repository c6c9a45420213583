"""A product's Dagster partitions: its cadence in its time zone, from where its data starts."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime

from dagster import TimeWindowPartitionsDefinition

from forecast_assets.core.calendar import WEEKDAYS
from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.panel.inputs import Inputs
from forecast_assets.pipeline.ingestion.admission import extent_of_files
from forecast_assets.pipeline.partitions import Partition, first_partition
from forecast_assets.store.project import Product

_WITH_NO_DATA = date(1990, 1, 1)  # early enough for whatever is dropped in an empty inbox


def partitions_of(product: Product, including: Sequence[Partition] = ()) -> TimeWindowPartitionsDefinition:
    config, extent = product.config, None
    with suppress(ForecastAssetsError):  # a run is the place to report it
        extent = Inputs(product).manifest() or (None if config.start else extent_of_files(product))
    first = first_partition(config, extent) if extent else Partition.containing(config, config.start or _WITH_NO_DATA)
    today = Partition.at(config, datetime.now(UTC))
    last = max([today, first, *including, *([Partition.at(config, extent.through)] if extent else [])])
    weekday = (WEEKDAYS.index(config.week_start) + 1) % 7
    return TimeWindowPartitionsDefinition(
        start=min([first, *including]).key,
        fmt="%Y-%m-%d",
        timezone=config.timezone,
        cron_schedule={"day": "0 0 * * *", "week": f"0 0 * * {weekday}", "month": "0 0 1 * *"}[config.cadence],
        end_offset=last.index - today.index + 1,
    )


def range_tags(partitions: Sequence[Partition]) -> dict[str, str]:
    if len(partitions) == 1:
        return {"dagster/partition": partitions[0].key}
    return {
        "dagster/asset_partition_range_start": partitions[0].key,
        "dagster/asset_partition_range_end": partitions[-1].key,
    }
