"""What a store notes of each thing that it writes, so that its loss or damage shows."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from forecast_assets.store.files import digest_of

# What a run makes again, or only informs. Any other key can hold the only copy of something.
DISPOSABLE = (
    *("panel/", "plans/", "folds/", "forecasts/", "scores/", "evaluations/", "current/"),
    *("retention/", "last_run.json"),
)
RECEIPTS, _SUFFIX = "receipts/", ".receipt"


def receipt_key(key: str) -> str:
    return f"{RECEIPTS}{key}{_SUFFIX}"


def receipted_key(receipt: str) -> str:
    return receipt.removeprefix(RECEIPTS).removesuffix(_SUFFIX)


def _is_record(key: str) -> bool:
    return key.endswith(".json") and not key.startswith(DISPOSABLE)


class Receipt(BaseModel):
    digest: str
    size: int
    modified: int  # only ever spares reading a file again
    record: str | None = None  # records are small, so the receipt holds a copy

    @classmethod
    def of(cls, file: Path, key: str) -> Self:
        stat, record = file.stat(), file.read_bytes().decode(errors="replace") if _is_record(key) else None
        return cls(digest=digest_of(file), size=stat.st_size, modified=stat.st_mtime_ns, record=record)

    @classmethod
    def of_content(cls, content: bytes, key: str) -> Self:
        record = content.decode(errors="replace") if _is_record(key) else None
        return cls(digest=hashlib.sha256(content).hexdigest(), size=len(content), modified=0, record=record)

    def copy_of_record(self) -> bytes | None:
        text = (self.record or "").encode()
        return text if hashlib.sha256(text).hexdigest() == self.digest else None
