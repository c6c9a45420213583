"""Reading a product's files into its store.

All input is read and checked before anything is written, so bad or implausible input leaves the stored data as it
was, and only a hold is recorded.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import ConfigError, InputError, StoreError
from forecast_assets.core.shards import WHOLE, Shard, in_turn
from forecast_assets.core.tables import CASE, SOURCES, distinct
from forecast_assets.intake.formats.files import list_files, relative_name
from forecast_assets.intake.observations.export import Export
from forecast_assets.intake.observations.identities import new_keys
from forecast_assets.intake.observations.pooling import said_once
from forecast_assets.intake.observations.reading import Observed
from forecast_assets.intake.periods.semantics import feeds_of
from forecast_assets.intake.sources.reading import SourceRows, check_overlap, read_sources
from forecast_assets.intake.spelling.ids import split_keys
from forecast_assets.panel.arrivals import merge_sources
from forecast_assets.panel.holds import HOLD, Hold, hold_of, new_hold, signature
from forecast_assets.panel.inputs import (
    COVARIATES_KEY,
    IDS_KEY,
    MANIFEST,
    MEMORY,
    REMOVED_KEY,
    RENAMED,
    WITHDRAWN,
    Inputs,
    Manifest,
    Renames,
    deleted_key,
    file_digests,
)
from forecast_assets.panel.panel import Panel, Stored
from forecast_assets.panel.panels import Panels, Survey
from forecast_assets.panel.summaries import summarised
from forecast_assets.pipeline.ingestion.admission import Admission, admit, archived_until, meaning_of, protected
from forecast_assets.pipeline.ingestion.comparing import Ruling
from forecast_assets.pipeline.ingestion.covariates import Admitted, admit_covariates, short_plans
from forecast_assets.pipeline.methods import reserved_names
from forecast_assets.planning.orders.stock import read_stock
from forecast_assets.serving.integrity import lasting_damage, require_whole
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.webhooks import notify
from forecast_assets.store.archives import Draft
from forecast_assets.store.project import Product
from forecast_assets.store.store import FORMAT


@dataclass(frozen=True)
class Ingested:
    manifest: Manifest
    panels: Panels
    hold: Hold | None = None  # why the files are not taken in. The rest is then the last good data.


def prepare(product: Product, stored: Stored, shard: Shard = WHOLE) -> Panel:
    """A source that has a built-in method's name is told apart by a suffix."""
    taken = reserved_names(product.config) & set(stored.sources["source"].unique())
    sources = stored.sources.with_columns(pl.col("source").replace({name: f"{name}_source" for name in taken}))
    present = distinct(stored.truth, "variable").to_list()
    if shard != WHOLE and not set(present) & set(feeds_of(product.config, present).values()):
        stored = replace(stored, truth=stored.truth.clear())  # it has only variables that are no longer forecast
    return Panel.prepare(product.config, replace(stored, sources=sources))


def survey_of(product: Product) -> Survey:
    return Survey(product.config, partial(summarised, Inputs(product).truth_table), Inputs(product).scan_covariates)


def stored_inputs(product: Product, manifest: Manifest, survey: Survey) -> Panels:
    """The panel of the stored inputs, prepared as it is opened."""
    return Panels(
        product.config, lambda shard: prepare(product, Inputs(product).stored(manifest, shard), shard), survey
    )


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


def _keep_rows(what: str, rows: pl.DataFrame, product: Product, doomed: set[str]) -> None:
    """Add the rows of the files that are about to go. `rows` includes those of earlier files with their names."""
    if doomed:
        going, earlier = pl.col("file").cast(pl.String).is_in(doomed), Inputs(product).deleted_rows(what)
        others = [] if earlier is None else [earlier.filter(~going)]
        product.store.put(deleted_key(what), pl.concat([*others, rows.filter(going)], how="diagonal_relaxed"))


def last_good(product: Product, hold: Hold | None = None) -> Ingested:
    """What the store holds, whatever the files say."""
    known = product.store.record(MANIFEST, Manifest)
    return Ingested(known, stored_inputs(product, known, survey_of(product)), hold)


