"""Which files a location names. The sensor and the reader share this list, so they never disagree about it."""

import glob
from fnmatch import fnmatchcase
from pathlib import Path

from forecast_assets.core.addresses import Address, address_of
from forecast_assets.core.config.inputs import Location
from forecast_assets.intake.formats.readers import FORMATS
from forecast_assets.store.delivery import is_result
from forecast_assets.store.mirror import Mirror, copy_path, original_of
from forecast_assets.store.store import FORMAT

_UNFINISHED = (".tmp", ".temp", ".part", ".partial", ".crdownload", ".download", ".lock", ".swp", ".bak", "~")


def _is_passing(name: str) -> bool:
    """Hidden files, editors' lock files, and files that are still being written."""
    return name.startswith((".", "~", "_temporary", "_SUCCESS", "__MACOSX")) or name.lower().endswith(_UNFINISHED)


def _under(place: Path) -> list[Path]:
    found = (path for path in place.rglob("*") if not any(map(_is_passing, path.relative_to(place).parts)))
    return [path for path in found if path.is_file()]


def _candidates(place: Path, pattern: str, root: Path) -> list[Path]:
    if place.is_dir():
        return sorted(_under(place))
    matches = (root / match for match in glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207
    visible = [match for match in matches if not _is_passing(match.name)]
    return sorted({path for match in visible for path in (_under(match) if match.is_dir() else [match])})


def _is_own(path: Path, root: Path) -> bool:
    """What the project stores, and what a run has written for people."""
    in_store = path.is_relative_to(stores := root / "store")
    return (in_store and (stores / path.relative_to(stores).parts[0] / FORMAT).exists()) or is_result(path)


def _by_format(found: list[Path], pattern: Path) -> tuple[list[Path], list[Path]]:
    """A pattern such as *.dat asks for that suffix, whatever it is."""
    wanted = {*FORMATS, pattern.suffix.lower()} - {""}
    return [p for p in found if p.suffix.lower() in wanted], [p for p in found if p.suffix.lower() not in wanted]


def _in_bucket(address: Address, root: Path) -> tuple[list[Path], list[Path]]:
    """The tables are fetched, if they have changed."""
    mirror = Mirror(address, root)
    found = sorted(path for path, names in mirror.matches().items() if not any(map(_is_passing, names)))
    tables, others = (found, []) if mirror.is_single else _by_format(found, Path(address.key))
    mirror.fetch(tables)
    return tables, others


def _split(location: Location, root: Path) -> tuple[list[Path], list[Path]]:
    if location.asset:
        return sorted((root / location.copy_folder).glob("*.parquet")), []
    if location.path is None:
        return [], []
    if address := address_of(location.path):
        return _in_bucket(address, root)
    pattern = Path(location.path).expanduser()
    place = root / pattern
    if place.is_file():
        return [place], []
    return _by_format([path for path in _candidates(place, str(pattern), root) if not _is_own(path, root)], pattern)


def list_files(location: Location, root: Path) -> list[Path]:
    """The file, or the tables in the folder or glob, sorted by path. Empty when there are none, and for a query."""
    return _split(location, root)[0]


def would_list(location: Location, root: Path, path: Path | Address) -> bool:
    """Whether a file that is written to a path would be read."""
    if location.path is None:
        return False
    place, path = (
        (copy_path(each, root) if isinstance(each, Address) else each).resolve()
        for each in (address_of(location.path) or root / Path(location.path).expanduser(), path)
    )
    if "**" in place.parts:
        inside = fnmatchcase(str(path), str(place).replace("**/", "*"))
    else:
        inside = any(each == place or each.match(str(place)) for each in (path, *path.parents))
    return path == place or (inside and path.suffix.lower() in {*FORMATS, place.suffix.lower()})


def ignored_files(location: Location, root: Path) -> list[Path]:
    """Files in the folder or glob whose suffix is not that of a known format."""
    return _split(location, root)[1]


def relative_name(path: Path, root: Path) -> str:
    """A path relative to the project folder when it is inside it, and otherwise absolute or a bucket's address."""
    if address := address_of(path) or original_of(path, root):
        return str(address)
    path, root = (place.parent.resolve() / place.name for place in (path.absolute(), root.resolve()))
    return (path.relative_to(root) if path.is_relative_to(root) else path).as_posix()
