import os
import subprocess
import sys

import polars as pl
import pytest

from forecast_assets.core.errors import StoreError
from forecast_assets.pipeline.run_record import Process
from forecast_assets.store.files import replacing
from forecast_assets.store.store import FORMAT_VERSION, Format, Store, table_key


def ended_pid():
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        return process.pid


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "table"
    path.write_text("old")
    with pytest.raises(StoreError, match=str(path)), replacing(path) as temporary:
        temporary.write_text("half")
        raise OSError("No space left on device")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_reading_many_tables_keeps_their_order_and_names_a_damaged_one(tmp_path):
    paths = [tmp_path / f"{number}.parquet" for number in range(5)]
    store, keys = Store(tmp_path), [path.name for path in paths]
    for number, key in enumerate(keys):
        store.put(key, pl.DataFrame({"number": [number]}))
    assert [table.item() for table in store.read_all(keys)] == [0, 1, 2, 3, 4]
    paths[3].write_bytes(paths[3].read_bytes()[:-9])
    with pytest.raises(StoreError, match=str(paths[3])):
        store.read_all(keys)


def test_columns_of_many_tables_are_one_table_whatever_else_each_holds(tmp_path):
    schema, paths = pl.Schema({"number": pl.Int64, "q0.5": pl.Float64}), [tmp_path / name for name in "abc"]
    tables = {"number": [2], "q0.1": [0.1]}, {"q0.5": [0.5, 0.6], "number": [1, -1]}, {"number": [3]}
    store = Store(tmp_path)
    for key, table in zip("abc", tables, strict=True):
        store.put(key, pl.DataFrame(table))
    assert store.stack("abc", schema, pl.col("number") > 0).rows() == [(2, None), (1, 0.5), (3, None)]
    assert store.stack([], schema).schema == schema
    paths[1].unlink()
    with pytest.raises(StoreError, match=f"{paths[1]} is missing"):
        store.stack("abc", schema)


def test_keys_are_listed_by_prefix_and_created_once(tmp_path):
    store = Store(tmp_path)
    with store.locked(), store.in_use():
        made = [store.create(key, Format(version=n)) for n, key in enumerate(["b/2.json", "b/1/x.json", "bb", "bb"])]
    assert (made, store.record("bb", Format).version) == ([True, True, True, False], 2)
    assert store.keys() == store.keys("b") == ["b/1/x.json", "b/2.json", "bb"]
    store.delete("b/2.json")
    assert (store.keys("b/"), store.keys("c/")) == (["b/1/x.json"], [])


def test_leftovers_are_cleared_but_not_a_live_writers(tmp_path):
    dead, live = (tmp_path / f".0123456789ab.{pid}.tmp" for pid in (ended_pid(), os.getpid()))
    dead.touch()
    live.touch()
    Store(tmp_path).prepare()
    assert (dead.exists(), live.exists()) == (False, True)


def test_a_store_from_a_newer_version_is_refused(tmp_path):
    (tmp_path / "format.json").write_text(f'{{"version": {FORMAT_VERSION + 1}}}')
    with pytest.raises(StoreError, match="Upgrade"):
        Store(tmp_path)


def test_a_table_whose_content_was_changed_is_noticed(tmp_path):
    store = Store(tmp_path)
    name = store.keep("releases", pl.DataFrame({"method": ["blend"]}))
    store.put(table_key("releases", name), pl.DataFrame({"method": ["other"]}))
    with pytest.raises(StoreError, match=f"{name}.parquet is damaged"):
        store.get("releases", name, verify=True)


def test_a_table_that_was_read_before_is_read_again_once_its_file_changes(tmp_path):
    store = Store(tmp_path)
    name = store.keep("releases", pl.DataFrame({"method": ["blend"]}))
    assert store.get("releases", name, verify=True).item() == "blend"
    store.put(table_key("releases", name), pl.DataFrame({"method": ["other"]}))
    assert store.get("releases", name).item() == "other"
    with pytest.raises(StoreError, match="is damaged"):
        store.get("releases", name, verify=True)


def test_a_process_is_gone_when_it_ended_or_its_id_was_given_to_a_younger_one():
    assert not Process().is_gone
    assert Process(pid=ended_pid()).is_gone
    assert Process(created=Process().created - 60).is_gone
    assert not Process(pid=ended_pid(), host="another machine").is_gone
