"""Where a product's exports may go: never over a user's file, and never where the product would read them again."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import polars as pl

from forecast_assets.core.addresses import Address, address_of
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.files import would_list
from forecast_assets.store.delivery import delivering
from forecast_assets.store.project import Product

_OUTLINES: dict[str, Callable[[Path], object]] = {
    ".parquet": lambda path: list(pl.read_parquet_schema(path)),
    ".csv": lambda path: pl.read_csv(path, n_rows=0, infer_schema=False, glob=False).columns,
    ".json": lambda path: pl.read_json(path, infer_schema_length=None).columns,
    ".xlsx": lambda path: (
        pl.read_excel(path, infer_schema_length=0, raise_if_empty=False, drop_empty_cols=False).columns
    ),
    ".html": lambda path: path.read_bytes().partition(b"</title>")[0],
}


def _is_alike(path: Path, draft: Path) -> bool:
    """A file with the draft's columns or title is taken for an export from before there were receipts."""
    with suppress(Exception):  # the file can hold anything
        outline = _OUTLINES[path.suffix.lower()]
        return outline(path) == outline(draft)
    return False


def _is_in_store(product: Product, path: Path | Address) -> bool:
    if isinstance(path, Address):
        return product.bucket_store is not None and product.bucket_store.holds(path)
    return path.resolve().is_relative_to(product.root / "store")


def _refuse_own(product: Product, paths: Iterable[Path | Address]) -> None:
    places = product.config.locations
    for path in paths:
        if _is_in_store(product, path):
            raise InputError(f"{path} lies in the project's store. Choose another --out.")
        if any(would_list(place, product.root, path) for place in places):
            raise InputError(f"{path} lies where {product.name} reads its input. Choose another --out.")


@contextmanager
def to_file(product: Product, out: Path) -> Iterator[Path]:
    """A draft that becomes the file `out`."""
    _refuse_own(product, [place := address_of(out) or out])
    with delivering(place.parent, is_earlier=_is_alike) as drafts:
        yield drafts / out.name


@contextmanager
def to_folder(product: Product, out: Path) -> Iterator[Path]:
    """A folder of drafts that are added to the folder `out`, all or none."""
    with delivering(place := address_of(out) or out) as drafts:
        yield drafts
        _refuse_own(product, (place / str(path.relative_to(drafts)) for path in drafts.rglob("*") if path.is_file()))
