"""What is inferred from a file alone, and what is asked instead."""

from datetime import date, datetime, timedelta

import pytest

from forecast_assets.core.config import load_config, parse_config
from forecast_assets.core.errors import InputError
from forecast_assets.intake.propose.inference import propose

DAYS = [date(2023, 1, 1) + timedelta(days=day) for day in range(400)]
MONTHS = [day for day in DAYS if day.day == 1]
STAMPS = [datetime(2024, 1, 1) + timedelta(minutes=5 * step) for step in range(50)]


@pytest.fixture
def infer(tmp_path):
    """The config that `init` would write for a table, read back from its file."""

    def infer(header, rows, **options):
        (tmp_path / "data.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
        proposal = propose("shop", tmp_path / "data.csv", tmp_path, **options)
        (tmp_path / "shop.yaml").write_text(proposal.yaml(), encoding="utf-8")
        config = load_config(tmp_path / "shop.yaml")
        assert config == parse_config(proposal.settings, "test")
        return config

    return infer


def roles(config):
    return config.observations.id, config.observations.time, config.observations.value


def test_order_lines(infer):
    rows = [
        f"{at},S{at % 7},Thing {at % 7},{at % 5 + 1},{day:%d/%m/%Y},2.5,{at % 3}" for at, day in enumerate(DAYS[9:])
    ]
    config = infer("InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID", rows)
    assert roles(config) == (("StockCode",), ("InvoiceDate",), ("Quantity",))
    found = config.observations
    assert (found.path, found.layout, found.gaps, found.day_first) == ("data.csv", "lines", "zero", True)
    assert (config.frequency, config.start) == ("month", date(2023, 2, 1))  # January is not whole


def test_a_table_by_store_and_item_has_two_ids(infer):
    rows = [f"{day},{store},{item},{day:%A},3" for day in DAYS[:30] for store in (1, 2) for item in (1, 2)]
    config = infer("date,store,item,weekday,sales", rows)
    assert (roles(config), config.frequency) == ((("store", "item"), ("date",), ("sales",)), "day")


def test_a_column_of_numbers_that_makes_the_table_whole_is_an_id(infer):
    config = infer("plant,date,qty", [f"{plant},{month},5" for month in MONTHS for plant in (1, 2)])
    assert (config.observations.id, config.observations.layout) == (("plant",), "long")


def test_a_column_called_week_holds_weeks_and_not_months(infer):
    assert infer("week,qty", ["202401,1", "202402,1", "202403,1"]).frequency == "week"


def test_a_wide_sheet_is_keyed_by_its_code_and_not_its_description(infer):
    config = infer("Part,Name,2024-Q1,2024-Q2,Total", ["1,Bolt,1,2,3", "2,Nut,0,2,2"])
    assert (config.observations.layout, config.observations.id, config.frequency) == ("wide", ("Part",), "quarter")


def test_a_year_and_a_month_are_one_time(infer):
    config = infer("Year,Month,Passengers", [f"{month.year},{month.month},{100 + month.month}" for month in MONTHS])
    assert (roles(config), config.frequency) == (((), ("Year", "Month"), ("Passengers",)), "month")


def test_a_log_is_a_nowcast_for_init_and_keeps_its_sign_for_a_single_forecast(infer):
    rows = [f"{stamp:%F},{stamp:%R},roof,{at / 10 - 2:.1f},{50 + at}" for at, stamp in enumerate(STAMPS)]
    config = infer("Date,Time,station,temperature,humidity", rows)
    assert roles(config) == (("station",), ("Date", "Time"), ("temperature", "humidity"))
    assert (config.kind, config.frequency) == ("nowcast", "5min")
    single = infer("Date,Time,station,temperature,humidity", rows, nowcast=False, frequency="hour")
    assert (single.kind, single.observations.returns, single.semantics("temperature")) == ("demand", "signed", "mean")


@pytest.mark.parametrize(
    ("name", "first", "start"),
    [("week", 0, "sunday"), ("week", 1, "monday"), ("week", 6, "sunday"), ("week_ending", 0, "monday")],
)
def test_the_week_start_follows_the_stamps(infer, name, first, start):
    config = infer(f"{name},units", [f"{day},4" for day in DAYS[first::7]])
    assert (config.frequency, config.week_start) == ("week", start)


def test_a_product_with_sources_starts_where_they_do(infer, tmp_path):
    issues = (f"met,{day},{day + timedelta(1)},5" for day in DAYS[20:30])
    (tmp_path / "issued.csv").write_text("\n".join(["source,issue_time,valid_time,value", *issues]))
    config = infer("time,value", [f"{day},4" for day in DAYS[:40]], forecasts=tmp_path / "issued.csv")
    assert (config.kind, config.start, config.forecasts[0].path) == ("sources", DAYS[20], "issued.csv")


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("paid,shipped,qty", ["2024-01-01,2024-01-02,1"], "'paid', 'shipped'.*--time"),
        ("month,revenue,visitors", [f"{month},1,2" for month in MONTHS], "'revenue', 'visitors'.*--value"),
        ("month,2023,2024", [f"{month},1,2" for month in MONTHS], "'2023', '2024'.*--value"),
        ("date,city,brand,qty", [f"{day},C{day.day % 4},B{day.day % 5},1" for day in DAYS], "'city', 'brand'.*--id"),
        ("A,2024-01-01,5", ["A,2024-02-01,6"], "Add a header row"),
        ("sku,Jan 2024,Fbe 2024,Mar 2024,Apr 2024", ["A,1,2,3,4"], "'Fbe 2024' is not a period"),
        ("year,period,qty", ["2024,1,5"], "a month, a quarter or a week"),
        ("region,sku,2024-01,2024-02", ["N,A,1,2", ",B,1,2", "S,A,1,1", "S,C,1,1", ",B,4,4"], "row 3: is blank"),
        ("sku,qty", ["A,5"], "no column of dates"),
    ],
)
def test_it_asks_when_a_table_can_be_read_in_more_than_one_way(infer, header, rows, message):
    with pytest.raises(InputError, match=message):
        infer(header, rows)
