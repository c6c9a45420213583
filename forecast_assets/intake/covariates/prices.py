"""Items differ in price, so a planned price is held against the item's own history."""

import polars as pl

from forecast_assets.core.errors import InputError
from forecast_assets.intake.covariates.meanings import FAR, RARE, is_price
from forecast_assets.intake.covariates.rows import shown, where

_VALUE, _LOW, _HIGH = pl.col("value"), pl.col("low"), pl.col("high")


def usual_prices(history: pl.DataFrame) -> pl.DataFrame:
    """By name and series: the `low` and `high` that most of its prices lie between, and whether it `has_zero`."""
    prices = history.filter(pl.col("name").is_in([name for name in history["name"].unique() if is_price(name)]))
    given = _VALUE.filter(_VALUE != 0)
    return prices.group_by("name", "series").agg(
        low=given.quantile(RARE, "lower"), high=given.quantile(1 - RARE, "higher"), has_zero=(_VALUE == 0).any()
    )


def refuse_odd_prices(ahead: pl.DataFrame, usual: pl.DataFrame) -> None:
    """A series with no history is held against all others. A 0 passes where the history has zeros: those are blanks."""
    overall = usual.group_by("name").agg(_LOW.min(), _HIGH.max(), pl.col("has_zero").any())
    rows = ahead.join(overall, on="name", maintain_order="left").update(usual, on=["name", "series"])
    is_odd = ~_VALUE.is_between(_LOW / FAR, _HIGH * FAR, "none") & ~(pl.col("has_zero") & (_VALUE == 0))
    for row in rows.filter(_LOW > 0, is_odd).head(1).iter_rows(named=True):
        whose = f" of '{row['series']}'" if row["series"] else ""
        advice = "Check the cell and its unit." if row["value"] else "If there is no price yet, leave the cell blank."
        raise InputError(
            f"{where(row)}: {shown(row)} is like nothing that was seen as the price{whose}, which has mostly been "
            f"from {row['low']:.6g} to {row['high']:.6g}. {advice}"
        )
