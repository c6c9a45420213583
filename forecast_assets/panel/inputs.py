"""What the store holds of a product's inputs, and whether its files have changed since."""

import hashlib
from collections.abc import Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, RootModel

from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.errors import BusyError
from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.core.tables import SOURCES
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.intake.formats.files import list_files, relative_name
from forecast_assets.intake.spelling.ids import split_keys
from forecast_assets.panel.panel import Stored
from forecast_assets.store.archives import Archived
from forecast_assets.store.project import Product
from forecast_assets.store.store import Store


class Extent(BaseModel):
    """How far the observations reach."""

    first: datetime
    through: datetime  # the end of the last complete period
    delivered: datetime | None  # the latest `known_at` that a file stated

    @classmethod
    def of(cls, truth: pl.DataFrame, first: datetime, through: datetime) -> "Extent":
        return cls(first=first, through=through, delivered=truth.select(pl.max("stated_at")).item())

    @classmethod
    def over(cls, shards: Sequence["Extent"]) -> "Extent":
        delivered = max(filter(None, (each.delivered for each in shards)), default=None)
        return cls(first=min(each.first for each in shards), through=shards[0].through, delivered=delivered)


class Memory(BaseModel):
    """What earlier exports showed, beyond the truth itself."""

    edges: list[tuple[datetime, datetime, datetime, int, int, int]] = []  # EDGES
    totals: tuple[str, ...] = ()  # series that are sums of others
    mapped: dict[str, str] = {}  # stored series that have become part of another
    late_lines: tuple[tuple[str, str, datetime, float], ...] = ()  # added to a stored period, and not to be added again
    days: dict[date, int] = {}  # a digest of each day's rows in the last export, if it was large
    accepted: tuple[str, ...] = ()  # the reasons of the last hold that was accepted


class Manifest(Extent):
    """The last ingestion. It is written after the tables that it describes."""

    settings: str
    meaning: dict[str, str] = {}  # the settings that stored rows and committed partitions cannot outlive
    files: dict[str, str]  # each file's SHA-256
    deleted: dict[str, str] = {}  # the same, of the last file of each name whose rows the store has taken over
    ingested_at: datetime
    id_columns: tuple[str, ...]
    zeros: bool  # whether a period with no row is zero
    observations: dict[str, Any]  # the quality report
    forecasts: dict[str, Any] | None
    warnings: tuple[str, ...]
    covariate_warnings: tuple[str, ...] = ()  # those of the warnings that are about covariates
    memory: Memory = Memory()

    @property
    def zeros_until(self) -> datetime | None:
        return self.through if self.zeros else None


MANIFEST, TRUTH_KEY, IDS_KEY = "inputs/manifest.json", "inputs/truth.parquet", "inputs/ids.parquet"
COVARIATES_KEY = "inputs/covariates.parquet"
MEMORY = "memory"  # a label of the truth
_DELETED = "inputs/deleted_files.json"
REMOVED_KEY, WITHDRAWN, RENAMED = "inputs/removed.parquet", "corrections/withdrawn.parquet", "corrections/renamed.json"
Digests = Renames = RootModel[dict[str, str]]


def deleted_key(what: str) -> str:
    return f"inputs/deleted_{what}.parquet"


def input_files(product: Product, *, copies: bool = True) -> list[Path]:
    """`copies` are the files that hold upstream assets."""
    places = (place for place in product.config.locations if copies or not place.asset)
    return sorted({path for place in places for path in list_files(place, product.root)})


def file_digests(product: Product) -> dict[str, str]:
    digests = {}
    for path in input_files(product):
        try:
            with path.open("rb") as file:
                digests[relative_name(path, product.root)] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            digests[relative_name(path, product.root)] = "unreadable"  # the reader says why
    return digests


def successors(store: Store) -> dict[str, str]:
    """The key that each renamed series now goes by. What people decided about it follows."""
    return store.record(MANIFEST, Manifest).memory.mapped if store.exists(MANIFEST) else {}


