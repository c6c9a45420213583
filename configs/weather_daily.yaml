# `forecast-assets demo` writes this product's data.

# Shown in the UI and the report.
description: Tomorrow's simulated high, from the same sensor log and hourly forecasts.

# Labels every output as made from simulated data.
simulated: true

# hour, day, week, fortnight, month, quarter, year, or such as 5min, 4-4-5 or 13x4.
frequency: day

# How often a decision is made.
cadence: week

# The truth.
observations:
  # A file, folder or glob, relative to the project folder or under `s3://`.
  path: data/simulated_observations.parquet
  # Keep a partition pending until its truth has arrived. Off for files that will not grow.
  wait: false

# One or more source tables.
forecasts:
  # A file, folder or glob, relative to the project folder or under `s3://`.
  path: data/simulated_forecasts.parquet
  # Sources that are scored but feed no combiner; true for all.
  compete_only: [simulated_equal, simulated_better]

# The variables to forecast. Default: all.
variables:
  high:
    from: temperature
    semantics: max
    bounds: [-40, 55]
    spike: 1
    flatline: 180min

# Trades time for accuracy.
preset: fast

# Built-in methods to leave out.
exclude: [simulated_equal, simulated_better]

# The folds.
backtest:
  warm_up: 28d
  refit: month
