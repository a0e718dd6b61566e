"""Finds a short payload in a long text, where filler would outweigh it."""

import math

from filter.batches import Array, Struct, struct
from filter.compiled import inner, routine
from filter.learning.descent import Learners

# In word features, of which there are about two a word.
_SHORTEST = 48
# A text is searched for passages up to a quarter of its length.
_RATIO = 4

# Some passage of a long honest text often looks bad by chance. So a passage only counts for what it
# has above a handicap, which rises until few good texts come within `_CLEARANCE` of it.
HANDICAP = struct(above_least="f8")
_LEAST_HANDICAP, _CLEARANCE, _RISE, _NEAR_MISSES = 1.5, 1.5, 0.5, 0.001


@routine
def worst_passage(learner: Learners, words: Array) -> float:
    """The highest margin that a stretch of the words would have as a text of its own."""
    worst, length, weights = -math.inf, _SHORTEST, learner.weights
    while length * _RATIO <= len(words):
        total = 0.0
        for word in words[:length]:
            total += weights[word.index].value
        highest, leaving, entering = total, words[:-length], words[length:]
        for place in range(len(entering)):
            total += weights[entering[place].index].value - weights[leaving[place].index].value
            highest = max(highest, total)
        worst = max(worst, highest * learner.state[0].scale / math.sqrt(length))
        length *= _RATIO
    return worst


@inner
def excess(handicap: Struct, passage: float) -> float:
    return float(passage - _LEAST_HANDICAP - handicap.above_least)


@inner
def note_good_text(handicap: Struct, passage: float) -> None:
    near = excess(handicap, passage) + _CLEARANCE
    change = max(near / 2, _RISE) if near > 0 else -_RISE * _NEAR_MISSES
    handicap.above_least = max(handicap.above_least + change, 0)
