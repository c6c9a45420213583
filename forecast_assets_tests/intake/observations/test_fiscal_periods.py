"""Fiscal years, periods of whole weeks and a spreadsheet's weeks, from made-up files."""

from datetime import date, timedelta
from itertools import accumulate, cycle, islice

import pytest

import forecast_assets
from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import InputError
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets_tests.intake.tables import months, read, save

# The National Retail Federation's years 2022 to 2024. The second has 53 weeks.
RETAIL = [4, 5, 4] * 7 + [4, 5, 5] + [4, 5, 4] * 4
APRIL = months(36, 2021, 4)


def starts(first, weeks):
    return [first + timedelta(weeks=before) for before in accumulate(weeks, initial=0)]


def repeated(pattern, count):
    return list(islice(cycle(pattern), count))


@pytest.mark.parametrize(
    ("frequency", "first", "weeks"),
    [
        ("4-4-5", date(2021, 1, 3), repeated([4, 4, 5], 36)),
        ("4-4-5", date(2012, 1, 2), repeated([4, 4, 5], 120)),  # never a 53rd week
        ("4-4-5", date(2019, 12, 30), [4, 4, 5] * 3 + [4, 4, 6] + [4, 4, 5] * 4),
        ("4-5-4", date(2022, 1, 30), RETAIL),
        ("5-4-4", date(2021, 9, 26), repeated([5, 4, 4], 22)),
        ("13x4", date(2021, 4, 5), [4] * 30),
        ("13x4", date(2019, 12, 30), [4] * 12 + [5] + [4] * 15),
        ("4x13", date(2021, 1, 3), [13] * 9),
        ("fortnight", date(2022, 1, 6), [2] * 60),
    ],
)
@pytest.mark.parametrize("name", ["period_start", "period_end", "date"])
def test_periods_of_weeks_are_found_and_go_on(tmp_path, frequency, first, weeks, name):
    edges = starts(first, weeks)
    is_end = name == "period_end" or (name == "date" and frequency in ("4-4-5", "4-5-4"))  # the sales tell
    stamps = [edge - timedelta(1) for edge in edges[1:]] if is_end else edges[:-1]
    rows = [[name, "units"], *([stamp, 100 * count] for stamp, count in zip(stamps[:-1], weeks, strict=False))]
    found = read(save(tmp_path / "a.csv", rows))
    assert (found.config.frequency, found.observed.gaps) == (frequency, "unknown")
    assert found.values == {("total", edge): 100 * count for edge, count in zip(edges, weeks[:-1], strict=False)}
    calendar = found.config.calendar
    assert calendar.date_at(calendar.start_at(calendar.index_at(found.observed.through) + 1)) == edges[-1]


def test_periods_are_compared_per_week_so_a_53rd_week_is_forecast(tmp_path):
    edges = starts(date(2022, 1, 30), RETAIL)
    rows = [["period_start", "units"], *([edge, 100 * weeks] for edge, weeks in zip(edges, RETAIL[:20], strict=False))]
    found = forecast_assets.forecast(save(tmp_path / "a.csv", rows), preset="fast")
    assert [str(time)[:10] for time in found["time"]] == list(map(str, edges[20:26]))
    assert found["forecast"].to_list() == pytest.approx([400, 400, 500, 500, 400, 500], rel=0.02)


def test_days_add_up_to_a_retailers_periods(tmp_path):
    edges = starts(date(2022, 1, 30), RETAIL)
    rows = [["date", "units"], *([edges[0] + timedelta(day), 1] for day in range(7 * sum(RETAIL) + 3))]
    found = read(save(tmp_path / "a.csv", rows), frequency="4-5-4", year_start="february", week_start="sunday")
    assert found.values == {("total", edge): 7 * count for edge, count in zip(edges, RETAIL, strict=False)}


@pytest.mark.parametrize("settings", [{"frequency": "week"}, {"frequency": "month"}, {"frequency": "13x4"}])
def test_periods_of_weeks_are_not_read_on_another_calendar(tmp_path, settings):
    first = date(2021, 1, 3) if settings["frequency"] != "13x4" else date(2021, 1, 10)
    weeks = repeated([4, 4, 5], 36) if settings["frequency"] != "13x4" else [4] * 120
    settings = {"frequency": "4-4-5"} if settings["frequency"] == "13x4" else settings
    save(tmp_path / "a.csv", [["time", "value"], *([day, 5] for day in starts(first, weeks))])
    config = parse_config({"name": "p", "observations": {"path": "a.csv"}, **settings}, "test")
    with pytest.raises(InputError, match=r"do not fit.*--frequency"):
        read_observations(config, tmp_path)


def fiscal(month):
    return month.year + (month.month >= 4)


def period(month):
    return (month.month - 4) % 12 + 1


