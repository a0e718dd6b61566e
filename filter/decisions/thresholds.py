"""Which score leads to which action."""

import numpy as np
import pyarrow as pa

from filter.batches import Array
from filter.records.verdicts import VERDICT, Action
from filter.settings import DecisionSettings

_REASONS = pa.array(
    [[], ["the score reached the review threshold"], ["the score reached the block threshold"]],
    pa.list_(pa.string()),
)


def decide(settings: DecisionSettings, times: Array, predictions: Array) -> Array:
    verdicts = np.zeros(len(times), VERDICT)
    verdicts["time"], verdicts["priority"] = times, predictions["priority"]
    verdicts["score"] = scores = predictions["score"]
    verdicts["model"] = predictions["version"]
    verdicts["action"][scores >= settings.review] = Action.REVIEW
    verdicts["action"][(scores >= settings.block) & predictions["warm"]] = Action.BLOCK
    return verdicts


def reasons(verdicts: Array) -> pa.Array:
    return _REASONS.take(verdicts["action"])
