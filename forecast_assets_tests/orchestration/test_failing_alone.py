"""One product's broken config or dead run stops nothing else."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import polars as pl
import pytest

from forecast_assets.definitions import project_definitions
from forecast_assets.orchestration.instance import PROCESS_TAG, fail_orphans, open_instance
from forecast_assets.orchestration.records import runs_resource
from forecast_assets.pipeline.run_record import Process, RunRecord, last_run, save_record
from forecast_assets.report.words.status import status_of
from forecast_assets.store.project import Project
from forecast_assets_tests.command import command
from forecast_assets_tests.orchestration.sensors import Sensor
from forecast_assets_tests.products import run, sparse_sales, table, write_product
from forecast_assets_tests.servers import SECRET, SECRET_VARIABLE, Receiver, wait_for

CONFIG = "frequency: month\nobservations: {path: sales.csv}\n"


@pytest.mark.parametrize(
    ("name", "text", "key"),
    [
        ("other", "variables:\n  - units: {semantics: sum}", "variables"),
        ("other", "start: 0998-01-01", "start"),
        ("other", "backtest: {warm_up: 9999999999999d}", "backtest.warm_up"),
        ("old_parts", "", "name"),
        ("my sales", "", "name"),
    ],
)
def test_only_the_broken_product_is_marked_with_its_file_and_key(name, text, key, tmp_path):
    write_product(tmp_path, "old-parts", sparse_sales(2))
    (tmp_path / "configs" / f"{name}.yaml").write_text(CONFIG + text)
    definitions = project_definitions(tmp_path)
    dg.Definitions.validate_loadable(definitions)
    assert definitions.resolve_job_def("old_parts_run").tags["forecast-assets/product"] == "old-parts"
    [error] = (spec for spec in definitions.resolve_all_asset_specs() if spec.key.path[-1] == "config_error")
    assert f"{name}.yaml: {key}:" in error.description
    assert f"{name}.yaml: {key}:" in status_of(Project(tmp_path), name).message


def test_a_broken_products_last_forecast_is_still_exported_and_read_downstream(tmp_path):
    run(product := write_product(tmp_path, "sales", sparse_sales(2, 12)))
    expected = table(product, "forecasts")
    (tmp_path / "configs" / "sales.yaml").write_text("horizon: [")
    exported = command("--project", tmp_path, "export", "sales", "forecasts", "--out", tmp_path / "last.parquet")
    assert (exported.code, "not valid YAML" in exported.err) == (0, True)
    assert pl.read_parquet(tmp_path / "last.parquet").equals(expected)

    @dg.asset(ins={"forecasts": dg.AssetIn(["sales", "served"])})
    def rows(forecasts: pl.DataFrame):
        return forecasts.height

    definitions = dg.Definitions.merge(project_definitions(tmp_path), dg.Definitions([rows]))
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process().output_for_node("rows") == 12


def test_a_run_on_another_machine_is_failed_once_its_lease_has_run_out():
    def add(minutes):
        process = Process(host="elsewhere", seen_at=datetime.now(UTC) - timedelta(minutes=minutes))
        tags = {PROCESS_TAG: process.model_dump_json()}
        return instance.add_run(dg.DagsterRun("job", status=dg.DagsterRunStatus.STARTED, tags=tags)).run_id

    instance = dg.DagsterInstance.ephemeral()
    runs = add(5), add(45)
    fail_orphans(instance)
    assert [instance.get_run_by_id(each).status.value for each in runs] == ["STARTED", "FAILURE"]


def test_a_killed_run_is_announced_once_and_one_without_a_lease_blocks_only_for_a_while(tmp_path, monkeypatch):
    monkeypatch.setenv("FORECAST_ASSETS_SENSOR_SECONDS", "0")
    monkeypatch.setenv(SECRET_VARIABLE, SECRET)
    with Receiver() as receiver:
        product = write_product(tmp_path, "sales", sparse_sales(2), webhook=receiver.webhook)
        product.store.prepare()
        gone = Process(host="elsewhere", seen_at=datetime.now(UTC) - timedelta(hours=1))
        save_record(product.store, RunRecord(process=gone, last_partition="2023-12-01"))
        sensor = Sensor(project_definitions(tmp_path), "sales", dg.DagsterInstance.ephemeral())
        sensor.add_run("STARTED", {PROCESS_TAG: ""})
        assert not sensor.tick() and not sensor.tick()
        monkeypatch.setattr("forecast_assets.orchestration.instance.LEASE", timedelta())
        assert sensor.tick()
    [event] = receiver.events("run.failed")
    assert (event["data"]["partition"], "killed" in event["data"]["reason"]) == ("2023-12-01", True)


def test_the_words_of_a_passing_checks_warning_are_in_the_ui_and_in_status(tmp_path):
    sales = sparse_sales()
    write_product(tmp_path, "sales", pl.concat([sales, sales.head(1)]))
    job = project_definitions(tmp_path).resolve_job_def("sales_run")
    result = job.execute_in_process(partition_key="2023-12-01", asset_selection=[dg.AssetKey(["sales", "truth"])])
    [check] = (each for each in result.get_asset_check_evaluations() if each.check_name == "data_quality")
    [warning] = status_of(Project(tmp_path), "sales").warnings
    assert check.passed and warning in check.metadata["finding"].value
    assert warning in command("--project", tmp_path, "status").out


def test_a_run_renews_its_lease_in_any_step_and_gives_it_back_when_its_process_ends(tmp_path, monkeypatch):
    monkeypatch.setattr("forecast_assets.orchestration.instance._RENEWAL_SECONDS", 0.01)
    product, instance = write_product(tmp_path, "sales", sparse_sales(2)), open_instance(Project(tmp_path))

    @dg.op(required_resource_keys={"runs"})
    def long_step(context):
        def tagged():
            return Process.model_validate_json(instance.get_run_by_id(context.run.run_id).tags[PROCESS_TAG])

        context.resources.runs.of("sales", ["2023-12-01"])
        began = datetime.now(UTC)
        wait_for(lambda: min(tagged().seen_at, last_run(product.store).process.seen_at) > began, 30, 0.02)

    job = dg.GraphDefinition("long", node_defs=[long_step]).to_job(
        resource_defs={"runs": runs_resource(Project(tmp_path))}
    )
    assert instance.get_run_by_id(job.execute_in_process(instance=instance).run_id).tags[PROCESS_TAG] == ""
