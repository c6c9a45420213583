"""What a product's store would hold if its files were taken in, and the reasons not to. Nothing here writes."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from typing import Any

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.errors import ConfigError, InputError
from forecast_assets.core.shards import WHOLE, Shard
from forecast_assets.intake.observations.export import Export
from forecast_assets.intake.observations.known import EDGES, Known
from forecast_assets.intake.observations.pooling import said_once
from forecast_assets.intake.observations.quality import QualityReport
from forecast_assets.intake.observations.reading import (
    Observed,
    export_of,
    is_demand,
    read_observations,
    read_shards,
)
from forecast_assets.intake.observations.repeats import LastExport
from forecast_assets.panel.arrivals import as_given
from forecast_assets.panel.doubts import Comparison
from forecast_assets.panel.doubts.comparison import Reach
from forecast_assets.panel.doubts.garbled import doubled_lines, misplaced_values
from forecast_assets.panel.doubts.new_periods import thin_periods
from forecast_assets.panel.doubts.units import other_units
from forecast_assets.panel.inputs import IDS_KEY, Extent, Inputs, Manifest, Memory
from forecast_assets.pipeline.ingestion.comparing import Comparing, Ruling
from forecast_assets.pipeline.ingestion.gathering import Gathered
from forecast_assets.pipeline.ingestion.judging import cells_of
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.archives import Archive, Archived, Draft
from forecast_assets.store.project import Product

_TIME = pl.col("time")
_REMEMBERED = 400  # periods' edges
_ALWAYS_READ, _ALWAYS_READ_DAYS = 12, 36  # of the last periods
_UNARCHIVED, _UNARCHIVED_DAYS = 16, 112


@dataclass(frozen=True)
class Admission:
    export: Export | None
    shards: list[Shard]  # in which it is taken in
    known: Known
    report: QualityReport
    id_columns: list[str]
    rows: pl.DataFrame  # ROWS, where files are deleted once they are read
    truth: Draft  # STORED_TRUTH
    removed: pl.DataFrame | None  # REMOVED, if it changes
    extent: Extent
    zeros: bool
    memory: Memory
    warnings: list[str]
    doubts: list[str] = field(default_factory=list)
    renames: Mapping[str, str] = field(default_factory=dict)  # that were recognised

    @cached_property
    def series(self) -> pl.Series:
        own = (self.truth.rows.of(each)["series"].rle().struct["value"] for each in self.shards)
        before = [self.truth.table.store.read(IDS_KEY)["series"]] if self.truth.kept else []
        return pl.concat([*own, *before]).unique().sort().alias("series")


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


def read_whole(product: Product, known: Known) -> Observed:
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
    reach = Reach(stored=observed.edges.filter(pl.col("period") < start), given=observed.edges)
    for variable in observed.truth["variable"].unique().sort():
        if is_demand(config, variable) and calendar.minutes is None:
            given = cells_of(
                observed.truth.filter(calendar.start_at(calendar.index_at(start) - _REMEMBERED) <= _TIME), variable
            )
            earlier, last = given.filter(start > _TIME), given.filter(start <= _TIME)
            data = Comparison(calendar, earlier, last, last, start, through, zeros=observed.gaps == "zero", reach=reach)
            yield from doubled_lines(data) if earlier.height else ()
            yield from misplaced_values(data)
            yield from thin_periods(data, 0.4)
            yield from other_units(data, plain_only=True)


def _widest_edges(export: Gathered) -> list[Any]:
    edges = pl.concat([export.known.edges, export.edges]).group_by("period")
    widest = pl.min("first"), pl.max("last", "rows"), pl.last("lines", "copied")
    return edges.agg(*widest).sort("period").tail(_REMEMBERED).rows()


def _admitted(
    product: Product,
    export: Export | None,
    known: Known,
    ruling: Ruling,
    observed: Observed | None = None,
    archive: Archive | None = None,
) -> Admission:
    config, manifest, head = product.config, protected(product), Ledger(product.store).head()
    kept = Inputs(product).deleted_rows("observations")
    parts = iter([(WHOLE, observed)]) if observed else read_shards(config, product.root, export, kept, known)
    opening, first = next(parts)
    if manifest and head:
        _refuse_new_meaning(config.name, manifest.meaning, meaning_of(config, first.id_columns))
    elif not (ruling.accepts or known.doubted) and (reasons := list(_odd_last_period(config, first))):
        start = config.calendar.start_at(config.calendar.index_at(first.through) - 1)
        advice = "If it is right, take it in with `forecast --accept` or, in a product, with `accept`."
        reasons = said_once([reasons, *[[]] * (opening.count - 1)])
        warning = f"{' '.join(reasons)} That period is left out, and is the first to be forecast. {advice}"
        return replace(_admitted(product, export, replace(known, doubted=start), ruling), warnings=[warning])
    given = Gathered.of(chain([(opening, first)], parts), known)
    if given.known is not known:
        return _admitted(product, export, given.known, ruling, archive=archive)
    admission = Admission(
        export,
        given.shards,
        known,
        given.report.model_copy(update={"repeated": export.repeats.rows if export else 0}),
        given.id_columns,
        first.rows if config.observations.delete_ingested else first.rows.clear(),
        Draft(Inputs(product).truth_table, given.truth),
        None,
        given.extent,
        first.gaps == "zero",
        Memory(edges=_widest_edges(given), totals=given.totals, days=export.repeats.days if export else {}),
        [],
    )
    if not (manifest and head):
        return admission
    comparing = Comparing(product, manifest, head, ruling, given, archive)
    truth, warnings = comparing.merged()
    (memory, doubts), stored = comparing.concluded(admission.memory), comparing.stored
    return replace(
        admission,
        shards=comparing.shards,
        truth=replace(admission.truth, rows=truth, kept=comparing.archive),
        removed=stored.rulings.removed if stored.is_changed else None,
        extent=comparing.extent,
        zeros=comparing.zeros,
        memory=memory,
        warnings=warnings,
        doubts=doubts,
        renames=comparing.judge.renames,
    )


def _back(config: ProductConfig, time: datetime, periods: int, days: int) -> datetime:
    """So many periods earlier, or so many days if periods are no longer."""
    calendar = config.calendar
    return calendar.start_at(calendar.index_at(time) - (days * calendar.periods_a_day or periods))


def archived_until(config: ProductConfig, admission: Admission) -> datetime | None:
    """Where a large panel's rows are parted. Only sums can be, since each of their periods is prepared by itself."""
    variables = config.variables or [each.variable for each in admission.report.totals]
    if len(admission.shards) == 1 or config.forecasts or not all(map(config.is_demand, variables)):
        return None
    return _back(config, admission.extent.through, _UNARCHIVED, _UNARCHIVED_DAYS)


