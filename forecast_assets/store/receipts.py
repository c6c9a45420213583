"""What a store notes of each thing that it writes, so that its loss or damage shows."""

import hashlib
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from forecast_assets.store.files import digest_of

# What a run makes again, or only informs. Any other key can hold the only copy of something.
DISPOSABLE = (
    *("panel/", "plans/", "folds/", "forecasts/", "scores/", "evaluations/", "current/", "planning/"),
    *("retention/", "last_run.json"),
)


class Receipt(BaseModel):
    digest: str
    size: int
    modified: int  # only ever spares reading a file again
    record: str | None = None  # records are small, so the receipt holds a copy

    @classmethod
    def of(cls, file: Path, key: str) -> Self:
        stat, is_record = file.stat(), key.endswith(".json") and not key.startswith(DISPOSABLE)
        record = file.read_bytes().decode(errors="replace") if is_record else None
        return cls(digest=digest_of(file), size=stat.st_size, modified=stat.st_mtime_ns, record=record)

    def copy_of_record(self) -> bytes | None:
        text = (self.record or "").encode()
        return text if hashlib.sha256(text).hexdigest() == self.digest else None
