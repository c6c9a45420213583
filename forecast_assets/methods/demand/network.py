"""A small, seeded neural network with the Huber loss, which scikit-learn's does not offer.

It is the global model's main learner. It is smooth where trees are stepped, so their errors partly cancel.
"""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array

Floats = NDArray[np.float32]
_HIDDEN = (64, 32)
_BATCH_SIZES = (128, 512)  # for a small panel and a large one
_EPOCHS = 5
_FEWEST_BATCHES = 200
_WARM_UP_BATCHES = 50
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_HUBER_DELTA = 0.5
_SHARE_WITHIN_DELTA = 0.5  # of the errors, roughly
_FARTHEST = 6.0  # standard deviations: beyond them an input is clipped, so that nothing is extrapolated far


class Networks:
    """The mean of `count` networks that differ in their seeds."""

    def __init__(self, features: Floats, target: Array, count: int) -> None:
        squashed = _squashed(features)
        self._centre, self._spread = squashed.mean(axis=0), squashed.std(axis=0) + np.float32(1e-3)
        inputs = self._inputs(features)
        self._members = [_trained(inputs, target.astype(np.float32), seed) for seed in range(count)]

    def predict(self, features: Floats) -> Array:
        inputs = self._inputs(features)
        return np.mean([_activations(layers, inputs)[-1][:, 0] for layers in self._members], axis=0, dtype=np.float64)

    def tempered(self, features: Floats, target: Array) -> Array:
        """The target after one Newton step of the Huber loss from this fit, so that least squares resists outliers."""
        fitted = self.predict(features)
        return fitted + (target - fitted).clip(-_HUBER_DELTA, _HUBER_DELTA) / _SHARE_WITHIN_DELTA

    def _inputs(self, features: Floats) -> Floats:
        return np.asarray(((_squashed(features) - self._centre) / self._spread).clip(-_FARTHEST, _FARTHEST))


def _squashed(features: Floats) -> Floats:
    return np.arcsinh(np.nan_to_num(features))


def _activations(layers: list[Floats], inputs: Floats) -> list[Floats]:
    """A layer holds its weights and then a last row of biases."""
    outputs = [inputs]
    for layer in layers:
        output = outputs[-1] @ layer[:-1] + layer[-1]
        outputs.append(output if layer is layers[-1] else np.maximum(output, 0))
    return outputs


def _gradients(layers: list[Floats], inputs: Floats, target: Floats) -> list[Floats]:
    *outputs, forecast = _activations(layers, inputs)
    slope = (forecast - target[:, None]).clip(-_HUBER_DELTA, _HUBER_DELTA) / len(target)
    gradients = []
    for layer, output in zip(layers[::-1], outputs[::-1], strict=True):
        gradients.append(np.vstack([output.T @ slope, slope.sum(axis=0)]))
        if output is not inputs:
            slope = (slope @ layer[:-1].T) * (output > 0)
    return gradients[::-1]


def _trained(inputs: Floats, target: Floats, seed: int) -> list[Floats]:
    """AdamW, with a learning rate that rises briefly and then falls to zero."""
    random = np.random.default_rng(seed)
    layers = [
        np.vstack([random.standard_normal((size, following)) / np.sqrt(size), np.zeros(following)]).astype(np.float32)
        for size, following in pairwise((inputs.shape[1], *_HIDDEN, 1))
    ]
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    size = int(np.clip(len(inputs) // 100, *_BATCH_SIZES))
    batches = max(_FEWEST_BATCHES, _EPOCHS * len(inputs) // size)
    for batch in range(batches):
        rows = random.integers(len(inputs), size=size)
        rate = _LEARNING_RATE * min(1, (batch + 1) / _WARM_UP_BATCHES) * (1 - batch / batches)
        gradients = _gradients(layers, inputs[rows], target[rows])
        for layer, gradient, mean, square in zip(layers, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layer -= rate * (mean / (np.sqrt(square) + 1e-7) + _WEIGHT_DECAY * layer)
    return layers
