"""Kills, a full disk and two runs at once, each against an undisturbed backfill.

A kill follows a seeded number of changes to the project's files and then a random pause, so the moments are spread
over the work on a machine of any speed. KILLS=42 and CLI_KILLS=8 make the full trial.
"""

import errno
import json
import multiprocessing
import os
import random
import resource
import signal
import subprocess
import time
from itertools import count

import pytest
from polars.testing import assert_frame_equal

from forecast_assets.core.errors import StoreError
from forecast_assets.orchestration.instance import open_instance
from forecast_assets.report.words.status import status_of
from forecast_assets.serving.ledger import Ledger
from forecast_assets.serving.retention import prune
from forecast_assets.store import files
from forecast_assets.store.project import Project
from forecast_assets_tests import products, servers
from forecast_assets_tests.products import day, decided, stored

SPAN = day(21), day(41)
BACKFILL = ("run", "--from", SPAN[0], "--to", SPAN[1])


def new_product(root):
    return products.write_weather(root, *products.weather(49, stations=2, sharp=lambda _: 0.1))


@pytest.fixture
def product(tmp_path):
    return new_product(tmp_path)


def files_in(folder):
    return [name for place, _, names in os.walk(folder) for name in names if "receipts" not in place]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    product = new_product(tmp_path_factory.mktemp("undisturbed"))
    products.run(product, *SPAN)
    assert len(Ledger(product.store).decisions()) == 3
    return product


def assert_recovers(product, undisturbed, rerun):
    """The store opens as it was left, keeps what was committed, and ends as the undisturbed one."""
    assert status_of(Project(product.root), product.name).outcome != "running"
    assert not prune(product, dry_run=True).suspended
    committed, served = Ledger(product.store).entries(), products.table(product, "served")
    expected = products.table(undisturbed, "served")
    assert served.rows() == expected.head(served.height).rows()
    rerun()
    assert Ledger(product.store).entries()[: len(committed)] == committed
    for ours, theirs in zip(decided(product), decided(undisturbed), strict=True):
        assert_frame_equal(ours, theirs, check_exact=True)
    assert not [name for name in files_in(stored(product.store)) if name.endswith(".tmp")]


def rerun_the_stages(product):
    product.store.prepare()  # as every Dagster run does first
    products.run(product, *SPAN)


def kill_after(pid, is_alive, folder, file_count, pause):
    servers.wait_for(lambda: len(files_in(folder)) >= file_count or not is_alive(), pause=0.002)
    time.sleep(pause)
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "3"))))
def test_a_killed_backfill_loses_nothing(product, undisturbed, seed):
    draw, context = random.Random(seed), multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([products.__name__, "scipy.stats", "numba"])
    child = context.Process(target=products.run, args=(product, *SPAN))
    child.start()
    # The last few files follow each other too fast for a kill to land between them.
    moment = draw.randrange(1, len(files_in(stored(undisturbed.store))) - 3)
    kill_after(child.pid, child.is_alive, stored(product.store), moment, draw.uniform(0, 0.01))
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert_recovers(product, undisturbed, lambda: rerun_the_stages(product))


def rerun_from_the_command_line(product):
    done = servers.cli(product.root, *BACKFILL)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("seed", range(int(os.environ.get("CLI_KILLS", "2"))))
def test_a_killed_command_loses_nothing_even_while_dagster_first_starts(product, undisturbed, seed):
    draw, project = random.Random(seed), Project(product.root)
    if seed % 2:
        moment = (
            stored(product.store),
            draw.randrange(10, len(files_in(stored(undisturbed.store)))),
            draw.uniform(0, 0.1),
        )
    else:
        moment = project.dagster_home, draw.randrange(4, 8), draw.uniform(0, 0.05)
    with servers.started(servers.command(product.root, *BACKFILL)) as command:
        kill_after(command.pid, lambda: command.poll() is None, *moment)
        assert command.wait() == -signal.SIGKILL
    assert_recovers(product, undisturbed, lambda: rerun_from_the_command_line(product))
    with open_instance(project) as instance:
        statuses = [run.status.value for run in instance.get_runs()]
        assert statuses in (["SUCCESS", "FAILURE"], ["SUCCESS"])
        assert instance.all_instigator_state() == []


@pytest.mark.parametrize("share", [0.05, 0.5, 0.97])
def test_a_disk_that_fills_names_the_file_and_loses_nothing(product, undisturbed, monkeypatch, share):
    room, synced, sync = share * 2 * len(files_in(stored(undisturbed.store))) - 6, count(), files.sync

    def sync_while_there_is_room(path):
        if next(synced) > room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(path)

    with monkeypatch.context() as patch:
        patch.setattr(files, "sync", sync_while_there_is_room)
        with pytest.raises(StoreError, match=f"Could not write {stored(product.store)}.*No space left"):
            products.run(product, *SPAN)
    assert_recovers(product, undisturbed, lambda: rerun_the_stages(product))


def test_a_command_whose_files_cannot_grow_fails_with_one_message(product, undisturbed):
    with servers.started(servers.command(product.root, *BACKFILL), stderr=subprocess.PIPE, text=True) as command:
        if not hasattr(resource, "prlimit"):
            pytest.skip("Only Linux can limit another process.")
        servers.wait_for((stored(product.store) / "scores").exists, pause=0.01)
        resource.prlimit(command.pid, resource.RLIMIT_FSIZE, (4096, 4096))
        complaint = command.communicate()[1]
    assert (command.returncode, "Traceback" in complaint, "Error: " in complaint) == (1, False, True), complaint
    assert_recovers(product, undisturbed, lambda: rerun_from_the_command_line(product))


def test_two_commands_at_once_decide_each_partition_once(product, undisturbed):
    command = servers.command(product.root, *BACKFILL)
    with servers.started(command) as one, servers.started(command) as other:
        assert (one.wait(), other.wait()) == (0, 0)
    assert len(Ledger(product.store).entries()) == 3
    assert_recovers(product, undisturbed, lambda: None)


def test_a_command_waits_for_the_lock_and_then_exits_75(product):
    products.run(product, SPAN[0])
    with product.store.locked():
        done = servers.cli(product.root, "run", FORECAST_ASSETS_LOCK_WAIT="0.2")
    assert (done.returncode, str(stored(product.store) / "lock") in done.stderr) == (75, True)
    assert len(Ledger(product.store).entries()) == 1
    [status] = json.loads(servers.cli(product.root, "status", "--json").stdout)
    assert (status["outcome"], "Try again" in status["message"]) == ("failed", True)
