"""Steps `served` and `live_ledger`. Their tables are part of the release's commit, and these steps hand them on."""

from collections.abc import Iterator

import polars as pl

from forecast_assets.core.errors import MissingStepError
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.fold_plan import stored_plan
from forecast_assets.pipeline.tables.published import is_planned
from forecast_assets.planning.stored import is_kept, keep
from forecast_assets.planning.totals.tables import MOVES
from forecast_assets.serving.ledger import Entry
from forecast_assets.serving.served import served_columns


def decided(run: Run) -> Iterator[tuple[Partition, Entry]]:
    """Partitions that had nothing to decide, or that the ledger had passed, are left out."""
    ledgers = Ledgers(run.product)
    for partition in run.partitions:
        ledger, plan = ledgers.of(partition), stored_plan(run.product, partition)
        if entry := ledger.decisions().get(partition.cutoff):
            yield partition, entry
        elif plan is None or (plan.evaluation and partition.cutoff > (ledger.head() or partition.start)):
            raise MissingStepError("release")


def keep_as_published(ledgers: Ledgers, partition: Partition, name: str, table: pl.DataFrame) -> None:
    """For what shaped a partition's published numbers. Once the ledger has passed it, a backfill leaves that alone."""
    store, ledger = ledgers.real.store, ledgers.of(partition)
    if ledger.replay or partition.cutoff == ledger.head() or not is_kept(store, partition.cutoff, name):
        keep(store, partition.cutoff, {name: table})


def hand_on(run: Run) -> Figures:
    """For a step whose table follows from the ledger and the truth alone."""
    return ((partition, {"ledger entry": entry.sequence}) for partition, entry in decided(run))


def hand_on_served(run: Run) -> Figures:
    config, ledgers = run.product.config, Ledgers(run.product)
    for partition, entry in decided(run):
        if is_planned(config) and not config.totals:
            keep_as_published(ledgers, partition, MOVES.name, MOVES.empty())
        status, band = served_columns(run.product.store, entry, ["status", "lo_80"])
        figures = {
            "forecasts": len(status),
            "degraded": (status == "degraded").sum(),
            "fallbacks": (status == "fallback").sum(),
            "with no band": band.null_count(),
        }
        yield partition, figures


def hand_on_verdicts(run: Run) -> Figures:
    for partition, entry in decided(run):
        if entry.verdicts is None:
            yield partition, {"verdicts": 0, "demotions": 0}
            continue
        verdicts = run.product.store.get("verdicts", entry.verdicts)
        figures = {
            "verdicts": verdicts.height,
            "demotions": (verdicts["verdict"] == "demoted").sum(),
            "worst served ÷ backtest": verdicts.select((pl.col("live_error") / pl.col("backtest_error")).max()).item(),
        }
        yield partition, figures
