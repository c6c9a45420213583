"""A project's life on the command line, on a real Dagster instance."""

import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from forecast_assets.cli.demo import demo_configs
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.store.project import Project
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import day, run, sparse_sales, stored, table, weather, write_product, write_weather


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    sparse_sales().write_csv(root / "sales.csv")
    done("--project", root, "init", "sales", "--observations", root / "sales.csv")
    done("--project", root, "run", "--from", "2023-10-15", "--to", "2023-12-02")
    return root


def test_a_run_is_on_the_projects_dagster_instance(project):
    with open_instance(Project(project)) as instance:
        assert [(each.job_name, each.is_success) for each in instance.get_runs()] == [("sales_run", True)]
        served = next(key for key in instance.all_asset_keys() if key.path == ["sales", "served"])
        assert instance.get_materialized_partitions(served) == {"2023-10-01", "2023-11-01", "2023-12-01"}


@pytest.mark.parametrize(
    ("extension", "read"),
    [("parquet", pl.read_parquet), ("csv", pl.read_csv), ("json", pl.read_json), ("xlsx", pl.read_excel)],
)
def test_export_writes_by_extension(project, extension, read, tmp_path):
    expected = {
        "leaderboard": {"variable", "lead_bucket", "method", "n", "mae"},
        "served": {"series", "variable", "issue_time", "valid_time", "forecast", "method", "release_id"},
        "releases": {"approval", "release_id", "series", "method", "reason"},
        "scores": {"round", "pit"},
    }
    for name, columns in expected.items():
        done("--project", project, "export", "sales", name, "--out", path := tmp_path / f"{name}.{extension}")
        assert columns <= set(read(path).columns)
    assert read(tmp_path / f"served.{extension}").height == 3 * 6 * 6


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["export", "sales", "leaderbord", "--out", "x.csv"], "Did you mean 'leaderboard'"),
        (["export", "sales", "served", "--out", "x.txt"], ".parquet, .csv"),
        (["run", "sale"], "It has sales"),
        (["run", "--from", "2023-05-01", "--to", "2023-01-01"], "is after"),
        (["run", "--date", "2999-01-01"], "future"),
        (["init", "sales", "--observations", "x.csv"], "--force"),
        (["explain", "sales", "--series", "part9"], "no slice for part9"),
        (["unpin", "sales", "--reason", "none"], "There is no pin"),
    ],
)
def test_a_mistake_exits_2_with_its_fix(project, arguments, words):
    finished = command("--project", project, *arguments)
    assert (finished.code, words in finished.err) == (2, True), finished.err


def test_pin_predict_explain_and_status_agree(project):
    said = done("--project", project, "pin", "sales", "Naive", "--series", "part1", "--reason", "a new contract")
    assert "Naive now serves 1 slice in place of blend." in said
    written = json.loads((project / "output/sales/forecasts.json").read_text())
    assert {row["method"] for row in written["forecasts"] if row["series"] == "part1"} == {"Naive"}
    assert written["release_id"] in said
    predicted = json.loads(done("--project", project, "predict", "--json"))
    assert {(row["series"], row["method"]) for row in predicted["forecasts"] if row["series"] == "part1"} == {
        ("part1", "Naive")
    }
    assert "Pinned: a new contract" in done("--project", project, "explain", "--series", "part1")
    assert json.loads(done("--project", project, "status", "--json"))[0]["release_id"] == predicted["release_id"]
    done("--project", project, "unpin", "sales", "--reason", "it ended")
    assert "leaves the blend only" in done("--project", project, "explain", "--series", "part1")


def test_one_products_failure_does_not_block_another_and_waiting_exits_3(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales())
    (tmp_path / "configs" / "broken.yaml").write_text("frequency: month\nhorizn: 3")
    assert command("--project", tmp_path, "run", "sales", "--date", "2024-01-10").code == 3
    finished = command("--project", tmp_path, "run")
    assert (finished.code, "did you mean 'horizon'" in finished.err) == (2, True)
    assert table(product, "forecasts").height == 36


def test_a_damaged_file_exits_2_and_leaves_the_store_as_it_was(tmp_path):
    product = write_product(tmp_path, "sales", sparse_sales())
    run(product)
    before = {path: path.read_bytes() for path in stored(product.store).rglob("*") if path.is_file()}
    path = tmp_path / "sales_observations.parquet"
    path.write_bytes(path.read_bytes()[:100])
    assert command("--project", tmp_path, "run").code == 2
    after = {path: path.read_bytes() for path in stored(product.store).rglob("*") if path.is_file()}
    assert {path: content for path, content in after.items() if "hold.json" not in path.name} == before


def test_a_backtest_exported_for_nixtla_scores_the_same_when_imported(tmp_path):
    sales = sparse_sales()
    product = write_product(tmp_path, "sales", sales)
    run(product)
    done("--project", tmp_path, "export", "sales", "backtest", "--layout", "nixtla", "--out", tmp_path / "cv.parquet")
    again = write_product(tmp_path, "again", sales, pl.read_parquet(tmp_path / "cv.parquet"), policy="blend")
    run(again)
    board = table(again, "leaderboard")
    ours, theirs = (board.filter(method=name).select("lead_bucket", "n", "mae") for name in ("TSB", "TSB_source"))
    assert ours.height == 6
    assert_frame_equal(ours, theirs)


def test_a_backtest_exports_as_a_hub(tmp_path):
    run(write_weather(tmp_path, *weather(30)), day(21))
    done("--project", tmp_path, "export", "weather", "backtest", "--layout", "hubverse", "--out", tmp_path / "hub")
    files = sorted((tmp_path / "hub" / "model-output").glob("*blend*/*"))
    assert {"output_type", "output_type_id", "value"} <= set(pl.read_csv(files[-1]).columns)


def test_calibrate_prints_a_rate_for_every_profile():
    printed = done("calibrate", "--what", "chain", "--runs", 10)
    assert "simulated" in printed
    assert printed.count("| standard ") == printed.count("| pooled") > 0


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [(["--help"], {"dagster", "statsforecast", "polars"}), (["status"], {"dagster", "statsforecast"})],
)
def test_quick_commands_leave_heavy_libraries_alone(project, arguments, absent):
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "forecast_assets", *arguments],
        cwd=project,
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}
    assert "typer" in imported
    assert not absent & imported


def test_the_repositorys_configs_are_the_demos():
    folder = Path(__file__).parents[2] / "configs"
    assert {name: (folder / f"{name}.yaml").read_text() for name in demo_configs()} == demo_configs()
