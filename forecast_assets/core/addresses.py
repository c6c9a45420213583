"""A place in an S3 bucket, written s3://bucket/key."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from forecast_assets.core.errors import InputError

_SCHEME = re.compile(r"s3:/+", re.IGNORECASE)  # `Path` makes one slash of the two


@dataclass(frozen=True)
class Address:
    bucket: str
    key: str = ""

    def __truediv__(self, name: str) -> "Address":
        return Address(self.bucket, "/".join(filter(None, f"{self.key}/{name}".split("/"))))

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".rstrip("/")

    @property
    def name(self) -> str:
        return PurePosixPath(self.key).name

    @property
    def parent(self) -> "Address":
        return Address(self.bucket, self.key.rpartition("/")[0])

    def holds(self, other: "Address") -> bool:
        return f"{other}/".startswith(f"{self}/")


class AddressError(InputError, ValueError):
    """In a config it is reported with the file and the key."""


def address_of(place: str | Path | None) -> Address | None:
    """None for a local path. No message repeats the text, which can hold a secret."""
    if not (scheme := _SCHEME.match(text := str(place))):
        return None
    bucket, _, key = text[scheme.end() :].partition("/")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", bucket, re.ASCII):
        raise AddressError(
            "write an address as s3://bucket/prefix, with the server and its keys in the variables AWS_ENDPOINT_URL, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    if {".", ".."} & set(key.split("/")) or not key.isprintable():
        raise AddressError("an address in a bucket cannot have `.`, `..` or a control character in it")
    return Address(bucket) / key
