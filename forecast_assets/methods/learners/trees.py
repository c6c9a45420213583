"""Gradient-boosted trees with the squared or a weighted Poisson loss, compiled.

A backtest fits dozens of small models, and at that size a library's time goes to the bookkeeping for each node. Here a
tree is grown a whole level at a time, on a part of the rows and of the features, and is stored as a heap.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from forecast_assets.core.compiled import BYTES, FLAG, FLOATS, INTEGER, NUMBER, PLACES, TABLE, compiled
from forecast_assets.methods.base import Array
from forecast_assets.methods.demand.rows import Counts
from forecast_assets.methods.learners.network import Floats

_BINS, _BINNED_ROWS = 32, 4000
_ROWS_A_TREE = 16_000
_FEATURES_A_LEVEL = 0.3
_ROWS_A_LEAF, _DEPTHS = 600, (2, 6)
_LEAST_WEIGHT = 30.0  # of a leaf, in rows
_RIDGE = 10.0  # in rows
_TOTAL_RATE, _LARGEST_RATE = 8.0, 0.2
_CASES_AT_A_TIME = 2048


@dataclass(frozen=True)
class Trees:
    """Each array has a row per tree and a column per node. A feature that is NaN counts as very large."""

    feature: Counts
    threshold: Floats
    leaves: Array
    is_rate: bool

    @classmethod
    def fitted(cls, features: Floats, target: Array, count: int, exposure: Array | None = None) -> Self:
        """With an `exposure`, whose mean is 1, the target is a Poisson rate."""
        random, is_rate = np.random.default_rng(0), exposure is not None
        order, columns, width = random.permutation(len(target)), _columns(features), features.shape[1]
        edges = np.sort(columns.take(order[:_BINNED_ROWS], axis=1))
        edges = edges.take(np.arange(1, _BINS) * edges.shape[1] // _BINS, axis=1)
        bins = _binned(columns, edges).take(order, axis=1)
        depth = int(np.clip(np.log2(len(target) / _ROWS_A_LEAF), *_DEPTHS))
        tried = random.random((count * depth, width)).argsort()[:, : int(np.ceil(_FEATURES_A_LEVEL * width))]
        rows = np.array([target, np.ones(len(target)) if exposure is None else exposure]).take(order, 1)
        rate = min(_LARGEST_RATE, _TOTAL_RATE / count)
        feature, cut, leaves = _grown(bins, rows, tried.ravel(), count, depth, rate, is_rate)
        return cls(feature, np.pad(edges, ((0, 0), (0, 1)), constant_values=np.inf)[feature, cut], leaves, is_rate)

    def predict(self, features: Floats) -> Array:
        total = _summed(_columns(features), self.feature.ravel(), self.threshold, self.leaves)
        return np.exp(total) if self.is_rate else total


def _columns(features: Floats) -> Floats:
    return np.ascontiguousarray(np.fmin(features.T, np.finfo(np.float32).max))


@compiled(FLOATS, FLOATS)
def _binned(columns: Floats, edges: Floats) -> NDArray[np.uint8]:
    """How many of its feature's edges each value lies above."""
    bins = np.zeros(columns.shape, np.uint8)
    for feature in range(len(columns)):
        values, found = columns[feature], bins[feature]
        for edge in edges[feature]:
            for row in range(len(values)):
                found[row] += np.uint8(values[row] > edge)
    return bins


@compiled()
def _improve(sums: Array, feature: int, gains: Array, features: Counts, cuts: Counts) -> None:
    """Each node of a level takes this feature's best cut if that gains more than the one that it has."""
    for node in range(len(gains)):
        slope = curve = left_slope = left_curve = 0.0
        for place in range(node * _BINS, (node + 1) * _BINS):
            slope, curve = slope + sums[place, 0], curve + sums[place, 1]
        for cut in range(_BINS - 1):
            left_slope, left_curve = left_slope + sums[node * _BINS + cut, 0], left_curve + sums[node * _BINS + cut, 1]
            if min(left_curve, curve - left_curve) >= _LEAST_WEIGHT:
                gain = left_slope**2 / (left_curve + _RIDGE) + (slope - left_slope) ** 2 / (curve - left_curve + _RIDGE)
                if (gain := gain - slope**2 / (curve + _RIDGE)) > gains[node]:
                    gains[node], features[node], cuts[node] = gain, feature, cut


