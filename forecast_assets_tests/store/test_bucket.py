"""Stores and whole products on a real S3-compatible server. They share a file, so that it starts only once."""

import io
import json
import multiprocessing
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date
from pathlib import Path
from uuid import uuid4
from zipfile import ZipFile

import polars as pl
import pytest
import sqlalchemy
import yaml
from polars.testing import assert_frame_equal

from forecast_assets.core.addresses import Address
from forecast_assets.core.errors import BucketError, BusyError, ConfigError, InputError, StoreError
from forecast_assets.panel.holds import signature
from forecast_assets.panel.inputs import Inputs, file_digests
from forecast_assets.pipeline.pending import pending_partitions
from forecast_assets.pipeline.tables.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.words.status import status_of
from forecast_assets.serving.integrity import verify
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.repairs import repair
from forecast_assets.serving.retention import prune
from forecast_assets.store import leases, s3
from forecast_assets.store.project import Project
from forecast_assets.store.store import Format, Store
from forecast_assets_tests import buckets, products, servers
from forecast_assets_tests.buckets import at
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import day, decided, run, table

SPAN = day(21), day(28)


@pytest.fixture(scope="module")
def port():
    with buckets.seaweedfs() as port:
        yield port


@pytest.fixture
def prefix(port):
    return uuid4().hex


@pytest.fixture
def place(port):
    return Address(buckets.BUCKET, f"{uuid4().hex}/a prefix%20é")


def test_tables_are_read_alone_together_and_by_their_labels(place, port):
    store, schema = Store(place), pl.Schema({"number": pl.Int64, "other": pl.Float64})
    labels = {"long": "x" * 100_000}
    store.put("b/1.parquet", pl.DataFrame({"number": [1, -1]}), labels)
    store.put("b/2/x.parquet", pl.DataFrame({"other": [0.5], "number": [2]}))
    keys = ["b/1.parquet", "b/2/x.parquet"]
    with store.locked(), store.in_use():
        store.put_record("bb.json", Format(version=1))
        assert store.keys() == store.keys("b") == [*keys, "bb.json"]
    assert store.labels(keys[0])["long"] == labels["long"]
    assert store.stack(keys, schema, pl.col("number") > 0).rows() == [(1, None), (2, 0.5)]
    assert (store.stack([], schema).schema, [each.height for each in store.read_all(keys)]) == (schema, [2, 1])
    scanned = store.scan(keys[0])
    store.delete(keys[0])
    assert (scanned.collect().height, store.keys("b/"), store.damaged([], quickly=False)) == (2, keys[1:], [])
    with pytest.raises(StoreError, match=f"{place}/b/1.parquet is missing"):
        store.read_all(keys)
    with pytest.raises(BucketError, match="answered 404 NoSuchBucket"):
        Store(Address("absent", "sales"))
    buckets.client(port).put((place / keys[1]).key, b"")
    with pytest.raises(StoreError, match=r"x.parquet is damaged"):
        store.labels(keys[1])


def test_a_table_that_is_scanned_for_each_shard_is_fetched_once_for_each_version(place, tmp_path, monkeypatch):
    store, fetched, download = Store(place, tmp_path), [], s3.Objects.download
    monkeypatch.setattr(s3.Objects, "download", lambda *given: fetched.append(given[1]) or download(*given))
    scans = []
    for number in range(3):
        Store(place).put("panel/truth.parquet", pl.DataFrame({"number": [number]}))
        scans += [store.scan("panel/truth.parquet") for _ in range(2)]
        assert scans[-1].collect().item() == number
    assert (len(fetched), sum(path.is_file() for path in tmp_path.rglob("*"))) == (3, 2)


def test_of_writers_at_once_one_creates_a_key_and_none_makes_another_look_damaged(place):
    def write(number):
        store, record = Store(place), Format(version=number)
        store.put_record("outbox/replaced.json", record)
        store.delete("outbox/deleted.json") if number % 2 else store.put_record("outbox/deleted.json", record)
        return store.create("ledger/000001.json", record)

    with ThreadPoolExecutor(8) as threads:
        made = list(threads.map(write, range(8)))
    assert (sum(made), made.index(True)) == (1, Store(place).record("ledger/000001.json", Format).version)
    assert Store(place).damaged([], quickly=False) == []


def test_a_commit_whose_answer_is_lost_is_known_to_be_ones_own(place, port, monkeypatch):
    puts = []

    def lose_an_answer(request, forward):
        answer = forward()
        if request.command == "PUT" and request.path.endswith("000001.json"):
            puts.append(answer[0])
            return (503, [], b"") if len(puts) == 1 else answer
        return answer

    with buckets.Gateway(port, lose_an_answer) as gateway:
        buckets.point_at(monkeypatch, gateway.server_port)
        made = [Store(place).create("ledger/000001.json", Format(version=1)) for _ in range(2)]
    assert (made, puts) == ([True, False], [200, 412, 412])


