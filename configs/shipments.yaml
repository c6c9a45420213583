# `forecast-assets demo` writes this product's data.

# Shown in the UI and the report.
description: 'Real monthly shipments: the MICRO series of the M3 competition (Makridakis and Hibon, 2000). They
  carry no dates, so the calendar is nominal.'

# hour, day, week, fortnight, month, quarter, year, or such as 5min, 4-4-5 or 13x4.
frequency: month

# Periods ahead, for demand and nowcasts.
horizon: 6

# The truth.
observations:
  # A file, folder or glob, relative to the project folder or under `s3://`.
  path: data/m3_shipments.parquet
  # Keep a partition pending until its truth has arrived. Off for files that will not grow.
  wait: false
