"""Files and configs that change after a partition has been decided."""

import json
from datetime import date, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.errors import ConfigError
from forecast_assets.pipeline.commands.prediction import predict
from forecast_assets.pipeline.ingestion.rulings import accept
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.words.summary import summary
from forecast_assets_tests.command import done
from forecast_assets_tests.products import (
    day,
    run,
    sparse_sales,
    stored,
    table,
    utc,
    weather,
    write_product,
    write_weather,
)


def lines(first, last):
    days = pl.date_range(first, last, eager=True)
    return pl.concat(pl.DataFrame({"series": name, "time": days, "value": 1.0}) for name in "ab")


def orders(root, rows):
    return write_product(root, "orders", rows, observations={"layout": "lines"})


def monthly(product, series):
    return table(product, "panel").filter(series=series)["value"].to_list()


def test_a_rolling_export_does_not_cut_the_period_that_it_starts_in(tmp_path):
    run(orders(tmp_path, lines(date(2023, 1, 1), date(2023, 4, 30))))
    again = run(orders(tmp_path, lines(date(2023, 2, 15), date(2023, 5, 31))))
    assert monthly(again.product, "a") == [31, 28, 31, 30, 31]
    assert any("only a part" in warning for warning in again.ingested.manifest.warnings)


def test_a_file_of_only_new_and_late_lines_adds_them(tmp_path):
    run(orders(tmp_path, lines(date(2023, 1, 1), date(2023, 4, 30))))
    late = pl.concat(lines(each, each).head(1) for each in (date(2023, 3, 9), date(2023, 4, 9)))
    again = run(orders(tmp_path, pl.concat([late, lines(date(2023, 5, 1), date(2023, 5, 31))])))
    assert monthly(again.product, "a") == [31, 28, 32, 31, 31]


def test_lines_that_a_full_export_withdraws_become_zero(tmp_path):
    run(orders(tmp_path, lines(date(2023, 1, 1), date(2023, 4, 30))))
    corrected = lines(date(2023, 1, 1), date(2023, 5, 31)).filter(
        (pl.col("series") == "a") | (pl.col("time").dt.month() != 3)
    )
    assert run(product := orders(tmp_path, corrected)).outcome == "held" and accept(product)
    assert monthly(run(product).product, "b") == [31, 28, 0, 30, 31]


def test_an_older_vintage_that_comes_late_does_not_replace_a_newer_one(tmp_path):
    sales = sparse_sales(1).with_columns(known_at=pl.col("time").dt.offset_by("1mo").cast(pl.Datetime("us", "UTC")))
    newer, older = (
        sales.head(1).with_columns(value=pl.lit(value), known_at=when)
        for value, when in ((99.0, utc(2022, 6, 1)), (50.0, utc(2022, 4, 1)))
    )
    run(write_product(tmp_path, "sales", pl.concat([sales, newer])), date(2023, 10, 1))
    product = write_product(tmp_path, "sales", pl.concat([sales, newer, older]))
    run(product, date(2023, 11, 1))
    assert monthly(product, "part0")[0] == 99


def test_shifted_issue_times_are_not_counted_as_further_forecasts(tmp_path):
    truth, sources = weather(30)
    product = write_weather(tmp_path, truth, sources)
    run(product, day(21))
    board = table(product, "leaderboard")
    run(write_weather(tmp_path, truth, sources.with_columns(pl.col("issue_time") - timedelta(hours=1))), day(21))
    assert_frame_equal(board, table(product, "leaderboard"))


def test_an_archive_that_is_added_later_is_scored_with_a_warning(tmp_path):
    run(write_weather(tmp_path, *weather(30)), day(14))
    again = run(write_weather(tmp_path, *weather(30, east=lambda _: 1.0)), day(21))
    assert "east" in table(again.product, "leaderboard")["method"]
    assert any("'east' are new" in warning for warning in again.ingested.manifest.warnings)


def test_spelling_out_a_default_keeps_the_stored_history(tmp_path):
    sales = sparse_sales()
    run(write_product(tmp_path, "sales", sales), date(2023, 10, 1))
    product = write_product(
        tmp_path, "sales", sales.filter(pl.col("time").dt.year() == 2023), observations={"id": "series"}
    )
    run(product)
    assert len(monthly(product, "part0")) == 36


def test_a_new_calendar_is_refused_until_the_product_starts_over(tmp_path):
    run(write_product(tmp_path, "sales", sparse_sales()))
    product = write_product(tmp_path, "sales", sparse_sales(), timezone="America/New_York", horizon=2)
    with pytest.raises(ConfigError, match=r"timezone was UTC .* --start-over"):
        run(product)
    done("--project", tmp_path, "run", "sales", "--start-over")
    assert table(product, "served").height == 6 * 2
    assert len(list(stored(product.store).glob("set_aside/*/ledger/*.json"))) == 1


@pytest.mark.parametrize("policy", ["champion", "gate"])
def test_outputs_describe_what_is_served_after_the_policy_is_edited(policy, tmp_path):
    run(write_product(tmp_path, "sales", sparse_sales()))
    product = write_product(tmp_path, "sales", sparse_sales(), policy=policy)
    run(product)
    write_outputs(Published(product))
    assert json.loads((product.output / "forecasts.json").read_text())["policy"] == "blend"
    assert "blend for" in next(summary(Published(product)))
    assert set(predict(product).forecasts["method"]) == {product.config.default_method}


def test_a_quarterly_forecast_that_is_served_each_month_has_one_outcome(tmp_path):
    quarters = pl.date_range(date(2015, 1, 1), date(2023, 10, 1), "3mo", eager=True)
    sales = sparse_sales(6, len(quarters)).with_columns(time=pl.concat([quarters] * 6))
    product = write_product(tmp_path, "sales", sales, frequency="quarter", horizon=1)
    run(product, date(2023, 9, 1), date(2023, 12, 1))
    assert table(product, "served").filter(valid_time=utc(2023, 10, 1)).height == 3 * 6
    assert table(product, "verification")["n"].sum() == 6


def test_a_slip_in_exclude_gets_a_suggestion(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean 'AutoETS'"):
        run(write_product(tmp_path, "sales", sparse_sales(), exclude=["AutoETZ"]))
