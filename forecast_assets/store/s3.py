"""The one way that a bucket is reached. The server and its keys come only from the environment.

The client's own messages can quote a key, so they are never passed on, not even as the cause of an error.
"""

import hashlib
import mimetypes
import os
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import BucketError

Item = TypeVar("Item")
Answer = TypeVar("Answer")
ANY, ABSENT = "any", "absent"  # what a write expects to find, if not one version
_SILENCE = timedelta(seconds=20)
_LARGE = 1 << 20  # bytes. While more is sent, a server is rightly silent for longer.
_AT_ONCE = 16
_PURPOSE = "forecast-assets"
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_ROLES = (
    *("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"),
    *("AWS_METADATA_ENDPOINT", "AWS_SKIP_SIGNATURE"),
)
_SERVER = r"https?://([A-Za-z0-9_.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[A-Za-z0-9_./-]*)?"
_ADVICE = {
    "301": "Set AWS_REGION to the bucket's region.",
    "400": "Check AWS_REGION, and that the keys have not expired.",
    "401": "Check the keys and their rights.",
    "403": "Check the keys and their rights.",
    "404": "Check the bucket's name, or create it.",
    "501": "The server lacks a part of S3 that is needed, such as conditional writes.",
}


@dataclass(frozen=True)
class Listed:
    """What a listing says of an object."""

    size: int
    modified: datetime  # by the server's clock
    version: str


def _listed(meta: Any) -> Listed:
    return Listed(meta["size"], meta["last_modified"], meta["e_tag"])


def _files_among(found: list[Any]) -> list[Any]:
    """Consoles and Spark mark a folder with an empty object, and a folder can be named like a file."""
    parents = {each["path"].rpartition("/")[0] for each in found}
    folders = parents | {str(above) for parent in parents for above in Path(parent).parents}
    return [each for each in found if each["size"] or (Path(each["path"]).suffix and each["path"] not in folders)]


