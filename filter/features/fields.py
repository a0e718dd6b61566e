"""Features of categories, numbers, times and facts."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from filter.batches import Array, row_of
from filter.compiled import inner
from filter.features.facts import Fact
from filter.hashing import combine, hash_bytes, scramble
from filter.records.events import Content, text_of
from filter.records.roles import Role

# An event's first few categories are crossed with each other and with its amount.
CROSSED = 8
# The most features that a cell, a fact, and an event besides those can give.
PER_CELL, PER_FACT, PER_EVENT = 6, 8, 8 + CROSSED * (CROSSED + 3)


class Clock(IntEnum):
    HOUR = 1
    WEEKDAY = 2


class Sink(NamedTuple):
    """Where features go."""

    features: Array
    mask: int


@inner
def add(sink: Sink, count: int, hashed: int, value: float) -> int:
    feature = sink.features[count]
    feature.index, feature.value = hashed & sink.mask, value
    return count + 1


@inner
def _bits(number: float) -> int:
    return int(np.float64(number).view(np.int64))


@inner
def octaves(size: float) -> float:
    """About log2 of a positive number: exact at powers of two, and linear between them."""
    return _bits(size) / 2.0**52 - 1023


@inner
def add_between(sink: Sink, count: int, key: int, position: float) -> int:
    """Share a weight of 1 between the two bins nearest to a position."""
    lower = math.floor(position)
    count = add(sink, count, combine(key, lower), lower + 1 - position)
    return add(sink, count, combine(key, lower + 1), position - lower)


@inner
def add_binned(sink: Sink, count: int, key: int, position: float) -> int:
    """Wide bins generalise from few labels, and narrow ones find edges."""
    count = add_between(sink, count, key, position / 2)
    return add_between(sink, count, scramble(key), position * 2)


@inner
def field_features(content: Content, event: int, facts: Array, crossed: Array, sink: Sink) -> int:
    count = add(sink, 0, 0, 1.0)
    categories = 0
    for cell in row_of(content.cells, event):
        if cell.role == Role.CATEGORY or cell.role == Role.ENTITY:
            key = hash_bytes(cell.field, text_of(content, event, cell))
            count = add(sink, count, key, 1.0)
            if cell.role == Role.CATEGORY and categories < CROSSED:
                count = _add_crosses(sink, count, key, crossed[:categories])
                crossed[categories] = key
                categories += 1
        elif cell.role == Role.NUMBER or cell.role == Role.AMOUNT:
            key = scramble(combine(cell.field, (cell.number > 0) - (cell.number < 0)))
            size = octaves(abs(cell.number)) if cell.number else 0.0
            count = add_binned(sink, count, key, size)
            if cell.role == Role.AMOUNT:
                count = add_between(sink, count, combine(key, 1 << 32), 8 * size)
                exact = combine(key, _bits(cell.number))
                count = add(sink, count, scramble(exact), 1.0)
                count = _add_crosses(sink, count, exact, crossed[:categories])
                count = _add_crosses(sink, count, combine(key, int(size)), crossed[:categories])
    time = content.times[event]
    if not math.isnan(time):
        count = add(sink, count, combine(scramble(Clock.HOUR.value), int(time // 3600 % 24)), 1.0)
        day = int(time // 86400 % 7)
        count = add(sink, count, combine(scramble(Clock.WEEKDAY.value), day), 1.0)
    return _add_facts(sink, count, facts)


@inner
def _add_crosses(sink: Sink, count: int, key: int, others: Array) -> int:
    for other in others:
        count = add(sink, count, combine(other >> 1, key), 1.0)
    return count


@inner
def _add_facts(sink: Sink, count: int, facts: Array) -> int:
    """An entity's facts come in the order of their kinds, so later ones can qualify earlier."""
    ratio = run = 0
    for fact in facts:
        key = scramble(combine(scramble(fact.field), fact.kind))
        if fact.kind == Fact.MISSING or fact.kind == Fact.NEW or not fact.value:
            count = add(sink, count, key, 1.0)
            continue
        if fact.kind == Fact.DEVIATION:
            position = math.copysign(octaves(1 + abs(fact.value)), fact.value)
            count = add_between(sink, count, scramble(key), position)
            continue
        key, position = scramble(key), octaves(fact.value + 0.1)
        if fact.kind < Fact.AMOUNT_RATIO or fact.kind == Fact.PAIR_EVENTS:
            count = add_between(sink, count, key, position)
            ratio = 0
            continue
        count = add_binned(sink, count, key, position)
        if fact.kind == Fact.AMOUNT_RATIO:
            ratio = max(int(2 * position), 0)
        elif fact.kind == Fact.BAD_RUN:
            run = min(int(fact.value), 3)
        elif fact.kind == Fact.RUN_AGE:
            count = add_between(sink, count, scramble(combine(key, ~run)), 8 * position)
        elif ratio:
            # An unusual amount means more after other unusual amounts, or after known fraud.
            count = add_between(sink, count, scramble(combine(key, ratio << 32)), position)
    return count


@inner
def deviation_features(facts: Array, sink: Sink) -> int:
    count = 1
    for fact in facts:
        if fact.kind == Fact.DEVIATION:
            count = add(sink, count, scramble(fact.field), min(max(fact.value, -8), 8))
    return add(sink, 0, 0, 1.0) * count if count > 1 else 0
