"""What the planning steps keep for each time of issue. No run can make it again as it was then."""

from collections.abc import Mapping
from datetime import datetime

import polars as pl

from forecast_assets.store.store import Store, table_key

_LABEL = "made_from"


def _key(issued: datetime, name: str) -> str:
    return table_key(f"planning/{issued:%Y%m%dT%H%M}", name)


def keep(store: Store, issued: datetime, tables: Mapping[str, pl.DataFrame], made_from: str = "") -> None:
    for name, table in tables.items():
        store.put(_key(issued, name), table, {_LABEL: made_from})


def is_kept(store: Store, issued: datetime, name: str) -> bool:
    return store.exists(_key(issued, name))


def kept(store: Store, issued: datetime | None, name: str, made_from: str = "") -> pl.DataFrame | None:
    if issued is None or not store.was_written(key := _key(issued, name)):
        return None
    return store.read(key) if store.labels(key).get(_LABEL) == made_from else None
