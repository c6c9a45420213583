"""Publishing to SQLite and to a real PostgreSQL server, and watching a query."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

import polars as pl
import pytest
import sqlalchemy as sa
import yaml
from polars.testing import assert_frame_equal

import forecast_assets
from forecast_assets.core.config import parse_config
from forecast_assets.core.errors import ConfigError, ForecastAssetsError
from forecast_assets.definitions import project_definitions
from forecast_assets.intake.formats.databases import connected
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.report.database import PUBLISH, unpublished_entry
from forecast_assets.report.words.status import status_of
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Project
from forecast_assets_tests import products, servers
from forecast_assets_tests.orchestration.sensors import Sensor
from forecast_assets_tests.products import table

SMALL = {"horizon": 2, "backtest": {"windows": 2}, "publish": {"sql": {"url_env": "WAREHOUSE"}}}
SALES = products.sparse_sales(3)


def ask(url, statement, rows=None):
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        result = connection.execute(sa.text(statement), rows)
        return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/warehouse.db"
    else:
        with servers.postgres("Asia/Tokyo") as url:
            yield url


def test_the_tables_are_replaced_all_or_none_and_nobody_elses_is_touched(url, tmp_path, monkeypatch):
    monkeypatch.setenv("WAREHOUSE", url)
    sales = SALES.select("time", "value", pl.lit("Robert'); --").alias('shop "%s"'), Order="series")
    settings = {"observations": {"id": ['shop "%s"', "Order"]}, "totals": "total", "orders": {"lead_time": 1}}
    product = products.write_product(tmp_path, "old-parts", sales, timezone="Europe/Berlin", **settings, **SMALL)
    run = products.run(product, date(2023, 11, 1), date(2023, 12, 1)).run

    ask(url, "CREATE TABLE old_parts_orders AS SELECT 1 AS own")
    with pytest.raises(ForecastAssetsError, match="has a table 'old_parts_orders'"):
        PUBLISH(run)
    assert ask(url, "SELECT * FROM old_parts_orders") == [(1,)]
    assert not sa.inspect(sa.create_engine(url, poolclass=sa.NullPool)).has_table("old_parts_forecasts")
    ask(url, "DROP TABLE old_parts_orders")
    ask(url, "DROP TABLE forecast_assets_published")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(PUBLISH, [run] * 3))
    for name, column in {
        "forecasts": "forecast",
        "totals": "hi_80",
        "orders": "order",
        "track_record": "actual",
    }.items():
        expected = table(product, name)[column]
        written = pl.Series(column, [row[0] for row in ask(url, f'SELECT "{column}" FROM old_parts_{name}')])
        assert expected.count() and written.sort().equals(expected.sort())
    columns = '"shop ""%s""", valid_date, forecast'
    ask(url, f"""CREATE VIEW mine AS SELECT {columns} FROM old_parts_forecasts WHERE "Order" = 'part1'""")
    assert ask(url, """SELECT count(*) FROM old_parts_orders WHERE "Order_id" = 'part1'""") == [(1,)]

    def mine():
        shop, day, forecast = min(ask(url, "SELECT * FROM mine"))
        return shop, str(day), forecast

    series = table(product, "forecasts")["series"].unique().sort()[1]
    forecast_assets.adjust(
        "old-parts", project=tmp_path, series=series, period="2024-01", to=77, reason='a "bid",\\N é'
    )
    assert ask(url, "SELECT max(adjustment_reason), count(adjustment_reason) FROM old_parts_forecasts") == [
        ('a "bid",\\N é', 1)
    ]
    assert mine() == ("Robert'); --", "2024-01-01", 77)

    ask(url, "ALTER TABLE old_parts_track_record RENAME COLUMN actual TO theirs")
    assert unpublished_entry(product) is None
    with pytest.raises(ForecastAssetsError, match="old_parts_track_record"):
        PUBLISH(run)  # as after new stock, which changes the orders and not the ledger
    assert unpublished_entry(product) == Ledger(product.store).highest()
    with pytest.raises(ForecastAssetsError, match="old_parts_track_record"):
        forecast_assets.adjust("old-parts", project=tmp_path, series=series, period="2024-01", to=5, reason="lost")
    assert mine()[2] == 77
    ask(url, "DROP TABLE old_parts_track_record")
    config = yaml.safe_load((path := tmp_path / "configs/old-parts.yaml").read_text())
    path.write_text(yaml.safe_dump({**config, "output_quantiles": [0.99]}))
    more = pl.concat([sales, sales.filter(time=date(2023, 12, 1)).with_columns(time=date(2024, 1, 1))])
    more.write_parquet(tmp_path / "old-parts_observations.parquet")
    PUBLISH(products.run(Project(tmp_path).product()).run)
    assert mine()[1] == "2024-02-01"
    assert ask(url, 'SELECT count("q0.99") FROM old_parts_forecasts') == [(6,)]
    assert ask(url, "SELECT product, partition FROM forecast_assets_published") == [("old_parts", "2024-01-01")]


