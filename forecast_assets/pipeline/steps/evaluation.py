"""Steps `scores`, `leaderboard` and `evidence`: from the stored folds to a partition's evaluation.

None of them changes what is served.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from operator import call
from typing import Any

import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.records import Fold, Part
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config.fingerprints import config_fingerprint
from forecast_assets.core.errors import MissingStepError, StoreError
from forecast_assets.core.shards import WHOLE
from forecast_assets.core.tables import SCORES
from forecast_assets.core.threads import streamed
from forecast_assets.methods.pretrained import caveats
from forecast_assets.panel.shape.overrides import idle_overrides
from forecast_assets.panel.shape.table import SHAPES
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.fold_plan import Planned, by_variable, followed, open_lineup, planned
from forecast_assets.pipeline.steps.forecasts import passed_audit
from forecast_assets.policies.gate.evidence import examine
from forecast_assets.policies.gate.evidence_state import EvidenceState
from forecast_assets.policies.policy import Decision, Policy
from forecast_assets.scoring.covariates import WORTH, covariate_worth, pooled_worth
from forecast_assets.scoring.demand_scores import Tally, accuracy
from forecast_assets.scoring.fold_scores import join_folds, score_fold
from forecast_assets.scoring.leaderboard import comparisons, diagnostics, leaderboard
from forecast_assets.scoring.slice_losses import Slices
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.sharded import Scratch

BOARDS = ("leaderboard", "comparisons", "diagnostics")


class ScoreReader:
    """Reads one partition's scores after another's, which are mostly the same tables."""

    def __init__(self, evaluations: Evaluations) -> None:
        self._evaluations = evaluations
        self._tables: dict[str, pl.DataFrame] = {}

    def unscored(self, plan: Sequence[Fold]) -> list[Fold]:
        return [fold for fold in plan if not (fold.scores in self._tables or self._evaluations.has_scores(fold.scores))]

    def read(self, folds: Mapping[Part, Sequence[Fold]]) -> pl.DataFrame:
        plans = by_variable(folds).values()
        if any(map(self.unscored, plans)):
            raise MissingStepError("scores")
        names = [fold.scores for plan in plans for fold in plan]
        unread = [name for name in names if name not in self._tables]
        tables = self._tables | dict(zip(unread, self._evaluations.scores(unread), strict=True))
        self._tables = {name: tables[name] for name in names}
        return pl.concat([SCORES.empty(), *(join_folds(tables[fold.scores] for fold in plan) for plan in plans)])

    def slices(self, each: Planned) -> Slices:
        return Slices(self.read(each.folds), each.lineup.config, each.plan.cutoff)


def _scores(backtest: Backtest, folds: Sequence[Fold]) -> dict[str, pl.DataFrame]:
    return {fold.scores: score_fold(backtest, fold) for fold in folds}


def _scored(each: Planned, unscored: set[str], workers: Workers) -> Iterator[dict[str, pl.DataFrame]]:
    """On one machine, threads do as well as processes."""
    backtests = each.backtests("Scoring", lambda fold: fold.scores in unscored)
    wanted = ((backtest, [fold for fold in backtest.plan if fold.scores in unscored]) for backtest in backtests)
    if each.lineup.config.compute.dask and len(each.shards) > 1:
        return (tables for _, tables in workers.map_large(partial(_scores, *task) for task in wanted))
    return streamed(call, (partial(_scores, backtest, [fold]) for backtest, folds in wanted for fold in folds))


def score(run: Run) -> Figures:
    reader = ScoreReader(evaluations := Evaluations(run.product.store))
    for each in planned(open_lineup(run), run.partitions):
        passed_audit(evaluations, each.plan.evaluation)
        unscored = {fold.scores for plan in each.folds.values() for fold in reader.unscored(plan)}
        with Workers(run.product.config.compute) as workers:
            for tables in _scored(each, unscored, workers):
                for name, table in tables.items():
                    evaluations.write_scores(name, table)
        scores = reader.read(each.folds)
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


def _decision(policy: Policy, backtest: Backtest) -> tuple[Part, Decision | None, dict[str, pl.DataFrame]]:
    """With all the tables that the backtest adds to its evaluation."""
    tables = {SHAPES.name: backtest.stored.shapes(backtest.plan[-1])}
    if backtest.panel.covariates:
        tables[WORTH.name] = covariate_worth(backtest)
    if decision := policy.choose(backtest):
        tables |= {"choices": decision.choices, "series": decision.series, "candidates": decision.candidates}
        tables |= decision.tables
    return backtest.part, decision, {name: table for name, table in tables.items() if table is not None}


@dataclass
class _Decided:
    """The decisions of all variables and shards. The tables of a large panel wait on disk."""

    scratch: Scratch = field(default_factory=Scratch)
    parts: dict[str, list[pl.LazyFrame]] = field(default_factory=dict)  # by table
    tallies: dict[str, list[Mapping[str, Tally]]] = field(default_factory=dict)  # by variable
    validated: dict[str, list[pl.Series]] = field(default_factory=dict)
    warned: dict[str, list[str]] = field(default_factory=dict)

    def add(self, part: Part, decision: Decision | None, tables: Mapping[str, pl.DataFrame]) -> None:
        for name, table in tables.items():
            self.parts.setdefault(name, []).append(table.lazy() if part.shard == WHOLE else self.scratch.keep(table))
        if decision:
            self.tallies.setdefault(part.variable, []).append(decision.tallies)
            self.validated.setdefault(part.variable, []).append(decision.series["validated"])
            self.warned.setdefault(part.variable, []).extend(decision.warnings)

    def tables(self) -> dict[str, pl.LazyFrame]:
        tables = {name: pl.concat(parts, parallel=False) for name, parts in self.parts.items()}
        return tables | (
            {WORTH.name: pooled_worth(tables[WORTH.name].collect()).lazy()} if WORTH.name in tables else {}
        )

    def warnings(self) -> Iterator[str]:
        for variable, warned in self.warned.items():
            yield from warned
            validated = pl.concat(self.validated[variable])
            if count := len(validated) - int(validated.sum()):
                of = f"{count:,} of {len(validated):,} series"
                yield f"{of} have too little history for a backtest and are not validated."


def _unscored_methods(each: Planned, scores: pl.DataFrame) -> Iterator[str]:
    for entry in each.lineup.config.methods:
        if scores.height and entry.label not in scores["method"]:
            yield f"{entry.label} has no scores: it abstained on every case so far."


def _evaluate(each: Planned, slices: Slices, before: EvidenceState, evaluations: Evaluations) -> None:
    plan, lineup, config = each.plan, each.lineup, each.lineup.config
    settings, audit = config_fingerprint(config), passed_audit(evaluations, plan.evaluation)
    evidence = examine(slices, each.losses, each.identities, settings, before)
    decided = _Decided()
    for made in streamed(partial(_decision, lineup.policy), each.backtests("Choosing methods")):
        decided.add(*made)
    tables = {"evidence": evidence.table.lazy(), **decided.tables()}
    for name, table in tables.items():
        evaluations.write_table(plan.evaluation, name, table)

    summary: dict[str, Any] = dict(evidence.summary)
    warnings = [
        *(summary.pop("warnings") if lineup.policy.follows_evidence else ()),
        *decided.warnings(),
        *_unscored_methods(each, slices.scores),
        *idle_overrides(config.overrides, [lineup.panels.census["series"]]),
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
        data_fingerprint=plan.data,
        config_fingerprint=settings,
        code_fingerprints=each.fingerprints,
        audit=audit,
        scores={name: tuple(fold.scores for fold in folds) for name, folds in by_variable(each.folds).items()},
        tables=(*BOARDS, *tables),
        accuracy={name: accuracy(own) for name, own in decided.tallies.items()},
        summary=summary,
        warnings=tuple(dict.fromkeys(warnings)),
        caveats=tuple(
            dict.fromkeys(caveats(m for name in plan.variables for m in lineup.methods(name, plan.cutoff).values()))
        ),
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
