# `forecast-assets demo` writes this product's data.

# Shown in the UI and the report.
description: Simulated weekly sales of a grocer, with totals, planned promotions and orders.

# Labels every output as made from simulated data.
simulated: true

# hour, day, week, fortnight, month, quarter, year, or such as 5min, 4-4-5 or 13x4.
frequency: week

# Periods ahead, for demand and nowcasts.
horizon: 8

# The truth.
observations:
  # A file, folder or glob, relative to the project folder or under `s3://`.
  path: data/simulated_sales.csv
  # The columns that name a series. Default: `series`, if there is one.
  id: [store, item]
  # The time column, or several that spell it together, such as year and month. Default: `time`.
  time: week
  # The value column, or one per variable. Default: `value`.
  value: units
  # Keep a partition pending until its truth has arrived. Off for files that will not grow.
  wait: false

# Demand: prices, promotions, holidays and the like.
covariates:
  # Columns that are known ahead, such as a price, a promotion or opening days.
  known: [promotion]
  # Columns that describe a series, such as its category.
  static: [category]

# Demand: levels to total by, each one id or static column, or several joined by a comma.
totals: [category, store, 'store,category']

# Demand: how stock is ordered.
orders:
  # A table of the id columns, `quantity` and `due`. A bare string is short for `path`.
  stock: data/simulated_stock.csv
  # An order placed now is on the shelf at the start of forecast period N + 1. Default: 0.
  lead_time: 2
  # The chance of not running out in a cycle. Default: 0.95, unless there are costs.
  service_level: 0.95

# Trades time for accuracy.
preset: fast
