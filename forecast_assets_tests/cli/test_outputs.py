"""No command overwrites a user's file or reads its own results."""

import json
import shutil

import polars as pl
import pytest

from forecast_assets.store.delivery import RECEIPTS, RESULTS
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import run, sparse_sales, write_product

IDS = {"part0": "=SUM(A1)", "part1": "red\x1b[31m\x9b\x07"}
SALES = sparse_sales(3, 18).with_columns(pl.col("series").replace(IDS))


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("outputs")
    (root / "data").mkdir()
    SALES.write_csv(root / "data" / "sales.csv")
    run(write_product(root, "sales", SALES, observations={"path": "data"}, horizon=2))
    done("--project", root, "report")
    return root


@pytest.fixture
def root(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))
    return tmp_path / "project"


@pytest.mark.parametrize("name", RESULTS)
def test_forecast_refuses_a_folder_where_a_users_file_has_a_results_name(name, tmp_path):
    SALES.write_csv(tmp_path / "sales.csv")
    (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    finished = command("forecast", tmp_path / "sales.csv", "--out", tmp_path)
    assert (finished.code, name in finished.err, contents(tmp_path)) == (2, True, before)


def test_results_inside_the_input_folder_are_not_read_and_their_history_reads_back_exactly(root):
    arguments = ("forecast", "data", "--out", "data/results", "--horizon", 2)
    done(*arguments)
    first = (root / "data/results/forecasts.csv").read_bytes()
    done(*arguments)
    assert (root / "data/results/forecasts.csv").read_bytes() == first
    assert json.loads((root / "data/results/dq_report.json").read_text())["rows"] == SALES.height
    done("forecast", "data/results/history.csv", "--out", "again", "--horizon", 2)
    assert (root / "again/forecasts.csv").read_bytes() == first
    assert set(pl.read_json(root / "again/series.json")["series"]) == set(SALES["series"])


def test_an_edited_result_is_kept_and_the_others_are_written(root):
    (book := root / "output/sales/forecasts.xlsx").write_text("edited")
    (root / "output/sales/forecasts.csv").unlink()
    finished = command("report")
    assert (finished.code, "forecasts.xlsx" in finished.err, book.read_text()) == (2, True, "edited")
    assert pl.read_csv(root / "output/sales/forecasts.csv").height == 6
    book.unlink()
    done("report")


def test_results_and_exports_without_receipts_are_moved_aside_and_replaced(root):
    done("export", "sales", "forecasts", "--out", "next.csv")
    for path, arguments in (
        (root / "output/sales/history.csv", ["report"]),
        (root / "next.csv", ["export", "sales", "forecasts", "--out", "next.csv"]),
    ):
        new = path.read_text()
        shutil.rmtree(path.parent / RECEIPTS)
        path.write_text(old := new.replace("part2", "older"))
        done(*arguments)
        assert [each.read_text() for each in (path, *path.parent.glob(f"{RECEIPTS}/*/{path.name}"))] == [new, old]


@pytest.mark.parametrize(
    ("start", "out"),
    [
        (["predict"], "mine.csv"),
        (["report"], "mine.csv"),
        *((["export", "sales", "served"], out) for out in ("data/sales.csv", "data/new.csv", "store/sales/a.csv")),
    ],
)
def test_a_named_file_goes_neither_over_a_users_nor_among_the_inputs(root, start, out):
    (root / "mine.csv").write_text("a,b\n1,2\n")
    before = {path: content for path, content in contents(root).items() if "predictions" not in path.parts}
    assert command(*start, "--out", out).code == 2
    assert before.items() <= contents(root).items()
    assert [path.name for path in (root / "data").iterdir()] == ["sales.csv"]


def test_an_export_replaces_an_earlier_one(root):
    for name in ("leaderboard", "forecasts"):
        done("export", "sales", name, "--out", "table.xlsx")
    assert pl.read_excel(root / "table.xlsx").height == 6


@pytest.mark.parametrize("theirs", ["target-data/time-series.csv", "model-output/*/*.csv"])
def test_a_hub_keeps_its_own_files(root, theirs):
    export = ("export", "sales", "backtest", "--layout", "hubverse", "--out")
    done(*export, "ours")
    done(*export, "ours")
    path = root / "hub" / next((root / "ours").glob(theirs)).relative_to(root / "ours")
    path.parent.mkdir(parents=True)
    path.write_text("theirs")
    finished = command(*export, "hub")
    assert (finished.code, path.name in finished.err, [*contents(root / "hub").values()]) == (2, True, [b"theirs"])
