"""Products that read the user's own assets, and products that a `dg` project declares."""

import sys
from datetime import date

import dagster as dg
import pandas as pd
import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal

from forecast_assets.definitions import project_definitions
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.report.words.status import status_of
from forecast_assets.store.project import Project
from forecast_assets_tests import products
from forecast_assets_tests.command import command
from forecast_assets_tests.orchestration.sensors import Sensor
from forecast_assets_tests.products import table

SALES = products.sparse_sales(3)
SMALL = {"frequency": "month", "simulated": True, "horizon": 2, "backtest": {"windows": 2}, "compute": {"workers": 1}}
YEARS = dg.TimeWindowPartitionsDefinition(start="2020", fmt="%Y", cron_schedule="0 0 1 1 *")
DAYS_AND_SITES = dg.MultiPartitionsDefinition(
    {"day": dg.DailyPartitionsDefinition("2024-01-01"), "site": dg.StaticPartitionsDefinition(["north", "south"])}
)


class Warehouse(dg.IOManager):
    """As Dagster's IO managers for databases do, it has to be told which type to load."""

    def __init__(self):
        self.tables, self.loaded = {}, []

    def handle_output(self, context, obj):
        self.tables[context.asset_key.path[-1], context.partition_key if context.has_partition_key else None] = obj

    def load_input(self, context):
        key = context.asset_key.path[-1], context.asset_partition_key if context.has_asset_partitions else None
        if isinstance(found := self.tables[key], Exception):
            raise found
        if key[0] == "sales" and context.dagster_type.typing_type is not pd.DataFrame:
            raise TypeError("no handler")
        self.loaded.append(key)
        return found


@pytest.fixture
def instance(tmp_path, monkeypatch):
    monkeypatch.setenv("FORECAST_ASSETS_SENSOR_SECONDS", "0")
    with open_instance(Project(tmp_path)) as instance:
        yield instance


def configure(root, **settings):
    (root / "configs").mkdir(exist_ok=True)
    (root / "configs" / "shop.yaml").write_text(yaml.safe_dump({**SMALL, **settings}))
    return Project(root).product("shop")


def test_every_kind_of_input_can_be_an_asset_and_gives_what_files_give(tmp_path, instance):
    plan = pl.DataFrame({"time": pl.date_range(date(2021, 1, 1), date(2024, 6, 1), "1mo", eager=True)})
    plan = plan.with_columns(promotion=pl.col("time").dt.month() % 4 == 0)
    vendor = SALES.select("series", "value", valid_time="time", issue_time=pl.col("time").dt.offset_by("-1d"))

    @dg.asset(key=["warehouse", "sales"], partitions_def=YEARS, io_manager_key="warehouse")
    def sales(context) -> pd.DataFrame:
        return SALES.filter(pl.col("time").dt.year() == int(context.partition_key)).to_pandas()

    @dg.asset(partitions_def=DAYS_AND_SITES, io_manager_key="warehouse")
    def stock(context):
        day, site = context.partition_key.split("|")
        return pl.DataFrame({"series": ["part0"], "quantity": [int(day[-1]) * (10 if site == "north" else 1)]})

    promotions, planner = (
        dg.asset(name="promotions")(lambda: plan.to_arrow()),
        dg.asset(name="planner")(lambda: vendor.lazy()),
    )
    product = configure(
        tmp_path,
        policy="blend",
        observations={"asset": ["warehouse", "sales"]},
        forecasts={"asset": "planner"},
        covariates={"known": "promotion", "plan": {"asset": "promotions"}},
        orders={"stock": {"asset": "stock"}},
    )
    own = dg.Definitions([sales, stock, promotions, planner], resources={"warehouse": (warehouse := Warehouse())})
    definitions = dg.Definitions.merge(project_definitions(tmp_path), own)
    sensor, everything = Sensor(definitions, "shop", instance), definitions.resolve_implicit_global_asset_job_def()
    graph = definitions.resolve_asset_graph()
    for asset, step in ((sales, "truth"), (planner, "sources"), (promotions, "covariates"), (stock, "orders")):
        assert asset.key in graph.get(dg.AssetKey(["shop", step])).parent_keys

    def materialize(asset, *partitions):
        for each in partitions or [None]:
            everything.execute_in_process(instance=instance, asset_selection=[asset.key], partition_key=each)

    assert not sensor.tick() and not sensor.tick()
    assert "has not loaded the asset warehouse/sales" in command("--project", tmp_path, "run").err
    materialize(sales, "2021", "2022", "2023")
    materialize(stock, "2024-01-02|north", "2024-01-02|south", "2024-01-01|north")
    materialize(promotions), materialize(planner)
    job = definitions.resolve_job_def("shop_run")
    assert job.execute_in_process(instance=instance, partition_key="2023-12-01").success

    (files := tmp_path / "files").mkdir()
    plan.write_parquet(files / "plan.parquet")
    settings = {"covariates": {"known": "promotion", "plan": "plan.parquet"}, "forecasts": {"name": "planner"}}
    products.run(expected := products.write_product(files, "shop", SALES, vendor, policy="blend", **SMALL, **settings))
    for name in ("forecasts", "sources", "leaderboard"):
        assert_frame_equal(*(table(each, name).drop("release_id", strict=False) for each in (product, expected)))
    assert table(product, "orders")["stock"].to_list() == [22, 0, 0]

    warehouse.loaded.clear()
    materialize(stock, "2024-01-03|north")
    assert sensor.run() == ("2023-12-01", True)
    assert table(product, "orders")["stock"].to_list() == [30, 0, 0]
    assert warehouse.loaded == [("stock", "2024-01-03|north")]
    assert not sensor.tick() and not sensor.tick()
    assert command("--project", tmp_path, "run").code == 0


