"""Series that `id_map` has made one. An adjustment from before that keeps to the part for which it was made."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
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
# A stage is a time in which a series had the same parts. It is named by its last serving, and has a row for each of the
# smallest parts that there ever were: the `part` that this `only` was in then, and the `heir` that the part went into.
_STAGES = pl.Schema(
    {"series": pl.String(), "since": pl.Int64(), "issue_time": _READ["issue_time"]}
    | dict.fromkeys(("only", "part", "heir"), pl.String())
)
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

    @cached_property
    def _stages(self) -> pl.DataFrame:
        """_STAGES of all merged series."""
        of_series = self.apart.sort("since").partition_by("series")
        rows = [row for each in of_series for row in _stages(each, self.config.observations.id_map)]
        return pl.DataFrame(rows, _STAGES, orient="row")

    def made_apart(self, rules: pl.DataFrame) -> pl.DataFrame:
        """Each `adjustment` with each `series` that had several parts when it was made, and their _STAGES."""
        spans = self.apart.select("series", *_STOOD).unique().join(rules.select("adjustment").unique(), how="cross")
        spans = spans.filter(pl.col("adjustment").is_between("since", "until"))
        spans = spans.group_by("adjustment", "series").agg(made=pl.max("since"))
        later = spans.join(self._stages, on="series").filter(pl.col("since") >= pl.col("made"))
        return later.filter(pl.col("since") == pl.min("since").over("adjustment", "series")).drop("made")

    def split(self, rows: pl.DataFrame, series: pl.Series) -> pl.DataFrame:
        """Each `whole` row of these series as one for each smallest `part`. The merges are undone, the last first."""
        stages = self._stages.filter(pl.col("series").is_in(series.implode()))
        rows = rows.with_row_index("whole").with_columns(
            part="series", is_split=pl.col("series").is_in(series.implode())
        )
        for stage in stages.sort("since", descending=True).partition_by("since"):
            heirs = stage.select("series", "since", "part", "heir").unique(maintain_order=True)
            rows = _undone(rows, self.apart.join(heirs, on=["series", "since", "part"]))
        return rows


def _undone(rows: pl.DataFrame, apart: pl.DataFrame) -> pl.DataFrame:
    """The rows of each `heir`, shared among the parts that went into it as their forecasts were when `apart`."""
    size, cell, among = pl.col("forecast").abs(), [*KEY, "valid_time"], ["whole", "heir"]
    parts = apart.group_by(*KEY, "heir", "part").agg(volume=size.sum()).sort("part")
    split = rows.rename({"part": "heir"}).join(parts, on=[*KEY, "heir"], how="left", maintain_order="left_right")
    split = split.join(apart.select(*cell, "part", size=size), on=[*cell, "part"], how="left", maintain_order="left")
    shares = ((pl.col(name).fill_null(0) / pl.sum(name).over(among)).fill_nan(None) for name in ("size", "volume"))
    share = pl.coalesce(*shares, 1 / pl.len().over(among))
    return split.with_columns(pl.col("forecast") * share, part=pl.coalesce("part", "heir")).select(rows.columns)


def _heir(part: str, before: pl.DataFrame, after: pl.DataFrame, id_map: Mapping[str, object]) -> str:
    """The part that took one in. The map may only name the newest id, so else it is the one that grew by as much."""
    left, successor = sorted(set(after["part"])), id_map.get(part)
    if part in left or (successor in left and successor != after["series"][0]):
        return part if part in left else str(successor)
    shared = list(set(before["valid_time"]) & set(after["valid_time"]))
    periods = pl.col("valid_time").is_in(shared) if shared else pl.lit(True)
    was, now = (dict(each.filter(periods).group_by("part").agg(pl.mean("forecast")).rows()) for each in (before, after))
    growth = {name: now.get(name, 0) - was.get(name, 0) for name in left}
    return min(left, key=lambda name: (growth[name] - was.get(part, 0)) ** 2 - growth[name] ** 2)


def _stages(apart: pl.DataFrame, id_map: Mapping[str, object]) -> Iterator[tuple[object, ...]]:
    """_STAGES of one series, from its servings in order."""
    servings, series = apart.partition_by("since"), apart["series"][0]
    last = [now for now, then in pairwise(servings) if set(now["part"]) != set(then["part"])] + servings[-1:]
    within: dict[str, str] = {}  # the part that each smallest one is in
    for now in last:
        since, parts = now["since"][0], sorted(set(now["part"]))
        within |= {part: part for part in parts if part not in within.values()}
        then = next((each for each in servings if each["since"][0] > since), None)
        heirs = {part: series if then is None else _heir(part, now, then, id_map) for part in parts}
        yield from ((series, since, now["issue_time"].max(), only, part, heirs[part]) for only, part in within.items())
        within = {only: heirs[part] for only, part in within.items()}


def rejoined(moved: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """The rules' effects on whole rows, from those on the rows of `parts`."""
    rows = parts.select("whole", "is_split", start=pl.sum("forecast").over("whole"))[moved["row"]]
    rows, is_split = moved.hstack(rows).with_columns(row="whole"), pl.col("is_split")
    summed = rows.filter(is_split).group_by("row", "rule", maintain_order=True)
    changes = summed.agg(pl.first("start"), change=(pl.col("after") - pl.col("before")).sum())
    after = pl.col("start") + pl.col("change").cum_sum().over("row")
    ends = {"before": (after - pl.col("change")).round(_DIGITS), "after": after.round(_DIGITS)}
    return pl.concat([rows.filter(~is_split).select(moved.columns), changes.select("row", "rule", **ends)])
