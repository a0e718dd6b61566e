"""How well served scores matched the labels that came later, in fixed memory."""

import math
from typing import Any, NamedTuple

import numpy as np

from filter.batches import Array
from filter.compiled import kernel
from filter.records.labels import BAD
from filter.records.steps import Act
from filter.records.verdicts import Action

# Bins are even in log odds, so they stay fine where nearly all scores are close to 0.
_REACH, _BINS_PER_UNIT = 32, 256
_BINS = 2 * _REACH * _BINS_PER_UNIT


class Quality(NamedTuple):
    """Counts of labelled events: a row for good ones and a row for bad."""

    by_score: Array
    by_action: Array

    @classmethod
    def empty(cls) -> "Quality":
        return cls(np.zeros((2, _BINS), np.int64), np.zeros((2, len(Action)), np.int64))

    def copy(self) -> "Quality":
        return Quality(self.by_score.copy(), self.by_action.copy())

    def since(self, earlier: "Quality") -> "Quality":
        by_score, by_action = self.by_score - earlier.by_score, self.by_action - earlier.by_action
        return Quality(by_score.clip(0), by_action.clip(0))

    def figures(self) -> dict[str, Any]:
        alerts = (Action.REVIEW, Action.BLOCK)
        return {
            "bad": int(self.by_action[1].sum()),
            "auc": self.auc(),
            "average_precision": self.average_precision(),
            **{str(a): {"precision": self.precision(a), "recall": self.recall(a)} for a in alerts},
        }

    def auc(self) -> float | None:
        good, bad = self.by_score.astype(float)
        return _ratio((bad * (np.cumsum(good) - good / 2)).sum(), good.sum() * bad.sum())

    def average_precision(self) -> float | None:
        good, bad = self.by_score[:, ::-1]
        precisions = np.cumsum(bad) / np.maximum(np.cumsum(good + bad), 1)
        return _ratio((bad * precisions).sum(), bad.sum())

    def precision(self, action: Action) -> float | None:
        """Among the events that got this action or a stronger one."""
        return _ratio(self.by_action[1, action:].sum(), self.by_action[:, action:].sum())

    def recall(self, action: Action) -> float | None:
        return _ratio(self.by_action[1, action:].sum(), self.by_action[1].sum())


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


@kernel
def tally(quality: Quality, steps: Array, verdicts: Array) -> None:
    for step in steps:
        if step.act != Act.LEARN:
            continue
        verdict = verdicts[step.example]
        log_odds = math.log(verdict.score / (1 - verdict.score))
        place = min(max(int((log_odds + _REACH) * _BINS_PER_UNIT), 0), _BINS - 1)
        for label, change in ((step.label, 1), (step.replaces, -1)):
            if label:
                quality.by_score[int(label == BAD), place] += change
                quality.by_action[int(label == BAD), verdict.action] += change
