"""The record of data that is not taken in. While it stands, the last good data stays and nothing is decided."""

from datetime import UTC, datetime

from pydantic import BaseModel

from forecast_assets.core.identity import fingerprint
from forecast_assets.intake.formats.files import relative_name
from forecast_assets.panel.inputs import input_files
from forecast_assets.store.project import Product

HOLD = "inputs/hold.json"


class Hold(BaseModel):
    reasons: tuple[str, ...]
    files: str  # their signature when they were read
    since: datetime
    can_accept: bool = True  # not if the files cannot be read at all

    @property
    def reason(self) -> str:
        return " ".join(self.reasons)

    def describe(self, name: str) -> str:
        remedy = f" Mend the files, or take them as they are with `accept {name}`." if self.can_accept else ""
        return f"{self.reason} Nothing is taken in, and the last forecast stays served.{remedy}"


def signature(product: Product, *, copies: bool = True) -> tuple[str, float]:
    """Of the config and of the files' names, sizes and times; and when the last file was written."""
    found = []
    for path in input_files(product, copies=copies):
        try:
            found.append((relative_name(path, product.root), (stat := path.stat()).st_size, stat.st_mtime))
        except FileNotFoundError:
            continue
    return fingerprint(found, product.config.model_dump(mode="json")), max((each[2] for each in found), default=0)


def hold_of(product: Product) -> Hold | None:
    return product.store.record(HOLD, Hold) if product.store.exists(HOLD) else None


def new_hold(product: Product, reasons: list[str], files: str, *, can_accept: bool = True) -> Hold:
    before = hold_of(product)
    since = before.since if before else datetime.now(UTC)
    return Hold(reasons=tuple(reasons), files=files, since=since, can_accept=can_accept)
