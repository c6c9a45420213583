"""Steps `truth`, `sources` and `panel`: from the files to the product's periods, after quality control."""

from functools import partial
from weakref import WeakKeyDictionary

import polars as pl

from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.errors import MissingStepError
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import PANEL, SOURCES
from forecast_assets.panel.holds import hold_of
from forecast_assets.panel.inputs import Inputs, Manifest
from forecast_assets.panel.panels import Panels, Survey
from forecast_assets.panel.stored_panel import panel_label, read_panel, store_panel
from forecast_assets.panel.summaries import by_period, by_series, keep_summaries, summarised
from forecast_assets.pipeline.ingestion.ingest import ingest, prepare, stored_inputs, survey_of
from forecast_assets.pipeline.methods import reserved_names
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import scan_last_shard
from forecast_assets.store.store import Store

# Surveying and decoding take a while. Each is kept with what it was made from.
_surveyed: WeakKeyDictionary[Store, tuple[str, Survey]] = WeakKeyDictionary()
_opened: WeakKeyDictionary[Store, tuple[str, Panels]] = WeakKeyDictionary()


def read_truth(run: Run) -> Figures:
    if not run.ingested:
        ingest(run.product)
    keep_summaries(truth := Inputs(run.product).truth_table, by_series, by_period)
    counts = summarised(truth, by_period).collect(engine="streaming")
    for each in run.partitions:
        rows = counts.filter(pl.col("time") < each.cutoff)
        yield each, {"rows": rows["len"].sum(), "rows new": rows.filter(pl.col("time") >= each.start)["len"].sum()}


def truth_rows(product: Product, partition: Partition) -> pl.LazyFrame:
    rows = pl.concat(scan_last_shard(product.store, key) for key in Inputs(product).truth_table.keys)
    return rows.filter(pl.col("time") < partition.cutoff)


def read_sources(run: Run) -> Figures:
    """Sources are checked against the truth, so either step reads both, and the second finds nothing new."""
    if not run.ingested:
        ingest(run.product)
    issues = source_rows(run.product, run.partitions[-1]).select("source", "issue_time").collect()
    for each in run.partitions:
        issued = issues.filter(pl.col("issue_time").is_between(each.start, each.cutoff, "right"))
        yield each, {"rows issued": issued.height, "sources": issued["source"].n_unique()}


def source_rows(product: Product, partition: Partition) -> pl.LazyFrame:
    key = Inputs(product).sources_key
    rows = product.store.scan(key) if product.store.exists(key) else SOURCES.empty().lazy()
    return rows.filter(pl.col("issue_time") <= partition.cutoff)


def manifest_of(product: Product) -> Manifest:
    if (manifest := Inputs(product).manifest()) is None:
        raise MissingStepError("truth")
    return manifest


def _made_from(product: Product, manifest: Manifest) -> str:
    config = product.config
    return fingerprint(manifest.model_dump_json(), reading_fingerprint(config), sorted(reserved_names(config)))


def make_panel(run: Run) -> Figures:
    product, store, manifest = run.product, run.product.store, manifest_of(run.product)
    if manifest.settings != reading_fingerprint(product.config) and not hold_of(product):
        raise MissingStepError("truth")
    if panel_label(store) != (label := _made_from(product, manifest)):
        shards = current_panels(product, manifest).shards(run.partitions[-1].cutoff)
        store_panel(Inputs(product), manifest, partial(prepare, product), label, len(shards))
    panels, calendar = stored_panels(product), product.config.calendar
    for each in run.partitions:
        known = panels.known_by(each.cutoff)
        periods = calendar.index_at(each.cutoff) - calendar.index_at(known["first"].min() or each.cutoff)  # type: ignore[arg-type]
        counts = {"series": known["series"].n_unique(), "variables": known["variable"].n_unique(), "periods": periods}
        yield each, counts | {"shards": len(panels.shards(each.cutoff))}


def _survey(product: Product, manifest: Manifest) -> Survey:
    if _surveyed.get(product.store, (None,))[0] != (label := _made_from(product, manifest)):
        _surveyed[product.store] = label, survey_of(product)
    return _surveyed[product.store][1]


def stored_panels(product: Product) -> Panels:
    store = product.store
    if (label := panel_label(store)) is None:
        raise MissingStepError("panel")
    if _opened.get(store, (None,))[0] != label:
        survey = _survey(product, manifest := manifest_of(product))
        read = partial(read_panel, Inputs(product), manifest, survey.variables)
        _opened[store] = label, Panels(product.config, read, survey)
    return _opened[store][1]


def has_current_panel(product: Product, manifest: Manifest) -> bool:
    return panel_label(product.store) == _made_from(product, manifest)


def current_panels(product: Product, manifest: Manifest | None = None) -> Panels:
    """Of the inputs as they are stored now, whether or not a run has got that far. It stores nothing."""
    manifest = manifest or manifest_of(product)
    if has_current_panel(product, manifest):
        return stored_panels(product)
    return stored_inputs(product, manifest, _survey(product, manifest))


def panel_rows(product: Product, partition: Partition) -> pl.DataFrame:
    """Of the last shard."""
    panels = stored_panels(product)
    variables = panels.of(panels.shards(partition.cutoff)[-1]).variables.items()
    return PANEL.concat(
        each.truth.panel(partition.cutoff).with_columns(variable=pl.lit(name)) for name, each in variables
    )