@pytest.mark.parametrize("condition", ["if-none-match", "if-match"])
def test_a_server_that_ignores_a_condition_is_refused_before_anything_is_stored(place, port, monkeypatch, condition):
    def ignore_it(request, forward):
        return (200, [("etag", '"1"')], b"") if condition in request.headers else forward()

    with buckets.Gateway(port, ignore_it) as gateway:
        buckets.point_at(monkeypatch, gateway.server_port)
        with pytest.raises(BucketError, match="its server ignores conditional writes"):
            Store(place).prepare()
        assert Store(place).keys() == []


def test_a_lease_stands_while_it_is_renewed_and_runs_keep_only_pruning_out(place, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 2)
    monkeypatch.setenv("FORECAST_ASSETS_LOCK_WAIT", "0")
    one, other = Store(place), Store(place)
    with one.in_use(), other.in_use(), one.locked():
        with one.locked():
            time.sleep(3.1)
        for turn in (other.locked(), other.in_use(alone=True)):
            with pytest.raises(BusyError, match=f"Another process has held {place}"), turn:
                pass
    with other.in_use(alone=True), other.locked(), pytest.raises(BusyError), one.in_use():
        pass


def test_a_process_that_stalls_under_the_lock_changes_nothing_once_another_has_had_it(place, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
    monkeypatch.setattr(leases._Lease, "keep_until", lambda *_: None)
    slow, other, confirm = Store(place), Store(place), leases.Leases.confirm

    def stall_after_confirming(self):
        confirm(self)
        monkeypatch.setattr(leases.Leases, "confirm", confirm)
        with other.locked():
            other.put_record("inputs/manifest.json", Format(version=2))

    with slow.locked():
        slow.put_record("inputs/manifest.json", Format(version=0))
        monkeypatch.setattr(leases.Leases, "confirm", stall_after_confirming)
        for change in (
            lambda: slow.put_record("inputs/manifest.json", Format(version=1)),
            lambda: slow.create("ledger/000001.json", Format(version=1)),
            lambda: slow.delete("inputs/manifest.json"),
        ):
            with pytest.raises(BusyError, match="another has taken over"):
                change()
    assert (other.keys(), other.record("inputs/manifest.json", Format).version) == (["inputs/manifest.json"], 2)


def new_product(root, value="value", **settings):
    truth, sources = products.weather(49, stations=2, sharp=lambda _: 0.1)
    return products.write_weather(root, truth.with_columns(value=value), sources, **settings)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    product = new_product(tmp_path_factory.mktemp("local"))
    assert len(run(product, *SPAN).committed) == 2
    return product


def assert_same(product, local):
    for ours, theirs in zip(decided(product), decided(local), strict=True):
        assert_frame_equal(ours, theirs, check_exact=True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "1"))))
def test_a_killed_backfill_loses_nothing(tmp_path, prefix, local, seed, monkeypatch):
    """A kill follows a seeded number of writes and a random pause. The first falls among the commits."""
    product, draw = new_product(tmp_path, store=at(prefix)), random.Random(seed)
    writes = 2 * len(local.store.keys())
    moment = draw.randrange(writes - 30 if seed % 3 == 0 else 1, writes), draw.uniform(1e-6, 0.01)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([products.__name__, "scipy.stats", "numba"])
    child = context.Process(target=buckets.backfill_until_killed, args=(product, SPAN, dict(os.environ), *moment))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL

    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    committed, served = Ledger(product.store).entries(), table(product, "served")
    assert served.rows() == table(local, "served").head(served.height).rows()
    assert not prune(product, dry_run=True).suspended
    run(product, *SPAN)
    assert Ledger(product.store).entries()[: len(committed)] == committed
    assert_same(product, local)


