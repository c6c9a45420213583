"""Totals and orders as a planner meets them: in the files of a run, after an adjustment, and with bad input."""

import shutil
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from scipy.sparse import csr_array

import forecast_assets
from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.orchestration.adjusting import Request, carry_out
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.tables.results import published_at
from forecast_assets.planning.orders.stock import read_stock
from forecast_assets.planning.totals.bands import wandering
from forecast_assets.planning.totals.reconciliation import full_move, gaps, least_squares
from forecast_assets.store.project import Project
from forecast_assets_tests.command import command, done
from forecast_assets_tests.plans import edited, typing
from forecast_assets_tests.products import run, table, write_product

SLOW = ["global", "Structural", "AdjustedTheta", "GlobalLearner"]
STOCK = "store,item,quantity,due,pack,lead_time\nN,i0,3,,6,\nN,i0,4,2024-02-10,,\nS,i1,500,,,\nS,i2,0,,,4\n"


def growing(items=12):
    """Simulated: sales grow by a launch in each quarter, which only the totals can foresee. Item i3 never sells."""
    random, rows = np.random.default_rng(0), []
    for store in "NS":
        for item in range(items):
            for month in range(3 * item - 2, 36) if item else range(36):
                units = random.poisson(20) * (item != 3)
                rows.append((store, f"i{item}", "ab"[item % 2], date(2021 + month // 12, month % 12 + 1, 1), units))
    return pl.DataFrame(rows, schema=["store", "item", "group", "month", "units"], orient="row")


def write_shop(root, sales=None, stock=STOCK, **settings):
    (root / "stock.csv").write_text(stock)
    usual = {
        "observations": {"id": ["store", "item"], "time": "month", "value": "units"},
        "totals": ["group", "store", "store,group"],
        "orders": {"stock": "stock.csv", "lead_time": 2},
        "horizon": 6,
        "preset": "fast",
        "exclude": SLOW,
    }
    return write_product(root, "shop", growing() if sales is None else sales, **(usual | settings))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    product = write_shop(tmp_path_factory.mktemp("shop"))
    done("--project", product.root, "run", "--from", "2023-11", "--to", "2023-12")
    return product


def assert_totals_are_sums(folder):
    series = pl.read_csv(folder / "forecasts.csv").join(growing()["item", "group"].unique(), on="item")
    totals = pl.read_csv(folder / "totals.csv")
    assert totals.columns == ["level", "group", "store", "time", "forecast", "lo_80", "hi_80"]
    assert totals["level"].unique(maintain_order=True).to_list() == ["total", "group", "store", "store,group"]
    for (level,), rows in totals.group_by("level"):
        keys = [*([] if level == "total" else level.split(",")), "time"]
        sums = series.group_by(keys).agg(pl.sum("forecast")).sort(keys)
        assert rows.sort(keys)["forecast"].to_list() == pytest.approx(sums["forecast"].to_list())
    assert totals.select((pl.col("forecast").is_between("lo_80", "hi_80") & (pl.col("lo_80") >= 0)).all()).item()
    return totals, series


def test_series_are_reconciled_and_the_gates_judge_them_as_they_were(shop):
    totals, series = assert_totals_are_sums(shop.output)
    assert set(table(shop, "totals_accuracy").filter("used")["way"]) != {"bottom-up"}
    served = table(shop, "served").filter(pl.col("issue_time") == pl.col("issue_time").max())
    assert series["forecast"].sum() > 1.02 * served["forecast"].sum()
    assert series.filter(item="i3")["forecast"].max() == 0
    top = totals.filter(level="total")
    assert (top["hi_80"] - top["lo_80"]).sum() < 0.8 * (series["hi_80"] - series["lo_80"]).sum()
    assert predict(shop).forecasts["forecast"].sum() == pytest.approx(series["forecast"].sum())
    assert pl.read_parquet(shop.store.where("current/served.parquet")).equals(table(shop, "forecasts"))


def test_a_prediction_from_new_data_is_reconciled_as_the_next_run_will_be(shop, tmp_path):
    shutil.copytree(shop.root, tmp_path, dirs_exist_ok=True)
    january = growing().filter(month=date(2023, 12, 1)).with_columns(month=date(2024, 1, 1), units=pl.col("units") + 1)
    predicted = predict(product := write_shop(tmp_path, pl.concat([growing(), january]))).forecasts
    run(product)
    assert set(table(product, "totals_accuracy").filter("used")["way"]) != {"bottom-up"}
    assert predicted["forecast"].to_list() == pytest.approx(table(product, "forecasts")["forecast"].to_list())


def test_the_track_record_holds_what_was_published(shop):
    then = published_at(shop, Partition.containing(shop.config, date(2023, 11, 1))).table("forecasts").filter(lead=1)
    for product in (shop, replace(shop, config=shop.config.model_copy(update={"totals": ()}))):
        assert table(product, "track_record")["statistical"].sum() == pytest.approx(then["forecast"].sum())


def test_a_total_is_held_against_all_that_it_sold_with_its_launches(tmp_path):
    sales = growing(5).filter(pl.col("month") <= date(2021, 11, 1))  # i4 is launched in November
    run(product := write_shop(tmp_path, sales, orders=None, horizon=1), date(2021, 10, 1), date(2021, 11, 1))
    record, sold = table(product, "track_record"), sales.filter(month=date(2021, 11, 1))["units"].sum()
    top = table(product, "track_scores").filter(level="total").row(0, named=True)
    assert record["actual"].sum() < top["actual"] == sold
    assert top["bias"] == pytest.approx(record["forecast"].sum() / sold - 1)


def test_stock_under_an_old_id_counts_for_the_new_one(shop, tmp_path):
    observations = {"id": ["store", "item"], "time": "month", "value": "units", "id_map": {"item": {"i0": "i1"}}}
    config, accepted = write_shop(tmp_path, observations=observations).config, {"S | i2": "S | i3"}
    stock = read_stock(config, tmp_path, ["store", "item"], known := table(shop, "panel"), known, accepted).rows
    assert stock["series"].to_list() == ["N | i1", "N | i1", "S | i1", "S | i3"]


def test_the_bands_of_totals_and_of_series_that_were_to_sell_nothing_follow_an_adjustment(shop, tmp_path):
    shutil.copytree(shop.root, tmp_path, dirs_exist_ok=True)
    product = write_shop(tmp_path)
    carry_out(product, Request("closed", total=["store=S"], period="2024-01", to=0))
    carry_out(product, Request("a fair", total=["store=S"], period="2024-02", by="300%"))
    carry_out(product, Request("relisted", series="N | i3", period="2024-01", to=100))
    before, after = (table(each, "totals").filter(total="S") for each in (shop, product))
    widths = (after["hi_80"] - after["lo_80"]) / (before["hi_80"] - before["lo_80"])
    assert widths[:3].to_list() == pytest.approx([0, 2, 1])
    relisted = table(product, "forecasts").filter(series="N | i3", lead=1)
    assert relisted["lo_80", "q0.5", "hi_80"].row(0) == pytest.approx((87.2, 100, 112.8), abs=0.1)


def test_a_series_keeps_its_reconciled_record_under_a_new_id(shop, tmp_path):
    shutil.copytree(shop.root, tmp_path, dirs_exist_ok=True)
    observations = {"id": ["store", "item"], "time": "month", "value": "units", "id_map": {"N | i1": "N | new"}}
    ingest(renamed := write_shop(tmp_path, observations=observations))
    before = table(shop, "track_record").filter(series="N | i1")["forecast"].item()
    assert table(renamed, "track_record").filter(series="N | new")["forecast"].item() == pytest.approx(before)


def test_a_change_of_levels_reaches_the_record_of_the_last_date_and_of_no_earlier_one(shop, tmp_path):
    shutil.copytree(shop.root, tmp_path, dirs_exist_ok=True)
    december, settings = Partition.containing(shop.config, date(2023, 12, 1)), {"covariates": {"static": ["group"]}}
    for totals in (["store"], []):
        run(
            product := write_shop(tmp_path, totals=totals, orders=None, **settings),
            date(2023, 11, 1),
            date(2023, 12, 1),
        )
        assert table(product, "track_record").equals(table(shop, "track_record"))
    then = published_at(product, december).table("forecasts").filter(lead=1)["forecast"].sum()
    january = growing().filter(month=date(2023, 12, 1)).with_columns(month=date(2024, 1, 1), units=pl.col("units") + 1)
    sales = pl.concat([growing(), january])
    run(write_shop(tmp_path, sales, orders=None), date(2023, 12, 1), date(2024, 1, 1))
    record = table(product, "track_record").filter(issue_time=december.cutoff)
    assert record["forecast"].sum() == pytest.approx(then)


def test_orders_follow_the_stock_table(shop):
    orders = {(row["store"], row["item"]): row for row in pl.read_csv(shop.output / "orders.csv").to_dicts()}
    first, forecasts = orders["N", "i0"], table(shop, "forecasts").filter(series="N | i0")["forecast"]
    assert (first["stock"], first["on_order"], first["order"] % 6) == (3, 4, 0)
    assert first["demand_until_cycle"] == pytest.approx(forecasts[:2].sum(), abs=1e-3)
    assert first["demand_in_cycle"] < first["order"] < 3 * first["demand_in_cycle"]
    assert (orders["S", "i1"]["order"], orders["N", "i3"]["order"], orders["S", "i2"]["lead_time"]) == (0, 0, 4)
    assert max(row["stockout_chance"] for row in orders.values()) <= 0.05
    replay = table(shop, "order_replay")
    assert replay["service_level"][0] > 0.8
    assert replay.filter(rule="cover")["stock"].is_sorted()
    assert {"Totals", "Orders"} <= set(pl.read_excel(shop.output / "forecasts.xlsx", sheet_id=0))


def test_totals_and_orders_follow_an_adjustment(shop):
    before, order = table(shop, "totals").filter(total="a")["forecast"], table(shop, "orders")["order"]
    months = {"period": "2024-01", "through": "2024-06"}
    forecast_assets.adjust("shop", project=shop.root, total={"group": "a"}, by="100%", reason="A customer", **months)
    totals, _ = assert_totals_are_sums(shop.output)
    assert totals.filter(level="group", group="a")["forecast"].to_list() == pytest.approx((2 * before).to_list())
    after = table(shop, "orders")
    is_moved = after["series"].str.contains("[02468]$")
    assert (after["order"] > 1.5 * order).filter(is_moved).all()
    assert after["order"].filter(~is_moved).equals(order.filter(~is_moved))

    (shop.root / "stock.csv").write_text("half of next month's export")  # only a run reads it
    workbook = edited(shop.output / "forecasts.xlsx", shop.root / "typed.xlsx", typing((1, 4, 900)))
    forecast_assets.adjust("shop", project=shop.root, file=workbook, reason="A fair")
    assert assert_totals_are_sums(shop.output)[0].filter(level="store", store="N")["forecast"][2] > 900
    first = pl.read_csv(shop.output / "orders.csv").row(0, named=True)
    assert first["demand_in_cycle"] == 900 < first["order"]
    book, totals = pl.read_excel(shop.output / "forecasts.xlsx", sheet_id=0), table(shop, "totals")
    assert book["Orders"].select("store", "item", "Order").row(0) == ("N", "i0", first["order"])
    assert book["Totals"].filter(Total="N")["Mar 2024"].item() == pytest.approx(totals.filter(total="N")["forecast"][2])
    assert f"{first['order']:,}</td>" in (shop.output / "report.html").read_text()
    assert shop.store.read("current/totals.parquet").equals(totals)
    assert shop.store.read("current/orders.parquet")["order"][0] == first["order"]
    (shop.root / "stock.csv").write_text(STOCK)


def test_python_gives_levels_to_order_up_to_and_grows_the_horizon():
    sales = pl.DataFrame({"time": pl.date_range(date(2024, 1, 1), date(2024, 10, 1), "1mo", eager=True), "value": 10})
    level = forecast_assets.evaluate(sales, horizon=1, lead_time=3, review=2).orders.row(0, named=True)
    assert (level["stock"], level["note"], level["demand_in_cycle"]) == (None, None, pytest.approx(20, rel=0.02))
    assert 50 <= level["order"] == level["order_up_to"] <= 60
    stock = pl.DataFrame({"quantity": [5], "lead_time": [8]})
    assert forecast_assets.forecast(sales, stock=stock).height == 9


@pytest.mark.parametrize(
    ("stock", "words"),
    [
        ("store,item,quantity\nN,i0,1\nN,i99,2\n", "row 3: there is no series 'N | i99'"),
        ("store,item,quantity,lead_time\nN,i0,1,-2\n", "column 'lead_time', row 2: -2 is not a whole number"),
        ("store,item,quantity,service_level\nN,i0,1,95\n", "95 is not a chance"),
        ("store,item,quantity,pack\nN,i0,1,6\nN,i0,1,12\n", "row 3: 'N | i0' has another value"),
        ("store,item,quantity,holding_cost\nN,i0,1,2\n", "only one of holding_cost and shortage_cost"),
        ("store,item,quantity\nN,i0,-4\n", "-4 is negative"),
        ("item,quantity\ni0,4\n", "has no column 'store'"),
        ("store,item,quantity\n", "stock.csv"),
    ],
)
def test_a_bad_stock_table_is_refused_and_nothing_is_stored(stock, words, tmp_path):
    product = write_shop(tmp_path, growing(2), stock)
    with pytest.raises(ForecastAssetsError) as error:
        run(product)
    assert words in str(error.value)
    assert not product.store.keys("inputs/")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--lead-time", "-1"], "lead_time"),
        (["--service-level", "0.9", "--holding-cost", "1", "--shortage-cost", "2"], "either service_level"),
        (["--total", "colour"], "colour"),
        (["--total", "group"], "two values of 'N | i0'"),
    ],
)
def test_bad_options_leave_no_results(options, words, tmp_path):
    sales = growing(2)
    sales[5, "group"] = "b"
    sales.write_csv(tmp_path / "sales.csv")
    ids = ["--id", "store", "--id", "item"]
    finished = command("forecast", tmp_path / "sales.csv", "--out", tmp_path / "out", *ids, *options)
    assert finished.code == 2
    assert words in finished.err
    assert not (tmp_path / "out").exists()


def test_init_writes_totals_and_orders(tmp_path):
    growing(2).write_csv(tmp_path / "sales.csv")
    options = ["--id", "store", "--id", "item", "--total", "store, group", "--lead-time", "9", "--backorders"]
    done("--project", tmp_path, "init", "shop", "--observations", tmp_path / "sales.csv", *options)
    config = Project(tmp_path).product("shop").config
    assert (config.totals, config.covariates.static) == ((("store", "group"),), ("group",))
    assert (config.horizon, config.orders.backorders) == (10, True)


def test_totals_that_agree_on_a_rise_pass_all_of_it_to_their_series():
    matrix, point = csr_array([[1.0, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1]]), np.array([[10.0], [30], [0], [5]])
    assert full_move(matrix, point, 0.2 * (matrix @ point), np.array([1, 2, 2])) == pytest.approx(0.2 * point)


def test_least_squares_equals_the_textbook_projection():
    random, matrix = np.random.default_rng(0), np.array([[1.0, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [1, 0, 1, 0]])
    point, own = random.uniform(5, 50, (4, 1)), random.uniform(40, 90, (4, 1))
    summing = np.vstack([matrix, np.eye(4)])
    peers = np.array([1, 2, 2, 5])
    weights = np.diag(1 / (summing @ point)[:, 0] / [*(peers / 10), 1, 1, 1, 1])
    expected = np.linalg.solve(summing.T @ weights @ summing, summing.T @ weights @ np.vstack([own, point]))
    assert point + least_squares(csr_array(matrix), point, own - matrix @ point, peers) == pytest.approx(expected)


def test_a_level_wanders_as_its_growth_has_varied_and_few_years_leave_a_trend_in_doubt():
    months, steps = np.arange(48.0), np.arange(1, 7)
    steady, turning = 100 + 2 * months + 30 * (months % 12 == 11), 100 + 2 * np.minimum(months, 24)
    found, means = wandering(np.array([steady, turning, 0 * months]), 12, 6), pl.Series(turning).rolling_mean(12)
    assert found[0] == pytest.approx(2 * steps / np.sqrt(3))
    changes = [means.diff(step) for step in range(1, 7)]
    assert found[1] == pytest.approx([np.sqrt(each.var(ddof=0) + each.mean() ** 2 / 3) for each in changes])
    assert not found[2].any()
    assert wandering(100 + 2 * np.arange(204.0)[None], 12, 6)[0] == pytest.approx(2 * steps / 4)
    assert not wandering(turning[None, :12], 12, 6).any()


def test_a_closure_that_only_the_series_know_of_is_not_made_up_for():
    usual, closed, own = np.full((2, 3), 50.0), np.array([[50.0] * 3, [0.0] * 3]), np.full((1, 3), 104.0)
    *earlier, last = gaps(csr_array(np.ones((1, 2))), [usual, usual, usual, closed], [own] * 4)
    assert earlier[0] == pytest.approx(4, rel=0.01)
    assert last.max() < 0.5
