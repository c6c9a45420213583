"""Which exports are held and which are ordinary life. Only the inputs are read here, and nothing is fitted."""

import sys
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.errors import InputError
from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.pipeline.ingestion.rulings import accept, withdraw
from forecast_assets.store.store import Store
from forecast_assets_tests.exports import SERIES, TIME, VALUE, Shop, by_month, month, months, order_lines, where

LINES = order_lines()
TABLE = by_month(LINES)
NEW, NUMBER = month(15) <= TIME, SERIES.cast(int)
DAYS = pl.DataFrame(
    {"series": "001", "time": pl.date_range(month(0), month(16), closed="left", eager=True), "value": 2.0}
)
DATA = {"lines": LINES, "long": TABLE}


def line(series, day, value):
    return pl.DataFrame({"series": [series], "time": [day], "value": [float(value)]})


def shop_of(root, layout, **observations):
    shop = Shop(root, layout, **observations).send(months(DATA[layout], 0, 15))
    assert shop.take_in() is None
    return shop


HELD = {
    "a third of the series is missing": ("long", lambda rows: rows.filter(~NEW | (NUMBER <= 13)), "only 13 of the 20"),
    "most are blank": ("long", lambda rows: where(rows, NEW & (NUMBER > 2), value=None), "lacks '003'"),
    "all are 0": ("long", lambda rows: where(rows, NEW, value=0.0), "only 0 of the 20"),
    "lines of two items": ("lines", lambda rows: rows.filter(NEW, NUMBER <= 2), "only 2 of the 20"),
    "sorted by item and cut": ("lines", lambda rows: rows.sort("series").head(-40), "'020' would fall"),
    "cut on the 19th": ("lines", lambda rows: rows.filter(date(2023, 9, 19) >= TIME), "stops on 2023-09-19"),
    "a rolling export lacks an item": ("lines", lambda rows: months(rows, 14, 16).filter(NUMBER != 7), "'007' would"),
    "every line twice": ("lines", lambda rows: pl.concat([rows, rows]), "would rise"),
    "the new month's lines twice": ("lines", lambda rows: pl.concat([rows.filter(NEW)] * 2), "has an exact copy"),
    "prices for quantities": ("lines", lambda rows: where(rows, NEW, value=NUMBER + 0.99), "such as the price"),
    "values sorted alone": ("long", lambda rows: rows.filter(NEW).with_columns(VALUE.shuffle(1)), "not fit their"),
    "a period late": ("long", lambda rows: rows.with_columns(VALUE.shift(20)).drop_nulls(), "one period later"),
    "one item in other units": ("long", lambda rows: where(rows, NUMBER == 3, value=VALUE * 12), "'003' would rise"),
    "cases for pieces": ("long", lambda rows: where(rows, NEW, value=VALUE * 12), "times the usual"),
    "sixes for pieces": ("long", lambda rows: where(rows, NEW, value=VALUE * 6), "times the usual"),
    "pieces in sixes": ("lines", lambda rows: where(rows, NEW, value=VALUE / 6), "1/"),
    "a third of the lines twice": ("lines", lambda rows: pl.concat([rows, rows.filter(NEW, NUMBER > 13)]), "28 have"),
    "last month's file again": ("long", lambda rows: months(rows, 14, 15).with_columns(time=month(15)), "old export"),
    "a file a month early": ("long", lambda rows: rows.filter(NEW).with_columns(time=month(14)), "is still due"),
    "all a year late": ("long", lambda rows: rows.with_columns(TIME.dt.offset_by("1y")), "old export"),
    "thousands": ("lines", lambda rows: where(rows, NEW, value=VALUE / 1000), "1/"),
    "one item's month": ("long", lambda rows: where(rows, NEW & (NUMBER == 3), value=VALUE * 1000), "'003' has"),
    "respelled from now on": ("long", lambda rows: rows.filter(NEW).with_columns(NUMBER), "'001' as '1'"),
    "renamed": ("long", lambda rows: months(rows, 13, 16).with_columns(SERIES.replace("005", "X")), "'005' as 'X'"),
    "a month is skipped": ("lines", lambda rows: rows.filter(NEW).with_columns(TIME.dt.offset_by("1mo")), "1 period"),
    "a month in the wrong year": ("long", lambda rows: where(rows, NEW, time=TIME.dt.offset_by("1y")), "12 periods"),
    "a month in last year": ("long", lambda rows: rows.filter(NEW).with_columns(time=month(3)), "year may be mistyped"),
    "a row in last year": ("long", lambda rows: where(rows.filter(NEW), NUMBER == 9, time=month(3)), "affects '009'."),
    "the month's second half": ("lines", lambda rows: rows.filter(date(2024, 4, 15) < TIME), "03-28 and 2024-04-19"),
    "a hole": ("lines", lambda rows: rows.filter(date(2023, 9, 11) != TIME, date(2023, 9, 19) != TIME), "only 40 rows"),
}


