"""A worker's share of the input topics: how much it takes at a time, and how far it has come."""

import time
from collections.abc import Mapping, Sequence

from connectors.transport import Backlog, Partition, Record, Subscription
from filter.feedback.backlogs import Progress
from filter.settings import Settings

_FIRST_BATCH = 256
# A commit holds up the next batch, and so does each lot of labels. So small ones are gathered.
_COMMIT_RECORDS, _COMMIT_SECONDS, _LABEL_SECONDS = 20_000, 1.0, 0.25


class Inbox:
    def __init__(self, subscription: Subscription, settings: Settings) -> None:
        self._subscription, self._most = subscription, settings.kafka.batch
        self._feedback = settings.topic("feedback")
        self._backlogs: Mapping[Partition, Backlog] = {}
        self._labels: list[Record] = []
        self._done: list[Record] = []
        self._labels_at = self._commit_at = 0.0

    def take(self, events_seen: int, timeout: float) -> list[Record]:
        """A batch's labels help only the next one, so a young model gets small batches."""
        most = min(max(events_seen // 16, _FIRST_BATCH), self._most)
        records = self._subscription.poll(most, timeout)
        self._backlogs = self._subscription.backlogs()
        if 0 < len(records) < most // 2 and time.monotonic() < self._labels_at:
            self._labels += [record for record in records if record.topic == self._feedback]
            return [record for record in records if record.topic != self._feedback]
        gathered, self._labels = self._labels, []
        self._labels_at = time.monotonic() + _LABEL_SECONDS
        return gathered + records

    def has_labels(self) -> bool:
        return bool(self._labels)

    def note_done(self, records: Sequence[Record]) -> None:
        self._done += records

    def is_commit_due(self) -> bool:
        return len(self._done) >= _COMMIT_RECORDS or time.monotonic() >= self._commit_at

    def commit(self) -> None:
        """Call once Kafka has all that the records which are done have led to."""
        if self._done:
            self._subscription.commit(self._done)
        self._done, self._commit_at = [], time.monotonic() + _COMMIT_SECONDS

    def progress(self) -> Progress:
        progress = Progress(time.time(), {}, {})
        for (topic, number), backlog in self._backlogs.items():
            own = progress.labels if topic == self._feedback else progress.events
            own[f"{topic}/{number}"] = backlog.oldest_ms / 1000 if backlog.records else None
        return progress

    def lag(self, topic: str) -> dict[str, float]:
        own = [backlog for key, backlog in self._backlogs.items() if key[0] == topic]
        ages = [time.time() - b.oldest_ms / 1000 for b in own if b.records and b.oldest_ms > 0]
        return {"records": sum(backlog.records for backlog in own), "seconds": max([0, *ages])}
