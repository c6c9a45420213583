"""What the store holds of a product's inputs, and whether its files have changed since."""

import hashlib
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, RootModel

from forecast_assets.core.tables import SOURCES
from forecast_assets.intake.formats.files import list_files, relative_name
from forecast_assets.panel.archive import Stored
from forecast_assets.store.files import read_record, read_table, write_record
from forecast_assets.store.project import Product


class Extent(BaseModel):
    """How far the observations reach."""

    first: datetime
    through: datetime  # the end of the last complete period
    delivered: datetime | None  # the latest `known_at` that a file stated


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


Digests = RootModel[dict[str, str]]


def input_files(product: Product) -> list[Path]:
    config = product.config
    return sorted(
        {path for place in (config.observations, *config.forecasts) for path in list_files(place, product.root)}
    )


def file_digests(product: Product) -> dict[str, str]:
    digests = {}
    for path in input_files(product):
        try:
            with path.open("rb") as file:
                digests[relative_name(path, product.root)] = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            digests[relative_name(path, product.root)] = "unreadable"  # the reader says why
    return digests


class Inputs:
    """Live and synthetic sources lie in different folders."""

    def __init__(self, product: Product) -> None:
        self.product = product
        folder = product.store / "inputs"
        self.truth_path, self.ids_path = folder / "truth.parquet", folder / "ids.parquet"
        self.sources_path = folder / product.config.provenance / "sources.parquet"
        self.manifest_path = folder / "manifest.json"
        self._deleted_path = folder / "deleted_files.json"

    def manifest(self) -> Manifest | None:
        return read_record(self.manifest_path, Manifest) if self.manifest_path.exists() else None

    def deleted(self) -> dict[str, str]:
        """`Manifest.deleted`, also after a start over."""
        if manifest := self.manifest():
            return manifest.deleted
        return read_record(self._deleted_path, Digests).root if self._deleted_path.exists() else {}

    def keep_deleted(self) -> None:
        """Deleted files' rows outlive a start over, so what tells that a file is one of them has to as well."""
        if deleted := self.deleted():
            write_record(self._deleted_path, Digests(deleted))

    def ids(self) -> pl.DataFrame:
        return read_table(self.ids_path)

    def stored(self, manifest: Manifest) -> Stored:
        sources = (
            read_table(self.sources_path) if manifest.forecasts and self.sources_path.exists() else SOURCES.empty()
        )
        return Stored(read_table(self.truth_path), sources, manifest.through if manifest.zeros else None)
