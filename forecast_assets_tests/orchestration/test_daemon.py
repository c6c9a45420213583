"""One real `forecast-assets ui`, driven as an operator would: by dropping files, and through the UI's own API.

The daemon looks at backfills twice a minute, so they are all launched first and go on while the sensor is tested.
"""

import os
import pickle
import re
import signal
import sqlite3
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import date
from subprocess import Popen
from unittest import mock

import polars as pl
import psutil
import pytest
import requests
import yaml
from dagster import AssetCheckKey, AssetKey, DagsterInstance, DagsterRunStatus, RunsFilter
from polars.testing import assert_frame_equal

from forecast_assets.orchestration.instance import PRODUCT_TAG, open_instance
from forecast_assets.pipeline.checks import CHECKS
from forecast_assets.pipeline.order import STEPS
from forecast_assets.report.words.status import status_of
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Project
from forecast_assets_tests import products, servers
from forecast_assets_tests.products import day, decided, stored, table
from forecast_assets_tests.servers import wait_for

pytestmark = [pytest.mark.xdist_group("daemon"), pytest.mark.timeout(1200)]

LEAKS = ("KeepsState",)  # the backtest's tests have every kind
SMALL = {"horizon": 2, "backtest": {"windows": 2}}
FORWARD, PAST = [day(42), day(49), day(56)], [day(number) for number in (0, 7, 14, 21, 28)]
WORKSPACE = "load_from: [{python_file: {relative_path: own.py, attribute: defs, location_name: own}}]"
OWN_DEFINITIONS = """
import dagster as dg
import polars as pl
from my_assets import defs as ours

served = ours.get_assets_def(["forward", "served"])

@dg.asset(ins={"forecasts": dg.AssetIn(served.key)}, partitions_def=served.partitions_def,
          backfill_policy=dg.BackfillPolicy.single_run())
def plan(forecasts: pl.DataFrame) -> None:
    forecasts.write_parquet("plan.parquet")

defs = dg.Definitions(
    assets=[*ours.assets, plan], asset_checks=ours.asset_checks, resources=ours.resources, executor=ours.executor,
    sensors=[sensor for sensor in ours.sensors if sensor.name in ("orders_files", "sales_files", "follow")],
)
"""


