import threading
import time
from functools import partial

import pytest

from forecast_assets.backtest.workers import Workers
from forecast_assets.core.config.operations import Compute
from forecast_assets.core.errors import ForecastAssetsError


def test_closing_drops_the_tasks_that_nobody_waits_for_until_somebody_does(tmp_path):
    def task(number):
        time.sleep(0.5)
        (tmp_path / str(number)).touch()

    with Workers(Compute(workers=2)) as workers:
        waits = [workers.begin(partial(task, number)) for number in range(40)]
    assert not (tmp_path / "39").exists()
    waits[39]()
    assert (tmp_path / "39").exists()


def test_whoever_waits_for_a_task_that_has_not_begun_does_it():
    busy = threading.Event()
    with Workers(Compute(workers=2)) as workers:
        for _ in range(8):
            workers.begin(partial(busy.wait, 30))
        done_by = workers.begin(threading.current_thread)()
        busy.set()
    assert done_by is threading.current_thread()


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
