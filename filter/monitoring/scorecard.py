"""A replay's verdicts against its file's own labels, whether or not the model got to hear them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from filter.batches import Array
from filter.monitoring.quality import Quality, tally
from filter.records.events import Events
from filter.records.labels import BAD, UNKNOWN
from filter.records.steps import STEP, Act
from filter.records.verdicts import ACTIONS, VERDICT, Action

BUDGETS = (100, 200, 500)  # reviews a day
_REACH, _BINS_PER_UNIT = 48, 64
_BINS = 2 * _REACH * _BINS_PER_UNIT
_EDGE = 9  # events whose median time is the start or the end


class Scorecard:
    def __init__(self) -> None:
        self.quality = Quality.empty()
        # Events, bad events and their harm: those blocked, and then the rest by falling priority.
        self._queue = np.zeros((3, 1 + _BINS))
        self._first_times = self._last_times = np.zeros(0)

    def add(self, events: Events, labels: Array, losses: Array, verdicts: pa.Table) -> None:
        served, steps = np.zeros(len(labels), VERDICT), np.zeros(len(labels), STEP)
        served["score"] = verdicts["score"].to_numpy()
        intended = pc.coalesce(verdicts["shadow"], verdicts["action"])
        served["action"] = pc.index_in(intended, ACTIONS).to_numpy()
        steps["act"] = np.where(labels == UNKNOWN, Act.SCORE, Act.LEARN)
        steps["example"], steps["label"], steps["weight"] = np.arange(len(labels)), labels, 1
        tally(self.quality, steps, served)

        depths = (_REACH - np.log(verdicts["priority"].to_numpy())) * _BINS_PER_UNIT
        places = np.where(served["action"] == Action.BLOCK, 0, depths.clip(1, _BINS).astype(int))
        harm = np.where(np.isnan(losses), np.nan_to_num(np.abs(events.amounts()), nan=1), losses)
        for row, weights in zip(
            self._queue, (None, labels == BAD, harm * (labels == BAD)), strict=True
        ):
            row += np.bincount(places, weights, 1 + _BINS)
        dated = events.times[~np.isnan(events.times)]
        self._first_times = np.concatenate([self._first_times, dated[:_EDGE]])[:_EDGE]
        self._last_times = np.concatenate([self._last_times, dated[-_EDGE:]])[-_EDGE:]

    def budgets(self) -> list[dict[str, Any]]:
        """The shares that blocks and so many reviews a day would catch, by one threshold."""
        events, bad, harm = np.cumsum(self._queue, axis=1)
        if not len(self._first_times) or not harm[-1]:
            return []
        days = (np.median(self._last_times) - np.median(self._first_times)) / 86400
        reviews = events - events[0]
        return [
            {
                "reviews_a_day": budget,
                "recall": float(np.interp(budget * days, reviews, bad) / bad[-1]),
                "harm_caught": float(np.interp(budget * days, reviews, harm) / harm[-1]),
            }
            for budget in BUDGETS
            if 0 < budget * days < reviews[-1]
        ]
