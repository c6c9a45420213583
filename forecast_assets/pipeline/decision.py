"""Committing a partition: its verdicts, its release and its served forecasts, all in one ledger entry."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import pairwise

import polars as pl

from forecast_assets.core.calendar import INSTANT, TICK
from forecast_assets.core.tables import Table
from forecast_assets.pipeline.election import elect
from forecast_assets.pipeline.look import Look
from forecast_assets.pipeline.watch import hearing_at
from forecast_assets.policies.gate.choice import PROOFS
from forecast_assets.policies.gate.evidence import EVIDENCE
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.overrides import release_for
from forecast_assets.serving.releases import KEYS, carried, load_release, save_release, switches, with_evidence
from forecast_assets.serving.served import InForce, serve, together
from forecast_assets.serving.webhooks import notify
from forecast_assets.store.store import Store

_LISTED = 50  # switches in a notification

EVIDENCE_HISTORY = Table(
    "evidence_history",
    "Each candidate's evidence at every committed partition, under policy gate.",
    {
        "cutoff": (INSTANT, "The partition's cutoff."),
        **{name: EVIDENCE.columns[name] for name in (*KEYS, "method", "log_e", "log_e_needed")},
    },
)


def _serve_between(
    look: Look, ledger: Ledger, after: datetime, until: datetime, release_id: str | None
) -> Iterator[pl.DataFrame]:
    issued = [(folds, each) for folds in look.folds.values() for each in folds.issued_between(after, until)]
    release = InForce(release_id, load_release(ledger.store, release_id if issued else None))
    for folds, forecasts in issued:
        yield serve(folds, forecasts, release, look.fingerprints, datetime.now(UTC))


def _serve_before_cutoff(look: Look, ledger: Ledger) -> pl.DataFrame:
    """Each issue time under the release that was in force at it."""
    first, last = max(look.partition.start, ledger.head() or look.partition.start) + TICK, look.cutoff - TICK
    changes = sorted({entry.visible_at for entry in ledger.approvals() if first < entry.visible_at <= last})
    tables: list[pl.DataFrame] = []
    for since, until in pairwise([first, *changes, look.cutoff]):
        approval = ledger.in_force(since)
        tables += _serve_between(look, ledger, since - TICK, until - TICK, approval.release_id if approval else None)
    return together(tables)


def _what_changed(changes: pl.DataFrame, is_first: bool) -> str:
    if is_first:
        return "The first release."
    moves = changes.group_by("previous", "method").len().sort(pl.col("len") * -1, "method", "previous").head(3)
    words = (f"{previous or 'new'} → {method} in {count:,}" for previous, method, count in moves.iter_rows())
    return (
        f"Slices changed: {'; '.join(words)}."
        if changes.height
        else "The same methods, with new fingerprints or figures."
    )


def _evidence_now(look: Look) -> pl.DataFrame:
    if look.config.policy != "gate":
        return EVIDENCE_HISTORY.empty()
    candidates = look.evaluations.table(look.id, "evidence").drop_nulls("log_e")
    return EVIDENCE_HISTORY.conform(candidates.with_columns(cutoff=pl.lit(look.cutoff)))


def _stored(store: Store, kind: str, table: pl.DataFrame) -> str | None:
    return store.keep(kind, table) if table.height else None


def commit(look: Look, ledger: Ledger) -> Entry:
    """The caller holds the product's lock, and has made the look from the ledger as it now stands."""
    store, evaluation, state, last = ledger.store, look.evaluation, ledger.state(), ledger.last()
    in_force, incumbents = load_release(store, ledger.release_id()), load_release(store, state.elected)
    before_cutoff = _serve_before_cutoff(look, ledger)
    hearing = hearing_at(look, ledger, before_cutoff, state.demotions)
    verdicts = hearing.run(in_force)

    proofs = PROOFS.empty() if state.proofs is None else store.get("proofs", state.proofs)
    election = elect(look, incumbents, proofs, state.demotions, hearing.demotions)
    state = state.model_copy(
        update={
            "elected": save_release(store, carried(with_evidence(election.choices, evaluation), incumbents)),
            "demotions": tuple(hearing.demotions),
            "proofs": _stored(store, "proofs", election.proofs),
            "audited": tuple(sorted(set(look.fingerprints.values()))),
            "evidence": look.evaluations.evidence_state(evaluation.id),
        }
    )
    release_id = release_for(state, ledger, evaluation)
    served = together([before_cutoff, *_serve_between(look, ledger, look.cutoff - TICK, look.cutoff, release_id)])
    changed = last is None or last.release_id != release_id
    return ledger.append(
        "partition",
        release_id,
        state,
        reason=_what_changed(switches(load_release(store, release_id), in_force), last is None) if changed else "",
        partition=look.partition.key,
        cutoff=look.cutoff,
        evaluation=evaluation.id,
        served=_stored(store, "served", served),
        served_until=served["valid_time"].max(),
        verdicts=_stored(store, "verdicts", verdicts),
        price=_stored(store, "price", election.price),
        evidence=_stored(store, EVIDENCE_HISTORY.name, _evidence_now(look)),
    )


def announce(look: Look, ledger: Ledger, entry: Entry) -> None:
    """Tell the product's webhook what a new entry changed."""
    if look.config.webhook is None or ledger.replay:
        return
    store, about = ledger.store, {"partition": entry.partition, "release_id": entry.release_id}
    if entry.verdicts and (demoted := store.get("verdicts", entry.verdicts).filter(verdict="demoted")).height:
        notify(look.config, "release.demoted", {**about, "verdicts": demoted.head(_LISTED).to_dicts()})
    if entry.approval is not None:
        before = ledger.entries()[entry.sequence - 2].release_id if entry.sequence > 1 else None
        changes = switches(load_release(store, entry.release_id), load_release(store, before))
        if (promoted := changes.filter(pl.col("rule") != "live_gate")).height:
            listed = promoted.select(*KEYS, "previous", "method", "reason").head(_LISTED).to_dicts()
            notify(look.config, "release.promoted", {**about, "slices": promoted.height, "selections": listed})