def _sources(product: Product, admission: Admission, warnings: list[str]) -> tuple[SourceRows | None, pl.DataFrame]:
    """Those that the files give, and all that the store is to hold, under the ids that the truth goes by."""
    config, inputs, head = product.config, Inputs(product), Ledger(product.store).head()
    if not config.forecasts:
        return None, SOURCES.empty()

    def mapped(rows: pl.DataFrame) -> pl.DataFrame:
        keys = new_keys(config.observations, admission.known.renamed, rows["series"], admission.id_columns)
        if not keys:
            return rows
        rows = rows.sort(pl.col("series").is_in(list(keys)), maintain_order=True).with_columns(
            pl.col("series").replace(keys)
        )
        return rows.unique(["source", *CASE, "quantile_level"], keep="first", maintain_order=True)

    issued = read_sources(config, product.root, inputs.deleted_rows(f"{config.provenance}_forecasts"))
    sources = mapped(SOURCES.conform(issued.rows))
    if head is not None and protected(product) and product.store.exists(inputs.sources_key):
        sources = merge_sources(mapped(product.store.read(inputs.sources_key)), sources, head, warnings)
    return issued, sources


def _with_sources(
    product: Product, admission: Admission, digests: dict[str, str]
) -> tuple[Ingested, SourceRows | None, pl.DataFrame, Admitted]:
    """With the sources that the files give, and the sources and covariates that the store is to hold."""
    config, warnings, extent = product.config, list(admission.warnings), admission.extent
    issued, sources = _sources(product, admission, warnings)
    admitted, zeros_until = admit_covariates(product, admission), extent.through if admission.zeros else None
    truth, covariates, on_covariates = admission.truth, admitted.covariates, admitted.warnings

    def panels_of(truth: Draft, covariates: Draft) -> Panels:
        def load(shard: Shard) -> Panel:
            return prepare(product, Stored(truth.of(shard), sources, zeros_until, covariates.of(shard)), shard)

        return Panels(config, load, Survey(config, lambda summary: summary(truth.scan()), covariates.scan))

    panels, shards = panels_of(truth, covariates), admission.shards
    recent = panels_of(replace(truth, kept=None), replace(covariates, kept=None)) if truth.kept else panels
    if config.covariates.known:
        on_covariates += said_once(
            [list(short_plans(recent.of(each), extent)) for each in in_turn(shards, "Checking the plan")]
        )
    else:
        recent.of(shards[0])  # it fails here if it cannot be prepared
    if config.orders:
        named = covariates.rows.scan().filter(role="static").select("series").collect(engine="streaming")
        ids, renamed = admission.id_columns, admission.known.renamed
        warnings += read_stock(config, product.root, ids, panels.census, named, renamed).notes
    if issued is not None:
        panel = panels.whole if shards == [WHOLE] else prepare(product, Stored(truth.of(WHOLE), sources, zeros_until))
        warnings += check_overlap(panel.sources, panel.truth, config)
        if nulled := panel.sources["value"].null_count():
            warnings.append(f"{nulled:,} source values are null or were nulled. The table `source_flags` lists why.")
    manifest = Manifest(
        **dict(extent),
        settings=reading_fingerprint(config),
        files=digests,
        ingested_at=datetime.now(UTC),
        meaning=meaning_of(config, admission.id_columns),
        id_columns=admission.id_columns,
        zeros=admission.zeros,
        observations=admission.report.model_dump(mode="json"),
        forecasts=None if issued is None else issued.report.model_dump(mode="json"),
        warnings=(*admission.report.warnings, *warnings, *on_covariates),
        covariate_warnings=tuple(on_covariates),
        memory=admission.memory,
    )
    return Ingested(manifest, panels), issued, sources, admitted


