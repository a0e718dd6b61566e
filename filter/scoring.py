"""One run of steps through a stream's profiles, model and decisions."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from filter.batches import Array, Ragged, concat, size, take
from filter.decisions.actions import NO_RULE, Cases, Deciding, decide, follow
from filter.decisions.rules import Rules
from filter.features.attribution import attribute
from filter.features.phrases import phrases
from filter.features.profiles import Context, Profiles, run_profiles
from filter.features.text import Workspace
from filter.features.vectoriser import Draft, Vectoriser
from filter.learning.model import PREDICTION, Model, Notes, run_model
from filter.monitoring.novelty import Novelty
from filter.records.events import Content, Events
from filter.records.steps import BY_THE_MODEL, STEP, TAUGHT, Act, scoring_steps
from filter.records.vectors import VIEWS, Vectors
from filter.records.verdicts import Action, Reasons, Said
from filter.settings import Settings

_REASONS = 4


class Scored(NamedTuple):
    """Events with all that was known and said of them when they were scored."""

    events: Events
    context: Context
    predictions: Array
    verdicts: Array
    reasons: Reasons


class Run(NamedTuple):
    """Steps whose examples are a batch's events, and after those, the events of `past`."""

    steps: Array
    keys: Array
    new: Array
    past: list[Scored]
    taught: Array  # by example; the model updates it
    draft: Draft | None = None


class Pass(NamedTuple):
    """What the model saw and noted of a batch's events. It is good until the next one."""

    events: Events
    facts: Ragged
    vectors: Vectors
    origins: Array
    notes: Notes


class Noted(NamedTuple):
    """What the model wrote down of one lesson."""

    step: bytes
    taught: bytes


