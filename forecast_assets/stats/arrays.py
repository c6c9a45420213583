"""The array types of the statistics. Rounds are always the last axis, so every test runs on a batch at once."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

ROUNDING = 1e-12  # a relative difference this small comes from the order of a sum, and is no evidence of anything
