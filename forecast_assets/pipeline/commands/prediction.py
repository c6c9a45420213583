"""Forecasting from current data under the approved release. It never elects, demotes or approves."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from forecast_assets.backtest.backtest import Backtest
from forecast_assets.backtest.designs import DESIGNS
from forecast_assets.backtest.designs.base import Fitter
from forecast_assets.backtest.folds import only_points, whole_folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.calendar import TICK
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.errors import ConfigError, ForecastAssetsError, InputError
from forecast_assets.core.tables import CASE
from forecast_assets.panel.holds import hold_of
from forecast_assets.pipeline.commands.what_if import with_plan
from forecast_assets.pipeline.ingestion.ingest import Ingested, ingest, last_good, preview
from forecast_assets.pipeline.lineup import Lineup
from forecast_assets.pipeline.partitions import Partition, last_complete
from forecast_assets.pipeline.steps.planning import reconciliations
from forecast_assets.pipeline.tables.published import Published, with_adjustments
from forecast_assets.planning.totals.tables import MOVES, moved_by, reconciled
from forecast_assets.serving.history import record_prediction
from forecast_assets.serving.integrity import require_whole
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.served import InForce, serve, together
from forecast_assets.store.project import Product


@dataclass(frozen=True)
class Prediction:
    forecasts: pl.DataFrame  # SERVED, and ADJUSTED once it is handed out
    release_id: str | None  # None if the release could be followed nowhere
    reasons: tuple[str, ...]  # why any of it is degraded
    stale: tuple[str, ...]
    held: str | None = None  # why the files were not taken in, if the last good data was used instead
    notes: tuple[str, ...] = ()  # on a what-if
    folds: tuple[FoldForecasts, ...] = ()  # of its backtest, if there are totals that no run has reconciled yet

    @property
    def status(self) -> str:
        return "degraded" if self.reasons else "ok"


def _latest_time(config: ProductConfig, ingested: Ingested) -> datetime:
    """A cutoff that sees all the data. For demand it is a partition's, so that stored forecasts serve again."""
    complete = last_complete(config, ingested.manifest).cutoff
    known = max(each.truth.select(pl.max("known_at")).item() for each in ingested.panels.each(complete, "Reading"))
    if not DESIGNS[config.kind].issues_at_cutoffs:
        return max(filter(None, (known, ingested.panels.any.sources.select(pl.max("issue_time")).item()))) + TICK
    return max(complete, known)


def stale_inputs(config: ProductConfig, ingested: Ingested, now: datetime) -> list[str]:
    """Truth that is more than a partition overdue, and sources that have missed a partition's worth of issues."""
    allowed, stale = config.partitions.length + config.calendar.length, []
    if now - ingested.manifest.through > allowed + max(config.known_after(name) for name in ingested.panels.variables):
        stale.append(
            f"observations: the last complete period ended {config.calendar.date_at(ingested.manifest.through)}"
        )
    latest = ingested.panels.any.sources.group_by("source").agg(pl.col("issue_time").max()).sort("source")
    return stale + [
        f"{name}: last issued {config.calendar.date_at(time)}"
        for name, time in latest.iter_rows()
        if now - time > allowed
    ]


def _newest(backtest: Backtest, fitter: Fitter) -> list[FoldForecasts]:
    """The issues that can hold the latest forecast of a period that is not over."""
    last = backtest.forecasts(backtest.plan[-1])
    if backtest.design.issues_at_cutoffs:
        return [last]
    if now := backtest.design.forecast_now(last.fold, fitter):
        return [now]
    issue, lead = last.cases.select(pl.col("issue_time", "lead").max()).row(0)
    return backtest.issued_between(issue - (lead + 1) * backtest.config.calendar.length, issue)


def _usable(product: Product) -> Ingested:
    try:
        return ingest(product)
    except InputError as error:
        if (hold := hold_of(product)) is None or isinstance(error, ConfigError):
            raise
        return last_good(product, hold)


