import threading
import time
from functools import partial

import pytest

from forecast_assets.backtest.workers import Workers, in_order
from forecast_assets.core.config.operations import Compute
from forecast_assets.core.errors import ForecastAssetsError


def test_results_can_be_taken_in_the_order_of_their_tasks():
    assert list(in_order(iter([(1, "b"), (2, "c"), (0, "a"), (3, "d")]))) == list("abcd")


def test_a_task_that_cannot_be_pickled_gets_a_message():
    with Workers(Compute(workers=2)) as workers, pytest.raises(ForecastAssetsError, match="cannot be pickled"):
        list(workers.map([partial(str, threading.Lock())], total=1, title="", heavy=True))


def test_closing_ends_the_worker_processes_that_nobody_waits_for(tmp_path):
    def task():
        time.sleep(20)
        (tmp_path / "finished").touch()

    with Workers(Compute(workers=2)) as workers:
        results = workers.map([int, task, task], total=3, title="", heavy=True)
        assert next(results) == (0, 0)
    assert not (tmp_path / "finished").exists()
