"""The one-sided Wilcoxon signed-rank test, exact for small samples even when they have ties."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from forecast_assets.stats.arrays import Array

_EXACT_UP_TO = 50


def wilcoxon_greater(differences: Sequence[float] | Array, *, exact: bool | None = None) -> float:
    """The p-value against paired differences being centred above zero.

    Zeros and NaNs are dropped, and with nothing left p = 1. Up to 50 pairs the default counts every assignment of
    signs; above, it is the normal approximation with the correction for ties and none for continuity.
    """
    values = np.asarray(differences, dtype=float)
    values = values[~np.isnan(values) & (values != 0)]
    if not values.size:
        return 1.0
    _, group, sizes = np.unique(np.abs(values), return_inverse=True, return_counts=True)
    ranks = (2 * np.cumsum(sizes) - sizes + 1)[group]  # doubled, so that a mid-rank is a whole number
    statistic, total = int(ranks[values > 0].sum()), int(ranks.sum())
    if not (values.size <= _EXACT_UP_TO if exact is None else exact):
        return float(ndtr((total - 2 * statistic) / np.linalg.norm(ranks)))
    chances = np.zeros(total + 1)
    chances[0] = 1
    for rank in ranks:
        chances[rank:] += chances[:-rank].copy()
        chances /= 2
    return float(min(1, chances[statistic:].sum()))
