"""Whether a store is whole. Nothing is read into it, decided or pruned unless it is.

Receipts cover every key that has been written, whatever it holds. A key that has none is read to its end instead, and
the loss of such a key shows in the records that refer to it. Once all is found whole, it gets a receipt.
"""

import logging
from collections.abc import Iterator, Sequence

from pydantic import BaseModel

from forecast_assets.core.errors import StoreError
from forecast_assets.panel.inputs import IDS_KEY, MANIFEST, TRUTH_KEY, Manifest
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.state import State
from forecast_assets.store.receipts import DISPOSABLE
from forecast_assets.store.store import FORMAT, Store, table_keys

_log = logging.getLogger("forecast_assets")
_NAMED = 5


class _LastRun(BaseModel):
    outcome: str
    last_partition: str | None


def tables_of(entry: Entry) -> list[str]:
    kinds = {"releases": entry.release_id, "served": entry.served, "verdicts": entry.verdicts, "price": entry.price}
    kinds |= {"evidence_history": entry.evidence, "adjustments": entry.adjustments}
    return [key for kind, name in kinds.items() for key in table_keys(kind, [name])]


def needed_by_ledgers(store: Store) -> Iterator[str]:
    """Each key comes before it is read, so a caller can stop at one that is lost."""
    for ledger in (Ledger(store), Ledger(store, replay=True)):
        yield from map(ledger.key, range(1, ledger.highest() + 1))
        entries = ledger.entries()
        yield from (key for entry in entries for key in tables_of(entry))
        if entries:
            yield ledger.state_key(entries[-1])
            state = ledger.state(entries[-1])
            yield from (*table_keys("releases", [state.elected]), *table_keys("proofs", [state.proofs]))


def _needed_by_inputs(store: Store) -> Iterator[str]:
    if store.exists(MANIFEST) or (store.keys("ledger/") and store.exists(TRUTH_KEY)):
        yield from (MANIFEST, TRUTH_KEY, IDS_KEY, FORMAT)


def _lost_unnoted(store: Store) -> Iterator[str]:
    """In a store from before receipts, the traces of what nothing names: the ledger's end, and deleted files' rows."""
    ledger = Ledger(store)
    entries = ledger.entries()
    unnamed = set(store.keys("states/")) - set(map(ledger.state_key, (*entries, *Ledger(store, replay=True).entries())))
    states = (store.record(key, State) for key in unnamed)
    ahead = any(each.sequence > len(entries) for state in states for each in (*state.pins, state.hold) if each)
    if store.exists("last_run.json") and (run := store.record("last_run.json", _LastRun)).outcome == "evaluated":
        ahead |= (run.last_partition or "") > max((entry.partition or "" for entry in entries), default="")
    if ahead:
        yield ledger.key(len(entries) + 1)
    if store.exists(MANIFEST):
        manifest, inputs = store.record(MANIFEST, Manifest), store.keys("inputs/")
        if manifest.deleted and not any(
            key.startswith("inputs/deleted_") and key.endswith("parquet") for key in inputs
        ):
            yield "inputs/deleted_observations.parquet"
        if manifest.forecasts and not any(key.endswith("/sources.parquet") for key in inputs):
            yield "inputs/live/sources.parquet"


def lost_keys(store: Store, unreceipted: Sequence[str], *, quickly: bool) -> list[str]:
    lost = store.damaged(unreceipted, quickly=quickly)
    needed = [_needed_by_inputs(store), needed_by_ledgers(store)]
    if FORMAT in unreceipted:
        needed.append(_lost_unnoted(store))
    for keys in needed:
        missing: list[str] = []
        try:
            for key in keys:
                if key in lost and key.endswith(".json"):  # what a damaged record refers to means nothing
                    break
                missing += [] if store.exists(key) else [key]
        except StoreError:
            if not (lost or missing):
                raise
        lost += missing
    return sorted(set(lost), key=lambda key: (key.startswith(DISPOSABLE), key))


def _described(store: Store, keys: Sequence[str]) -> list[str]:
    return [str(store.damage(key, "damaged" if store.exists(key) else "missing")) for key in keys]


def in_words(damage: Sequence[str]) -> str:
    return " ".join(damage[:_NAMED]) + (f" So are {len(damage) - _NAMED:,} more." if len(damage) > _NAMED else "")


def adopt(store: Store, keys: Sequence[str]) -> None:
    """The format comes last, since its receipt says that the store's losses have been noted from then on."""
    for key in sorted(keys, key=FORMAT.__eq__):
        store.adopt(key)


def verify(store: Store) -> list[str]:
    """Read every byte. Each sentence names a file and its remedy."""
    unreceipted = store.unreceipted()
    if not (lost := lost_keys(store, unreceipted, quickly=False)):
        adopt(store, unreceipted)
    return _described(store, lost)


def _lasting(store: Store, lost: Sequence[str]) -> str:
    return in_words(_described(store, [key for key in lost if not key.startswith(DISPOSABLE)]))


def lasting_damage(store: Store) -> str:
    """What stops the next run, if anything does. It changes nothing."""
    return _lasting(
        store, lost_keys(store, [key for key in store.unreceipted() if not key.startswith(DISPOSABLE)], quickly=True)
    )


def require_whole(store: Store, *, quickly: bool = True) -> None:
    """Refuse a store that has lost something for good, and drop damaged results so that they are made again."""
    unreceipted = store.unreceipted()
    lost = lost_keys(store, unreceipted, quickly=quickly)
    if damage := _lasting(store, lost):
        raise StoreError(damage)
    for key in lost:
        if store.exists(key):
            _log.warning("%s is damaged. It is dropped, and made again if it is needed.", store.where(key))
        store.delete(key)
    adopt(store, unreceipted)
