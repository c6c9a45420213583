"""The tables of orders: what they are made from, the orders themselves, and the replay that judges the rule."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config import ProductConfig
from forecast_assets.core.identity import fingerprint, frame_fingerprint, hash_order, row_hashes
from forecast_assets.core.tables import KEY, Table
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.planning.orders.noise import Noise
from forecast_assets.planning.orders.replay import (
    AVERAGED_PERIODS,
    Reached,
    by_cover,
    by_forecast,
    recent_average,
    replay,
)
from forecast_assets.planning.orders.rule import Terms, advise
from forecast_assets.planning.orders.spread import Spread, spread_at, through
from forecast_assets.planning.orders.stock import STOCK, receipts_of
from forecast_assets.planning.stored import keep, kept
from forecast_assets.planning.trials import Trial, as_grid
from forecast_assets.store.store import Store

ORDERS = Table(
    "orders",
    "What to order now. The cycle is the review period that follows the lead time.",
    {
        "series": KEY["series"],
        "order": (pl.Int64, "The units to order. With no stock table, it is the level to order up to."),
        "stock": (pl.Float64, "On the shelf; null with no stock table."),
        "on_order": (pl.Float64, "Due by the cycle's last period."),
        "demand_until_cycle": (pl.Float64, "The demand that is expected in the lead time."),
        "demand_in_cycle": (pl.Float64, "The demand that is expected in the cycle."),
        "safety_stock": (pl.Float64, "What the cycle will have to sell, with the order, less its expected demand."),
        "stockout_chance": (pl.Float64, "The chance of running out in the cycle, with the order."),
        "order_up_to": (pl.Int64, "The stock on hand and on order that the cycle calls for, before packs."),
        "lead_time": (pl.Int64, "The periods until the order is on the shelf."),
        "review": (pl.Int64, "The periods until the next order."),
        "note": (pl.String, "What the order assumes."),
    },
)
ORDER_REPLAY = Table(
    "order_replay",
    "What the order rule would have reached in the backtest, beside ordering up to so many periods of average demand.",
    {
        "rule": (pl.String, "forecast, or cover."),
        "cover": (pl.Float64, f"Periods of the last {AVERAGED_PERIODS}' average, beyond the lead time and the review."),
        "series": (pl.Int64, "The series replayed. A large panel is sampled."),
        "cycles": (pl.Int64, "The cycles that count."),
        "service_level": (pl.Float64, "The share of them in which stock did not run out."),
        "fill_rate": (pl.Float64, "The share of demand that was served from the shelf."),
        "stock": (pl.Float64, "The units on the shelf at the end of an average period."),
        "cost": (pl.Float64, "Of holding and shortage, where every series has those costs."),
    },
)
BASIS = "order_basis"
_DRAWS, _FEWEST_PATHS, _MOST_PATHS = 40_000_000, 500, 4000
_REPLAYED_ORDERS, _REPLAY_PATHS = 6000, 300
_COVERS = (-0.25, 0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4)  # times the lead time and the review


def _terms(rows: pl.DataFrame) -> Terms:
    seed = (row_hashes(rows.select("series")) >> np.uint64(1)).astype(np.int64)
    return Terms(**{each.name: rows[each.name].to_numpy() for each in fields(Terms) if each.name != "seed"}, seed=seed)


def _some(trial: Trial, rows: Counts) -> Trial:
    return Trial(trial.fold, trial.history[rows], trial.point[rows], trial.truth[rows], trial.if_back[rows])


def with_spread(rows: pl.DataFrame, trials: Sequence[Trial], noises: Sequence[Noise]) -> pl.DataFrame:
    """Each series' terms, and beside them the spread of its demand."""
    terms = _terms(rows)
    return rows.with_columns(**asdict(spread_at(trials, noises, terms.periods, terms.chance)))


