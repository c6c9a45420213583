"""Step `release`: committing a partition's verdicts, release and served forecasts, all in one ledger entry."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from itertools import chain, pairwise

import polars as pl

from forecast_assets.core.calendar import TICK
from forecast_assets.core.errors import BusyError, MissingStepError
from forecast_assets.core.identity import parts_fingerprint
from forecast_assets.core.tables import lean
from forecast_assets.core.threads import streamed
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.evaluation import BOARDS, ScoreReader
from forecast_assets.pipeline.steps.fold_plan import Planned, followed, open_lineup, planned
from forecast_assets.pipeline.steps.watch import hearing_at
from forecast_assets.policies.gate.choice import PRICE, PROOFS
from forecast_assets.policies.gate.policy import EVIDENCE_HISTORY
from forecast_assets.policies.gate.stages import with_stage
from forecast_assets.policies.policy import Ballot
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.integrity import require_whole
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.serving.overrides import release_for
from forecast_assets.serving.releases import KEYS, carried, load_release, save_release, switches, with_evidence
from forecast_assets.serving.served import InForce, serve, together
from forecast_assets.serving.state import State
from forecast_assets.serving.webhooks import notify
from forecast_assets.store.project import Product
from forecast_assets.store.sharded import Scratch
from forecast_assets.store.store import Store, table_key

_NAMED = 3  # moves in the log, and slices of each
_LISTED = 50  # switches in a notification


def release(run: Run) -> Figures:
    require_whole(run.product.store)
    reader, ledgers = ScoreReader(evaluations := Evaluations(run.product.store)), Ledgers(run.product)
    for each in planned(open_lineup(run), run.partitions):
        if evaluations.faults(name := each.plan.evaluation):
            ranked = all(evaluations.has_table(name, board) for board in BOARDS)
            raise MissingStepError("evidence" if ranked else "leaderboard")
        evaluations.confirm(evaluation := evaluations.record(name))
        with run.product.store.locked():
            ledger = ledgers.of(each.partition)
            entry = ledger.decisions().get(evaluation.cutoff)
            if is_new := _is_open(each, ledger, entry):
                run.product.remember_config()
                entry = _commit(each, evaluation, ledger, reader)
        if entry is None:
            yield each.partition, {"decision": "None: the ledger had passed this partition."}
            continue
        if is_new and not ledger.replay:
            announce(run.product, ledger, entry)
        figures = {
            "release_id": entry.release_id,
            "approvals": int(entry.approval is not None),
            "ledger": "replay" if ledger.replay else "real",
            "change": entry.reason or None,
        }
        yield each.partition, figures


def _is_open(each: Planned, ledger: Ledger, entry: Entry | None) -> bool:
    """Whether the partition is to be decided: it is new, or is the head and its inputs have changed since.

    A replay that has changed is rewound to it.
    """
    cutoff = each.plan.cutoff
    if ledger.replay and (entry is None or entry.evaluation != each.plan.evaluation):
        ledger.rewind(cutoff)
    elif cutoff < (ledger.head() or cutoff) or (entry and not each.lineup.outdates(entry)):
        return False
    last = followed(ledger, each.partition.start)
    if each.plan.previous != (last.evaluation if last else None):
        raise BusyError(
            f"{each.lineup.config.name} {each.partition.key}: its `fold_plan` follows another decision than the "
            "ledger's last, as when two runs overlap. Nothing was committed. Run it again, from `fold_plan` on."
        )
    return True


def _before(each: Planned, ledger: Ledger) -> tuple[State, str | None]:
    """The state that a decision starts from, and the release that served until its cutoff.

    One that is made again starts where it did the first time, so no evidence counts twice. Pins and rollbacks stay.
    """
    first = next((entry for entry in ledger.entries() if entry.cutoff == each.plan.cutoff), None)
    if first is None:
        return ledger.state(), ledger.release_id()
    previous, now = followed(ledger, each.partition.start), ledger.state()
    state = (ledger.state(previous) if previous else State()).model_copy(update={"pins": now.pins, "hold": now.hold})
    return state, ledger.entries()[first.sequence - 2].release_id if first.sequence > 1 else None


def _commit(each: Planned, evaluation: Evaluation, ledger: Ledger, reader: ScoreReader) -> Entry:
    """The caller holds the product's lock."""
    store, evaluations, last = ledger.store, Evaluations(ledger.store), ledger.last()
    state, judged = _before(each, ledger)
    load = cache(lambda release_id: lean(load_release(store, release_id)))
    incumbents = load(state.elected)
    before_cutoff = _serve_before_cutoff(each, ledger)
    hearing = hearing_at(each, evaluation, ledger, before_cutoff, state.demotions)
    verdicts = hearing.run(load(judged))

    ballot = Ballot(
        config=each.lineup.config,
        tables=partial(evaluations.table, evaluation.id),
        slices=partial(reader.slices, each),
        losses=each.losses,
        identities=each.identities,
        incumbents=incumbents,
        proofs=PROOFS.empty() if state.proofs is None else store.get(PROOFS.name, state.proofs),
        demoted_before=state.demotions,
        demotions=hearing.demotions,
    )
    election = each.lineup.policy.elect(ballot)
    kept = {name: _kept(store, name, table) for name, table in election.tables.items()}
    state = state.model_copy(
        update={
            "elected": save_release(store, carried(with_evidence(election.choices, evaluation), incumbents)),
            "demotions": tuple(hearing.demotions),
            "proofs": kept.get(PROOFS.name),
            "audited": tuple(sorted(set(each.fingerprints.values()))),
            "evidence": evaluations.evidence_state(evaluation.id),
        }
    )
    cutoff, release_id = evaluation.cutoff, release_for(state, ledger, evaluation)
    at_cutoff = _serve_between(each, cutoff - TICK, cutoff, InForce.of(store, release_id, state))
    served, served_until = _keep_served(each, chain([before_cutoff], at_cutoff))
    change = "" if last else "The first release."
    if last and last.release_id != release_id:
        change = _what_changed(switches(load(release_id), load(ledger.release_id())))
    is_again = cutoff == ledger.head()
    return ledger.append(
        "reissue" if is_again else "partition",
        release_id,
        state,
        reason=f"Issued again, since its inputs have changed. {change}".strip() if is_again else change,
        partition=each.partition.key,
        cutoff=cutoff,
        evaluation=evaluation.id,
        served=served,
        served_until=served_until,
        verdicts=_kept(store, "verdicts", verdicts),
        price=kept.get(PRICE.name),
        evidence=kept.get(EVIDENCE_HISTORY.name),
    )


