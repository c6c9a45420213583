"""The stages of a product's run, as plain functions that work without Dagster."""
