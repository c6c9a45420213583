"""A demand fold as arrays of series by steps, lined up with the series of another."""

from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import NDArray

from forecast_assets.backtest.records import FoldForecasts, ScoredFold
from forecast_assets.methods.base import Array, Mask
from forecast_assets.methods.demand.profile import SPARSE_CLASSES
from forecast_assets.methods.demand.rows import Counts

KEYS = ["series", "variable"]
Names = NDArray[np.str_]


def is_sparse_class(series: pl.DataFrame) -> Mask:
    return series["demand_class"].is_in(SPARSE_CLASSES).to_numpy()


class Grid:
    """A fold as (series, steps) arrays that follow the rows of `series`. Those that it lacks are NaN."""

    def __init__(self, fold: FoldForecasts, series: pl.DataFrame) -> None:
        self.fold = fold
        own, wanted = fold.series, series.select(KEYS)
        self._rows: Counts | None = None
        if not own.select(KEYS).equals(wanted):
            found = wanted.join(own.select(KEYS).with_row_index(), on=KEYS, how="left", maintain_order="left")
            self._rows = found["index"].cast(pl.Int64).fill_null(-1).to_numpy()
        self.shape = (series.height, fold.fold.horizon)
        self.scale, self.squared_scale = (
            self._align(own[name].to_numpy()[:, None]) for name in ("scale", "squared_scale")
        )
        self.sparse = self._align(is_sparse_class(own)[:, None].astype(float))[:, 0] == 1
        self.truth = self._steps(fold.truth if isinstance(fold, ScoredFold) else None)

    def point(self, method: str) -> Array:
        return self._steps(self.fold.points.get(method))

    def comeback(self) -> Array:
        return np.nan_to_num(self._align(self.fold.comeback()), nan=1.0)

    @cached_property
    def weights(self) -> dict[str, Array]:
        """Each member's mean part in each series' blend."""
        return {name: np.nan_to_num(self._steps(each).mean(axis=1)) for name, each in self.fold.weights.items()}

    def complete(self, method: str) -> Mask:
        return np.asarray(np.isfinite(self.point(method)).all(axis=1))

    def chosen(self, methods: Names) -> Array:
        """Each series' forecast by the method named for it."""
        point = np.full(self.shape, np.nan)
        for name in self.fold.points:
            if (rows := methods == name).any():
                point[rows] = self.point(name)[rows]
        return point

    def _steps(self, values: Array | None) -> Array:
        return np.full(self.shape, np.nan) if values is None else self._align(values.reshape(-1, self.shape[1]))

    def _align(self, values: Array) -> Array:
        if self._rows is None:
            return values
        return np.vstack([values, np.full((1, values.shape[1]), np.nan)])[self._rows]
