"""One partition's look at the data: from its fold plan to its stored evaluation.

Each step takes its result from the store if it is there and makes it if not, so the steps can be run in any order, in
separate processes or twice. None of them changes what is served.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, partial
from importlib import import_module
from typing import Any

import polars as pl

from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.invariants import feature_faults
from forecast_assets.backtest.records import Fold
from forecast_assets.backtest.sentinel import run_sentinel
from forecast_assets.core.config.fingerprints import config_fingerprint, fitting_fingerprint
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.errors import LeakageError
from forecast_assets.core.identity import fingerprint
from forecast_assets.core.tables import SCORES
from forecast_assets.core.threads import in_threads, meanwhile
from forecast_assets.pipeline.backtests import Backtests
from forecast_assets.pipeline.methods import demand_policy
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.policies.gate.evidence import EvidenceState, examine
from forecast_assets.policies.policy import Backtest, Decision
from forecast_assets.scoring.fold_scores import join_folds, score_fold
from forecast_assets.scoring.leaderboard import comparisons, diagnostics, leaderboard
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets.serving.evaluations import Audit, Evaluation, Evaluations

_SCORING_VERSION = 1  # part of every score file's and evaluation's name; raise it when their content changes


@dataclass(frozen=True)
class Basis:
    """What a partition takes from the decisions before it."""

    evaluation: str | None
    served: Sequence[datetime]
    evidence: Callable[[], EvidenceState]
    audited: frozenset[str]


def data_fingerprint(backtests: Backtests, cutoff: datetime) -> str:
    names = backtests.variables(cutoff)
    digests = in_threads(lambda name: backtests.archive.variables[name].digest(cutoff), names)
    return fingerprint(dict(zip(names, digests, strict=True)))


def evaluation_id(backtests: Backtests, partition: Partition, previous: str | None) -> str:
    cutoff = partition.cutoff
    parts = (data_fingerprint(backtests, cutoff), config_fingerprint(backtests.config), backtests.fingerprints(cutoff))
    return f"{partition.key}-{fingerprint(_SCORING_VERSION, cutoff, previous, *parts)}"


class Look:
    def __init__(
        self,
        backtests: Backtests,
        partition: Partition,
        name: str,
        basis: Basis,
        evaluations: Evaluations,
        score_files: dict[str, pl.DataFrame],
    ) -> None:
        """`score_files` is shared between a run's looks, which mostly read the same ones."""
        self.backtests, self.partition, self.id, self.basis = backtests, partition, name, basis
        self.config, self.cutoff, self.evaluations = backtests.config, partition.cutoff, evaluations
        self._score_files = score_files
        self._decided: Callable[[], dict[str, Decision]] | None = None

    @cached_property
    def folds(self) -> dict[str, Folds]:
        return {
            name: self.backtests.folds(name, self.cutoff, self.basis.served)
            for name in self.backtests.variables(self.cutoff)
        }

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return self.backtests.fingerprints(self.cutoff)

    @cached_property
    def losses(self) -> dict[str, Loss]:
        return {name: folds.archive.loss for name, folds in self.folds.items()}

    @cached_property
    def audit(self) -> Audit:
        """Every variable while any method is new; after that they take turns. Only a clean audit is stored."""
        store, key = self.evaluations.store, self.evaluations.audit_key(self.id)
        if store.exists(key):
            return store.record(key, Audit)
        started, new = time.perf_counter(), not self.basis.audited.issuperset(self.fingerprints.values())
        everyone = [folds for folds in self.folds.values() if folds.plan]
        self.expect_fit()
        audited = everyone if new or not everyone else [everyone[self.partition.index % len(everyone)]]
        findings = [run_sentinel(folds, self.backtests.archive.stored, self.backtests.rebuild) for folds in audited]
        checked = [(folds, folds.plan[-min(2, len(folds.plan))]) for folds in audited]
        audit = Audit(
            fold_invariants=tuple(fault for folds, fold in checked for fault in folds.violations(fold)),
            feature_audit=tuple(
                fault
                for folds, fold in checked
                for fault in feature_faults(folds.features(fold), folds.archive.vintages)
            ),
            poisoning_sentinel=tuple(
                f"{method} leaks, or is not deterministic: its forecasts changed when values that were not yet known "
                f"were poisoned ({finding.sample})"
                for finding in findings
                for method in finding.leaking
            ),
            samples=tuple(finding.sample for finding in findings),
            covered=tuple(sorted({method for finding in findings for method in finding.covered})),
            seconds=round(time.perf_counter() - started, 2),
        )
        if not audit.faults:
            store.put_record(key, audit)
        return audit

    def expect_fit(self) -> None:
        for folds in list(self.folds.values())[:1]:
            folds.expect_fit()

    def _audited(self) -> Audit:
        if faults := self.audit.faults:
            raise LeakageError(f"{self.config.name} {self.partition.key}: {'; '.join(faults)}. Nothing was published.")
        return self.audit

    @cached_property
    def is_finished(self) -> bool:
        return not self.evaluations.faults(self.id)

    def fit(self) -> int:
        """Forecast every fold that is not stored yet. Counts the fits."""
        self._audited()
        return 0 if self.is_finished else sum(folds.fit() for folds in self.folds.values())

    @cached_property
    def score_files(self) -> dict[str, tuple[str, ...]]:
        """Each variable's score files, one per fold."""
        self._audited()
        settings, names = (fitting_fingerprint(self.config), self.config.policy, self.config.slices), {}
        for variable, folds in self.folds.items():
            identities, files = self.backtests.identities(variable, self.cutoff), {}
            for fold in folds.plan:
                # A source that starts later has no part in this fold, so it does not rename the file.
                involved = {name: identities[name] for name in self.backtests.methods(variable, fold.until)}
                files[fold] = fingerprint(_SCORING_VERSION, variable, fold, folds.seen(fold), settings, involved)
            missing = [
                fold
                for fold, name in files.items()
                if name not in self._score_files and not self.evaluations.has_scores(name)
            ]
            folds.each(partial(self._score, folds, files), missing)
            names[variable] = tuple(files.values())
        return names

    def _score(self, folds: Folds, files: Mapping[Fold, str], fold: Fold) -> None:
        self._score_files[files[fold]] = score_fold(folds, fold)
        self.evaluations.write_scores(files[fold], self._score_files[files[fold]])

    @cached_property
    def _scores(self) -> dict[str, pl.DataFrame]:
        needed = {name for names in self.score_files.values() for name in names}
        for name in self._score_files.keys() - needed:
            del self._score_files[name]
        unread = list(needed - self._score_files.keys())
        self._score_files.update(zip(unread, self.evaluations.scores(unread), strict=True))
        return {
            variable: join_folds(self._score_files[name] for name in names)
            for variable, names in self.score_files.items()
        }

    @cached_property
    def scores(self) -> pl.DataFrame:
        return pl.concat([SCORES.empty(), *self._scores.values()])

    @cached_property
    def slices(self) -> Slices:
        return Slices(self.scores, self.config, self.cutoff)

    @cached_property
    def leaderboard(self) -> pl.DataFrame:
        if not all(self.evaluations.has_table(self.id, name) for name in ("leaderboard", "comparisons", "diagnostics")):
            slices = self.slices
            with meanwhile(lambda: self.evaluations.write_table(self.id, "diagnostics", diagnostics(slices.scores))):
                self.evaluations.write_table(self.id, "comparisons", comparisons(slices))
                self.evaluations.write_table(self.id, "leaderboard", leaderboard(slices, self.losses))
        return self.evaluations.table(self.id, "leaderboard")

    def expect_evaluation(self) -> None:
        """Let the policy choose on a thread, while the folds are scored. That stores nothing."""
        if self.config.kind == "demand" and not self.is_finished:
            self.fit()
            import_module("forecast_assets.scoring.demand_sums")  # compiled code is not loaded beside Dagster
            self._decided = self.backtests.workers.begin(self._decisions)

    def _decisions(self) -> dict[str, Decision]:
        """What a demand policy makes of each variable's folds."""
        if self.config.kind != "demand":
            return {}
        policy = demand_policy(self.config.policy)
        return {
            variable: policy.choose(
                Backtest(
                    self.config,
                    folds.methods,
                    [folds.as_known(folds.forecasts(fold), self.cutoff) for fold in folds.plan],
                    folds.as_known,
                )
            )
            for variable, folds in self.folds.items()
        }

    def identities(self) -> dict[str, str]:
        """By method name, over the variables that use the name."""
        found: dict[str, set[str]] = {}
        for variable in self.folds:
            for name, identity in self.backtests.identities(variable, self.cutoff).items():
                found.setdefault(name, set()).add(identity)
        return {name: "+".join(sorted(each)) for name, each in found.items()}

    def _silent(self, scored: pl.DataFrame) -> list[str]:
        added = [entry.label for entry in self.config.methods]
        silent = [name for name in added if name not in scored["method"]] if scored.height else []
        return [f"{name} has no scores: it abstained on every case so far." for name in silent]

    @cached_property
    def evaluation(self) -> Evaluation:
        if self.is_finished:
            return self.evaluations.record(self.id)
        settings = config_fingerprint(self.config)
        evidence = examine(self.slices, self.losses, self.identities(), settings, self.basis.evidence())
        decisions, self._decided = (self._decided or self._decisions)(), None  # or it would keep this look in memory
        parts: dict[str, list[pl.DataFrame]] = {"evidence": [evidence.table]}
        for decision in decisions.values():
            own = {"choices": decision.choices, "series": decision.series, "candidates": decision.candidates}
            for name, table in {**own, **decision.tables}.items():
                parts.setdefault(name, []).append(table)
        in_threads(lambda name: self.evaluations.write_table(self.id, name, pl.concat(parts[name])), parts)
        summary: dict[str, Any] = dict(evidence.summary)
        gate_warnings = summary.pop("warnings") if self.config.policy == "gate" else []
        warnings = [
            *gate_warnings,
            *(text for each in decisions.values() for text in each.warnings),
            *self._silent(self.leaderboard),
        ]
        evaluation = Evaluation(
            id=self.id,
            partition=self.partition.key,
            cutoff=self.cutoff,
            written_at=datetime.now(UTC),
            policy=self.config.policy,
            provenance=self.config.provenance,
            training=self.config.backtest.training,
            semantics={name: self.config.semantics(name) for name in self.folds},
            losses=self.losses,
            data_fingerprint=data_fingerprint(self.backtests, self.cutoff),
            config_fingerprint=settings,
            code_fingerprints=self.fingerprints,
            audit=self._audited(),
            scores=self.score_files,
            tables=("leaderboard", "comparisons", "diagnostics", *parts),
            accuracy={name: dict(decision.accuracy) for name, decision in decisions.items()},
            summary=summary,
            warnings=tuple(dict.fromkeys(warnings)),
        )
        self.evaluations.finish(evaluation, evidence.state)
        return evaluation
