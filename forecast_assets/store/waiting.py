"""How long a process waits for another."""

import os


def lock_wait() -> float:
    return float(os.environ.get("FORECAST_ASSETS_LOCK_WAIT", "60"))
