"""Stored folds: every method's forecasts of a fold's cases, named by all that they depend on.

A fold is one table with a row per case. A demand fold has a second with a row per series, which holds its profile.
"""

from dataclasses import dataclass, field

import polars as pl
import polars.selectors as cs

from forecast_assets.backtest.records import Fold, FoldForecasts
from forecast_assets.core.errors import MissingStepError, StoreError
from forecast_assets.core.tables import CASE, LEAD
from forecast_assets.panel.crossed import Crossed
from forecast_assets.store.store import Store

_PARTS = ("points", "quantiles", "bands", "weights", "effects")  # a column is named `part:method`


def keys_of(name: str) -> tuple[str, str]:
    return f"folds/{name}.parquet", f"folds/{name}-series.parquet"


@dataclass
class Folds:
    """With `scratch`, or with no store, what is put stays in memory."""

    store: Store | None
    scratch: bool = False
    _held: dict[Fold, FoldForecasts] = field(default_factory=dict)

    def has(self, fold: Fold) -> bool:
        if fold in self._held or self.store is None:
            return fold in self._held
        try:
            for key in keys_of(fold.forecasts)[: 2 if fold.horizon else 1]:
                self.store.labels(key)
        except StoreError:  # a damaged fold is made again
            return False
        return True

    def put(self, forecasts: FoldForecasts) -> None:
        if self.store is None or self.scratch:
            self._held[forecasts.fold] = forecasts
            return
        key, series_key = keys_of(forecasts.fold.forecasts)
        if isinstance(forecasts.layout, Crossed):
            self.store.put(series_key, forecasts.layout.series)
        columns = (
            pl.Series(f"{part}:{method}", values)
            for part in _PARTS
            for method, values in getattr(forecasts, part).items()
        )
        self.store.put(key, forecasts.columns(*CASE, *LEAD).select(*CASE, *LEAD).with_columns(columns))

    def get(self, fold: Fold) -> FoldForecasts:
        if fold in self._held:
            return self._held[fold]
        if self.store is None or not self.has(fold):
            raise MissingStepError("forecasts")
        key, series_key = keys_of(fold.forecasts)
        layout: pl.DataFrame | Crossed
        if fold.horizon:
            steps = self.store.scan(key).select("valid_time", *LEAD).head(fold.horizon).collect()
            layout = Crossed(self.store.read(series_key), steps)
        else:
            layout = self.store.read(key, [*CASE, *LEAD])
        values = self.store.read(key, list(cs.expand_selector(self.store.scan(key), cs.contains(":"))))
        parts = (
            {each.name.partition(":")[2]: each.to_numpy() for each in values if each.name.startswith(f"{part}:")}
            for part in _PARTS
        )
        return FoldForecasts(fold, layout, *parts)
