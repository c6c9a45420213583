"""Pruning old evaluations. Nothing is deleted unless everything that is kept has just been verified.

Truth, sources, releases, the ledger and served history are never candidates.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta

import polars as pl
from pydantic import BaseModel

from forecast_assets.backtest.cache import fit_name
from forecast_assets.backtest.folds import keys_of
from forecast_assets.core.calendar import Calendar
from forecast_assets.core.errors import StoreError
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.integrity import in_words, verify
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.releases import load_release
from forecast_assets.serving.webhooks import notify
from forecast_assets.store.project import Product
from forecast_assets.store.store import Store, table_key

_NEWEST_EVALUATIONS = 3
_RECENT_APPROVAL, _RECENTLY_SERVED, _AUDITS_KEPT = timedelta(days=7), timedelta(hours=6), timedelta(days=90)
_STAMP = "%Y%m%dT%H%M%S%f"


class _Plan(BaseModel):
    evaluation: str


class Verification(BaseModel):
    """The audit record of one verification, and of what was pruned after it."""

    at: datetime
    doubts: tuple[str, ...] = ()  # each names a path; any of them suspends all deletion
    dry_run: bool = True
    prunable: tuple[str, ...] = ()  # relative to the product's store
    bytes: int = 0

    @property
    def suspended(self) -> bool:
        return bool(self.doubts)

    def describe(self) -> str:
        if self.suspended:
            return f"Pruning is suspended, and nothing was deleted. {in_words(self.doubts)}"
        verb = "Would delete" if self.dry_run else "Deleted"
        return f"The store is whole. {verb} {len(self.prunable):,} files and folders, {self.bytes / 1e6:.1f} MB."


def _relied_on(ledger: Ledger, now: datetime) -> set[str]:
    """The evaluations behind the active release, recent approvals and recently served forecasts."""
    store, entries, state = ledger.store, ledger.entries(), ledger.state()
    releases = {state.elected, *(entry.release_id for entry in entries[-1:])}
    releases |= {entry.release_id for entry in ledger.approvals() if entry.written_at > now - _RECENT_APPROVAL}
    recent = [
        table_key("served", entry.served)
        for entry in entries
        if entry.served and entry.written_at > now - _RECENTLY_SERVED
    ]
    since = (now - _RECENTLY_SERVED).isoformat()
    recent += [key for key in store.keys("predictions/") if store.labels(key).get("written_at", "") > since]
    for key in recent:
        releases.update(store.read(key, ["release_id"])["release_id"].unique())
    return {evaluation for release in releases for evaluation in load_release(store, release)["evaluation"].unique()}


def _score_files(evaluations: Iterable[Evaluation]) -> set[str]:
    return {name for evaluation in evaluations for names in evaluation.scores.values() for name in names}


def _doubts(store: Store) -> list[str]:
    if damage := verify(store):
        return damage
    ledger, evaluations = Ledger(store), Evaluations(store)
    expected = set(evaluations.finished())
    if last := ledger.last():
        # A rollback can put a release in force whose evaluations were rightly pruned before.
        state = ledger.state()
        expected |= set(load_release(store, state.elected if state.hold else last.release_id)["evaluation"].unique())
    return list(dict.fromkeys(fault for evaluation in sorted(expected) for fault in evaluations.faults(evaluation)))


def _idle_fits(store: Store, plans: pl.DataFrame, calendar: Calendar) -> set[str]:
    """Demand's fits from before the kept backtests. Should the live gate ask for one, it is fitted again."""
    if (ends := plans.filter(pl.col("horizon") > 0)["end"]).is_empty():
        return set()
    oldest = fit_name(calendar.start_at(ends.sort()[0]), "")
    return {key for key in store.keys("forecasts/") if key.rpartition("/")[2] < oldest}


def _prunable(store: Store, calendar: Calendar, now: datetime) -> list[str]:
    ledger, evaluations = Ledger(store), Evaluations(store)
    head, records = ledger.head(), [evaluations.record(name) for name in evaluations.finished()]
    if head is None or not records:
        return []
    newest, counts = set[str](), Counter[tuple[str, str]]()
    for record in records:
        counts[record.provenance, record.training] += 1
        # One at or past the head is, or is about to be, behind a decision.
        if counts[record.provenance, record.training] <= _NEWEST_EVALUATIONS or record.cutoff >= head:
            newest.add(record.id)
    kept = newest | _relied_on(ledger, now)  # an old selection rests on scores, and not on the forecasts behind them
    scores = _score_files(record for record in records if record.id in kept)
    # A replay can be made again from any of its partitions, and the real ledger only goes on from its head.
    continued = [*Ledger(store, replay=True).entries(), *ledger.entries()[-1:], *list(ledger.decisions().values())[-2:]]
    states = {entry.state for entry in continued}
    named = {*(table_key("scores", name) for name in scores), *(f"states/{name}.json" for name in states)}
    folders = {key.split("/")[1] for key in store.keys("evaluations/")} - kept
    planned = [key for name in newest if store.exists(key := evaluations.table_key(name, "fold_plan"))]
    plans = store.stack(planned, pl.Schema({"forecasts": pl.String(), "horizon": pl.Int32(), "end": pl.Int64()}))
    named.update(key for fold in plans["forecasts"].drop_nulls() for key in keys_of(fold))
    keys = {key for prefix in ("scores/", "states/", "folds/") for key in store.keys(prefix)} - named
    keys |= {key for key in store.keys("plans/") if store.record(key, _Plan).evaluation in folders}
    keys |= _idle_fits(store, plans, calendar)
    return sorted([*(f"evaluations/{name}" for name in folders), *keys])


def _keys_of(store: Store, prunable: str) -> list[str]:
    """An evaluation's record comes first, so that a kill leaves nothing that looks whole."""
    return sorted(store.keys(f"{prunable}/"), key=lambda key: not key.endswith("/evaluation.json")) or [prunable]


def prune(product: Product, *, dry_run: bool, now: datetime | None = None) -> Verification:
    """Verify the store, write an audit record and, if there is no doubt and this is no dry run, delete."""
    store, now = product.store, now or datetime.now(UTC)
    with nullcontext() if dry_run else store.in_use(alone=True), store.locked():
        try:
            doubts = _doubts(store)
            paths = [] if doubts else _prunable(store, product.config.calendar, now)
        except StoreError as error:
            doubts, paths = [str(error)], []
        keys = [key for path in paths for key in _keys_of(store, path)]
        verification = Verification(
            at=now,
            doubts=tuple(doubts),
            dry_run=dry_run,
            prunable=tuple(paths),
            bytes=sum(map(store.size, keys)),
        )
        store.put_record(_audit_key(now), verification)
        if not (dry_run or doubts):
            for key in (*keys, *(key for key in verifications(store) if key < _audit_key(now - _AUDITS_KEPT))):
                store.delete(key)
    if doubts:
        notify(product, "retention.suspended", {"doubts": doubts[:20]})
    return verification


def _audit_key(time: datetime) -> str:
    return f"retention/{time:{_STAMP}}.json"


def verifications(store: Store) -> list[str]:
    return store.keys("retention/")


def last_verification(store: Store) -> Verification | None:
    """A record that cannot be read is itself a doubt, until a later verification."""
    for key in verifications(store)[-1:]:
        try:
            return store.record(key, Verification)
        except StoreError as error:
            return Verification(at=datetime.now(UTC), doubts=(str(error),))
    return None
