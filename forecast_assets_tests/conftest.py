import os

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"

# A process takes one file at a time, so a long one must not be the last to start.
_LONGEST = ("test_daemon", "test_docs", "test_demo", "test_crashes", "test_bucket", "test_scale_out", "test_holds")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: next((at for at, name in enumerate(_LONGEST) if name in item.path.name), len(_LONGEST)))
