"""Events that have been scored here, and have yet to come back through the journal.

What is saved changes only from the journal. But a burst on one card must show at once, so these
events lie over the profiles and the review budget until the journal has its turn.
"""

import copy
from typing import NamedTuple

import numpy as np

from filter.batches import Array, concat, take
from filter.decisions.actions import Deciding
from filter.features.overlay import Overlay
from filter.features.profiles import Profiles
from filter.feedback.index import NOWHERE
from filter.feedback.ledger import Receipts
from filter.hashing import hash_rows
from filter.records.events import Events
from filter.records.steps import TAUGHT, scoring_steps
from filter.scoring import Run, Scored
from filter.stream import Answers, Stream, first_answers, receipts_of


class _Flight(NamedTuple):
    scored: Scored
    keys: Array
    new: Array


class InFlight:
    def __init__(self, stream: Stream) -> None:
        self._stream, self._overlay = stream, Overlay()
        self._flights: list[_Flight] = []
        self._keys: set[int] = set()
        self._deciding: Deciding | None = None  # None while the overlay is lifted

    def score(self, events: Events) -> Scored:
        """Each event sees those before it. They stay in flight until `land`."""
        stream, keys = self._stream, hash_rows(events.ids)
        new = np.zeros(len(keys), bool)
        new[np.unique(keys, return_index=True)[1]] = True
        new &= stream.ledger.index.find(keys) == NOWHERE
        if self._keys and not self._keys.isdisjoint(listed := keys.tolist()):
            new &= [key not in self._keys for key in listed]
        profiles, deciding = self._lay()
        self._overlay.cover(profiles, events.content)
        run, events = _run(keys, new), stream.with_all_names(events)
        scored = stream.scorer.score(profiles, stream.state.model, deciding, run, events)
        self._flights.append(_Flight(scored, keys, new))
        self._keys.update(keys.tolist())
        return scored

    def answers(self) -> Answers:
        """For the events that were scored last. A repeat gets the verdict that it got before."""
        scored, keys, new = self._flights[-1]
        if new.all():
            return Answers(scored.verdicts, scored.reasons)
        ledger, repeats = self._stream.ledger, keys[~new]
        rows = np.unique(ledger.index.find(repeats))
        earlier: list[Receipts] = [
            take(receipts_of(flight.keys, flight.scored), own)
            for flight in self._flights
            if len(own := np.flatnonzero(flight.new & np.isin(flight.keys, repeats)))
        ]
        if rows[-1] != NOWHERE:
            earlier.insert(0, ledger.receipts.take(rows[rows != NOWHERE]))
        return first_answers(receipts_of(keys, scored), new, concat(earlier))

    def land(self, landed: list[Scored]) -> None:
        """The ledger has these now, or never will."""
        self.lift()
        gone = set(map(id, landed))
        self._flights = [flight for flight in self._flights if id(flight.scored) not in gone]
        self._keys = {key for flight in self._flights for key in flight.keys.tolist()}

    def lift(self) -> None:
        """Call before the stream's own state is changed or saved."""
        self._overlay.lift()
        self._deciding = None

    def _lay(self) -> tuple[Profiles, Deciding]:
        stream = self._stream
        if self._deciding is None:
            self._deciding = copy.deepcopy(stream.state.deciding)
            if self._flights:
                scored, keys, new = concat(self._flights)
                run = _run(keys, new & (stream.ledger.index.find(keys) == NOWHERE))
                self._overlay.cover(stream.state.profiles, scored.events.content)
                stream.scorer.follow(
                    stream.state.profiles, stream.state.model, self._deciding, run, scored
                )
        return stream.state.profiles, self._deciding


def _run(keys: Array, new: Array) -> Run:
    return Run(scoring_steps(new), keys, new, [], np.zeros(len(keys), TAUGHT))
