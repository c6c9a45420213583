"""What a product's store would hold if its files were taken in, and the reasons not to. Nothing here writes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.tables import KEY
from forecast_assets.intake.observations.demand import latest
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.known import EDGES, Known
from forecast_assets.intake.observations.reading import Observed, is_demand, read_observations
from forecast_assets.intake.spelling.ids import split_keys
from forecast_assets.panel.arrivals import ROW, as_given, as_it_bears_on, differing, in_order, merge_truth, standing
from forecast_assets.panel.corrections import REMOVED, Corrected
from forecast_assets.panel.doubts import Comparison, doubts, renamed_ids
from forecast_assets.panel.doubts.comparison import Reach
from forecast_assets.panel.doubts.new_periods import other_units, thin_periods
from forecast_assets.panel.inputs import REMOVED_KEY, TRUTH_KEY, Extent, Inputs, Manifest, Memory
from forecast_assets.pipeline.partitions import Partition, last_complete
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product

_TIME = pl.col("time")
_LINE = (*KEY, "time", "value")
_REMEMBERED = 400  # periods' edges
_SHOWN = 5  # renamed ids


@dataclass(frozen=True)
class Ruling:
    """What the operator has just decided, on top of what the store records."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    accepts: bool = False
    rows: pl.DataFrame | None = None  # ROWS to withdraw
    cells: pl.DataFrame | None = None  # the stored values that go with them; a null value stands for any


@dataclass(frozen=True)
class Admission:
    observed: Observed
    known: Known
    truth: pl.DataFrame  # STORED_TRUTH
    removed: pl.DataFrame | None  # REMOVED, if it changes
    extent: Extent
    zeros: bool
    memory: Memory
    warnings: list[str]
    doubts: list[str] = field(default_factory=list)
    renames: Mapping[str, str] = field(default_factory=dict)  # that were recognised

    @property
    def ids(self) -> pl.DataFrame:
        keys = self.truth["series"].unique().sort()
        return (
            self.observed.ids
            if keys.equals(self.observed.ids["series"])
            else split_keys(keys, self.observed.id_columns)
        )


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
    observed = read(product, known_to(product, None, Ruling()))
    return _extent(as_given(observed.truth), observed.report.first, observed.through)


def _cells(rows: pl.DataFrame, variable: str) -> pl.DataFrame:
    return latest(rows.filter(variable=variable)).select("series", "time", "value")


def _extent(truth: pl.DataFrame, first: datetime, through: datetime) -> Extent:
    return Extent(first=first, through=through, delivered=truth.select(pl.col("stated_at").max()).item())


def _odd_last_period(config: ProductConfig, observed: Observed) -> Iterator[str]:
    """With nothing stored, the last period is compared with those before it, and only plain faults count."""
    calendar, through = config.calendar, observed.through
    start = calendar.start_at(calendar.index_at(through) - 1)
    for variable in observed.truth["variable"].unique().sort():
        if is_demand(config, variable) and calendar.minutes is None:
            given = _cells(
                observed.truth.filter(calendar.start_at(calendar.index_at(start) - _REMEMBERED) <= _TIME), variable
            )
            earlier, last = given.filter(start > _TIME), given.filter(start <= _TIME)
            data = Comparison(calendar, earlier, last, last, start, through, zeros=observed.gaps == "zero")
            yield from thin_periods(data, 0.4)
            yield from other_units(data, broad_only=True)


def _first(product: Product, known: Known, observed: Observed, ruling: Ruling) -> Admission:
    config, warnings = product.config, []
    if not ruling.accepts and (reasons := list(_odd_last_period(config, observed))):
        start = config.calendar.start_at(config.calendar.index_at(observed.through) - 1)
        observed = read(product, replace(known, doubted=start))
        advice = "If it is right, take it in with `forecast --accept` or, in a product, with `accept`."
        warnings = [f"{' '.join(reasons)} That period is left out, and is the first to be forecast. {advice}"]
    truth = as_given(observed.truth)
    memory = Memory(edges=observed.edges.sort("period").tail(_REMEMBERED).rows(), totals=observed.totals)
    extent = _extent(truth, observed.report.first, observed.through)
    return Admission(observed, known, truth, None, extent, observed.gaps == "zero", memory, warnings)


def _corrected(
    product: Product, manifest: Manifest, known: Known, observed: Observed, ruling: Ruling
) -> tuple[Corrected, bool, dict[str, str]]:
    """The stored truth after the operator's rulings, whether they changed it, and the stored ids that are mapped."""
    config, store, before = product.config, product.store, manifest.memory.mapped
    stored = Corrected(store.read(TRUTH_KEY), store.read(REMOVED_KEY) if store.exists(REMOVED_KEY) else REMOVED.empty())
    keys = pl.concat([stored.truth["series"].unique(), pl.Series(list(before), dtype=pl.String)])
    mapped = new_keys(config.observations, known.renamed, keys, observed.id_columns)
    summed = [name for name in observed.truth["variable"].unique() if is_demand(config, name)]
    corrected = stored.unmapped([new for old, new in before.items() if mapped.get(old) != new])
    corrected = corrected.mapped(mapped, summed).without_totals(observed.totals)
    if ruling.cells is not None:
        corrected = corrected.without_values(ruling.cells, as_given(observed.truth))
    if corrected is stored:
        return stored, False, mapped
    return replace(corrected, truth=in_order(corrected.truth)), True, mapped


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


