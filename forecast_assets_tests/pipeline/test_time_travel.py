"""A partition depends only on what was known at its cutoff, and on earlier decisions."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.serving.ledger import Ledger
from forecast_assets_tests.products import (
    day,
    decided,
    run,
    sparse_sales,
    table,
    utc,
    weather,
    write_product,
    write_weather,
)


def _sales(root, change=lambda frame, time: frame):
    return write_product(root, "sales", change(sparse_sales(), "time")), [date(2023, month, 1) for month in (8, 9, 10)]


def _weather(root, change=lambda frame, time: frame):
    truth, sources = weather(91, good=lambda number: 0.1, late=lambda number: 1.0 if number > 80 else float("nan"))
    product = write_weather(root, change(truth, "time"), change(sources, "issue_time"), cadence="week")
    return product, [day(number) for number in (63, 70, 77)]


def _daily(root, change=lambda frame, time: frame):
    truth, sources = weather(60)
    product = write_weather(root, change(truth, "time"), change(sources, "issue_time"), cadence="day")
    return product, [day(number) for number in (47, 48, 49)]


@pytest.fixture(scope="module", params=[_sales, _weather, _daily])
def kind(request, tmp_path_factory):
    """How to make a product, its dates, and one that has run them as a range."""
    product, dates = request.param(tmp_path_factory.mktemp("range"))
    run(product, dates[0], dates[-1])
    assert len(Ledger(product.store).decisions()) == len(dates)
    return request.param, dates, product


def assert_same(left, right):
    for one, other in zip(left, right, strict=True):
        assert one.height
        assert_frame_equal(one, other, check_exact=True)


def test_a_range_run_equals_its_partitions_run_one_by_one(kind, tmp_path):
    make, dates, whole = kind
    single, _ = make(tmp_path)
    for each in dates:
        run(single, each)
    assert_same(decided(whole), decided(single))
    assert_frame_equal(table(whole, "evidence"), table(single, "evidence"))
    assert_frame_equal(table(whole, "live_ledger"), table(single, "live_ledger"))


@pytest.mark.parametrize("how", ["changed", "cut off"])
def test_data_after_a_cutoff_changes_nothing_at_or_before_it(kind, how, tmp_path):
    make, dates, original = kind

    def change(frame, time):
        later = pl.col(time).cast(pl.Date) >= Ledger(original.store).head().date()
        if how == "cut off":
            return frame.filter(~later)
        return frame.with_columns(value=pl.when(later).then(pl.col("value") * 3 + 50).otherwise("value"))

    altered, _ = make(tmp_path, change)
    run(altered, dates[0], dates[-1])
    assert_same(decided(original), decided(altered))
    assert_frame_equal(table(original, "leaderboard"), table(altered, "leaderboard"))


def test_a_rerun_adds_no_bet_and_no_approval(kind):
    _, dates, product = kind
    ledger = Ledger(product.store)
    entries, state, before = ledger.entries(), ledger.state(), decided(product)
    assert not run(product, dates[1], dates[2]).committed
    assert (Ledger(product.store).entries(), ledger.state()) == (entries, state)
    assert_same(before, decided(product))


def test_a_skipped_partition_is_a_look_not_taken(tmp_path):
    product, dates = _sales(tmp_path)
    run(product, dates[0])
    run(product, dates[2])
    before = decided(product)
    assert not run(product, dates[1]).committed
    assert [entry.partition for entry in Ledger(product.store).entries()] == ["2023-08-01", "2023-10-01"]
    assert_same(before, decided(product))


def test_dates_before_the_first_decision_go_to_the_replay_ledger(kind, tmp_path):
    make, dates, fresh = kind
    product, _ = make(tmp_path)
    run(product, Ledger(fresh.store).head().date())
    before, board = decided(product), table(product, "leaderboard")
    run(product, dates[2])
    run(product, dates[0], dates[2])  # further back, so the replay is made again
    assert_same(before, decided(product))
    assert_frame_equal(board, table(product, "leaderboard"))
    assert_frame_equal(table(product, "replay_served"), table(fresh, "served"))


def test_a_late_correction_leaves_the_past_and_counts_from_the_next_partition(tmp_path):
    sales = sparse_sales()
    product = write_product(tmp_path, "sales", sales)
    run(product, date(2023, 10, 1))
    before, panel = decided(product), table(product, "panel")
    wrong = (pl.col("series") == "part0") & (pl.col("time") == date(2023, 9, 1))
    write_product(tmp_path, "sales", sales.with_columns(value=pl.when(wrong).then(77.0).otherwise("value")))

    run(product, date(2023, 10, 1))
    assert_same(before, decided(product))
    assert_frame_equal(panel, table(product, "panel"))

    run(product, date(2023, 11, 1))
    assert table(product, "panel").filter(series="part0", time=utc(2023, 9, 1))["value"].to_list() == [77]
    vintages = table(product, "truth").filter(series="part0", time=utc(2023, 9, 1))
    assert vintages["known_at"].to_list() == [None, utc(2023, 12, 1)]


def test_a_partition_scores_with_the_vintage_that_stood_at_its_cutoff(tmp_path):
    truth, sources = weather(40, stations=1)
    published = pl.col("time").cast(pl.Datetime("us", "UTC")) + pl.duration(hours=30)
    revised = truth.with_columns(pl.col("value") + 100, known_at=utc(2024, 3, 3, 12))
    vintages = pl.concat([truth.with_columns(known_at=published), revised])
    maes = {}
    for vintage in ("latest", "first"):
        product = write_weather(tmp_path / vintage, vintages, sources, observations={"vintage": vintage})
        for name, when in (("before", day(30)), ("after", date(2024, 3, 1))):
            run(product, when)
            maes[vintage, name] = table(product, "leaderboard").filter(method="north")["mae"].item()
    assert maes["latest", "after"] > 95
    assert max(maes["latest", "before"], maes["first", "before"], maes["first", "after"]) < 2


def test_a_source_cannot_rewrite_a_forecast_that_was_judged(tmp_path):
    truth, sources = weather(40)
    product = write_weather(tmp_path, truth, sources)
    run(product, day(21))
    board = table(product, "leaderboard")
    write_weather(tmp_path, truth, sources.with_columns(pl.col("value") + 1))
    again = run(product, day(21))
    assert_frame_equal(board, table(product, "leaderboard"))
    assert any("The first ones stand" in warning for warning in again.ingested.manifest.warnings)
