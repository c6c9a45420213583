"""One product over some partitions: what their looks share, and the order in which they are committed.

A partition's basis is the same whether the partitions before it were committed by earlier runs or are part of this
one. That is why a range run equals its partitions run one by one.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property, partial

import polars as pl

from forecast_assets.backtest.workers import Workers
from forecast_assets.core.process import give_back_memory
from forecast_assets.intake.observations.reading import Observed
from forecast_assets.pipeline.backtests import Backtests
from forecast_assets.pipeline.decision import announce, commit
from forecast_assets.pipeline.ingest import Ingested, ingest
from forecast_assets.pipeline.look import Basis, Look, evaluation_id
from forecast_assets.pipeline.partitions import Outcome, Partition, last_complete, overdue
from forecast_assets.policies.gate.evidence import EvidenceState
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.store.project import Product


class Run(ExitStack):
    def __init__(
        self,
        product: Product,
        partitions: Sequence[Partition] = (),
        *,
        progress: bool = False,
        observed: Observed | None = None,
    ) -> None:
        """With no partitions, the last complete one in the data. `observed` is a proposal's reading of the files."""
        super().__init__()
        self.product, self.config, self.store = product, product.config, product.store
        self.ledger, self.evaluations = Ledger(self.store), Evaluations(self.store)
        self.committed: list[Entry] = []  # by this run
        self._replay, self._asked = Ledger(self.store, replay=True), sorted(partitions)
        self.workers = self.enter_context(Workers(self.config.compute, progress=progress))
        self._outcomes: dict[Partition, Outcome] = {}
        self._ids: dict[tuple[Partition, str | None], str] = {}
        self._audited: dict[str, frozenset[str]] = {}
        self._score_files: dict[str, pl.DataFrame] = {}
        self._look: Look | None = None
        self._observed = observed

    @cached_property
    def ingested(self) -> Ingested:
        return ingest(self.product, self._observed)

    @cached_property
    def partitions(self) -> list[Partition]:
        return self._asked or [last_complete(self.config, self.ingested.manifest)]

    @cached_property
    def backtests(self) -> Backtests:
        return Backtests(self.product, self.ingested.archive, self.partitions[-1].cutoff, self.workers)

    def outcome(self, partition: Partition) -> Outcome:
        if partition not in self._outcomes:
            late = overdue(self.config, self.ingested.manifest, partition.cutoff)
            self._outcomes[partition] = late or self.backtests.outcome(partition.cutoff)
        return self._outcomes[partition]

    def evaluated(self) -> list[Partition]:
        return [partition for partition in self.partitions if self.outcome(partition).name == "evaluated"]

    def ledger_for(self, partition: Partition) -> Ledger:
        first = min(self.ledger.decisions(), default=partition.cutoff)
        return self._replay if partition.cutoff < first else self.ledger

    def entry(self, partition: Partition) -> Entry | None:
        return self.ledger_for(partition).decisions().get(partition.cutoff)

    def _id(self, partition: Partition, previous: str | None) -> str:
        if (partition, previous) not in self._ids:
            self._ids[partition, previous] = evaluation_id(self.backtests, partition, previous)
        return self._ids[partition, previous]

    def _committed_basis(self, ledger: Ledger, entries: Sequence[Entry]) -> Basis:
        served = [entry.cutoff for entry in entries if entry.cutoff]
        if not entries or not self.store.exists(ledger.state_key(entries[-1])):
            # Only the states of old partitions are ever pruned, and a look at one of those decides nothing.
            return Basis(None, served, EvidenceState, frozenset())
        last = entries[-1]
        if last.state not in self._audited:
            self._audited[last.state] = frozenset(ledger.state(last).audited)
        return Basis(last.evaluation, served, lambda: ledger.state(last).evidence, self._audited[last.state])

    def _basis(self, partition: Partition) -> Basis:
        ledger = self.ledger_for(partition)
        decisions = ledger.decisions()
        # A replay is made again from this run's first partition on. The real ledger only grows past its head.
        settled = self.partitions[0].start if ledger.replay else max(decisions, default=self.partitions[0].start)
        basis = self._committed_basis(
            ledger, [entry for cutoff, entry in decisions.items() if cutoff <= min(settled, partition.start)]
        )
        coming = [each for each in self.evaluated() if settled < each.cutoff < partition.cutoff]
        if not coming:
            return basis
        previous = basis.evaluation
        for each in coming:
            previous = self._id(each, previous)
        audited = frozenset(self.backtests.fingerprints(coming[-1].cutoff).values())
        served = [*basis.served, *(each.cutoff for each in coming)]
        return Basis(previous, served, partial(self._evidence_after, coming[-1], str(previous)), audited)

    def _evidence_after(self, partition: Partition, evaluation: str) -> EvidenceState:
        if not self.store.exists(self.evaluations.record_key(evaluation)):
            evaluation = self.look(partition).evaluation.id
        return self.evaluations.evidence_state(evaluation)

    def look(self, partition: Partition) -> Look:
        """Only the latest look is kept in memory, so a long range needs no more than one partition."""
        basis, look = self._basis(partition), self._look
        if look is None or (look.partition, look.basis.evaluation) != (partition, basis.evaluation):
            name = self._id(partition, basis.evaluation)
            look = self._look = Look(self.backtests, partition, name, basis, self.evaluations, self._score_files)
        return look

    def forget(self) -> None:
        """Let go of the last look's folds and of the workers, which are most of a run's memory."""
        self._look = None
        self.workers.close()
        give_back_memory()

    def decide(self, partition: Partition) -> Entry | None:
        """Commit an evaluated partition if it lies past the ledger's head. None for one that was skipped earlier."""
        self.evaluations.confirm(self.look(partition).evaluation)  # the long part needs no lock
        with self.store.locked():
            look, ledger, entry = self.look(partition), self.ledger_for(partition), self.entry(partition)
            if ledger.replay and (entry is None or entry.evaluation != look.id):
                ledger.rewind(partition.cutoff)
            elif entry is not None or partition.cutoff < (ledger.head() or partition.cutoff):
                return entry
            entry = commit(look, ledger)
        self.committed.append(entry)
        announce(look, ledger, entry)
        return entry