def _forecast(
    product: Product, ingested: Ingested, *, progress: bool, saves_fits: bool = True, keeps_folds: bool = True
) -> Prediction:
    config, ledger, now = product.config, Ledger(product.store), datetime.now(UTC)
    cutoff = _latest_time(config, ingested)
    release = InForce.of(product.store, ledger.release_id(), ledger.state())
    served_before = [each for each in ledger.decisions() if each < cutoff]
    # Folds end on partitions' cutoffs, so what is fitted here is what the next run would fit.
    until = Partition.at(config, cutoff - TICK).cutoff
    lineup, tables = Lineup(product, ingested.panels, until, saves_fits=saves_fits), []
    is_unreconciled, folds = keeps_folds and config.totals and cutoff not in ledger.decisions(), list[FoldForecasts]()
    fingerprints = lineup.fingerprints(lineup.variables(cutoff), cutoff)
    with Workers(config.compute, progress=progress) as workers:
        for part in lineup.parts(cutoff, "Forecasting"):
            backtest = lineup.as_served(lineup.forecast_at(part, cutoff, served_before, workers, now), release)
            newest = _newest(backtest, lineup.fitter(backtest, workers))
            tables += [serve(backtest, each, release, fingerprints, now) for each in newest]
            folds += [only_points(backtest.forecasts(fold)) for fold in backtest.plan if is_unreconciled]
    forecasts = DESIGNS[config.kind].current(together(tables), config)
    if forecasts.is_empty():
        raise ForecastAssetsError(f"{config.name}: the data holds nothing to forecast from.")
    reasons = tuple(forecasts.filter(status="degraded")["note"].unique().sort())
    followed = release.release_id if forecasts["release_id"].is_not_null().any() else None
    held = ingested.hold.reason if ingested.hold else None
    return Prediction(
        forecasts, followed, reasons, tuple(stale_inputs(config, ingested, now)), held, folds=tuple(folds)
    )


def _moves(product: Product, ingested: Ingested, prediction: Prediction, *, saves_fits: bool = True) -> pl.DataFrame:
    """What the next run's reconciling would add."""
    if not prediction.folds:
        return MOVES.empty()

    def folds_of(variable: str) -> list[FoldForecasts]:
        return whole_folds(each for each in prediction.folds if each.series["variable"][0] == variable)

    published, panel, rows = Published(product), ingested.panels.whole, prediction.forecasts
    with Workers(product.config.compute) as workers:
        found = reconciliations(published, panel, rows, rows["issue_time"][0], folds_of, workers, saves_fits=saves_fits)
        return MOVES.concat(each.moves for each in found)


def _adjusted(product: Product, prediction: Prediction, moves: pl.DataFrame) -> Prediction:
    rows = moved_by(moves, product.config, reconciled(product.store, product.config, prediction.forecasts))
    return replace(prediction, forecasts=with_adjustments(Published(product), rows))


def predict(product: Product, *, progress: bool = False) -> Prediction:
    prediction = _forecast(product, ingested := _usable(product), progress=progress)
    record_prediction(Ledger(product.store), prediction.forecasts)
    return _adjusted(product, prediction, _moves(product, ingested, prediction))


def what_if(product: Product, plan: Path, *, progress: bool = False) -> Prediction:
    """Under another plan, with each forecast's `change` from that under the current one. It stores nothing."""
    require_whole(product.store)
    ingested = preview(product)
    panels, notes = with_plan(product, ingested, plan, _latest_time(product.config, ingested))
    current = _forecast(product, ingested, progress=progress, saves_fits=False)
    changed = _forecast(
        product, replace(ingested, panels=panels), progress=progress, saves_fits=False, keeps_folds=False
    )
    moves = _moves(product, ingested, current, saves_fits=False)
    current, changed = (_adjusted(product, each, moves) for each in (current, changed))
    before = changed.forecasts.join(current.forecasts, on=list(CASE), how="left", maintain_order="left")[
        "forecast_right"
    ]
    rows = changed.forecasts.with_columns(change=pl.col("forecast") - before.fill_null(0))
    total, change = rows.select(pl.sum("forecast", "change")).row(0)
    share = f" ({change / (total - change):+.1%})" if total - change > 0 else ""
    said = (
        f"Under this plan the forecasts add up to {total:,.1f}, a change of {change:+,.1f}{share}. Nothing was stored."
    )
    return replace(changed, forecasts=rows, notes=(*notes, said))