@pytest.mark.parametrize(
    ("header", "spell", "options"),
    [
        (["Fiscal Year", "Month"], lambda day: [fiscal(day), f"{day:%B}"], {}),
        (["Year", "Month"], lambda day: [fiscal(day), day.month], {}),
        (["FY", "Month"], lambda day: [fiscal(day) - 1, f"{day:%b}"], {"year_named": "start"}),
        (["Year", "Month"], lambda day: [f"{fiscal(day) - 1}-{fiscal(day) % 100}", f"{day:%b}"], {}),
        (["Fiscal Year", "Period"], lambda day: [fiscal(day), period(day)], {"year_start": "april"}),
        (["period"], lambda day: [f"FY{fiscal(day) % 100}-P{period(day):02}"], {"year_start": "Apr"}),
        (["fiscal_period"], lambda day: [f"{fiscal(day)}{period(day):02}"], {"year_start": "4"}),
        (["Fiscal Year", "Period", "Start"], lambda day: [fiscal(day), period(day), day], {}),
    ],
)
def test_months_of_a_year_from_april(tmp_path, header, spell, options):
    path = save(tmp_path / "a.csv", [[*header, "Units"], *([*spell(day), at + 1] for at, day in enumerate(APRIL))])
    assert read(path, **options).values == {("total", day): at + 1 for at, day in enumerate(APRIL)}
    if "year_start" in options:
        with pytest.raises(InputError, match=r"first month.*--year-start"):
            read(path)


def test_fiscal_years_down_and_their_months_across(tmp_path):
    years = ([f"{2021 + at}/{22 + at}", *range(12 * at + 1, 12 * at + 13)] for at in range(3))
    path = save(tmp_path / "a.csv", [["Year", *(f"{day:%b}" for day in APRIL[:12])], *years])
    assert read(path).values == {("total", day): at + 1 for at, day in enumerate(APRIL)}


def test_rows_in_no_order_do_not_show_the_first_month(tmp_path):
    rows = sorted([f"{day:%B}", fiscal(day), 5] for day in APRIL)
    with pytest.raises(InputError, match="--year-start"):
        read(save(tmp_path / "a.csv", [["Month", "Fiscal Year", "Units"], *rows]))


def test_numbered_periods_of_weeks(tmp_path):
    path = save(
        tmp_path / "a.csv", [["Year", "Period", "Units"], *([2022 + at // 13, at % 13 + 1, 5] for at in range(26))]
    )
    found = read(path, year_start="2022-01-02")
    assert (found.config.frequency, [day for _, day in found.values]) == ("13x4", starts(date(2022, 1, 2), [4] * 25))
    save(path, [["month", "Units"], *([f"{day:%b %Y}", 5] for day in months(36, first=2))])
    found = read(path, frequency="4-5-4", year_start="february", week_start="sunday")
    assert [day for _, day in found.values] == starts(date(2022, 1, 30), RETAIL[:-1])


@pytest.mark.parametrize(("frequency", "step", "first"), [("quarter", 3, 2), ("year", 12, 7)])
@pytest.mark.parametrize("is_end", [False, True])
def test_quarters_and_years_start_in_any_month(tmp_path, frequency, step, first, is_end):
    edges = months(9 * step, 2012, first)[::step]
    stamps = [edge - timedelta(1) for edge in edges[1:]] if is_end else edges[:-1]
    found = read(save(tmp_path / "a.csv", [["date", "units"], *([day, 5] for day in stamps)]))
    assert (found.config.frequency, [day for _, day in found.values]) == (frequency, edges[:-1])


def weeknum(day):
    return int(f"{day:%U}") + (date(day.year, 1, 1).weekday() != 6)


@pytest.mark.parametrize("files", [1, 3])
def test_a_spreadsheets_weeks_are_joined_over_new_year(tmp_path, files):
    sold = {}
    for day in (date(2020, 1, 1) + timedelta(at) for at in range(1096)):
        sold[day.year, weeknum(day)] = sold.get((day.year, weeknum(day)), 0) + 10
    (tmp_path / "in").mkdir()
    for part in range(files):
        rows = ([*week, units] for week, units in sold.items() if week[0] % files == part)
        save(tmp_path / "in" / f"{part}.csv", [["Year", "Week", "Units"], *rows])
    found = read(tmp_path / "in")
    assert found.values == {("total", day): 70 for day in starts(date(2020, 1, 5), [1] * 155)}
    assert "as in a spreadsheet" in found.said


def test_a_week_53_in_one_year_only_is_not_a_spreadsheets(tmp_path):
    rows = [[year, week + 1, 5] for year, count in ((2013, 52), (2014, 53), (2015, 52)) for week in range(count)]
    path = save(tmp_path / "a.csv", [["Year", "Week", "Cases"], *rows])
    with pytest.raises(InputError, match=r"'2014 W53' is no ISO week.*--year-start"):
        read(path)
    found = read(path, year_start="january", week_start="sunday")
    assert [day for _, day in found.values] == starts(date(2012, 12, 30), [1] * 156)
