"""Moving the series toward their totals' own forecasts, where the backtest shows that to be better than adding up.

Only the series are moved and totals are always their sums, so whatever happens here, the result adds up.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts, ratio

_USUAL_GAPS = 3.0  # times the gap that a total has had, at which its own forecast counts half
_EVEN_PEERS = 10  # at a level of this many, a total's own forecast and its series' sum count alike
_LEAST_GAP = 0.03  # of the total


@dataclass(frozen=True)
class Way:
    name: str
    share: float  # of the full move

    def moved(self, point: Array, move: Array) -> Array:
        return point + self.share * move


BOTTOM_UP = Way("bottom-up", 0.0)
WAYS = (BOTTOM_UP, Way("halfway", 0.5), Way("least squares", 1.0))


def gaps(matrix: csr_array, points: Sequence[Array], owns: Sequence[Array]) -> list[Array]:
    """Each total's own forecast less its series' sum.

    The series can know what a total's history does not, such as a closure or a promotion. So a gap far beyond those of
    the other origins fades out: the backtest says nothing for it.
    """
    sums = [matrix @ np.nan_to_num(point) for point in points]
    found = [np.nan_to_num(own - each) for own, each in zip(owns, sums, strict=True)]
    if len(found) < 2:
        return found
    squares = np.array([(each**2).mean(axis=1) for each in found])
    usual = np.sqrt((squares.sum(axis=0) - squares) / (len(found) - 1))[:, :, None]
    limits = (
        _USUAL_GAPS * np.maximum(each, _LEAST_GAP * np.abs(total)) for each, total in zip(usual, sums, strict=True)
    )
    return [gap / (1 + np.nan_to_num(ratio(gap, limit)) ** 4) for gap, limit in zip(found, limits, strict=True)]


def full_move(matrix: csr_array, point: Array, gap: Array, peers: Counts) -> Array:
    """Each series takes the mean of its shares of its totals' gaps, and then least squares deals with what is left."""
    size = np.abs(np.nan_to_num(point))
    shares = matrix.T @ np.nan_to_num(ratio(gap, matrix @ size))
    move = size * shares / np.maximum(matrix.sum(axis=0), 1)[:, None]
    return np.asarray(move + least_squares(matrix, point + move, gap - matrix @ move, peers))


def least_squares(matrix: csr_array, point: Array, gap: Array, peers: Counts) -> Array:
    """The move of each series. Variances go with size, so a series moves in proportion and a zero stays zero.

    A total's variance also goes with its `peers`, the number of totals at its level, so each level has an equal say.
    """
    size = np.abs(np.nan_to_num(point))
    weight = size.mean(axis=1)
    shared = (matrix @ diags_array(weight) @ matrix.T).toarray()
    own = np.diag(shared) * peers / _EVEN_PEERS
    return np.asarray(size * (matrix.T @ np.linalg.solve(shared + np.diag(np.where(own > 0, own, 1)), gap)))
