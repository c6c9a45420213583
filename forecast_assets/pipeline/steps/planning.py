"""Steps `totals`, `adjustments` and `orders`. They store what their tables need to follow the current forecasts."""

from functools import partial

import polars as pl

from forecast_assets.backtest.folds import Folds, whole_folds
from forecast_assets.backtest.workers import Workers
from forecast_assets.core.errors import MissingStepError
from forecast_assets.core.tables import distinct
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Figures, Ledgers, Run
from forecast_assets.pipeline.steps.fold_plan import by_variable, stored_folds
from forecast_assets.pipeline.steps.served import decided, keep_as_published
from forecast_assets.pipeline.tables.published import Published, adjusted_members, as_served, levels
from forecast_assets.pipeline.tables.results import evaluation_of, published_at
from forecast_assets.planning.adjustments import MEMBERS
from forecast_assets.planning.orders.stock import STOCK, read_stock, terms_of
from forecast_assets.planning.orders.tables import BASIS, ORDER_REPLAY, current_orders, replay_table, with_spread
from forecast_assets.planning.stored import keep, kept
from forecast_assets.planning.totals.own import own_forecasts
from forecast_assets.planning.totals.tables import BANDS, MOVES, TOTALS_ACCURACY, reconcile
from forecast_assets.planning.trials import Trial, trials


def _trials(published: Published, partition: Partition, served: pl.DataFrame, series: pl.Series) -> list[Trial]:
    if (evaluation := evaluation_of(published.product, partition)) is None:
        raise MissingStepError("fold_plan")
    variable = served["variable"][0]
    folds = whole_folds(Folds(published.store), by_variable(stored_folds(published.evaluations, evaluation))[variable])
    return trials(published.panels.whole.variables[variable], folds, served, series, partition.cutoff)


def make_totals(run: Run) -> Figures:
    config, store, ledgers = run.product.config, run.product.store, Ledgers(run.product)
    with Workers(config.compute, progress=run.progress) as workers:
        for partition, _ in decided(run):
            published, parts = published_at(run.product, partition), []
            for name, panel in published.panels.whole.variables.items():
                if config.semantics(name) == "sum" and (served := as_served(published).filter(variable=name)).height:
                    known = pl.concat([panel.truth.known_series(partition.cutoff), distinct(served, "series")])
                    found = published.once(levels).among(known)
                    tried = _trials(published, partition, served, found.series)
                    own = partial(own_forecasts, panel, tried, partition.cutoff, store, workers)
                    parts.append(reconcile(config, name, found, tried, own))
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
        if (members := adjusted_members(published_at(run.product, partition))).height:
            keep_as_published(ledgers, partition, MEMBERS.name, members)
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
            stock = read_stock(config, run.product.root, ids, keys, published.inputs.attributes()).rows
        series = pl.concat([forecasts["series"], stock["series"]]).unique().sort()
        terms, tried = terms_of(config.orders, stock, series), _trials(published, partition, forecasts, series)
        season, backorders = config.calendar.seasons[0], config.orders.backorders
        tables = {
            STOCK.name: stock,
            BASIS: with_spread(terms, tried, season),
            ORDER_REPLAY.name: replay_table(terms, tried, season, backorders=backorders),
        }
        keep(store, partition.cutoff, tables)
        order = current_orders(store, config, forecasts, save=True)["order"]
        yield partition, {"series to order": (order > 0).sum(), "units": order.sum()}
