"""One stream of events, with its own profiles, model and ledger."""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from filter.batches import Array, concat, distinct, size, take, where
from filter.decisions.actions import Deciding
from filter.decisions.queue import AlertQueue
from filter.decisions.rules import Rules
from filter.features.clock import stream_time
from filter.features.profiles import Profiles
from filter.features.vectoriser import Draft
from filter.feedback.delays import Due
from filter.feedback.index import NOWHERE
from filter.feedback.ledger import Ledger, Receipts, Ruling
from filter.feedback.maturing import Age, Maturing
from filter.feedback.reporters import Reporters
from filter.feedback.silence import listen
from filter.hashing import hash_rows
from filter.learning.change import current_haste
from filter.learning.model import Model
from filter.monitoring.monitors import Monitors
from filter.records.events import Events
from filter.records.labels import ESTABLISHED, Labels
from filter.records.steps import TAUGHT, lesson_steps, merged, scoring_steps
from filter.records.verdicts import Reasons
from filter.scoring import Run, Scored, Scorer
from filter.settings import Settings


class Learned(NamedTuple):
    """A stream's state, apart from its ledger."""

    profiles: Profiles
    model: Model
    deciding: Deciding
    maturing: Maturing
    reporters: Reporters
    monitors: Monitors
    queue: AlertQueue
    names: dict[int, str]  # of the fields that the profiles and monitors may speak of

    def large_tables(self) -> list[Array]:
        return [self.profiles.entities, self.profiles.pairs, self.model.learners.weights]


class Answers(NamedTuple):
    """One for each event. For a repeat, the first one."""

    verdicts: Array
    reasons: Reasons