class Inputs:
    """Live and synthetic sources have different keys."""

    def __init__(self, product: Product) -> None:
        self.product, self.store = product, product.store
        self.truth_table, self.covariates_table = (Archived(self.store, key) for key in (TRUTH_KEY, COVARIATES_KEY))
        self.sources_key = f"inputs/{product.config.provenance}/sources.parquet"

    def manifest(self) -> Manifest | None:
        return self.store.record(MANIFEST, Manifest) if self.store.exists(MANIFEST) else None

    def memory(self, manifest: Manifest) -> Memory:
        """The truth itself says which late lines it holds, since a run can be killed before it writes the manifest."""
        if (label := self.store.labels(TRUTH_KEY).get(MEMORY)) is None:
            return manifest.memory
        own = Memory.model_validate_json(label)
        days = own.days if own.days == manifest.memory.days else {}  # or the store has parts of two exports
        return manifest.memory.model_copy(update={"late_lines": own.late_lines, "days": days})

    def are_current(self) -> bool:
        """Whether the store holds just what the files say. Of a query that is never known."""
        config, known = self.product.config, self.manifest()
        if known is None or any(place.sql for place in config.locations):
            return False
        return (known.settings, known.files) == (reading_fingerprint(config), file_digests(self.product))

    def deleted(self) -> dict[str, str]:
        """`Manifest.deleted`, also after a start over."""
        if manifest := self.manifest():
            return manifest.deleted
        return self.store.record(_DELETED, Digests).root if self.store.exists(_DELETED) else {}

    def keep_deleted(self) -> None:
        """Deleted files' rows outlive a start over, so what tells that a file is one of them has to as well."""
        if deleted := self.deleted():
            self.store.put_record(_DELETED, Digests(deleted))

    def deleted_rows(self, what: str) -> pl.DataFrame | None:
        """The rows of the files that were deleted from the inbox."""
        return self.store.read(key) if self.store.exists(key := deleted_key(what)) else None

    def withdrawn(self) -> pl.DataFrame | None:
        return self.store.read(WITHDRAWN) if self.store.exists(WITHDRAWN) else None

    def renamed(self) -> dict[str, str]:
        """The new ids that were accepted."""
        return self.store.record(RENAMED, Renames).root if self.store.exists(RENAMED) else {}

    def ids(self) -> pl.DataFrame:
        """Of the series that have sales, and of new items."""
        ids, known = self.store.read(IDS_KEY), self.manifest()
        new = self.attributes().select("series").drop_nulls().unique().join(ids, on="series", how="anti")["series"]
        return pl.concat([ids, split_keys(new.sort(), known.id_columns)]) if known and len(new) else ids

    def covariates(self, shard: Shard = WHOLE) -> pl.DataFrame:
        return self.covariates_table.read(shard) if self.store.exists(COVARIATES_KEY) else COVARIATES.empty()

    def scan_covariates(self) -> pl.LazyFrame:
        return self.covariates_table.scan() if self.store.exists(COVARIATES_KEY) else COVARIATES.empty().lazy()

    def attributes(self) -> pl.DataFrame:
        """The static covariates of all series."""
        if not (self.product.config.covariates.static and self.store.exists(COVARIATES_KEY)):
            return COVARIATES.empty()
        return self.store.scan(COVARIATES_KEY).filter(role="static").collect(engine="streaming")

    def sources(self, manifest: Manifest) -> pl.DataFrame:
        is_stored = manifest.forecasts and self.store.exists(self.sources_key)
        return self.store.read(self.sources_key) if is_stored else SOURCES.empty()

    def unchanged(self, manifest: Manifest, shard: Shard, rows: pl.DataFrame) -> pl.DataFrame:
        """Shards that were read before and after an ingestion would not belong together."""
        if shard != WHOLE and self.manifest() != manifest:
            raise BusyError(f"{self.product.name}: another run has taken in new data meanwhile. Run it again.")
        return rows

    def stored(self, manifest: Manifest, shard: Shard) -> Stored:
        truth = self.truth_table.read(shard)
        covariates = self.unchanged(manifest, shard, self.covariates(shard))
        return Stored(truth, self.sources(manifest), manifest.zeros_until, covariates)
