from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config import parse_config
from forecast_assets.core.leads import bucket_of

ZONES = ["UTC", "Europe/Paris", "Asia/Kolkata", "America/Sao_Paulo", "Australia/Lord_Howe"]


@pytest.mark.parametrize("frequency", ["5min", "hour", "day", "week", "month", "quarter", "year", "4-5-4", "fortnight"])
@pytest.mark.parametrize("zone", ZONES)
def test_every_instant_lies_in_its_period_by_both_the_column_and_the_scalar_form(frequency, zone):
    calendar = Calendar(frequency, zone, "sunday", "february" if "/" in zone else None)
    seconds = np.random.default_rng(0).integers(3 * 10**8, 17 * 10**8, 200)
    # São Paulo skipped the midnight that starts this day.
    instants = [*(datetime.fromtimestamp(int(each), UTC) for each in seconds), datetime(2018, 11, 4, 12, tzinfo=UTC)]
    time = pl.col("time")
    periods = pl.DataFrame({"time": instants}).with_columns(
        index=calendar.index(time), start=calendar.start(calendar.index(time)), end=calendar.end(time)
    )
    for instant, index, start, end in periods.iter_rows():
        assert start <= instant < end
        assert (calendar.index_at(instant), calendar.start_at(index)) == (index, start)


def test_local_days_have_their_real_length():
    days = Calendar("day", "Europe/Paris")
    for day, hours in ((date(2024, 3, 31), 23), (date(2024, 10, 27), 25)):
        index = days.index_at(days.midnight_at(day))
        assert days.start_at(index + 1) - days.start_at(index) == timedelta(hours=hours)


def test_a_week_starts_on_its_declared_day():
    wednesday = datetime(2024, 5, 15, tzinfo=UTC)
    weeks = (Calendar("week", week_start=name) for name in ("monday", "sunday", "thursday"))
    assert [each.start_at(each.index_at(wednesday)).day for each in weeks] == [13, 12, 9]


@pytest.mark.parametrize(
    ("settings", "labels"),
    [
        ({"frequency": "hour"}, {0: "0-1h", 23: "12-24h", 24: "24-48h", 240: "240h+"}),
        ({"frequency": "day"}, {0: "D1", 1: "D1", 2: "D2", 4: "D3-4", 10: "D8-10", 11: "D11+"}),
        ({"frequency": "5min", "kind": "nowcast"}, {1: "5-15min", 9: "45-60min", 12: "45-60min"}),
        ({"frequency": "month"}, {1: "M1", 12: "M12"}),
        ({"frequency": "day", "lead_buckets": [1, 2, 5]}, {1: "D1", 4: "D2-D4", 9: "D5+"}),
    ],
)
def test_lead_buckets_are_closed_on_the_left(settings, labels):
    config = parse_config({"name": "test", "observations": {"path": "x"}, **settings}, "test")
    assert {lead: bucket_of(config, lead) for lead in labels} == labels