@dataclass
class Site:
    project: Project
    ui: Popen
    port: int
    instance: DagsterInstance
    receiver: servers.Receiver
    backfills: dict
    decided_before: tuple

    def ask(self, query, **variables):
        url = f"http://127.0.0.1:{self.port}/graphql"
        return requests.post(url, json={"query": query, "variables": variables}, timeout=200).json()["data"]

    def is_up(self):
        assert self.ui.poll() is None
        with suppress(requests.ConnectionError):
            return self.ask("{version}")

    def backfill(self, name, days, *more):
        stages = [stage.name for stage in STEPS if stage.applies(self.project.product(name).config)]
        keys = [{"path": key} for key in (*([name, stage] for stage in (*stages, "report")), *more)]
        answer = self.ask(
            "mutation($p: LaunchBackfillParams!) {launchPartitionBackfill(backfillParams: $p) "
            "{... on LaunchBackfillSuccess {backfillId} ... on PythonError {message}}}",
            p={"assetSelection": keys, "partitionNames": [str(each) for each in days]},
        )["launchPartitionBackfill"]
        assert "backfillId" in answer, answer
        self.backfills[name] = answer["backfillId"]

    def ended(self, name):
        def status():
            return self.instance.get_backfill(self.backfills[name]).status.value

        wait_for(lambda: status() not in ("REQUESTED", "FAILING"), 1000)
        return status()

    def check_results(self, name, stage, check):
        key = AssetCheckKey(AssetKey([name, stage]), check)
        records = self.instance.event_log_storage.get_asset_check_execution_history(key, limit=100)
        return {record.partition: record for record in reversed(records)}

    def sensor_runs(self, *statuses):
        return self.instance.get_runs(RunsFilter(tags={PRODUCT_TAG: "orders"}, statuses=statuses or None))

    def ticks(self, sensor, since=None):
        states = [each for each in self.instance.all_instigator_state() if each.instigator_name == sensor]
        ticks = (self.instance.get_ticks(each.instigator_origin_id, each.selector_id, after=since) for each in states)
        return [tick for each in ticks for tick in each if tick.end_timestamp]

    def sensor_says(self, words, since):
        return [tick for tick in self.ticks("orders_files", since) if words in (tick.skip_reason or "")]

    def materialize(self, *key):
        job = {"repositoryLocationName": "own", "repositoryName": "__repository__", "jobName": "__ASSET_JOB"}
        answer = self.ask(
            "mutation($p: ExecutionParams!) {launchRun(executionParams: $p) {__typename}}",
            p={"selector": {**job, "assetSelection": [{"path": key}]}},
        )
        assert answer["launchRun"]["__typename"] == "LaunchRunSuccess"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    root, port = tmp_path_factory.mktemp("home") / "site%20?", servers.free_port()
    project = Project(root)
    products.run(products.write_weather(root, *products.weather(70), "forward"), day(35))
    products.run(past := products.write_weather(root, *products.weather(70), "past"))
    for leak in LEAKS:
        products.write_product(root, leak, products.sparse_sales(), methods=[f"forecast_assets_tests.leaks:{leak}"])
    (root / "inbox").mkdir()
    manual = (servers.REPOSITORY / "docs/platform.md").read_text()
    config, assets = (
        re.search(f"# {name}\n(.*?)```", manual, re.DOTALL)[1] for name in ("configs/sales.yaml", "my_assets.py")
    )
    (root / "configs/sales.yaml").write_text(config + yaml.safe_dump(SMALL))
    (root / "my_assets.py").write_text(assets.replace("default_status", "minimum_interval_seconds=5, default_status"))
    products.sparse_sales().write_csv(root / "sales.csv")
    (root / "own.py").write_text(OWN_DEFINITIONS)
    (root / "workspace.yaml").write_text(WORKSPACE)
    env = servers.environment(
        FORECAST_ASSETS_SENSOR_SECONDS="3",
        FORECAST_ASSETS_LOCK_WAIT="1",
        HOME=str(root.parent),
        WAREHOUSE="sqlite:///warehouse.db",
    )
    with servers.Receiver() as receiver:
        orders = {"path": "inbox", "layout": "lines", "delete_ingested": True}
        config = {"frequency": "month", "observations": orders, "webhook": receiver.webhook, **SMALL}
        (root / "configs" / "orders.yaml").write_text(yaml.safe_dump(config))
        with (
            servers.started(servers.command(root, "ui", "--port", port), env) as ui,
            mock.patch.dict(os.environ, HOME=str(root.parent)),
            open_instance(project) as instance,
        ):
            site = Site(project, ui, port, instance, receiver, {}, decided(past))
            wait_for(site.is_up)
            site.backfill("forward", FORWARD, ["plan"])
            site.backfill("past", PAST)
            for leak in LEAKS:
                site.backfill(leak, [date(2023, 11, 1), date(2023, 12, 1)])
            wait_for(lambda: site.ticks("follow"))
            site.materialize("warehouse", "sales")
            yield site


def order_lines(first, last):
    """Two lines for each month's sales, on its first day and on its last."""
    sales = products.sparse_sales().filter(pl.col("time").is_between(first, last))
    sold = sales.filter((pl.col("value") > 0) | (pl.col("series") == "part0")).with_columns(pl.col("value").clip(1))
    return pl.concat([sold, sold.with_columns(pl.col("time").dt.month_end())]).sort("time", "series")


