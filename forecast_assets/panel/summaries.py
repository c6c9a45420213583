"""What a pass over a whole stored table finds. An archive never changes, so its part is found once and kept."""

from collections.abc import Callable
from contextlib import suppress

import polars as pl

from forecast_assets.core.errors import StoreError
from forecast_assets.core.tables import KEY
from forecast_assets.store.archives import Archived
from forecast_assets.store.store import Store

Summary = Callable[[pl.LazyFrame], pl.LazyFrame]
FIRST_KNOWN = pl.when(pl.col("known_at").null_count() == 0).then(pl.min("known_at"))  # null is the usual time
_LABEL = "made_from"


def by_series(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each series' and variable's first `time`, and when any of it was first `known_at`."""
    return rows.group_by(*KEY).agg(pl.min("time"), pl.coalesce("known_at", "time").min())


def by_period(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Each variable's and time's rows that have a value, and those that lack one: their `len` and first `known_at`."""
    return rows.group_by("variable", "time", has_value=pl.col("value").is_not_null()).agg(FIRST_KNOWN, pl.len())


def by_arrival(rows: pl.LazyFrame) -> pl.LazyFrame:
    """The `len` of each covariate's rows with one `known_at`."""
    return rows.group_by("name", "known_at").len()


def _key(summary: Summary) -> str:
    return f"panel/archived_{summary.__name__}.parquet"


def _is_kept(store: Store, summary: Summary, source: str) -> bool:
    with suppress(StoreError):
        return store.labels(_key(summary)).get(_LABEL) == source
    return False


def keep_summaries(table: Archived, *summaries: Summary) -> None:
    store = table.store
    for summary in summaries:
        if (archive := table.archive) and not _is_kept(store, summary, archive.key):
            store.put(_key(summary), summary(store.scan(archive.key)), {_LABEL: archive.key})


def of_archive(store: Store, key: str, summary: Summary) -> pl.LazyFrame:
    return store.scan(_key(summary)) if _is_kept(store, summary, key) else summary(store.scan(key))


def summarised(table: Archived, summary: Summary) -> pl.LazyFrame:
    """Of each of its files."""
    store, (*archives, recent) = table.store, table.keys
    return pl.concat([*(of_archive(store, key, summary) for key in archives), summary(store.scan(recent))])
