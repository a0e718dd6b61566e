"""Orders alerts by the harm that a review would catch.

The starting point is the expected loss, probability × amount. A linear model on the event's
features learns a correction to its logarithm, from pairs: each labelled event against a buffer of
earlier ones, with the logistic loss of their difference.
"""

import math
from typing import NamedTuple

import numpy as np

from filter.batches import Array, copy_into, struct
from filter.compiled import accessor, inner
from filter.learning.buffers import BUFFER, offer, uniform
from filter.learning.descent import LEARNER, WEIGHT, descend, margin
from filter.learning.losses import Loss, slope
from filter.records.labels import BAD
from filter.records.vectors import FEATURE, Vectors, View, view_of
from filter.settings import RankerSettings

_WIDTH = 256
_PAIRS = 4
# Only events that score this much, and bad ones, are worth ordering well.
_HEAD = 0.05
POINT = struct(prior="f8", harm="f8", length="i8")


class Ranker(NamedTuple):
    learner: Array
    weights: Array
    # The rest have one row for good events and one for bad.
    buffers: Array
    slots: Array
    points: Array
    features: Array
    scratch: Array

    @classmethod
    def untrained(cls, settings: RankerSettings, bits: int) -> "Ranker":
        learner, buffers = np.zeros(1, LEARNER), np.zeros(2, BUFFER)
        learner[0] = (0.02, 1.0, 1e-4, 1.0, Loss.LOGISTIC)
        buffers["seed"] = [1, 2]
        size = settings.buffer
        return cls(
            learner,
            np.zeros(1 << bits, WEIGHT),
            buffers,
            np.zeros((2, size), np.int64),
            np.zeros((2, size + 1), POINT),
            np.zeros((2, size + 1, _WIDTH), FEATURE),
            np.zeros(size + 1, np.int64),
        )


@inner
def _stake(amount: float) -> float:
    return 1.0 if math.isnan(amount) else max(abs(amount), 0.01)


@accessor
def _features(vectors: Vectors, event: int) -> Array:
    words = view_of(vectors, event, View.WORDS.value)
    return (words if len(words) else view_of(vectors, event, View.FIELDS.value))[:_WIDTH]


@inner
def priority(ranker: Ranker, vectors: Vectors, event: int, score: float) -> float:
    correction = margin(ranker.weights, _features(vectors, event))
    return score * _stake(vectors.amounts[event]) * math.exp(correction)


@inner
def learn_order(
    ranker: Ranker, vectors: Vectors, event: int, score: float, label: int, loss: float
) -> None:
    if label != BAD and score < _HEAD:
        return
    side, stake = int(label == BAD), _stake(vectors.amounts[event])
    features, prior = _features(vectors, event), math.log(score * stake)
    harm = side * (stake if math.isnan(loss) else loss)
    rank = prior + margin(ranker.weights, features)
    learner, buffer = ranker.learner[0], ranker.buffers[1 - side]
    held = min(buffer.offered, ranker.slots.shape[1])
    total = 0.0
    for _ in range(_PAIRS if held else 0):
        place = ranker.slots[1 - side, int(uniform(buffer) * held)]
        other = ranker.points[1 - side, place]
        others = ranker.features[1 - side, place, : other.length]
        gap = rank - other.prior - margin(ranker.weights, others)
        pull = slope(learner.loss, gap, math.copysign(1.0, harm - other.harm)) / _PAIRS
        descend(learner, ranker.weights, others, -pull)
        total += pull
    descend(learner, ranker.weights, features, total)

    place = _free_place(ranker.slots[side], ranker.scratch)
    point = ranker.points[side, place]
    point.prior, point.harm, point.length = prior, harm, len(features)
    copy_into(ranker.features[side, place], features)
    offer(ranker.buffers[side], ranker.slots[side], place, ranker.scratch)


@inner
def _free_place(slots: Array, used: Array) -> int:
    """A place that no slot refers to. There is one more place than slots."""
    for place in range(len(used)):
        used[place] = 0
    for place in slots:
        used[place] = 1
    place = 0
    while used[place]:
        place += 1
    return place