def _judged(
    config: ProductConfig,
    old: pl.DataFrame,
    new: pl.DataFrame,
    changed: pl.DataFrame,
    compare: Callable[..., Comparison],
) -> tuple[list[str], dict[str, str]]:
    """The reasons for a hold, and the renames among them. To go back to what was first stored is never one."""
    reasons: list[str] = []
    renames: dict[str, str] = {}
    if old["known_at"].count():
        changed = differing(changed, old.sort("known_at", maintain_order=True).unique(ROW, keep="first"))
    for variable in (variables := old["variable"].unique().sort()):
        data = compare(*(_cells(rows, variable) for rows in (old, new, changed)), is_demand=is_demand(config, variable))
        if data.given.height:
            renames |= renamed_ids(data)
            reasons += [each if len(variables) == 1 else f"{variable}: {each}" for each in doubts(data)]
    if not renames:
        return reasons, {}
    shown = list(renames.items())[:_SHOWN]
    more = f" and {len(renames) - _SHOWN:,} more" if len(renames) > _SHOWN else ""
    pairs = ", ".join(f"'{old}' as '{new}'" for old, new in shown)
    return [
        f"Stored series seem to have new ids: {pairs}{more}. If so, map them under `observations.id_map`, "
        "or accept the data, which does the same."
    ], renames


def _arrival(config: ProductConfig, extent: Extent, head: datetime) -> datetime:
    """When late rows count as known. If they are all that is new, the head's forecast is issued again with them."""
    if DESIGNS[config.kind].issues_at_cutoffs and last_complete(config, extent).cutoff <= head:
        return head
    return max(min(datetime.now(UTC), Partition.at(config, head).cutoff), head + TICK)


def _memory(known: Known, observed: Observed, before: Memory, late: pl.DataFrame, mapped: dict[str, str]) -> Memory:
    edges = pl.concat([known.edges, observed.edges]).group_by("period")
    widest = edges.agg(pl.min("first"), pl.max("last"), pl.max("rows")).sort("period").tail(_REMEMBERED)
    lines = (*before.late_lines, *late.select(_LINE).rows())
    return Memory(
        edges=widest.rows(), totals=observed.totals, mapped=mapped, late_lines=lines, accepted=before.accepted
    )


def _not_yet_added(late: pl.DataFrame, memory: Memory) -> pl.DataFrame:
    late = late.cast(dict.fromkeys(KEY, pl.String))
    added = pl.DataFrame(memory.late_lines, schema=late.select(_LINE).schema, orient="row")
    late, added = (rows.with_columns(nth=pl.int_range(pl.len()).over(_LINE)) for rows in (late, added))
    return late.join(added, on=[*_LINE, "nth"], how="anti")


def admit(product: Product, observed: Observed | None = None, ruling: Ruling | None = None) -> Admission:
    """`observed` saves reading the observations, if that has just been done and the store has nothing to add."""
    config, ruling = product.config, ruling or Ruling()
    manifest, head = protected(product), Ledger(product.store).head()
    known = known_to(product, manifest, ruling)
    if (
        observed is None
        or manifest
        or config.observations.delete_ingested
        or known.renamed
        or known.withdrawn is not None
    ):
        observed = read(product, known)
    if manifest is None or head is None:
        return _first(product, known, observed, ruling)

    _refuse_new_meaning(config.name, manifest.meaning, meaning_of(config, observed.id_columns))
    zeros = manifest.zeros if config.observations.gaps == "auto" else observed.gaps == "zero"
    corrected, is_corrected, mapped = _corrected(product, manifest, known, observed, ruling)
    old, first, end = corrected.truth, manifest.first, manifest.through
    if ruling.cells is not None:  # whole periods can have gone
        first, last = old.select(a=_TIME.min(), b=_TIME.max()).row(0) if old.height else (observed.report.first,) * 2
        end = min(end, config.calendar.start_at(config.calendar.index_at(last) + 1))
    warnings: list[str] = []
    late = _not_yet_added(observed.late, manifest.memory)
    new = as_it_bears_on(old, observed, config, known.edges, late, warnings, zeros=zeros)
    changed = differing(new, standing(old))
    reach = _reach(observed, known.edges)
    compare = partial(Comparison, config.calendar, end=end, through=observed.through, zeros=zeros, reach=reach)
    reasons, renames = _judged(config, old, new, changed, compare)
    reasons = [each for each in reasons if each not in manifest.memory.accepted]
    memory = _memory(known, observed, manifest.memory, late, mapped)
    if ruling.accepts:
        memory, reasons = memory.model_copy(update={"accepted": tuple(reasons)}), []
    extent = _extent(pl.concat([old, changed]), min(first, observed.report.first), max(end, observed.through))
    truth = merge_truth(old, changed, config, head, _arrival(config, extent, head), warnings)
    removed = corrected.removed if is_corrected else None
    return Admission(observed, known, truth, removed, extent, zeros, memory, warnings, reasons, renames)
