"""Stored evaluations: everything that one partition's backtest showed.

An evaluation is used whole or not at all. Its record is written last, and each of its files carries a label that says
what it was made from, so a missing or foreign part is noticed.
"""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel, ConfigDict

from forecast_assets.core.config.variables import Loss
from forecast_assets.core.errors import StoreError
from forecast_assets.policies.gate.evidence_state import EvidenceState
from forecast_assets.policies.policy import Accuracy
from forecast_assets.store.files import read_labels, read_record, read_table, read_tables, write_record, write_table
from forecast_assets.store.store import Store

_log = logging.getLogger("forecast_assets")
_RECORD, _STATE, _LABEL = "evaluation.json", "evidence_state.json", "made_for"


class Audit(BaseModel):
    """What the three leakage defences found. Each list holds one sentence per fault."""

    fold_invariants: tuple[str, ...] = ()
    feature_audit: tuple[str, ...] = ()
    poisoning_sentinel: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    covered: tuple[str, ...] = ()  # the methods that forecast some of the sentinel's sample
    seconds: float = 0

    @property
    def faults(self) -> tuple[str, ...]:
        return self.fold_invariants + self.feature_audit + self.poisoning_sentinel


class Evaluation(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str  # the partition, then a hash of all that the evaluation depends on
    partition: str
    cutoff: datetime
    written_at: datetime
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


def _labelled(path: Path, label: str) -> None:
    if read_labels(path).get(_LABEL) != label:
        raise StoreError(f"{path} was not made for {label}.")


def is_labelled(path: Path, label: str) -> bool:
    try:
        _labelled(path, label)
    except StoreError:
        return False
    return True


class Evaluations:
    def __init__(self, store: Store) -> None:
        self.store, self.folder = store, store / "evaluations"
        self._sound_scores: set[str] = set()  # evaluations share most of their score files

    def record_path(self, evaluation: str) -> Path:
        return self.folder / evaluation / _RECORD

    def table_path(self, evaluation: str, table: str) -> Path:
        return self.folder / evaluation / f"{table}.parquet"

    def write_table(self, evaluation: str, name: str, table: pl.DataFrame) -> None:
        write_table(self.table_path(evaluation, name), table, {_LABEL: evaluation})

    def has_table(self, evaluation: str, name: str) -> bool:
        return is_labelled(self.table_path(evaluation, name), evaluation)

    def table(self, evaluation: str, name: str) -> pl.DataFrame:
        return read_table(self.table_path(evaluation, name))

    def write_scores(self, name: str, table: pl.DataFrame) -> None:
        write_table(self.store.path_of("scores", name), table, {_LABEL: name})

    def scores(self, names: Sequence[str]) -> list[pl.DataFrame]:
        return read_tables([self.store.path_of("scores", name) for name in names])

    def has_scores(self, name: str) -> bool:
        return is_labelled(self.store.path_of("scores", name), name)

    def audit_path(self, evaluation: str) -> Path:
        return self.folder / evaluation / "audit.json"

    def finish(self, evaluation: Evaluation, state: EvidenceState) -> None:
        write_record(self.folder / evaluation.id / _STATE, state)
        write_record(self.record_path(evaluation.id), evaluation)

    def confirm(self, evaluation: Evaluation) -> None:
        """Make it the newest of its partition again, as after a config was changed and changed back."""
        self.record_path(evaluation.id).touch()

    def evidence_state(self, evaluation: str) -> EvidenceState:
        return read_record(self.folder / evaluation / _STATE, EvidenceState)

    def record(self, evaluation: str) -> Evaluation:
        return read_record(self.record_path(evaluation), Evaluation)

    def faults(self, evaluation: str) -> list[str]:
        """What keeps an evaluation from being whole. Each sentence names a path."""
        try:
            record = self.record(evaluation)
            self.evidence_state(evaluation)
        except StoreError as error:
            return [str(error)]
        scores = {name for names in record.scores.values() for name in names} - self._sound_scores
        parts = [(self.table_path(evaluation, name), evaluation) for name in record.tables]
        parts += [(self.store.path_of("scores", name), name) for name in sorted(scores)]
        found = [] if record.id == evaluation else [f"{self.record_path(evaluation)} describes {record.id}."]
        for path, label in parts:
            try:
                _labelled(path, label)
            except StoreError as error:
                found.append(str(error))
        if not found:
            self._sound_scores |= scores
        return found

    def finished(self) -> list[str]:
        """Newest first: by partition, then by when each was last made or confirmed."""
        records = {path.parent.name: path.stat().st_mtime_ns for path in self.folder.glob(f"*/{_RECORD}")}
        return sorted(records, key=lambda name: (name.rpartition("-")[0], records[name]), reverse=True)

    def whole(self) -> Iterator[Evaluation]:
        for evaluation in self.finished():
            if faults := self.faults(evaluation):
                _log.warning("Evaluation %s is left out: %s", evaluation, faults[0])
            else:
                yield self.record(evaluation)

    def latest(self) -> Evaluation | None:
        return next(self.whole(), None)
