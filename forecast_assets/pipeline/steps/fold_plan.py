"""Step `fold_plan`: whether a partition can be decided, which decision it follows, and its folds.

A partition's plan is the same whether the partitions before it were committed by earlier runs or are part of this one.
That is why a range run equals its partitions run one by one.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property

import polars as pl
from pydantic import BaseModel

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.designs.base import Outcome, OutcomeName
from forecast_assets.backtest.records import Fold, Part
from forecast_assets.core.calendar import INSTANT
from forecast_assets.core.config.variables import Loss
from forecast_assets.core.errors import ForecastAssetsError, MissingStepError
from forecast_assets.core.shards import WHOLE, Shard, in_turn
from forecast_assets.core.tables import KEY, Table
from forecast_assets.panel.holds import hold_of
from forecast_assets.panel.inputs import Manifest
from forecast_assets.panel.stored_panel import panel_label
from forecast_assets.pipeline.lineup import Lineup
from forecast_assets.pipeline.partitions import Partition, overdue
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.inputs import has_current_panel, manifest_of, stored_panels
from forecast_assets.serving.evaluations import Evaluations
from forecast_assets.serving.ledger import Entry, Ledger
from forecast_assets.store.project import Product

FOLD_PLAN = Table(
    "fold_plan",
    "The origins at which methods are fitted, oldest first.",
    {
        "variable": KEY["variable"],
        "shard": (pl.Int32, "The shard of the series, from 0."),
        "shards": (pl.Int32, "How many there are."),
        "origin": (INSTANT, "Methods learn from the truth known by this time."),
        "until": (INSTANT, "The fold's cases are issued up to this time."),
        "horizon": (pl.Int32, "Demand: the periods forecast."),
        "served": (pl.Boolean, "Demand: whether its models get the full search of a served forecast."),
        "fitted": (pl.Boolean, "False during the warm-up."),
        "layer": (pl.String, "Its part in the policy's decision."),
        "end": (pl.Int64, "Demand: the number of the first period forecast."),
        "issued": (pl.Boolean, "False for an origin that is only backtested."),
        "forecasts": (pl.String, "The name of its table in the store's `folds/`."),
        "scores": (pl.String, "The name of its table in `scores/`."),
    },
)


class FoldPlan(BaseModel):
    """What the later steps take of a partition. Its folds are a table of its evaluation."""

    cutoff: datetime
    outcome: OutcomeName
    reason: str = ""
    evaluation: str = ""
    previous: str | None = None  # the evaluation behind the decision that it follows
    variables: tuple[str, ...] = ()
    data: str = ""  # the fingerprint of what was known by the cutoff
    panel: str | None = None  # the label of the panel that it was taken from
    audited: bool = False  # whether every method has passed the full leakage audit before


def _key(partition: Partition) -> str:
    return f"plans/{partition.key}.json"


def stored_plan(product: Product, partition: Partition) -> FoldPlan | None:
    store = product.store
    return store.record(_key(partition), FoldPlan) if store.exists(_key(partition)) else None


def followed(ledger: Ledger, by: datetime) -> Entry | None:
    """The last decision up to a time. Only old states are pruned, and a partition that old decides nothing."""
    entry = next((entry for cutoff, entry in reversed(ledger.decisions().items()) if cutoff <= by), None)
    return entry if entry and ledger.store.exists(ledger.state_key(entry)) else None


def _blocked(product: Product, manifest: Manifest, head: datetime | None, cutoff: datetime) -> Outcome | None:
    """The head waits for nothing: if its last rows have been withdrawn, it is issued again without them."""
    if (hold := hold_of(product)) and cutoff >= (head or cutoff):
        return Outcome("held", hold.describe(product.name))
    return None if cutoff == head else overdue(product.config, manifest, cutoff)


def plan_folds(run: Run) -> Figures:
    product, first = run.product, run.partitions[0]
    label, lineup = panel_label(product.store), open_lineup(run)
    manifest, ledgers, evaluations = manifest_of(product), Ledgers(product), Evaluations(product.store)
    if not has_current_panel(product, manifest):
        raise MissingStepError("panel")
    plans: list[FoldPlan] = []
    for partition in run.partitions:
        cutoff, folds = partition.cutoff, FOLD_PLAN.empty()
        outcome = _blocked(product, manifest, ledgers.real.head(), cutoff) or lineup.outcome(cutoff)
        plan = FoldPlan(cutoff=cutoff, outcome=outcome.name, reason=outcome.reason)
        if outcome.name == "evaluated":
            # A replay is made again from this run's first partition on. The real ledger only grows past its head.
            ledger = ledgers.of(partition)
            settled = first.start if ledger.replay else ledger.head() or first.start
            coming = [each for each in plans if each.evaluation and each.cutoff > settled]
            served = [each for each in ledger.decisions() if each <= min(settled, partition.start)]
            plan.previous, audited = _basis(lineup, ledger, min(settled, partition.start), coming)
            plan.variables = tuple(lineup.variables(cutoff))
            plan.audited = audited.issuperset(lineup.fingerprints(plan.variables, cutoff).values())
            before = [*served, *(each.cutoff for each in coming)]
            parts = lineup.plans(cutoff, before)
            plan.data, plan.panel = lineup.data_fingerprint(cutoff, parts), label
            plan.evaluation = lineup.evaluation_id(plan.variables, partition, plan.previous, plan.data)
            folds = FOLD_PLAN.of(
                {"variable": name, "shard": shard.number, "shards": shard.count, **asdict(fold)}
                for (name, shard), own in parts.items()
                for fold in own
            )
            evaluations.write_table(plan.evaluation, FOLD_PLAN.name, folds)
        product.store.put_record(_key(partition), plan)
        plans.append(plan)
        yield partition, {"folds": folds.height}
    if all(plan.outcome == "failed" for plan in plans):
        raise ForecastAssetsError(f"{product.name} {run.partitions[-1].key}: {plans[-1].reason}")


def _basis(lineup: Lineup, ledger: Ledger, by: datetime, coming: list[FoldPlan]) -> tuple[str | None, set[str]]:
    """The evaluation that a partition follows, and the methods that are audited by then."""
    if coming:
        return coming[-1].evaluation, set(lineup.fingerprints(coming[-1].variables, coming[-1].cutoff).values())
    entry = followed(ledger, by)
    return (entry.evaluation, set(ledger.state(entry).audited)) if entry else (None, set())


def stored_folds(evaluations: Evaluations, evaluation: str) -> dict[Part, list[Fold]]:
    if not evaluations.has_table(evaluation, FOLD_PLAN.name):
        raise MissingStepError("fold_plan")
    folds: dict[Part, list[Fold]] = {}
    for row in evaluations.table(evaluation, FOLD_PLAN.name).iter_rows(named=True):
        folds.setdefault(Part(row.pop("variable"), Shard(row.pop("shard"), row.pop("shards"))), []).append(Fold(**row))
    return folds


def by_variable(folds: Mapping[Part, Sequence[Fold]]) -> dict[str, list[Fold]]:
    """Each variable's folds of all shards."""
    found: dict[str, list[Fold]] = {}
    for part, own in folds.items():
        found.setdefault(part.variable, []).extend(own)
    return found