class Stream:
    def __init__(self, name: str, settings: Settings, ledger: Ledger[Scored], rules: Rules) -> None:
        self.name, self.ledger = name, ledger
        self.state = Learned(
            Profiles.empty(settings.profiles),
            Model.untrained(settings),
            Deciding.empty(),
            Maturing(),
            Reporters(),
            Monitors(),
            AlertQueue(),
            {},
        )
        self.scorer = Scorer(name, settings, rules)
        # A replay knows how late its labels are. No younger event matures or expires.
        self.least_age = Age()
        self._decisions = settings.decisions
        self._labels, self._retention = settings.labels, settings.retention(name)

    @property
    def events(self) -> int:
        return self.ledger.index.count

    @property
    def labels(self) -> int:
        """How many explicit labels were learned."""
        return int(self.state.model.learned.sum() - self.state.model.assumed[0])

    def tune(self, settings: Settings) -> None:
        self.state.model.tune(settings)
        self.ledger.index.set_horizon(settings.ledger.max_events)
        self._labels, self._retention = settings.labels, settings.retention(self.name)

    def report(self) -> dict[str, Any]:
        """How the stream is doing, for the status and the metrics."""
        model, monitors = self.state.model, self.state.monitors
        return {
            "events": self.events,
            "labels": self.labels,
            "warming_up": not model.is_warm(),
            "open_alerts": self.state.queue.count_open(self.ledger.index.oldest),
            "ledger": self._ledger_figures(),
            "feedback": self.state.maturing.figures(self.events, self._labels)
            | {"assumed": int(model.assumed[0]), "refused_reports": self.state.reporters.refused},
            "quality": monitors.rolling(),
            "audits": monitors.audits.figures(),
            "ranker": model.ranker.figures(),
            "drift": {
                "shifts": monitors.drift.shifts(self.state.names),
                "unseen_words": self.scorer.novelty and self.scorer.novelty.share(),
                "alarm_counts": dict(monitors.alarm_counts),
                "alarms": msgspec.to_builtins(monitors.alarms),
                "haste": current_haste(model.detector[0]),
            },
        }

    def _ledger_figures(self) -> dict[str, Any]:
        """`horizon` is the age of the oldest event that a label can find."""
        oldest, horizon = self.ledger.index.oldest, None
        if oldest < self.events:
            first_few = np.arange(oldest, min(oldest + 9, self.events))
            moments = self.ledger.receipts.take(first_few).moments
            horizon = max(stream_time(self.state.profiles.clock[0]) - np.median(moments).item(), 0)
        return {
            "events": self.events - oldest,
            "bytes": self.ledger.disk_bytes(),
            "horizon": horizon,
            "full": self.events - oldest >= self.ledger.index.horizon,
        }

    def find(self, key: int) -> tuple[Scored, np.void | None] | None:
        """The event with this id's hash, and the label that counts for it, if the ledger has it."""
        rows = self.ledger.index.find(np.array([key]))
        if rows[0] == NOWHERE:
            return None
        rulings = self.ledger.index.labels(rows)
        labels = self.ledger.labels_of(rulings[rulings != NOWHERE])
        return self.ledger.bodies.take(rows), labels[0] if len(labels) else None

    def advance(
        self,
        keys: Array,
        events: Events,
        served: Scored | None,
        due: Due,
        draft: Draft | None = None,
    ) -> tuple[Answers, Labels]:
        """Take in events and learn the labels due among them. Also returns the unmatched labels.

        The events are scored on the way, unless `served` says how they were scored before.
        """
        answers, unmatched, start, maturing = [], Labels.none(), 0, self.state.maturing
        while True:
            stop = min(start + maturing.tick - self.events, len(keys))
            # A label at the very end waits for a tick there, as it would for the next batch.
            last = stop == len(keys) and stop - start < maturing.tick - self.events
            own = (due.positions >= start) & (due.positions < stop + last)
            labels, positions = where(due, own)
            part = Due(labels, positions - start)
            part = concat([Due.after(0, unmatched), part]) if size(unmatched) else part
            rows = slice(start, stop)
            found, unmatched = self._advance(
                keys[rows],
                take(events, rows),
                served and take(served, rows),
                part,
                draft and draft.part(rows),
            )
            answers.append(found)
            if self.events == maturing.tick or not len(keys):  # Both are alike on every worker.
                self.state.monitors.end_span_if_full()
            if self.events == maturing.tick:
                now = stream_time(self.state.profiles.clock[0])
                maturing.plan(self.ledger, now, self._labels, self._retention, self.least_age)
            if last:
                return concat(answers), unmatched
            start = stop

    def _advance(
        self,
        keys: Array,
        events: Events,
        served: Scored | None,
        due: Due,
        draft: Draft | None = None,
    ) -> tuple[Answers, Labels]:
        """The same, between two ticks."""
        first, events = self.events, self.with_all_names(events)
        rows, new = self.ledger.index.admit(keys)
        fresh = np.flatnonzero(new)
        ruling, positions, unmatched = self._join(due, first, fresh)

        run, examples = self._plan(keys, new, first, ruling, positions)
        state = self.state
        parts = (state.profiles, state.model, state.deciding, run._replace(draft=draft))
        scored = self.scorer.follow(*parts, served) if served else self.scorer.score(*parts, events)
        self._watch(first, run.steps, events.names, [scored, *run.past])
        self._keep_names(events.names)
        receipts, filed, queue = receipts_of(keys, scored), where(scored, new), state.queue
        self.ledger.add(filed, where(receipts, new), ruling, take(run.taught, examples))
        queue.add(first, filed.events, filed.verdicts, self._decisions, self.ledger.index.oldest)
        queue.close(ruling.rows[ruling.labels["rank"] == ESTABLISHED])
        if new.all():
            return Answers(scored.verdicts, scored.reasons), unmatched
        stored = self.ledger.receipts.take(np.unique(rows[~new]))
        return first_answers(receipts, new, stored), unmatched

    def _plan(
        self, keys: Array, new: Array, first: int, ruling: Ruling, positions: Array
    ) -> tuple[Run, Array]:
        """Also returns each label's example: an event of the batch, or an earlier one."""
        examples, is_earlier = np.empty(len(positions), np.int64), ruling.rows < first
        earlier, places = distinct(ruling.rows[is_earlier])
        examples[is_earlier] = len(keys) + places
        examples[~is_earlier] = np.flatnonzero(new)[ruling.rows[~is_earlier] - first]
        past = [self.ledger.bodies.take(earlier)] if len(earlier) else []
        taught = np.zeros(len(keys) + len(earlier), TAUGHT)
        known = np.flatnonzero(ruling.taught["learned"])
        taught[examples[known]] = ruling.taught[known]
        lessons = lesson_steps(examples, ruling.labels, ruling.replaces, ruling.was_assumed)
        self.make_room(len(lessons))
        steps = merged(
            scoring_steps(new), where(lessons, ruling.teaches), positions[ruling.teaches]
        )
        return Run(steps, keys, new, past, taught), examples

    def make_room(self, labels: int) -> Model:
        if (model := self.state.model.with_room(labels)) is not self.state.model:
            self.state = self.state._replace(model=model)
        return model

    def with_all_names(self, events: Events) -> Events:
        """A field that every event of a batch lacks can still be among their reasons."""
        return events._replace(names=self.state.names | events.names)

    def _keep_names(self, names: dict[int, str]) -> None:
        profiles, kept = self.state.profiles, self.state.names
        if names.keys() != kept.keys():
            used = {
                *profiles.norms["field"].tolist(),
                *self.state.monitors.drift.fields["field"].tolist(),
            }
            kept.clear()
            kept.update({field: name for field, name in names.items() if field in used})

    def _join(self, due: Due, first: int, fresh: Array) -> tuple[Ruling, Array, Labels]:
        """The labels that count, given and assumed, with their positions; and the unmatched."""
        numbers = range(first, first + len(fresh))
        assumed, before = self.state.maturing.due(self.ledger, numbers, self._labels.sample)
        labels = concat([due.labels.items, assumed])
        positions = np.concatenate([due.positions, fresh[before - first]])
        counts = first + np.searchsorted(fresh, positions)
        rows = self.ledger.index.find(labels["key"], counts)
        # A label that is early waits until its event has been scored.
        early = rows >= counts
        positions[early], counts[early] = fresh[rows[early] - first] + 1, rows[early] + 1
        order = np.flatnonzero(rows != NOWHERE)
        order = order[np.argsort(positions[order], kind="stable")]
        ruling, counting = self.ledger.rule(
            rows[order], take(labels, order), counts[order], self.state.reporters, self._labels
        )
        unmatched = take(due.labels, np.flatnonzero(rows[: size(due)] == NOWHERE))
        return ruling, positions[order[counting]], unmatched

    def _watch(
        self, first: int, steps: Array, names: dict[int, str], examples: list[Scored]
    ) -> None:
        verdicts = concat([batch.verdicts for batch in examples])
        moments = concat([batch.context.moments for batch in examples])
        amounts = concat([batch.events.amounts() for batch in examples])
        maturing = self.state.maturing
        listen(maturing.heard, maturing.seen(), first, steps, verdicts, moments)
        events, predictions = examples[0].events._replace(names=names), examples[0].predictions
        self.state.monitors.watch(first, steps, events, predictions, verdicts, amounts)


def receipts_of(keys: Array, scored: Scored) -> Receipts:
    contents = hash_rows(scored.events.cells) ^ hash_rows(scored.events.text) >> 1
    return Receipts(keys, contents, scored.context.moments, scored.verdicts, scored.reasons)


def first_answers(receipts: Receipts, new: Array, earlier: Receipts) -> Answers:
    """A repeat gets the verdict that it got before. Other content under its id doesn't."""
    known, (keys, firsts) = np.flatnonzero(~new), np.unique(earlier.keys, return_index=True)
    places = firsts[np.searchsorted(keys, receipts.keys[known])]
    same = earlier.contents[places] == receipts.contents[known]
    chosen = np.arange(len(new))
    chosen[known[same]] = len(new) + places[same]
    receipts = take(concat([receipts, earlier]), chosen)
    return Answers(receipts.verdicts, receipts.reasons)
