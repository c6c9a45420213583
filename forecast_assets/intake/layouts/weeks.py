"""The week around New Year, which a spreadsheet's week numbers cut in two. Only whole weeks come out."""

import polars as pl

from forecast_assets.intake.layouts.names import is_level
from forecast_assets.intake.observations.quality import Account

_WEEK = ("series", "variable", "time", "known_at")
_COVERED, _VALUE = pl.col("covered"), pl.col("value")


def with_whole_weeks(rows: pl.DataFrame, account: Account) -> pl.DataFrame:
    """`covered` gives the days of each row. A series' two pieces become one row. More of them are order lines."""
    levels = [variable for variable in rows["variable"].unique() if is_level(variable)]
    for week in (("file", *_WEEK), _WEEK):  # each year may be in a file of its own
        is_pair = ((pl.len() == 2) & (_COVERED.sum() == 7)).over(week)
        weight = pl.when(pl.col("variable").is_in(levels)).then(_COVERED / 7).otherwise(1)
        whole = pl.when(_VALUE.count() == 2).then((weight * _VALUE).sum()).over(week)
        rows = rows.with_columns(
            is_rest=is_pair & (_COVERED.min().over(week) == _COVERED),
            value=pl.when(~is_pair).then(_VALUE).when(_COVERED.max().over(week) == _COVERED).then(whole),
            covered=pl.when(is_pair).then(7).otherwise(_COVERED),
        )
        rows = account.set_aside(rows, pl.col("is_rest"), "joined with the rest of its week", warn=False)
    # What is not data is in no total, so these rows are counted with no value.
    rows = rows.with_columns(is_rest=(_COVERED.unique().sum() < 7).over("time") & _COVERED.is_not_null())
    rows = rows.with_columns(value=pl.when(~pl.col("is_rest")).then(_VALUE))
    return account.set_aside(rows, pl.col("is_rest"), "only a part of its week is in the file")
