"""Reading a product's files into its store.

All input is read and checked before anything is written, so bad input leaves the store as it was.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import ConfigError
from forecast_assets.core.tables import SOURCES
from forecast_assets.intake.formats.files import list_files, relative_name
from forecast_assets.intake.observations.reading import Observed, read_observations
from forecast_assets.intake.sources.reading import check_overlap, read_sources
from forecast_assets.intake.spelling.ids import split_keys
from forecast_assets.panel.arrivals import as_given, merge_sources, merge_truth, without_cut_periods
from forecast_assets.panel.inputs import (
    COVARIATES_KEY,
    IDS_KEY,
    MANIFEST,
    TRUTH_KEY,
    Extent,
    Inputs,
    Manifest,
    file_digests,
)
from forecast_assets.panel.panel import Panel, Stored
from forecast_assets.pipeline.covariates import admit_covariates, short_plans
from forecast_assets.pipeline.methods import reserved_names
from forecast_assets.serving.integrity import require_whole
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product
from forecast_assets.store.store import FORMAT


@dataclass(frozen=True)
class Ingested:
    manifest: Manifest
    panel: Panel


def prepare(product: Product, stored: Stored) -> Panel:
    """A source that has a built-in method's name is told apart by a suffix."""
    taken = reserved_names(product.config) & set(stored.sources["source"].unique())
    sources = stored.sources.with_columns(pl.col("source").replace({name: f"{name}_source" for name in taken}))
    return Panel.prepare(product.config, replace(stored, sources=sources))


def _to_delete(product: Product, *places: Location) -> set[str]:
    """Only what really lies in `inbox/`: no link, and nothing that is reached through one."""
    paths = (path for place in places if place.delete_ingested for path in list_files(place, product.root))
    names = (relative_name(path, product.root) for path in paths if not path.is_symlink())
    return {name for name in names if name.startswith("inbox/")}


def _unchanged(product: Product, names: set[str], digests: dict[str, str]) -> set[str]:
    now = file_digests(product) if names else {}
    return {name for name in names if name in digests and now.get(name) == digests[name]}


def _delete_taken_over(product: Product, deleted: dict[str, str]) -> None:
    """The store holds these files' rows, so one that is dropped again is not counted twice."""
    names = _to_delete(product, product.config.observations, *product.config.forecasts) & deleted.keys()
    for name in _unchanged(product, names, deleted):
        (product.root / name).unlink(missing_ok=True)


def _kept_key(what: str) -> str:
    return f"inputs/deleted_{what}.parquet"


def deleted_rows(product: Product, what: str) -> pl.DataFrame | None:
    """The rows of the files that were deleted from the inbox."""
    key = _kept_key(what)
    return product.store.read(key) if product.store.exists(key) else None


def _keep_rows(what: str, rows: pl.DataFrame, product: Product, doomed: set[str]) -> None:
    """Add the rows of the files that are about to go. `rows` includes those of earlier files with their names."""
    if doomed:
        going, earlier = pl.col("file").cast(pl.String).is_in(doomed), deleted_rows(product, what)
        others = [] if earlier is None else [earlier.filter(~going)]
        product.store.put(_kept_key(what), pl.concat([*others, rows.filter(going)], how="diagonal_relaxed"))


def _meaning(config: ProductConfig, id_columns: list[str]) -> dict[str, str]:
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


def ingest(product: Product, observed: Observed | None = None) -> Ingested:
    """`observed` saves reading the observations, if that has just been done."""
    require_whole(product.store)
    config, inputs = product.config, Inputs(product)
    digests, known = file_digests(product), inputs.manifest()
    queries = any(place.sql for place in config.locations)
    if known and not queries and (known.settings, known.files) == (reading_fingerprint(config), digests):
        return Ingested(known, prepare(product, inputs.stored(known)))
    if product.store.exists(FORMAT):
        with product.store.locked():
            _delete_taken_over(product, inputs.deleted())
            return _read_and_store(product, file_digests(product), observed)
    return _read_and_store(product, digests, observed)


