"""A model in a product with outside sources. It forecasts a fold's cases from the history known at its origin."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from forecast_assets.methods.base import Cases, Forecast, History, Method, Training


class FromOrigin:
    def __init__(self, model: Method, /, **_params: Any) -> None:
        self._model = model

    def fit(self, training: Training) -> None:
        self._calendar = calendar = training.calendar
        observed = training.observed.with_columns(period=calendar.index(pl.col("time")))
        self._series, periods = observed["series"].unique().sort(), observed["period"].to_numpy()
        first, end = int(periods.min()), int(periods.max()) + 1
        values = np.full((len(self._series), end - first), np.nan)
        values[self._series.search_sorted(observed["series"]).to_numpy(), periods - first] = observed["value"]
        self._history = History(values, end, calendar.seasons, calendar.frequency, training.levels, False, end - first)

    def predict(self, cases: Cases) -> Forecast:
        step = cases.frame.select(self._calendar.index(pl.col("valid_time"))).to_series().to_numpy() - self._history.end
        row = cases.frame["series"].replace_strict(self._series, range(len(self._series)), default=-1).to_numpy()
        paths = self._model.create().forecast(self._history, max(int(step.max()) + 1, 1)).point
        return Forecast(np.where((row >= 0) & (step >= 0), paths[row, step.clip(min=0)], np.nan))


def from_origin(model: Method) -> Method:
    return replace(model, scope="combiner", factory=partial(FromOrigin, model), applies=None, trains=True)
