"""One stream of events, with its own profiles, model and ledger."""

import sqlite3
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from filter.batches import Array, Ragged, concat, size, take
from filter.decisions.thresholds import decide
from filter.features.profiles import Context, Profiles, restoring, run_profiles
from filter.features.vectoriser import Vectoriser
from filter.feedback.delays import Due
from filter.feedback.index import NOWHERE
from filter.feedback.ledger import Ledger, Receipts
from filter.hashing import hash_rows
from filter.learning.change import current_haste
from filter.learning.model import PREDICTION, Model, run_model
from filter.monitoring.monitors import Monitors
from filter.monitoring.novelty import Novelty
from filter.records.events import Content, Events
from filter.records.labels import Labels
from filter.records.steps import STEP, Act
from filter.records.vectors import Vectors
from filter.settings import Settings


class Scored(NamedTuple):
    """Events with all that was known and said of them when they were scored."""

    events: Events
    context: Context
    predictions: Array
    verdicts: Array


class Learned(NamedTuple):
    """A stream's state, apart from its ledger."""

    profiles: Profiles
    model: Model
    monitors: Monitors


class Outcome(NamedTuple):
    verdicts: Array  # one for each event; for a repeat, the first one
    unmatched: Labels


class Stream:
    def __init__(self, name: str, settings: Settings, database: sqlite3.Connection) -> None:
        self.name = name
        self.state = Learned(
            Profiles.empty(settings.profiles), Model.untrained(settings), Monitors()
        )
        self.ledger = Ledger(database, name, Scored, settings.ledger.max_events)
        # Is shown the model after each run, with that run's steps, vectors and predictions.
        self.watcher: Callable[[Model, Array, Vectors, Array], None] | None = None
        self._novelty = Novelty(settings.model.bits)
        self._decisions = settings.decisions
        self._vectorise = Vectoriser(settings.model.bits)

    @property
    def events(self) -> int:
        return self.ledger.index.count

    @property
    def labels(self) -> int:
        return int(self.state.model.learned.sum())

    def unseen(self, keys: Array) -> Array:
        """Which of these ids would be new, taken in order."""
        unseen = np.zeros(len(keys), bool)
        unseen[np.unique(keys, return_index=True)[1]] = True
        unseen &= self.ledger.index.find(keys) == NOWHERE
        return unseen

    def report(self) -> dict[str, Any]:
        """How the stream is doing, for the status and the metrics."""
        _, model, monitors = self.state
        return {
            "events": self.events,
            "labels": self.labels,
            "joinable": self.events - self.ledger.index.oldest,
            "quality": monitors.rolling(),
            "ranker": model.ranker.figures(),
            "drift": {
                "shifts": monitors.drift.shifts(),
                "unseen_words": self._novelty.share(),
                "alarm_counts": dict(monitors.alarm_counts),
                "alarms": msgspec.to_builtins(monitors.alarms),
                "haste": current_haste(model.detector[0]),
            },
        }

    def preview(self, events: Events) -> Scored:
        """Score events, each seeing those before it, and change nothing that is learned."""
        steps = _scoring_steps(self.unseen(hash_rows(events.ids)))
        with restoring(self.state.profiles, events.content):
            return self._score(steps, events, [])

    def advance(self, keys: Array, events: Events, served: Scored | None, due: Due) -> Outcome:
        """Take in events and learn the labels due among them.

        The events are scored on the way, unless `served` says how they were scored before.
        """
        first = self.events
        rows, new = self.ledger.index.admit(keys)
        fresh = np.flatnonzero(new)
        lessons, positions, labelled, unmatched = self._join(due, first, fresh)

        # A lesson's example is an event of this batch, or an earlier one placed after those.
        is_earlier = labelled < first
        earlier_rows, places = np.unique(labelled[is_earlier], return_inverse=True)
        lessons["example"][is_earlier] = len(keys) + places
        lessons["example"][~is_earlier] = fresh[labelled[~is_earlier] - first]
        past = [self.ledger.bodies.take(earlier_rows)] if len(earlier_rows) else []
        steps = _merged(_scoring_steps(new), lessons, positions)
        self.state = self.state._replace(model=self.state.model.with_room(len(lessons)))
        scored = self._follow(steps, served, past) if served else self._score(steps, events, past)
        verdicts = concat([batch.verdicts for batch in (scored, *past)])
        self.state.monitors.watch(first, steps, events, scored.predictions, verdicts)

        receipts = Receipts(keys, _content_hashes(events), scored.verdicts)
        kept = slice(None) if new.all() else fresh
        self.ledger.bodies.append(take(scored, kept))
        self.ledger.receipts.append(take(receipts, kept))
        return Outcome(self._first_verdicts(receipts, rows, new), unmatched)

    def _join(self, due: Due, first: int, fresh: Array) -> tuple[Array, Array, Array, Labels]:
        """The labels that teach something, as steps with positions and rows; and the unmatched."""
        counts = first + np.searchsorted(fresh, due.positions)
        rows = self.ledger.index.find(due.labels.items["key"], counts)
        # A label that is early waits until its event has been scored.
        positions, early = due.positions.copy(), rows >= counts
        positions[early] = fresh[rows[early] - first] + 1
        order = np.flatnonzero(rows != NOWHERE)
        order = order[np.argsort(positions[order], kind="stable")]
        labels = take(due.labels.items, order)
        teaches, replaces = self.ledger.rule(rows[order], labels)
        lessons = np.zeros(len(order), STEP)
        lessons["act"], lessons["replaces"] = Act.LEARN, replaces
        lessons["label"], lessons["loss"] = labels["value"], labels["loss"]
        unmatched = take(due.labels, np.flatnonzero(rows == NOWHERE))
        order = order[teaches]
        return take(lessons, np.flatnonzero(teaches)), positions[order], rows[order], unmatched

    def _score(self, steps: Array, events: Events, past: list[Scored]) -> Scored:
        """Run all the steps through the profiles, and then through the model."""
        content, context = self._run_profiles(steps, events, past)
        count = size(events)
        facts = concat([context.facts, *(batch.context.facts for batch in past)])
        predictions = concat([np.zeros(count, PREDICTION), *(batch.predictions for batch in past)])
        self._run_model(steps, content, facts, predictions)
        verdicts = decide(self._decisions, events.times, predictions[:count])
        return Scored(events, context, predictions[:count], verdicts)

    def _follow(self, steps: Array, served: Scored, past: list[Scored]) -> Scored:
        """The same for events that have their scores: the model needs only the lessons."""
        self._run_profiles(steps, served.events, past)
        if len(places := np.flatnonzero(steps["act"] == Act.LEARN)):
            lessons = take(steps, places)
            taught = take(concat([served, *past]), lessons["example"])
            lessons["example"] = np.arange(len(lessons))
            self._run_model(
                lessons, taught.events.content, taught.context.facts, taught.predictions
            )
            steps["alarm"][places] = lessons["alarm"]
        return served

    def _run_profiles(
        self, steps: Array, events: Events, past: list[Scored]
    ) -> tuple[Content, Context]:
        content = concat([events.content, *(batch.events.content for batch in past)])
        moments = concat([np.zeros(0), *(batch.context.moments for batch in past)])
        return content, run_profiles(self.state.profiles, steps, content, moments)

    def _run_model(self, steps: Array, content: Content, facts: Ragged, predictions: Array) -> None:
        vectors = self._vectorise(content, facts)
        run_model(self.state.model, steps, vectors, predictions)
        self._novelty.watch(steps, vectors)
        if self.watcher:
            self.watcher(self.state.model, steps, vectors, predictions)

    def _first_verdicts(self, receipts: Receipts, rows: Array, new: Array) -> Array:
        """A repeat gets the verdict that it got before. Other content under its id doesn't."""
        known = np.flatnonzero(~new)
        if not len(known):
            return receipts.verdicts
        distinct, places = np.unique(rows[known], return_inverse=True)
        stored = take(self.ledger.receipts.take(distinct), places)
        same = stored.contents == receipts.contents[known]
        verdicts = receipts.verdicts.copy()
        verdicts[known[same]] = stored.verdicts[same]
        return verdicts


def _scoring_steps(new: Array) -> Array:
    steps = np.zeros(len(new), STEP)
    steps["example"], steps["act"] = np.arange(len(new)), np.where(new, Act.SCORE, Act.RESCORE)
    return steps


def _merged(scoring: Array, lessons: Array, positions: Array) -> Array:
    """Each lesson after as many scoring steps as its position says."""
    turns = np.concatenate([2 * np.arange(len(scoring)) + 1, 2 * positions])
    return take(concat([scoring, lessons]), np.argsort(turns, kind="stable"))


def _content_hashes(events: Events) -> Array:
    return np.asarray(hash_rows(events.cells) ^ hash_rows(events.text) >> 1)
