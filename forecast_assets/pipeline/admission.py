"""What a product's store would hold if its files were taken in, and the reasons not to. Nothing here writes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.core.tables import KEY
from forecast_assets.intake.observations.demand import latest
from forecast_assets.intake.observations.export import Export, cut_for
from forecast_assets.intake.observations.identities import totals_among
from forecast_assets.intake.observations.known import EDGES, Known
from forecast_assets.intake.observations.pooling import pooled_report, said_once
from forecast_assets.intake.observations.quality import QualityReport
from forecast_assets.intake.observations.reading import (
    Observed,
    export_of,
    is_demand,
    read_observations,
    read_shards,
)
from forecast_assets.intake.periods.vintages import continues
from forecast_assets.panel.arrivals import (
    as_given,
)
from forecast_assets.panel.doubts import Comparison
from forecast_assets.panel.doubts.new_periods import other_units, thin_periods
from forecast_assets.panel.inputs import IDS_KEY, TRUTH_KEY, Extent, Inputs, Manifest, Memory
from forecast_assets.pipeline.comparing import Comparing, Ruling
from forecast_assets.pipeline.judging import cells_of
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import Spool, stored_starts

_TIME = pl.col("time")
_REMEMBERED = 400  # periods' edges
_PERIODS_FOR_TOTALS = 7


@dataclass(frozen=True)
class Admission:
    export: Export | None
    shards: list[Shard]  # in which it is taken in
    known: Known
    report: QualityReport
    id_columns: list[str]
    rows: pl.DataFrame  # ROWS, where files are deleted once they are read
    truth: Spool  # STORED_TRUTH
    keys: pl.DataFrame  # each series and variable in it
    removed: pl.DataFrame | None  # REMOVED, if it changes
    extent: Extent
    zeros: bool
    memory: Memory
    warnings: list[str]
    doubts: list[str] = field(default_factory=list)
    renames: Mapping[str, str] = field(default_factory=dict)  # that were recognised

    @cached_property
    def series(self) -> pl.Series:
        return self.keys["series"].unique().sort()


def meaning_of(config: ProductConfig, id_columns: list[str]) -> dict[str, str]:
    meaning = {name: str(getattr(config, name)) for name in ("kind", "frequency", "timezone", "week_start")}
    if config.calendar.weeks or (config.frequency in ("quarter", "year") and config.calendar.first_month > 1):
        meaning["frequency"] += f" from {config.year_start or 'january'}"
    return meaning | {"number of id columns": str(len(id_columns))}


def _refuse_new_meaning(name: str, before: dict[str, str], now: dict[str, str]) -> None:
    for key in before:
        if before[key] != now[key]:
            raise ConfigError(
                f"{name}: the {key} was {before[key]} when its partitions were decided, and is now {now[key]}. "
                f"Change it back, or set the old decisions aside with `run {name} --start-over`."
            )


def protected(product: Product) -> Manifest | None:
    """Until a partition is committed there is no past to protect, and the store follows the files as they are."""
    return Inputs(product).manifest() if Ledger(product.store).head() else None


def known_to(product: Product, manifest: Manifest | None, ruling: Ruling) -> Known:
    inputs = Inputs(product)
    withdrawn = [rows for rows in (inputs.withdrawn(), ruling.rows) if rows is not None]
    known = Known(renamed={**inputs.renamed(), **ruling.renamed}, withdrawn=pl.concat(withdrawn) if withdrawn else None)
    if manifest is None:
        return known
    edges = pl.DataFrame(manifest.memory.edges, schema=EDGES.schema, orient="row")
    if ruling.cells is not None:
        edges = edges.filter(~pl.col("period").is_in(ruling.cells["time"].implode()))
    return replace(known, span=(manifest.first, manifest.through), edges=edges, totals=manifest.memory.totals)


def read(product: Product, known: Known) -> Observed:
    return read_observations(product.config, product.root, Inputs(product).deleted_rows("observations"), known)


def extent_of_files(product: Product) -> Extent:
    """As if the store were to start over."""
    config, known = product.config, known_to(product, None, Ruling())
    kept = Inputs(product).deleted_rows("observations")
    parts = read_shards(config, product.root, export_of(config, product.root, kept, known), kept, known)
    return Extent.over([Extent.of(as_given(each.truth), each.report.first, each.through) for _, each in parts])


def _odd_last_period(config: ProductConfig, observed: Observed) -> Iterator[str]:
    """With nothing stored, the last period is compared with those before it, and only plain faults count."""
    calendar, through = config.calendar, observed.through
    start = calendar.start_at(calendar.index_at(through) - 1)
    for variable in observed.truth["variable"].unique().sort():
        if is_demand(config, variable) and calendar.minutes is None:
            given = cells_of(
                observed.truth.filter(calendar.start_at(calendar.index_at(start) - _REMEMBERED) <= _TIME), variable
            )
            earlier, last = given.filter(start > _TIME), given.filter(start <= _TIME)
            data = Comparison(calendar, earlier, last, last, start, through, zeros=observed.gaps == "zero")
            yield from thin_periods(data, 0.4)
            yield from other_units(data, broad_only=True)


@dataclass
class _Gathered:
    """What is kept of each shard, once it has been dealt with."""

    truth: Spool = field(default_factory=Spool)
    keys: list[pl.DataFrame] = field(default_factory=list)
    extents: list[Extent] = field(default_factory=list)
    warnings: list[list[str]] = field(default_factory=list)
    reports: list[QualityReport] = field(default_factory=list)
    edges: list[pl.DataFrame] = field(default_factory=list)
    recent: list[pl.DataFrame] = field(default_factory=list)  # of an export in shards, to find totals in

    def note(self, observed: Observed, shard: Shard) -> None:
        self.reports.append(observed.report)
        self.edges.append(observed.edges)
        if shard != WHOLE:
            times = observed.truth["time"].unique().top_k(_PERIODS_FOR_TOTALS)
            self.recent.append(latest(observed.truth.filter(_TIME.is_in(times.implode()))))

    def keep(self, shard: Shard, truth: pl.DataFrame, extent: Extent, warnings: list[str]) -> None:
        self.truth.add(shard, truth)
        self.keys.append(truth.select(*KEY).filter(~continues(*KEY)).unique())
        self.extents.append(extent)
        self.warnings.append(warnings)

    def widest_edges(self, stored: pl.DataFrame) -> list[Any]:
        reach = pl.min("first"), pl.max("last")
        given = EDGES.conform(pl.concat(self.edges).group_by("period").agg(*reach, pl.sum("rows")))
        widest = pl.concat([stored, given]).group_by("period").agg(*reach, pl.max("rows"))
        return widest.sort("period").tail(_REMEMBERED).rows()


def _admitted(
    product: Product, export: Export | None, known: Known, ruling: Ruling, observed: Observed | None
) -> Admission:
    config, store, gathered = product.config, product.store, _Gathered()
    manifest, head, kept = protected(product), Ledger(store).head(), Inputs(product).deleted_rows("observations")
    parts = iter([(WHOLE, observed)]) if observed else read_shards(config, product.root, export, kept, known)
    opening, first = next(parts)
    shards, comparing = WHOLE.parts(opening.count), None
    if manifest and head:
        _refuse_new_meaning(config.name, manifest.meaning, meaning_of(config, first.id_columns))
        comparing = Comparing(product, manifest, head, known, ruling, first)
        starts, series = stored_starts(store, TRUTH_KEY), store.read(IDS_KEY).height
        shards = max(shards, cut_for(config, starts[-1], series), key=len)
    elif not (ruling.accepts or known.doubted) and (reasons := list(_odd_last_period(config, first))):
        start = config.calendar.start_at(config.calendar.index_at(first.through) - 1)
        advice = "If it is right, take it in with `forecast --accept` or, in a product, with `accept`."
        reasons = said_once([reasons, *[[]] * (opening.count - 1)])
        warning = f"{' '.join(reasons)} That period is left out, and is the first to be forecast. {advice}"
        return replace(_admitted(product, export, replace(known, doubted=start), ruling, None), warnings=[warning])
    for read, each in chain([(opening, first)], parts):
        gathered.note(each, read)
        for shard in read.parts(len(shards)):
            if comparing:
                gathered.keep(shard, *comparing.merged(each, read, shard))
            else:
                gathered.keep(
                    shard, given := as_given(each.truth), Extent.of(given, each.report.first, each.through), []
                )
    if gathered.recent and (
        totals := set(totals_among(pl.concat(gathered.recent), first.id_columns)) - {*known.totals}
    ):
        return _admitted(product, export, replace(known, totals=(*known.totals, *sorted(totals))), ruling, None)
    admission = Admission(
        export,
        shards,
        known,
        pooled_report(gathered.reports),
        first.id_columns,
        first.rows if config.observations.delete_ingested else first.rows.clear(),
        gathered.truth,
        pl.concat(gathered.keys),
        None,
        Extent.over(gathered.extents),
        first.gaps == "zero",
        Memory(edges=gathered.widest_edges(known.edges), totals=first.totals),
        said_once(gathered.warnings),
    )
    if comparing is None:
        return admission
    (memory, doubts), stored = comparing.concluded(admission.memory), comparing.stored
    removed, renames = stored.rulings.removed if stored.is_changed else None, comparing.judge.renames
    return replace(admission, removed=removed, zeros=comparing.zeros, memory=memory, doubts=doubts, renames=renames)


def admit(product: Product, observed: Observed | None = None, ruling: Ruling | None = None) -> Admission:
    """`observed` saves reading the observations, if that has just been done and the store has nothing to add."""
    config, ruling, manifest = product.config, ruling or Ruling(), protected(product)
    known = known_to(product, manifest, ruling)
    if manifest or config.observations.delete_ingested or known.renamed or known.withdrawn is not None:
        observed = None
    export = export_of(config, product.root, Inputs(product).deleted_rows("observations"), known)
    return _admitted(product, export, known, ruling, observed)
