"""A table as it was found in a file. Every row keeps its number in that file, so every message can point at it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Self
from unicodedata import normalize

import polars as pl

from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError

EXAMPLES = 5
# In a column of text, this invisible sign ends a cell that the file holds as a number. Its decimal mark is a point.
NUMBER_CELL = "\u2064"
_LISTED_COLUMNS = 15


class AmbiguousError(InputError):
    """A column can be read in two ways, and nothing in it says which is meant."""

    def __init__(self, doubt: str, advice: str = "") -> None:
        super().__init__(f"{doubt} {advice}".rstrip())
        self.doubt = doubt


def setting(key: str, value: str = "") -> str:
    """How a message names a setting: as a flag and as a config key."""
    return f"--{key.replace('_', '-')}{f' {value}' if value else ''} (config key `{key}`)"


def damaged(path: Path, kind: str, error: BaseException) -> InputError:
    cause = str(error).strip().partition("\n")[0]
    return InputError(f"{path}: not a readable {kind}; it may be cut short or damaged ({cause}). Export it again.")


def folded(name: str) -> str:
    """A name without its letter case and stray spaces. A space and an underscore are the same."""
    return "_".join(normalize("NFC", name).casefold().split())


def listed(names: Iterable[str]) -> str:
    quoted = [f"'{name}'" for name in names]
    more = len(quoted) - _LISTED_COLUMNS
    return ", ".join(quoted[:_LISTED_COLUMNS]) + (f" and {more} more" if more > 0 else "")


@dataclass(frozen=True)
class Skipped:
    """Rows of a file that are not data, for one reason."""

    reason: str
    count: int
    rows: tuple[int, ...]  # the first few


@dataclass(frozen=True)
class RawTable:
    """Columns are typed where the format has types. Otherwise they are trimmed text, and an empty cell is null."""

    name: str
    frame: pl.DataFrame
    rows: pl.Series  # each row's number in the file, from 1
    location: Location = field(default_factory=lambda: Location(path="."))
    path: Path | None = None
    skipped: tuple[Skipped, ...] = ()
    separator: str | None = None
    sheet: str | None = None  # if it was chosen among several
    notes: tuple[str, ...] = ()  # what the reader assumed, for the user to confirm
    repeated: frozenset[str] = frozenset()  # folded names that head more than one column
    measures: dict[str, tuple[str, str]] = field(default_factory=dict)  # a column's period and what it measures
    across: bool = False  # whether this is a header turned on its side, so that `rows` numbers columns

    @classmethod
    def of(cls, frame: pl.DataFrame, name: str, location: Location | None = None, path: Path | None = None) -> Self:
        """A typed frame, with its rows numbered from 1."""
        rows = pl.int_range(1, frame.height + 1, dtype=pl.UInt32, eager=True)
        return cls(name, frame, rows, location or Location(path=name), path)

    @property
    def columns(self) -> list[str]:
        return self.frame.columns

    @cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for column in self.columns:
            columns.setdefault(folded(column), []).append(column)
        return columns

    def find(self, *names: str) -> str | None:
        """The file's own spelling of the first of these columns that it has, ignoring case and stray spaces."""
        for name in names:
            matches = self._by_folded_name.get(folded(name), [])
            if folded(name) in self.repeated or (len(matches) > 1 and name not in matches):
                raise InputError(f"{self.name}: more than one column is named '{name}'. Rename or remove one of them.")
            if matches:
                return name if name in matches else matches[0]
        return None

    def column(self, name: str, key: str | None = None) -> str:
        """Like `find`, for a column that must be there. `key` is the setting that names it."""
        if (found := self.find(name)) is not None:
            return found
        spelled = {folded(column): column for column in self.columns}
        close = get_close_matches(folded(name), spelled, n=1)
        hint = f"Did you mean '{spelled[close[0]]}'? " if close else ""
        fix = f" Name the right one with {setting(key)}." if key else ""
        raise InputError(
            f"{self.name}: there is no column '{name}'. {hint}The columns are {listed(self.columns)}.{fix}"
        )

    def filter(self, keep: pl.Series) -> Self:
        return replace(self, frame=self.frame.filter(keep), rows=self.rows.filter(keep))

    def without(self, *columns: str | None) -> Self:
        return replace(self, frame=self.frame.drop(set(filter(None, columns))))

    def spelled(self, **spelling: object) -> Self:
        """The same table, read with further settings such as `day_first`."""
        return replace(self, location=self.location.model_copy(update=spelling))

    def at(self, column: str, index: int | None = None) -> str:
        """The start of a message about a column, or about its cell at a position in the frame."""
        if self.across and index is not None:
            return f"{self.name}, header of column {self.rows[index]}"
        return f"{self.name}, column '{column}'" + ("" if index is None else f", row {self.rows[index]}")
