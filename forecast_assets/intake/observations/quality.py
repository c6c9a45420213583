"""The data quality report. A row leaves the data only through `Account.set_aside`, so the report accounts for all."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from forecast_assets.core.tables import distinct
from forecast_assets.intake.formats.raw import EXAMPLES, setting

Gaps = Literal["zero", "unknown"]
AFTER_THE_LAST = "no series has a value this late"


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class SetAside(_Frozen):
    reason: str
    count: int
    examples: tuple[str, ...]


class Totals(_Frozen):
    """in_files − set_aside − revised + floored = in_truth, for one variable."""

    variable: str
    in_files: float
    set_aside: float
    revised: float = Field(description="Earlier vintages, which later ones replace.")
    floored: float = Field(description="What raising negative periods to 0 added.")
    in_truth: float
    reconciled: bool


class PartialPeriod(_Frozen):
    start: datetime
    last_row: datetime
    rows: int
    amount: float


class Returns(_Frozen):
    handling: str
    rows: int
    amount: float
    floored_periods: int
    floored_amount: float


class Ended(_Frozen):
    count: int
    examples: tuple[str, ...]


class QualityReport(_Frozen):
    """rows = used + merged + the counts under set_aside. A row of a wide table counts once for each of its values."""

    files: tuple[str, ...]
    layout: Literal["long", "lines"] = Field(description="Whether rows with one series and stamp are added up.")
    gaps: Gaps
    series: int
    first: datetime
    through: datetime
    rows: int = Field(description="Every row of the files except their headers and the repeated ones.")
    repeated: int = Field(default=0, description="Old rows of a large export that are just as in the last one.")
    used: int = Field(description="Rows that are a row of the truth, or the first to add to one.")
    merged: int = Field(description="Rows that are added to a used one.")
    set_aside: tuple[SetAside, ...]
    nulls: int = Field(description="Rows with no value.")
    totals: tuple[Totals, ...]
    partial_period: PartialPeriod | None
    returns: Returns | None
    ended: Ended
    warnings: tuple[str, ...]
    filled: int = Field(default=0, description="Periods with no row that count as zero.")
    holes: int = Field(default=0, description="Periods with no row that stay unknown, because zero is not plausible.")

    def without_plan(self) -> "QualityReport":
        """Where they hold a plan, the blank rows after the last sale are no fault."""
        planned = sum(each.count for each in self.set_aside if each.reason == AFTER_THE_LAST)
        others = tuple(each for each in self.set_aside if each.reason != AFTER_THE_LAST)
        return self.model_copy(update={"set_aside": others, "nulls": max(self.nulls - planned, 0)})

    @property
    def gaps_in_words(self) -> str:
        if self.gaps == "unknown":
            return f"A period with no row is unknown. If it is zero, use {setting('gaps', 'zero')}."
        holes = f" In {self.holes:,} more a zero is not plausible for the series, so they stay unknown."
        return (
            f"A period with no row is zero: {self.filled:,} filled.{holes if self.holes else ''} "
            f"If it is unknown, use {setting('gaps', 'unknown')}."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 or noun == 'series' else 's'}"


def place(row: Mapping[str, Any]) -> str:
    return f"{row['file']}, row {row['row']}"


def sums(rows: pl.DataFrame) -> dict[str, float]:
    """The total of each variable."""
    if len(variables := distinct(rows, "variable")) == 1:
        return {variables[0]: float(rows["value"].sum())}
    return dict(rows.group_by("variable").agg(pl.col("value").sum()).iter_rows())


@dataclass
class Account:
    """What has happened to the rows so far."""

    left_out: dict[str, SetAside] = field(default_factory=dict)
    amounts: dict[str, float] = field(default_factory=dict)  # what was set aside, by variable
    warnings: list[str] = field(default_factory=list)
    proposing: bool = False  # a proposal writes down what a missing row means, so that is no cause for a warning

    def warn(self, *warnings: str | None) -> None:
        self.warnings.extend(warning for warning in warnings if warning and warning not in self.warnings)

    def count(self, reason: str, count: int, examples: Iterable[str]) -> None:
        before = self.left_out.get(reason, SetAside(reason=reason, count=0, examples=()))
        examples = tuple(dict.fromkeys((*before.examples, *examples)))[:EXAMPLES]
        self.left_out[reason] = SetAside(reason=reason, count=before.count + count, examples=examples)

    def set_aside(
        self, rows: pl.DataFrame, which: pl.Expr | pl.Series, reason: str, *, warn: bool = True
    ) -> pl.DataFrame:
        """The rows that remain."""
        mask = rows.select(which).to_series().fill_null(False)
        if not mask.any():
            return rows
        gone = rows.filter(mask)
        self.count(reason, gone.height, map(place, gone.head(EXAMPLES).iter_rows(named=True)))
        for variable, amount in sums(gone).items():
            self.amounts[variable] = self.amounts.get(variable, 0.0) + amount
        if warn:
            self.warn(f"Set aside {counted(gone.height, 'row')}: {reason}. See {place(gone.row(0, named=True))}.")
        return rows.filter(~mask)
