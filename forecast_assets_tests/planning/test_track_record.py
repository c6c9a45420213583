"""The track record against an independent join, and which served row stood when."""

from datetime import date
from pathlib import Path

import polars as pl
import pytest

from forecast_assets.core.calendar import TICK
from forecast_assets.core.errors import StoreError
from forecast_assets.core.tables import CASE
from forecast_assets.orchestration.adjusting import Request, carry_out
from forecast_assets.pipeline.commands import by_hand
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.pipeline.run import Run
from forecast_assets.pipeline.steps.planning import keep_members
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.policies.demotions import Scope
from forecast_assets.report.outputs import write_outputs
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.repairs import repair
from forecast_assets_tests.plans import shop
from forecast_assets_tests.products import run, sparse_sales, table, utc, write_product

FIRST, OLD, NEW = "north | 007", "south | d", "south | e"


def adjust(product, **request):
    carry_out(product, Request("why", **request))
    dict(keep_members(Run(product, [Partition.at(product.config, Ledger(product.store).head() - TICK)])))


def test_after_a_replay_of_a_year_the_errors_equal_an_independent_join(tmp_path):
    sales = sparse_sales(3)
    product = write_product(tmp_path, "sales", sales, horizon=3)
    run(product, date(2023, 1, 1), date(2023, 12, 1))
    served = table(product, "served").with_columns(time=pl.col("valid_time").dt.date())
    joined = served.join(sales, on=["series", "time"])
    write_outputs(Published(product))
    book = pl.read_excel(product.output / "forecasts.xlsx", sheet_id=0)

    def errors(rows):
        error = rows["forecast"] - rows["value"]
        return pytest.approx((error.abs().sum() / rows["value"].sum(), error.sum() / rows["value"].sum()))

    assert table(product, "track_record").height == joined.height == 3 * (11 + 10 + 9)
    for lag in (1, 3):
        rows, shown = joined.filter(lead=lag), book["Track record"].filter(Lag=lag)
        assert shown.filter(Level="series")["WAPE", "Bias"].row(0) == errors(rows)
        assert shown.filter(Level="total")["WAPE", "Bias"].row(0) == errors(
            rows.group_by("time").agg(pl.sum("forecast", "value"))
        )
        one = book["Errors by series"].filter(Series="part1")[f"WAPE at lag {lag}", f"Bias at lag {lag}"]
        assert one.row(0) == errors(rows.filter(series="part1"))
    costs = joined.group_by("series").agg(cost=(pl.col("forecast") - pl.col("value")).abs().sum())
    assert book["Errors by series"]["Series"][:3].equals(costs.sort("cost", descending=True)["series"])
    assert '<section id="track-record">' in (product.output / "report.html").read_text()


def test_a_period_that_ran_out_of_stock_is_held_against_no_forecast(tmp_path):
    is_out = (pl.col("series") == "part1") & (pl.col("time") == date(2023, 12, 1))
    sales = sparse_sales(2).with_columns(stock=~is_out)
    product = write_product(tmp_path, "sales", sales, horizon=1, covariates={"in_stock": "stock"})
    run(product, date(2023, 11, 1), date(2023, 12, 1))
    assert table(product, "track_record")["series"].to_list() == ["part0"]


def test_one_row_stands_for_each_case_and_the_record_takes_that_one(october):
    by_hand.pin(october, Scope(series=FIRST), "TSB", "a try")
    predict(october)
    by_hand.unpin(october, Scope(), "no")
    predict(october)
    predict(october)
    by_hand.pin(october, Scope(series=FIRST), "TSB", "yes after all")
    served = table(october, "served")
    case = served.filter(series=FIRST, lead=1)
    assert case["method"].to_list() == ["blend", "TSB", "blend", "TSB"]
    assert case["stood_until"].to_list() == [*case["stood_from"][1:], None]
    assert case["stood_from"].is_sorted() and case["stood_from"][0] == utc(2023, 10, 1)
    assert served.height == 18 + 9
    assert served.filter(pl.col("stood_until").is_null()).select(*CASE).n_unique() == 18
    run(product := shop(october.root, until=date(2023, 11, 1)))
    record = table(product, "track_record")
    assert record.height == 6
    assert record.filter(series=FIRST)["method", "forecast"].rows() == [("TSB", case["forecast"][-1])]


def test_an_adjustment_counts_only_at_the_lags_at_which_it_stood(october):
    run(product := shop(october.root, until=date(2023, 11, 1)))
    carry_out(product, Request("fair", to=40, series=FIRST, period="2023-12"))
    run(product := shop(october.root, until=date(2023, 12, 1)))
    carry_out(product, Request("smaller", to=30, series=FIRST, period="2023-12"))
    run(product := shop(october.root))
    rows = table(product, "track_record").filter(series=FIRST, valid_time=utc(2023, 12, 1))
    assert rows["lag", "forecast"].rows() == [(1, 30), (2, 40), (3, rows["statistical"][2])]
    actual, statistical = rows["actual", "statistical"].row(0)
    added = table(product, "value_added").filter(by="all")["value_added"].item()
    assert added == pytest.approx(abs(statistical - actual) - abs(30 - actual))


