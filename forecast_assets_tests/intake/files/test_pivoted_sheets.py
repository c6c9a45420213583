"""One made-up panel, laid out as planners, pivot tables and statistics offices do. Each gives every value back."""

import os
from datetime import date, datetime, timedelta
from itertools import cycle

import pytest

from forecast_assets.core.errors import InputError
from forecast_assets_tests.intake.tables import months, read, save

MONTHS = months(24)
TEA = [1990 + 7 * at % 31 for at in range(24)]  # sales that look like years
COFFEE = [3000 + 11 * at % 37 for at in range(24)]
BOTH = [tea + coffee for tea, coffee in zip(TEA, COFFEE, strict=True)]
DOWN = list(zip(MONTHS, TEA, COFFEE, strict=True))
ACROSS = [["Tea", *TEA], ["Coffee", *COFFEE]]
NAMES = [f"{month:%b}" for month in MONTHS]
NAMED = list(zip(NAMES, TEA, COFFEE, strict=True))
MERGED_YEARS = [month.year if month.month == 1 else "" for month in MONTHS]


def spelled(pattern):
    return [month.strftime(pattern) for month in MONTHS]


def panel(**series):
    return {(name, month): value for name, own in series.items() for month, value in zip(MONTHS, own, strict=True)}


SHEETS = {
    "items across": [["date", "Tea", "Coffee"], *DOWN],
    "with a total and a price": [
        ["Month", "Tea", "Coffee", "Total", "Unit price"],
        *([*row, sum(row[1:]), 2.5] for row in DOWN),
    ],
    "units under the header": [["Title"], [], ["date", "Tea", "Coffee"], ["", "kg", "kg"], *DOWN],
    "metadata beside dates that stand last": [
        ["Tea", "Coffee", ""],
        ["kg", "bags", "Unit"],
        ["A1K", "A2K", "Series ID"],
        *([tea, coffee, month] for month, tea, coffee in DOWN),
    ],
    "day counts under no name": [["", "Tea", "Coffee"], *([(at - date(1899, 12, 30)).days, *row] for at, *row in DOWN)],
    "months as decimals": [["Month", "Tea", "Coffee"], *([float(f"{at:%Y.%m}"), *row] for at, *row in DOWN)],
    "a total and an average": [["Item", *MONTHS], *ACROSS, ["Total", *BOTH], ["Average", *(sum / 2 for sum in BOTH)]],
    "a budget marked above": [
        ["", "Actual", *[""] * 23, "Budget"],
        ["Item", *months(26)],
        *([*row, 9, 9] for row in ACROSS),
    ],
    "a budget marked below": [
        ["Item", *months(26)],
        ["", *["Actual"] * 24, "Forecast", "Forecast"],
        *([*row, 9, 9] for row in ACROSS),
    ],
    "an outline": [["Row Labels", *MONTHS], ["Europe", *BOTH], ["Drinks", *BOTH], *ACROSS, ["Grand Total", *BOTH]],
    "provisional figures": [["geo", *MONTHS, "2024-01-01"], *([*row[:-1], f"{row[-1]} ep", ": c"] for row in ACROSS)],
    "items named once": [
        ["Item", "Month", "Qty"],
        *([name if month == MONTHS[0] else "", month, value] for (name, month), value in panel(Tea=TEA).items()),
        ["Tea Total", "", sum(TEA)],
        *([name if month == MONTHS[0] else "", month, value] for (name, month), value in panel(Coffee=COFFEE).items()),
    ],
    "months named once": [
        ["Month", "Item", "Qty"],
        *(row for month, tea, coffee in DOWN for row in ([month, "Tea", tea], ["", "Coffee", coffee])),
    ],
    "metadata under the header": [
        ["", "Tea", "Coffee"],
        ["Unit", "$m", "$m"],
        ["Collection month", 1, 1],
        ["Series start", MONTHS[0], MONTHS[0]],
        ["Notes"],
        ["Series ID", "A3348591K", "A3348600A"],
        *DOWN,
        [],
        ["Source: made up"],
    ],
    "unnamed years and months down": [["", "", "Tea", "Coffee"], *zip(MERGED_YEARS, NAMES, TEA, COFFEE, strict=True)],
    "years among months": [
        ["Title", "Tea", "Coffee"],
        ["CDID", "J5EK", "J5EL"],
        [2022, 9, 9],
        [2023, 9, 9],
        ["2022 Q1", 9, 9],
        *zip(spelled("%Y %b"), TEA, COFFEE, strict=True),
    ],
    "yearly totals": [["Month", "Tea", "Coffee"], *DOWN[:12], ["2022 Total", 9, 9], *DOWN[12:], ["Total 2023", 9, 9]],
    "a pivot table's outline": [
        ["Row Labels", "Tea", "Coffee"],
        [2022, 9, 9],
        *NAMED[:12],
        [2023, 9, 9],
        ["Qtr1", 9, 9],
        *NAMED[12:],
        ["Grand Total", 9, 9],
    ],
    "YY-Mon": [["item", *spelled("%y-%b")], *ACROSS],
    "Mon-YY taken for days": [["item", *(date(2024, month.month, month.year % 100) for month in MONTHS)], *ACROSS],
    "a legend": [["TIME", *spelled("%Y-%m")], ["GEO (Labels)"], *ACROSS, [], ["Special value"], [":", "not available"]],
    "footnoted periods": [["item", *spelled("%b. %Y")[:-1], "Dec. 2023(p)"], *ACROSS],
    "years merged over months": [["", *MERGED_YEARS], ["item", *NAMES], *ACROSS],
    "the label in the years' row": [["item", *MERGED_YEARS], ["", *NAMES], *ACROSS],
    "years repeated over numbers": [
        ["year", *spelled("%Y")],
        ["month", *(month.month for month in MONTHS)],
        ["item"],
        *ACROSS,
    ],
    "years under months": [["item", *NAMES], ["", *spelled("%Y")], *ACROSS],
    "units under the periods": [["item", *spelled("%B %Y")], ["", *["Dollars"] * 24], *ACROSS],
    "a pivot table": [
        ["Sum of Qty", "Column Labels"],
        ["", *MERGED_YEARS[:12], "2022 Total", *MERGED_YEARS[12:], "2023 Total", "Grand Total"],
        ["Row Labels", *NAMES[:12], "", *NAMES[12:], "", ""],
        *(
            [name, *own[:12], sum(own[:12]), *own[12:], sum(own[12:]), sum(own)]
            for name, *own in [*ACROSS, ["Grand Total", *BOTH]]
        ),
    ],
    "two measures a period": [
        ["", *(cell for month in spelled("%Y-%m") for cell in (month, ""))],
        ["item", *["Revenue", "Units"] * 24],
        *([name, *(cell for value in own for cell in (3 * value, value))] for name, *own in ACROSS),
    ],
    "years down for each item": [
        ["Item", "Year", *NAMES[:12], "Annual"],
        *([name, 2022 + at, *own[12 * at : 12 * at + 12], 9] for name, *own in ACROSS for at in (1, 0)),
    ],
}


