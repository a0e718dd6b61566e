"""Turns the views' margins into one calibrated probability.

This is a small logistic regression, learned by online Newton steps (the extended Kalman filter).
It learns from the margins that were served, so it knows how far they can be trusted when labels
are late.
"""

import numpy as np

from filter.batches import Array, Struct, struct
from filter.compiled import inner
from filter.learning.losses import sigmoid
from filter.records.vectors import VIEWS

INPUTS = VIEWS + 1
MIXER = struct(
    weights=("f8", (INPUTS,)),  # one for each view, then the intercept
    covariance=("f8", (INPUTS, INPUTS)),
    prior_variance=("f8", (INPUTS,)),
    inputs=("f8", (INPUTS,)),
    gain=("f8", (INPUTS,)),
    drift="f8",
)


def new_mixer(weights: list[float], variances: list[float]) -> Array:
    mixer = np.zeros(1, MIXER)
    mixer["weights"], mixer["prior_variance"] = weights, variances
    mixer["covariance"], mixer["drift"] = np.diag(variances), 1e-6
    return mixer


@inner
def mix(mixer: Struct, margins: Array) -> float:
    """The log odds that the event is bad."""
    total = mixer.weights[VIEWS]
    for view in range(VIEWS):
        total += mixer.weights[view] * margins[view]
    return float(total)


@inner
def learn_mix(mixer: Struct, margins: Array, label: int) -> None:
    chance = sigmoid(mix(mixer, margins))
    error = (label > 0) - chance
    variance = 0.0
    for row in range(INPUTS):
        gain = mixer.covariance[row, VIEWS]
        for view in range(VIEWS):
            gain += mixer.covariance[row, view] * margins[view]
        mixer.gain[row] = gain
        variance += gain * (margins[row] if row < VIEWS else 1.0)
    curvature = max(chance * (1 - chance), 0.25 * error * error)
    shrink = 1 / (1 + curvature * variance)
    for row in range(INPUTS):
        mixer.weights[row] += error * shrink * mixer.gain[row]
        for column in range(INPUTS):
            mixer.covariance[row, column] -= (
                curvature * shrink * mixer.gain[row] * mixer.gain[column]
            )
        if mixer.covariance[row, row] < mixer.prior_variance[row]:
            mixer.covariance[row, row] += mixer.drift * mixer.prior_variance[row]
