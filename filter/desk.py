"""Where callers on other threads meet a worker. Its loop takes over what they leave here."""

import threading
from concurrent.futures import Future
from typing import Any, NamedTuple

import pyarrow as pa

from connectors.rows import from_json
from filter import direct
from filter.batches import size
from filter.cases import Queue, head_of_queue
from filter.errors import BusyError
from filter.explain import explain
from filter.readiness import Readiness
from filter.records.roles import Roles
from filter.records.verdicts import Verdict, as_objects, verdict_table
from filter.scoring import Scored
from filter.state import State

_LABEL_BYTES = 16 << 10


class Labelling(NamedTuple):
    records: list[tuple[bytes | None, bytes]]
    stored: Future[None]


class Desk:
    def __init__(self, state: State, lock: threading.Lock, ready: Readiness) -> None:
        self._state, self._engine, self._settings = state, state.engine, state.settings
        self._lock, self._ready = lock, ready
        self._roles = {name: Roles(own, state.settings.mail) for name, own in state.roles.items()}
        self._answered: dict[str, list[Scored]] = {}
        self._labellings: list[Labelling] = []
        self._waiting = 0

    def score(self, stream: str | None, payloads: list[bytes]) -> list[Verdict]:
        """The verdicts, at once. The events are journaled a moment later."""
        rows = direct.parse(payloads, self._settings)
        stream = direct.stream_for(stream, rows, self._state.roles, self._settings)
        events = direct.given_events(rows, self._roles[stream])
        in_flight = self._engine.in_flight[stream]
        with self._lock:
            self._admit(size(events))
            self._answered.setdefault(stream, []).append(in_flight.score(events))
            answers = in_flight.answers()
        return as_objects(verdict_table(stream, events.ids, *answers))

    def label(self, payloads: list[bytes]) -> Future[None]:
        """It is done once the feedback topic has the labels."""
        labels = direct.given_labels(from_json(payloads, _LABEL_BYTES), self._settings)
        ids = labels.ids.to_strings().cast(pa.binary())
        labelling = Labelling(list(zip(ids.to_pylist(), payloads, strict=True)), Future())
        labelling.stored.set_running_or_notify_cancel()
        with self._lock:
            self._admit(len(payloads))
            self._labellings.append(labelling)
        return labelling.stored

    def alerts(self, stream: str | None, most: int) -> Queue:
        with self._lock:
            return head_of_queue(self._engine, stream, most)

    def explain(self, subject: str, stream: str | None) -> dict[str, Any]:
        with self._lock:
            return explain(self._state, subject, stream)

    def hand_over(self) -> tuple[dict[str, list[Scored]], list[Labelling]]:
        with self._lock:
            taken = self._answered, self._labellings
            self._answered, self._labellings, self._waiting = {}, [], 0
        return taken

    def _admit(self, count: int) -> None:
        if not self._ready:
            raise BusyError("the worker is catching up, stopping, or without Kafka")
        if self._waiting and self._waiting + count > self._settings.http.queue:
            raise BusyError("too many events wait for the journal")
        self._waiting += count
