"""A real Dask cluster and a real PostgreSQL server, both on loopback, against the embedded defaults."""

import os
import re
import signal
import sys
from contextlib import ExitStack
from datetime import date
from functools import partial

import dask
import pytest
import sqlalchemy
import yaml
from distributed import Client
from polars.testing import assert_frame_equal

from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config.operations import Compute
from forecast_assets.core.errors import ForecastAssetsError
from forecast_assets.pipeline.pending import pending_partitions
from forecast_assets.store.project import Project
from forecast_assets_tests import products, servers
from forecast_assets_tests.products import day, decided, table

SMALL = {"horizon": 2, "backtest": {"windows": 2}}
FATAL_MODEL = """
import os, signal
from pathlib import Path
import numpy as np
from forecast_assets.methods.base import Forecast

class Fatal:
    def forecast(self, history, horizon):
        if doom := os.environ.get("DOOM"):  # set for one worker, which dies in its third fit
            with open(doom, "a") as fits:
                fits.write(".")
            if Path(doom).stat().st_size == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return Forecast(np.repeat(np.nanmean(history.values[:, -9:], axis=1, keepdims=True), horizon, axis=1))
"""


def assert_same(product, local):
    for ours, expected in zip(decided(product), decided(local), strict=True):
        assert_frame_equal(ours, expected, check_exact=True)
    assert_frame_equal(table(product, "scores"), table(local, "scores"), check_exact=True)


def test_a_cluster_gives_the_local_results_even_when_a_worker_is_killed(tmp_path, monkeypatch):
    (tmp_path / "fatal_model.py").write_text(FATAL_MODEL)
    monkeypatch.syspath_prepend(tmp_path)
    port = servers.free_port()
    address, program = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = [*program, "worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path, *quiet]
    env = partial(servers.environment, PYTHONPATH=str(tmp_path))

    def both(write, *days):
        local, spread = (
            write(tmp_path / place, compute=compute)
            for place, compute in (("local", {"workers": 1}), ("cluster", {"dask": address}))
        )
        products.run(local, *days)
        products.run(spread, *days)
        assert_same(spread, local)

    with ExitStack() as stack:
        stack.enter_context(servers.started([*program, "scheduler", "--port", str(port), *quiet], env()))
        doomed = stack.enter_context(servers.started(worker, env(DOOM=str(tmp_path / "fits"))))
        survivor = stack.enter_context(servers.started(worker, env()))
        client = stack.enter_context(Client(address, timeout=300, set_as_default=False))
        client.wait_for_workers(2, timeout=300)

        both(lambda root, **settings: products.write_weather(root, *products.weather(42), **settings), day(28), day(35))
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        sales = {"name": "sales", "truth": products.sparse_sales(130), "methods": ["fatal_model:Fatal"], "horizon": 2}
        sales |= {"backtest": {"windows": 2, "shard_cells": 1500}, "exclude": ["GlobalSmoothing", "GlobalLearner"]}
        before = len(client.get_task_stream())
        both(partial(products.write_product, **sales), date(2023, 12, 1))
        assert (doomed.poll(), survivor.poll()) == (-signal.SIGKILL, None)
        assert len(client.get_task_stream()) - before == 2 * 4  # each shard is forecast and scored there


def test_a_scheduler_that_is_not_there_is_named():

    address = f"tcp://127.0.0.1:{servers.free_port()}"
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        Workers(Compute(dask=address)) as workers,
        pytest.raises(ForecastAssetsError, match=f"no scheduler answers at {address}"),
    ):
        list(workers.map([int], total=1, title="", heavy=True))


def test_local_workers_are_other_processes_and_the_death_of_one_is_explained():
    with Workers(Compute(workers=2)) as workers:
        spread = partial(workers.map, total=1, title="", heavy=True)
        assert dict(spread([os.getpid]))[0] != os.getpid()
        with pytest.raises(ForecastAssetsError, match="A worker process died"):
            list(spread([partial(os._exit, 1)]))


@pytest.fixture
def postgres():
    with servers.postgres() as url:
        yield url.replace("postgresql:", "postgresql+psycopg2:")


def test_postgresql_holds_the_instance_and_the_observations_as_the_manual_says(postgres, tmp_path, monkeypatch):
    sales, engine = products.sparse_sales(), sqlalchemy.create_engine(postgres, poolclass=sqlalchemy.NullPool)

    def ask(statement, rows=None):
        with engine.begin() as connection:
            result = connection.execute(sqlalchemy.text(statement), rows)
            return result.scalars().all() if result.returns_rows else None

    insert, is_new = "INSERT INTO sales VALUES (:series, :time, :value)", sales["time"] == date(2023, 12, 1)
    ask("CREATE TABLE sales (sku text, month date, units numeric)")
    ask(insert, sales.filter(~is_new).to_dicts())
    manual = "".join((servers.REPOSITORY / "docs" / page).read_text() for page in ("deployment.md", "platform.md"))
    blocks = {block.partition(":")[0]: block for block in re.findall(r"```yaml\n(?:#.*\n)?((?:.*\n)*?)```", manual)}
    root = tmp_path / "server"
    observations = yaml.safe_load(blocks["observations"])["observations"]
    config = {"frequency": "month", "simulated": True, "observations": observations, **SMALL}
    (root / "configs").mkdir(parents=True)
    (root / "configs/sales.yaml").write_text(yaml.safe_dump(config))
    (root / "dagster.yaml").write_text(blocks["storage"])
    for variable in ("SALES_DATABASE", "DAGSTER_DATABASE"):
        monkeypatch.setenv(variable, postgres)

    done = servers.cli(root, "run")
    assert done.returncode == 0, done.stderr
    assert ask("SELECT status FROM runs") == ["SUCCESS"]
    assert not list((root / ".dagster").rglob("*.db"))

    product = Project(root).product()
    assert not pending_partitions(product)
    ask(insert, sales.filter(is_new).to_dicts())
    assert [partition.key for partition in pending_partitions(product)] == ["2023-12-01"]
    products.run(product)
    local = products.write_product(tmp_path / "local", "sales", sales, **SMALL)
    products.run(local, date(2023, 11, 1), date(2023, 12, 1))
    assert_frame_equal(table(product, "served").drop("release_id"), table(local, "served").drop("release_id"))