def test_the_record_adjustments_and_pins_follow_a_series_to_its_new_id(october):
    by_hand.pin(october, Scope(series=FIRST), "TSB", "a try")
    carry_out(october, Request("fair", to=40, series=FIRST, period="2023-10", through="2023-11"))
    merged = table(october, "forecasts").filter(pl.col("series").is_in(["south | d", "south | e"]), lead=1)
    run(product := shop(october.root, date(2023, 11, 1), {FIRST: "north | 7", "south | d": "south | e"}))
    assert table(product, "forecasts").filter(series="north | 7")["method", "forecast"].row(0) == ("TSB", 40)
    record = dict(table(product, "track_record")["series", "forecast"].rows())
    assert (len(record), record["north | 7"], record["south | e"]) == (5, 40, pytest.approx(merged["forecast"].sum()))


def test_an_adjustment_from_before_a_merge_changes_only_its_own_part_of_the_merged_series(october):
    def merged(product, name="forecasts", column="forecast"):
        return table(product, name).filter(series=NEW).sort("valid_time", "issue_time")[column].to_list()

    old, new = (table(october, "forecasts").filter(series=each)["forecast"] for each in (OLD, NEW))
    adjust(october, series=OLD, period="2023-10", through="2024-01", to=40)
    adjust(october, series=NEW, period="2023-11", by="100%")
    adjust(october, total=["item=e"], period="2023-12", to=7)
    shown = table(october, "forecasts")
    ingest(product := shop(october.root, date(2023, 11, 1), {OLD: NEW}))
    assert table(product, "forecasts").equals(shown)

    run(product)
    now = merged(product, column="statistical")
    rest = now[0] * new[1] / (old[1] + new[1]), now[2] * new.sum() / (old.sum() + new.sum())
    assert merged(product) == pytest.approx([40 + 2 * rest[0], 47, 40 + rest[1]])
    assert merged(product, "track_record") == pytest.approx([40 + new[0]])
    actual = merged(product, "track_record", "actual")[0]
    saved = abs(old[0] + new[0] - actual) - abs(40 + new[0] - actual)
    assert table(product, "value_added")["value_added"][0] == pytest.approx(saved)

    adjust(product, series=NEW, period="2023-11", to=5)
    adjust(product, lift=True, series=NEW, period="2024-01")
    assert merged(product) == [5, 47, now[2]]
    run(product := shop(october.root, date(2023, 12, 1), {OLD: NEW}))
    assert merged(product, "track_record") == pytest.approx([40 + new[0], 40 + 2 * new[1], 5])


@pytest.mark.parametrize("successor", [NEW, "south | f"], ids=["a chain", "each to the newest id"])
def test_an_adjustment_between_two_merges_is_for_all_that_its_series_held_by_then(october, successor):
    def ahead(product, series, column="statistical"):
        return table(product, "forecasts").filter(series=series).sort("valid_time")[column]

    last, first = "south | f", ahead(october, OLD)[2] / (ahead(october, OLD)[2] + ahead(october, NEW)[2])
    adjust(october, series=OLD, period="2023-12", to=40)
    run(product := shop(october.root, date(2023, 11, 1), {OLD: NEW}))
    adjust(product, series=NEW, period="2023-12", by="100%")
    adjust(product, total=["item=e"], period="2024-01", to=7)
    share = (ahead(product, NEW) / (ahead(product, NEW) + ahead(product, last)))[1:]
    run(product := shop(october.root, date(2023, 12, 1), {OLD: successor, NEW: last}))
    now = ahead(product, last)[:2]
    own, rest = now * share, now * (1 - share)
    expected = [2 * (40 + own[0] * (1 - first)) + rest[0], 7 + rest[1]]
    assert ahead(product, last, "forecast")[:2].to_list() == pytest.approx(expected)


@pytest.mark.parametrize("name", ["moves", "members_1"])
def test_what_shaped_a_published_forecast_is_never_dropped_as_if_a_run_could_make_it_again(october, name):
    adjust(october, to=90, total=["region=north"], period="2023-10")
    run(product := shop(october.root, until=date(2023, 11, 1)))
    file = Path(product.store.where(f"planning/20231001T0000/{name}.parquet"))
    file.unlink()
    for refused in (lambda: run(product), lambda: table(product, "track_record")):
        with pytest.raises(StoreError, match="Restore it from a backup"):
            refused()
    file.write_text("torn")
    assert "Gave up" in " ".join(repair(product))
    assert product.store.keys("set_aside/")
    assert table(product, "track_record")["forecast"][:3].sum() == pytest.approx(90)


def test_a_total_that_was_set_stays_so_when_its_series_are_merged_and_the_date_is_decided_again(october):
    adjust(october, total=["region=south"], period="2023-10", to=90)
    run(product := shop(october.root, date(2023, 10, 1), {OLD: NEW}))
    south = table(product, "forecasts").filter(pl.col("series").str.starts_with("south"), lead=1)["forecast"]
    assert (len(south), south.sum()) == (2, pytest.approx(90))