def test_files_in_the_inbox_are_run_once_each_and_a_failed_run_is_tried_again(site):
    product, inbox = site.project.product("orders"), site.project.root / "inbox"
    history, news = order_lines(date(2021, 1, 1), date(2023, 9, 1)), order_lines(date(2023, 10, 1), date(2023, 12, 1))

    # A file that keeps growing is left alone.
    began, text = time.time(), history.write_csv().encode()
    (inbox / "later.csv.part").write_text("series,time,value\npart0,2023-")
    with (inbox / "history.csv").open("wb", buffering=0) as file:

        def grow():
            file.write(text[file.tell() : file.tell() + 1])
            return len(site.sensor_says("complete", began)) >= 2

        wait_for(grow)
        assert not site.sensor_runs()
        file.write(text[file.tell() :])

    [first] = wait_for(lambda: site.sensor_runs(DagsterRunStatus.SUCCESS, DagsterRunStatus.FAILURE))
    assert (first.is_success, first.tags["dagster/partition"]) == (True, "2023-09-01")
    assert table(product, "scores")["n"].sum() > 0
    [event] = site.receiver.events("release.promoted")
    assert event["data"]["release_id"] == table(product, "approvals")["release_id"].item()
    assert [path.name for path in inbox.iterdir()] == ["later.csv.part"]

    entries, began = Ledger(product.store).entries(), time.time()
    (inbox / "history.csv").write_bytes(text)
    wait_for(lambda: site.sensor_says("No partition is pending", began + 3) or site.sensor_says("No new", began + 3))
    assert (len(site.sensor_runs()), len(site.receiver.requests)) == (1, 1)
    assert Ledger(product.store).entries() == entries

    with product.store.locked():
        news.write_csv(inbox / "news.csv")
        [failure, *_] = wait_for(lambda: site.receiver.events("run.failed"))
    assert "Another process has held" in failure["data"]["reason"]
    wait_for(lambda: len(site.sensor_runs(DagsterRunStatus.SUCCESS)) == 2)
    tags = site.sensor_runs(DagsterRunStatus.SUCCESS)[0].tags
    assert [tags[f"dagster/asset_partition_range_{end}"] for end in ("start", "end")] == ["2023-10-01", "2023-12-01"]
    wait_for(lambda: status_of(site.project, "orders").outcome == "evaluated")
    assert status_of(site.project, "orders").last_committed == "2023-12-01"
    assert table(product, "panel")["value"].sum() == history["value"].sum() + news["value"].sum()
    assert [path.name for path in inbox.iterdir()] == ["later.csv.part"]


def test_one_materialization_flows_through_the_product_to_a_partitioned_asset_and_a_table(site):
    assert wait_for(lambda: site.instance.get_materialized_partitions(AssetKey("budget"))) == {"2023-12-01"}
    wait_for(lambda: site.instance.get_latest_materialization_event(AssetKey(["sales", "publish"])))
    forecasts = table(site.project.product("sales"), "forecasts")
    budget = pickle.loads((site.project.dagster_home / "storage/budget/2023-12-01").read_bytes())
    assert budget["forecast"].sum() == pytest.approx(forecasts["forecast"].sum()) != 0
    with closing(sqlite3.connect(site.project.root / "warehouse.db")) as database:
        assert (
            database.execute("SELECT series, forecast FROM sales_forecasts").fetchall()
            == forecasts["series", "forecast"].rows()
        )
    assert len(site.instance.get_runs(RunsFilter(tags={PRODUCT_TAG: "sales"}))) == 1
    lineage = site.ask(
        '{assetNodeOrError(assetKey: {path: ["sales", "truth"]}) {... on AssetNode {dependencyKeys {path}}}}'
    )
    assert lineage["assetNodeOrError"]["dependencyKeys"] == [{"path": ["warehouse", "sales"]}]


@pytest.mark.parametrize("leak", LEAKS)
def test_a_leak_fails_its_check_and_its_backfill_publishes_nothing(site, leak):
    assert site.ended(leak) == "COMPLETED_FAILED"
    result = site.check_results(leak, "forecasts", "poisoning_sentinel")["2023-11-01"]
    assert result.status.value == "FAILED"
    assert f"{leak} leaks" in result.evaluation.description
    product = site.project.product(leak)
    assert not any(
        (stored(product.store) / name).exists() for name in ("ledger", "replay", "releases", "served", "current")
    )
    assert not product.output.exists()
    assert not site.instance.get_materialized_partitions(AssetKey([leak, "scores"]))
    assert f"{leak} leaks" in status_of(site.project, leak).failing_checks["forecasts/poisoning_sentinel"]


