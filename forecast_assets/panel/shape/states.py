"""What can be decided about a period of a series. A grid of these has a row per series and runs through the horizon."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array, Mask

States = NDArray[np.int8]


class PeriodState(IntEnum):
    """Nothing can be sold from `CLOSED` on, and nothing is learnt from `STOCK_OUT` on, but for a sell-out."""

    LIVE = 0
    ONE_OFF = 1
    STOCK_OUT = 2
    IGNORED = 3
    CLOSED = 4
    OUT_OF_SEASON = 5
    NOT_LAUNCHED = 6
    DEAD = 7


@dataclass(frozen=True)
class Stated:
    """What is known from outside the values, such as the config or a column of opening days or of stock."""

    states: States  # (series, periods + horizon); `LIVE` where nothing is stated
    detect: Mask  # (series, states): what may be decided from the values
    planned: tuple[Array, ...] = ()  # the known covariates, (series, periods + horizon)

    @classmethod
    def nothing(cls, series: int, columns: int) -> "Stated":
        return cls(np.zeros((series, columns), np.int8), np.ones((series, len(PeriodState)), bool))
