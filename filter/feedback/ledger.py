"""A stream's scored events, kept so that labels can find them and repeats can be told."""

import sqlite3
from typing import Generic, NamedTuple

import numpy as np

from filter.batches import Array, Batch, take
from filter.feedback.index import NOWHERE, Index
from filter.feedback.shelf import Shelf
from filter.records.labels import UNKNOWN


class Receipts(NamedTuple):
    """What it takes to answer an event again."""

    keys: Array
    contents: Array  # a hash of the event's fields
    verdicts: Array


class Rulings(NamedTuple):
    """Labels that counted when they came, in that order."""

    rows: Array
    labels: Array


class Extent(NamedTuple):
    """Which rows a ledger needs: from the oldest, up to the count."""

    oldest_event: int = 0
    events: int = 0
    oldest_ruling: int = 0
    rulings: int = 0


class Ledger(Generic[Batch]):
    """Each distinct event has a row, with a receipt and a body to learn from."""

    def __init__(
        self, database: sqlite3.Connection, stream: str, body: type[Batch], horizon: int
    ) -> None:
        self.index = Index(horizon)
        self.bodies = Shelf(database, f"{stream}/bodies", body, memory=64 << 20)
        self.receipts = Shelf(database, f"{stream}/receipts", Receipts, memory=16 << 20)
        self._rulings = Shelf(database, f"{stream}/rulings", Rulings, memory=16 << 20)

    def rule(self, rows: Array, labels: Array) -> tuple[Array, Array]:
        """Take in labels for these rows, in order.

        Of a row's labels, the greatest by rank, time and origin counts. Returns which labels change
        what their event is held to be, and what it was held to be before.
        """
        standing = self.index.labels(rows)
        counts, replaces = np.ones(len(rows), bool), np.full(len(rows), UNKNOWN, np.int8)
        # Nearly every label is its event's first, and needs no comparing.
        contested = standing != NOWHERE
        if np.any(rows[1:] <= rows[:-1]):
            _, which, repeats = np.unique(rows, return_inverse=True, return_counts=True)
            contested |= repeats[which] > 1
        best = self._standing(standing[contested & (standing != NOWHERE)])
        for place in np.flatnonzero(contested).tolist():
            row, label = int(rows[place]), labels[place]
            if row in best:
                counts[place] = _precedence(label) > _precedence(best[row])
                replaces[place] = best[row]["value"]
            if counts[place]:
                best[row] = label
        kept = take(Rulings(rows, labels), np.flatnonzero(counts))
        self.index.set_labels(kept.rows, self._rulings.count + np.arange(len(kept.rows)))
        self._rulings.append(kept)
        return counts & (labels["value"] != replaces), replaces

    def extent(self) -> Extent:
        index = self.index
        standing = index.labels(np.arange(index.oldest, index.count))
        oldest_ruling = standing.min(initial=self._rulings.count, where=standing != NOWHERE)
        return Extent(index.oldest, index.count, int(oldest_ruling), self._rulings.count)

    def flush(self) -> None:
        for shelf in (self.bodies, self.receipts, self._rulings):
            shelf.flush()

    def drop_outside(self, extent: Extent) -> None:
        """Free what had expired by the time of `extent`."""
        self.bodies.drop_before(extent.oldest_event)
        self.receipts.drop_before(extent.oldest_event)
        self._rulings.drop_before(extent.oldest_ruling)

    def rewind(self, extent: Extent) -> None:
        """Go back to how things stood at the flush that `extent` was taken at."""
        self.bodies.rewind(extent.events)
        self.receipts.rewind(extent.events)
        self._rulings.rewind(extent.rulings)
        self.index = Index(self.index.horizon, extent.oldest_event)
        for _, receipts in self.receipts.scan(extent.oldest_event):
            self.index.admit(receipts.keys)
        for first, rulings in self._rulings.scan(extent.oldest_ruling):
            live = np.flatnonzero(rulings.rows >= extent.oldest_event)
            self.index.set_labels(rulings.rows[live], first + live)

    def _standing(self, rulings: Array) -> dict[int, np.void]:
        if not len(rulings):
            return {}
        found = self._rulings.take(np.unique(rulings))
        return dict(zip(found.rows.tolist(), found.labels, strict=True))


def _precedence(label: np.void) -> tuple[int, float, int]:
    return label["rank"], label["time"], label["origin"]