class Scorer:
    def __init__(self, stream: str, settings: Settings, rules: Rules) -> None:
        self.novelty: Novelty | None = None
        # Each is shown the model after each run, with that run's steps, vectors and predictions.
        self.watchers: list[Callable[[Model, Array, Vectors, Array], None]] = []
        self.gives_reasons = True
        # The keys of events that a report knows to be bad, and why any of those were allowed.
        self.suspects = np.zeros(0, np.int64)
        self.excuses: dict[int, list[tuple[str, float]]] = {}
        # While a batch is followed: its first lessons, if the model has had them already.
        self.learned_ahead: list[Noted] = []
        self._stream, self._decisions, self.rules = stream, settings.decisions, rules
        self._vectoriser, self._terms = Vectoriser(settings.model.bits), np.zeros(0, np.float32)

    def score(
        self, profiles: Profiles, model: Model, deciding: Deciding, run: Run, events: Events
    ) -> Scored:
        count = size(events)
        content, context = _run_profiles(profiles, run, events)
        predictions = concat([np.zeros(count, PREDICTION), *(b.predictions for b in run.past)])
        seen = self._run_model(model, run, events, content, context, predictions)
        ruled, said = self.apply_rules(events)
        cases = Cases(run.keys, run.new, context.moments, predictions[:count].copy())
        verdicts = decide(deciding, self._decisions, cases, events.times, ruled)
        if self.gives_reasons:
            allowed, work = verdicts["intended"] == Action.ALLOW, self._vectoriser.work
            said += reasons_for(
                seen, work, np.flatnonzero(~allowed | (verdicts["audit"] > 0)), ruled
            )
            if len(self.suspects):
                self._excuse(
                    seen, run.keys, np.flatnonzero(allowed & np.isin(run.keys, self.suspects))
                )
        return Scored(events, context, cases.predictions, verdicts, Reasons.of(count, said))

    def follow(
        self, profiles: Profiles, model: Model, deciding: Deciding, run: Run, served: Scored
    ) -> Scored:
        """The same for events that have their verdicts: the model needs only the lessons."""
        content, _ = _run_profiles(profiles, run, served.events)
        cases = Cases(run.keys, run.new, served.context.moments, served.predictions)
        follow(deciding, self._decisions, cases, served.verdicts)
        if len(places := self._lessons_left(run)):
            lessons = run._replace(steps=take(run.steps, places))
            predictions = concat([served.predictions, *(batch.predictions for batch in run.past)])
            self._run_model(model, lessons, served.events, content, served.context, predictions)
            run.steps[places] = lessons.steps
        return served

    def account(
        self, model: Model, scored: Scored, most: int
    ) -> tuple[float, list[tuple[str, float]]]:
        """One event's score by today's model, and what weighs most in it either way."""
        old, (events, context, *_) = np.zeros(1, bool), scored
        run = Run(scoring_steps(old), old, old, [], np.zeros(1, TAUGHT))
        prediction = np.zeros(1, PREDICTION)
        seen = self._run_model(model, run, events, events.content, context, prediction)
        causes = _causes(seen, self._vectoriser.work, np.zeros(1, np.int64), most, signed=True)
        return float(prediction["score"][0]), causes.pairs()

    def apply_rules(self, events: Events) -> tuple[Array, list[Said]]:
        ruled, names = self.rules.apply(self._stream, events)
        texts = [f"rule: {name}".encode() for name in names.values()]
        return ruled, [Said(np.fromiter(names, np.int64), texts, np.full(len(names), np.nan))]

    def _lessons_left(self, run: Run) -> Array:
        """Their places among the steps. The others get what the model noted when it had them."""
        places, count = np.flatnonzero(run.steps["act"] == Act.LEARN), len(self.learned_ahead)
        if count:
            steps, taught = map(b"".join, zip(*self.learned_ahead, strict=True))
            for field in BY_THE_MODEL:
                run.steps[field][places[:count]] = np.frombuffer(steps, STEP)[field]
            run.taught[run.steps["example"][places[:count]]] = np.frombuffer(taught, TAUGHT)
            self.learned_ahead.clear()
        return places[count:]

    def _excuse(self, seen: Pass, keys: Array, missed: Array) -> None:
        causes = _causes(seen, self._vectoriser.work, missed, _REASONS, signed=True)
        found = defaultdict(list)
        for key, pair in zip(keys[causes.rows].tolist(), causes.pairs(), strict=True):
            found[key].append(pair)
        self.excuses |= found

    def _run_model(
        self,
        model: Model,
        run: Run,
        events: Events,
        content: Content,
        context: Context,
        predictions: Array,
    ) -> Pass:
        """`content` and `predictions` are those of the events and then of the run's past."""
        facts = concat([context.facts, *(batch.context.facts for batch in run.past)])
        examples = run.steps["example"]
        vectors, store, parts = self._vectoriser.for_steps(content, facts, examples, run.draft)
        if len(self._terms) < len(vectors.features):
            self._terms = np.empty(len(vectors.features), np.float32)
        factors = np.empty((len(predictions), VIEWS), np.float32)
        notes = Notes(predictions, run.taught, self._terms, factors)
        for part in parts:
            run_model(model, run.steps[part], vectors, notes)
        if self.novelty:
            self.novelty.watch(run.steps, vectors)
        for watcher in self.watchers:
            watcher(model, run.steps, vectors, predictions)
        return Pass(events, context.facts, vectors, store.origins, notes)


def reasons_for(seen: Pass, work: Workspace, rows: Array, ruled: Array) -> list[Said]:
    """What raised these events' scores. Each gets some reason, unless a rule gave it one."""
    if not len(rows):
        return []
    causes = _causes(seen, work, rows, _REASONS, signed=False)
    if not (silent := set(rows.tolist()).difference(causes.rows.tolist())):
        return [causes]
    rows = np.array([row for row in sorted(silent) if ruled[row] == NO_RULE], np.int64)
    return [causes, Said(rows, [b"nothing stands out"] * len(rows), np.zeros(len(rows)))]


def _causes(seen: Pass, work: Workspace, rows: Array, most: int, signed: bool) -> Said:
    events, facts, vectors, origins, notes = seen
    weighed = vectors, origins, notes.terms, notes.factors
    causes = attribute(work, events.content, facts, *weighed, rows, most, signed)
    return phrases(events, facts, causes)


def _run_profiles(profiles: Profiles, run: Run, events: Events) -> tuple[Content, Context]:
    content = concat([events.content, *(batch.events.content for batch in run.past)])
    moments = concat([np.zeros(0), *(batch.context.moments for batch in run.past)])
    return content, run_profiles(profiles, run.steps, content, moments)
