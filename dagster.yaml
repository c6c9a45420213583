# Copied to a project's Dagster home. A `dagster.yaml` in the project folder takes its place.
telemetry:
  enabled: false

# Capturing each step's stdout costs a process per step. Events and logs still show in the UI.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

python_logs:
  managed_python_loggers: [forecast_assets]
  python_log_level: INFO  # or every event of every run is printed to the terminal of `ui`

# A product's runs wait for each other at its lock, so more at once gains little.
concurrency:
  runs:
    max_concurrent_runs: 4

# Fails a run that was launched and never started, as after a power cut. It would hold back its product's sensor.
run_monitoring:
  enabled: true
  start_timeout_seconds: 900

# A sensor's tick that found nothing is of no use after a week.
retention:
  sensor:
    purge_after_days:
      skipped: 7
