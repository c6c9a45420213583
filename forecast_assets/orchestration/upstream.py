"""Inputs that are the user's own assets.

Each is loaded through its IO manager and copied to the project folder, a Parquet file for each partition. From there on
it is read like any files, by the command line too. A file has the time of its materialization, so only new partitions
are loaded.
"""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl
import pyarrow as pa
from dagster import (
    AssetKey,
    AssetRecordsFilter,
    AssetsDefinition,
    AssetValueLoader,
    DagsterEventType,
    DagsterInstance,
    MultiPartitionsDefinition,
    TimeWindowPartitionsDefinition,
)
from dagster._check import CheckError  # it has no public name

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError, cause_of
from forecast_assets.intake.formats.files import list_files
from forecast_assets.intake.formats.frames import read_frame
from forecast_assets.store.files import replacing
from forecast_assets.store.project import Product

_STUB = "dagster/auto_created_stub_asset"  # what Dagster puts in place of a dependency that nothing defines
_PAGE = 500


def upstream_of(config: ProductConfig, step: str = "truth") -> list[Location]:
    """`truth` takes in every input, since each is checked against the others."""
    own: dict[str, Iterable[Location | None]] = {
        "truth": config.locations,
        "sources": config.forecasts,
        "covariates": config.covariates.plan,
        "orders": [config.orders.stock if config.orders else None],
    }
    return [place for place in own.get(step, ()) if place and place.asset]


def key_of(place: Location) -> AssetKey:
    return AssetKey(place.asset or ())


def last_events(instance: DagsterInstance, place: Location) -> list[object]:
    """What changes when an asset is materialized, or is observed to have new data."""
    key = key_of(place)
    records = (*instance.fetch_materializations(key, 1).records, *instance.fetch_observations(key, 1).records)
    return [(each.asset_observation and each.asset_observation.data_version) or each.timestamp for each in records]


def _materialized(instance: DagsterInstance, key: AssetKey, asset: AssetsDefinition) -> dict[str, int]:
    """When each partition was last materialized, in nanoseconds."""
    if (partitions := asset.get_asset_spec(key).partitions_def) is None:
        return {}
    latest = instance.get_latest_storage_id_by_partition(key, DagsterEventType.ASSET_MATERIALIZATION)
    ids = [latest[each] for each in partitions.get_partition_keys(dynamic_partitions_store=instance) if each in latest]
    pages = (AssetRecordsFilter(key, storage_ids=ids[at : at + _PAGE]) for at in range(0, len(ids), _PAGE))
    records = (record for page in pages for record in instance.fetch_materializations(page, _PAGE).records)
    return {str(record.partition_key): int(record.timestamp * 1000) * 10**6 for record in records}


def _newest(partitions: Any, keys: list[str]) -> list[str]:
    """Those of the last time, or all if they are not partitioned by time."""
    if isinstance(partitions, MultiPartitionsDefinition) and partitions.has_time_window_dimension:
        time = partitions.time_window_dimension
        days = {key: partitions.get_partition_key_from_str(key).keys_by_dimension[time.name] for key in keys}
        newest = _newest(time.partitions_def, list(days.values()))
        return [key for key in keys if days[key] in newest]
    if isinstance(partitions, TimeWindowPartitionsDefinition):
        return sorted(keys, key=lambda key: partitions.time_window_for_partition_key(key).start)[-1:]
    return keys


def _value(loader: AssetValueLoader, key: AssetKey, partition: str | None) -> Any:
    """An IO manager with several handlers refuses until it is asked for one of their types."""
    import pandas as pd

    refusals = []
    for kind in (None, pl.DataFrame, pd.DataFrame, pa.Table):
        try:
            return loader.load_asset_value(key, partition_key=partition, python_type=kind)
        except Exception as error:
            refusals.append(error)
            if not isinstance(error, CheckError | TypeError | ValueError):
                break
    raise next((each for each in refusals if not isinstance(each, CheckError)), refusals[0])


def _load(loader: AssetValueLoader, key: AssetKey, partition: str | None) -> pl.DataFrame:
    name = f"the asset {key.to_user_string()}" + (f", partition {partition}" if partition else "")
    try:
        value = _value(loader, key, partition)
        is_arrow = isinstance(value, pa.Table | pa.RecordBatch | pa.RecordBatchReader)
        return pl.DataFrame(value) if is_arrow else read_frame(value).table
    except InputError as error:
        problem = str(error).replace("or pandas frame, or a path", "or pandas frame, or an Arrow table")
    except FileNotFoundError as error:
        problem = f"its IO manager finds nothing, so materialize it first. {cause_of(error)}"
    except Exception as error:  # an IO manager can raise anything
        problem = f"its IO manager could not load it: {type(error).__name__}: {cause_of(error.__cause__ or error)}"
    raise InputError(f"{name}: {problem}") from None


def _copy(product: Product, place: Location, graph: Any, instance: DagsterInstance) -> None:
    key, folder = key_of(place), product.root / place.copy_folder
    if not graph.has(key) or _STUB in graph.get(key).metadata:
        raise InputError(
            f"{product.name} reads the asset {key.to_user_string()}, which its Dagster code location does not define. "
            "Correct the key, or load the asset there, or an AssetSpec of it with its IO manager."
        )
    asset, before = graph.get(key).assets_def, set(list_files(place, product.root))
    times = _materialized(instance, key, asset)
    keys = _newest(graph.get(key).partitions_def, list(times)) if place.is_snapshot else list(times)
    files: dict[Path, str | None] = {folder / f"{quote(each, safe=' :|')}.parquet": each for each in keys}
    files = files or {folder / "table.parquet": None}
    # No file is put in place until all are loaded.
    with AssetValueLoader({key: asset}, instance) as loader, ExitStack() as drafts:
        for path, partition in files.items():
            if partition and path in before and path.stat().st_mtime_ns == times[partition]:
                continue
            table = _load(loader, key, partition)
            if partition or path not in before or not _holds(path, table):
                table.write_parquet(draft := drafts.enter_context(replacing(path)))
                if partition:
                    os.utime(draft, ns=(times[partition], times[partition]))
    for path in before - files.keys():
        path.unlink(missing_ok=True)


def _holds(path: Path, table: pl.DataFrame) -> bool:
    try:
        return (stored := pl.read_parquet(path, glob=False)).schema == table.schema and stored.equals(table)
    except (OSError, pl.exceptions.PolarsError):
        return False


def copy_upstream(product: Product, places: Iterable[Location], graph: Any, instance: DagsterInstance) -> None:
    """`graph` is the asset graph of the code location."""
    for place in {place.copy_folder: place for place in places}.values():
        _copy(product, place, graph, instance)
