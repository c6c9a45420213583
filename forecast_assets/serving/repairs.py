"""Mending a damaged store when there is no backup. What it cannot make again, it sets aside rather than deletes."""

from collections.abc import Iterator
from datetime import UTC, datetime

from forecast_assets.core.errors import StoreError
from forecast_assets.intake.spelling.ids import split_keys
from forecast_assets.panel.inputs import IDS_KEY, MANIFEST, TRUTH_KEY, Inputs, Manifest
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.integrity import adopt, lost_keys, needed_by_ledgers
from forecast_assets.serving.retention import prune
from forecast_assets.store.project import Product
from forecast_assets.store.receipts import DISPOSABLE
from forecast_assets.store.store import FORMAT, SET_ASIDE, Store


def _refuse_vital(product: Product, lost: list[str]) -> None:
    """The ledger's own entries and tables cannot be done without. Nor can the manifest of a truth that stands."""
    store = product.store
    vital = MANIFEST if MANIFEST in lost and TRUTH_KEY not in lost else None
    if key := vital or next((key for key in needed_by_ledgers(store) if key in lost), None):
        raise StoreError(
            f"{store.where(key)} cannot be made again, and {product.name} cannot go on without it. Restore it from a "
            f"backup, or begin anew from the input files with `run {product.name} --start-over`, which deletes nothing."
        )


def _lost_with(product: Product, lost: list[str]) -> list[str]:
    """A table and its archive are of no use without each other."""
    inputs, keys = Inputs(product), list[str]()
    for table in (inputs.truth_table, inputs.covariates_table):
        if table.key in lost or set(table.keys) & set(lost):
            keys += [table.key, *product.store.keys(table.archive_prefix)]
    return [key for key in keys if key not in lost]


def _mend_inputs(product: Product, lost: list[str], aside: str) -> Iterator[str]:
    store = product.store
    # A file whose rows are lost has to be read when it is dropped again, not deleted as one that is known.
    forget = any(key.startswith("inputs/deleted_") for key in lost)
    if any(key.startswith("inputs/") for key in lost) and MANIFEST not in lost and store.exists(MANIFEST):
        manifest = store.record(MANIFEST, Manifest)
        unread = {"settings": "", "deleted": {} if forget else manifest.deleted}
        store.put_record(MANIFEST, manifest.model_copy(update=unread))
        if TRUTH_KEY in lost:
            Inputs(product).keep_deleted()
    if forget:
        store.set_aside("inputs/deleted_files.json", aside)
    if TRUTH_KEY in lost:
        store.set_aside(MANIFEST, aside)
        yield "The next run reads the truth from the input files. History that they no longer hold is lost."


def _drop_results(store: Store, lost: list[str]) -> Iterator[str]:
    evaluations, keys = Evaluations(store), {key for key in lost if key.startswith(DISPOSABLE)}
    for key in keys:
        store.delete(key)
    for name in [name for name in evaluations.finished() if evaluations.faults(name)]:
        store.delete(evaluations.record_key(name))
        keys.add(evaluations.record_key(name))
    if keys:
        yield f"Dropped {len(keys):,} of the files that a run makes again."


def repair(product: Product) -> Iterator[str]:
    """Says what it does as it goes."""
    store, aside = product.store, f"{SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
    with store.in_use(alone=True), store.locked():
        for key in store.damaged([], quickly=False):
            if store.restore(key):
                yield f"Restored {store.where(key)}."
        lost = lost_keys(store, store.unreceipted(), quickly=False)
        lost += _lost_with(product, lost)
        _refuse_vital(product, lost)
        yield from _mend_inputs(product, lost, aside)
        for key in (key for key in lost if not key.startswith(DISPOSABLE)):
            kept = f" What was left of it is in {store.where(aside)}." if store.exists(key) else ""
            store.set_aside(key, aside)
            if key == IDS_KEY and store.exists(MANIFEST):
                series = (
                    Inputs(product).truth_table.scan().select("series").unique().collect()["series"].cast(str).sort()
                )
                store.put(IDS_KEY, split_keys(series, store.record(MANIFEST, Manifest).id_columns))
            yield (
                f"Made {store.where(key)} again." if key in (IDS_KEY, FORMAT) else f"Gave up {store.where(key)}.{kept}"
            )
        yield from _drop_results(store, lost)
        adopt(store, store.unreceipted())
        store.prepare()
    if prune(product, dry_run=True).suspended:
        yield "The release's evaluation is gone. Pruning waits until a run has made it again, or a new release."
    else:
        yield "The store is whole."
