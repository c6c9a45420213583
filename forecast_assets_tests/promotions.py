"""Simulated weekly sales with prices and promotions, and short ways to see what models are given of them."""

from datetime import timedelta

import numpy as np
import polars as pl

from forecast_assets.backtest.history import Origin
from forecast_assets.backtest.records import Window
from forecast_assets.methods.base import Forecast
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets_tests.products import FIRST_DAY, utc, write_product

WEEKS, HORIZON = 40, 4


def week(number):
    return FIRST_DAY + timedelta(weeks=int(number))


def shop(series=4, weeks=WEEKS, ahead=HORIZON, seed=0):
    """A promotion in every fifth week doubles sales. The last rows have a plan and no value."""
    random, number = np.random.default_rng(seed), np.tile(np.arange(weeks + ahead), series)
    item = np.repeat(np.arange(series), weeks + ahead)
    promo = (number % 5 == 1).astype(float)
    value = np.round(50 * (1 + item) * (1 + promo) * random.normal(1, 0.03, len(number)))
    columns = {
        "series": [f"item{each}" for each in item],
        "time": list(map(week, number)),
        "value": np.where(number < weeks, value, np.nan),
        "promo": promo,
        "price": 2.0 + item + number // 15 / 10,
        "visitors": np.where(number < weeks, random.integers(100, 200, len(number)), np.nan),
        "kind": [("tea", "coffee")[each % 2] for each in item],
    }
    return pl.DataFrame(columns, nan_to_null=True)


def write_shop(root, sales, plan=None, **covariates):
    settings = covariates.pop("settings", {})
    if plan is not None:
        root.mkdir(exist_ok=True)
        plan.write_csv(root / "plan.csv")
        covariates["plan"] = "plan.csv"
    usual = {"frequency": "week", "horizon": HORIZON, "preset": "fast", "backtest": {"windows": 3}}
    return write_product(root, "shop", sales, covariates=covariates, **(usual | settings))


def origin(product, day=None):
    """At the start of a day, by default the one after the last sale."""
    ingested, config = ingest(product), product.config
    time = utc(day.year, day.month, day.day) if day else ingested.manifest.through
    window = Window(config.calendar.index_at(time), config.horizon)
    return Origin.at(ingested.panels.whole.variables["value"], time, window, reads_shapes=True)


def ahead(product, name, day=None):
    history = origin(product, day).history
    return history.known[name][:, history.values.shape[1] :].tolist()


class Lift:
    """The mean with and without a promotion, over the price."""

    def forecast(self, history, horizon):
        width = history.values.shape[1]
        promo, price = history.known["promo"], history.known.get("price", np.ones_like(history.known["promo"]))
        spent = history.values * price[:, :width]
        usual, lifted = (np.nanmean(np.where(promo[:, :width] == on, spent, np.nan), 1, keepdims=True) for on in (0, 1))
        effect = (lifted - usual) * promo[:, width:] / price[:, width:]
        return Forecast(usual / price[:, width:] + effect, effects={"promo": effect})
