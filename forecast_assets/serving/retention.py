"""Pruning old evaluations. Nothing is deleted unless everything that is kept has just been verified.

Truth, sources, stored forecasts, releases, the ledger and served history are never candidates.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from pydantic import BaseModel

from forecast_assets.core.errors import StoreError
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.releases import load_release
from forecast_assets.serving.webhooks import notify
from forecast_assets.store.files import read_labels, read_record, read_table, write_record
from forecast_assets.store.project import Product
from forecast_assets.store.store import Store

_NEWEST_EVALUATIONS = 3
_RECENT_APPROVAL, _RECENTLY_SERVED, _AUDITS_KEPT = timedelta(days=7), timedelta(hours=6), timedelta(days=90)
_STAMP = "%Y%m%dT%H%M%S%f"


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
            return f"Pruning is suspended, and nothing was deleted. {' '.join(self.doubts)}"
        verb = "Would delete" if self.dry_run else "Deleted"
        return f"The store is whole. {verb} {len(self.prunable):,} files and folders, {self.bytes / 1e6:.1f} MB."


def _relied_on(ledger: Ledger, now: datetime) -> set[str]:
    """The evaluations behind the active release, recent approvals and recently served forecasts."""
    store, entries, state = ledger.store, ledger.entries(), ledger.state()
    releases = {state.elected, *(entry.release_id for entry in entries[-1:])}
    releases |= {entry.release_id for entry in ledger.approvals() if entry.written_at > now - _RECENT_APPROVAL}
    recent = [
        store.path_of("served", entry.served)
        for entry in entries
        if entry.served and entry.written_at > now - _RECENTLY_SERVED
    ]
    recent += [
        path
        for path in (store / "predictions").glob("*.parquet")
        if path.stat().st_mtime > (now - _RECENTLY_SERVED).timestamp()
    ]
    for path in recent:
        releases.update(read_table(path, ["release_id"])["release_id"].unique())
    return {evaluation for release in releases for evaluation in load_release(store, release)["evaluation"].unique()}


def _score_files(evaluations: Iterable[Evaluation]) -> set[str]:
    return {name for evaluation in evaluations for names in evaluation.scores.values() for name in names}


def _doubts(store: Store) -> list[str]:
    found: list[str] = []

    def holds(read: Callable[[], object]) -> bool:
        try:
            read()
        except StoreError as error:
            found.append(str(error))
            return False
        return True

    ledger, evaluations = Ledger(store), Evaluations(store)
    expected = set(evaluations.finished())
    holds(Ledger(store, replay=True).entries)
    if holds(ledger.entries) and holds(ledger.state) and (last := ledger.last()):
        state = ledger.state()
        for release in sorted({str(state.elected), *(entry.release_id for entry in ledger.approvals())}):
            holds(partial(load_release, store, release))
        named = [("proofs", state.proofs)]
        named += [
            pair for entry in ledger.entries() for pair in (("served", entry.served), ("verdicts", entry.verdicts))
        ]
        for kind, name in named:
            if name is not None:
                holds(partial(read_labels, store.path_of(kind, name)))
        if not found:
            # A rollback can put a release in force whose evaluations were rightly pruned before.
            active = load_release(store, state.elected if state.hold else last.release_id)
            expected |= set(active["evaluation"].unique())
            # Every byte of what is in use is checked. Of the rest, which grows for ever, only the footers are read.
            if (head := next(reversed(ledger.decisions().values()), None)) and head.served:
                holds(partial(store.get, "served", head.served, verify=True))
            in_use = {*active["evaluation"].unique(), *evaluations.finished()[:1]}
            whole = [evaluations.record(name) for name in in_use if not evaluations.faults(name)]
            for name in sorted(_score_files(whole)):
                holds(partial(store.get, "scores", name))
    found += [fault for evaluation in sorted(expected) for fault in evaluations.faults(evaluation)]
    return list(dict.fromkeys(found))


def _prunable(store: Store, now: datetime) -> list[Path]:
    ledger, evaluations = Ledger(store), Evaluations(store)
    head, records = ledger.head(), [evaluations.record(name) for name in evaluations.finished()]
    if head is None or not records:
        return []
    kept, counts = _relied_on(ledger, now), Counter[tuple[str, str]]()
    for record in records:
        counts[record.provenance, record.training] += 1
        # One at or past the head is, or is about to be, behind a decision.
        if counts[record.provenance, record.training] <= _NEWEST_EVALUATIONS or record.cutoff >= head:
            kept.add(record.id)
    scores = _score_files(record for record in records if record.id in kept)
    # A replay can be made again from any of its partitions, and the real ledger only goes on from its head.
    continued = [*Ledger(store, replay=True).entries(), *ledger.entries()[-1:], *list(ledger.decisions().values())[-2:]]
    states = {entry.state for entry in continued}
    # What is newer than the last finished evaluation can belong to a run in progress.
    settled = max(evaluations.record_path(record.id).stat().st_mtime for record in records)
    finished = {record.id for record in records}
    paths = [
        path
        for path in evaluations.folder.iterdir()
        if path.name not in kept and (path.name in finished or path.stat().st_mtime < settled)
    ]
    paths += [
        path
        for path in (store / "scores").glob("*.parquet")
        if path.stem not in scores and path.stat().st_mtime <= settled
    ]
    paths += [path for path in (store / "states").glob("*.json") if path.stem not in states]
    return sorted(paths)


def _delete(path: Path, evaluations: Evaluations) -> None:
    if path.is_dir():
        # The record goes first, so that a kill leaves nothing that looks whole.
        evaluations.record_path(path.name).unlink(missing_ok=True)
        shutil.rmtree(path)
    else:
        path.unlink()


def prune(product: Product, *, dry_run: bool, now: datetime | None = None) -> Verification:
    """Verify the store, write an audit record and, if there is no doubt and this is no dry run, delete."""
    store, now = product.store, now or datetime.now(UTC)
    with nullcontext() if dry_run else store.in_use(alone=True), store.locked():
        doubts = _doubts(store)
        try:
            paths = [] if doubts else _prunable(store, now)
        except StoreError as error:
            doubts, paths = [str(error)], []
        files = (file for path in paths for file in (path.glob("[!.]*") if path.is_dir() else [path]))
        verification = Verification(
            at=now,
            doubts=tuple(doubts),
            dry_run=dry_run,
            prunable=tuple(path.relative_to(store.folder).as_posix() for path in paths),
            bytes=sum(file.stat().st_size for file in files),
        )
        write_record(store / "retention" / f"{now:{_STAMP}}.json", verification)
        if not (dry_run or doubts):
            old_audits = (
                path for path in (store / "retention").glob("*.json") if path.stem < f"{now - _AUDITS_KEPT:{_STAMP}}"
            )
            for path in (*paths, *old_audits):
                _delete(path, Evaluations(store))
    if doubts:
        notify(product.config, "retention.suspended", {"doubts": doubts[:20]})
    return verification


def verifications(store: Store) -> list[Path]:
    return sorted((store / "retention").glob("*.json"))


def last_verification(store: Store) -> Verification | None:
    """A record that cannot be read is itself a doubt, until a later verification."""
    for path in verifications(store)[-1:]:
        try:
            return read_record(path, Verification)
        except StoreError as error:
            return Verification(at=datetime.fromtimestamp(path.stat().st_mtime, UTC), doubts=(str(error),))
    return None
