# `forecast-assets demo` writes this product's data.

# Shown in the UI and the report.
description: Simulated temperature for the next hour in steps of 5 minutes, from the same feed.

# Labels every output as made from simulated data.
simulated: true

# Where cases come from: each origin (demand), the sources' issues, or every few minutes (nowcast). Default: `sources` when there are forecasts and the policy is `gate`.
kind: nowcast

# hour, day, week, fortnight, month, quarter, year, or such as 5min, 4-4-5 or 13x4.
frequency: 5min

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
  # A forecast this old or older no longer stands for a case.
  staleness: 24h

# The variables to forecast. Default: all.
variables:
  temperature:
    bounds: [-40, 55]
    spike: 1
    flatline: 180min

# Built-in methods to leave out.
exclude: [simulated_equal, simulated_better]

# The folds.
backtest:
  refit: week
  issue_every: 6h
