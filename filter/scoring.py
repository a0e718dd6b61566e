"""One run of steps through a stream's profiles, model and decisions."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from filter.batches import Array, Ragged, concat, size, take
from filter.decisions.actions import Cases, Deciding, decide, follow
from filter.decisions.rules import Rules
from filter.features.attribution import attribute
from filter.features.phrases import phrases
from filter.features.profiles import Context, Profiles, run_profiles
from filter.features.text import Workspace
from filter.features.vectoriser import Draft, Vectoriser
from filter.learning.model import PREDICTION, Model, Notes, run_model
from filter.monitoring.novelty import Novelty
from filter.records.events import Content, Events
from filter.records.steps import TAUGHT, Act, scoring_steps
from filter.records.vectors import VIEWS, Vectors
from filter.records.verdicts import Action, Reasons
from filter.settings import Settings

REASONS = 4

Said = list[tuple[str, float]]
NOTHING = [("nothing stands out", 0.0)]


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


class Scorer:
    def __init__(self, stream: str, settings: Settings, rules: Rules) -> None:
        self.novelty: Novelty | None = None
        # Each is shown the model after each run, with that run's steps, vectors and predictions.
        self.watchers: list[Callable[[Model, Array, Vectors, Array], None]] = []
        self.gives_reasons = True
        # The keys of events that a report knows to be bad, and why any of those were allowed.
        self.suspects = np.zeros(0, np.int64)
        self.excuses: dict[int, Said] = {}
        self._stream, self._decisions, self.rules = stream, settings.decisions, rules
        self._vectoriser, self._terms = Vectoriser(settings.model.bits), np.zeros(0, np.float32)

    def score(
        self, profiles: Profiles, model: Model, deciding: Deciding, run: Run, events: Events
    ) -> Scored:
        count = size(events)
        content, context = _run_profiles(profiles, run, events)
        predictions = concat([np.zeros(count, PREDICTION), *(b.predictions for b in run.past)])
        seen = Pass(
            events, context.facts, *self._run_model(model, run, content, context, predictions)
        )
        ruled, said = self.apply_rules(events)
        cases = Cases(run.keys, run.new, context.moments, predictions[:count].copy())
        verdicts = decide(deciding, self._decisions, cases, events.times, ruled)
        if self.gives_reasons:
            allowed = verdicts["intended"] == Action.ALLOW
            alerts = np.flatnonzero(~allowed | (verdicts["audit"] > 0))
            for row, causes in causes_of(
                seen, self._vectoriser.work, alerts, REASONS, signed=False
            ):
                said[row] = said.get(row, []) + causes or NOTHING
            if len(self.suspects):
                missed = np.flatnonzero(allowed & np.isin(run.keys, self.suspects))
                for row, causes in causes_of(
                    seen, self._vectoriser.work, missed, REASONS, signed=True
                ):
                    self.excuses[int(run.keys[row])] = causes
        return Scored(events, context, cases.predictions, verdicts, Reasons.of(count, said))

    def follow(
        self, profiles: Profiles, model: Model, deciding: Deciding, run: Run, served: Scored
    ) -> Scored:
        """The same for events that have their verdicts: the model needs only the lessons."""
        content, _ = _run_profiles(profiles, run, served.events)
        cases = Cases(run.keys, run.new, served.context.moments, served.predictions)
        follow(deciding, self._decisions, cases, served.verdicts)
        if len(places := np.flatnonzero(run.steps["act"] == Act.LEARN)):
            lessons = run._replace(steps=take(run.steps, places))
            predictions = concat([served.predictions, *(batch.predictions for batch in run.past)])
            self._run_model(model, lessons, content, served.context, predictions)
            run.steps[places] = lessons.steps
        return served

    def account(self, model: Model, scored: Scored, most: int) -> tuple[float, Said]:
        """One event's score by today's model, and what weighs most in it either way."""
        old, (events, context, *_) = np.zeros(1, bool), scored
        run, prediction = (
            Run(scoring_steps(old), old, old, [], np.zeros(1, TAUGHT)),
            np.zeros(1, PREDICTION),
        )
        seen = Pass(
            events, context.facts, *self._run_model(model, run, events.content, context, prediction)
        )
        ((_, causes),) = causes_of(
            seen, self._vectoriser.work, np.zeros(1, np.int64), most, signed=True
        )
        return float(prediction["score"][0]), causes

    def apply_rules(self, events: Events) -> tuple[Array, dict[int, Said]]:
        ruled, names = self.rules.apply(self._stream, events)
        return ruled, {row: [(f"rule: {name}", np.nan)] for row, name in names.items()}

    def _run_model(
        self, model: Model, run: Run, content: Content, context: Context, predictions: Array
    ) -> tuple[Vectors, Array, Notes]:
        facts = concat([context.facts, *(batch.context.facts for batch in run.past)])
        examples = run.steps["example"]
        vectors, store, parts = self._vectoriser.for_steps(content, facts, examples, run.draft)
        if len(self._terms) < len(vectors.features):
            self._terms = np.empty(len(vectors.features), np.float32)
        notes = Notes(
            predictions, run.taught, self._terms, np.empty((len(predictions), VIEWS), np.float32)
        )
        for part in parts:
            run_model(model, run.steps[part], vectors, notes)
        if self.novelty:
            self.novelty.watch(run.steps, vectors)
        for watcher in self.watchers:
            watcher(model, run.steps, vectors, predictions)
        return vectors, store.origins, notes


def causes_of(
    seen: Pass, work: Workspace, rows: Array, most: int, signed: bool
) -> Iterator[tuple[int, Said]]:
    if not len(rows):
        return iter(())
    events, facts, vectors, origins, notes = seen
    weighed = vectors, origins, notes.terms, notes.factors
    causes = attribute(work, events.content, facts, *weighed, rows, most, signed)
    return zip(rows.tolist(), phrases(events, facts, rows, causes), strict=True)


def _run_profiles(profiles: Profiles, run: Run, events: Events) -> tuple[Content, Context]:
    content = concat([events.content, *(batch.events.content for batch in run.past)])
    moments = concat([np.zeros(0), *(batch.context.moments for batch in run.past)])
    return content, run_profiles(profiles, run.steps, content, moments)
