"""A small, seeded neural network with the Huber or a weighted Poisson loss, on 32-bit numbers.

It is the global model's main learner. It is smooth where trees are stepped, so their errors partly cancel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from forecast_assets.methods.base import Array

Floats = NDArray[np.float32]
Rows = NDArray[np.int64]
_LARGEST_LOG_RATE = 4.0
_HIDDEN = (64, 32)
_BATCH_SIZES = (128, 512)  # for a small panel and a large one
_EPOCHS = 5
_FEWEST_BATCHES = 200
_WARM_UP_BATCHES = 50
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05
_HUBER_DELTA = 0.5
_SHARE_WITHIN_DELTA = 0.5  # of the errors, roughly
_SCALED_ROWS = 10_000
_FARTHEST = 6.0  # standard deviations: beyond them an input is clipped, so that nothing is extrapolated far


@dataclass(frozen=True)
class Networks:
    """The mean of some networks that differ in their seeds."""

    centre: Floats
    spread: Floats
    weights: Floats  # a row per network, with its layers one after the other
    is_rate: bool

    @classmethod
    def fitted(cls, features: Floats, target: Array, count: int, exposure: Array | None = None) -> Self:
        """With an `exposure`, the target is a Poisson rate."""
        squashed = _squashed(features[:: 1 + len(features) // _SCALED_ROWS])
        centre, spread = squashed.mean(axis=0), squashed.std(axis=0) + np.float32(1e-3)
        inputs, is_rate = np.ascontiguousarray(_inputs(features, centre, spread)), exposure is not None
        slope = partial(_huber, target.astype(np.float32))
        if exposure is not None:
            slope = partial(_poisson, target.astype(np.float32), exposure.astype(np.float32))
        members = (_trained(inputs, slope, seed, 0.0 if is_rate else 1.0) for seed in range(count))
        return cls(centre, spread, np.array([np.concatenate(layers, axis=None) for layers in members]), is_rate)

    def predict(self, features: Floats) -> Array:
        inputs = _inputs(features, self.centre, self.spread)
        outputs = [_activations(_layers(each, len(self.centre)), inputs)[-1][:, 0] for each in self.weights]
        return np.mean([_rate(each) for each in outputs] if self.is_rate else outputs, axis=0, dtype=np.float64)

    def tempered(self, features: Floats, target: Array) -> Array:
        """The target after one Newton step of the Huber loss from this fit, so that least squares resists outliers."""
        fitted = self.predict(features)
        return fitted + (target - fitted).clip(-_HUBER_DELTA, _HUBER_DELTA) / _SHARE_WITHIN_DELTA


def _inputs(features: Floats, centre: Floats, spread: Floats) -> Floats:
    return np.asarray(((_squashed(features) - centre) / spread).clip(-_FARTHEST, _FARTHEST))


def _layers(weights: Floats, features: int) -> list[Floats]:
    shapes = [(size + 1, following) for size, following in pairwise((features, *_HIDDEN, 1))]
    parts = np.split(weights, np.prod(shapes, axis=1).cumsum()[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _huber(target: Floats, rows: Rows, output: Floats) -> Floats:
    return (output - target[rows]).clip(-_HUBER_DELTA, _HUBER_DELTA)


def _poisson(target: Floats, exposure: Floats, rows: Rows, output: Floats) -> Floats:
    return (_rate(output) - target[rows]) * exposure[rows]


def _rate(output: Floats) -> Floats:
    return np.exp(np.minimum(output, _LARGEST_LOG_RATE))


def _squashed(features: Floats) -> Floats:
    """The inverse hyperbolic sine, in a form that NumPy computes several times faster."""
    features = np.where(np.isfinite(features), features, np.float32(0))
    return np.copysign(np.log(np.abs(features) + np.sqrt(features * features + 1)), features)


def _activations(layers: list[Floats], inputs: Floats) -> list[Floats]:
    """A layer holds its weights and then a last row of biases."""
    outputs = [inputs]
    for layer in layers:
        output = outputs[-1] @ layer[:-1]
        output += layer[-1]
        outputs.append(output if layer is layers[-1] else np.maximum(output, 0, out=output))
    return outputs


def _gradients(layers: list[Floats], inputs: Floats, loss_slope: Callable[[Floats], Floats]) -> list[Floats]:
    *outputs, forecast = _activations(layers, inputs)
    slope = loss_slope(forecast[:, 0])[:, None] / len(inputs)
    gradients, ones = list[Floats](), np.ones((1, len(inputs)), np.float32)
    for layer, output in zip(layers[::-1], outputs[::-1], strict=True):
        gradients.append(np.concatenate([output.T @ slope, ones @ slope]))
        if output is not inputs:
            slope = np.dot(slope, layer[:-1].T)
            slope *= output > 0
    return gradients[::-1]


def _trained(inputs: Floats, slope: Callable[[Rows, Floats], Floats], seed: int, start: float) -> list[Floats]:
    """AdamW, with a learning rate that rises briefly and then falls to zero. `start` scales the first outputs."""
    random = np.random.default_rng(seed)
    layers = [
        np.vstack([random.standard_normal((size, following)) / np.sqrt(size), np.zeros(following)]).astype(np.float32)
        for size, following in pairwise((inputs.shape[1], *_HIDDEN, 1))
    ]
    layers[-1] *= start
    means, squares = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
    size = int(np.clip(len(inputs) // 100, *_BATCH_SIZES))
    batches = max(_FEWEST_BATCHES, _EPOCHS * len(inputs) // size)
    for batch in range(batches):
        rows = random.integers(len(inputs), size=size)
        rate = _LEARNING_RATE * min(1, (batch + 1) / _WARM_UP_BATCHES) * (1 - batch / batches)
        gradients = _gradients(layers, inputs.take(rows, axis=0), partial(slope, rows))
        for layer, gradient, mean, square in zip(layers, gradients, means, squares, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            layer -= rate * (mean / (np.sqrt(square) + 1e-7) + _WEIGHT_DECAY * layer)
    return layers
