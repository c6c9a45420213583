"""Control of the false discovery rate over a board. A NaN was never tested, and counts in no denominator."""

from dataclasses import dataclass

import numpy as np

from forecast_assets.stats.arrays import ROUNDING, Array, Mask


def benjamini_hochberg(p_values: Array) -> Array:
    """The q-values of Benjamini and Hochberg (1995)."""
    tested = np.flatnonzero(~np.isnan(p_values))
    descending = tested[np.argsort(-p_values[tested], kind="stable")]
    q_values = np.full(p_values.shape, np.nan)
    q_values[descending] = np.minimum.accumulate(p_values[descending] * tested.size / np.arange(tested.size, 0, -1))
    return q_values


@dataclass(frozen=True)
class Discoveries:
    rejected: Mask
    tested: int
    threshold: float | None  # the e-value that a discovery needs


def e_benjamini_hochberg(log_e: Array, alpha: float) -> Discoveries:
    """e-BH (Wang and Ramdas, 2022): the procedure on 1/e, which holds under any dependence."""
    rejected = benjamini_hochberg(np.exp(-np.maximum(log_e, 0))) <= alpha * (1 + ROUNDING)
    tested = int((~np.isnan(log_e)).sum())
    return Discoveries(rejected, tested, tested / (alpha * max(int(rejected.sum()), 1)) if tested else None)