@pytest.mark.parametrize(("name", "suffix"), list(zip(SHEETS, cycle(["csv", "xlsx"]))))
def test_a_sheet_needs_no_flags(tmp_path, name, suffix):
    width = max(map(len, SHEETS[name]))
    rows = [[*row, *[""] * (width - len(row))] for row in SHEETS[name]]
    values = read(save(tmp_path / f"sales.{suffix}", rows)).values
    assert {cell: value for cell, value in values.items() if value is not None} == panel(Tea=TEA, Coffee=COFFEE)


@pytest.mark.parametrize(
    "rows",
    [
        [["Year", *NAMES[:12]], [2022, *TEA[:12]], [2023, *TEA[12:]], [2024]],
        [[*NAMES[11::-1], "Year"], [*TEA[11::-1], 2022], [*TEA[:11:-1], 2023]],
        [["", *range(1, 13)], [2022, *TEA[:12]], [2023, *TEA[12:]]],
        [["Month", 2022, 2023], *zip(NAMES, TEA[:12], TEA[12:], strict=False), ["Average", 1, 2]],
        [["", "sales"], *zip(MONTHS, TEA, strict=True)],
    ],
)
def test_one_series_against_years_and_months(tmp_path, rows):
    assert read(save(tmp_path / "a.csv", rows)).values == panel(total=TEA)


@pytest.mark.parametrize("first", [TEA, COFFEE, [45_000 + 13 * value % 97 for value in TEA]])
def test_sales_in_the_first_row_are_no_periods(tmp_path, first):
    rows = [["", "", *spelled("%b %Y")], ["", "All lines", *first], [441, "Tools", *TEA], [442, "Paint", *COFFEE]]
    wanted = {" | All lines": first, "441 | Tools": TEA, "442 | Paint": COFFEE}
    assert read(save(tmp_path / "a.csv", rows)).values == panel(**wanted)
    with pytest.raises(InputError):
        read(save(tmp_path / "a.csv", rows[1:]))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ([["date", "Store 1", "Store 2"]], ["Store 1", "Store 2"]),
        ([["date", 1001, 1002]], ["1001", "1002"]),
        ([["date", "Tea sales", "Coffee sales"]], ["Tea sales", "Coffee sales"]),
        ([["date", "Chicken stock", "Value pack"]], ["Chicken stock", "Value pack"]),
        ([["", "Food", "Food"], ["Unit", "$m", "$m"], ["Type", "Raw", "Adjusted"]], ["Food / Raw", "Food / Adjusted"]),
        ([["", "Drinks", ""], ["date", "Tea", "Coffee"]], ["Tea", "Coffee"]),
    ],
)
def test_columns_name_their_series(tmp_path, header, names):
    wanted = dict(zip(names, (TEA, COFFEE), strict=True))
    assert read(save(tmp_path / "a.csv", [*header, *DOWN])).values == panel(**wanted)


