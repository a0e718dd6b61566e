"""Scores events one at a time, in a few microseconds each.

They go into the rows of one batch that is set up once, and through the kernels that any batch goes
through, but in a single call.
"""

import datetime
import struct
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from filter.batches import Array, Ragged, copy_into, take
from filter.compiled import bind, inner, kernel
from filter.decisions.actions import NO_RULE, Cases, Deciding, Policy, decide_each
from filter.features import entities, profiles
from filter.features.facts import FACT
from filter.features.norms import MAX_FIELDS
from filter.features.overlay import Overlay
from filter.features.profiles import Context, Keys, Profiles
from filter.features.text import Workspace
from filter.features.vectoriser import UNMADE, Store, most_features, vectorise
from filter.learning.model import PREDICTION, Model, Notes, run_model
from filter.records.events import CELL, Content, Events
from filter.records.plain import MAX_CELLS, Plain
from filter.records.steps import TAUGHT, scoring_steps
from filter.records.vectors import VIEWS, Vectors
from filter.records.verdicts import VERDICT, Action, Reason, Reasons, Said, Verdict
from filter.scoring import Pass, Scored, reasons_for
from filter.stream import Stream

ROWS, MAX_TEXT = 1024, 64 << 10
_MAX_FACTS = MAX_CELLS * (2 + entities.MAX_FACTS) + MAX_FIELDS
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_ACTIONS = list(map(str, Action))
_verdict = struct.Struct("=ddddqBB").unpack_from  # as VERDICT is laid out


class _Batch(NamedTuple):
    """Filled up to `row`. The last four hold only the event in hand."""

    row: Array
    content: Content
    keys: Keys
    context: Context
    steps: Array
    cases: Cases
    ruled: Array
    verdicts: Array
    # What the rows' buckets held before them.
    entities: Array
    pairs: Array
    spare: Array
    store: Store
    vectors: Vectors
    notes: Notes


