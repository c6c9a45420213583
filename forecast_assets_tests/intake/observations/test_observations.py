"""The awkward cases of real exports, each with the value that must come out."""

import os
from datetime import UTC, date, datetime, timedelta

import polars as pl
import pytest

from forecast_assets.core.errors import InputError

HEADER = "series,time,value\n"
SENSOR = {"frequency": "5min", "kind": "nowcast"}


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def values(observed, series="A"):
    return {
        time.date().isoformat(): value for time, value in observed.truth.filter(series=series)["time", "value"].rows()
    }


def reasons(observed):
    return {entry.reason: entry.count for entry in observed.report.set_aside}


def daily(first, last, series="A", value=1):
    return "".join(f"{series},{day},{value}\n" for day in pl.date_range(first, last, eager=True))


def test_ids_keep_their_spelling(read):
    ids = ["00123", "123", "NA", "=SUM(A1)", "<b>x"]
    observed = read(HEADER + "".join(f"{name},2024-01,{at}\n" for at, name in enumerate(ids)))
    assert dict(observed.truth["series", "value"].rows()) == {name: at for at, name in enumerate(ids)}


def test_a_blank_customer_is_a_series_and_loses_no_line(read):
    text = "sku,customer,time,value\nA,,2024-01-01,2\nA,7,2024-01-01,3\nA,,2024-01-01,4\n"
    observed = read(text, id=["sku", "customer"], layout="lines")
    assert observed.truth["series", "value"].rows() == [("A | ", 6), ("A | 7", 3)]
    assert observed.ids.rows() == [("A | ", "A", ""), ("A | 7", "A", "7")]


def test_order_lines_are_summed_and_a_month_without_any_means_zero(read):
    observed = read(HEADER + "A,2024-01-05,2\nA,2024-01-28,3\nA,2024-01-28,3\nA,2024-03-02,1\nA,2024-03-29,4\n")
    assert values(observed) == {"2024-01-01": 8, "2024-03-01": 5}
    assert (observed.gaps, observed.report.used, observed.report.merged) == ("zero", 2, 3)


def test_an_old_file_ends_at_its_own_end(read):
    assert read(HEADER + "A,2009-01,1\nA,2009-02,2\n").through == utc(2009, 3, 1)


def test_two_readings_for_one_instant_are_an_error_that_names_both_rows(read):
    with pytest.raises(InputError, match=r"1\.csv, row 2 and row 4: .* 1\.5 and 3"):
        read(HEADER + "A,2024-01-01 00:00,1.5\nA,2024-01-01 00:05,2\nA,2024-01-01 00:00,3\n", product=SENSOR)


def test_a_stray_second_row_in_a_monthly_table_is_not_added_up(read):
    year = "".join(f"A,2024-{month:02},{month}\n" for month in range(1, 13))
    assert values(read(HEADER + year + "A,2024-03,3\n"))["2024-03-01"] == 3
    assert values(read(HEADER + year + year))["2024-03-01"] == 3
    with pytest.raises(InputError, match=r"row 4 and row 14.*--layout lines"):
        read(HEADER + year + "A,2024-03,9\n")


def test_another_known_at_makes_a_revision(read):
    observed = read("time,value,known_at\n2024-01,5,2024-02-01\n2024-01,7,2024-02-09 12:00\n2024-02,1,2024-03-01\n")
    assert observed.truth["value", "known_at"].rows()[:2] == [(5, utc(2024, 2, 1)), (7, utc(2024, 2, 9, 12))]
    assert (observed.report.totals[0].revised, observed.report.totals[0].in_truth) == (5, 8)


def test_a_revised_day_revises_its_week(read):
    days = "".join(f"2024-01-0{day},10,2024-01-08\n" for day in range(1, 8))
    observed = read("time,value,known_at\n" + days + "2024-01-03,4,2024-01-10\n", product={"frequency": "week"})
    assert observed.truth["value", "known_at"].rows() == [(70, utc(2024, 1, 9)), (64, utc(2024, 1, 11))]


def test_with_explicit_zeros_a_series_that_stops_is_unknown_and_reported(read):
    text = HEADER + "A,2024-01,0\nA,2024-02,1\nA,2024-03,0\nB,2024-01,4\n"
    observed = read(text)
    assert (observed.gaps, observed.report.ended.examples) == ("unknown", ("B",))
    overridden = read(text, gaps="zero")
    assert (overridden.gaps, overridden.report.ended.count) == ("zero", 0)


def test_a_meters_gap_is_unknown(read):
    hours = "".join(f"A,2024-01-01 {hour:02}:00,5\n" for hour in range(24) if hour != 7)
    assert read(HEADER + hours, product={"frequency": "hour"}).gaps == "unknown"


def test_a_day_that_lacks_many_of_a_meters_hours_has_no_total(read):
    stamps = [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(72) if not 30 <= hour < 40]
    observed = read(HEADER + "".join(f"A,{stamp},1\n" for stamp in stamps), product={"frequency": "day"})
    assert values(observed) == {"2024-01-01": 24, "2024-01-03": 24}


