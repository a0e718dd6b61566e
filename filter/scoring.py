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
from filter.features.vectoriser import Vectoriser
from filter.learning.model import PREDICTION, Model, Record, run_model
from filter.monitoring.novelty import Novelty
from filter.records.events import Content, Events
from filter.records.steps import TAUGHT, Act, scoring_steps
from filter.records.vectors import Vectors, view_rows
from filter.records.verdicts import Action, Reasons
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


class Scorer:
    def __init__(self, stream: str, settings: Settings, rules: Rules) -> None:
        self.novelty = Novelty(settings.model.bits)
        # Each is shown the model after each run, with that run's steps, vectors and predictions.
        self.watchers: list[Callable[[Model, Array, Vectors, Array], None]] = []
        self.gives_reasons = True
        # The keys of events that a report knows to be bad, and why any of those were allowed.
        self.suspects = np.zeros(0, np.int64)
        self.excuses: dict[int, list[tuple[str, float]]] = {}
        self._stream, self._decisions, self._rules = stream, settings.decisions, rules
        self._vectorise = Vectoriser(settings.model.bits)

    def score(
        self, profiles: Profiles, model: Model, deciding: Deciding, run: Run, events: Events
    ) -> Scored:
        content, context = _run_profiles(profiles, run, events)
        count = size(events)
        facts = concat([context.facts, *(batch.context.facts for batch in run.past)])
        predictions = concat([np.zeros(count, PREDICTION), *(b.predictions for b in run.past)])
        vectors = self._vectorise(content, facts)
        record = Record.of(vectors, predictions, run.taught, count if self.gives_reasons else 0)
        self._run_model(model, run.steps, vectors, record)

        ruled, rule_names = self._rules.apply(self._stream, events)
        cases = Cases(run.keys, run.new, context.moments, predictions[:count])
        verdicts = decide(deciding, self._decisions, cases, events.times, ruled)
        said = {row: [(f"rule: {name}", np.nan)] for row, name in rule_names.items()}

        def explained(rows: Array, signed: bool) -> Iterator[tuple[int, list[tuple[str, float]]]]:
            if self.gives_reasons and len(rows):
                own = take(events, rows), take(context.facts, rows)
                found = self._causes(
                    *own, take(record.contributions, view_rows(rows)), _REASONS, signed
                )
                yield from zip(rows.tolist(), found, strict=True)

        allowed = verdicts["intended"] == Action.ALLOW
        for row, causes in explained(np.flatnonzero(~allowed | (verdicts["audit"] > 0)), False):
            said[row] = said.get(row, []) + causes or [("nothing stands out", 0.0)]
        if len(self.suspects):
            missed = explained(np.flatnonzero(allowed & np.isin(run.keys, self.suspects)), True)
            self.excuses |= {int(run.keys[row]): causes for row, causes in missed}
        return Scored(events, context, cases.predictions, verdicts, Reasons.of(count, said))

    def follow(
        self, profiles: Profiles, model: Model, deciding: Deciding, run: Run, served: Scored
    ) -> Scored:
        """The same for events that have their verdicts: the model needs only the lessons."""
        _run_profiles(profiles, run, served.events)
        cases = Cases(run.keys, run.new, served.context.moments, served.predictions)
        follow(deciding, self._decisions, cases, served.verdicts)
        if len(places := np.flatnonzero(run.steps["act"] == Act.LEARN)):
            lessons = take(run.steps, places)
            examples, lessons["example"] = np.unique(lessons["example"], return_inverse=True)
            own = take(concat([served, *run.past]), examples)
            vectors = self._vectorise(own.events.content, own.context.facts)
            record = Record.of(vectors, own.predictions, take(run.taught, examples), 0)
            self._run_model(model, lessons, vectors, record)
            lessons["example"] = examples[lessons["example"]]
            run.steps[places], run.taught[examples] = lessons, record.taught
        return served

    def account(
        self, model: Model, scored: Scored, most: int
    ) -> tuple[float, list[tuple[str, float]]]:
        """One event's score by today's model, and what weighs most in it either way."""
        vectors = self._vectorise(scored.events.content, scored.context.facts)
        record = Record.of(vectors, np.zeros(1, PREDICTION), np.zeros(1, TAUGHT), 1)
        run_model(model, scoring_steps(np.zeros(1, bool)), vectors, record)
        (causes,) = self._causes(
            scored.events, scored.context.facts, record.contributions, most, True
        )
        return float(record.predictions["score"][0]), causes

    def _causes(
        self, events: Events, facts: Ragged, contributions: Ragged, most: int, signed: bool
    ) -> Iterator[list[tuple[str, float]]]:
        causes = attribute(self._vectorise, events.content, facts, contributions, most, signed)
        return phrases(events, facts, causes)

    def _run_model(self, model: Model, steps: Array, vectors: Vectors, record: Record) -> None:
        run_model(model, steps, vectors, record)
        self.novelty.watch(steps, vectors)
        for watcher in self.watchers:
            watcher(model, steps, vectors, record.predictions)


def _run_profiles(profiles: Profiles, run: Run, events: Events) -> tuple[Content, Context]:
    content = concat([events.content, *(batch.events.content for batch in run.past)])
    moments = concat([np.zeros(0), *(batch.context.moments for batch in run.past)])
    return content, run_profiles(profiles, run.steps, content, moments)
