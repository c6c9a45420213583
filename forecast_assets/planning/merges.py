"""Series that `id_map` has made one. An adjustment from before that keeps to the part for which it was made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import CASE, KEY
from forecast_assets.panel.inputs import successors
from forecast_assets.planning.totals.tables import reconciled
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.served import SERVED
from forecast_assets.store.store import Store, table_keys

_READ = pl.Schema({name: SERVED.schema[name] for name in (*CASE, "forecast")})
_STOOD = dict.fromkeys(("since", "until"), pl.Int64())  # the ledger entries between which a table stood
_DIGITS = 9  # a number that was set is that number again when its parts are added up
_IS_APART = pl.col("part").n_unique().over("series", "since") > 1


@dataclass(frozen=True)
class Merges:
    store: Store
    config: ProductConfig
    renamed: Mapping[str, str]
    apart: pl.DataFrame  # what was published for each `part` of a `series`, while it had several

    @classmethod
    def of(cls, ledger: Ledger, config: ProductConfig, first: int) -> "Merges":
        """From the ledger's entry number `first` on."""
        renamed, entries = successors(ledger.store), ledger.entries()
        served = [(each.sequence, each.served) for each in entries if each.served and renamed]
        tables = [pl.DataFrame(schema={**_READ, **_STOOD, "part": pl.String()})]
        is_mapped = pl.col("series").is_in([*renamed, *renamed.values()])
        for (since, name), (until, _) in pairwise([*served, (len(entries) + 1, None)]):
            if until > first:
                rows = ledger.store.stack(table_keys("served", [name]), _READ, is_mapped)
                rows = reconciled(ledger.store, config, rows, past=True)
                rows = rows.with_columns(pl.col("series").replace(renamed), since=since, until=until, part="series")
                tables.append(rows.cast(pl.Schema(_STOOD)).filter(_IS_APART))
        return cls(ledger.store, config, renamed, pl.concat(tables))

    def seen_from(self, rows: pl.DataFrame) -> "Merges":
        """As far as one issue's rows show them. An id that still has rows of its own is not merged yet."""
        own = set(rows.filter(pl.col("series").is_in(list(self.renamed)))["series"])
        apart = self.apart.filter(~pl.col("part").is_in(own), pl.col("issue_time") <= rows["issue_time"].max())
        renamed = {old: new for old, new in self.renamed.items() if old not in own}
        return replace(self, renamed=renamed, apart=apart.filter(_IS_APART))

    def made_apart(self, rules: pl.DataFrame) -> pl.DataFrame:
        """Each `adjustment` with each `series` that had several parts when it was made."""
        spans = self.apart.select("series", *_STOOD).unique().join(rules.select("adjustment").unique(), how="cross")
        return spans.filter(pl.col("adjustment").is_between("since", "until")).select("adjustment", "series").unique()

    def split(self, rows: pl.DataFrame, series: pl.Series) -> pl.DataFrame:
        """Each `whole` row of these series as one for each `part`, shared out as when they were last apart."""
        apart = self.apart.filter(pl.col("series").is_in(series.implode()))
        apart = apart.with_columns(parts=pl.col("part").n_unique().over("series", "since"))
        apart = apart.filter(pl.col("since") == pl.col("since").sort_by("parts", "since").last().over("series"))
        size, cell = pl.col("forecast").abs(), [*KEY, "valid_time"]
        parts = apart.group_by(*KEY, "part").agg(pl.max("issue_time", "since"), volume=size.sum()).sort("part")
        rows = rows.with_row_index("whole").join(parts, on=list(KEY), how="left", maintain_order="left_right")
        rows = rows.join(apart.select(*cell, "part", size=size), on=[*cell, "part"], how="left", maintain_order="left")
        shares = ((pl.col(name).fill_null(0) / pl.sum(name).over(cell)).fill_nan(None) for name in ("size", "volume"))
        share = pl.coalesce(*shares, 1 / pl.len().over(cell))
        return rows.with_columns(pl.col("forecast") * share, part=pl.coalesce("part", "series"))


def rejoined(moved: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """The rules' effects on whole rows, from those on the rows of `parts`."""
    rows = parts.select("whole", "since", start=pl.sum("forecast").over("whole"))[moved["row"]]
    rows, is_split = moved.hstack(rows).with_columns(row="whole"), pl.col("since").is_not_null()
    summed = rows.filter(is_split).group_by("row", "rule", maintain_order=True)
    changes = summed.agg(pl.first("start"), change=(pl.col("after") - pl.col("before")).sum())
    after = pl.col("start") + pl.col("change").cum_sum().over("row")
    ends = {"before": (after - pl.col("change")).round(_DIGITS), "after": after.round(_DIGITS)}
    return pl.concat([rows.filter(~is_split).select(moved.columns), changes.select("row", "rule", **ends)])
