"""An export beside the stored truth, shard by shard: what would change, and what is implausible about that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.shards import Shard, in_turn
from forecast_assets.core.tables import KEY
from forecast_assets.core.threads import streamed
from forecast_assets.intake.observations.export import cut_for
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.pooling import said_once
from forecast_assets.intake.observations.reading import is_demand
from forecast_assets.panel.arrivals import (
    STORED_TRUTH,
    as_it_bears_on,
    differing,
    in_order,
    last_values,
    merge_truth,
)
from forecast_assets.panel.corrections import REMOVED, Corrected
from forecast_assets.panel.doubts import Comparison
from forecast_assets.panel.doubts.comparison import Reach
from forecast_assets.panel.inputs import IDS_KEY, REMOVED_KEY, TRUTH_KEY, Extent, Inputs, Manifest, Memory
from forecast_assets.pipeline.ingestion.gathering import Gathered
from forecast_assets.pipeline.ingestion.judging import Judge
from forecast_assets.pipeline.partitions import Partition, last_complete
from forecast_assets.store.archives import Archive
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import Spool, read_shard
from forecast_assets.store.store import Store

_TIME = pl.col("time")
_LINE = (*KEY, "time", "value")


@dataclass(frozen=True)
class Ruling:
    """What the operator has just decided, on top of what the store records."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    accepts: bool = False
    rows: pl.DataFrame | None = None  # ROWS to withdraw
    cells: pl.DataFrame | None = None  # the stored values that go with them; a null value stands for any


@dataclass(frozen=True)
class _Stored:
    """The stored truth, with what has been ruled of some of its series."""

    store: Store
    keys: list[str]  # its files, less an archive that stays as it is
    ruled: pl.Series
    rulings: Corrected  # of those series
    is_changed: bool
    mapped: dict[str, str]  # the stored ids that go by others

    def of(self, shard: Shard) -> pl.DataFrame:
        rows = pl.concat(read_shard(self.store, key, shard) for key in self.keys)
        if not self.is_changed:
            return rows
        others = rows.filter(~pl.col("series").is_in(self.ruled.implode()))
        return in_order(pl.concat([others, shard.of(self.rulings.truth)]))

    def census(self) -> pl.DataFrame:
        """Each variable's `rows`, its `first` and `last` time, and the latest `stated_at`."""
        rows = pl.concat(map(self.store.scan, self.keys))
        if self.is_changed:
            rows = pl.concat([rows.filter(~pl.col("series").is_in(self.ruled.implode())), self.rulings.truth.lazy()])
        counts = rows.group_by("variable").agg(pl.max("stated_at"), rows=pl.len(), first=_TIME.min(), last=_TIME.max())
        return counts.collect(engine="streaming")


def _stored(product: Product, manifest: Manifest, export: Gathered, ruling: Ruling) -> _Stored:
    config, store, before = product.config, product.store, manifest.memory.mapped
    keys = pl.concat([store.read(IDS_KEY)["series"], pl.Series(list(before), dtype=pl.String)])
    mapped = new_keys(config.observations, export.known.renamed, keys, export.id_columns)
    withdrawn = () if ruling.cells is None else ruling.cells["series"].unique()
    named = (*mapped, *mapped.values(), *before, *before.values(), *export.totals, *withdrawn)
    ruled, rows = pl.Series(named, dtype=pl.String), STORED_TRUTH.empty()
    table = Inputs(product).truth_table
    if named:
        rows = table.scan().filter(pl.col("series").is_in(ruled.implode())).collect(engine="streaming")
    stored = Corrected(rows, store.read(REMOVED_KEY) if store.exists(REMOVED_KEY) else REMOVED.empty())
    summed = [name for name in export.covered["variable"].unique() if is_demand(config, name)]
    corrected = stored.unmapped([new for old, new in before.items() if mapped.get(old) != new])
    corrected = corrected.mapped(mapped, summed).without_totals(export.totals)
    if ruling.cells is not None:
        remaining = export.truth.scan().filter(pl.col("series").is_in(ruled.implode())).collect(engine="streaming")
        corrected = corrected.without_values(ruling.cells, remaining)
    return _Stored(store, table.keys, ruled, corrected, corrected is not stored, mapped)


def _reach(export: Gathered) -> Reach:
    reach = Reach(export.files, stored := export.known.edges, export.edges)
    if part := export.report.partial_period:
        start, last = part.start, part.last_row
    elif export.edges.height:
        start, last = export.edges.sort("period").select("period", "last").row(-1)
    else:
        return reach
    stored_last = next(iter(stored.filter(period=start)["last"]), None)
    return replace(reach, stored_last=stored_last, last=last, is_partial=part is not None)


