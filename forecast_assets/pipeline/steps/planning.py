"""Steps `totals`, `adjustments` and `orders`. They store what their tables need to follow the current forecasts."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial

import polars as pl

from forecast_assets.backtest.cache import ForecastCache
from forecast_assets.backtest.folds import Folds, whole_folds
from forecast_assets.backtest.records import FoldForecasts
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.errors import MissingStepError
from forecast_assets.core.tables import distinct
from forecast_assets.panel.panel import Panel
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.fold_plan import by_variable, stored_folds
from forecast_assets.pipeline.steps.served import decided, keep_as_published
from forecast_assets.pipeline.tables.published import Published, adjusted_members, as_served, levels
from forecast_assets.pipeline.tables.results import evaluation_of, published_at
from forecast_assets.planning.adjustments import members_name, servings
from forecast_assets.planning.orders.learnt import as_learnt
from forecast_assets.planning.orders.stock import STOCK, read_stock, terms_of
from forecast_assets.planning.orders.tables import BASIS, ORDER_REPLAY, current_orders, replay_table, with_spread
from forecast_assets.planning.stored import keep, kept
from forecast_assets.planning.totals.own import own_forecasts
from forecast_assets.planning.totals.tables import BANDS, MOVES, TOTALS_ACCURACY, Reconciled, reconcile
from forecast_assets.planning.trials import trials


def _folds(published: Published, partition: Partition, variable: str) -> list[FoldForecasts]:
    if (evaluation := evaluation_of(published.product, partition)) is None:
        raise MissingStepError("fold_plan")
    plan = by_variable(stored_folds(published.evaluations, evaluation))[variable]
    return whole_folds(map(Folds(published.store).get, plan))


def reconciliations(
    published: Published,
    panel: Panel,
    served: pl.DataFrame,
    cutoff: datetime,
    folds_of: Callable[[str], list[FoldForecasts]],
    workers: Workers,
    *,
    saves_fits: bool = True,
) -> Iterator[Reconciled]:
    """For each variable that is summed. `folds_of` gives its backtest."""
    config, new_cache = published.product.config, partial(ForecastCache, published.store, saves=saves_fits)
    for name, own in panel.variables.items():
        if config.semantics(name) == "sum" and (rows := served.filter(variable=name)).height:
            found = published.once(levels).among(pl.concat([own.truth.known_series(cutoff), distinct(rows, "series")]))
            tried = trials(own, folds_of(name), rows, found.series, cutoff)
            yield reconcile(config, name, found, tried, partial(own_forecasts, own, tried, cutoff, new_cache, workers))


def make_totals(run: Run) -> Figures:
    config, store, ledgers = run.product.config, run.product.store, Ledgers(run.product)
    with Workers(config.compute, progress=run.progress) as workers:
        for partition, _ in decided(run):
            published = published_at(run.product, partition)
            panel, served, folds = published.panels.whole, as_served(published), partial(_folds, published, partition)
            parts = list(reconciliations(published, panel, served, partition.cutoff, folds, workers))
            accuracy = TOTALS_ACCURACY.concat(each.accuracy for each in parts)
            tables = {
                BANDS.name: BANDS.concat(each.bands for each in parts),
                TOTALS_ACCURACY.name: accuracy,
            }
            keep_as_published(ledgers, partition, MOVES.name, MOVES.concat(each.moves for each in parts))
            keep(store, partition.cutoff, tables)
            ways = accuracy.filter("used")["way"].unique(maintain_order=True)
            yield partition, {"totals": tables[BANDS.name].n_unique(["level", "total"]), "reconciled": ", ".join(ways)}


def keep_members(run: Run) -> Figures:
    """Series can change their total later, and the track record needs to know which an adjustment reached."""
    ledgers = Ledgers(run.product)
    for partition, entry in decided(run):
        published = published_at(run.product, partition)
        if (members := adjusted_members(published)).height:
            keep_as_published(ledgers, partition, members_name(max(servings(published.ledger))), members)
        yield partition, {"ledger entry": entry.sequence}


def make_orders(run: Run) -> Figures:
    """The stock table is today's, so only the newest partition gets orders."""
    config, store, head = run.product.config, run.product.store, Ledgers(run.product).real.head()
    for partition, _ in decided(run):
        published = published_at(run.product, partition)
        if config.orders is None or partition.cutoff != head or (forecasts := published.table("forecasts")).is_empty():
            continue
        stock = kept(store, head, STOCK.name) if run.following else None
        if stock is None:
            ids, keys = published.manifest.id_columns, published.panels.census
            attributes, renamed = published.inputs.attributes(), published.manifest.memory.mapped
            stock = read_stock(config, run.product.root, ids, keys, attributes, renamed).rows
        series = pl.concat([forecasts["series"], stock["series"]]).unique().sort()
        variable, terms = forecasts["variable"][0], terms_of(config.orders, stock, series)
        panel, folds = published.panels.whole.variables[variable], _folds(published, partition, variable)
        tried = trials(panel, folds, forecasts, series, partition.cutoff)
        noises, ordinary = as_learnt(panel, tried, series)
        tables = {
            STOCK.name: stock,
            BASIS: with_spread(terms, ordinary, noises),
            ORDER_REPLAY.name: replay_table(terms, tried, noises, backorders=config.orders.backorders),
        }
        keep(store, partition.cutoff, tables)
        order = current_orders(store, config, forecasts, save=True)["order"]
        yield partition, {"series to order": (order > 0).sum(), "units": order.sum()}