@pytest.mark.parametrize("layout", ["long", "lines"])
def test_a_file_that_ends_on_the_ninth_leaves_that_month_out(read, layout):
    observed = read(HEADER + daily(date(2024, 1, 1), date(2024, 3, 9)), layout=layout)
    assert values(observed) == {"2024-01-01": 31, "2024-02-01": 29}
    assert observed.through == observed.report.partial_period.start == utc(2024, 3, 1)
    assert observed.report.partial_period.amount == 9


def test_a_month_is_complete_when_its_last_line_is_as_late_as_usual(read):
    lines = "".join(f"A,2024-{month:02}-{day},1\n" for month in range(1, 7) for day in (10, 20))
    assert read(HEADER + lines).through == utc(2024, 7, 1)


def test_one_row_per_series_and_period_is_never_partial(read):
    observed = read(HEADER + "A,2024-01-28,1\nA,2024-02-27,1\nA,2024-03-02,1\n")
    assert (observed.through, observed.report.partial_period) == (utc(2024, 4, 1), None)


@pytest.mark.parametrize("stray", ["1900-01-01", "2099-06-30", "9999-12-31"])
def test_one_line_from_another_century_is_set_aside(read, stray):
    observed = read(HEADER + daily(date(2024, 1, 1), date(2024, 2, 29)) + f"A,{stray},5\n")
    assert values(observed) == {"2024-01-01": 31, "2024-02-01": 29}
    assert observed.report.set_aside[0].examples == ("inbox/1.csv, row 62",)


@pytest.mark.parametrize(("returns", "expected"), [("net", [7, 0]), ("gross", [10, 1]), ("signed", [7, -4])])
def test_returns(read, returns, expected):
    text = HEADER + "A,2024-01-03,10\nA,2024-01-30,-3\nA,2024-02-03,1\nA,2024-02-29,-5\n"
    observed = read(text, returns=returns, layout="lines")
    assert list(values(observed).values()) == expected
    if returns == "net":
        assert (observed.report.returns.amount, observed.report.returns.floored_amount) == (-8, 4)


@pytest.mark.parametrize(
    "march", ["2024-03-01", "2024-03-31", "2024-03", "Mar 2024", "202403", "Mar-24", "2024-03-01T00:00:00+01:00"]
)
def test_every_spelling_of_a_month_is_the_same_period(read, march):
    assert values(read(f"{HEADER}A,{march},5\n")) == {"2024-03-01": 5}


@pytest.mark.parametrize(("first", "week_start"), [(7, "sunday"), (8, "monday"), (13, "sunday"), (14, "monday")])
def test_no_week_is_lost_whichever_day_stamps_it(read, first, week_start):
    weeks = "".join(f"A,{date(2024, 1, first) + timedelta(weeks=week)},{week}\n" for week in range(60))
    truth = read(HEADER + weeks, product={"frequency": "week", "week_start": week_start}).truth
    assert truth["value"].to_list() == list(range(60))
    assert truth["time"][0] == utc(2024, 1, 7 if week_start == "sunday" else 8)


def local_log(first, minutes):
    instants = pl.datetime_range(first, first + timedelta(minutes=minutes), "5m", eager=True)
    walls = instants.dt.convert_time_zone("Europe/Paris").dt.strftime("%F %R")
    return instants.to_list(), [f"A,{wall},{at}\n" for at, wall in enumerate(walls)]


@pytest.mark.parametrize("direction", [1, -1])
def test_a_repeated_hour_is_told_apart_by_the_files_order(read, direction):
    instants, lines = local_log(utc(2024, 10, 26, 23), 240)
    truth = read(HEADER + "".join(lines[::direction]), product=SENSOR | {"timezone": "Europe/Paris"}).truth
    assert truth["time", "value"].rows() == [(instant, at) for at, instant in enumerate(instants)]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
def test_only_the_rows_in_an_unclear_hour_are_set_aside(read, day):
    lines = "".join(f"A,{day} 0{hour}:30,{hour}\n" for hour in range(5))
    observed = read(HEADER + lines, product=SENSOR | {"timezone": "Europe/Paris"})
    assert observed.truth["value"].to_list() == [0, 1, 3, 4]
    assert observed.report.set_aside[0].examples == ("inbox/1.csv, row 4",)


def test_a_local_day_has_its_real_length(read):
    hours = pl.datetime_range(utc(2024, 10, 25, 22), utc(2024, 10, 28, 22), "1h", eager=True)
    lines = "".join(f"A,{wall},1\n" for wall in hours.dt.convert_time_zone("Europe/Paris").dt.strftime("%F %R"))
    truth = read(HEADER + lines, product={"frequency": "day", "timezone": "Europe/Paris"}).truth
    assert truth["value"].to_list() == [24, 25, 24]


def test_a_value_for_the_hour_ending_at_midnight_belongs_to_the_day_before(read):
    lines = "".join(f"A,{datetime(2024, 1, 1) + timedelta(hours=hour)},{hour}\n" for hour in range(1, 49))
    observed = read(HEADER + lines, product={"frequency": "day"}, stamp="end")
    assert values(observed) == {"2024-01-01": sum(range(1, 25)), "2024-01-02": sum(range(25, 49))}