def test_a_backfill_forward_equals_its_partitions_run_one_by_one(site, tmp_path):
    alone = products.write_weather(tmp_path, *products.weather(70), "forward")
    for each in (day(35), *FORWARD):
        products.run(alone, each)
    assert site.ended("forward") == "COMPLETED_SUCCESS"
    for ours, expected in zip(decided(site.project.product("forward")), decided(alone), strict=True):
        assert_frame_equal(ours, expected)
    assert_frame_equal(pl.read_parquet(site.project.root / "plan.parquet"), table(alone, "forecasts"))


def test_a_backfill_splits_a_product_over_runs_that_each_take_the_whole_range(site):
    """This is why a blocking check could not hold back a release, and why the audit is inside `forecasts`."""
    site.ended("forward")
    runs = site.instance.get_runs(RunsFilter.for_backfill(site.backfills["forward"]))
    assert {run.tags["dagster/asset_partition_range_end"] for run in runs} == {str(FORWARD[-1])}
    assert {run.tags["dagster/asset_partition_range_start"] for run in runs} == {str(FORWARD[0])}
    [releasing] = [run for run in runs if AssetKey(["forward", "release"]) in run.asset_selection]
    assert AssetKey(["forward", "forecasts"]) not in releasing.asset_selection


def test_a_backfill_of_the_past_goes_to_the_replay_ledger_even_from_before_anything_is_scored(site):
    assert site.ended("past") == "COMPLETED_SUCCESS"
    product = site.project.product("past")
    replayed = [entry.partition for entry in Ledger(product.store, replay=True).entries()]
    assert replayed and replayed == [str(each) for each in PAST][-len(replayed) :]
    assert table(product, "replay_served").height
    for ours, before in zip(decided(product), site.decided_before, strict=True):
        assert_frame_equal(ours, before)
    assert_frame_equal(
        pl.read_parquet(stored(product.store) / "current" / "served.parquet"), table(product, "forecasts")
    )


@pytest.mark.parametrize(("name", "days"), [("forward", FORWARD), ("past", PAST)])
def test_no_check_of_a_backfill_stays_planned(site, name, days):
    site.ended(name)
    config = site.project.product(name).config
    for stage in (step.name for step in STEPS if step.applies(config)):
        for check in filter(lambda check: check.applies(config), CHECKS.get(stage, ())):
            statuses = {key: each.status.value for key, each in site.check_results(name, stage, check.name).items()}
            assert statuses == dict.fromkeys(map(str, days), "SUCCEEDED"), (stage, check.name)


def test_a_second_ui_is_told_what_is_in_its_way(site):
    same_port = servers.cli(site.project.root, "ui", "--port", site.port)
    assert (same_port.returncode, "Give another --port" in same_port.stderr) == (2, True)
    same_daemon = servers.cli(site.project.root, "ui", "--port", servers.free_port())
    assert (same_daemon.returncode, "--no-daemon" in same_daemon.stderr) == (75, True)


def test_the_ui_listens_only_on_loopback_and_leaves_no_process_behind(site):
    listening = set()
    for process in servers.alive_in_session(site.ui):
        with suppress(psutil.Error):
            listening |= {tuple(each.laddr) for each in process.net_connections() if each.status == "LISTEN"}
    assert listening == {("127.0.0.1", site.port)}
    assert not site.instance.telemetry_enabled
    for name in site.backfills:
        site.ended(name)
    site.ui.send_signal(signal.SIGTERM)
    assert site.ui.wait(120) == 0
    wait_for(lambda: not servers.alive_in_session(site.ui), 120)
