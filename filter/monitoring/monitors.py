"""What a stream keeps watch on as events and labels pass: quality, drift and their alarms."""

from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import field

from filter.batches import Array
from filter.monitoring.drift import WINDOW, Drift
from filter.monitoring.quality import Quality, tally
from filter.records.events import Events
from filter.records.steps import Act

# The rolling figures cover one to two spans. A span ends at this many labels once this many are
# bad, and at the latest at the last number.
_SPAN_LABELS, _SPAN_BAD, _LONGEST_SPAN = 10_000, 200, 500_000
_KEPT_ALARMS = 100
# Fields that move within this many events of each other have one cause.
_SAME_CHANGE = 3 * WINDOW

Kind = Literal["input", "loss"]


class Alarm(msgspec.Struct):
    kind: Kind
    event: int  # how many the stream had seen
    fields: list[str] = field(default_factory=list)


class Monitors(msgspec.Struct):
    drift: Drift = field(default_factory=Drift.empty)
    quality: Quality = field(default_factory=Quality.empty)
    # `quality` as it stood when each of the last two spans began.
    marks: list[Quality] = field(default_factory=lambda: [Quality.empty(), Quality.empty()])
    alarms: list[Alarm] = field(default_factory=list)
    alarm_counts: dict[str, int] = field(default_factory=lambda: {"input": 0, "loss": 0})

    def watch(
        self, seen: int, steps: Array, events: Events, predictions: Array, verdicts: Array
    ) -> None:
        """Take in steps that the model has run. The stream had `seen` events before them."""
        tally(self.quality, steps, verdicts)
        good, bad = (self.quality.by_action - self.marks[1].by_action).sum(axis=1)
        if good + bad >= (_SPAN_LABELS if bad >= _SPAN_BAD else _LONGEST_SPAN):
            self.marks = [self.marks[1], self.quality.copy()]

        moved = self.drift.watch(steps, events.content, events.names, predictions)
        if not moved and not steps["alarm"].any():
            return
        scoring = steps["act"] == Act.SCORE
        alarms = [Alarm("loss", int(n)) for n in seen + np.cumsum(scoring)[steps["alarm"]]]
        for example, name in moved:
            position = np.searchsorted(steps["example"][scoring], example, side="right")
            alarms.append(Alarm("input", seen + int(position), [name]))
        for alarm in sorted(alarms, key=lambda alarm: alarm.event):
            self._raise(alarm)

    def rolling(self) -> dict[str, Any]:
        return self.quality.since(self.marks[0]).figures()

    def _raise(self, alarm: Alarm) -> None:
        for earlier in self.alarms:
            if (
                alarm.kind == earlier.kind == "input"
                and alarm.event - earlier.event <= _SAME_CHANGE
            ):
                earlier.fields += alarm.fields
                return
        self.alarms = [*self.alarms[1 - _KEPT_ALARMS :], alarm]
        self.alarm_counts[alarm.kind] += 1