def test_of_two_homes_that_share_postgresql_and_the_bucket_one_commits(tmp_path, prefix, port, local):
    instance = {"telemetry": {"enabled": False}, "storage": {"postgres": {"postgres_url": {"env": "DAGSTER_DATABASE"}}}}
    homes = [new_product(tmp_path / name, store=at(prefix), output=at(f"{prefix}/out")) for name in ("one", "other")]
    with ExitStack() as stack:
        url = stack.enter_context(servers.postgres()).replace("postgresql:", "postgresql+psycopg2:")
        processes = []
        with homes[0].store.locked():  # until both have come as far as their commits
            run(homes[0], SPAN[0], until="evidence")
            for home in homes:
                (home.root / "dagster.yaml").write_text(yaml.safe_dump(instance))
                variables = servers.environment(
                    HOME=str(home.root), DAGSTER_DATABASE=url, FORECAST_ASSETS_LOCK_WAIT="400"
                )
                arguments = servers.command(home.root, "run", "--date", SPAN[0])
                piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
                processes.append(stack.enter_context(servers.started(arguments, variables, **piped)))
            engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)

            def ask(query):
                with engine.connect() as connection:
                    return connection.exec_driver_sql(query).scalars().all()

            def both_wait():
                assert [each.communicate()[0] for each in processes if each.poll() is not None] == []
                starts = "dagster_event_type = 'STEP_START' AND step_key = 'weather__release'"
                return (
                    ask("SELECT to_regclass('event_logs')")[0]
                    and len(ask(f"SELECT 1 FROM event_logs WHERE {starts}")) == 2
                )

            servers.wait_for(both_wait, pause=1)
        said = [each.communicate()[0] for each in processes]
        assert [each.returncode for each in processes] == [0, 0], said
        assert ask("SELECT status FROM runs") == ["SUCCESS", "SUCCESS"]
        events = ask("SELECT event FROM event_logs")

    [entry], first = Ledger(homes[1].store).entries(), Ledger(local.store).entries()[0]
    assert (entry.partition, entry.release_id) == (first.partition, first.release_id)
    assert (verify(homes[1].store), list(tmp_path.glob("*/store")), list(tmp_path.glob("*/output"))) == ([], [], [])
    outsider = buckets.client(port)
    stored = {each["path"]: outsider.get(each["path"]).bytes().to_bytes() for each in outsider.list(prefix).collect()}
    assert pl.read_csv(stored[f"{prefix}/out/forecasts.csv"]).height == table(homes[0], "forecasts").height
    everything = b"".join([*stored.values(), *map(str.encode, said + events)])
    assert (buckets.KEY_ID.encode() in everything, buckets.SECRET_KEY.encode() in everything) == (False, False)


def test_a_run_catches_up_after_an_outage_sees_only_its_past_and_its_store_is_pruned_and_mended(
    tmp_path, prefix, port, local, monkeypatch
):
    outage, later = [], pl.when(pl.col("time") >= day(35)).then(pl.col("value") + 1).otherwise("value")

    def fail_at_the_first_scores(request, forward):
        if outage or (request.command == "PUT" and "/scores/" in request.path):
            outage.append(request.path)
            return 403, [], b""
        return forward()

    monkeypatch.setenv(servers.SECRET_VARIABLE, servers.SECRET)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    with servers.Receiver() as receiver, buckets.Gateway(port, fail_at_the_first_scores) as gateway:
        product = new_product(tmp_path, later, store=at(prefix), webhook=receiver.webhook)
        run(product, SPAN[0])
        buckets.point_at(monkeypatch, gateway.server_port)
        failed = command("--project", tmp_path, "run", "--date", day(28))
        message = f"{at(prefix)}/weather answered 403. Check the keys and their rights."
        assert (failed.code, failed.err) == (1, f"Error: {message}\n")
        assert [each["data"]["reason"] for each in receiver.events("run.failed")] == [message]

        buckets.point_at(monkeypatch, servers.free_port())
        began, status = time.monotonic(), status_of(Project(tmp_path), "weather")
        assert (status.outcome, "cannot be reached" in status.message) == ("failed", True)
        assert time.monotonic() - began < 15

        buckets.point_at(monkeypatch, port)
        assert pending_partitions(product)[0].key == str(day(28))
        assert [len(run(product, each).committed) for each in (day(28), day(21))] == [1, 0]
        assert_same(product, local)
        run(product, day(35), day(42))
    assert not (tmp_path / "store").exists()

    served, keys, outsider = table(product, "served"), product.store.keys(), buckets.client(port)
    assert prune(product, dry_run=False).prunable
    assert set(keys) - set(product.store.keys())
    outsider.delete(f"{prefix}/weather/ledger/000004.json")
    outsider.put(f"{prefix}/weather/inputs/manifest.json", b"{}")
    with pytest.raises(StoreError, match=r"inputs/manifest.json is damaged.*ledger/000004.json is missing"):
        run(product)
    assert list(repair(product))[-1] == "The store is whole."
    assert_frame_equal(table(product, "served"), served)

    product.store.clear(into="set_aside/old")
    assert (product.store.keys("ledger/"), len(product.store.keys("set_aside/old/ledger/"))) == ([], 4)
    assert verify(product.store) == []


