"""Convex losses of a margin m = ⟨w, x⟩ against a label y = ±1."""

import math
from enum import IntEnum

from filter.compiled import inner


class Loss(IntEnum):
    LOGISTIC = 0  # ln(1 + exp(−ym))
    HINGE = 1  # max(0, 1 − ym)


@inner
def sigmoid(margin: float) -> float:
    return 1 / (1 + math.exp(-margin))


@inner
def slope(loss: int, margin: float, label: float) -> float:
    """The loss's derivative by the margin."""
    if loss == Loss.HINGE:
        return -label if label * margin < 1 else 0.0
    return -label * sigmoid(-label * margin)
