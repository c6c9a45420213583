"""A product's run, as plain functions that work without Dagster.

Start at `order.py`, which lists the steps. Each is in `steps/`, and the first ones read the files through
`ingestion/`. `tables/` reads what the steps stored, and `commands/` is what a user asks for outside a run.
"""