@pytest.mark.parametrize("case", HELD)
def test_a_bad_export_is_held_until_it_is_mended(case, tmp_path):
    layout, spoil, words = HELD[case]
    shop = shop_of(tmp_path, layout)
    assert words in shop.send(spoil(DATA[layout])).take_in()
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))
    assert shop.send(DATA[layout]).take_in() is None
    assert_frame_equal(shop.history(), TABLE)


ORDINARY = {
    "a peak": lambda rows: where(rows, NEW, value=VALUE * 4),
    "a bulk order": lambda rows: where(rows, NEW & (NUMBER == 1), value=VALUE * 60),
    "delistings and launches": lambda rows: where(rows, NEW & (NUMBER > 16), series=SERIES + "new"),
    "a cancelled month of one item": lambda rows: rows.filter((NUMBER != 2) | (TIME.dt.month() != 6)),
    "a corrected month": lambda rows: where(rows, TIME.dt.month_start() == month(14), value=VALUE * 0.8),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_life_is_taken_in(case, tmp_path):
    shop, rows = shop_of(tmp_path, "lines"), ORDINARY[case](LINES)
    assert shop.send(rows).take_in() is None
    assert_frame_equal(shop.history(), by_month(rows))


@pytest.mark.parametrize("layout", DATA)
def test_a_month_without_the_best_seller_is_held_and_one_without_a_small_item_is_not(layout, tmp_path):
    rows = where(DATA[layout], NUMBER == 20, value=VALUE * 3)
    shop = Shop(tmp_path, layout).send(months(rows, 0, 15))
    shop.take_in()
    assert "no row of '020'" in shop.send(rows.filter(~NEW | (NUMBER != 20))).take_in()
    assert shop.send(rows.filter(~NEW | (NUMBER != 2))).take_in() is None


REGIONS = TABLE.with_columns(series=pl.format("R{}", NUMBER % 5), item=NUMBER // 5 % 4)
PARTS = {
    "no rows": (lambda rows, part: rows.filter(~part), "any series of 'R1'"),
    "zeros": (lambda rows, part: where(rows, part, value=0.0), "any series of 'R1'"),
    "another name": (lambda rows, part: where(rows, part, series=pl.lit("North")), "any series of 'R1'"),
    "other units": (lambda rows, part: where(rows, part, value=VALUE * 12), "affects 'R1 | 0'"),
}


@pytest.mark.parametrize("case", PARTS)
def test_a_fault_in_one_region_is_held_and_an_item_that_ends_in_all_is_not(case, tmp_path):
    spoil, words = PARTS[case]
    rows = pl.concat([REGIONS, REGIONS.with_columns(VALUE + 7, item=pl.col("item") + 4)])
    (shop := Shop(tmp_path, id=["series", "item"]).send(months(rows, 0, 15))).take_in()
    before = shop.history()
    assert words in shop.send(spoil(rows, NEW & (SERIES == "R1"))).take_in()
    assert_frame_equal(shop.history(), before)
    rows = rows.filter(~NEW | (pl.col("item") != 1))
    assert shop.send(rows).take_in() is None
    assert shop.history()["value"].sum() == rows["value"].sum()


def test_a_week_is_held_if_a_fifth_or_all_of_the_steady_sellers_stop_or_it_follows_a_missed_one(tmp_path):
    weeks = pl.DataFrame({"time": pl.date_range(date(2023, 2, 6), date(2024, 3, 25), "1w", eager=True)})
    rows = weeks.filter(date(2023, 12, 25) != TIME).join(order_lines(30, 1, [1]).select("series"), how="cross")
    rows, last = rows.with_columns(value=order_lines(30, 59, [1])["value"]), date(2024, 3, 25) == TIME
    shop = Shop(tmp_path, settings={"frequency": "week"}, gaps="zero").send(rows.filter(~last))
    shop.take_in()
    assert "6 of the 30 series" in shop.send(rows.filter(last, NUMBER <= 24)).take_in()
    assert "30 of the 30 series" in shop.send(rows.filter(last).with_columns(value=0)).take_in()
    assert "1 period from 2024-03-25" in shop.send(rows.filter(last).with_columns(time=date(2024, 4, 1))).take_in()
    assert shop.send(rows.filter(last)).take_in() is None


def test_a_till_whose_lines_often_repeat_is_not_held_until_all_do(tmp_path):
    till = LINES.with_columns(value=1.0, sold=pl.int_ranges(VALUE)).explode("sold").drop("sold")
    shop = Shop(tmp_path, "lines").send(months(till, 0, 14))
    assert shop.take_in() is None and shop.send(months(till, 0, 15)).take_in() is None
    assert "exact copy" in shop.send(pl.concat([till, till.filter(NEW)])).take_in()


def test_sparse_items_and_a_season_that_ends_as_it_did_last_year_are_taken_in(tmp_path):
    sparse = order_lines(30, 20).sample(fraction=0.12, seed=1).sort("time")
    seasonal = order_lines(20, 22).filter((NUMBER < 8) | TIME.dt.month().is_between(3, 8))
    for name, lines, ends in (("sparse", sparse, range(14, 21)), ("seasonal", seasonal, range(20, 23))):
        shop = Shop(tmp_path / name, "lines")
        assert not any(shop.send(months(lines, 0, end)).take_in() for end in ends)


def test_a_rolling_export_is_judged_by_how_the_stored_months_end(tmp_path):
    lines = order_lines(3, 15, days=range(1, 29))
    shop = Shop(tmp_path, "lines").send(months(lines, 0, 14))
    shop.take_in()
    shop.send(months(lines, 13, 15)).take_in()  # February, which ends on its last day, and March
    assert_frame_equal(shop.history(), by_month(lines))


@pytest.mark.parametrize("layout", ["lines", "long"])
def test_an_export_of_the_month_so_far_changes_nothing(layout, tmp_path):
    rows = order_lines(2, 16, days=range(1, 29)) if layout == "lines" else DAYS
    shop = Shop(tmp_path, layout).send(months(rows, 0, 15))
    shop.take_in()
    assert shop.send(rows.filter(NEW, TIME.dt.day() < 14)).take_in() is None
    assert_frame_equal(shop.history(), by_month(months(rows, 0, 15)))
    assert shop.send(rows.filter(NEW)).take_in() is None
    assert_frame_equal(shop.history(), by_month(rows))


def test_an_invoice_of_several_lines_with_a_mistyped_year_is_set_aside(tmp_path):
    rows = order_lines(4, 16, days=range(1, 29))
    shop = Shop(tmp_path, "lines").send(months(rows, 0, 15))
    shop.take_in()
    invoice = [line(f"00{each}", date(2025, 4, 15), 5) for each in (1, 2, 3, 4)]
    assert shop.send(pl.concat([rows.filter(NEW), *invoice])).take_in() is None
    assert_frame_equal(shop.history(), by_month(rows))


@pytest.mark.parametrize("day", [date(2023, 5, 7), date(2023, 12, 28), date(2023, 12, 31)])
def test_a_backdated_line_in_a_rolling_export_is_added_once(day, tmp_path):
    shop, late = shop_of(tmp_path, "lines"), line("004", day, 9)
    for first, end in ((12, 15), (13, 16)):
        assert shop.send(pl.concat([late, months(LINES, first, end)])).take_in() is None
        assert_frame_equal(shop.history(), by_month(pl.concat([late, months(LINES, 0, end)])))


def test_a_late_line_is_added_once_if_a_run_dies_before_its_manifest(tmp_path, monkeypatch):
    shop, late = shop_of(tmp_path, "lines"), line("004", date(2023, 5, 7), 9)
    shop.send(pl.concat([late, months(LINES, 13, 16)]))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Store, "put_record", lambda *_: sys.exit())
        shop.take_in()
    for _ in range(2):
        assert_frame_equal(shop.history(), by_month(pl.concat([late, months(LINES, 0, 16)])))
        assert shop.take_in() is None


@pytest.mark.parametrize("layout", DATA)
@pytest.mark.parametrize("name", ["sales.csv", "later.csv"])
def test_accepting_new_ids_moves_the_history_to_them(layout, name, tmp_path):
    shop = shop_of(tmp_path, layout)
    assert "'001' as '1'" in shop.send(months(DATA[layout], 12, 16).with_columns(NUMBER), name).take_in()
    assert accept(shop.product) and shop.take_in() is None
    assert_frame_equal(shop.history(), TABLE.with_columns(NUMBER.cast(str)).sort("time", "series"))


def test_a_mapping_that_is_taken_back_restores_both_histories(tmp_path):
    shop = shop_of(tmp_path, "long").send(months(TABLE, 14, 15))
    shop.configure(id_map={"001": "002"})
    assert shop.take_in() is None
    assert_frame_equal(shop.history(), by_month(months(TABLE, 0, 15).with_columns(SERIES.replace("001", "002"))))
    shop.configure(id_map={})
    assert shop.take_in() is None
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))