def _arrival(config: ProductConfig, extent: Extent, head: datetime) -> datetime:
    """When late rows count as known. If they are all that is new, the head's forecast is issued again with them."""
    if DESIGNS[config.kind].issues_at_cutoffs and last_complete(config, extent).cutoff <= head:
        return head
    return max(min(datetime.now(UTC), Partition.at(config, head).cutoff), head + TICK)


def _not_yet_added(late: pl.DataFrame, memory: Memory) -> pl.DataFrame:
    late = late.cast(dict.fromkeys(KEY, pl.String))
    added = pl.DataFrame(memory.late_lines, schema=late.select(_LINE).schema, orient="row")
    late, added = (rows.with_columns(nth=pl.int_range(pl.len()).over(_LINE)) for rows in (late, added))
    return late.join(added, on=[*_LINE, "nth"], how="anti")


class _Merged(NamedTuple):
    shard: Shard
    old: pl.DataFrame  # what the store holds
    new: pl.DataFrame  # what the export says
    changed: pl.DataFrame  # where those differ
    truth: pl.DataFrame  # what the store is to hold
    warnings: list[str]


@dataclass
class Comparing:
    """Holds each shard of an export against the store."""

    product: Product
    manifest: Manifest
    head: datetime
    ruling: Ruling
    export: Gathered
    archive: Archive | None  # the truth's, which is kept if the export leaves it as it is

    def __post_init__(self) -> None:
        config, manifest, export = self.product.config, self.manifest, self.export
        self.zeros = manifest.zeros if config.observations.gaps == "auto" else export.report.gaps == "zero"
        self.stored, self.reach = _stored(self.product, manifest, export, self.ruling), _reach(export)
        self.memory = Inputs(self.product).memory(manifest)
        self.late, recent = _not_yet_added(export.late, self.memory), replace(self.stored, keys=[TRUTH_KEY])
        if self.archive and not self._is_after(self.archive, recent):
            self.archive = None
        self.stored = recent if self.archive else self.stored
        census = self.stored.census()
        first, end, through = manifest.first, manifest.through, export.extent.through
        if self.ruling.cells is not None:  # whole periods can have gone
            first, last = (
                each or export.report.first for each in census.select(pl.min("first"), pl.max("last")).row(0)
            )
            end = min(end, config.calendar.start_at(config.calendar.index_at(last) + 1))
        self.extent = Extent.over(
            [Extent.of(census, first, max(end, through)), export.extent, *[manifest] * bool(self.archive)]
        )
        self.arrival = _arrival(config, self.extent, self.head)
        series, given = self.product.store.read(IDS_KEY).height, export.covered.group_by("variable").agg(pl.sum("len"))
        self.shards = max(export.shards, cut_for(config, int(census["rows"].sum()), series), key=len)
        sizes = census.join(given, on="variable", how="left").select("variable", pl.max_horizontal("rows", "len"))
        cuts = {name: len(cut_for(config, rows * sizes.height, series)) for name, rows in sizes.iter_rows()}
        compare = partial(Comparison, config.calendar, end=end, through=through, zeros=self.zeros, reach=self.reach)
        self.judge = Judge(config, partial(compare, id_count=len(export.id_columns), first=first), cuts)

    def _is_after(self, archive: Archive, recent: _Stored) -> bool:
        export = self.export
        if recent.is_changed or any((each["time"] <= archive.until).any() for each in (export.covered, self.late)):
            return False
        return set(export.covered["variable"]) <= set(recent.census()["variable"])

    def merged(self) -> tuple[Spool, list[str]]:
        """What the store is to hold, and the warnings."""
        truth, warnings = Spool(), []
        for each in streamed(self._merged, in_turn(self.shards, "Comparing with the store")):
            self.judge.hear(each.shard, each.old, each.new, each.changed)
            truth.add(each.shard, each.truth)
            warnings.append(each.warnings)
        return truth, said_once(warnings)

    def _merged(self, shard: Shard) -> _Merged:
        config, export, warnings = self.product.config, self.export, list[str]()
        old, given, late = self.stored.of(shard), export.truth.of(shard), shard.of(self.late)
        new = as_it_bears_on(old, given, export.covered, config, self.reach, late, warnings, zeros=self.zeros)
        changed = differing(new, last_values(old))
        truth = merge_truth(old, changed, self.judge.cuts, config, self.head, self.arrival, warnings)
        return _Merged(shard, old, new, changed, truth, warnings)

    def concluded(self, memory: Memory) -> tuple[Memory, list[str]]:
        """What is to be remembered, and the reasons for a hold."""
        self.judge.look_across(self.stored.of)
        before = self.memory
        reasons = [each for each in self.judge.reasons if each not in before.accepted]
        update = {
            "mapped": self.stored.mapped,
            "late_lines": (*before.late_lines, *self.late.select(_LINE).rows()),
            "accepted": tuple(reasons) if self.ruling.accepts else before.accepted,
        }
        return memory.model_copy(update=update), [] if self.ruling.accepts else reasons
