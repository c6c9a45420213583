"""Simulated series, and their shapes."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from forecast_assets.core.calendar import Calendar
from forecast_assets.core.config.overrides import Override
from forecast_assets.panel.shape.engine import decide
from forecast_assets.panel.shape.overrides import stated_by

MANY = 200


def starts(frequency, count):
    """From Monday 1 January 2018."""
    calendar = Calendar(frequency)
    first = calendar.index_at(datetime(2018, 1, 1, tzinfo=UTC))
    return pl.select(calendar.local(calendar.start(pl.int_range(first, first + count)))).to_series().to_numpy()


def shape_of(values, frequency, horizon=14, *overrides):
    values = np.atleast_2d(values).astype(float)
    edges = starts(frequency, values.shape[1] + horizon + 1)
    names = pl.Series([f"item {row}" for row in range(len(values))])
    stated = stated_by([Override(**each) for each in overrides], names, edges)
    return decide(values, edges[:-1], Calendar(frequency), stated)


def alone(values, frequency, horizon=14):
    """Each series as a panel of its own."""
    return [shape_of(row, frequency, horizon) for row in values]


def share(shape, state):
    return (shape.states == state).any(axis=1).mean()


def steady(random, periods, count=MANY):
    return random.poisson(random.uniform(40, 400, (count, 1)), (count, periods)).astype(float)
