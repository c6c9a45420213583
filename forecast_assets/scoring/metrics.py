"""Every metric, as a quotient of two sums over cases. Tables of sums and arrays of them share these definitions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from forecast_assets.methods.demand import rows
from forecast_assets.scoring.score_sums import ratio
from forecast_assets.stats.arrays import Array


@dataclass(frozen=True)
class Metric:
    """The sums are named as in the table `scores`."""

    total: str
    per: str
    root: bool = False
    factor: int = 1

    @property
    def column(self) -> pl.Expr:
        """Null where it is undefined."""
        value = self.factor * ratio(self.total, self.per)
        return value.sqrt() if self.root else value

    def of(self, sums: Mapping[str, Array]) -> Array:
        """NaN where it is undefined."""
        value = self.factor * rows.ratio(sums[self.total], sums[self.per])
        return np.sqrt(value) if self.root else value


_CRPS = Metric("pinball", "n_quantiles", factor=2)
METRICS = {
    "loss": Metric("loss", "n_loss"),
    "mae": Metric("absolute", "n"),
    "rmse": Metric("squared", "n", root=True),
    "bias": Metric("error", "n"),
    "wape": Metric("absolute", "truth"),
    "mase": Metric("scaled_absolute", "n_scaled"),
    "rmsse": Metric("scaled_squared", "n_scaled", root=True),
    "pinball": Metric("pinball", "n_quantiles"),
    "crps": _CRPS,
    "wis": _CRPS,
    "crps_weighted": Metric("crps_weighted", "n_quantiles"),
    "crps_ensemble": Metric("crps_ensemble", "n_quantiles"),
    "band_coverage": Metric("covered", "n_quantiles"),
    "brier": Metric("squared", "n"),
}
RELATIVE_BIAS = Metric("error", "truth")
