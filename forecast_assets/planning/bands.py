"""The band of an adjusted forecast, of a series or a total."""

from collections.abc import Mapping

import polars as pl
from scipy.special import ndtri

from forecast_assets.core.config import BAND


def with_bands_moved(rows: pl.DataFrame, bounds: Mapping[str, tuple[float | None, float | None]]) -> pl.DataFrame:
    """From around `statistical` to around `forecast`, for the variables that have these bounds.

    A band widens by the root of their ratio. Where nothing was to be sold, it becomes that of a count.
    """
    old, new = pl.col("statistical"), pl.col("forecast")
    levels = dict(zip(("lo_80", "hi_80"), BAND, strict=True))
    levels |= {name: float(name[1:]) for name in rows.columns if name.startswith("q0.")}

    def moved(name: str, low: float | None) -> pl.Expr:
        offset = pl.col(name) - old
        if low != 0:
            return new + offset
        has_width = (old > 0) & (pl.col("hi_80") > 0).fill_null(True)
        return new + pl.when(has_width).then(offset * (new / old).sqrt()).otherwise(ndtri(levels[name]) * new.sqrt())

    for variable, (low, high) in bounds.items():
        is_moved = (pl.col("variable") == variable) & (new != old)
        rows = rows.with_columns(
            pl.when(is_moved).then(moved(name, low).clip(low, high)).otherwise(name).alias(name) for name in levels
        )
    return rows
