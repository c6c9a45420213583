"""A simulated grocer for the demo: two stores, three categories, promotions that are planned ahead, and stock."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import polars as pl

NAME, SALES_PATH, STOCK_PATH = "grocer", "data/simulated_sales.csv", "data/simulated_stock.csv"
PRODUCT: dict[str, Any] = {
    "description": "Simulated weekly sales of a grocer, with totals, planned promotions and orders.",
    "simulated": True,
    "frequency": "week",
    "horizon": 8,
    "preset": "fast",
    "observations": {"path": SALES_PATH, "id": ["store", "item"], "time": "week", "value": "units"},
    "covariates": {"known": ["promotion"], "static": ["category"]},
    "totals": ["category", "store", "store,category"],
    "orders": {"stock": STOCK_PATH, "lead_time": 2, "service_level": 0.95},
}
_FIRST, _WEEKS, _LIFT = date(2023, 1, 2), 130, 1.8
_STORES = {"Harbour": 1.4, "Hill": 0.7}
# Each category's summer peak as a share of its mean, and its items' weekly units.
_CATEGORIES: dict[str, tuple[float, dict[str, float]]] = {
    "Drinks": (0.35, {"Cola": 120, "Lemonade": 45, "Sparkling water": 80, "Tonic": 12}),
    "Pantry": (-0.15, {"Lentils": 9, "Pasta": 70, "Rice": 40, "Saffron": 0.8}),
    "Snacks": (0.05, {"Crisps": 95, "Dates": 3, "Nuts": 25, "Pretzels": 14}),
}


@dataclass(frozen=True)
class Shop:
    sales: pl.DataFrame  # its last rows have a promotion plan and no units
    stock: pl.DataFrame


def simulate_shop(seed: int) -> Shop:
    random, number = np.random.default_rng(seed), np.arange(_WEEKS + PRODUCT["horizon"])
    weeks, sales, stock = [_FIRST + timedelta(weeks=int(each)) for each in number], [], []
    for category, (peak, items) in _CATEGORIES.items():
        shared = (1 + peak * np.cos(2 * np.pi * (number - 28) / 52.18)) * random.lognormal(0, 0.05, len(number))
        for item, units in items.items():
            promotion = (random.random(len(number)) < 0.1) & (units > 10)
            for store, size in _STORES.items():
                mean = units * size * shared * _LIFT**promotion * random.lognormal(0, 0.1, len(number))
                sold, ids = pl.Series(random.poisson(mean)), {"store": store, "item": item}
                columns = {"week": weeks, "promotion": promotion * 1, "units": sold.scatter(number[_WEEKS:], None)}
                sales.append(pl.DataFrame({**ids, "category": category, **columns}))
                for due in (None, weeks[_WEEKS + 1]):
                    quantity = round(units * size * random.uniform(0.8, 2))
                    stock.append({**ids, "quantity": quantity, "due": due, "pack": 6 if units > 10 else 1})
    return Shop(pl.concat(sales), pl.DataFrame(stock))
