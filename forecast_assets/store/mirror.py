"""Local copies of objects in a bucket: input files, so that every reader is given a file, and large stored tables.

A copy has its object's size and time, and is fetched again when either changes. The copies can be deleted at any time.
"""

import os
import re
import zlib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import BusyError
from forecast_assets.store.delivery import is_result
from forecast_assets.store.files import clear_leftovers, replacing
from forecast_assets.store.receipts import RECEIPTS
from forecast_assets.store.s3 import Listed, Objects, at_once

_FOLDER = ".buckets"
_WILD = re.compile(r"[*?[]")


def copy_path(address: Address, root: Path) -> Path:
    return root / _FOLDER / address.bucket / address.key


def original_of(path: Path, root: Path) -> Address | None:
    if not path.is_relative_to(root / _FOLDER):
        return None
    bucket, _, key = path.relative_to(root / _FOLDER).as_posix().partition("/")
    return Address(bucket, key)


def _below(pattern: list[str], parts: list[str]) -> list[str] | None:
    """If a key, or a folder that it lies in, matches: those of its names that the pattern does not spell out."""
    if not pattern:
        return parts
    if not parts:
        return None
    if pattern[0] == "**" and (rest := _below(pattern[1:], parts)) is not None:
        return rest
    if not fnmatchcase(parts[0], pattern[0]):
        return None
    rest = _below(pattern if pattern[0] == "**" else pattern[1:], parts[1:])
    return rest if rest is None or pattern[0] == parts[0] else [parts[0], *rest]


def _listing(objects: Objects, pattern: list[str]) -> dict[str, Listed]:
    """Only the folders that can hold a match are listed, since a bucket can hold millions of other objects."""
    fixed = list(takewhile(lambda part: not _WILD.search(part), pattern))
    if pattern[len(fixed) : len(fixed) + 1] in ([], ["**"]):
        return objects.under("/".join(fixed))
    found, folders = objects.directly_in("/".join(fixed))
    folders = [folder for folder in folders if fnmatchcase(folder.rpartition("/")[2], pattern[len(fixed)])]
    return found | {key: each for inside in at_once(objects.under, folders) for key, each in inside.items()}


def _stamp(listed: Listed) -> int:
    """In nanoseconds. A bucket's times are whole seconds, so the version sets the fraction."""
    return int(listed.modified.timestamp()) * 10**9 + zlib.crc32(listed.version.strip('"').encode()) % 10**6 * 1000


def copy_of(objects: Objects, key: str, root: Path) -> Path:
    """Each version has a file of its own, so none changes under a lazy frame. The newest two are kept."""
    if (listed := objects.find(key)) is None:
        raise FileNotFoundError
    folder = root / _FOLDER / ".tables" / objects.address.bucket / (objects.address / key).key
    if not (path := folder / str(_stamp(listed))).is_file():
        clear_leftovers(folder)
        with replacing(path) as temporary:
            if objects.download(key, temporary).version != listed.version:
                raise BusyError(f"{objects.address / key} was replaced as it was read. Try again.")
        for older in sorted(set(folder.glob("[!.]*")) - {path})[:-1]:
            older.unlink(missing_ok=True)
    return path


class Mirror:
    """The objects that an address names now: one object, or those in a folder or glob."""

    def __init__(self, address: Address, root: Path) -> None:
        self._objects, self._folder = Objects(Address(address.bucket)), copy_path(Address(address.bucket), root)
        self._pattern = address.key.split("/") if address.key else []
        single = self._objects.find(address.key) if address.key else None
        self.is_single = bool(single and (single.size or Path(address.key).suffix))  # not the marker of a folder
        self._found = {address.key: single} if single and self.is_single else _listing(self._objects, self._pattern)

    def matches(self) -> dict[Path, list[str]]:
        """Where each copy belongs, with the names by which it was found. Stores and results are left out."""
        if self.is_single:
            return {self._folder / key: [] for key in self._found}
        ends = (key.rpartition(RECEIPTS) for key in self._found if key.endswith(".receipt"))
        stores = tuple({store for store, receipts, _ in ends if receipts})
        return {
            self._folder / key: names
            for key in self._found
            if (names := _below(self._pattern, key.split("/"))) is not None
            and not key.startswith(stores)
            and not is_result(self._objects.address / key)
        }

    def fetch(self, paths: Iterable[Path]) -> None:
        """Bring some copies up to date, and delete those whose objects have gone."""
        clear_leftovers(self._folder)
        for path in [] if self.is_single else [path for path in self._folder.rglob("[!.]*") if path.is_file()]:
            key = path.relative_to(self._folder).as_posix()
            if key not in self._found and _below(self._pattern, key.split("/")) is not None:
                path.unlink(missing_ok=True)
        at_once(self._fetch, paths)

    def _fetch(self, path: Path) -> None:
        listed = self._found[key := path.relative_to(self._folder).as_posix()]
        if not (path.is_file() and ((stat := path.stat()).st_size, stat.st_mtime_ns) == (listed.size, _stamp(listed))):
            with replacing(path) as temporary:
                try:
                    stamp = _stamp(self._objects.download(key, temporary))
                except FileNotFoundError:
                    raise BusyError(f"{self._objects.address / key} was deleted as it was read. Try again.") from None
                os.utime(temporary, ns=(stamp, stamp))
