"""The account of a product's source files. Every value that was read is used, or set aside for a stated reason."""

from collections.abc import Iterable

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from forecast_assets.intake.formats.raw import EXAMPLES, RawTable


class ReasonCount(BaseModel):
    model_config = ConfigDict(frozen=True)

    reason: str
    count: int
    examples: tuple[str, ...] = Field(description="The file and row of the first few.")


class SourceReport(BaseModel):
    """`read` + `kept` = `used` + the counts in `set_aside`. A row with several value columns counts once for each."""

    model_config = ConfigDict(frozen=True)

    files: tuple[str, ...]
    read: int
    kept: int = Field(description="Values from files that were deleted after an earlier run.")
    used: int
    sources: dict[str, int] = Field(description="The values used, by source.")
    set_aside: tuple[ReasonCount, ...]
    changed: tuple[ReasonCount, ...] = Field(description="Values that are used, but not exactly as they were written.")
    notes: tuple[str, ...] = Field(description="What was assumed.")
    medians: tuple[str, ...] = Field((), description="The sources whose points are stated to be medians.")


class SourceAccount:
    """Collects a report while the files are read. Frames that pass through it have `file` and `row`."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.read = 0
        self.notes: list[str] = []
        self.medians: set[str] = set()
        self._set_aside: dict[str, ReasonCount] = {}
        self._changed: dict[str, ReasonCount] = {}

    def open(self, table: RawTable, file: str) -> None:
        self.files.append(file)
        self.notes += table.notes
        for skipped in table.skipped:
            self.skip(skipped.reason, skipped.count, file, skipped.rows)

    def skip(self, reason: str, count: int, file: str, rows: Iterable[int]) -> None:
        """Rows that are left out before their values are parsed."""
        self.read += count
        _add(self._set_aside, reason, count, [place(file, row) for row in rows])

    def set_aside(self, rows: pl.DataFrame, which: pl.Expr | pl.Series, reason: str) -> pl.DataFrame:
        """The rows that remain."""
        mask = rows.select(which).to_series().fill_null(False)
        if not mask.any():
            return rows
        _add_rows(self._set_aside, reason, rows.filter(mask))
        return rows.filter(~mask)

    def change(self, rows: pl.DataFrame, reason: str) -> None:
        _add_rows(self._changed, reason, rows)

    def report(self, used: pl.DataFrame, kept: int) -> SourceReport:
        return SourceReport(
            files=tuple(self.files),
            read=self.read,
            kept=kept,
            used=used.height,
            sources=dict(sorted(used["source"].value_counts().iter_rows())),
            set_aside=tuple(self._set_aside.values()),
            changed=tuple(self._changed.values()),
            notes=tuple(dict.fromkeys(self.notes)),
            medians=tuple(sorted(self.medians)),
        )


def place(file: str, row: int | None) -> str:
    return file if row is None else f"{file}, row {row}"


def _add_rows(tallies: dict[str, ReasonCount], reason: str, rows: pl.DataFrame) -> None:
    _add(tallies, reason, rows.height, [place(*row) for row in rows.select("file", "row").head(EXAMPLES).iter_rows()])


def _add(tallies: dict[str, ReasonCount], reason: str, count: int, examples: list[str]) -> None:
    if count:
        before = tallies.get(reason, ReasonCount(reason=reason, count=0, examples=()))
        tallies[reason] = ReasonCount(
            reason=reason, count=before.count + count, examples=(*before.examples, *examples)[:EXAMPLES]
        )
