"""Whole products on a real S3-compatible server, each against an undisturbed one in a local folder."""

import io
import json
import multiprocessing
import os
import random
import signal
import subprocess
import time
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

from forecast_assets.core.errors import ConfigError, InputError, StoreError
from forecast_assets.panel.holds import signature
from forecast_assets.panel.inputs import Inputs, file_digests
from forecast_assets.pipeline.pending import pending_partitions
from forecast_assets.pipeline.published import Published
from forecast_assets.report.outputs import write_outputs
from forecast_assets.report.words.status import status_of
from forecast_assets.serving.integrity import verify
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.repairs import repair
from forecast_assets.serving.retention import prune
from forecast_assets.store import leases, s3
from forecast_assets.store.project import Project
from forecast_assets_tests import buckets, products, servers
from forecast_assets_tests.command import command, done
from forecast_assets_tests.products import day, decided, run, table

SPAN = day(21), day(35)


@pytest.fixture
def prefix(port):
    return uuid4().hex


def at(prefix):
    return f"s3://{buckets.BUCKET}/{prefix}"


def new_product(root, change=lambda truth: truth, **settings):
    truth, sources = products.weather(49, stations=2, sharp=lambda _: 0.1)
    return products.write_weather(root, change(truth), sources, **settings)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    product = new_product(tmp_path_factory.mktemp("local"))
    assert len(run(product, *SPAN).committed) == 3
    return product


def assert_same(product, local):
    for ours, theirs in zip(decided(product), decided(local), strict=True):
        assert_frame_equal(ours, theirs, check_exact=True)


def test_a_partition_depends_only_on_its_past_and_the_store_is_pruned_mended_and_set_aside(
    tmp_path, prefix, port, local
):
    later = pl.when(pl.col("time") >= day(42)).then(pl.col("value") + 1).otherwise("value")
    product = new_product(tmp_path, lambda truth: truth.with_columns(value=later), store=at(prefix))
    assert [len(run(product, day(number)).committed) for number in (21, 28, 35, 28)] == [1, 1, 1, 0]
    assert_same(product, local)
    assert not (tmp_path / "store").exists()

    run(product)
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


def backfill_until_killed(product, variables, requests, pause):
    os.environ.clear()
    os.environ.update(variables)
    put, count = s3.Objects.put, iter(range(requests, -1, -1))

    def put_or_die(*arguments, **options):
        if next(count, None) == 0:
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, pause)
        return put(*arguments, **options)

    s3.Objects.put = put_or_die
    run(product, *SPAN)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "3"))))
def test_a_killed_backfill_loses_nothing(tmp_path, prefix, local, seed, monkeypatch):
    """A kill follows a seeded number of writes and a random pause. The first falls among the commits."""
    product, draw = new_product(tmp_path, store=at(prefix)), random.Random(seed)
    writes = 2 * len(local.store.keys())
    moment = draw.randrange(writes - 30 if seed % 3 == 0 else 1, writes), draw.uniform(1e-6, 0.01)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([products.__name__, "scipy.stats", "numba"])
    child = context.Process(target=backfill_until_killed, args=(product, dict(os.environ), *moment))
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


def test_a_bucket_that_fails_in_a_run_gives_one_message_and_the_next_run_catches_up(
    tmp_path, prefix, port, local, monkeypatch
):
    outage = []

    def fail_at_the_first_scores(request, forward):
        if outage or (request.command == "PUT" and "/scores/" in request.path):
            outage.append(request.path)
            return 403, [], b""
        return forward()

    monkeypatch.setenv(servers.SECRET_VARIABLE, servers.SECRET)
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1)
    with servers.Receiver() as receiver, buckets.Gateway(port, fail_at_the_first_scores) as gateway:
        product = new_product(tmp_path, store=at(prefix), webhook=receiver.webhook)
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
        run(product, day(28), SPAN[1])
    assert_same(product, local)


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


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("a.csv", ["a.csv"]),
        ("a*.csv", ["a.csv", "ab.csv"]),
        ("*/c.csv", ["b/c.csv"]),
        ("**/c.csv", ["b/c.csv", "b/d/c.csv"]),
        ("b", ["b/c.csv", "b/d/c.csv"]),
        ("c", []),
    ],
)
def test_a_glob_names_in_a_bucket_what_it_names_in_a_folder(tmp_path, prefix, port, pattern, found):
    for name in ("a.csv", "ab.csv", "a.csv.part", "b/c.csv", "b/d/c.csv", "b/.hidden/c.csv", "b/notes.pdf"):
        buckets.client(port).put(f"{prefix}/{name}", name.encode())
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(name)
    here, there = (
        file_digests(
            products.write_product(tmp_path, "sales", pl.DataFrame(), observations={"path": f"{place}/{pattern}"})
        )
        for place in ("in", at(prefix))
    )
    assert there == {f"{at(prefix)}/{name}": here.pop(f"in/{name}") for name in found}
    assert here == {}


def test_a_store_is_not_begun_among_other_files(tmp_path, prefix, port):
    buckets.client(port).put(f"{prefix}/weather/plans/budget.parquet", b"theirs")
    with pytest.raises(ConfigError, match="holds other files"):
        run(new_product(tmp_path, store=at(prefix)))
