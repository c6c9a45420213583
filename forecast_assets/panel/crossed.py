"""Every series at every step. A frame of these cases takes far more memory, so it is made only when asked for."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl
import polars.selectors as cs


@dataclass(frozen=True)
class Crossed:
    series: pl.DataFrame
    steps: pl.DataFrame

    def frame(self, columns: Collection[str] | None = None) -> pl.DataFrame:
        count, horizon = np.arange(self.series.height, dtype=np.uint32), np.arange(self.steps.height, dtype=np.uint32)
        places = np.repeat(count, len(horizon)), np.tile(horizon, len(count))
        wanted = cs.all() if columns is None else cs.by_name(columns, require_all=False)
        parts = (part.select(wanted) for part in (self.series, self.steps))
        return pl.concat([part[rows] for part, rows in zip(parts, places, strict=True) if part.width], how="horizontal")
