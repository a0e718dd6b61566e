"""A stream's whole model: a linear learner for each view, their mixer, and the ranker."""

import hashlib
from typing import NamedTuple

import numpy as np

from filter.batches import Array, Struct, struct
from filter.compiled import inner, kernel
from filter.learning.descent import LEARNER, WEIGHT, descend, margin
from filter.learning.losses import Loss, sigmoid, slope
from filter.learning.mixer import learn_mix, mix, new_mixer
from filter.learning.ranker import Ranker, learn_order, priority
from filter.records.labels import BAD
from filter.records.steps import Act
from filter.records.vectors import VIEWS, Vectors, View, view_of
from filter.settings import Settings

# What the model said of an event when it was scored.
PREDICTION = struct(
    score="f8",
    priority="f8",
    good_learned="i8",
    bad_learned="i8",
    margins=("f4", (VIEWS,)),
)


class _Tuning(NamedTuple):
    rate: float
    damping: float
    trust: float  # the mixer's first weight


_TUNING = {
    View.LETTERS: _Tuning(0.75, 3e-5, 0.5),
    View.SPELLING: _Tuning(0.75, 3e-5, 0.5),
    View.WORDS: _Tuning(0.75, 3e-5, 0.5),
    View.HEADERS: _Tuning(0.75, 3e-5, 0.5),
    View.FIELDS: _Tuning(0.15, 0.3, 0.5),
    View.DEVIATIONS: _Tuning(0.1, 0.3, 0.5),
}
# Beyond this, a float can no longer tell one score from the next.
_MAX_LOG_ODDS = 30.0


class Model(NamedTuple):
    learners: Array
    weights: Array  # a row for each view
    mixer: Array
    ranker: Ranker
    learned: Array  # how many good and bad labels

    @classmethod
    def untrained(cls, settings: Settings) -> "Model":
        loss, bits = Loss[settings.model.loss.upper()], settings.model.bits
        learners = np.array([(t.rate, t.damping, 1e-5, 1, loss) for t in _TUNING.values()], LEARNER)
        return cls(
            learners,
            np.zeros((VIEWS, 1 << bits), WEIGHT),
            new_mixer([t.trust for t in _TUNING.values()] + [-0.5], [0.02] * VIEWS + [1.0]),
            Ranker.untrained(settings.ranker, bits),
            np.zeros(2, np.int64),
        )

    def digest(self) -> str:
        """A hash of all the weights."""
        digest = hashlib.sha256()
        for weights in (self.weights, self.ranker.weights, self.mixer["weights"].copy()):
            digest.update(weights.view(np.uint8).data)
        return digest.hexdigest()[:16]


@kernel
def run_model(model: Model, steps: Array, vectors: Vectors, predictions: Array) -> None:
    """Score and learn in the steps' order. Scoring writes a prediction, and learning reads one."""
    for step in steps:
        if step.act == Act.LEARN:
            _learn(model, vectors, step, predictions[step.example])
        else:
            _predict(model, vectors, step.example, predictions[step.example])


@inner
def _predict(model: Model, vectors: Vectors, event: int, prediction: Struct) -> None:
    for view in range(VIEWS):
        prediction.margins[view] = margin(model.weights[view], view_of(vectors, event, view))
    log_odds = mix(model.mixer[0], prediction.margins)
    prediction.score = sigmoid(min(max(log_odds, -_MAX_LOG_ODDS), _MAX_LOG_ODDS))
    prediction.priority = priority(model.ranker, vectors, event, prediction.score)
    prediction.good_learned, prediction.bad_learned = model.learned[0], model.learned[1]


@inner
def _learn(model: Model, vectors: Vectors, step: Struct, served: Struct) -> None:
    for view in range(VIEWS):
        learner, weights = model.learners[view], model.weights[view]
        features = view_of(vectors, step.example, view)
        if len(features):
            # At today's weights: the served margin is stale, and steps from it overshoot.
            gradient = slope(learner.loss, margin(weights, features), step.label)
            descend(learner, weights, features, gradient)
    learn_mix(model.mixer[0], served.margins, step.label)
    learn_order(model.ranker, vectors, step.example, served.score, step.label, step.loss)
    model.learned[int(step.label == BAD)] += 1
