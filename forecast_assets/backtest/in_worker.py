"""What a worker process runs around its tasks. It imports little, since every worker has to import it."""

import os
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from threadpoolctl import threadpool_limits

Result = TypeVar("Result")


def on_one_thread(task: Callable[[], Result]) -> Result:
    with threadpool_limits(1):
        return task()


def watch_parent(parent: int) -> None:
    """End this worker when the run that started it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
