"""The one way that files are written and read.

A write goes to a temporary file, is synced, then renamed, so a kill or a full disk leaves the old file whole. A read
that fails names the path.
"""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import polars as pl
import psutil
from pydantic import BaseModel

from forecast_assets.core.errors import StoreError

Record = TypeVar("Record", bound=BaseModel)
ROW_GROUP = 65_536


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def temporary_in(folder: Path) -> Path:
    """Its name holds the writer's process id."""
    return folder / f".{uuid4().hex[:12]}.{os.getpid()}.tmp"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` if the block ends well."""
    temporary = temporary_in(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            _sync(temporary)
            temporary.replace(path)
            _sync(path.parent)
        finally:
            temporary.unlink(missing_ok=True)
    except (OSError, pl.exceptions.ComputeError) as error:
        raise StoreError(f"Could not write {path}: {error}") from error


def clear_leftovers(folder: Path, *, deep: bool = True) -> None:
    """Delete the temporary files of writers that no longer run."""
    for path in (folder.rglob if deep else folder.glob)(f".{'[0-9a-f]' * 12}.*.tmp"):
        writer = path.name.split(".")[2]
        if writer.isdigit() and not psutil.pid_exists(int(writer)):
            path.unlink(missing_ok=True)


def rename(source: Path, path: Path) -> None:
    with replacing(path) as temporary:
        source.replace(temporary)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def write_record(path: Path, record: BaseModel) -> None:
    write_text(path, record.model_dump_json())


def write_table(path: Path, table: pl.DataFrame, labels: Mapping[str, str] | None = None) -> None:
    with replacing(path) as temporary:
        table.write_parquet(
            temporary, compression="zstd", compression_level=1, row_group_size=ROW_GROUP, metadata=dict(labels or {})
        )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise StoreError(f"{path} is missing.") from None
    except (OSError, ValueError, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise StoreError(f"{path} cannot be read: {str(error).splitlines()[0]}") from None


def read_record(path: Path, kind: type[Record]) -> Record:
    with _reading(path):
        return kind.model_validate_json(path.read_bytes())


def read_table(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    with _reading(path):
        return pl.read_parquet(path, columns=columns, glob=False, hive_partitioning=False)


def read_tables(paths: Sequence[Path]) -> list[pl.DataFrame]:
    """Many small files at once. If that fails, they are read one by one, to name the one at fault."""
    with suppress(StoreError), _reading(Path()):
        return pl.collect_all(pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in paths)
    return [read_table(path) for path in paths]


def read_columns(paths: Sequence[Path], schema: pl.Schema, *where: pl.Expr) -> pl.DataFrame:
    """As `read_tables`, but as one table of only these columns, which is faster. One that a file lacks is null."""
    with suppress(StoreError), _reading(Path()):
        scan = pl.scan_parquet(
            list(paths),
            schema=schema,
            missing_columns="insert",
            extra_columns="ignore",
            glob=False,
            hive_partitioning=False,
        )
        return scan.filter(True, *where).collect()
    whole = pl.concat([schema.to_frame(), *read_tables(paths)], how="diagonal_relaxed")
    return whole.select(schema.names()).filter(True, *where)


def read_digest(path: Path) -> bytes:
    with _reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def read_labels(path: Path) -> dict[str, str]:
    with _reading(path):
        return pl.read_parquet_metadata(path)