def lasting_archive(product: Product, table: Archived) -> Archive | None:
    """It is written anew after a change of the config, and once the rows since have doubled."""
    manifest, archive, config = protected(product), table.archive, product.config
    if manifest is None or archive is None or manifest.settings != reading_fingerprint(config):
        return None
    return archive if archive.until > _back(config, manifest.through, 2 * _UNARCHIVED, 2 * _UNARCHIVED_DAYS) else None


def _truth_archive(product: Product) -> Archive | None:
    return lasting_archive(product, Inputs(product).truth_table)


def _is_plain(config: ProductConfig, report: QualityReport) -> bool:
    """Whether each row is one period's value, and what it means does not depend on the rows of other periods."""
    guessed = config.observations.gaps == "auto" and (report.filled or report.holes)
    return report.layout == "long" and not (report.merged or guessed)


def _last_export(product: Product, manifest: Manifest) -> LastExport | None:
    """If the store holds just what it said, so that rows which repeat it can change nothing."""
    config, calendar = product.config, product.config.calendar
    if not manifest.memory.days or manifest.settings != reading_fingerprint(config):
        return None
    start = _back(config, manifest.through, _ALWAYS_READ, _ALWAYS_READ_DAYS)
    is_plain = _is_plain(config, QualityReport.model_validate(manifest.observations))
    return LastExport(Inputs(product).memory(manifest).days, calendar.date_at(start)) if is_plain else None


def _of_recent_rows(product: Product, export: Export, known: Known) -> Admission | None:
    """An export whose old rows were passed over. None if the others cannot pass by themselves."""
    if export.repeats.can_be_left_out and len(export.series):
        with suppress(InputError):
            admission = _admitted(product, export, known, Ruling(), archive=_truth_archive(product))
            if not admission.doubts and _is_plain(product.config, admission.report):
                return admission
    return None


def _beside_recent_truth(product: Product, export: Export | None, known: Known) -> Admission | None:
    """Without the store's archive, if the export leaves that alone. None if it cannot pass in this way."""
    if archive := _truth_archive(product):
        with suppress(InputError):
            admission = _admitted(product, export, known, Ruling(), archive=archive)
            if not (admission.doubts and admission.truth.kept):
                return admission
    return None


def admit(product: Product, read: Observed | Export | None = None, ruling: Ruling | None = None) -> Admission:
    """What is recent can pass by itself. To be refused, held or ruled on, it is judged beside everything.

    `read` saves reading the observations, if that has just been done and the store has nothing to add.
    """
    config, manifest = product.config, protected(product)
    known = known_to(product, manifest, ruling or Ruling())
    read_export = partial(export_of, config, product.root, Inputs(product).deleted_rows("observations"), known)
    if manifest and not ruling:
        export = read_export(_last_export(product, manifest))
        if export and export.repeats.rows:
            return _of_recent_rows(product, export, known) or _admitted(product, read_export(), known, Ruling())
        return _beside_recent_truth(product, export, known) or _admitted(product, export, known, Ruling())
    if manifest or config.observations.delete_ingested or known.renamed or known.withdrawn is not None:
        read = None
    export = read.under(config.observations) if isinstance(read, Export) and read.serves(config) else read_export()
    return _admitted(product, export, known, ruling or Ruling(), read if isinstance(read, Observed) else None)
