"""The steps of a run, in order. Python, the command line and Dagster all call these, and each is one asset.

A step reads stored tables and stores its own. It starts no other: if what it needs is not stored, it names that step.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from forecast_assets.core.config import ProductConfig
from forecast_assets.core.tables import PANEL, SCORES, SOURCES, Table
from forecast_assets.intake.covariates.rows import COVARIATES
from forecast_assets.panel.arrivals import STORED_TRUTH
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Run
from forecast_assets.pipeline.steps import (
    covariates,
    evaluation,
    fold_plan,
    forecasts,
    inputs,
    planning,
    release,
    served,
)
from forecast_assets.pipeline.tables import results
from forecast_assets.pipeline.tables.published import TABLES, Published, is_planned
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Product


@dataclass(frozen=True)
class Step:
    name: str
    after: tuple[str, ...]
    description: str
    work: Callable[[Run], Figures]
    table: Table
    result: Callable[[Product, Partition], pl.DataFrame | pl.LazyFrame]  # a partition's table, or a shard of it
    current: bool = False  # whether users' own assets can read it, and its newest is kept in the store's `current/`
    in_order: bool = False  # whether a partition depends on the one before it
    applies: Callable[[ProductConfig], bool] = lambda config: True
    amends: str | None = None  # an earlier step whose current table it changes

    def __call__(self, run: Run) -> dict[Partition, Mapping[str, Any]]:
        """Do the step. Gives figures for the partitions in which it had something to do."""
        figures = dict(self.work(run))
        for step in (self, *(each for each in STEPS if each.name == self.amends)):
            if step.current:
                step.refresh(run.product, max(figures, default=None))
        return figures

    def refresh(self, product: Product, done: Partition | None = None) -> None:
        """Write the current table. A backfill of the past does not replace it."""
        if done and _is_newest(product, done):
            table = self.result(product, done).lazy().collect()
        else:
            table = Published(product).table(self.table.name)
        product.store.put(current_key(self.name), table)

    def just_made(self, product: Product, done: Partition) -> pl.DataFrame | pl.LazyFrame:
        """The result of the last partition in which it has just had something to do."""
        is_kept = self.current and _is_newest(product, done)
        return product.store.scan(current_key(self.name)) if is_kept else self.result(product, done)


def _is_newest(product: Product, partition: Partition) -> bool:
    return (Ledger(product.store).head() or partition.cutoff) <= partition.cutoff


def current_key(step: str) -> str:
    return f"current/{step}.parquet"


STEPS = (
    Step(
        "truth",
        (),
        "Observations as they were read, each with the time at which it became known. Revisions are appended.",
        inputs.read_truth,
        STORED_TRUTH,
        inputs.truth_rows,
    ),
    Step(
        "sources",
        (),
        "Other people's forecasts, as issued.",
        inputs.read_sources,
        SOURCES,
        inputs.source_rows,
        applies=lambda config: bool(config.forecasts),
    ),
    Step(
        "covariates",
        (),
        "Prices, promotions and the like, as planned at each time and as they turned out. A changed plan is appended.",
        covariates.read_covariates,
        COVARIATES,
        covariates.covariate_rows,
        applies=lambda config: bool(config.covariates.roles),
    ),
    Step(
        "panel",
        ("truth", "sources", "covariates"),
        "Every series and period as known at the cutoff, after quality control.",
        inputs.make_panel,
        PANEL,
        inputs.panel_rows,
    ),
    Step(
        "fold_plan",
        ("panel",),
        "Whether the partition can be decided, and the origins of its backtest.",
        fold_plan.plan_folds,
        fold_plan.FOLD_PLAN,
        results.of_evaluation(fold_plan.FOLD_PLAN),
    ),
    Step(
        "forecasts",
        ("fold_plan",),
        "Every method's forecasts at every origin, audited for leakage. Stored ones are not fitted again.",
        forecasts.forecast,
        forecasts.FOLD_FORECASTS,
        results.fold_forecasts,
    ),
    Step(
        "scores",
        ("forecasts",),
        "Errors against the truth known at the cutoff, summed per slice and round.",
        evaluation.score,
        SCORES,
        results.scores,
    ),
    Step(
        "leaderboard",
        ("scores",),
        "Each method's scores by variable and lead bucket. The top of it is not always served: see `evidence`.",
        evaluation.rank,
        TABLES["leaderboard"][0],
        results.of_evaluation(TABLES["leaderboard"][0]),
        current=True,
    ),
    Step(
        "evidence",
        ("scores",),
        "What the tests say of each method, and what the policy makes of each series.",
        evaluation.weigh_evidence,
        TABLES["evidence"][0],
        results.of_evaluation(TABLES["evidence"][0]),
        current=True,
        in_order=True,
    ),
    Step(
        "release",
        ("leaderboard", "evidence"),
        "The method that serves each slice, after the policy and the live gate. A change is a new, approved release.",
        release.release,
        TABLES["release"][0],
        results.of_ledger("release"),
        current=True,
        in_order=True,
    ),
    Step(
        "served",
        ("release",),
        "The newest forecast of each period ahead, under the release and the adjustments in force.",
        served.hand_on_served,
        TABLES["forecasts"][0],
        results.of_ledger("forecasts"),
        current=True,
    ),
    Step(
        "live_ledger",
        ("served",),
        "The live gate's verdicts: served error against backtest error, demotions and re-hearings.",
        served.hand_on_verdicts,
        TABLES["live_ledger"][0],
        results.of_ledger("live_ledger"),
        current=True,
    ),
    Step(
        "totals",
        ("served",),
        "Each level's totals, with which the series are reconciled where the backtest shows that to be better.",
        planning.make_totals,
        TABLES["totals"][0],
        results.of_ledger("totals"),
        current=True,
        applies=lambda config: bool(config.totals),
        amends="served",
    ),
    Step(
        "adjustments",
        ("served", "totals"),
        "The numbers that people have set or moved, each with its reason and, once the truth is in, its value added.",
        planning.keep_members,
        TABLES["adjustments"][0],
        results.of_ledger("adjustments"),
        current=True,
        applies=is_planned,
    ),
    Step(
        "track_record",
        ("served", "adjustments"),
        "What was served for each series, period and lag, before and after adjustments, and what happened.",
        served.hand_on,
        TABLES["track_record"][0],
        results.of_ledger("track_record"),
        current=True,
        applies=is_planned,
    ),
    Step(
        "orders",
        ("adjustments",),
        "How much of each series to order now, from its forecasts, the errors of their sums and the stock.",
        planning.make_orders,
        TABLES["orders"][0],
        results.of_ledger("orders"),
        current=True,
        applies=lambda config: config.orders is not None,
    ),
)


def run_steps(run: Run) -> None:
    """Everything up to the served forecasts, without Dagster."""
    for step in STEPS:
        if step.applies(run.product.config):
            step(run)