def test_a_format_1_store_is_copied_whole_even_if_the_first_try_fails(tmp_path, prefix, port, monkeypatch):
    with ZipFile(Path(__file__).with_name("format_1.zip")) as archive:
        archive.extractall(tmp_path)
    project, config = Project(tmp_path), tmp_path / "configs/sales.yaml"
    before, text = project.product("sales"), config.read_text()
    config.write_text(f"{text}\nstore: {at(prefix)}\n")
    with pytest.raises(ConfigError, match="Copy them with `forecast-assets copy-store sales`"):
        run(project.product("sales"))

    with buckets.Gateway(
        port, lambda asked, forward: (403, [], b"") if "/served/" in asked.path else forward()
    ) as gate:
        buckets.point_at(monkeypatch, gate.server_port)
        assert command("--project", tmp_path, "copy-store", "sales").code == 1
    buckets.point_at(monkeypatch, port)
    assert "is not copied whole yet" in status_of(project, "sales").message
    assert f"files to {at(prefix)}/sales." in done("--project", tmp_path, "copy-store", "sales")
    product = project.product("sales")
    assert (product.store.keys(), verify(product.store)) == (before.store.keys(), [])
    assert_same(product, before)
    assert len(run(product, date(2023, 11, 1)).committed) == 1
    assert "is not empty" in command("--project", tmp_path, "copy-store", "sales").err

    config.write_text(f"{text}\nstor: {at(prefix)}\n")
    assert Ledger(project.product_to_read("sales").store).entries() == Ledger(product.store).entries()


def as_csv(frame):
    return frame.write_csv().encode()


def test_inputs_and_outputs_lie_in_the_bucket_and_a_changed_object_is_noticed(tmp_path, prefix, port):
    sales, outsider = products.sparse_sales(), buckets.client(port)
    is_new, small = sales["time"] == date(2023, 12, 1), {"horizon": 2, "backtest": {"windows": 2}}
    outsider.put(f"{prefix}/old.csv", as_csv(sales.filter(~is_new)))
    outsider.put(f"{prefix}/_temporary/part.csv", b"half written")
    places = {"observations": {"path": at(prefix)}, "store": at(f"{prefix}/store"), "output": at(f"{prefix}/out")}
    product = products.write_product(tmp_path, "sales", sales, **small, **places)
    run(product)
    seen = signature(product)[0]
    write_outputs(Published(product))
    assert (signature(product)[0], pending_partitions(product)) == (seen, [])

    for value in (2.0, 1.0):  # of the same size, and mostly in the same second
        outsider.put(f"{prefix}/new/december.csv", as_csv(sales.filter(is_new).with_columns(value=value)))
        before, seen = seen, signature(product)[0]
        assert seen != before
    assert [each.key for each in pending_partitions(product)] == ["2023-12-01"]
    run(product)
    assert sorted(Inputs(product).manifest().files) == [f"{at(prefix)}/new/december.csv", f"{at(prefix)}/old.csv"]
    assert product.store.read("inputs/truth.parquet")["value"].sum() == sales.filter(~is_new)["value"].sum() + 6

    outsider.put(f"{prefix}/out/forecasts.xlsx", b"edited")
    with pytest.raises(InputError, match=r"forecasts.xlsx would be overwritten"):
        write_outputs(Published(product))
    assert outsider.get(f"{prefix}/out/forecasts.xlsx").bytes().to_bytes() == b"edited"
    assert json.loads(outsider.get(f"{prefix}/out/forecasts.json").bytes().to_bytes())["partition"] == "2023-12-01"
    export = ("--project", tmp_path, "export", "sales", "forecasts", "--out")
    assert "reads its input" in command(*export, f"{at(prefix)}/all.parquet").err
    done(*export, f"{at(prefix)}-2/all.parquet")
    assert pl.read_parquet(io.BytesIO(outsider.get(f"{prefix}-2/all.parquet").bytes())).height == 12


def test_a_glob_names_in_a_bucket_what_it_names_in_a_folder(tmp_path, prefix, port):
    for name in ("a.csv", "ab.csv", "a.csv.part", "b/c.csv", "b/d/c.csv", "b/.hidden/c.csv", "b/notes.pdf"):
        buckets.client(port).put(f"{prefix}/{name}", name.encode())
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    both = ["b/c.csv", "b/d/c.csv"]
    named = {
        "a.csv": ["a.csv"],
        "a*.csv": ["a.csv", "ab.csv"],
        "*/c.csv": both[:1],
        "**/c.csv": both,
        "b": both,
        "c": [],
    }
    for pattern, found in named.items():
        paths = ({"path": f"{place}/{pattern}"} for place in ("in", at(prefix)))
        here, there = (
            file_digests(products.write_product(tmp_path, "sales", pl.DataFrame(), observations=each)) for each in paths
        )
        assert (there, here) == ({f"{at(prefix)}/{name}": here.pop(f"in/{name}") for name in found}, {})


def test_a_store_is_not_begun_among_other_files(tmp_path, prefix, port):
    buckets.client(port).put(f"{prefix}/weather/plans/budget.parquet", b"theirs")
    with pytest.raises(ConfigError, match="holds other files"):
        run(new_product(tmp_path, store=at(prefix)))