def at_once(ask: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
    """Requests spend their time waiting. After a failure, those that have not begun are dropped."""
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        return list(threads.map(ask, items))


def _fault_of(settings: dict[str, str]) -> str | None:
    if not (all(name in settings for name in _KEYS) or any(name in settings for name in _ROLES)):
        return f"set {' and '.join(_KEYS)}, or the variables of a role"
    for name, value in settings.items():
        if not value.isprintable():
            return f"{name} has a line break or another control character in it"
        if name.startswith("AWS_ENDPOINT") and not re.fullmatch(_SERVER, value):
            return f"{name} must be a URL such as https://s3.example.com, with no keys in it"
        if name.endswith("_REGION") and not re.fullmatch(r"[\w-]+", value, re.ASCII):
            return f"{name} must be a region such as eu-west-1"
    return None


@lru_cache(maxsize=16)
def _client(bucket: str, silence: timedelta, settings: frozenset[tuple[str, str]]) -> Any:
    """It reads the environment itself. `settings` only tell when a new one is needed."""
    from obstore.store import S3Store

    waits: Any = {"connect_timeout": "5s", "read_timeout": silence, "timeout": "1h", "allow_http": True}
    return S3Store(bucket, client_options=waits, retry_config={"max_retries": 5, "retry_timeout": _SILENCE / 2})


def _explained(error: Exception) -> str:
    status, code = re.search(r"status code: (\d{3})", str(error)), re.search(r"<Code>([A-Za-z]+)</Code>", str(error))
    if number := status[1] if status else "301" if "redirect without LOCATION" in str(error) else None:
        return f"answered {number}{f' {code[1]}' if code else ''}. {_ADVICE.get(number, 'Try again later.')}"
    return "cannot be reached. Check the network, AWS_ENDPOINT_URL and the other AWS_ variables, and try again."


class Objects:
    """Those under an address, by their keys from there on. One that is not there raises `FileNotFoundError`."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self._outage: tuple[float, str] = (0, "")  # until when a failure is repeated without asking, and its message

    def _path(self, key: str) -> str:
        return (self.address / key).key

    def _key(self, path: str) -> str:
        return path.removeprefix(self.address.key).lstrip("/")

    def _ask(self, request: Callable[[Any], Answer], *, large: bool = False) -> Answer:
        """A condition that does not hold raises `FileExistsError`."""
        try:
            from obstore import exceptions
        except ImportError:
            raise BucketError(
                f"{self.address} needs obstore. In the project's checkout, run: pip install '.[s3]'"
            ) from None
        settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_") and value}
        if fault := _fault_of(settings):
            raise BucketError(f"{self.address} cannot be opened: {fault}.")
        if (began := time.monotonic()) < self._outage[0]:
            raise BucketError(self._outage[1])
        failure: Exception
        try:
            return request(_client(self.address.bucket, _SILENCE * (60 if large else 1), frozenset(settings.items())))
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            failure = FileExistsError()
        except (exceptions.BaseError, FileNotFoundError) as error:
            is_absent = isinstance(error, FileNotFoundError) and "<Code>NoSuchBucket<" not in str(error)
            failure = FileNotFoundError() if is_absent else BucketError(f"{self.address} {_explained(error)}")
            if not is_absent and time.monotonic() - began > _SILENCE.total_seconds() / 4:
                self._outage = time.monotonic() + 3, str(failure)  # so tidying up does not wait again at each request
        raise failure

    def under(self, folder: str = "") -> dict[str, Listed]:
        found = self._ask(lambda client: client.list(self._path(folder)).collect())
        return {self._key(each["path"]): _listed(each) for each in _files_among(found)}

    def directly_in(self, folder: str = "") -> tuple[dict[str, Listed], list[str]]:
        """Its objects and its folders."""
        found = self._ask(lambda client: client.list_with_delimiter(self._path(folder)))
        objects = {self._key(each["path"]): _listed(each) for each in _files_among(found["objects"])}
        return objects, [self._key(each) for each in found["common_prefixes"]]

    def _head(self, key: str) -> Any:
        try:
            return self._ask(lambda client: client.get(self._path(key), options={"head": True}))
        except FileNotFoundError:
            return None

    def find(self, key: str) -> Listed | None:
        return None if (head := self._head(key)) is None else _listed(head.meta)

    def is_taken(self, key: str) -> bool:
        """Whether it holds what this program did not write. An upload drops the marks that an object carried."""
        return (head := self._head(key)) is not None and _PURPOSE not in head.attributes and head.meta["size"] > 0

    def is_result(self, key: str) -> bool:
        """Whether a run wrote it for people."""
        return (head := self._head(key)) is not None and head.attributes.get(_PURPOSE) == "result"

    def read(self, key: str, *, last: int | None = None) -> bytes:
        options = {"range": {"suffix": last}} if last else {}
        return self._ask(lambda client: client.get(self._path(key), options=options).bytes().to_bytes())

    def digests(self, key: str) -> tuple[str, str | None]:
        """That of its bytes, and the one that it was written with."""

        def request(client: Any) -> tuple[str, str | None]:
            answer, digest = client.get(self._path(key)), hashlib.sha256()
            stated = answer.attributes.get("sha256")
            for chunk in answer.stream():
                digest.update(chunk)
            return digest.hexdigest(), stated

        return self._ask(request)

    def download(self, key: str, file: Path) -> Listed:
        def request(client: Any) -> Listed:
            listed = _listed((answer := client.get(self._path(key))).meta)
            with file.open("wb") as opened:
                opened.writelines(answer.stream())
            return listed

        return self._ask(request)

    def put(self, key: str, content: bytes, expecting: str = ANY, *, result: bool = False) -> str | None:
        """Gives the new version, or None if the key was not as expected. It is one request, so it is whole or void."""
        marks = {"sha256": hashlib.sha256(content).hexdigest(), "write": uuid4().hex}
        marks[_PURPOSE] = "result" if result else "other"
        marks["Content-Type"] = mimetypes.guess_type(key)[0] or "application/octet-stream"
        mode = {ANY: "overwrite", ABSENT: "create"}.get(expecting, {"e_tag": expecting})
        try:
            options = {"attributes": marks, "mode": mode, "use_multipart": False}
            answer = self._ask(
                lambda client: client.put(self._path(key), content, **options), large=len(content) > _LARGE
            )
            return str(answer["e_tag"])
        except FileExistsError:  # perhaps by this very write, which was sent again because its answer was lost
            head = self._head(key)
            return str(head.meta["e_tag"]) if head and head.attributes.get("write") == marks["write"] else None

    def copy(self, key: str, to: str) -> None:
        self._ask(lambda client: client.copy(self._path(key), self._path(to)), large=True)

    def delete(self, *keys: str) -> None:
        self._ask(lambda client: client.delete([self._path(key) for key in keys]))
