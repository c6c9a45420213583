# Copied to a project's Dagster home. A `dagster.yaml` in the project folder takes its place.
telemetry:
  enabled: false

# Capturing each step's stdout costs a process per step. Events and logs still show in the UI.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

python_logs:
  managed_python_loggers: [forecast_assets]

# A product's runs wait for each other at its lock, so more at once gains little.
concurrency:
  runs:
    max_concurrent_runs: 4
