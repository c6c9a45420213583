"""Queries on a real PostgreSQL server whose zone is not UTC, through the URL that the messages suggest."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

from forecast_assets.core.config import parse_config
from forecast_assets.core.config.inputs import Location, Sql
from forecast_assets.intake.formats import queries
from forecast_assets.intake.layouts.side import read_side_table
from forecast_assets.intake.observations.reading import read_observations
from forecast_assets_tests import servers
from forecast_assets_tests.intake.tables import months

DAYS = "(select generate_series(date '2023-01-01', date '2023-12-31', '1 day')::date as day) days"
MONTHLY = f"select date_trunc('month', day) as time, count(*) as value from {DAYS} group by 1"


@pytest.fixture(scope="module", autouse=True)
def berlin():
    with servers.postgres("Europe/Berlin") as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SALES_URL", url)
        yield


def product(query, **settings):
    observations = {"sql": {"url_env": "SALES_URL", "query": query}}
    return parse_config({"name": "p", "frequency": "month", "observations": observations, **settings}, "test")


@pytest.mark.parametrize(
    ("query", "settings"),
    [
        (MONTHLY, {}),
        (MONTHLY, {"timezone": "UTC"}),
        (MONTHLY, {"timezone": "America/New_York", "forecasts": {"path": "f.csv"}}),
        (f"select (day + time '00:30')::timestamptz as time, 1 as value from {DAYS}", {}),
    ],
)
def test_months_stay_the_servers_months(query, settings):
    config = product(query, **settings)
    truth = read_observations(config, Path()).truth
    assert [config.calendar.date_at(time) for time in truth["time"]] == months(12, 2023)
    assert truth["value"][:3].to_list() == [31, 28, 31]


@pytest.mark.parametrize("batch", [1, 100])
def test_any_numeric_is_a_number_and_a_long_id_keeps_its_digits(monkeypatch, batch):
    monkeypatch.setattr(queries, "_SQL_BATCH", batch)
    values = ["'NaN'", "'Infinity'", "1.125", "1 / 3::numeric(80, 60)", "1e40", "null"]
    rows = ", ".join(f"({10**20 + at}::numeric, {value}::numeric, '{{}}'::jsonb)" for at, value in enumerate(values))
    query = f"select *, timestamptz '2024-04-01' as due from (values {rows}) stock(sku, quantity, extra)"
    location = Location(sql=Sql(url_env="SALES_URL", query=query))
    stock = read_side_table(location, product(MONTHLY), Path(), ["sku"], {"quantity": "number", "due": "time"}).frame
    assert stock["quantity"].to_list() == [None, None, 1.125, 1 / 3, 1e40, None]
    assert stock["sku"].to_list() == [str(10**20 + at) for at in range(6)]
    assert set(stock["due"]) == {datetime(2024, 4, 1, tzinfo=UTC)}