def test_accept_takes_only_what_has_been_shown(tmp_path):
    shop = shop_of(tmp_path, "long")
    shop.send(TABLE.filter(~NEW | (NUMBER <= 2))).take_in()
    shop.send(where(TABLE, NEW, value=VALUE * 1000))
    with pytest.raises(InputError, match="had not been shown"):
        accept(shop.product)
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))


def test_with_nothing_stored_an_odd_last_month_is_left_out_until_it_is_accepted(tmp_path):
    shop = Shop(tmp_path).send(rows := TABLE.filter(~NEW | (NUMBER <= 2)))
    assert "only 2 of the 20" in " ".join(ingest(shop.product).manifest.warnings)
    assert shop.take_in() is None
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))
    accept(shop.product)
    assert_frame_equal(shop.history(), rows)


def test_a_withdrawn_row_stays_out_of_later_exports_and_a_period_can_go_after_its_file(tmp_path):
    wrong = line("002", date(2024, 2, 5), 40)
    shop = Shop(tmp_path, "lines").send(pl.concat([wrong, months(LINES, 0, 15)]))
    shop.take_in()
    withdraw(shop.product, "sales.csv", [2])
    assert_frame_equal(shop.history(), months(TABLE, 0, 15))
    shop.send(pl.concat([months(LINES, 12, 16), wrong])).take_in()
    withdraw(shop.product, series="003", day=date(2023, 2, 9))
    assert_frame_equal(shop.history(), TABLE.filter((NUMBER != 3) | (month(1) != TIME)))


def test_withdrawing_the_only_file_starts_afresh(tmp_path):
    shop = Shop(tmp_path, delete_ingested=True).send(TABLE.with_columns(SERIES + "x"))
    shop.take_in()
    assert "No row is left" in withdraw(shop.product, "sales.csv")[0]
    shop.send(TABLE).take_in()
    assert_frame_equal(shop.history(), TABLE)
