"""Online gradient descent on one sparse linear model, with AdaGrad's step for each weight.

    G ← G + g²,    w ← w − η g / √(G + ε)

Duchi, Hazan and Singer, "Adaptive subgradient methods" (2011). Here G also fades, so that the
steps stop shrinking and an old model learns as fast as a young one.
"""

import numpy as np

from filter.batches import Array, Struct, struct
from filter.compiled import inner

WEIGHT = struct(value="f4", squares="f4")
LEARNER = struct(
    rate="f8",  # η
    damping="f8",  # ε
    fading="f8",  # the share of G that each step forgets
    # Old squares fade by making new ones count more, which costs nothing for absent features.
    inflation="f8",
    loss="u1",
)

_MAX_INFLATION = 2.0**20


@inner
def margin(weights: Array, features: Array) -> float:
    total = 0.0
    for feature in features:
        total += weights[feature.index].value * feature.value
    return total


@inner
def descend(learner: Struct, weights: Array, features: Array, slope: float) -> None:
    """One step against the gradient `slope * features`."""
    inflation = np.float32(learner.inflation)
    rate = np.float32(learner.rate * np.sqrt(learner.inflation))
    damping = np.float32(learner.damping * learner.inflation)
    for feature in features[: len(features) if slope else 0]:
        weight, gradient = weights[feature.index], np.float32(slope) * feature.value
        weight.squares += inflation * gradient * gradient
        weight.value -= rate * gradient / np.sqrt(weight.squares + damping)
    learner.inflation /= 1 - learner.fading
    if learner.inflation > _MAX_INFLATION:
        learner.inflation /= _MAX_INFLATION
        for weight in weights:
            weight.squares /= _MAX_INFLATION