def _kept(store: Store, kind: str, table: pl.DataFrame) -> str | None:
    return store.keep(kind, table) if table.height else None


def _keep_served(each: Planned, tables: Iterable[pl.DataFrame]) -> tuple[str | None, datetime | None]:
    """Store them as one, and give its name and its last valid time. Those of a large panel wait on disk."""
    store, scratch = each.lineup.product.store, Scratch()
    parts = [table.lazy() if len(each.shards) == 1 else scratch.keep(table) for table in tables if table.height]
    if not parts:
        return None, None
    name, served = parts_fingerprint(part.collect() for part in parts), pl.concat(parts, parallel=False)
    if not store.exists(key := table_key("served", name)):
        store.put(key, served)
    return name, served.select(pl.max("valid_time")).collect().item()


def _serve_between(each: Planned, after: datetime, until: datetime, release: InForce) -> Iterator[pl.DataFrame]:
    backtests = each.backtests("Serving", lambda fold: fold.issued and fold.until > after and fold.origin <= until)
    wholes = (each.lineup.as_served(one, release) for one in backtests if one.issued_between(after, until))
    issued = ((whole, forecasts) for whole in wholes for forecasts in whole.issued_between(after, until))
    return streamed(lambda pair: serve(*pair, release, each.fingerprints, datetime.now(UTC)), issued)


def _serve_before_cutoff(each: Planned, ledger: Ledger) -> pl.DataFrame:
    """Each issue time under the release that was in force at it."""
    start, cutoff = each.partition.start, each.partition.cutoff
    first = max(start, ledger.head() or start) + TICK
    changes = sorted({entry.visible_at for entry in ledger.entries() if first < entry.visible_at < cutoff})
    tables: list[pl.DataFrame] = []
    for since, until in pairwise([first, *changes, cutoff]):
        tables += _serve_between(each, since - TICK, until - TICK, InForce.at(ledger, since))
    return together(tables)


def _what_changed(changes: pl.DataFrame) -> str:
    """The commonest moves, each with where it happened and the reason in the first of those slices."""
    columns, place = ("method", "stage", "previous", "previous_stage"), pl.col("place")
    variable = pl.when(pl.col("series").is_null() | (pl.col("variable").n_unique() > 1)).then("variable")
    named = pl.concat_str("series", variable, separator=" ", ignore_nulls=True)
    changes = changes.with_columns(place=pl.concat_str(named, "lead_bucket", separator=" at ", ignore_nulls=True))
    moves = changes.group_by(columns).agg(pl.len(), place.head(_NAMED), pl.first("reason"))
    moves, sentences = moves.sort(-pl.col("len").cast(int), *columns), []
    for method, stage, previous, was, count, places, reason in moves.head(_NAMED).rows():
        verb = "starts" if previous is None else f"replaces {with_stage(previous, was)}"
        where = ", ".join(places) + (f" and {count - _NAMED:,} more" if count > _NAMED else "")
        sentences.append(
            f"{with_stage(method, stage)} {verb} for {where}. {f'For {places[0]}: ' * (count > 1)}{reason}"
        )
    if others := moves.height - len(sentences):
        sentences.append(f"Further kinds of change: {others:,}.")
    return " ".join(sentences) or "The same methods, with new fingerprints or figures."


def announce(product: Product, ledger: Ledger, entry: Entry) -> None:
    """Tell the product's webhook what a new entry changed."""
    if product.config.webhook is None:
        return
    store, about = ledger.store, {"partition": entry.partition, "release_id": entry.release_id}
    if entry.verdicts and (demoted := store.get("verdicts", entry.verdicts).filter(verdict="demoted")).height:
        notify(product, "release.demoted", {**about, "verdicts": demoted.head(_LISTED).to_dicts()})
    if entry.approval is not None:
        before = ledger.entries()[entry.sequence - 2].release_id if entry.sequence > 1 else None
        changes = switches(load_release(store, entry.release_id), load_release(store, before))
        if (promoted := changes.filter(pl.col("rule") != "live_gate")).height:
            listed = promoted.select(*KEYS, "previous", "method", "stage", "reason").head(_LISTED).to_dicts()
            notify(product, "release.promoted", {**about, "slices": promoted.height, "selections": listed})
