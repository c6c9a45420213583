"""Orders as people read them, and what the rule would have reached beside one of so many periods of cover."""

from collections.abc import Iterator

import polars as pl
import polars.selectors as cs

from forecast_assets.intake.observations.quality import counted
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.planning.orders.replay import AVERAGED_PERIODS
from forecast_assets.report.planner import with_ids
from forecast_assets.report.sheet import Sheet

_MOST_ROWS = 10_000
_TITLES = {
    "order": "Order",
    "stock": "Stock",
    "on_order": "On order",
    "demand_until_cycle": "Demand in lead time",
    "demand_in_cycle": "Demand in cycle",
    "safety_stock": "Safety stock",
    "stockout_chance": "Chance of running out",
    "lead_time": "Lead time",
    "note": "Note",
}


def orders_file(published: Published) -> pl.DataFrame:
    return with_ids(published, published.table("orders").with_columns(cs.float().round(4) + 0.0))


def _rival(replay: pl.DataFrame) -> dict[str, float]:
    """The cheapest cover in hindsight; or with no costs, the least that serves as well."""
    covers = replay.filter(rule="cover")
    if covers["cost"].count():
        return covers.sort("cost").row(0, named=True)
    enough = covers.filter(pl.col("service_level") >= replay["service_level"][0])
    return enough.row(0, named=True) if enough.height else covers.row(-1, named=True)


def _reached(row: dict[str, float]) -> str:
    cost = "" if row["cost"] is None else f", at a cost of {row['cost']:,.0f}"
    return f"{row['service_level']:.1%} of cycles with {row['stock']:,.0f} units in stock{cost}"


def orders_lines(published: Published) -> Iterator[str]:
    if (orders := published.table("orders")).is_empty():
        return
    wanted = orders.filter(pl.col("order") > 0)
    what = "Orders" if orders["stock"].count() else "Order-up-to levels, as there is no stock table"
    yield f"{what}: {wanted['order'].sum():,} units of {counted(wanted.height, 'series')}."
    if (replay := published.table("order_replay")).is_empty():
        yield "The order rule is not validated: the backtest is shorter than a cycle."
        return
    rival = _rival(replay)
    cover = f"{rival['cover']:g} period{'s' * (rival['cover'] != 1)}"
    yield (
        f"Replayed on the backtest of {counted(replay['series'][0], 'series')}, the rule served "
        f"{_reached(replay.row(0, named=True))}. A safety cover of {cover}, the best in hindsight, "
        f"served {_reached(rival)}."
    )


def sheets(published: Published) -> Iterator[Sheet]:
    if (orders := published.table("orders")).is_empty():
        return
    largest = orders.sort("order", descending=True, maintain_order=True).head(_MOST_ROWS)
    whole = [name for name in ("stock", "on_order") if (largest[name] % 1 == 0).all()]
    largest = largest.cast(dict.fromkeys(whole, pl.Int64))
    titles = {title: name for name, title in _TITLES.items() if largest[name].count()}
    more = f" These are the largest {_MOST_ROWS:,}, and orders.csv has all." if orders.height > _MOST_ROWS else ""
    note = f"{' '.join(orders_lines(published))} The cycle is the review period that follows the lead time.{more}"
    yield Sheet(
        "Orders", with_ids(published, largest.select("series", **titles)), len(published.manifest.id_columns), note
    )
    if (replay := published.table("order_replay")).height:
        cover = pl.format("Safety cover {}", pl.col("cover").cast(pl.String).str.strip_suffix(".0"))
        figures = {"Service level": "service_level", "Fill rate": "fill_rate", "Average stock": "stock", "Cost": "cost"}
        table = replay.select(
            Rule=cover.fill_null("These orders' rule"),
            **{title: name for title, name in figures.items() if replay[name].count()},
        )
        note = (
            f"Over {counted(replay['cycles'][0], 'cycle')}. A safety cover orders for the lead time, the review and "
            f"that many more periods of the last {AVERAGED_PERIODS} periods' average. Both kinds of rule learn of "
            "demand only on the backtest's dates, so fresh forecasts should do a little better."
        )
        yield Sheet("Orders in the backtest", table, footnote=note)