def test_items_across_can_be_by_store(tmp_path):
    rows = [["store", "date", "Tea", "Coffee"], *([store, *row] for store in (1, 2) for row in DOWN)]
    wanted = {f"{store} | {name}": own for store in (1, 2) for name, *own in ACROSS}
    assert read(save(tmp_path / "a.csv", rows)).values == panel(**wanted)


def test_a_new_column_is_a_new_series_and_stated_values_stay_variables(tmp_path):
    path = save(tmp_path / "a.csv", SHEETS["items across"])
    found = read(path).config.observations
    assert (found.layout, found.value) == ("columns", None)
    truth = read(path, value=["Tea", "Coffee"]).observed.truth
    assert set(truth["series", "variable"].rows()) == {("total", "Tea"), ("total", "Coffee")}


def test_a_measure_beside_other_numbers_is_the_value(tmp_path):
    rows = [["date", "CPI", "Weekly_Sales", "Unemployment"], *([month, 1, tea, 2] for month, tea, _ in DOWN)]
    assert read(save(tmp_path / "a.csv", rows)).values == panel(total=TEA)


@pytest.mark.parametrize("first", [["2022-13-01", "A", 5], ["2022-01-01", "A", "5 pcs"]])
def test_a_mistyped_first_row_is_no_header(tmp_path, first):
    with pytest.raises(InputError, match="row 2"):
        read(save(tmp_path / "a.csv", [["date", "sku", "qty"], first, *([day, "A", tea] for day, tea, _ in DOWN[1:])]))


def test_quarters_across_a_year(tmp_path):
    rows = [["Year", "Q1", "Q2", "Q3", "Q4"], [2022, 1, 2, 3, 4], [2023, 5, 6, "", ""]]
    found = read(save(tmp_path / "a.csv", rows))
    assert (found.config.frequency, max(found.values.items())) == ("quarter", (("total", date(2023, 4, 1)), 6))


def test_items_that_add_up_by_chance_are_no_outline(tmp_path):
    rows = [["Item", *MONTHS], ["Big", *(2 * value for value in BOTH)], ["Mix", *BOTH], *ACROSS, ["Twin", *COFFEE]]
    assert read(save(tmp_path / "a.csv", rows)).observed.ids.height == 5


def test_zeros_for_the_periods_after_a_sheet_was_saved_are_no_sales(tmp_path):
    path = save(tmp_path / "a.csv", [["Item", *months(36)], *([*row, *[0] * 12] for row in ACROSS)])
    assert len(read(path).values) == 72
    os.utime(path, (datetime(2024, 1, 9).timestamp(),) * 2)
    assert read(path).values == panel(Tea=TEA, Coffee=COFFEE)


DAYS = {date(2024, 1, 1) + timedelta(at): 100 + at for at in range(182)}  # from a Monday


@pytest.mark.parametrize(
    ("side", "shift", "weekdays"), [("Week", 0, 7), ("Week", 6, 7), ("Week ending", 6, 5), ("Week starting", -1, 5)]
)
def test_weekdays_across_are_days(tmp_path, side, shift, weekdays):
    weeks = [list(DAYS)[at : at + weekdays] for at in range(0, 182, 7)]
    rows = [[week[0] + timedelta(shift), *map(DAYS.get, week)] for week in weeks]
    found = read(save(tmp_path / "a.csv", [[side, *(f"{day:%a}" for day in weeks[0])], *rows]))
    assert found.values == {("total", day): DAYS[day] for week in weeks for day in week}


def test_numbers_up_to_31_are_days_only_if_short_months_lack_some(tmp_path):
    by_place = {(day.month, day.day): value for day, value in DAYS.items()}
    header = ["Month", *range(1, 32)]
    rows = [[f"{at:%b %Y}", *(by_place.get((at.month, day), 0) for day in range(1, 32))] for at in months(6, 2024)]
    assert read(save(tmp_path / "a.xlsx", [header, *rows])).values == {("total", at): DAYS[at] for at in DAYS}
    assert read(save(tmp_path / "a.csv", [header, *([at, *range(50, 81)] for at in MONTHS)])).observed.ids.height == 31


@pytest.mark.parametrize("header", [range(24), [f"{hour:02}:00" for hour in range(1, 25)]])
def test_clock_times_across_are_hours(tmp_path, header):
    rows = [["Date", *header], *([day, *range(100, 124)] for day in list(DAYS)[:20])]
    truth = read(save(tmp_path / "a.csv", rows)).observed.truth
    assert truth.height == 480 and (truth["time"].dt.hour() + 100.0 == truth["value"]).all()
