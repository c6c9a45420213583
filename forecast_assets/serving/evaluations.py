"""Stored evaluations: everything that one partition's backtest showed.

An evaluation is used whole or not at all. Its record is written last, and each of its files carries a label that says
what it was made from, so a missing or foreign part is noticed.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict

from forecast_assets.backtest.audit import Audit
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.errors import StoreError
from forecast_assets.policies.gate.evidence_state import EvidenceState
from forecast_assets.scoring.demand_scores import Accuracy
from forecast_assets.store.store import Store, table_key

_log = logging.getLogger("forecast_assets")
_RECORD, _STATE, _LABEL = "evaluation.json", "evidence_state.json", "made_for"


class Evaluation(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str  # the partition, then a hash of all that the evaluation depends on
    partition: str
    cutoff: datetime
    written_at: datetime  # or last confirmed
    policy: str
    provenance: str
    training: str
    semantics: dict[str, str]
    losses: dict[str, Loss]
    data_fingerprint: str
    config_fingerprint: str
    code_fingerprints: dict[str, str]
    audit: Audit
    scores: dict[str, tuple[str, ...]]  # each variable's score files, one per fold
    tables: tuple[str, ...]
    accuracy: dict[str, dict[str, Accuracy]] = {}  # demand: by variable, then "all", "dense" and "sparse"
    summary: dict[str, Any] = {}
    warnings: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()  # on reading the leaderboard


def _partition(evaluation: str) -> str:
    return evaluation.rpartition("-")[0]


class Evaluations:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._sound_scores: set[str] = set()  # evaluations share most of their score files

    def record_key(self, evaluation: str) -> str:
        return f"evaluations/{evaluation}/{_RECORD}"

    def table_key(self, evaluation: str, table: str) -> str:
        return f"evaluations/{evaluation}/{table}.parquet"

    def _fault(self, key: str, label: str) -> str | None:
        try:
            made_for = self.store.labels(key).get(_LABEL)
        except StoreError as error:
            return str(error)
        return None if made_for == label else f"{self.store.where(key)} was not made for {label}."

    def write_table(self, evaluation: str, name: str, table: pl.DataFrame | pl.LazyFrame) -> None:
        self.store.put(self.table_key(evaluation, name), table, {_LABEL: evaluation})

    def has_table(self, evaluation: str, name: str) -> bool:
        return not self._fault(self.table_key(evaluation, name), evaluation)

    def table(self, evaluation: str, name: str) -> pl.DataFrame:
        return self.store.read(self.table_key(evaluation, name))

    def write_scores(self, name: str, table: pl.DataFrame) -> None:
        self.store.put(table_key("scores", name), table, {_LABEL: name})

    def scores(self, names: Sequence[str]) -> list[pl.DataFrame]:
        return self.store.read_all([table_key("scores", name) for name in names])

    def has_scores(self, name: str) -> bool:
        return not self._fault(table_key("scores", name), name)

    def audit_key(self, evaluation: str) -> str:
        return f"evaluations/{evaluation}/audit.json"

    def finish(self, evaluation: Evaluation, state: EvidenceState) -> None:
        self.store.put_record(f"evaluations/{evaluation.id}/{_STATE}", state)
        self.store.put_record(self.record_key(evaluation.id), evaluation)

    def confirm(self, evaluation: Evaluation) -> None:
        """Make it the newest of its partition again, as after a config was changed and changed back."""
        if next((name for name in self.finished() if _partition(name) == evaluation.partition), None) != evaluation.id:
            confirmed = evaluation.model_copy(update={"written_at": datetime.now(UTC)})
            self.store.put_record(self.record_key(evaluation.id), confirmed)

    def evidence_state(self, evaluation: str) -> EvidenceState:
        return self.store.record(f"evaluations/{evaluation}/{_STATE}", EvidenceState)

    def record(self, evaluation: str) -> Evaluation:
        return self.store.record(self.record_key(evaluation), Evaluation)

    def faults(self, evaluation: str) -> list[str]:
        """What keeps an evaluation from being whole. Each sentence names a path."""
        try:
            record = self.record(evaluation)
            self.evidence_state(evaluation)
        except StoreError as error:
            return [str(error)]
        scores = {name for names in record.scores.values() for name in names} - self._sound_scores
        parts = [(self.table_key(evaluation, name), evaluation) for name in record.tables]
        parts += [(table_key("scores", name), name) for name in sorted(scores)]
        found = (
            []
            if record.id == evaluation
            else [f"{self.store.where(self.record_key(evaluation))} describes {record.id}."]
        )
        found += [fault for key, label in parts if (fault := self._fault(key, label))]
        if not found:
            self._sound_scores |= scores
        return found

    def finished(self) -> list[str]:
        """Newest first: by partition, then by when each was last made or confirmed."""
        names = [key.split("/")[1] for key in self.store.keys("evaluations/") if key.endswith(f"/{_RECORD}")]
        rivals = Counter(map(_partition, names))

        def order(name: str) -> tuple[str, float]:
            with suppress(StoreError):
                if rivals[_partition(name)] > 1:
                    return _partition(name), self.record(name).written_at.timestamp()
            return _partition(name), 0

        return sorted(names, key=order, reverse=True)

    def whole(self) -> Iterator[Evaluation]:
        for evaluation in self.finished():
            if faults := self.faults(evaluation):
                _log.warning("Evaluation %s is left out: %s", evaluation, faults[0])
            else:
                yield self.record(evaluation)

    def latest(self) -> Evaluation | None:
        return next(self.whole(), None)
