"""Damage to any stored file is named before anything is decided or deleted, with a remedy that works."""

import shutil
from datetime import date
from pathlib import Path
from zipfile import ZipFile

import polars as pl
import pytest

from forecast_assets.pipeline.ingestion.ingest import ingest
from forecast_assets.serving.integrity import verify
from forecast_assets.store import local
from forecast_assets.store.project import Project
from forecast_assets.store.store import Format, Store
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import run, sparse_sales, stored, table, write_product

SALES = sparse_sales(3, 21)
TRUTH, MANIFEST, PIN = "inputs/truth.parquet", "inputs/manifest.json", "ledger/000002.json"
KEPT = "inputs/deleted_observations.parquet"


def cut(path):
    path.write_bytes(path.read_bytes()[:15])


def flip(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


def contents(store):
    return {key: stored(store, key).read_bytes() for key in store.keys("") if not key.startswith("retention/")}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """One decision on an inbox file that is gone, a pin and a prediction. The next month waits in the inbox."""
    root = tmp_path_factory.mktemp("damage")
    (root / "inbox").mkdir()
    SALES.filter(pl.col("time") < date(2022, 9, 1)).write_csv(root / "inbox/first.csv")
    run(write_product(root, "sales", SALES, observations={"path": "inbox", "delete_ingested": True}, horizon=2))
    done("--project", root, "pin", "sales", "TSB", "--reason", "a trial")
    done("--project", root, "predict")
    SALES.filter(time=date(2022, 9, 1)).write_csv(root / "inbox/next.csv")
    return root


@pytest.fixture
def product(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path / "project"))
    return Project(Path()).product()


def test_every_file_is_covered_even_one_of_a_new_kind(product):
    store = product.store
    store.put("novel/table.parquet", SALES)
    for key, content in contents(store).items():
        for harm in (Path.unlink, flip):
            harm(path := stored(store, key))
            assert [sentence.split(" is ")[0] for sentence in verify(store)] == [str(path)]
            path.write_bytes(content)
    assert verify(store) == []


@pytest.mark.parametrize("receipts", [True, False])
@pytest.mark.parametrize(
    ("key", "harm"), [(key, harm) for key in (PIN, TRUTH, KEPT, MANIFEST) for harm in (Path.unlink, cut)]
)
def test_damage_stops_every_command_that_decides_or_deletes(product, key, harm, receipts):
    harm(path := stored(product.store, key))
    if not receipts:
        shutil.rmtree(stored(product.store, "receipts"))
    before = contents(product.store)
    others = (["predict"], ["pin", "sales", "blend", "--reason", "why"]) if (key, receipts) == (PIN, True) else ()
    for arguments in (["run"], ["prune"], *others):
        finished = command(*arguments)
        assert (finished.code, finished.err.count("\n")) == (1, 1)
        assert f"{path} is {'damaged' if harm is cut else 'missing'}. Restore it from a backup" in finished.err
    assert str(path) in done("status")
    assert contents(product.store) == before
    assert Path("inbox/next.csv").exists()


def test_repair_brings_back_the_pin_the_manifest_and_the_ids(product):
    store, before = product.store, contents(product.store)
    for key in (PIN, "format.json", "inputs/ids.parquet"):
        stored(store, key).unlink()
    cut(stored(store, MANIFEST))
    assert "The store is whole." in done("repair")
    assert all(contents(store)[key] == before[key] for key in (PIN, "format.json"))
    run(product)
    assert set(table(product, "forecasts")["method"]) == {"TSB"}
    assert table(product, "truth")["value"].sum() == SALES["value"].sum()


@pytest.mark.parametrize("key", [TRUTH, KEPT])
def test_after_repair_the_history_goes_on_from_its_other_copy(product, key):
    cut(stored(product.store, key))
    assert "set_aside" in done("repair")
    ingest(product)
    assert product.store.read(TRUTH)["value"].sum() == SALES["value"].sum()


def test_a_file_whose_rows_were_lost_is_read_when_it_is_dropped_again(product):
    for key in (TRUTH, KEPT):
        stored(product.store, key).unlink()
    done("repair")
    SALES.filter(pl.col("time") < date(2022, 9, 1)).write_csv("inbox/first.csv")
    ingest(product)
    assert product.store.read(TRUTH)["value"].sum() == SALES["value"].sum()


def test_the_loss_of_what_was_served_needs_a_start_over(product):
    stored(product.store, product.store.keys("served/")[0]).unlink()
    finished = command("repair")
    assert (finished.code, "run sales --start-over" in finished.err) == (1, True)
    done("run", "sales", "--start-over")
    assert "The store is whole." in done("prune")


def test_damaged_results_are_made_again(product):
    Path("inbox/next.csv").unlink()
    expected = table(product, "leaderboard")
    for key in (*product.store.keys("forecasts/"), *product.store.keys("scores/")):
        flip(stored(product.store, key))
    run(product)
    assert table(product, "leaderboard").equals(expected)
    assert "The store is whole." in done("prune")


def test_a_store_of_the_first_release_is_covered_once_it_has_been_checked(tmp_path):
    with ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    done("--project", tmp_path, "prune", "--dry-run")
    store = Project(tmp_path).product("sales").store
    (path := stored(store, store.keys("ledger/")[-1])).unlink()
    assert f"{path} is missing" in command("--project", tmp_path, "run", "sales").err


@pytest.mark.parametrize("step", ["_withdraw", "_issue"])
@pytest.mark.parametrize("done_first", [True, False])
def test_a_kill_around_a_receipt_raises_no_alarm(tmp_path, monkeypatch, step, done_first):
    store, real = Store(tmp_path), getattr(local.LocalFolder, step)
    store.put_record("a/b.json", Format(version=1))

    def killed(*arguments):
        if done_first:
            real(*arguments)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(local.LocalFolder, step, killed)
        store.put_record("a/b.json", Format(version=2))
    assert verify(store) == []
    stored(store, "a/b.json").unlink()
    assert len(verify(store)) == 1