def test_the_sensor_notices_new_rows_and_catches_up_after_a_database_was_down(tmp_path, monkeypatch, capfd):
    root, url = tmp_path / "why%20not?", f"sqlite:///{tmp_path}/shop.db"
    down = f"postgresql://me:hunter2@127.0.0.1:{servers.free_port()}/shop"
    for name, value in {"SHOP": down, "WAREHOUSE": down, "FORECAST_ASSETS_SENSOR_SECONDS": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", str(tmp_path))
    rows = SALES.with_columns(pl.col("time").cast(pl.String))
    insert, is_new = "INSERT INTO sales VALUES (:series, :time, :value)", rows["time"] == "2023-12-01"
    ask(url, "CREATE TABLE sales (series text, time text, value real)")
    ask(url, insert, rows.filter(~is_new).to_dicts())
    query = {"path": None, "sql": {"url_env": "SHOP", "query": "SELECT * FROM sales;"}}
    product = products.write_product(root, "shop", SALES, observations=query, **SMALL)

    with open_instance(Project(root)) as instance:
        sensor = Sensor(project_definitions(root), "shop", instance)
        assert not sensor.run()[1]
        assert status_of(Project(root), "shop").message.startswith("the query on $SHOP failed: connection")
        monkeypatch.setenv("SHOP", url)
        assert sensor.run() == ("2023-11-01", False)
        assert status_of(Project(root), "shop").message.startswith("Publishing shop to $WAREHOUSE failed: connection")
        assert (product.output / "report.html").exists()
        monkeypatch.setenv("WAREHOUSE", url)
        assert sensor.run() == ("2023-11-01", True)
        assert not any(sensor.tick() for _ in range(3))
        ask(url, insert, rows.filter(is_new).to_dicts())
        assert sensor.run() == ("2023-12-01", True)
        logs = str([instance.all_logs(each.run_id) for each in instance.get_runs()])
    published = pl.DataFrame(
        ask(url, "SELECT series, forecast FROM shop_forecasts"), ["series", "forecast"], orient="row"
    )
    assert_frame_equal(published, table(product, "forecasts")["series", "forecast"])
    assert "$WAREHOUSE failed" in logs and "hunter2" not in logs + str(capfd.readouterr())
    assert not [path for path in root.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert (root / ".dagster/history/runs.db").stat().st_size
    assert {path.name for path in tmp_path.iterdir()} == {root.name, "shop.db", ".cache"}


@pytest.mark.parametrize(
    "keys",
    [
        {"publish": {"sql": {"url_env": "postgresql://me:hunter2@host/shop"}}},
        {"webhook": {"url": "http://127.0.0.1/", "secret_env": "whsec_hunter2"}},
    ],
)
def test_a_secret_in_place_of_its_variable_is_refused_and_not_repeated(keys):
    with pytest.raises(ConfigError, match="_env: give the name of an environment variable") as caught:
        parse_config({"name": "shop", "frequency": "month", "observations": {"path": "a.csv"}, **keys}, "shop.yaml")
    assert "hunter2" not in str(caught.value)


def test_the_part_of_a_password_that_is_taken_for_a_host_is_not_shown(monkeypatch):
    monkeypatch.setenv("SHOP", f"postgresql://me:hunter2@127.0.0.1:{servers.free_port()}/rest@host/shop")
    with pytest.raises(ForecastAssetsError, match="refused") as caught, connected("SHOP", "Reading"):
        pass
    assert "127.0.0.1" not in str(caught.value)
