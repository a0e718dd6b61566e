"""Features of text in any language: character n-grams, words, pairs of words, and shapes."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from filter.batches import Array, struct
from filter.compiled import inner
from filter.features.characters import Kind, characters
from filter.features.disguises import Disguise, is_alphanumeric, next_code
from filter.hashing import combine, scramble

# A word, a mark or an ideograph.
TOKEN = struct(spelling="i8", folded="i8", start="i4", stop="i4", kind="u1")

_NEWLINE, _DOT, _COLON, _SLASH, _AT = map(ord, "\n.:/@")
_PHONE_MARKS = tuple(map(ord, "-.()+/"))
_SHORTEST_PHONE, _LONGEST_PHONE = 7, 15
_LONGEST_WORD = 12


class Shape(IntEnum):
    LENGTH = 1
    DISGUISE = 2
    LINK = 3
    HOST = 4
    TOP_DOMAIN = 5
    ADDRESS = 6
    PHONE = 7
    MONEY = 8


SHAPES = 1 + len(Shape)


class Workspace(NamedTuple):
    """Room for one event's text."""

    table: Array
    codes: Array
    tokens: Array
    seen: Array  # a bit for each feature index; all clear between views
    mask: int
    # Empty, or for each feature the place in the text that it came from, or ~ its Shape, or −1.
    origins: Array

    @classmethod
    def for_text(cls, longest: int, seen: Array, origins: Array) -> "Workspace":
        codes, tokens = np.empty(longest, np.uint32), np.empty(longest, TOKEN)
        return cls(characters(), codes, tokens, seen, 8 * len(seen) - 1, origins)


@inner
def add_distinct(work: Workspace, features: Array, count: int, hashed: int, origin: int) -> int:
    """Append a feature unless it is there already. Returns the new count."""
    index = hashed & work.mask
    flags = work.seen[index >> 3]
    work.seen[index >> 3] = flags | 1 << (index & 7)
    features[count].index = index
    if len(work.origins):
        # `features` is the tail of an array as long as `origins`.
        work.origins[count - len(features)] = origin
    return count + int(flags >> (index & 7) & 1 == 0)


@inner
def finish(work: Workspace, features: Array, norm: float) -> int:
    """Give a view's distinct features one value, so that their vector has this norm."""
    value = norm / math.sqrt(len(features))
    for feature in features:
        feature.value = value
        work.seen[feature.index >> 3] = 0
    return len(features)


@inner
def letter_features(work: Workspace, codes: Array, features: Array) -> int:
    """Character n-grams. Spaces are skipped, so adding or removing them changes nothing."""
    count = add_distinct(work, features, 0, 0, -1)
    window = length = 0
    for place, code in enumerate(codes):
        character = work.table[code]
        if character.kind == Kind.SPACE:
            continue
        window = window << 16 | (character.folded ^ character.folded >> 7) & 0xFFFF
        length += 1
        # One ideograph says as much as a few letters.
        gram = window & 0xFFFFFFFF if character.kind == Kind.IDEOGRAPH else window
        count = add_distinct(work, features, count, scramble(scramble(gram)), place)
    return _add_shape(work, features, count, Shape.LENGTH, int(2 * math.log2(1 + length)))


@inner
def tokenise(work: Workspace, codes: Array) -> int:
    """Fill `work.tokens`. Returns how many there are."""
    count = place = 0
    while place < len(codes):
        kind = work.table[codes[place]].kind
        if kind == Kind.SPACE:
            place += 1
            continue
        token = work.tokens[count]
        token.start, token.kind = place, kind
        spelling = folded = 1
        in_word = is_alphanumeric(work.table, codes, place)
        while True:
            character = work.table[codes[place]]
            spelling, folded = combine(spelling, codes[place]), combine(folded, character.folded)
            if character.kind == Kind.LETTER:
                token.kind = Kind.LETTER.value
            place += 1
            if not (in_word and is_alphanumeric(work.table, codes, place)):
                break
        token.spelling, token.folded, token.stop = scramble(spelling), scramble(folded), place
        count += 1
    return count


@inner
def run_together(tokens: Array) -> float:
    """The share of the text that stands in tokens too long to be one word."""
    long = total = 0
    for token in tokens:
        length = token.stop - token.start
        long, total = long + length * (length > _LONGEST_WORD), total + length
    return long / max(total, 1)


