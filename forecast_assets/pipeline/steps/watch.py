"""Gathering what the live gate needs at a cutoff: what was served lately, and how the unserved methods did on it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.records import FoldForecasts, Part
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK
from forecast_assets.core.shards import by_shard
from forecast_assets.core.tables import CASE
from forecast_assets.methods.base import Array
from forecast_assets.pipeline.steps.fold_plan import Planned
from forecast_assets.policies.demotions import Demotion
from forecast_assets.scoring.fold_scores import promotion_loss
from forecast_assets.serving.evaluations import Evaluation, Evaluations
from forecast_assets.serving.figures import eligible_figures
from forecast_assets.serving.history import predictions
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.live_gate import Hearing, is_short, one_window_from, window_of
from forecast_assets.serving.served import of_series, served_by, together
from forecast_assets.serving.verification import with_truth
from forecast_assets.stats.breakdown import FEWEST_ROUNDS


def _recently_served(each: Planned, ledger: Ledger, latest: pl.DataFrame) -> pl.DataFrame:
    """The window's rows with their losses. It reaches further back, a partition at a time, while any group is short."""
    config, enough = each.lineup.config, max(each.lineup.config.live_gate.min_cases, FEWEST_ROUNDS)
    since = one_window_from(config, each.plan.cutoff, -1)
    is_pooled = "series" not in each.lineup.policy.watched_groups(config)
    watched = each.lineup.panels.watched(each.plan.cutoff) if is_pooled else None
    entries = [entry for entry in ledger.decisions().values() if entry.served_until is not None]
    older = [entry for entry in entries if entry.served_until and entry.served_until < since][-2 * enough :]

    def scored(tables: list[pl.DataFrame]) -> pl.DataFrame:
        served = together(tables).filter(
            pl.col("issue_time") <= each.plan.cutoff, pl.col("valid_time") < each.plan.cutoff, of_series(watched)
        )
        return with_truth(served, each.lineup.panels, each.plan.cutoff)

    tables = [
        served_by(ledger.store, entry, watched)
        for entry in entries
        if entry.served_until and entry.served_until >= since
    ]
    predicted = () if ledger.replay else predictions(ledger.store, older[0].served_until if older else since)
    rows = scored([*tables, latest, *(table.filter(of_series(watched)) for table in predicted)])
    while older and is_short(rows, config):
        rows = pl.concat([scored([served_by(ledger.store, older.pop(), watched)]), rows], how="diagonal")
    return window_of(rows, config, each.plan.cutoff)


def _issued(each: Planned, ledger: Ledger, rows: pl.DataFrame) -> Iterator[tuple[Backtest, FoldForecasts]]:
    for shard, own in by_shard(rows.select(*CASE), each.shards):
        times, backtest = own["issue_time"].unique().sort(), each.backtest(Part(own["variable"][0], shard))
        yield from ((backtest, forecasts) for forecasts in backtest.issued_between(times[0] - TICK, times[-1]))
        if backtest.design.issues_at_cutoffs:  # older ones have left the plan, but their fits are mostly stored
            for time in sorted(set(times) - {fold.origin for fold in backtest.plan if fold.issued}):
                served = [cutoff for cutoff in ledger.decisions() if cutoff < time]
                earlier = each.lineup.forecast_at(backtest.part, time, served, Workers())
                yield earlier, earlier.forecasts(earlier.plan[-1])


def _shadow(each: Planned, ledger: Ledger, rows: pl.DataFrame, method: str) -> Array:
    losses, numbered = np.full(rows.height, np.nan), rows.select(*CASE, "truth").with_row_index("row")
    for backtest, forecasts in _issued(each, ledger, rows):
        if method not in forecasts.points:
            continue
        found = forecasts.cases.with_row_index("case").join(numbered, on=list(CASE))
        case, loss = found["case"].to_numpy(), backtest.panel.loss
        quantiles = backtest.quantiles(forecasts, method)[case] if loss == "pinball" else None
        point, truth = forecasts.points[method][case], found["truth"].to_numpy()
        losses[found["row"].to_numpy()] = promotion_loss(
            loss, found, truth, point, quantiles, each.lineup.config.quantiles
        )
    return losses


def hearing_at(
    each: Planned, evaluation: Evaluation, ledger: Ledger, latest: pl.DataFrame, demotions: Sequence[Demotion]
) -> Hearing:
    """`latest` holds what this partition served before its cutoff."""
    config, window = each.lineup.config, _recently_served(each, ledger, latest)
    references = cache(partial(eligible_figures, Evaluations(ledger.store), evaluation, config))
    shadow = partial(_shadow, each, ledger)
    return Hearing(config, evaluation.cutoff, window, references, each.fingerprints, shadow, list(demotions))
