"""Jobs, schedules, the sensor's rules and users' own assets, run in this process."""

import os
import re
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from importlib.resources import files

import dagster as dg
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.cli.running import run_product
from forecast_assets.core.errors import ConfigError, ForecastAssetsError
from forecast_assets.definitions import project_definitions
from forecast_assets.orchestration.instance import PROCESS_TAG, open_instance
from forecast_assets.pipeline.pending import last_ended, pending_partitions
from forecast_assets.pipeline.run_record import Process
from forecast_assets.report.words.status import status_lines, status_of
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.retention import last_verification
from forecast_assets.store.project import Project
from forecast_assets.store.store import table_key
from forecast_assets_tests import products, servers
from forecast_assets_tests.orchestration.sensors import Sensor
from forecast_assets_tests.products import day, stored, table

RANGE = "dagster/asset_partition_range_start", "dagster/asset_partition_range_end"


@pytest.fixture
def instance(tmp_path):
    with open_instance(Project(tmp_path)) as instance:
        yield instance


@pytest.fixture
def product(tmp_path):
    """Decided up to the week of day 21. The two weeks after it are pending."""
    product = products.write_weather(tmp_path, *products.weather(42, stations=2))
    products.run(product, day(21))
    return product


def run_job(product, name, instance, **config):
    job = project_definitions(product.root).resolve_job_def(f"weather_{name}")
    run_config = {"ops": {f"weather__{name}": {"config": config}}} if config else None
    return job.execute_in_process(run_config, instance, raise_on_error=False)


def requested(product, schedule, instance):
    definitions = project_definitions(product.root)
    context = dg.build_schedule_context(instance, datetime.now(UTC), repository_def=definitions.get_repository_def())
    return definitions.resolve_schedule_def(schedule).evaluate_tick(context).run_requests


@pytest.fixture
def no_wait(monkeypatch):
    monkeypatch.setenv("FORECAST_ASSETS_SENSOR_SECONDS", "0")


@pytest.mark.parametrize("name", ["workspace.yaml", "dagster.yaml"])
def test_the_top_level_files_are_those_that_ship(name):
    assert (servers.REPOSITORY / name).read_text() == (files("forecast_assets.orchestration") / name).read_text()


def test_every_asset_and_check_explains_itself_and_a_broken_config_hides_no_other_product(product):
    (product.root / "configs" / "broken.yaml").write_text("frequency: fortnight")
    definitions = project_definitions(product.root)
    dg.Definitions.validate_loadable(definitions)
    assert (
        "broken.yaml"
        in definitions.resolve_assets_def(key := dg.AssetKey(["broken", "served"])).get_asset_spec(key).description
    )
    specs = [spec for spec in definitions.resolve_all_asset_specs() if spec.group_name != "broken"]
    assert len(specs) == 12
    assert all(spec.description and spec.metadata["dagster/column_schema"].columns for spec in specs)
    assets = [definitions.get_assets_def(spec.key) for spec in specs]
    assert all(check.description for each in assets for check in each.check_specs)
    assert {(each.partitions_def, each.backfill_policy) for each in assets} == {
        (specs[0].partitions_def, dg.BackfillPolicy.single_run())
    }


def test_loading_the_definitions_imports_no_model(product):
    code = "import sys; from forecast_assets.definitions import defs; defs(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=product.root, text=True).split()
    assert not {"statsforecast", "sklearn"} & set(modules)


def test_a_command_line_run_shows_on_the_instance_with_previews_and_figures(product):
    assert run_product(product, day(28), day(35), say=len) == 0
    with open_instance(Project(product.root)) as instance:
        for spec in project_definitions(product.root).resolve_all_asset_specs():
            last, first = (each.asset_materialization for each in instance.fetch_materializations(spec.key, 5).records)
            assert {first.partition, last.partition} == {str(day(28)), str(day(35))}
            assert "preview" in {**first.metadata, **last.metadata}
            assert any(isinstance(each.value, int | float) for each in first.metadata.values()), spec.key
    status = status_of(Project(product.root), "weather")
    assert (status.outcome, status.last_committed, status.failing_checks) == ("evaluated", str(day(35)), {})
    assert status.release_id in "\n".join(status_lines(status))


def test_a_partition_without_its_truth_is_pending_and_still_materializes(product):
    assert run_product(product, day(42), day(42), say=len) == 3
    with open_instance(Project(product.root)) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey(["weather", "release"])) == {str(day(42))}
    status = status_of(Project(product.root), "weather")
    assert (status.outcome, status.last_committed) == ("pending", str(day(21)))
    assert list(status.failing_checks) == ["truth/fresh_truth"]


def test_a_step_that_fails_in_writing_its_output_is_recorded_as_a_failed_run(product, instance):
    shutil.rmtree(stored(product.store) / "current")
    (stored(product.store) / "current").write_text("a file where a folder belongs")
    job = project_definitions(product.root).resolve_job_def("weather_run")
    assert not job.execute_in_process(instance=instance, partition_key=str(day(28)), raise_on_error=False).success
    status = status_of(Project(product.root), "weather")
    assert (status.outcome, "Could not write" in status.message) == ("failed", True)


