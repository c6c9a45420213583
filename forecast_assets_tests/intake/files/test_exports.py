"""Made-up exports of shops, workbooks and data lakes."""

import json
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import polars as pl
import pytest

from forecast_assets.core.config.inputs import Location
from forecast_assets.core.errors import InputError
from forecast_assets.intake.formats.frames import read_frame
from forecast_assets.intake.formats.reading import RawTable, read_tables
from forecast_assets.intake.spelling.ids import parse_ids
from forecast_assets.intake.spelling.numbers import parse_numbers
from forecast_assets_tests.intake.tables import months, read, save

DAYS = [date(2024, 2, 26) + timedelta(at) for at in range(28)]  # with a change of the clocks
MONTHS = months(14)


def orders(zone, hour):
    stamps = [datetime(*day.timetuple()[:3], at, 15, tzinfo=ZoneInfo(zone)) for day in DAYS for at in (hour, 12)]
    return [[f"#{at}", stamp, "MUG", 50 if at == 20 else 5] for at, stamp in enumerate(stamps)]


@pytest.mark.parametrize(("zone", "hour", "shift"), [("America/Los_Angeles", 19, 1), ("Asia/Kolkata", 2, -1)])
def test_a_day_is_the_one_written_unless_a_zone_is_given(tmp_path, zone, hour, shift):
    rows = [[name, f"{stamp:%F %T %z}", *rest] for name, stamp, *rest in orders(zone, hour)]
    path = save(tmp_path / "a.csv", [["Name", "Created at", "Lineitem sku", "Lineitem quantity"], *rows])
    found = read(path)
    assert found.values == {("MUG", day): 55 if day == DAYS[10] else 10 for day in DAYS}
    assert "written in its stamp" in found.said
    assert read(path, timezone="UTC").values["MUG", DAYS[10 + shift]] == 55


def test_hours_with_offsets_stay_instants_and_add_up_to_local_days(tmp_path):
    first = datetime(2024, 10, 24, 22, tzinfo=ZoneInfo("UTC"))
    hours = [first + timedelta(hours=at) for at in range(97)]
    rows = [[hour.astimezone(ZoneInfo("Europe/Berlin")).isoformat(), 1] for hour in hours]
    path = save(tmp_path / "a.csv", [["time", "units"], *rows])
    assert read(path).observed.truth["time"].to_list() == hours
    assert list(read(path, frequency="day").values.values()) == [24, 24, 25, 24]


def test_a_shops_export_is_dated_by_its_orders(tmp_path):
    header = (
        "Name,Email,Paid at,Fulfilled at,Total,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku"
    )
    rows = [
        [name, f"{at.day % 5}@example.com", at + timedelta(1), at + timedelta(3), 9.5, at, units, "Mug", 2.5, sku]
        for name, at, sku, units in orders("America/Chicago", 20)
    ]
    found = read(save(tmp_path / "a.csv", [header.split(","), *rows]))
    assert found.values["MUG", DAYS[10]] == 55
    assert "dated by 'Created at', not by 'Paid at', 'Fulfilled at'" in found.said
    assert (
        read(save(tmp_path / "a.csv", [header.split(","), *([*row[:-1], ""] for row in rows)])).values["Mug", DAYS[10]]
        == 55
    )


def test_the_sheet_with_dates_and_quantities_is_taken(tmp_path):
    header = "Row ID,Order ID,Order Date,Ship Date,Region,Product Name,Product ID,Category,Sales,Quantity,Profit"
    lines = [
        [at, f"CA-{at}", day, day + timedelta(4), "NS"[at % 2], f"Thing {at % 5}", f"P-{at % 3}", "Office", 9.5, 2, -1]
        for at, day in enumerate(DAYS * 3)
    ]
    sheets = {
        "People": [["Person", "Region"], ["Manager", "N"]],
        "Returns": [["Order ID", "Date", "Quantity"], ["CA-1", DAYS[3], 1]],
        "Orders": [header.split(","), *lines],
    }
    found = read(save(tmp_path / "a.xlsx", **sheets))
    assert found.values == {(f"P-{item}", day): 2 for item in range(3) for day in DAYS}
    assert "The sheet 'Orders' is read" in found.said
    with pytest.raises(InputError, match=r"'Orders', 'Online' each hold.*--sheet"):
        read(save(tmp_path / "a.xlsx", **sheets, Online=sheets["Orders"]))


@pytest.mark.parametrize("decimal", [None, ","])
@pytest.mark.parametrize("form", ["xlsx", "jsonl", "pandas"])
def test_a_number_cell_is_a_number_beside_text(tmp_path, form, decimal):
    rows = [["A", 1.125], ["B", "-"], ["C", 7], ["D", "2,5"], [1.125, "1.125"]]
    location = Location(path=f"a.{form}", decimal=decimal)
    if form == "pandas":
        table = RawTable.of(read_frame(pd.DataFrame(rows, columns=["sku", "qty"])).table, "frame", location)
    else:
        (tmp_path / "a.jsonl").write_text("\n".join(json.dumps({"sku": sku, "qty": qty}) for sku, qty in rows))
        save(tmp_path / "a.xlsx", [["sku", "qty"], *rows])
        table = read_tables(location, tmp_path)[0]
    assert parse_numbers(table, "qty").values.to_list() == [1.125, None, 7, 2.5, 1125]
    assert parse_ids(table, "sku")[-1] == "1.125"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("name", ["Ramp™", "Café", "5 €", "Øl"])
def test_one_unusual_letter_far_down_keeps_its_meaning(tmp_path, encoding, name):
    (tmp_path / "a.csv").write_text("sku,qty\n" + f"{'Bowl' * 100},1\n" * 600 + f"{name},1\n", encoding=encoding)
    table = read_tables(Location(path="a.csv"), tmp_path)[0]
    assert (table.frame["sku"][-1], bool(table.notes)) == (name, encoding == "cp1252")


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_partitions_folder_is_decoded(tmp_path, suffix):
    for city in ("New%20York", "A%2FB+C", "__HIVE_DEFAULT_PARTITION__"):
        (folder := tmp_path / "set" / f"city={city}").mkdir(parents=True)
        getattr(pl.DataFrame({"date": MONTHS, "units": 5}), f"write_{suffix}")(folder / f"0.{suffix}")
    assert read(tmp_path / "set", id=["city"]).observed.ids["city"].to_list() == ["", "A/B+C", "New York"]
