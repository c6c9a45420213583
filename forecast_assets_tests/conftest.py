import os

import pytest

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

# These files start servers or whole processes, or run the demo. `make test-system` runs them.
_SYSTEM = ("test_daemon.py", "test_crashes.py", "test_demo.py", "test_bucket.py", "test_scale_out.py")
_SYSTEM += ("test_databases.py", "test_upstream.py")
_LONGEST = (*_SYSTEM, "test_docs.py", "test_holds.py", "test_promotion.py", "test_shards.py", "test_time_travel.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A process takes one file at a time, so a long one must not be the last to start."""
    items.sort(key=lambda item: _LONGEST.index(item.path.name) if item.path.name in _LONGEST else len(_LONGEST))
    for item in items:
        if item.path.name in _SYSTEM:
            item.add_marker("system")
