"""What a pin or a rollback has changed, by the methods' names."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.intake.observations.quality import counted
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.releases import load_release, switches
from forecast_assets.serving.served import served_by
from forecast_assets.store.project import Product

_LISTED = 5


def _commonest(rows: pl.DataFrame, *columns: str) -> pl.DataFrame:
    counts = rows.group_by(columns).len().sort("len", *columns, descending=[True, *(False for _ in columns)])
    return counts.head(_LISTED)


def what_changed(product: Product, entry: Entry) -> Iterator[str]:
    store, ledger = product.store, Ledger(product.store)
    change = "The release is unchanged" if entry.approval is None else f"Approval {entry.approval}"
    yield f"{change}: release {entry.release_id} is in force."
    release = load_release(store, entry.release_id)
    moved = switches(release, load_release(store, ledger.entries()[entry.sequence - 2].release_id))
    for method, previous, count in _commonest(moved, "method", "previous").iter_rows():
        yield f"{method} now serves {counted(count, 'slice')}" + (f" in place of {previous}." if previous else ".")
    if moved.is_empty():
        methods = (f"{method} serves {counted(n, 'slice')}" for method, n in _commonest(release, "method").iter_rows())
        yield f"No method changes: {', '.join(methods)}."
    if entry.action != "rollback" and (hold := ledger.state(entry).hold):
        yield f"A rollback is still in force ({hold.reason}). `rollback --lift` ends it."
    for method, note, count in _commonest(served_by(store, entry).drop_nulls("note"), "method", "note").iter_rows():
        yield f"{method} stands in for {counted(count, 'forecast')}: {note}."
