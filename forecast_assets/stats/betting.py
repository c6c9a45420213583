"""The classic betting e-process, with stakes set by an online Newton step.

A stake depends on earlier rounds only, so betting in instalments equals betting at once. It is valid only where each
clipped difference is unpredictable from the earlier ones, which overlapping forecasts are not.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from forecast_assets.stats.arrays import Array

_STEP = 2 / (2 - np.log(3))
_FIRST_STAKE, _MAX_STAKE = 0.1, 0.5


@dataclass(frozen=True)
class Bets:
    """A batch of e-processes."""

    log_e: Array
    stake: Array
    curvature: Array  # 1 plus the sum of squared gradients
    scale: Array  # the largest absolute difference so far

    @classmethod
    def fresh(cls, *shape: int) -> Self:
        return cls(np.zeros(shape), np.full(shape, _FIRST_STAKE), np.ones(shape), np.zeros(shape))

    def after(self, differences: Array) -> Self:
        """The processes after these further rounds. A NaN is a round with no bet."""
        log_e, stake, curvature, scale = self.log_e, self.stake, self.curvature, self.scale
        for difference in np.moveaxis(np.nan_to_num(differences), -1, 0):
            scale_with_this = np.maximum(scale, np.abs(difference))
            # Dividing by a scale that includes this round clips to [−1, 1], and gives the sign on the first bet.
            outcome = difference / np.where(scale_with_this > 0, scale_with_this, 1)
            growth = 1 + stake * outcome
            gradient = outcome / growth
            log_e, curvature, scale = log_e + np.log(growth), curvature + gradient**2, scale_with_this
            stake = np.minimum(np.maximum(stake + _STEP * gradient / curvature, 0), _MAX_STAKE)
        return type(self)(log_e, stake, curvature, scale)
