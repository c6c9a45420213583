"""Stored folds: every method's forecasts of a fold's cases, named by all that they depend on.

A fold is one table with a row per case. A demand fold has a second with a row per series, which holds its profile.
If it is issued, a third has its shapes. If it teaches a later fold, a fourth has its lessons.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from io import BytesIO
from itertools import groupby
from operator import attrgetter

import numpy as np
import polars as pl
import polars.selectors as cs

from forecast_assets.backtest.records import Fold, FoldForecasts
from forecast_assets.core.errors import MissingStepError, StoreError
from forecast_assets.core.tables import CASE, LEAD
from forecast_assets.methods.base import Lessons
from forecast_assets.panel.crossed import Crossed
from forecast_assets.store.store import Store

_PARTS = ("points", "quantiles", "bands", "weights", "effects")  # a column is named `part:method`


def keys_of(name: str) -> list[str]:
    return [f"folds/{name}{table}.parquet" for table in ("", "-series", "-shapes", "-lessons")]


def _lessons_table(lessons: Lessons) -> pl.DataFrame:
    """A row for each array, in NumPy's file format."""
    files = {name: BytesIO() for name in lessons}
    for name, file in files.items():
        np.save(file, lessons[name], allow_pickle=False)
    columns = {"name": list(files), "array": [file.getvalue() for file in files.values()]}
    return pl.DataFrame(columns, {"name": pl.String, "array": pl.Binary})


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
            for key in keys_of(fold.forecasts)[: 2 + fold.issued if fold.horizon else 1]:
                self.store.labels(key)
        except StoreError:  # a damaged fold is made again
            return False
        return True

    def put(self, forecasts: FoldForecasts) -> None:
        if self.store is None or self.scratch:
            self._held[forecasts.fold] = forecasts
            return
        key, series_key, shapes_key, lessons_key = keys_of(forecasts.fold.forecasts)
        if forecasts.lessons is not None:
            self.store.put(lessons_key, _lessons_table(forecasts.lessons))
        if forecasts.shapes is not None:
            self.store.put(shapes_key, forecasts.shapes)
        if isinstance(forecasts.layout, Crossed):
            self.store.put(series_key, forecasts.layout.series)
        columns = (
            pl.Series(f"{part}:{method}", values)
            for part in _PARTS
            for method, values in getattr(forecasts, part).items()
        )
        self.store.put(key, forecasts.columns(*CASE, *LEAD).select(*CASE, *LEAD).with_columns(columns))

    def shapes(self, fold: Fold) -> pl.DataFrame | None:
        if fold in self._held or self.store is None:
            return self.get(fold).shapes
        return self.store.read(keys_of(fold.forecasts)[2]) if fold.horizon and fold.issued else None

    def lessons(self, fold: Fold) -> Lessons | None:
        """None if they are lost or damaged. The fold is then made again, and learns the same."""
        if fold in self._held or self.store is None:
            return self._held[fold].lessons if fold in self._held else None
        try:
            table = self.store.read(keys_of(fold.forecasts)[3])
            return {name: np.load(BytesIO(array), allow_pickle=False) for name, array in table.iter_rows()}
        except (StoreError, ValueError):
            return None

    def get(self, fold: Fold) -> FoldForecasts:
        if fold in self._held:
            return self._held[fold]
        if self.store is None or not self.has(fold):
            raise MissingStepError("forecasts")
        key, series_key, *_ = keys_of(fold.forecasts)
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


def only_points(forecasts: FoldForecasts) -> FoldForecasts:
    return replace(forecasts, quantiles={}, bands={}, weights={}, effects={})


def whole_folds(folds: Iterable[FoldForecasts]) -> list[FoldForecasts]:
    """The points of demand folds, with those of all shards as one, oldest first."""
    found, window = [], attrgetter("fold.window")
    for _, alike in groupby(sorted(map(only_points, folds), key=window), window):
        parts = list(alike)
        first, names = parts[0], dict.fromkeys(name for part in parts for name in part.points)
        nothing = [np.full(part.series.height * first.fold.horizon, np.nan) for part in parts]
        points = {
            name: np.concatenate([part.points.get(name, none) for part, none in zip(parts, nothing, strict=True)])
            for name in names
        }
        steps = first.columns("valid_time", *LEAD).head(first.fold.horizon)
        found.append(FoldForecasts(first.fold, Crossed(pl.concat(part.series for part in parts), steps), points))
    return found
