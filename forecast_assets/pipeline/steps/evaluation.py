"""Steps `scores`, `leaderboard` and `evidence`: from the stored folds to a partition's evaluation.

None of them changes what is served.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.records import Fold
from forecast_assets.core.config.fingerprints import config_fingerprint
from forecast_assets.core.errors import MissingStepError, StoreError
from forecast_assets.core.tables import SCORES
from forecast_assets.core.threads import in_threads
from forecast_assets.methods.pretrained import caveats
from forecast_assets.panel.shape.overrides import idle_overrides
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.fold_plan import Planned, followed, open_lineup, planned
from forecast_assets.pipeline.steps.forecasts import passed_audit
from forecast_assets.policies.gate.evidence import examine
from forecast_assets.policies.gate.evidence_state import EvidenceState
from forecast_assets.policies.policy import Decision
from forecast_assets.scoring.covariates import WORTH, covariate_worth
from forecast_assets.scoring.fold_scores import join_folds, score_fold
from forecast_assets.scoring.leaderboard import comparisons, diagnostics, leaderboard
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.ledger import Ledger

BOARDS = ("leaderboard", "comparisons", "diagnostics")


class ScoreReader:
    """Reads one partition's scores after another's, which are mostly the same tables."""

    def __init__(self, evaluations: Evaluations) -> None:
        self._evaluations = evaluations
        self._tables: dict[str, pl.DataFrame] = {}

    def unscored(self, plan: Sequence[Fold]) -> list[Fold]:
        return [fold for fold in plan if not (fold.scores in self._tables or self._evaluations.has_scores(fold.scores))]

    def read(self, plans: Sequence[Sequence[Fold]]) -> pl.DataFrame:
        if any(map(self.unscored, plans)):
            raise MissingStepError("scores")
        names = [fold.scores for plan in plans for fold in plan]
        unread = [name for name in names if name not in self._tables]
        tables = self._tables | dict(zip(unread, self._evaluations.scores(unread), strict=True))
        self._tables = {name: tables[name] for name in names}
        return pl.concat([SCORES.empty(), *(join_folds(tables[fold.scores] for fold in plan) for plan in plans)])

    def slices(self, each: Planned) -> Slices:
        scores = self.read([backtest.plan for backtest in each.backtests.values()])
        return Slices(scores, each.lineup.config, each.plan.cutoff)


def _score(evaluations: Evaluations, backtest: Backtest, fold: Fold) -> None:
    evaluations.write_scores(fold.scores, score_fold(backtest, fold))


def score(run: Run) -> Figures:
    reader = ScoreReader(evaluations := Evaluations(run.product.store))
    for each in planned(open_lineup(run), run.partitions):
        passed_audit(evaluations, each.plan.evaluation)
        for backtest in each.backtests.values():
            in_threads(partial(_score, evaluations, backtest), reader.unscored(backtest.plan))
        scores = reader.read([backtest.plan for backtest in each.backtests.values()])
        yield (
            each.partition,
            {"forecasts scored": scores["n"].cast(pl.Int64).sum(), "rounds": scores["round"].n_unique()},
        )


def rank(run: Run) -> Figures:
    reader, default = ScoreReader(evaluations := Evaluations(run.product.store)), run.product.config.default_method
    for each in planned(open_lineup(run), run.partitions):
        evaluation = each.plan.evaluation
        if not all(evaluations.has_table(evaluation, name) for name in BOARDS):
            slices = reader.slices(each)
            evaluations.write_table(evaluation, "diagnostics", diagnostics(slices.scores))
            evaluations.write_table(evaluation, "comparisons", comparisons(slices))
            evaluations.write_table(evaluation, "leaderboard", leaderboard(slices, each.losses))
        board = evaluations.table(evaluation, "leaderboard")
        errors = board.filter(method=default).group_by("variable").agg(pl.col("mae").dot("n") / pl.col("n").sum())
        maes = {f"{name}: {default} MAE": mae for name, mae in errors.sort("variable").iter_rows()}
        yield each.partition, {"rows": board.height, **maes}


def _evidence_before(each: Planned, ledger: Ledger, evaluations: Evaluations) -> EvidenceState:
    """From the decision that the partition follows or, if that is not committed yet, from its evaluation."""
    if each.plan.previous is None:
        return EvidenceState()
    if (entry := followed(ledger, each.partition.start)) and entry.evaluation == each.plan.previous:
        return ledger.state(entry).evidence
    try:
        return evaluations.evidence_state(each.plan.previous)
    except StoreError:
        raise MissingStepError("evidence", "the partition before") from None


def _tables(decisions: Mapping[str, Decision], backtests: Iterable[Backtest]) -> dict[str, pl.DataFrame]:
    parts: dict[str, list[pl.DataFrame]] = {}
    for backtest in (backtest for backtest in backtests if backtest.plan):
        for name, table in backtest.design.tables(backtest.plan[-1]).items():
            parts.setdefault(name, []).append(table)
        if backtest.panel.covariates:
            parts.setdefault(WORTH.name, []).append(covariate_worth(backtest))
    for each in decisions.values():
        own = {"choices": each.choices, "series": each.series, "candidates": each.candidates}
        for name, table in {**own, **each.tables}.items():
            parts.setdefault(name, []).append(table)
    return {name: pl.concat(tables) for name, tables in parts.items()}


def _unscored_methods(each: Planned, scores: pl.DataFrame) -> Iterator[str]:
    for entry in each.lineup.config.methods:
        if scores.height and entry.label not in scores["method"]:
            yield f"{entry.label} has no scores: it abstained on every case so far."


def _evaluate(each: Planned, slices: Slices, before: EvidenceState, evaluations: Evaluations) -> None:
    plan, lineup, config = each.plan, each.lineup, each.lineup.config
    settings, audit = config_fingerprint(config), passed_audit(evaluations, plan.evaluation)
    evidence = examine(slices, each.losses, each.identities, settings, before)
    chosen = ((name, lineup.policy.choose(backtest)) for name, backtest in each.backtests.items())
    decisions = {name: decision for name, decision in chosen if decision}
    tables = {"evidence": evidence.table, **_tables(decisions, each.backtests.values())}
    for name, table in tables.items():
        evaluations.write_table(plan.evaluation, name, table)

    summary: dict[str, Any] = dict(evidence.summary)
    warnings = [
        *(summary.pop("warnings") if lineup.policy.follows_evidence else ()),
        *(text for decision in decisions.values() for text in decision.warnings),
        *_unscored_methods(each, slices.scores),
        *idle_overrides(config.overrides, [design.truth.series for design in lineup.designs.values()]),
    ]
    evaluation = Evaluation(
        id=plan.evaluation,
        partition=each.partition.key,
        cutoff=plan.cutoff,
        written_at=datetime.now(UTC),
        policy=config.policy,
        provenance=config.provenance,
        training=config.backtest.training,
        semantics={name: config.semantics(name) for name in plan.variables},
        losses=each.losses,
        data_fingerprint=lineup.data_fingerprint(plan.variables, plan.cutoff),
        config_fingerprint=settings,
        code_fingerprints=each.fingerprints,
        audit=audit,
        scores={name: tuple(fold.scores for fold in backtest.plan) for name, backtest in each.backtests.items()},
        tables=(*BOARDS, *tables),
        accuracy={name: dict(decision.accuracy) for name, decision in decisions.items()},
        summary=summary,
        warnings=tuple(dict.fromkeys(warnings)),
        caveats=tuple(dict.fromkeys(caveats(m for one in each.backtests.values() for m in one.methods.values()))),
    )
    evaluations.finish(evaluation, evidence.state)


def weigh_evidence(run: Run) -> Figures:
    reader, ledgers = ScoreReader(evaluations := Evaluations(run.product.store)), Ledgers(run.product)
    for each in planned(open_lineup(run), run.partitions):
        if evaluations.faults(name := each.plan.evaluation):
            before = _evidence_before(each, ledgers.of(each.partition), evaluations)
            _evaluate(each, reader.slices(each), before, evaluations)
        evidence, accuracy = evaluations.table(name, "evidence"), evaluations.record(name).accuracy
        figures = {
            "evaluation": name,
            "at the threshold": evidence[run.product.config.gate.rule].sum(),
            "largest log e": evidence["log_e"].max(),
            **{f"{variable}: policy MASE": groups["all"].mase for variable, groups in accuracy.items()},
        }
        yield each.partition, figures
