"""Weights that start from a prior and move toward the mix with the least error, as far as the evidence carries them.

The loss is the logarithm of the squared error. So a member that is slightly better gains slightly, and one that is many
times better takes over on little evidence.
"""

import numpy as np

from forecast_assets.methods.base import Array

_ROUNDS = 60
_EXACT = 1e-9  # of the prior's error: a smaller one is as good as none


def posterior(moments: Array, prior: Array, evidence: float) -> Array:
    """Minimises `evidence` / 2 × log(error) plus the divergence from the prior. `moments` are those of the errors."""
    if not (error := prior @ moments @ prior) > 0:
        return prior
    moments = moments / error + _EXACT

    def loss(weights: Array) -> float:
        divergence = weights @ np.log(np.maximum(weights, 1e-300) / prior)
        return float(evidence / 2 * np.log(max(float(weights @ moments @ weights), _EXACT)) + divergence)

    def descended(weights: Array) -> Array:
        rate = 1.0
        for _ in range(_ROUNDS):
            pull = moments @ weights
            wanted = np.log(prior) - evidence * pull / max(float(weights @ pull), _EXACT)
            logs = (1 - rate) * np.log(np.maximum(weights, 1e-300)) + rate * wanted
            step = np.exp(logs - logs.max())
            step /= step.sum()
            weights, rate = (step, min(1.0, 1.5 * rate)) if loss(step) < loss(weights) else (weights, rate / 4)
        return weights

    # The loss has a second valley where one member is far ahead of the rest.
    best = np.eye(len(prior))[np.diagonal(moments).argmin()]
    return min(descended(prior), descended(0.999 * best + 0.001 * prior), best, key=loss)
