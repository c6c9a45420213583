"""An export beside the stored truth, shard by shard: what would change, and what is implausible about that."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.shards import Shard
from forecast_assets.core.tables import KEY
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.known import Known
from forecast_assets.intake.observations.reading import (
    Observed,
    edges_of_a_shard,
    is_demand,
)
from forecast_assets.panel.arrivals import (
    STORED_TRUTH,
    as_given,
    as_it_bears_on,
    differing,
    in_order,
    merge_truth,
    standing,
)
from forecast_assets.panel.corrections import REMOVED, Corrected
from forecast_assets.panel.doubts import Comparison
from forecast_assets.panel.doubts.comparison import Reach
from forecast_assets.panel.inputs import IDS_KEY, REMOVED_KEY, TRUTH_KEY, Extent, Manifest, Memory
from forecast_assets.pipeline.judging import Judge
from forecast_assets.pipeline.partitions import Partition, last_complete
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import read_shard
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
    ruled: pl.Series
    rulings: Corrected  # of those series
    is_changed: bool
    mapped: dict[str, str]  # the stored ids that go by others

    def of(self, shard: Shard) -> pl.DataFrame:
        rows = read_shard(self.store, TRUTH_KEY, shard)
        if not self.is_changed:
            return rows
        others = rows.filter(~pl.col("series").is_in(self.ruled.implode()))
        return in_order(pl.concat([others, shard.of(self.rulings.truth)]))

    def span(self) -> tuple[datetime | None, datetime | None]:
        others = self.store.scan(TRUTH_KEY).filter(~pl.col("series").is_in(self.ruled.implode()))
        times = pl.concat([others, self.rulings.truth.lazy()]).select(first=_TIME.min(), last=_TIME.max())
        return times.collect(engine="streaming").row(0)


def _stored(product: Product, manifest: Manifest, known: Known, observed: Observed, ruling: Ruling) -> _Stored:
    config, store, before = product.config, product.store, manifest.memory.mapped
    keys = pl.concat([store.read(IDS_KEY)["series"], pl.Series(list(before), dtype=pl.String)])
    mapped = new_keys(config.observations, known.renamed, keys, observed.id_columns)
    withdrawn = () if ruling.cells is None else ruling.cells["series"].unique()
    named = (*mapped, *mapped.values(), *before, *before.values(), *observed.totals, *withdrawn)
    ruled, rows = pl.Series(named, dtype=pl.String), STORED_TRUTH.empty()
    if named:
        rows = store.scan(TRUTH_KEY).filter(pl.col("series").is_in(ruled.implode())).collect(engine="streaming")
    stored = Corrected(rows, store.read(REMOVED_KEY) if store.exists(REMOVED_KEY) else REMOVED.empty())
    summed = [name for name in observed.truth["variable"].unique() if is_demand(config, name)]
    corrected = stored.unmapped([new for old, new in before.items() if mapped.get(old) != new])
    corrected = corrected.mapped(mapped, summed).without_totals(observed.totals)
    if ruling.cells is not None:
        corrected = corrected.without_values(ruling.cells, as_given(observed.truth))
    return _Stored(store, ruled, corrected, corrected is not stored, mapped)


def _reach(observed: Observed, stored: pl.DataFrame) -> Reach:
    files = observed.rows.group_by("file", "saved_at").agg(first=_TIME.min(), last=_TIME.max()).drop_nulls("first")
    reach = Reach(tuple(files.select("first", "last").rows()), stored, observed.edges)
    if part := observed.report.partial_period:
        start, last = part.start, part.last_row
    elif observed.edges.height:
        start, last = observed.edges.sort("period").select("period", "last").row(-1)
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


@dataclass
class Comparing:
    """Holds each shard of an export against the store."""

    product: Product
    manifest: Manifest
    head: datetime
    known: Known
    ruling: Ruling
    observed: Observed  # of the export's first shard
    late: list[pl.DataFrame] = field(default_factory=list)

    def __post_init__(self) -> None:
        config, manifest, observed = self.product.config, self.manifest, self.observed
        self.zeros = manifest.zeros if config.observations.gaps == "auto" else observed.gaps == "zero"
        self.stored, self.judge = _stored(self.product, manifest, self.known, observed, self.ruling), Judge(config)
        self.first, self.end = manifest.first, manifest.through
        if self.ruling.cells is not None:  # whole periods can have gone
            self.first, last = (each or observed.report.first for each in self.stored.span())
            self.end = min(self.end, config.calendar.start_at(config.calendar.index_at(last) + 1))

    def merged(self, observed: Observed, read: Shard, shard: Shard) -> tuple[pl.DataFrame, Extent, list[str]]:
        """`observed` is of the shard `read`, of which this one is a part."""
        config, old, warnings = self.product.config, self.stored.of(shard), list[str]()
        edges = edges_of_a_shard(self.known.edges, read.count)
        reach = _reach(observed, edges)
        if shard != read:
            observed = replace(observed, truth=shard.of(observed.truth), late=shard.of(observed.late))
        self.late.append(late := _not_yet_added(observed.late, self.manifest.memory))
        new = as_it_bears_on(old, observed, config, edges, late, warnings, zeros=self.zeros)
        changed = differing(new, standing(old))
        compare = partial(Comparison, config.calendar, end=self.end, through=observed.through, zeros=self.zeros)
        self.judge.hear(shard, old, new, changed, partial(compare, reach=reach))
        first, through = min(self.first, observed.report.first), max(self.end, observed.through)
        extent = Extent.of(pl.concat([old["stated_at",], changed["stated_at",]]), first, through)
        arrival = _arrival(config, extent, self.head)
        return merge_truth(old, changed, config, self.head, arrival, warnings), extent, warnings

    def concluded(self, memory: Memory) -> tuple[Memory, list[str]]:
        """What is to be remembered, and the reasons for a hold."""
        self.judge.look_across(self.stored.of)
        before = self.manifest.memory
        reasons = [each for each in self.judge.reasons if each not in before.accepted]
        update = {
            "mapped": self.stored.mapped,
            "late_lines": (*before.late_lines, *pl.concat(self.late).select(_LINE).rows()),
            "accepted": tuple(reasons) if self.ruling.accepts else before.accepted,
        }
        return memory.model_copy(update=update), [] if self.ruling.accepts else reasons