def test_operators_pin_unpin_roll_back_and_prune_with_jobs(product, instance):
    def methods():
        paths = (stored(product.store, f"current/{name}.parquet") for name in ("release", "served"))
        return {method for path in paths for method in pl.read_parquet(path)["method"]}

    elected = set(table(product, "release")["method"])
    assert not run_job(product, "pin", instance, method="nobody", reason="a slip").success
    assert run_job(product, "pin", instance, method="north", reason="a trial").success and methods() == {"north"}
    assert set(pl.read_csv(product.output / "forecasts.csv")["method"]) == {"north"}
    told = instance.get_latest_materialization_event(dg.AssetKey(["weather", "served"]))
    assert (told.job_name, told.asset_materialization.partition) == ("weather_pin", str(day(21)))
    assert run_job(product, "unpin", instance, reason="it is over").success and methods() == elected
    assert run_job(product, "rollback", instance, reason="it was better").success and methods() == {"north"}
    assert run_job(product, "rollback", instance, reason="it was not", lift=True).success and methods() == elected
    assert run_job(product, "prune", instance).success and last_verification(product.store).dry_run
    assert run_job(product, "prune", instance, dry_run=False).success and not last_verification(product.store).dry_run


def test_the_verifying_schedule_runs_the_retention_check_afresh(product, instance):
    [request] = requested(product, "weather_verify_schedule", instance)
    assert request.partition_key is None
    [check] = run_job(product, "verify", instance).get_asset_check_evaluations()
    assert check.passed
    (path := stored(product.store, table_key("releases", Ledger(product.store).last().release_id))).unlink()
    [check] = run_job(product, "verify", instance).get_asset_check_evaluations()
    assert (check.passed, str(path) in check.description) == (False, True)
    assert not run_job(product, "prune", instance).success


def test_the_daily_schedule_runs_what_is_pending_and_then_what_is_overdue(product, instance, capfd):
    [request] = requested(product, "weather_daily", instance)
    assert [request.tags[tag] for tag in RANGE] == [str(day(28)), str(day(35))]
    job = project_definitions(product.root).resolve_job_def("weather_run")
    assert job.execute_in_process(instance=instance, tags=request.tags).success
    assert "STEP_START" not in capfd.readouterr().err
    [request] = requested(product, "weather_daily", instance)
    assert request.partition_key == str(day(42))


def test_the_sensor_waits_until_a_file_has_been_still_for_its_interval(product, instance):
    sensor, path = (
        Sensor(project_definitions(product.root), "weather", instance),
        product.root / "weather_observations.parquet",
    )
    path.touch()
    assert not sensor.tick() and not sensor.tick()
    for each in product.root.glob("*.parquet"):
        os.utime(each, (0, path.stat().st_mtime - 60))
    assert not sensor.tick() and sensor.tick()


def test_the_sensor_retries_a_killed_run_under_a_new_key_and_then_rests(product, instance, no_wait):
    sensor = Sensor(project_definitions(product.root), "weather", instance)
    [first] = sensor.tick() or sensor.tick()
    alive = sensor.add_run("STARTED", {"dagster/run_key": first.run_key, PROCESS_TAG: Process().model_dump_json()})
    assert not sensor.tick()
    instance.add_run_tags(alive.run_id, {PROCESS_TAG: Process(created=0).model_dump_json()})
    [second] = sensor.tick()
    assert second.run_key != first.run_key
    sensor.add_run("SUCCESS", {"dagster/run_key": second.run_key})
    assert not sensor.tick() and not sensor.tick()


def test_an_unreadable_file_becomes_a_failed_run_that_passes_over_no_partition(product, instance, no_wait):
    sensor = Sensor(project_definitions(product.root), "weather", instance)
    (product.root / "weather_observations.parquet").write_text("not a table")
    [request] = sensor.tick() or sensor.tick()
    assert request.partition_key == str(day(28))
    job = sensor.repository.get_job("weather_run")
    assert not job.execute_in_process(instance=instance, partition_key=str(day(28)), raise_on_error=False).success
    assert "weather_observations.parquet" in status_of(Project(product.root), "weather").message


def test_a_partition_is_not_pending_while_forecasts_can_still_be_issued_in_it(tmp_path):
    ahead = date.today() - day(10)
    truth, sources = (each.with_columns(pl.col(pl.Date, pl.Datetime) + ahead) for each in products.weather(12))
    product = products.write_weather(tmp_path, truth, sources, cadence="day")
    assert pending_partitions(product) == [last_ended(product)]
    assert datetime.now(UTC) - timedelta(days=1) < last_ended(product).cutoff < datetime.now(UTC)


def test_the_manuals_downstream_asset_receives_the_current_forecasts(tmp_path, instance, monkeypatch):
    product = products.write_weather(tmp_path, *products.weather(35), "sales")
    run_product(product, day(21), day(28), say=len)
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"```python\n(.*?)```", (servers.REPOSITORY / "docs/operations.md").read_text(), re.DOTALL)
    exec(code, names := {})
    job = names["defs"].resolve_implicit_global_asset_job_def()
    result = job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey("totals")])
    expected = table(product, "forecasts").group_by("series").agg(pl.col("forecast").sum())
    assert expected.height == 3
    assert_frame_equal(result.output_for_node("totals"), expected, check_row_order=False)


@pytest.mark.parametrize(
    "text", ["storage: [", "no_such_key: 1", "storage: {postgres: {postgres_db: {password: 24681357}}}"]
)
def test_a_wrong_dagster_yaml_is_named(tmp_path, text):
    (tmp_path / "dagster.yaml").write_text(text)
    with pytest.raises(ConfigError, match=str(tmp_path / "dagster.yaml")) as caught:
        open_instance(Project(tmp_path))
    assert "24681357" not in str(caught.value)


def test_damaged_run_history_is_named(tmp_path):
    open_instance(Project(tmp_path)).dispose()
    (tmp_path / ".dagster/history/runs.db").write_text("not a database, " * 100)
    with pytest.raises(ForecastAssetsError, match="does not open"):
        open_instance(Project(tmp_path))
