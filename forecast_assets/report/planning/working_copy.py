"""What has been taken from a workbook that comes back, and what of that has been typed back.

Several people can work in copies of one workbook, and none of them sees the others' numbers. So an untouched cell lifts
an adjustment only in the copy from which that came.
"""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from forecast_assets.panel.inputs import successors
from forecast_assets.planning.adjustments import RULE, adjusting_entries
from forecast_assets.planning.value_added import rule_log
from forecast_assets.serving.ledger import Ledger

TOTAL_CELL = ["level", "total", "variable", "valid_time"]
_ANY_CELL = ["series", *TOTAL_CELL]
_ROUNDING = 1e-8  # spreadsheets keep 15 digits, and fewer are read from a column that has text in it
_AMOUNT, _NUMBER, _LIFTED = pl.col("amount"), pl.col("adjustment"), pl.col("lifted_at")


def differs(one: pl.Expr, other: pl.Expr) -> pl.Expr:
    return ((one - other).abs() > _ROUNDING * (1 + other.abs())).fill_null(one.is_not_null())


@dataclass(frozen=True)
class WorkingCopy:
    ledger: Ledger
    name: str  # as the ledger's entries have it
    since: int  # the last adjustment that had been made when it was written
    author: str
    cells: pl.DataFrame  # as RULES, with an `amount` where they are typed over

    @cached_property
    def _set(self) -> pl.DataFrame:
        """The numbers that were set since, under today's ids, beside what is `typed` there now."""
        log = rule_log(self.ledger).filter(self.since < _NUMBER, how="to")
        log = log.with_columns(pl.col("series").replace(successors(self.ledger.store)), made_for="series")
        cells = self.cells.select(*_ANY_CELL, typed=_AMOUNT)
        return log.join(cells, on=_ANY_CELL, nulls_equal=True, maintain_order="left")

    @cached_property
    def _own(self) -> pl.DataFrame:
        """Those from this file, or from one that it can be saved from: it still has a number of that adjustment.

        A colleague can type the same number, above all 0. So that `is_sure` only if half of the other numbers are kept.
        """
        entries = [each for each in adjusting_entries(self.ledger) if each.working_copy]
        in_place = [each.sequence for each in entries if each.working_copy == self.name]
        is_kept, is_here = ~differs(_AMOUNT, pl.col("typed")), _NUMBER.is_in(in_place)
        is_sure = is_here | (is_kept.filter(_AMOUNT != 0).mean().over(_NUMBER) >= 0.5)
        typed_back = pl.Series([each.written_at for each in entries], dtype=self._set.schema["lifted_at"])
        return self._set.with_columns(is_sure=is_sure).filter(
            _NUMBER.is_in([each.sequence for each in entries]),
            is_here | is_kept.any().over(_NUMBER),
            ~_LIFTED.is_in(typed_back.implode()).fill_null(False),
        )

    def not_taken(self, cells: pl.DataFrame, keys: list[str]) -> pl.DataFrame:
        """The typed cells, without those that were set so before. Setting them again would undo what followed."""
        standing = self._set.unique(_ANY_CELL, keep="last").filter(_LIFTED.is_null())
        last = pl.concat([standing, self._own.drop("is_sure").unique(_ANY_CELL, keep="last")])
        return cells.drop_nulls("amount").join(last.filter(~differs(_AMOUNT, pl.col("typed"))), on=keys, how="anti")

    def typed_back(self) -> pl.DataFrame:
        """The author's own rules, whose cells are as they were written again."""
        rules = self._own.filter("is_sure", pl.col("typed").is_null(), _LIFTED.is_null(), author=self.author)
        return rules.with_columns(series="made_for").select(RULE)