def take_in(product: Product, admission: Admission, digests: dict[str, str], ruling: Ruling) -> Ingested:
    """Store what was admitted. `digests` are the files' from before they were read."""
    config, store, inputs = product.config, product.store, Inputs(product)
    ingested, issued, sources, admitted = _with_sources(product, admission, digests)
    # A file that was written to while it was being read stays, for the next run.
    doomed = [
        _unchanged(product, _to_delete(product, *places), digests)
        for places in ([config.observations], config.forecasts)
    ]
    gone = {name: digests[name] for name in doomed[0] | doomed[1]}
    deleted = inputs.deleted() | gone
    if ruling.rows is not None:  # a withdrawn file that is dropped again is read again
        whole = set(ruling.rows.filter(pl.col("saved_at").is_not_null())["file"].unique())
        deleted = {name: digest for name, digest in deleted.items() if name not in whole or name in gone}
    files = {name: digest for name, digest in digests.items() if name not in gone}
    manifest = ingested.manifest.model_copy(update={"files": files, "deleted": deleted})
    store.prepare()
    with store.locked():
        store.upgrade()
        _keep_rows("observations", admission.rows, product, doomed[0])
        if admission.removed is not None:
            store.put(REMOVED_KEY, admission.removed)
        if ruling.renamed:
            store.put_record(RENAMED, Renames(dict(admission.known.renamed)))
        until, memory = (
            archived_until(config, admission),
            admission.memory.model_dump_json(include={"late_lines", "days"}),
        )
        admission.truth.put(until, {MEMORY: memory})
        store.put(IDS_KEY, split_keys(admission.series, admission.id_columns))
        if admitted.covariates.rows.height or store.exists(COVARIATES_KEY):
            admitted.covariates.put(admission.truth.kept.until if admission.truth.kept else until, admitted.labels)
        if ruling.rows is not None and admission.known.withdrawn is not None:
            store.put(WITHDRAWN, admission.known.withdrawn)
        if issued is not None:
            _keep_rows(f"{config.provenance}_forecasts", issued.rows, product, doomed[1])
            store.put(inputs.sources_key, sources)
        store.put_record(MANIFEST, manifest)
        for table in (inputs.truth_table, inputs.covariates_table):
            table.drop_replaced()
        _lift_hold(product)
        _delete_taken_over(product, manifest.deleted)
    return replace(ingested, manifest=manifest)


def _lift_hold(product: Product) -> None:
    if product.store.exists(HOLD):
        product.store.delete(HOLD)


def _read_and_store(product: Product, read: Observed | Export | None) -> Ingested:
    files, digests = signature(product)[0], file_digests(product)
    try:
        admission = admit(product, read)
        if not admission.doubts:
            return take_in(product, admission, digests, Ruling())
    except InputError as error:
        if protected(product) and not isinstance(error, ConfigError):
            product.store.put_record(HOLD, new_hold(product, [str(error)], files, can_accept=False))
        raise
    product.store.put_record(HOLD, hold := new_hold(product, admission.doubts, files))
    return last_good(product, hold)


def ingest(product: Product, read: Observed | Export | None = None) -> Ingested:
    """`read` saves reading the observations, if that has just been done."""
    require_whole(store := product.store)
    if Inputs(product).are_current() and not store.exists(HOLD):
        return last_good(product)
    with store.locked() if store.exists(FORMAT) else nullcontext():
        before = hold_of(product)
        _delete_taken_over(product, Inputs(product).deleted())
        if Inputs(product).are_current():
            _lift_hold(product)
            return last_good(product)
        ingested = _read_and_store(product, read)
    if (hold := ingested.hold) and (before is None or before.reasons != hold.reasons):
        notify(product, "data.held", {"reason": hold.describe(product.name), "reasons": hold.reasons})
    return ingested


def preview(product: Product) -> Ingested:
    """What `ingest` would give. It writes nothing."""
    if damage := lasting_damage(product.store):
        raise StoreError(damage)
    if Inputs(product).are_current():
        return last_good(product)
    files, admission = signature(product)[0], admit(product)
    if admission.doubts:
        return last_good(product, new_hold(product, admission.doubts, files))
    return _with_sources(product, admission, {})[0]
