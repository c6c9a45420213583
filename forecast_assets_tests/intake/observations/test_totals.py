"""Totals that would come out wrong: parts of periods, sums with holes, sums of series, stray dates and overlaps."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from forecast_assets.core.config import load_config
from forecast_assets.core.errors import ConfigError
from forecast_assets.intake.periods.semantics import truth_periods
from forecast_assets_tests.intake.observations.test_observations import HEADER, daily, reasons, utc, values
from forecast_assets_tests.intake.observations.test_semantics import HOUR, START, feed, latest, product

STRAY = "the date is far from all others"


def monthly(names, months=24, value=lambda name, month: 10 + month):
    return "".join(
        f"{name},{2022 + at // 12}-{at % 12 + 1:02},{value(name, at)}\n" for name in names for at in range(months)
    )


def on_days(days, months):
    return "".join(f"A,{2022 + at // 12}-{at % 12 + 1:02}-{day:02},2\n" for at in months for day in days)


@pytest.mark.parametrize("stray", ["2024-10-15", "2024-02-28", "2023-12-31", "2021-06-15"])
def test_a_line_with_a_mistyped_year_or_month_is_set_aside(read, stray):
    observed = read(HEADER + on_days((3, 9, 17, 28), range(22)) + f"A,{stray},5\n", layout="lines")
    assert (observed.report.first, observed.through) == (utc(2022, 1, 1), utc(2023, 11, 1))
    assert reasons(observed) == {STRAY: 1}


@pytest.mark.parametrize(("typed", "months"), [("2024-02", 25), ("2024-03", 25), ("2025-01", 25), ("2024-03", 26)])
def test_one_row_of_a_month_that_is_dated_later_is_set_aside(read, typed, months):
    text = HEADER + monthly("ABCDEFGH", months).replace("A,2024-01", f"A,{typed}")
    observed = read(text)
    assert (observed.through, reasons(observed)) == (utc(2024, months - 23, 1), {STRAY: 1})


def test_a_misdated_row_is_set_aside_in_a_file_of_one_month(read):
    assert reasons(read(HEADER + monthly("ABCDEFGHIJ", 1).replace("A,2022-01", "A,2022-03"))) == {STRAY: 1}


def test_a_whole_month_with_a_year_that_is_still_to_come_is_set_aside(read):
    assert read(HEADER + monthly("ABCDEFGH").replace("2023-12", "2043-12")).through == utc(2023, 12, 1)


def test_a_shop_that_opens_again_and_a_slow_item_are_no_strays(read):
    decembers = "".join(daily(date(year, 12, 1), date(year, 12, 31)) for year in (2022, 2023))
    assert read(HEADER + decembers, layout="lines").through == utc(2024, 1, 1)
    closed = daily(date(2023, 9, 1), date(2023, 12, 22)) + daily(date(2024, 1, 3), date(2024, 1, 3))
    assert not reasons(read(HEADER + closed, product={"frequency": "day"}))
    for seed in range(5):
        days = np.random.default_rng(seed).choice(900, 25)
        slow = "".join(f"A,{date(2022, 1, 1) + timedelta(int(day))},1\n" for day in days)
        assert STRAY not in reasons(read(HEADER + slow, layout="lines"))


@pytest.mark.parametrize(("last_days", "through"), [((1, 2, 3, 4), 11), ((2, 7, 12, 17), 11), ((2, 12, 22, 28), 12)])
def test_quiet_months_do_not_make_a_part_of_a_month_whole(read, last_days, through):
    quiet = (4, 8, 12)
    lines = on_days((2, 7, 12, 17, 22, 28), set(range(22)) - set(quiet)) + on_days((3,), quiet)
    assert read(HEADER + lines + on_days(last_days, [22]), layout="lines").through == utc(2023, through, 1)


def test_a_month_that_ends_on_a_weekend_is_whole(read):
    days = pl.date_range(date(2023, 1, 2), date(2023, 4, 28), eager=True)
    lines = "".join(f"A,{day},1\n" for day in days if day.weekday() < 5)
    assert read(HEADER + lines, layout="lines").through == utc(2023, 5, 1)


@pytest.mark.parametrize("layout", ["long", "lines"])
def test_a_file_that_starts_on_the_twentieth_leaves_that_month_out(read, layout):
    observed = read(HEADER + daily(date(2024, 1, 20), date(2024, 3, 31)), layout=layout)
    assert values(observed) == {"2024-02-01": 29, "2024-03-01": 31}


@pytest.mark.parametrize("missing", [1, 4])
def test_a_sum_that_lacks_a_sample_is_unknown(read, missing):
    hours = [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(72) if not 30 <= hour < 30 + missing]
    text, days = HEADER + "".join(f"A,{hour},1\n" for hour in hours), {"frequency": "day"}
    assert values(read(text, product=days)) == {"2024-01-01": 24, "2024-01-03": 24}
    assert values(read(product=days | {"variables": {"value": {"coverage": 0.8}}}))["2024-01-02"] == 24 - missing
    rain = truth_periods(feed([1] * (24 - missing), HOUR), product("day", {"semantics": "sum"}))
    assert latest(rain) == {START: None}


def test_christmas_day_does_not_make_december_unknown(read):
    text = daily(date(2023, 10, 1), date(2024, 2, 29), value=1.5).replace("A,2023-12-25,1.5\n", "")
    found = values(read(HEADER + text.replace("A,2023-11-08,1.5\n", ""), gaps="unknown"))
    assert found["2023-12-01"] == 45 and "2023-11-01" not in found


@pytest.mark.parametrize("name", ["Total", "Gesamt", "Company", ""])
def test_the_sum_of_the_other_series_is_set_aside(read, name):
    members = ["A", "B", "Colgate Total"] if name == "Total" else "ABC"
    observed = read(HEADER + monthly(members) + monthly([name], value=lambda _, month: 3 * (10 + month)))
    assert observed.ids["series"].to_list() == list(members)


def test_subtotals_are_set_aside(read):
    rows = [("N", "a", 1), ("N", "b", 2), ("N", "Total", 3), ("S", "a", 4), ("S", "b", 5), ("S", "Total", 9)]
    text = "".join(
        monthly([f"{shop},{sku}"], 3, lambda _, at, size=size: size * (at + 1))
        for shop, sku, size in [*rows, ("Total", "", 12)]
    )
    assert read("shop,sku,time,value\n" + text, id=["shop", "sku"]).ids["series"].to_list() == [
        "N | a",
        "N | b",
        "S | a",
        "S | b",
    ]


@pytest.mark.parametrize("overlap", ["auto", "replace"])
@pytest.mark.parametrize("backdated", ["2023-01-15", "2023-09-20"])
def test_a_backdated_line_adds_only_itself_to_exports_that_overlap(read, overlap, backdated):
    first, second = daily(date(2023, 1, 1), date(2023, 12, 31)), daily(date(2023, 10, 1), date(2024, 1, 31))
    observed = read(HEADER + first, f"{HEADER}{second}A,{backdated},7\n", layout="lines", overlap=overlap)
    assert observed.truth["value"].sum() == 365 + 31 + 7


def test_a_later_file_with_a_part_of_the_lines_counts_none_twice(read):
    year = daily(date(2023, 1, 1), date(2023, 12, 31)).splitlines(keepends=True)
    for part in (year[::5], [line for at, line in enumerate(year) if at % 4]):
        assert read(HEADER + "".join(year), HEADER + "".join(part), layout="lines").truth["value"].sum() == 365


def test_a_successor_takes_over_and_adds_up_where_both_sell(read):
    text = HEADER + "A,2024-01,5\nA,2024-02,3\nB,2024-02,4\nB,2024-03,6\nC,2024-04,7\n"
    assert list(values(read(text, id_map={"A": "B", "B": "C"}), "C").values()) == [5, 7, 6, 7]
    assert list(values(read(HEADER + monthly("AB", 3), id_map={"A": "B"}), "B").values()) == [10, 11, 12]
    with pytest.raises(ConfigError, match="circle"):
        read(id_map={"A": "B", "B": "A"})


def test_one_id_column_can_be_mapped_and_yaml_keeps_ids_as_text(read, tmp_path):
    (path := tmp_path / "p.yaml").write_text("frequency: month\nobservations: {path: x, id_map: {sku: {001: NO}}}")
    id_map = load_config(path).observations.id_map
    observed = read("shop,sku,time,value\n001,001,2024-01,1\nS,001,2024-01,2\n", id=["shop", "sku"], id_map=id_map)
    assert observed.ids["series"].to_list() == ["001 | NO", "S | NO"]
