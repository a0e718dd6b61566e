"""Finds a short payload in a long text, where filler would outweigh it.

Some passage of a long honest text often looks bad by chance. So a passage only counts for what it
has above a handicap. There is one for each length of text, and it rises until few good texts of
that length come close to it.
"""

import math

from filter.batches import Array
from filter.compiled import inner, routine
from filter.learning.descent import Learners

# In word features, of which there are about two a word.
_SHORTEST = 48
# A text is searched for passages up to a quarter of its length.
_RATIO = 4
# A text has one ending but many other stretches, so those look bad by chance more often.
_ELSEWHERE = 0.6
# Classes of length, each twice the last. A good text speaks for those this far above its own.
LENGTHS, _REACH = 8, 3
# In log odds. `_NEAR_MISSES` is the share of all good texts that may come within the clearance.
_LEAST_HANDICAP, _CLEARANCE, _RISE, _NEAR_MISSES = 1.0, 1.5, 0.5, 0.001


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
        highest = max(total, _ELSEWHERE * highest)
        worst = max(worst, highest * learner.state[0].scale / math.sqrt(length))
        length *= 2
    return worst


@inner
def _length_class(words: Array) -> int:
    return min(int(math.log2(max(len(words) / (_SHORTEST * _RATIO), 1))), LENGTHS - 1)


@inner
def excess(handicaps: Array, words: Array, passage: float) -> float:
    return float(passage - _LEAST_HANDICAP - handicaps[_length_class(words)])


@inner
def note_good_text(handicaps: Array, words: Array, passage: float) -> None:
    near = excess(handicaps, words, passage) + _CLEARANCE
    for length in range(LENGTHS):
        handicaps[length] = max(handicaps[length] - _RISE * _NEAR_MISSES, 0)
    if near > 0:
        raised = handicaps[_length_class(words)] + max(near / 2, _RISE)
        for length in range(min(_length_class(words) + _REACH + 1, LENGTHS)):
            handicaps[length] = max(handicaps[length], raised)
