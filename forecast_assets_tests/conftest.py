import os

os.environ["DAGSTER_DISABLE_TELEMETRY"] = "1"
