"""Gathering what the live gate needs at a cutoff: what was served lately, and how the unserved methods did on it."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import polars as pl

from forecast_assets.backtest.folds import Folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.core.calendar import TICK
from forecast_assets.core.tables import CASE
from forecast_assets.methods.base import Array
from forecast_assets.pipeline.look import Look
from forecast_assets.scoring.fold_scores import promotion_loss
from forecast_assets.serving.figures import eligible_figures
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.live_gate import Hearing, group_keys, one_window_from, window_of
from forecast_assets.serving.served import predictions, served_by, together
from forecast_assets.serving.state import Demotion
from forecast_assets.serving.verification import with_truth


def _recently_served(look: Look, ledger: Ledger, latest: pl.DataFrame) -> pl.DataFrame:
    """The window's rows with their losses. It reaches further back, a partition at a time, while any group is short."""
    config, enough = look.config, look.config.live_gate.min_cases
    since = one_window_from(config, look.cutoff, -1)
    entries = [entry for entry in ledger.decisions().values() if entry.served_until is not None]
    older = [entry for entry in entries if entry.served_until and entry.served_until < since][-2 * enough :]

    def scored(tables: list[pl.DataFrame]) -> pl.DataFrame:
        served = together(tables).filter(pl.col("issue_time") <= look.cutoff, pl.col("valid_time") < look.cutoff)
        return with_truth(served, look.backtests.archive, look.cutoff)

    tables = [served_by(ledger.store, entry) for entry in entries if entry.served_until and entry.served_until >= since]
    predicted = [] if ledger.replay else list(predictions(ledger.store, older[0].served_until if older else since))
    rows = scored([*tables, latest, *predicted])
    while older and (rows.is_empty() or (rows.group_by(group_keys(config)).len()["len"] < enough).any()):
        rows = pl.concat([scored([served_by(ledger.store, older.pop())]), rows], how="diagonal")
    return window_of(rows, config, look.cutoff)


def _issued(look: Look, rows: pl.DataFrame) -> Iterator[tuple[Folds, FoldForecasts]]:
    variable, times = rows["variable"][0], rows["issue_time"].unique().sort()
    if look.config.kind != "demand":
        folds = look.folds[variable]
        yield from ((folds, each) for each in folds.issued_between(times[0] - TICK, times[-1]))
        return
    for time in times:
        folds = look.backtests.folds(variable, time, [cutoff for cutoff in look.basis.served if cutoff < time])
        yield from ((folds, each) for each in folds.issued_between(time - TICK, time))


def _shadow(look: Look, rows: pl.DataFrame, method: str) -> Array:
    losses, numbered = np.full(rows.height, np.nan), rows.select(*CASE, "truth").with_row_index("row")
    for folds, forecasts in _issued(look, rows):
        if method not in forecasts.points:
            continue
        found = forecasts.cases.with_row_index("case").join(numbered, on=list(CASE))
        case, loss = found["case"].to_numpy(), folds.archive.loss
        quantiles = folds.quantiles(forecasts, method)[case] if loss == "pinball" else None
        point, truth = forecasts.points[method][case], found["truth"].to_numpy()
        losses[found["row"].to_numpy()] = promotion_loss(loss, found, truth, point, quantiles, look.config.quantiles)
    return losses


def hearing_at(look: Look, ledger: Ledger, latest: pl.DataFrame, demotions: Sequence[Demotion]) -> Hearing:
    """`latest` holds what this partition served before its cutoff."""
    references = cache(partial(eligible_figures, look.evaluations, look.evaluation, look.config))
    window = _recently_served(look, ledger, latest)
    return Hearing(
        look.config, look.cutoff, window, references, look.fingerprints, partial(_shadow, look), list(demotions)
    )