@inner
def word_features(
    work: Workspace, codes: Array, tokens: Array, disguises: int, features: Array
) -> int:
    count = add_distinct(work, features, 0, 0, -1)
    previous = 0
    for token in tokens:
        count = _add_word(work, features, count, previous, token.folded, token.start)
        previous = token.folded
        if token.spelling != token.folded and token.kind != Kind.MARK:
            count = add_distinct(work, features, count, token.spelling, token.start)
    count = _add_shape(work, features, count, Shape.LENGTH, int(2 * math.log2(1 + len(codes))))
    for bit in range(_DISGUISES):
        if disguises >> bit & 1:
            count = _add_shape(work, features, count, Shape.DISGUISE, bit)
    count = _add_hosts(work, codes, tokens, features, count)
    return _add_numerals(work, codes, tokens, features, count)


_DISGUISES = len(Disguise)


@inner
def header_features(work: Workspace, utf8: Array, features: Array, count: int) -> int:
    """Each line's first word names a header, and qualifies the words and word pairs after it."""
    place = name = previous = 0
    word = 1
    while place <= len(utf8):
        code, place = next_code(utf8, place) if place < len(utf8) else (_NEWLINE, place + 1)
        character = work.table[code]
        in_name = not name and character.kind != Kind.SPACE
        if in_name or character.kind == Kind.LETTER or character.kind == Kind.DIGIT:
            word = combine(word, character.folded)
            continue
        if word != 1:
            word = scramble(combine(word, name))
            count = _add_word(work, features, count, previous, word, -1)
            name, previous, word = name or word, word, 1
        if code == _NEWLINE:
            name = 0
    return count


@inner
def _add_word(
    work: Workspace, features: Array, count: int, previous: int, word: int, origin: int
) -> int:
    count = add_distinct(work, features, count, word, origin)
    return add_distinct(work, features, count, combine(previous >> 1, word), origin)


@inner
def _add_shape(work: Workspace, features: Array, count: int, shape: Shape, detail: int) -> int:
    return add_distinct(work, features, count, combine(scramble(shape.value), detail), ~shape.value)


@inner
def _is_dot_between_words(codes: Array, tokens: Array, place: int) -> bool:
    if place + 1 >= len(tokens) or codes[tokens[place].start] != _DOT:
        return False
    before, after = tokens[place - 1], tokens[place + 1]
    return bool(after.start == before.stop + 1 and _is_word(before.kind) and _is_word(after.kind))


@inner
def _is_word(kind: int) -> bool:
    return kind == Kind.LETTER or kind == Kind.DIGIT


@inner
def _add_hosts(work: Workspace, codes: Array, tokens: Array, features: Array, count: int) -> int:
    """Words joined by dots, and whether they stand in a link or a mail address."""
    last = 0
    while last < len(tokens):
        first = last
        while _is_dot_between_words(codes, tokens, last + 1):
            last += 2
        start = tokens[first].start
        linked = start >= 3 and codes[start - 1] == _SLASH and codes[start - 3] == _COLON
        if last > first and (linked or tokens[last].kind == Kind.LETTER):
            top = tokens[last].folded
            host = combine(top >> 1, tokens[last - 2].folded)
            count = _add_shape(work, features, count, Shape.HOST, host)
            count = _add_shape(work, features, count, Shape.TOP_DOMAIN, top)
            if linked:
                count = _add_shape(work, features, count, Shape.LINK, tokens[last].kind)
            elif start and codes[start - 1] == _AT:
                count = _add_shape(work, features, count, Shape.ADDRESS, 0)
        last += 1
    return count


@inner
def _add_numerals(work: Workspace, codes: Array, tokens: Array, features: Array, count: int) -> int:
    """Phone numbers however they are grouped, and sums of money in any currency."""
    digits = 0
    for place, token in enumerate(tokens):
        if token.kind == Kind.DIGIT:
            width = token.stop - token.start
            digits += width
            after_sign = place > 0 and tokens[place - 1].kind == Kind.CURRENCY
            if after_sign or (place + 1 < len(tokens) and tokens[place + 1].kind == Kind.CURRENCY):
                count = _add_shape(work, features, count, Shape.MONEY, min(width, 6))
        ends = token.kind != Kind.DIGIT and codes[token.start] not in _PHONE_MARKS
        if digits and (ends or place + 1 == len(tokens)):
            if _SHORTEST_PHONE <= digits <= _LONGEST_PHONE:
                count = _add_shape(work, features, count, Shape.PHONE, digits)
            digits = 0
    return count