@pytest.mark.parametrize(
    ("key", "stored", "words"),
    [
        ("misspelt", None, "reads the asset misspelt, which its Dagster code location does not define"),
        ("history", {"rows": 3}, "or an Arrow table, and got dict"),
        ("history", OSError("no route to postgresql://me:hunter2@db/shop?token=hunter2"), "OSError: no route to"),
    ],
)
def test_an_asset_that_does_not_load_fails_only_its_products_run(key, stored, words, tmp_path, instance):
    configure(tmp_path, observations={"asset": key})
    (warehouse := Warehouse()).tables["history", None] = stored
    own = dg.Definitions([dg.AssetSpec("history").with_io_manager_key("warehouse")], resources={"warehouse": warehouse})
    definitions = dg.Definitions.merge(project_definitions(tmp_path), own)
    assert not Sensor(definitions, "shop", instance).run()[1]
    assert words in (message := status_of(Project(tmp_path), "shop").message)
    assert "hunter2" not in message + str(instance.all_logs(instance.get_runs()[0].run_id))


def test_a_dg_project_declares_products_in_yaml_and_one_reads_another(tmp_path, instance, monkeypatch):
    SALES.write_csv(tmp_path / "sales.csv")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.dg]\ndirectory_type="project"\n[tool.dg.project]\nroot_module="firm"'
    )
    declared = {
        "parts": {**SMALL, "observations": {"path": "sales.csv"}},
        "reader": {**SMALL, "observations": {"asset": "parts/served"}},
        "wrong": {**SMALL, "observations": {"path": "sales.csv"}, "horizon": "far"},
    }
    for name, attributes in declared.items():
        (folder := tmp_path / "src/firm/defs" / name).mkdir(parents=True)
        component = {"type": "forecast_assets.component.ForecastProduct", "attributes": attributes}
        (folder / "defs.yaml").write_text(yaml.safe_dump(component))
    monkeypatch.syspath_prepend(tmp_path / "src")
    for package in ("firm", "firm/defs"):
        (tmp_path / "src" / package / "__init__.py").touch()
    definitions = dg.load_from_defs_folder(path_within_project=tmp_path)
    del sys.modules["firm"], sys.modules["firm.defs"]
    assert definitions.executor is None
    assert (
        "wrong/defs.yaml: horizon:"
        in definitions.resolve_asset_graph().get(dg.AssetKey(["wrong", "served"])).description
    )
    assert Sensor(definitions, "parts", instance).run() == ("2023-12-01", True)
    assert command("--project", tmp_path, "export", "parts", "forecasts", "--out", tmp_path / "out.csv").code == 0
    assert pl.read_csv(tmp_path / "out.csv").height == 6
    sensor = Sensor(definitions, "reader", instance)
    assert sensor.tick() or sensor.tick()
    copy = pl.read_parquet(tmp_path / ".dagster/upstream/parts/served/2023-12-01.parquet")
    assert_frame_equal(copy, table(Project(tmp_path).product("parts"), "forecasts"))
