"""Stored fits, a file per fold and a column per method identity.

A file is only ever a saved result of a pure computation: losing or damaging it costs a refit and changes nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

import polars as pl

from forecast_assets.core.errors import StoreError
from forecast_assets.methods.base import Forecast
from forecast_assets.store.store import Store, table_key


def fit_name(start: datetime, settings: str) -> str:
    """A demand fit's file, by the start of the first period that it forecasts. Names sort by that time."""
    return f"{start:%Y%m%dT%H%M}-{settings}"


@dataclass(frozen=True)
class ForecastCache:
    store: Store | None = None  # None stores nothing
    identities: Mapping[str, str] = field(default_factory=dict)
    prefix: str = "forecasts"
    saves: bool = True

    @property
    def keeps(self) -> bool:
        return self.store is not None and self.saves

    def _column(self, method: str) -> str:
        return f"{method}@{self.identities[method]}"

    def holds(self, name: str, seen: str) -> set[str]:
        """The methods whose forecasts from exactly this data are in a file."""
        if self.store is None:
            return set()
        try:
            labels = self.store.labels(table_key(self.prefix, name))
        except StoreError:
            return set()
        return {method for method in self.identities if labels.get(self._column(method)) == seen}

    def load(self, name: str, seen: str | None = None) -> tuple[pl.DataFrame, dict[str, Forecast]]:
        """A file's rows, and the forecasts in it whose method is unchanged and, if it is given, whose data is."""
        try:
            table = pl.DataFrame() if self.store is None else self.store.read(table_key(self.prefix, name))
        except StoreError:
            table = pl.DataFrame()
        forecasts = {}
        for method in self.identities if seen is None else self.holds(name, seen):
            if (point := table.get_column(self._column(method), default=None)) is not None:
                quantiles = table.get_column(f"{point.name}@quantiles", default=None)
                mark = f"{point.name}@effect:"
                effects = {each.name[len(mark) :]: each.to_numpy() for each in table if each.name.startswith(mark)}
                forecasts[method] = Forecast(
                    point.to_numpy(), None if quantiles is None else quantiles.to_numpy(), effects
                )
        return table, forecasts

    def save(self, name: str, seen: str, cases: pl.DataFrame, forecasts: Mapping[str, Forecast]) -> None:
        if self.store is None or not self.saves:
            return
        columns = []
        for method, forecast in forecasts.items():
            columns.append(pl.Series(self._column(method), forecast.point))
            if forecast.quantiles is not None:
                columns.append(pl.Series(f"{self._column(method)}@quantiles", forecast.quantiles))
            columns += (
                pl.Series(f"{self._column(method)}@effect:{name}", each) for name, each in forecast.effects.items()
            )
        labels = {self._column(method): seen for method in forecasts}
        self.store.put(table_key(self.prefix, name), cases.with_columns(columns), labels)
