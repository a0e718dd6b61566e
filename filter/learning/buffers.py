"""RS-x: reservoir sampling with replacement.

Past t = s, each of the s slots is an independent, uniform sample of all t points so far.
Kar, Sriperumbudur, Jain and Karnick, "On the generalization ability of online learning algorithms
for pairwise loss functions" (2013).
"""

import math

from filter.batches import Array, Struct, struct
from filter.compiled import inner
from filter.hashing import combine, scramble

BUFFER = struct(offered="i8", draws="i8", seed="i8")


@inner
def uniform(buffer: Struct) -> float:
    """The buffer's next random number, in (0, 1)."""
    buffer.draws += 1
    bits = scramble(scramble(combine(scramble(buffer.seed), buffer.draws)))
    return ((bits & (1 << 52) - 1) + 0.5) / 2.0**52


@inner
def offer(buffer: Struct, slots: Array, newcomer: int, scratch: Array) -> None:
    """Offer a point. `slots` holds points by number, and one may come to stand in several."""
    buffer.offered += 1
    size, seen = len(slots), buffer.offered
    if seen <= size:
        slots[seen - 1] = newcomer
    elif seen == size + 1:
        for slot in range(size):
            drawn = int(uniform(buffer) * seen)
            scratch[slot] = slots[drawn] if drawn < size else newcomer
        for slot in range(size):
            slots[slot] = scratch[slot]
    else:
        # Each slot takes it with chance 1/t, so the gaps between those that do are geometric.
        slot = _gap(buffer)
        while slot < size:
            slots[slot] = newcomer
            slot += 1 + _gap(buffer)


@inner
def _gap(buffer: Struct) -> int:
    return int(math.log(uniform(buffer)) / math.log1p(-1 / buffer.offered))
