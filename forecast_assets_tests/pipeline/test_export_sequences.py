"""Random sequences of exports, good and bad. `SEQUENCES=40` plays more of them."""

import os

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.panel.inputs import TRUTH_KEY
from forecast_assets_tests.exports import SERIES, TIME, VALUE, Shop, by_month, month, months, order_lines, where
from forecast_assets_tests.products import run, table

KINDS = ("good", "repeated", "overlapping", "truncated", "corrected")


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEQUENCES", "2"))))
def test_once_the_files_are_right_all_is_as_after_a_clean_run_and_no_row_was_lost(seed, tmp_path):
    random, layout, in_one_file = np.random.default_rng(seed), ("lines", "long")[seed % 2], seed % 4 in (0, 3)
    rows = order_lines(6, 30, seed=seed)
    rows, end = rows if layout == "lines" else by_month(rows), 14
    shop = Shop(tmp_path / "shop", layout, {"horizon": 2}).send(sent := months(rows, 0, end))
    run(shop.product)
    for step, kind in enumerate(random.permutation([*KINDS, *random.choice(KINDS, 2)])):
        stored, history = shop.product.store.read(TRUTH_KEY), shop.history()
        end += kind in ("good", "overlapping", "truncated")
        if kind == "corrected":
            cell = (f"{random.integers(1, 7):03}" == SERIES) & (
                TIME.dt.month_start() == month(end - random.integers(1, 4))
            )
            rows = where(rows, cell, value=VALUE + random.integers(1, 5))
        if kind != "repeated":
            sent = months(rows, end - random.integers(4, 8) if kind == "overlapping" else 0, end)
        if kind == "truncated":
            order = (["time"], ["series", "time"], [-TIME.cast(int)])[random.integers(3)]
            sent = sent.sort(order).head(int(random.uniform(0.2, 0.95) * sent.height))
        shop.send(sent, "sales.csv" if in_one_file else f"{step}.csv")
        run(shop.product)
        assert stored.join(
            shop.product.store.read(TRUTH_KEY), on=stored.columns, how="anti", nulls_equal=True
        ).is_empty()
        after = history.join(shop.history(), on=["series", "time"], how="left")
        assert (after["value_right"].fill_null(0) >= after["value"]).all(), kind

    assert (
        run(shop.send(months(rows, 0, end), "sales.csv" if in_one_file else "last.csv").product).outcome == "evaluated"
    )
    run((clean := Shop(tmp_path / "clean", layout, {"horizon": 2}).send(months(rows, 0, end))).product)
    assert_frame_equal(table(shop.product, "panel"), table(clean.product, "panel"))
    ours, theirs = (
        table(each.product, "forecasts").select("series", "valid_time", "forecast") for each in (shop, clean)
    )
    assert_frame_equal(ours, theirs, rel_tol=0.02)  # the weights also learn from the origins that were served
