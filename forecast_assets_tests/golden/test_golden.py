"""Small simulated products of each kind and policy give the results that were recorded for them.

After changing a result on purpose, record it again: `RECORD_GOLDEN=1 pytest forecast_assets_tests/golden -k NAME`.
The classic rules, `champion` and `chain`, must keep theirs.
"""

import os
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets_tests.products import day, run, sparse_sales, table, utc, weather, write_product, write_weather

SLOW = ["AutoETS", "AutoARIMA"]
COLUMNS = {
    "served": ["series", "issue_time", "valid_time", "method", "status", "forecast", "lo_80", "hi_80"],
    "leaderboard": ["lead_bucket", "method", "n", "mae", "loss"],
}


def sales():
    dense = sparse_sales(3, 48, seed=1).with_columns(pl.col("series").str.replace("part", "item"))
    month, random = np.tile(np.arange(48), 3), np.random.default_rng(2)
    value = (100 + month) * (1 + 0.2 * np.sin(month * np.pi / 6)) + random.normal(0, 6, len(month))
    return pl.concat([sparse_sales(3, 48), dense.with_columns(value=value.round())])


def demand(root, **settings):
    product = write_product(root, "sales", sales(), horizon=3, preset="fast", **settings)
    run(product, date(2024, 11, 1), date(2024, 12, 1))
    return product


def sources(root):
    product = write_weather(root, *weather(70, stations=2, east=lambda _: 0.3))
    run(product, day(49), day(63))
    return product


def nowcast(root):
    times = pl.datetime_range(utc(2024, 1, 1), utc(2024, 1, 6), timedelta(minutes=15), closed="left", eager=True)
    value = 10 + np.random.default_rng(3).normal(0, 0.2, len(times)).cumsum()
    truth = pl.DataFrame({"series": "roof", "time": times, "value": value})
    settings = {"kind": "nowcast", "frequency": "15min", "backtest": {"issue_every": "4h", "warm_up": "1d"}}
    product = write_product(root, "roof", truth, **settings)
    run(product, day(3), day(4))
    return product


PRODUCTS = {
    "blend": demand,
    "champion": lambda root: demand(root, policy="champion", exclude=SLOW),
    "chain": lambda root: demand(root, policy="chain", chain={"profile": "standard"}),
    "demand_gate": lambda root: demand(root, policy="gate", exclude=["global"]),
    "sources": sources,
    "nowcast": nowcast,
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_the_results_are_those_recorded(name, tmp_path):
    product = PRODUCTS[name](tmp_path)
    for each, columns in COLUMNS.items():
        found, path = (
            table(product, each).select(columns).sort(columns[:3]),
            Path(__file__).with_name(f"{name}_{each}.csv"),
        )
        if os.environ.get("RECORD_GOLDEN"):
            found.with_columns(pl.col(float).round_sig_figs(6)).write_csv(path)
        assert found.height
        # Optimisers stop at slightly different points on different processors.
        assert_frame_equal(found, pl.read_csv(path, schema=found.schema), rel_tol=2e-3)