def orders_table(
    basis: pl.DataFrame, stock: pl.DataFrame | None, forecasts: pl.DataFrame, calendar: Calendar, *, backorders: bool
) -> pl.DataFrame:
    """`basis` is what `with_spread` gave."""
    terms, horizon = _terms(basis), int(forecasts["lead"].to_numpy().max())
    point, longest = as_grid(forecasts, "forecast", basis["series"], horizon), int(terms.periods.max())
    receipts, shelf = np.zeros((basis.height, longest + 1)), np.zeros(basis.height)
    if stock is not None:
        first = calendar.index_at(forecasts.select(pl.min("valid_time")).item())
        lines = receipts_of(stock, calendar, first).join(basis.select("series").with_row_index(), on="series")
        row, quantity, due = (lines[name].to_numpy() for name in ("index", "quantity", "period"))
        np.add.at(receipts, (row, due.clip(0, longest)), quantity)
        np.add.at(shelf, row[due < 0], quantity[due < 0])
    inside = np.arange(longest + 1) < terms.periods[:, None]
    position, later = (receipts * inside).sum(axis=1), (receipts * ~inside).sum(axis=1)
    spread = Spread(*(basis[each.name].to_numpy() for each in fields(Spread)))
    paths = int(np.clip(_DRAWS // terms.periods.sum(), _FEWEST_PATHS, _MOST_PATHS))
    advice = advise(point, spread, terms, receipts, paths, backorders=backorders or stock is None)
    expected = np.nan_to_num(through(point, terms.periods))
    until = (expected * (np.arange(longest) < terms.lead_time[:, None])).sum(axis=1)
    notes = {
        "It has no forecast.": np.isnan(point).all(axis=1),
        "The cycle ends after the horizon, so the mean forecast is carried on.": terms.periods > horizon,
        "More is due after the cycle.": later > 0,
    }
    note = pl.concat_str(
        (pl.when(pl.Series(mask)).then(pl.lit(text)) for text, mask in notes.items()), separator=" ", ignore_nulls=True
    )
    table = basis.with_columns(
        order=advice.order,
        **({} if stock is None else {"stock": shelf, "on_order": position - shelf}),
        demand_until_cycle=until,
        demand_in_cycle=expected.sum(axis=1) - until,
        safety_stock=advice.safety_stock,
        stockout_chance=advice.stockout_chance,
        order_up_to=np.ceil(position + advice.need - 0.01).clip(0),
        note=note.replace("", None),
    )
    return ORDERS.conform(table)


def current_orders(store: Store, config: ProductConfig, forecasts: pl.DataFrame, *, save: bool = False) -> pl.DataFrame:
    """Always from these forecasts, so an adjustment shows at once. The stored table only spares the work."""
    issued = forecasts.select(pl.max("issue_time")).item()
    if config.orders is None or (basis := kept(store, issued, BASIS)) is None:
        return ORDERS.empty()
    stock, backorders = kept(store, issued, STOCK.name), config.orders.backorders
    stock = None if stock is None or stock.is_empty() else stock
    inputs = (basis, stock, forecasts["series", "lead", "forecast"])
    made_from = fingerprint(backorders, *(frame_fingerprint(each) for each in inputs if each is not None))
    if (orders := kept(store, issued, ORDERS.name, made_from)) is None:
        orders = orders_table(basis, stock, forecasts, config.calendar, backorders=backorders)
        keep(store, issued, {ORDERS.name: orders} if save else {}, made_from)
    return orders


def replay_table(
    rows: pl.DataFrame, trials: Sequence[Trial], noises: Sequence[Noise], *, backorders: bool
) -> pl.DataFrame:
    """Each origin's spread comes from the errors known then. Both rules learn of demand only at the origins."""
    length = trials[-1].fold.end - trials[0].fold.end
    usable = ((rows["lead_time"] + rows["review"]) <= length).to_numpy() & (np.nansum(trials[-1].history, axis=1) > 0)
    if not usable.any():
        return ORDER_REPLAY.empty()
    order = hash_order(rows["series"])
    some = np.sort(order[usable[order]][: max(_REPLAYED_ORDERS // length, 20)])
    terms, demand = _terms(rows[some]), trials[-1].history[some, -length:]
    trials = [_some(each, some) for each in trials[:-1]]
    noises = [each.rows(some) for each in noises]
    spreads = [spread_at(trials[:n], noises[:n], terms.periods, terms.chance) for n in range(1, len(trials) + 1)]
    opening = np.ceil(recent_average(trials[0].history) * terms.periods)

    def reached(ordering: Any) -> Reached:
        return replay(ordering, demand, opening, terms, backorders=backorders)

    def rules() -> Iterator[dict[str, Any]]:
        ours = reached(by_forecast(trials, spreads, terms, _REPLAY_PATHS, backorders=backorders))
        yield {"rule": "forecast", **asdict(ours)}
        for cover in np.unique(np.round(2 * np.median(terms.periods) * np.array(_COVERS)) / 2 + 0.0):
            yield {"rule": "cover", "cover": cover, **asdict(reached(by_cover(trials, terms, cover)))}

    return ORDER_REPLAY.of({**row, "series": len(some)} for row in rules()).fill_nan(None).filter(pl.col("cycles") > 0)