@dataclass(frozen=True)
class Planned:
    """A partition that has something to evaluate, as its stored plan describes it."""

    partition: Partition
    plan: FoldPlan
    lineup: Lineup
    folds: dict[Part, list[Fold]]
    _open: dict[Part, Backtest] = field(default_factory=dict)

    def backtest(self, part: Part) -> Backtest:
        """Those of one shard stay open."""
        if part not in self._open:
            if any(each.shard != part.shard for each in self._open):
                self._open.clear()
            self._open[part] = self.lineup.backtest(part, self.plan.cutoff, self.folds.get(part, []))
        return self._open[part]

    def backtests(self, doing: str, wanted: Callable[[Fold], bool] = lambda fold: True) -> Iterator[Backtest]:
        """Those that have a fold which is wanted, shard after shard."""
        parts = [part for part, plan in self.folds.items() if any(map(wanted, plan))]
        for shard in in_turn(sorted({part.shard for part in parts}), doing):
            yield from (self.backtest(part) for part in parts if part.shard == shard)

    @property
    def shards(self) -> list[Shard]:
        return WHOLE.parts(max((part.shard.count for part in self.folds), default=1))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        return self.lineup.fingerprints(self.plan.variables, self.plan.cutoff)

    @property
    def losses(self) -> dict[str, Loss]:
        return {name: self.lineup.designs[name].panel.loss for name in self.plan.variables}

    @property
    def identities(self) -> dict[str, str]:
        """By method name, over the variables that use the name."""
        found: dict[str, set[str]] = {}
        for variable in self.plan.variables:
            for name, identity in self.lineup.identities(variable, self.plan.cutoff).items():
                found.setdefault(name, set()).add(identity)
        return {name: "+".join(sorted(each)) for name, each in found.items()}


def open_lineup(run: Run) -> Lineup:
    return Lineup(run.product, stored_panels(run.product), run.partitions[-1].cutoff)


def planned(lineup: Lineup, partitions: Sequence[Partition]) -> Iterator[Planned]:
    """One at a time, so a long range needs the memory of one. A plan for other data or methods is refused."""
    evaluations = Evaluations(store := lineup.product.store)
    for partition in partitions:
        if (plan := stored_plan(lineup.product, partition)) is None:
            raise MissingStepError("fold_plan")
        if not plan.evaluation:
            continue
        data = plan.data if plan.panel == panel_label(store) else lineup.data_fingerprint(plan.cutoff)
        known = lineup.designs.keys() >= set(plan.variables)
        if not known or plan.evaluation != lineup.evaluation_id(plan.variables, partition, plan.previous, data):
            raise MissingStepError("fold_plan")
        yield Planned(partition, plan, lineup, stored_folds(evaluations, plan.evaluation))
