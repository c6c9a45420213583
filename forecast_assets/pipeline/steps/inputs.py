"""Steps `truth`, `sources` and `panel`: from the files to the product's periods, after quality control."""

from weakref import WeakKeyDictionary

import polars as pl

from forecast_assets.core.config.fingerprints import reading_fingerprint
from forecast_assets.core.errors import MissingStepError, StoreError
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import PANEL, SOURCES
from forecast_assets.panel.holds import hold_of
from forecast_assets.panel.inputs import TRUTH_KEY, Inputs, Manifest
from forecast_assets.panel.panel import Panel
from forecast_assets.pipeline.ingest import ingest, prepare
from forecast_assets.pipeline.methods import reserved_names
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.store.project import Product
from forecast_assets.store.store import Store

_TABLES = {name: f"panel/{name}.parquet" for name in ("truth", "sources", "flags")}
_LABEL = "made_from"
_opened: WeakKeyDictionary[Store, tuple[str, Panel]] = WeakKeyDictionary()  # decoding and indexing it takes a while


def read_truth(run: Run) -> Figures:
    if not run.ingested:
        ingest(run.product)
    times = run.product.store.read(TRUTH_KEY, ["time"])["time"]
    for each in run.partitions:
        new = times.is_between(each.start, each.cutoff, "left")
        yield each, {"rows": (times < each.cutoff).sum(), "rows new": new.sum()}


def truth_rows(product: Product, partition: Partition) -> pl.LazyFrame:
    return product.store.scan(TRUTH_KEY).filter(pl.col("time") < partition.cutoff)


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


def _label(store: Store) -> str | None:
    """What the stored panel was made from, if it is whole."""
    try:
        labels = {store.labels(key).get(_LABEL) for key in _TABLES.values()}
    except StoreError:
        return None
    return labels.pop() if len(labels) == 1 else None


def make_panel(run: Run) -> Figures:
    product, store, manifest = run.product, run.product.store, manifest_of(run.product)
    if manifest.settings != reading_fingerprint(product.config) and not hold_of(product):
        raise MissingStepError("truth")
    if _label(store) != (label := _made_from(product, manifest)):
        panel = prepare(product, Inputs(product).stored(manifest))
        for name, key in _TABLES.items():
            store.put(key, getattr(panel, name), {_LABEL: label})
        _opened[store] = label, panel
    truths = [each.truth for each in stored_panel(product).variables.values()]
    for each in run.partitions:
        spans = [span for truth in truths if (span := truth.span(each.cutoff))]
        series = pl.concat([pl.Series(dtype=pl.String), *(truth.known_series(each.cutoff) for truth in truths)])
        periods = max((end - first for first, end in spans), default=0)
        yield each, {"series": series.n_unique(), "variables": len(spans), "periods": periods}


def stored_panel(product: Product) -> Panel:
    store = product.store
    if (label := _label(store)) is None:
        raise MissingStepError("panel")
    if _opened.get(store, (None,))[0] != label:
        stored = Inputs(product).stored(manifest_of(product))
        _opened[store] = label, Panel.of(product.config, stored, *map(store.read, _TABLES.values()))
    return _opened[store][1]


def has_current_panel(product: Product, manifest: Manifest) -> bool:
    return _label(product.store) == _made_from(product, manifest)


def current_panel(product: Product, manifest: Manifest | None = None) -> Panel:
    """The panel of the inputs as they are stored now, whether or not a run has got that far. It stores nothing."""
    manifest = manifest or manifest_of(product)
    if has_current_panel(product, manifest):
        return stored_panel(product)
    return prepare(product, Inputs(product).stored(manifest))


def panel_rows(product: Product, partition: Partition) -> pl.LazyFrame:
    known = product.store.scan(_TABLES["truth"]).filter(pl.col("known_at") <= partition.cutoff)
    return known.select(*PANEL.columns)
