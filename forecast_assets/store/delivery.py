"""Putting files into a user's folder. Only a file that is still as this program wrote it is ever replaced.

A hidden folder beside the files holds a receipt for each, with the digests of its last two versions. The receipt is
written before the file, so a kill between the two leaves a file that is still known. In a bucket, an object
carries such a mark itself.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from filelock import FileLock
from pydantic import BaseModel

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import InputError
from forecast_assets.core.threads import in_threads
from forecast_assets.store.files import clear_leftovers, digest_of, sync, temporary_in, write_text
from forecast_assets.store.s3 import Objects

RECEIPTS, WORKBOOK = ".forecast-assets", "forecasts.xlsx"
# By the config key that asks for each. Otherwise these names are the user's, whose order lines may well be orders.csv.
ON_REQUEST = {"totals.csv": "totals", "orders.csv": "orders"}
RESULTS = (
    "forecasts.csv",
    "history.csv",
    "exceptions.csv",
    "uplift.csv",
    "series.json",
    "forecasts.json",
    "dq_report.json",
    WORKBOOK,
    "report.html",
)
_SIGNED = "forecasts.json"  # the one result that says who wrote it
_log = logging.getLogger("forecast_assets")


class Delivered(BaseModel):
    digests: tuple[str, ...] = ()
    result: bool = False  # of a run, as opposed to an export, which can be meant as another product's input


def _receipt_path(folder: Path, name: str) -> Path:
    return folder / RECEIPTS / f"{name}.json"


def _receipt(folder: Path, name: str) -> Delivered | None:
    with suppress(OSError, ValueError):
        return Delivered.model_validate_json(_receipt_path(folder, name).read_bytes())
    return None


def _is_result_without_receipt(folder: Path, name: str) -> bool:
    """Version 0.1 wrote no receipts, and a folder can be copied without them."""
    with suppress(OSError):
        if name in RESULTS and _receipt(folder, _SIGNED) is None:
            with (folder / _SIGNED).open("rb") as file:
                return file.read(13) == b'{"product": "'
    return False


def is_result(path: Path | Address) -> bool:
    """Whether a run wrote a file, whatever has been done to it since."""
    if isinstance(path, Address):
        witnesses = [path.name, _SIGNED] if path.name in RESULTS else [path.name] if path.name in ON_REQUEST else []
        return any(map(Objects(path.parent).is_result, witnesses))
    receipt = _receipt(path.parent, path.name)
    return receipt.result if receipt else _is_result_without_receipt(path.parent, path.name)


def _is_free(folder: Path, name: str, *also: str, digest_of: Callable[[Path], str] = digest_of) -> bool:
    """Whether nothing is lost by replacing a file. `also` are further digests that it may have."""
    if not os.path.lexists(path := folder / name):
        return True
    known = (*(_receipt(folder, name) or Delivered()).digests, *also)
    return path.is_file() and (path.stat().st_size == 0 or digest_of(path) in known)


def _refuse(folder: Path | Address, names: list[str]) -> None:
    if names:
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        raise InputError(
            f"{folder}: {', '.join(names[:3])}{more} would be overwritten, and forecast-assets did not write what is "
            "there now. Move or delete that, or choose another place for the output."
            + (f" If you typed over {WORKBOOK}, hand it back with `adjust --file`." if WORKBOOK in names else "")
        )


def refuse_taken(folder: Path | Address, names: Iterable[str]) -> None:
    """Before the work is done, for results that are to go into a folder."""
    if isinstance(folder, Address):
        taken = list(filter(Objects(folder).is_taken, names))
    else:
        taken = [name for name in names if not (_is_free(folder, name) or _is_result_without_receipt(folder, name))]
    _refuse(folder, taken)


def put_aside(path: Path) -> Path:
    """Make room for the next result, where an edited one has served its purpose. Gives its new place."""
    (kept := path.parent / RECEIPTS / f"edited-{uuid4().hex[:6]}").mkdir(parents=True)
    return path.rename(kept / path.name)


def retire(folder: Path | Address, names: Iterable[str]) -> None:
    """Delete results that are no longer written, unless they were edited: they would pass for current ones."""
    for name in names:
        if isinstance(folder, Address):
            if Objects(folder).is_result(name):
                Objects(folder).delete(name)
        elif (receipt := _receipt(folder, name)) and receipt.result and _is_free(folder, name):
            (folder / name).unlink(missing_ok=True)
            _receipt_path(folder, name).unlink(missing_ok=True)


def sizes_in(folder: Path | Address, names: Iterable[str]) -> dict[str, int]:
    """Of those of some files that are there."""
    if isinstance(folder, Address):
        found = Objects(folder).directly_in()[0]
        return {name: found[name].size for name in names if name in found}
    return {name: (folder / name).stat().st_size for name in names if (folder / name).exists()}


def _names_in(drafts: Path) -> list[str]:
    files = (path.relative_to(drafts).as_posix() for path in drafts.rglob("*") if path.is_file())
    return sorted(files, key=lambda name: (name == _SIGNED, name))


def _upload(folder: Address, drafts: Path, *, results: bool) -> None:
    objects, names = Objects(folder), _names_in(drafts)
    refused = [name for name in names if objects.is_taken(name)]
    _refuse(folder, [] if results else refused)
    for name in (name for name in names if name not in refused):
        objects.put(name, (drafts / name).read_bytes(), result=results)
    _refuse(folder, refused)


def _deliver(folder: Path, drafts: Path, *, results: bool, is_earlier: Callable[[Path, Path], bool]) -> None:
    names, read_once = _names_in(drafts), cache(digest_of)
    in_threads(read_once, [path for name in names for path in (drafts / name, folder / name) if path.is_file()])
    digests = {name: read_once(drafts / name) for name in names}
    taken = [name for name, digest in digests.items() if not _is_free(folder, name, digest, digest_of=read_once)]
    earlier = [name for name in taken if not _receipt(folder, name) and is_earlier(folder / name, drafts / name)]
    refused = [name for name in taken if name not in earlier]
    _refuse(folder, [] if results else refused)
    if earlier:
        (kept := folder / RECEIPTS / f"earlier-{uuid4().hex[:6]}").mkdir()
        _log.warning("Taken for an earlier version's output, and moved to %s: %s.", kept, ", ".join(earlier))
        for name in earlier:
            (folder / name).rename(kept / name)
    for name in (name for name in digests if name not in refused):
        path = folder / name
        receipt = Delivered(digests=(digests[name], *([read_once(path)] if path.exists() else [])), result=results)
        write_text(_receipt_path(folder, name), receipt.model_dump_json())
        path.parent.mkdir(parents=True, exist_ok=True)
        sync(drafts / name)
        (drafts / name).replace(path)
    _refuse(folder, refused)


@contextmanager
def delivering(
    folder: Path | Address, *, results: bool = False, is_earlier: Callable[[Path, Path], bool] | None = None
) -> Iterator[Path]:
    """A folder for drafts, which move into `folder` if the block ends well.

    If one's place is taken, none moves. Of a run's `results` the others do, so that one edited file does not keep the
    new forecasts back. A file with no receipt that `is_earlier` takes for its draft's forerunner is moved aside.
    """
    if isinstance(folder, Address):
        with TemporaryDirectory() as scratch:
            yield Path(scratch)
            _upload(folder, Path(scratch), results=results)
        return
    (drafts := temporary_in(folder / RECEIPTS)).mkdir(parents=True)
    try:
        clear_leftovers(drafts.parent)
        yield drafts
        with FileLock(drafts.with_name("lock")):
            is_earlier = is_earlier or (lambda path, _: results and _is_result_without_receipt(folder, path.name))
            _deliver(folder, drafts, results=results, is_earlier=is_earlier)
    finally:
        shutil.rmtree(drafts)
        if [path.name for path in drafts.parent.iterdir()] in ([], ["lock"]):
            shutil.rmtree(drafts.parent, ignore_errors=True)