def _read_and_store(product: Product, digests: dict[str, str], observed: Observed | None) -> Ingested:
    config, store, inputs, now = product.config, product.store, Inputs(product), datetime.now(UTC)
    kept = "observations", f"{config.provenance}_forecasts"
    if observed is None or config.observations.delete_ingested:
        observed = read_observations(config, product.root, deleted_rows(product, kept[0]))
    issued = read_sources(config, product.root, deleted_rows(product, kept[1])) if config.forecasts else None
    truth, ids, id_columns = as_given(observed.truth), observed.ids, observed.id_columns
    warnings: list[str] = []
    sources = SOURCES.empty() if issued is None else SOURCES.conform(issued.rows)
    zeros, first, through = observed.gaps == "zero", observed.report.first, observed.through

    # Until a partition is committed there is no past to protect, and the store follows the files as they are.
    head, known = Ledger(store).head(), inputs.manifest()
    if head is not None and known is not None:
        _refuse_new_meaning(config.name, known.meaning, _meaning(config, id_columns))
        zeros = known.zeros if config.observations.gaps == "auto" else zeros
        first, through = min(first, known.first), max(through, known.through)
        old, new = store.read(TRUTH_KEY), observed.truth
        if observed.report.layout == "lines":
            new = without_cut_periods(old, new, config, warnings)
        truth = merge_truth(old, new, config, head, now, warnings, zeros=zeros)
        ids = pl.concat([ids, split_keys(inputs.ids().join(ids, on="series", how="anti")["series"], id_columns)]).sort(
            "series"
        )
        if issued is not None and store.exists(inputs.sources_key):
            sources = merge_sources(store.read(inputs.sources_key), sources, head, warnings)

    extent, on_covariates = (
        Extent(first=first, through=through, delivered=truth.select(pl.col("stated_at").max()).item()),
        list[str](),
    )
    covariates = admit_covariates(product, id_columns, truth, extent, on_covariates)
    panel = prepare(product, Stored(truth, sources, through if zeros else None, covariates))
    on_covariates += short_plans(panel, extent)
    if issued is not None:
        warnings += check_overlap(panel.sources, panel.truth, config)
        if nulled := panel.sources["value"].null_count():
            warnings.append(f"{nulled:,} source values are null or were nulled. The table `source_flags` lists why.")
    # A file that was written to while it was being read stays, for the next run.
    doomed = [
        _unchanged(product, _to_delete(product, *places), digests)
        for places in ([config.observations], config.forecasts)
    ]
    manifest = Manifest(
        settings=reading_fingerprint(config),
        files={name: digest for name, digest in digests.items() if name not in doomed[0] | doomed[1]},
        deleted=inputs.deleted() | {name: digests[name] for name in doomed[0] | doomed[1]},
        ingested_at=now,
        meaning=_meaning(config, id_columns),
        id_columns=id_columns,
        zeros=zeros,
        first=first,
        through=through,
        delivered=truth.select(pl.col("stated_at").max()).item(),
        observations=observed.report.model_dump(mode="json"),
        forecasts=None if issued is None else issued.report.model_dump(mode="json"),
        warnings=(*observed.report.warnings, *warnings, *on_covariates),
        covariate_warnings=tuple(on_covariates),
    )
    store.prepare()
    with store.locked():
        _keep_rows(kept[0], observed.rows, product, doomed[0])
        store.put(TRUTH_KEY, truth)
        store.put(IDS_KEY, ids)
        if covariates.height or store.exists(COVARIATES_KEY):
            store.put(COVARIATES_KEY, covariates)
        if issued is not None:
            _keep_rows(kept[1], issued.rows, product, doomed[1])
            store.put(inputs.sources_key, sources)
        store.put_record(MANIFEST, manifest)
        _delete_taken_over(product, manifest.deleted)
    return Ingested(manifest, panel)
