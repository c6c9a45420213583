"""Each asset is one step with a stored result, on a real Dagster instance."""

from datetime import date

import dagster as dg
import polars as pl
import pytest

from forecast_assets.definitions import project_definitions
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.pipeline.order import STEPS
from forecast_assets.pipeline.partitions import Partition
from forecast_assets.serving.ledger import Ledger
from forecast_assets.store.project import Project
from forecast_assets_tests.products import run, sparse_sales, utc, write_product

OCTOBER, NOVEMBER, DECEMBER = (date(2023, month, 1) for month in (10, 11, 12))


@pytest.fixture
def instance(tmp_path):
    with open_instance(Project(tmp_path)) as instance:
        yield instance


@pytest.fixture
def product(tmp_path):
    return write_product(tmp_path, "sales", sparse_sales(3), exclude=["global"])


def execute(product, instance, *steps, **options):
    """With definitions made anew, so nothing is carried from one call to the next but the store."""
    job = project_definitions(product.root).resolve_job_def("sales_run")
    selection = [dg.AssetKey(["sales", step]) for step in steps] or None
    return job.execute_in_process(instance=instance, asset_selection=selection, raise_on_error=False, **options)


def failure(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description


def test_an_asset_alone_does_its_own_step_or_names_the_one_that_is_missing(product, instance):
    def alone(step):
        return execute(product, instance, step, partition_key=str(DECEMBER))

    assert "`release` is missing" in failure(alone("served"))
    assert all(alone(step).success for step in ("truth", "panel", "fold_plan"))
    assert "`forecasts` is missing" in failure(alone("scores"))
    assert all(alone(step).success for step in ("forecasts", "scores", "evidence"))
    assert "`leaderboard` is missing" in failure(alone("release"))
    assert not Ledger(product.store).entries()
    assert all(alone(step).success for step in ("leaderboard", "release", "served"))
    assert product.store.read("current/served.parquet").height == 18


def test_every_step_has_a_result_of_its_declared_table_and_the_blend_has_its_bands(product):
    run(product, OCTOBER, DECEMBER)
    november = Partition.containing(product.config, NOVEMBER)
    steps = [step for step in STEPS if step.applies(product.config)]
    results = {step.name: step.result(product, november).lazy().collect() for step in steps}
    for step in steps:
        assert set(step.table.columns) <= set(results[step.name].columns), step.name
        assert results[step.name].height or step.name in ("live_ledger", "adjustments")
    assert results["truth"]["time"].max() == results["panel"]["time"].max() == utc(2023, 11, 1)
    columns = ["series", "valid_time", "method", "forecast", "lo_80", "hi_80"]
    assert results["forecasts"].select(columns).equals(results["served"].select(columns))


def test_a_panel_of_older_data_or_rows_of_other_settings_are_refused(product, instance):
    run(product, DECEMBER, until="panel")
    write_product(product.root, "sales", sparse_sales(3, months=37), exclude=["global"])
    assert execute(product, instance, "truth", partition_key="2024-01-01").success
    assert "`panel` is missing" in failure(execute(product, instance, "fold_plan", partition_key="2024-01-01"))
    write_product(product.root, "sales", sparse_sales(3, months=37), frequency="quarter")
    assert "`truth` is missing" in failure(execute(product, instance, "panel", partition_key="2024-01-01"))


def test_a_plan_for_other_data_is_refused(product, instance):
    run(product, DECEMBER, until="fold_plan")
    changed = write_product(product.root, "sales", sparse_sales(3, seed=1), exclude=["global"])
    run(changed, DECEMBER, until="panel")
    assert "`fold_plan` is missing or out of date" in failure(
        execute(product, instance, "forecasts", partition_key=str(DECEMBER))
    )


def test_a_partitioned_asset_gets_its_partitions_table_and_any_other_the_newest(product, instance):
    run(product, OCTOBER, DECEMBER)
    definitions, given = project_definitions(product.root), {"forecasts": dg.AssetIn(["sales", "served"])}
    months = definitions.resolve_assets_def(["sales", "served"]).partitions_def

    @dg.asset(ins=given, partitions_def=months)
    def monthly(forecasts: pl.DataFrame):
        return forecasts["valid_time"].min()

    @dg.asset(ins=given)
    def newest(forecasts: pl.LazyFrame):
        return forecasts.collect()["valid_time"].min()

    job = dg.Definitions.merge(definitions, dg.Definitions([monthly, newest])).resolve_implicit_global_asset_job_def()
    both = job.execute_in_process(
        instance=instance, partition_key=str(OCTOBER), asset_selection=[monthly.key, newest.key]
    )
    assert both.output_for_node("monthly") == utc(2023, 11, 1)
    assert both.output_for_node("newest") == utc(2024, 1, 1)


def test_checks_with_no_partition_take_the_latest_decided_one(product, instance):
    run(product, NOVEMBER)
    definitions = project_definitions(product.root)
    checks = dg.define_asset_job("checks", dg.AssetSelection.checks_for_assets(["sales", "forecasts"]))
    job = dg.Definitions.merge(definitions, dg.Definitions(jobs=[checks])).resolve_job_def("checks")
    found = job.execute_in_process(instance=instance).get_asset_check_evaluations()
    assert [(each.passed, each.partition) for each in found] == [(True, str(NOVEMBER))] * 3
    assert "Sample" in " ".join(each.description for each in found)


def test_a_backfill_decides_what_it_can_and_fails_if_a_partition_has_failed(product, instance):
    tags = {"dagster/asset_partition_range_start": str(DECEMBER), "dagster/asset_partition_range_end": "2024-03-01"}
    result = execute(product, instance, tags=tags)
    assert "overdue" in failure(result)
    assert Ledger(product.store).last().partition == str(DECEMBER)
    assert "2024-03-01" not in (done := instance.get_materialized_partitions(dg.AssetKey(["sales", "report"])))
    assert str(DECEMBER) in done
    assert not [entry for entry in instance.all_logs(result.run_id) if "did not yield" in entry.user_message]
