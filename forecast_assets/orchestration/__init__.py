"""Dagster assets, checks, jobs, schedules and sensors: a thin layer over the pipeline."""
