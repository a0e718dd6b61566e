"""A worker: scores its share of the events, and learns from everybody's through the journal."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from connectors.transport import Record, Subscription, Topic, Transport
from connectors.writers import json_objects
from filter import dead_letters
from filter.batches import size
from filter.dead_letters import DeadLetter
from filter.engine import Refused
from filter.explain import explain
from filter.intake import read_events, read_labels
from filter.journal import Entry, EventEntry, Journal, LabelEntry
from filter.monitoring.metrics import Metrics
from filter.monitoring.windows import Sampled
from filter.records.roles import Roles
from filter.settings import Settings, seconds
from filter.state import State

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_JOURNAL_CONFIG = {"cleanup.policy": "delete", "retention.ms": str(14 * 86400 * 1000)}


def topics(settings: Settings) -> list[Topic]:
    public = [Topic(name, settings.kafka.partitions) for name in settings.public_topics()]
    journal = Topic(settings.topic("journal"), 1, _JOURNAL_CONFIG)
    return [*public, journal]


@dataclass
class _Batch:
    """What one poll's records turn into."""

    entries: list[tuple[Entry, bytes]] = field(default_factory=list)
    verdicts: list[tuple[str, pa.Table]] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)


class Daemon:
    def __init__(self, state: State, transport: Transport) -> None:
        self.metrics = Metrics(self.report)
        self.ready = threading.Event()
        self.stopping = threading.Event()
        self._state, self._engine, self._transport = state, state.engine, transport
        self._settings = settings = state.engine.settings
        self._streams = {settings.stream_topic(name): name for name in settings.streams}
        self._roles = {name: Roles(roles, settings.mail) for name, roles in state.roles.items()}
        # Held while the engine is in use, since status requests come on another thread.
        self._lock = threading.Lock()
        self._regrets: dict[str, Sampled] = {}
        for name, stream in self._engine.streams.items() if settings.regret.window else ():
            watcher = Sampled(stream.state.model, settings.regret.radius, settings.regret.window)
            self._regrets[name] = stream.scorer.watcher = watcher
        transport.create_topics(topics(settings))
        self._journal = Journal(transport.log(settings.topic("journal")), state)
        self._saved_offset, self._saved_at = self._journal.offset, time.monotonic()

    def run(self) -> None:
        """Work until `stopping` is set, then finish the batch in hand and save."""
        while self._journal.offset < self._journal.end and not self.stopping.is_set():
            self._journal.follow(self._apply, None, _POLL_SECONDS)
            self._save_if_due()
        subscription = self.subscribe()
        self.ready.set()
        try:
            while not self.stopping.is_set():
                self.step(subscription)
        finally:
            self.ready.clear()
        self._save()

    def subscribe(self) -> Subscription:
        inputs = [*self._streams, self._settings.topic("feedback")]
        logger.info("Reading %s", ", ".join(inputs))
        for name, roles in self._roles.items():
            if roles.mapped:
                logger.info(
                    "Roles in %s: %s",
                    name,
                    {field: str(role) for field, role in roles.mapped.items()},
                )
        return self._transport.subscribe(inputs, self._settings.kafka.group)

    def step(self, subscription: Subscription) -> None:
        """One batch. Each stage is acknowledged before the next, so a crash only repeats work."""
        records = subscription.poll(self._settings.kafka.batch, _POLL_SECONDS)
        self._journal.follow(self._apply, None, 0)
        self._engine.rules.reload()
        if records:
            with self.metrics.batch_seconds.time():
                batch = self._score(records)  # 1. Nothing has changed yet.
                self._learn(batch)  # 2. The journal has it.
                self._publish(batch)  # 3. The verdicts are out.
                subscription.commit(records)  # 4. The records won't come again.
        self._save_if_due()

    def status(self) -> dict[str, Any]:
        """`streams` is alike on all workers at one point of the journal."""
        with self._lock:
            streams = self._engine.status()
        report = self.report()
        return report | {"streams": streams, "details": report["streams"]}

    def explain(self, subject: str, stream: str | None) -> dict[str, Any]:
        with self._lock:
            return explain(self._state, subject, stream)

    def report(self) -> dict[str, Any]:
        with self._lock:
            streams = {name: stream.report() for name, stream in self._engine.streams.items()}
        for name, stream in streams.items():
            regret = self._regrets.get(name)
            stream["regret"] = regret.latest if regret else None
            stream["regret_windows"] = regret.solved if regret else None
        early, offset = self._engine.early.count, self._journal.offset
        return {
            "streams": streams,
            "early_labels": early,
            "journal_offset": offset,
            "rules_broken": self._engine.rules.broken,
        }

    def _score(self, records: Sequence[Record]) -> _Batch:
        by_topic = defaultdict(list)
        for record in records:
            by_topic[record.topic].append(record)
        batch = _Batch()
        feedback = by_topic.pop(self._settings.topic("feedback"), None)
        for topic, own in by_topic.items():
            name = self._streams[topic]
            events, sources, letters = read_events(own, self._roles[name], self._settings)
            batch.letters += letters
            if sources:
                with self._lock:
                    scored = self._engine.preview(name, events)
                sent_at = min(sources[len(sources) // 2].timestamp_ms / 1000, time.time())
                self._add(batch, EventEntry(name, scored, sent_at), sources)
        if feedback:
            labels, sources, letters = read_labels(feedback, self._settings)
            batch.letters += letters
            self.metrics.labels_read.inc(len(sources))
            if sources:
                self._add(batch, LabelEntry(labels), sources)
        return batch

    def _add(self, batch: _Batch, entry: Entry, sources: list[Record]) -> None:
        done = 0
        for part, value in self._journal.split(entry):
            if value is None:
                cause = "over the journal's size limit, even when compressed"
                batch.letters.append(DeadLetter.of(sources[done], cause, None))
            else:
                batch.entries.append((part, value))
            done += size(part.batch)

    def _learn(self, batch: _Batch) -> None:
        """Journal the entries, and apply each in its turn among those of other workers."""
        offsets = self._journal.append([value for _, value in batch.entries])
        for (entry, _), offset in zip(batch.entries, offsets, strict=True):
            while self._journal.offset < offset:
                self._journal.follow(self._apply, offset, _POLL_SECONDS)
            verdicts, refused = self._apply(entry)
            self._journal.passed(offset)
            if isinstance(entry, EventEntry):
                batch.verdicts.append((entry.stream, verdicts))
            for refusal in refused:
                batch.letters += dead_letters.for_labels(refusal, self._settings.topic("feedback"))

    def _apply(self, entry: Entry) -> tuple[pa.Table | None, list[Refused]]:
        with self._lock:
            if isinstance(entry, EventEntry):
                verdicts, refused = self._engine.record(entry.stream, entry.batch)
                return verdicts, refused + self._engine.expire(entry.sent_at)
            return None, self._engine.learn(entry.batch)

    def _publish(self, batch: _Batch) -> None:
        send, topic = self._transport.send, self._settings.topic
        for _, table in batch.verdicts:
            keys = table["id"].cast(pa.binary()).to_pylist()
            records = list(zip(keys, json_objects(table), strict=True))
            send(topic("verdicts"), records)
            alerts = np.flatnonzero(table["action"].to_numpy() != "allow")
            send(topic("alerts"), [records[row] for row in alerts])
            audits = np.flatnonzero(table["audit"].is_valid())
            send(topic("audits"), [records[row] for row in audits])
        send(topic("dead-letters"), map(DeadLetter.key_and_value, batch.letters))
        self._transport.flush()
        for stream, table in batch.verdicts:
            for count in table["action"].value_counts().to_pylist():
                self.metrics.verdicts.labels(stream, count["values"]).inc(count["counts"])
        for letter in batch.letters:
            self.metrics.dead_letters.labels(letter.topic).inc()

    def _save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= seconds(self._settings.state.snapshot_every):
            self._save()

    def _save(self) -> None:
        if self._journal.offset != self._saved_offset:
            with self._lock:
                self._state.save()
        self._saved_offset, self._saved_at = self._journal.offset, time.monotonic()
