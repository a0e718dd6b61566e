"""Traces features' contributions back, through the hashing, to the words, fields and facts."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from filter.batches import Array, Ragged, copy_into, row_of, struct
from filter.compiled import inner, kernel
from filter.features import text
from filter.features.characters import Kind
from filter.features.fields import BASE, CLOCK
from filter.features.text import SHAPES, Workspace
from filter.features.vectoriser import Vectoriser, plain_text
from filter.records.events import Content
from filter.records.vectors import VIEWS, Vectors, View


class Source(IntEnum):
    WORD = 0
    SHAPE = 1  # `place` is a Shape
    HEADERS = 2
    CELL = 3
    FACT = 4
    CLOCK = 5
    BASE = 6  # what every event gets


WORD_LENGTH = 24
CAUSE = struct(weight="f8", place="i8", word=("u4", (WORD_LENGTH,)), source="u1")


class _Totals(NamedTuple):
    """One event's contributions by what they came from: shapes, cells, facts, and then tokens."""

    sums: Array
    token_at: Array  # by place in the plain text


_HEADERS, _CLOCK, _BASE, _SHAPES = range(4)
_CELLS = _SHAPES + SHAPES


def attribute(
    vectorise: Vectoriser,
    content: Content,
    facts: Ragged,
    contributions: Ragged,
    most: int,
    signed: bool,
) -> Array:
    """Each event's `most` weightiest causes. Unless `signed`, only those that raise its score.

    `contributions` has a row for each view of each event, with a number for each feature.
    """
    vectors, work = vectorise.traced(content, facts)
    causes = np.zeros((len(content.times), most), CAUSE)
    room = len(work.codes) + content.cells.lengths.max(initial=0) + facts.lengths.max(initial=0)
    totals = _Totals(np.zeros(_CELLS + room), np.zeros(len(work.codes), np.int64))
    _attribute(content, facts, vectors, contributions, work, totals, signed, causes)
    return causes


@kernel
def _attribute(
    content: Content,
    facts: Ragged,
    vectors: Vectors,
    contributions: Ragged,
    work: Workspace,
    totals: _Totals,
    signed: bool,
    causes: Array,
) -> None:
    for event in range(len(causes)):
        codes = work.codes[: plain_text(content, event, work)[0]]
        tokens = work.tokens[: text.tokenise(work, codes)]
        first_fact = _CELLS + len(row_of(content.cells, event))
        first_token = first_fact + len(row_of(facts, event))
        sums = totals.sums[: first_token + len(tokens)]
        for number, token in enumerate(tokens):
            # A mark that touches a word, as in a link, speaks for that word.
            touches = number > 0 and tokens[number - 1].stop == token.start
            joins = touches and token.kind == Kind.MARK
            slot = totals.token_at[token.start - 1] if joins else first_token + number
            for place in range(token.start, token.stop):
                totals.token_at[place] = slot
        for view in range(VIEWS):
            row = event * VIEWS + view
            origins = work.origins[vectors.features.starts[row] :]
            for place, contribution in enumerate(row_of(contributions, row)):
                sums[_slot(view, origins[place], totals.token_at)] += contribution
        for cause in causes[event]:
            slot = _weightiest(sums, signed)
            if slot < 0:
                break
            cause.weight, sums[slot] = sums[slot], 0
            if slot >= first_token:
                token = tokens[slot - first_token]
                copy_into(
                    cause.word, codes[token.start : min(token.stop, token.start + WORD_LENGTH)]
                )
                for other in range(len(tokens)):  # Its other places may add pairs of words.
                    if tokens[other].spelling == token.spelling:
                        cause.weight += sums[first_token + other]
                        sums[first_token + other] = 0
            else:
                cause.source, cause.place = _source(slot, first_fact)
        for slot in range(len(sums)):
            sums[slot] = 0


@inner
def _slot(view: int, origin: int, token_at: Array) -> int:
    if view == View.HEADERS:
        return _HEADERS
    if view < View.HEADERS:
        return (
            int(token_at[origin]) if origin >= 0 else _BASE if origin == -1 else _SHAPES + ~origin
        )
    return _BASE if origin == BASE else _CLOCK if origin == CLOCK else _CELLS + origin


@inner
def _weightiest(sums: Array, signed: bool) -> int:
    best, most = -1, 0.0
    for slot, total in enumerate(sums):
        weight = abs(total) if signed else total * (slot != _BASE)
        if weight > most:
            best, most = slot, weight
    return best


@inner
def _source(slot: int, first_fact: int) -> tuple[int, int]:
    if slot >= first_fact:
        return Source.FACT.value, slot - first_fact
    if slot >= _CELLS:
        return Source.CELL.value, slot - _CELLS
    if slot >= _SHAPES:
        return Source.SHAPE.value, slot - _SHAPES
    return (Source.HEADERS.value, Source.CLOCK.value, Source.BASE.value)[slot], 0