class Singles:
    def __init__(self, stream: Stream, bits: int, policy: Policy) -> None:
        self._stream, self._policy, self._batch = stream, policy, _new_batch()
        self._work = Workspace.for_text(MAX_TEXT + MAX_CELLS, np.zeros(1 << bits - 3, np.uint8))
        content = self._batch.content
        self._cells, self._text = content.cells.items.view(np.uint8).data, content.text.items.data
        self._verdicts = self._batch.verdicts.view(np.uint8).data
        self._bound_to: tuple[Model | None, Deciding | None] = None, None
        self._ids: list[str] = []
        self._names: dict[int, str] = {}
        self._said: list[Said] = []
        self._cells_end = self._text_end = 0
        self.is_full = False

    def __len__(self) -> int:
        return len(self._ids)

    def score(self, id: str, key: int, time: float, event: Plain, deciding: Deciding) -> Verdict:
        """The id must be new, and the batch not full."""
        batch, stream, row = self._batch, self._stream, len(self._ids)
        if self._bound_to[0] is not stream.state.model or self._bound_to[1] is not deciding:
            state = (stream.state.profiles, stream.state.model, deciding, self._policy)
            self._run = bind(_score, *state, self._work, batch, later=(0, 0.0, 0, 0))
            self._bound_to = stream.state.model, deciding
        cells_end, text_end = self._cells_end + len(event.cells), self._text_end + len(event.text)
        self._cells[self._cells_end : cells_end] = event.cells
        self._text[self._text_end : text_end] = event.text
        self._cells_end, self._text_end = cells_end, text_end
        self._names |= event.names
        self._ids.append(id)
        said = self._apply_rules(row) if stream.scorer.rules else []
        self.is_full = self._run(key, time, cells_end // CELL.itemsize, text_end)
        _, score, priority, audit, model, action, intended = _verdict(
            self._verdicts, row * VERDICT.itemsize
        )
        if stream.scorer.novelty:
            stream.scorer.novelty.watch(batch.steps[row : row + 1], batch.vectors)
        if intended or audit:
            seen = Pass(
                self._events(), batch.context.facts, batch.vectors, batch.store.origins, batch.notes
            )
            said += reasons_for(seen, self._work, np.array([row]), batch.ruled)
        self._said += said
        return Verdict(
            id,
            stream.name,
            _EPOCH + datetime.timedelta(microseconds=round(time * 1e6)),
            score,
            priority,
            _ACTIONS[action],
            _as_objects(said) if said else [],
            model,
            audit or None,
            _ACTIONS[intended] if intended != action else None,
        )

    def close(self, overlay: Overlay) -> tuple[Scored, Array]:
        """The rows and their keys. The overlay takes over the undoing of what they did."""
        batch, rows, tables = self._batch, np.arange(len(self._ids)), self._stream.state.profiles
        for table, keys, before in (
            (tables.entities, batch.keys.entities, batch.entities),
            (tables.pairs, batch.keys.pairs, batch.pairs),
        ):
            used = keys.starts[len(rows)]
            overlay.remember(table, keys.items[:used], before[:used])
        content, context = take(batch.content, rows), take(batch.context, rows)
        cases, verdicts = take(batch.cases, rows), take(batch.verdicts, rows)
        ids = Ragged.from_strings(pa.array(self._ids, pa.string()))
        events = Events(ids, *content, self._stream.state.names | self._names)
        scored = Scored(
            events, context, cases.predictions, verdicts, Reasons.of(len(rows), self._said)
        )
        batch.row[0] = self._cells_end = self._text_end = 0
        self._ids, self._names, self._said, self.is_full = [], {}, [], False
        for used in (batch.cases.predictions, batch.verdicts):
            used[: len(rows)].view(np.uint8)[:] = 0
        batch.ruled[:] = NO_RULE
        return scored, cases.keys

    def _events(self) -> Events:
        content = self._batch.content
        return Events(content.text, *content, self._stream.state.names | self._names)

    def _apply_rules(self, row: int) -> list[Said]:
        content = self._batch.content
        content.cells.starts[row + 1] = self._cells_end // CELL.itemsize
        content.text.starts[row + 1] = self._text_end
        ruled, said = self._stream.scorer.apply_rules(take(self._events(), slice(row, row + 1)))
        self._batch.ruled[row] = ruled[0]
        return [own._replace(rows=own.rows + row) for own in said]


def _as_objects(said: list[Said]) -> list[Reason]:
    pairs = (pair for own in said for pair in own.pairs())
    return [Reason(text, None if w != w else round(w * 100) / 100) for text, w in pairs]


def _new_batch() -> _Batch:
    def ragged(room: int, dtype: Any) -> Ragged:
        return Ragged(np.zeros(ROWS + 1, np.int64), np.zeros(room, dtype))

    store = Store.with_room(most_features(1, MAX_CELLS, MAX_TEXT, _MAX_FACTS))
    context = Context(np.zeros(ROWS), ragged(16 * _MAX_FACTS, FACT))
    new, predictions, keys = np.ones(ROWS, bool), np.zeros(ROWS, PREDICTION), 4 * ROWS
    terms, factors = np.empty(len(store.features), np.float32), np.empty((ROWS, VIEWS), np.float32)
    return _Batch(
        np.zeros(1, np.int64),
        Content(np.zeros(ROWS), ragged(16 * ROWS, CELL), ragged(16 * MAX_TEXT, np.uint8)),
        Keys(ragged(keys, np.int64), ragged(keys, np.int64)),
        context,
        scoring_steps(new),
        Cases(np.zeros(ROWS, np.int64), new, context.moments, predictions),
        np.full(ROWS, NO_RULE, np.int8),
        np.zeros(ROWS, VERDICT),
        np.zeros((keys, entities.WAYS), entities.ENTITY),
        np.zeros((keys, entities.WAYS), entities.PAIR),
        np.zeros(1, entities.ENTITY),
        store,
        store.unmade(ROWS),
        Notes(predictions, np.zeros(ROWS, TAUGHT), terms, factors),
    )


@kernel
def _score(
    tables: Profiles,
    model: Model,
    deciding: Deciding,
    policy: Policy,
    work: Workspace,
    batch: _Batch,
    key: int,
    time: float,
    cells_end: int,
    text_end: int,
) -> bool:
    """Returns whether another event might not fit."""
    row, content, keys, cases = batch.row[0], batch.content, batch.keys, batch.cases
    content.cells.starts[row + 1], content.text.starts[row + 1] = cells_end, text_end
    content.times[row], cases.keys[row] = time, key
    profiles.find_keys(content, keys, row, row + 1)
    _save(tables.entities, keys.entities, row, batch.entities)
    _save(tables.pairs, keys.pairs, row, batch.pairs)
    steps, facts = batch.steps[row : row + 1], batch.context.facts
    profiles.run_steps(tables, steps, content, keys, batch.context, batch.spare)
    batch.store.used[0] = 0
    for span in batch.vectors.spans[row]:
        span.start = UNMADE
    vectorise(
        content, facts, work, batch.store, batch.vectors, batch.row, batch.vectors.spans.shape[1]
    )
    batch.row[0] = stop = row + 1
    run_model(model, steps, batch.vectors, batch.notes)
    case = Cases(
        cases.keys[row:stop],
        cases.new[row:stop],
        cases.moments[row:stop],
        cases.predictions[row:stop],
    )
    batch.verdicts[row].time = time
    # Not a constant, for which Numba would compile it again.
    is_given = stop < 0
    decide_each(deciding, policy, case, batch.ruled[row:stop], batch.verdicts[row:stop], is_given)
    return bool(
        stop == ROWS
        or _lacks(content.cells, stop, MAX_CELLS)
        or _lacks(content.text, stop, MAX_TEXT)
        or _lacks(facts, stop, _MAX_FACTS)
        or _lacks(keys.entities, stop, MAX_CELLS)
        or _lacks(keys.pairs, stop, MAX_CELLS)
    )


@inner
def _save(table: Array, keys: Ragged, row: int, before: Array) -> None:
    for place in range(keys.starts[row], keys.starts[row + 1]):
        copy_into(before[place], table[entities.bucket_of(table, keys.items[place])])


@inner
def _lacks(rows: Ragged, count: int, room: int) -> bool:
    return bool(rows.starts[count] + room > len(rows.items))