def test_tokens_for_no_value_are_null_and_counted(read):
    cells = ["NaN", "inf", "-", "n/a", "#DIV/0!", "", "7"]
    observed = read(HEADER + "".join(f"A,2024-0{month},{cell}\n" for month, cell in enumerate(cells, 1)))
    assert list(values(observed).values()) == [*[None] * 6, 7]
    assert observed.report.nulls == 6


def test_a_wide_sheet_loses_its_totals_and_its_months_to_come(read):
    observed = read(
        "Sales\n\nsku,Jan 2024,Feb 2024,Q1 2024,Mar 2024,Total\n,-,-,-,-,-\nA,1,2,3,,3\nB,4,,4,,4\n"
        "North total,5,2,7,,7\nColgate Total,9,9,18,,18\nGrand Total,14,11,25,,25\n"
    )
    assert observed.truth.select("series", "value").rows() == [
        ("A", 1), ("A", 2), ("B", 4), ("Colgate Total", 9), ("Colgate Total", 9)
    ]  # fmt: skip
    assert observed.through == utc(2024, 3, 1)


def test_nixtla_columns_need_no_settings(read):
    observed = read("unique_id,ds,y\nA,2024-01-31,1\nA,2024-02-29,2\n")
    assert (values(observed), observed.ids.columns) == ({"2024-01-01": 1, "2024-02-01": 2}, ["series", "unique_id"])


def test_only_the_variables_that_the_product_needs_are_kept(read):
    product = SENSOR | {"variables": {"warmth": {"from": "temp"}}}
    observed = read("time,temp,wind\n2024-01-01 00:02,5,1\n", product=product, value=["temp", "wind"])
    assert observed.truth.rows() == [("total", "temp", utc(2024, 1, 1, 0, 2), 5, None)]


@pytest.mark.parametrize("layout", ["long", "lines"])
def test_a_copy_of_a_file_and_an_overlapping_export_count_once(read, layout):
    first, second = (HEADER + daily(date(2024, month, 1), date(2024, month + 2, 1) - timedelta(1)) for month in (1, 2))
    observed = read(first, first, second, layout=layout)
    assert values(observed) == {"2024-01-01": 31, "2024-02-01": 29, "2024-03-01": 31}
    assert sum(reasons(observed).values()) == 60 + 29


def test_the_file_that_was_saved_later_corrects_the_other(read, tmp_path):
    observed = read(HEADER + "A,2024-01-01,1\nA,2024-02-01,2\n", HEADER + "A,2024-02-29,5\nA,2024-03-31,3\n")
    assert list(values(observed).values()) == [1, 5, 3]
    assert any("corrected by 'inbox/2.csv'" in warning for warning in observed.report.warnings)
    os.utime(tmp_path / "inbox/2.csv", (0, 0))
    assert list(values(read()).values()) == [1, 2, 3]


def test_files_that_disagree_throughout_need_the_overlap_setting(read):
    north, south = (HEADER + daily(date(2024, 1, 1), date(2024, 1, 31), value=value) for value in (1, 2))
    for layout in ("long", "lines"):
        with pytest.raises(InputError, match=r"observations\.overlap"):
            read(north, south, layout=layout)
        assert values(read(layout=layout, overlap="add")) == {"2024-01-01": 93}
        assert values(read(layout=layout, overlap="replace")) == {"2024-01-01": 62}


def test_one_files_day_order_settles_anothers(read):
    observed = read(HEADER + "A,13/03/2024,1\n", HEADER + "A,03/04/2024,2\n", product={"frequency": "day"})
    assert values(observed) == {"2024-03-13": 1, "2024-04-03": 2}


def test_kept_rows_stand_in_for_deleted_files_even_when_a_name_is_used_again(read, tmp_path):
    before = read(HEADER + "A,2024-01-01,1\nA,2024-01-01,2\n", layout="lines")
    before.rows.write_parquet(tmp_path / "kept.parquet")
    kept = pl.read_parquet(tmp_path / "kept.parquet")
    assert read(kept=kept, layout="lines").truth.equals(before.truth)
    (tmp_path / "inbox/1.csv").unlink()
    assert read(kept=kept, layout="lines").truth.equals(before.truth)
    kept = kept.with_columns(pl.col("saved_at") - timedelta(days=30))
    assert values(read(HEADER + "A,2024-02-01,5\n", kept=kept, layout="lines")) == {"2024-01-01": 3, "2024-02-01": 5}


def test_months_are_not_split_into_weeks(read):
    with pytest.raises(InputError, match="--frequency month"):
        read(HEADER + "A,2024-01-01,1\nA,2024-02-01,1\nA,2024-03-01,1\n", product={"frequency": "week"})


def test_a_grid_of_billions_of_cells_is_refused_before_it_is_built(read):
    lines = "".join(f"S{at},{datetime(1990, 1, 1) + timedelta(days=at, hours=at % 7)},1\n" for at in range(12_000))
    with pytest.raises(InputError, match=r"1,\d{3},\d{3},\d{3} cells \(12,000 series"):
        read(HEADER + lines, product={"frequency": "hour"})
