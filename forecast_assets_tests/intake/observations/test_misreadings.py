"""Tables that invite a wrong reading. Each gives the right values, a warning, or a question."""

from datetime import UTC, date, datetime, timedelta
from unicodedata import normalize
from zoneinfo import ZoneInfo

import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import InputError
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets.intake.propose.inference import propose
from forecast_assets.intake.sources.reading import read_sources

MONTHS = [date(2022 + at // 12, at % 12 + 1, 1) for at in range(24)]
DAYS = [date(2023, 1, 1) + timedelta(at) for at in range(140)]


def save(path, header, rows):
    separator = ";" if ";" in header else ","
    path.write_text("\n".join([header, *(separator.join(map(str, row)) for row in rows)]), encoding="utf-8")
    return path


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        settings = propose("p", save(tmp_path / "data.csv", header, rows), tmp_path, **options).settings
        config = parse_config(settings, "test")
        return config, read_observations(config, tmp_path)

    return read


@pytest.fixture
def plan(read, tmp_path):
    def plan(header, rows):
        options = {"forecasts": save(tmp_path / "plan.csv", header, rows), "policy": "blend"}
        config, _ = read("Month,SKU,Units", [(month, "A", 5) for month in MONTHS], **options)
        return read_sources(config, tmp_path)

    return plan


@pytest.mark.parametrize(
    ("other", "measure"),
    [
        ("SalesOrderNumber", "Amount"),
        ("Sales Order", "Amount"),
        ("Sales No.", "Amount"),
        ("Sales Channel", "Revenue"),
        ("Units in Stock", "Shipped"),
        ("Qty on hand", "Shipped"),
        ("Amount", "Order Quantity"),
        ("Amount", "Qty Order"),
        ("Amount", "Number of units"),
        ("Amount", "Units per store"),
    ],
)
def test_a_label_or_a_stock_is_not_the_demand(read, other, measure):
    _, observed = read(f"{other},Date,SKU,{measure}", [(500 + at, month, "A", 2) for at, month in enumerate(MONTHS)])
    assert observed.truth["value"].to_list() == [2] * 24


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("Month,Customer Count,Revenue", [(month, 1, 2) for month in MONTHS], "'Customer Count', 'Revenue'.*--value"),
        ("date,sales", [(date(2010 + at // 2, 1 + at % 2 * 6, 1), 3) for at in range(12)], "2 quarters.*ency year"),
        ("SKU,2024-01,2024-02,2024-03", [("A", 1, 2, 3), ("A", 4, 5, 6), ("B", 1, 1, 1)], "--layout lines"),
        ("SKU,Jan,Feb,Mar", [("A", 1, 2, 3)], "'Jan' do not say which year"),
        ("SKU,1-Jan,8-Jan,15-Jan", [("A", 1, 2, 3)], "a day with no year"),
        ("SKU,01-Jan,01-Feb,01-Mar", [("A", 1, 2, 3)], "a day with no year"),
        ("Datum;Artikel;Menge", [(day, sku, "1.250") for day in MONTHS for sku in ("10.1", "10.2")], "--decimal"),
    ],
)
def test_it_asks(read, header, rows, message):
    with pytest.raises(InputError, match=message):
        read(header, rows)


def test_half_years_add_up_to_years(read):
    rows = [(date(2010 + at // 2, 1 + at % 2 * 6, 1), 3) for at in range(12)]
    assert read("date,sales", rows, frequency="year")[1].truth["value"].to_list() == [6] * 6


@pytest.mark.parametrize(
    ("weekdays", "value", "gaps"), [(range(5), 9.5, "unknown"), ((0, 2, 4), 9.5, "unknown"), (range(5), 9, "zero")]
)
def test_days_with_no_quote_are_unknown(read, weekdays, value, gaps):
    config, observed = read("date,close", [(day, value) for day in DAYS if day.weekday() in weekdays])
    assert (config.frequency, observed.gaps) == ("day", gaps)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "Asia/Tokyo", "America/New_York"])
@pytest.mark.parametrize("days", [MONTHS, DAYS], ids=["months", "days"])
def test_local_midnights_in_utc_need_their_zone(read, zone, days):
    stamps = [datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(zone)).astimezone(UTC) for day in days]
    rows = [(stamp.isoformat(), 4) for stamp in stamps]
    with pytest.raises(InputError, match=r"midnights of another zone.*--timezone"):
        read("date,sales", rows)
    assert read("date,sales", rows, timezone=zone)[1].truth["time"].to_list() == stamps


def test_a_daily_reading_in_the_evening_is_no_midnight(read):
    assert read("date,sales", [(f"{day} 18:00", 4) for day in DAYS])[1].truth["time"][0].date() == DAYS[0]


@pytest.mark.parametrize("name", ["W/E", "weekending", "W/E date"])
def test_a_week_that_ends_on_sunday_starts_on_monday(read, name):
    assert read(f"{name},units", [(day, 4) for day in DAYS[::7]])[1].truth["time"][0].date() == date(2022, 12, 26)


@pytest.mark.parametrize("options", [{}, {"value": "Quantité", "id": ["Référence"]}])
def test_decomposed_accents_are_the_same_letters(read, options):
    forms = zip(MONTHS, ["NFC", "NFD"] * 12, strict=True)
    rows = [(month, normalize(form, name), 1, 500) for month, form in forms for name in ("Café", "Thé")]
    _, observed = read(normalize("NFD", "Mois;Référence;Quantité;Chiffre"), rows, **options)
    assert observed.truth["series", "value"].rows() == [("Café", 1)] * 24 + [("Thé", 1)] * 24


def test_closing_zeros_are_reported_unless_zeros_are_usual(read):
    def warnings(values):
        return " ".join(read("month,units", zip(MONTHS, values, strict=True))[1].report.warnings)

    assert "0 in the last 4 periods" in warnings([7] * 20 + [0] * 4)
    assert "0 in the last" not in warnings([7, 7, 0] * 8)
    days = [(f"2024-01-{day:02}", shop, 5 * (day % 7 > 0)) for day in range(1, 29) for shop in "ABCDE"]
    assert "0 in the last" not in " ".join(read("day,shop,units", days)[1].report.warnings)  # shut on Sundays


def test_a_series_that_is_only_named_like_a_sum_is_reported(read):
    rows = [(month, *row) for month in MONTHS for row in (("A", 1), ("B", 2), ("All products", 4))]
    assert "'All products' is read as a series" in " ".join(read("Month,Product,Units", rows)[1].report.warnings)


@pytest.mark.parametrize(
    ("name", "semantics"), [("Wind turbines", "sum"), ("Wind speed (m/s)", "mean"), ("boiler_temp_c", "mean")]
)
def test_only_a_level_is_averaged(read, name, semantics):
    assert read(f"date,{name}", [(day, 3) for day in DAYS], frequency="month")[0].semantics(name) == semantics


def test_german_years_and_months(read):
    assert read("Jahr;Umsatz", [(year, 5) for year in range(2005, 2020)])[0].frequency == "year"
    _, observed = read("Jahr;Monat;Umsatz", [(month.year, month.month, 5) for month in MONTHS])
    assert observed.truth["time"].dt.date().to_list() == MONTHS


def test_a_column_named_like_the_observations_is_not_taken_over_a_plan(plan):
    rows = [("A", MONTHS[at + 1], MONTHS[at], 111, 222) for at in range(20)]
    with pytest.raises(InputError, match=r"'Units', 'Plan'.*forecasts.value"):
        plan("SKU,Month,issue_date,Units,Plan", rows)
    for header, name, value in (("Units,Forecast", "Forecast", 222), ("Units,lead", "Units", 111)):
        sources = plan(f"SKU,Month,issue_date,{header}", rows)
        assert set(sources.rows["value"]) == {value}
        assert f"The forecasts are read from '{name}'." in sources.report.notes


def test_a_plan_with_one_column_per_period(plan):
    sources = plan(
        "SKU,issue_date,Sep 2023,Oct 2023,Total", [("A", "2023-07-15", 1, 2, 3), ("A", "2023-08-15", "", 4, 4)]
    )
    rows = sources.rows.sort("value")["issue_time", "valid_time", "value"].rows()
    assert [(issue.month, valid.month, value) for issue, valid, value in rows] == [(7, 9, 1), (7, 10, 2), (8, 10, 4)]
    assert any("Not read: 'Total'" in note for note in sources.report.notes)
