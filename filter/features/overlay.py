"""Lets events change the profiles for now, and takes that back later."""

import numpy as np

from filter.batches import Array
from filter.features.entities import buckets_of
from filter.features.profiles import Profiles, keys_of
from filter.records.events import Content


class Overlay:
    def __init__(self) -> None:
        # A table, some of its rows, and what they held.
        self._saved: list[tuple[Array, Array, Array]] = []

    def cover(self, profiles: Profiles, content: Content) -> None:
        """Call before these events go through the profiles."""
        keys, first = keys_of(content), np.zeros(1, np.int64)
        touched = [
            (profiles.entities, buckets_of(profiles.entities, keys.entities.items)),
            (profiles.pairs, buckets_of(profiles.pairs, keys.pairs.items)),
        ]
        if not self._saved:
            touched += [(profiles.clock[None], first), (profiles.norms[None], first)]
        for table, rows in touched:
            self._saved.append((raw := table.view(np.uint8), rows, raw.take(rows, axis=0)))

    def lift(self) -> None:
        while self._saved:
            table, rows, before = self._saved.pop()
            table[rows] = before