@compiled(BYTES, TABLE, PLACES, INTEGER, INTEGER, NUMBER, FLAG)
def _grown(
    bins: NDArray[np.uint8], examples: Array, tried: Counts, count: int, depth: int, rate: float, is_rate: bool
) -> tuple[Counts, Counts, Array]:
    """Each tree's features and cuts by node, and its leaves. The children of node n are 2n and 2n + 1."""
    target, weight = examples[0], examples[1]
    rows, leaves, choices = len(target), 1 << depth, len(tried) // (count * depth)
    size = min(_ROWS_A_TREE, (rows + 1) // 2)
    features, cuts = np.zeros((count, leaves), np.int64), np.full((count, leaves), _BINS - 1)
    values, fitted, nodes = np.zeros((count, leaves)), np.zeros(rows), np.empty(rows, np.uint8)
    slopes, curves = np.empty(size), np.empty(size)
    for tree in range(count):
        start = int(tree * 0.618034 % 1 * (rows - size + 1))  # the rows are in random order
        for row in range(size):
            at = start + row
            mean = np.exp(fitted[at]) if is_rate else fitted[at]
            slopes[row] = weight[at] * (target[at] - mean)
            curves[row] = weight[at] * (mean if is_rate else 1.0)
        nodes.fill(0)
        own = nodes[start:]
        for level in range(depth):
            first, gains = 1 << level, np.zeros(1 << level)
            feature_of, cut_of = features[tree, first:], cuts[tree, first:]
            for choice in range(choices):
                feature, sums = tried[(tree * depth + level) * choices + choice], np.zeros((first * _BINS, 2))
                column = bins[feature, start:]
                for row in range(size):
                    place = np.uint32(own[row] * _BINS + column[row])
                    sums[place, 0] += slopes[row]
                    sums[place, 1] += curves[row]
                _improve(sums, feature, gains, feature_of, cut_of)
            for row in range(rows):
                node = nodes[row]
                nodes[row] = 2 * node + (bins[np.uint32(feature_of[node]), row] > cut_of[node])
        sums = np.zeros((leaves, 2))
        for row in range(size):
            sums[own[row], 0] += slopes[row]
            sums[own[row], 1] += curves[row]
        for leaf in range(leaves):
            values[tree, leaf] = rate * sums[leaf, 0] / (sums[leaf, 1] + _RIDGE)
        for row in range(rows):
            fitted[row] += values[tree, nodes[row]]
    return features, cuts, values


@compiled(FLOATS, PLACES, FLOATS, TABLE)
def _summed(columns: Floats, features: Counts, thresholds: Floats, values: Array) -> Array:
    total, leaves = np.zeros(columns.shape[1]), values.shape[1]
    for start in range(0, len(total), _CASES_AT_A_TIME):
        part, nodes = total[start : start + _CASES_AT_A_TIME], np.empty(_CASES_AT_A_TIME, np.uint32)
        for tree in range(len(values)):
            nodes.fill(1)
            feature_of, threshold_of, reached = features[tree * leaves :], thresholds[tree], 1
            while (reached := 2 * reached) <= leaves:
                for row in range(len(part)):
                    node = nodes[row]
                    value = columns[np.uint32(feature_of[node]), np.uint32(start + row)]
                    nodes[row] = 2 * node + (value > threshold_of[node])
            for row in range(len(part)):
                part[row] += values[tree, np.uint32(nodes[row] - leaves)]
    return total
