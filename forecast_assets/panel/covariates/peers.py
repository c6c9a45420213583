"""A value that a group of series shares on each date, such as a chain's promotion, shows in whichever of them sold."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from forecast_assets.core.identity import mix
from forecast_assets.methods.base import Array
from forecast_assets.panel.truth import Cells

_SLIPS = 0.15  # of the disagreements that chance would give
_FEWEST = 8  # of those


def _disagreements(cells: pl.DataFrame) -> pl.DataFrame:
    """By `row`: how often a value is not that of another series of the group, on the same date and on any."""
    value, peer, date = pl.col("value"), pl.col("peer"), ("group", "column")
    is_first = pl.struct(date).is_first_distinct()
    paired = cells.with_columns(peer=pl.when(is_first).then(value.last().over(date)).otherwise(value.shift()))
    by_series = paired.filter(pl.len().over(date) > 1).group_by("row")
    return by_series.agg(slips=(value != peer).sum(), chance=(value != peer.sort_by("lot")).sum())


def from_peers(values: Array, periods: int, groupings: Iterable[Cells]) -> Array:
    """Gaps take the value of another series of the group, if the group agreed in the first so many `periods`.

    A series that goes its own way neither gives nor takes: a value that it never has would mark a period with no sale.
    """
    row, column = np.nonzero(~np.isnan(values))
    lot = mix((row * 2**32 + column).astype(np.uint64))
    given = pl.DataFrame({"row": row, "column": column, "value": values[row, column], "lot": lot})
    for groups in groupings:
        cells = given.with_columns(group=groups[row]).sort("group", "column", "lot")
        takes_part, is_past = np.ones(len(values), bool), pl.col("column") < periods
        own = _disagreements(cells.filter(is_past)).filter(2 * pl.col("slips") > pl.col("chance"))
        takes_part[own["row"]] = False
        cells = cells.filter(takes_part[cells["row"]])
        slips, chance = _disagreements(cells.filter(is_past)).select(pl.sum("slips", "chance")).row(0)
        if chance >= _FEWEST and slips <= _SLIPS * chance:
            shared = np.full((groups.max() + 1, values.shape[1]), np.nan)
            shared[cells["group"], cells["column"]] = cells["value"]
            values = np.where(np.isnan(values) & takes_part[:, None], shared[groups], values)
    return values
