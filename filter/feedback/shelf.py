"""An append-only sequence of rows: the newest in memory, the rest in compressed SQLite blobs."""

import sqlite3
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Generic

import numpy as np

from filter.batches import Array, Batch, concat, nbytes, size, take
from filter.packing import DamagedError, pack, unpack

# Reading one row means unpacking its whole blob.
_BLOB_BYTES = 256 << 10
# What a batch costs in memory besides its arrays.
_BATCH_OVERHEAD = 2 << 10


def open_database(path: str) -> sqlite3.Connection:
    """The empty path gives a temporary file."""
    database = sqlite3.connect(path, check_same_thread=False)
    database.executescript(
        """
        PRAGMA page_size = 16384;
        PRAGMA synchronous = FULL;
        CREATE TABLE IF NOT EXISTS blobs (shelf TEXT, first INTEGER, stop INTEGER, data BLOB);
        CREATE UNIQUE INDEX IF NOT EXISTS blobs_by_stop ON blobs (shelf, stop);
        """
    )
    return database


class Shelf(Generic[Batch]):
    """Rows keep their numbers, from 0, when older ones are dropped."""

    def __init__(
        self, database: sqlite3.Connection, name: str, kind: type[Batch], memory: int
    ) -> None:
        self._database, self._name, self._kind, self._memory = database, name, kind, memory
        self._recent: list[Batch] = []
        self._bounds = [0]  # each recent batch's first row, then the count of rows
        self._sizes: deque[int] = deque()
        self._held = 0
        self._unpacked: tuple[int, Batch] | None = None  # the last blob that was read

    @property
    def count(self) -> int:
        return self._bounds[-1]

    def append(self, batch: Batch) -> None:
        if not size(batch):
            return
        self._recent.append(batch)
        self._bounds.append(self.count + size(batch))
        self._sizes.append(nbytes(batch) + _BATCH_OVERHEAD)
        self._held += self._sizes[-1]
        if self._held > self._memory:
            self.flush(keep=self._memory * 7 // 8)

    def take(self, rows: Array) -> Batch:
        """The given rows, which must be in rising order."""
        parts, done = [], 0
        while done < len(rows):
            first, batch = self._holding(int(rows[done]))
            stop = int(np.searchsorted(rows, first + size(batch)))
            own = rows[done:stop] - first
            unbroken = own[-1] - own[0] == len(own) - 1
            parts.append(take(batch, slice(own[0], own[-1] + 1) if unbroken else own))
            done = stop
        return concat(parts)

    def scan(self, row: int) -> Iterator[tuple[int, Batch]]:
        """All rows from `row` on, in batches with the number of their first."""
        while row < self.count:
            first, batch = self._holding(row)
            yield row, take(batch, slice(row - first, None))
            row = first + size(batch)

    def flush(self, keep: int = 0) -> None:
        """Write the oldest rows to the database, until at most `keep` bytes are in memory."""
        first, leaving = self._bounds[0], self._leave(keep)
        if not leaving:
            return
        whole = concat(leaving)
        step = max(_BLOB_BYTES * size(whole) // nbytes(whole), 1)
        for start in range(0, size(whole), step):
            blob = take(whole, slice(start, start + step))
            self._database.execute(
                "INSERT INTO blobs VALUES (?, ?, ?, ?)",
                (self._name, first + start, first + start + size(blob), pack(blob)),
            )

    def drop_before(self, row: int) -> None:
        """Free the batches that end at or before `row`."""
        self._database.execute("DELETE FROM blobs WHERE shelf = ? AND stop <= ?", (self._name, row))
        batches = bisect_right(self._bounds, row) - 1
        self._leave(self._held - sum(islice(self._sizes, max(batches, 0))))

    def rewind(self, count: int) -> None:
        """Go back to the flush after which there were `count` rows."""
        self._leave(0)
        self._bounds, self._unpacked = [count], None
        self._database.execute(
            "DELETE FROM blobs WHERE shelf = ? AND stop > ?", (self._name, count)
        )

    def _leave(self, keep: int) -> list[Batch]:
        leaving = 0
        while self._held > keep:
            self._held -= self._sizes.popleft()
            leaving += 1
        batches = self._recent[:leaving]
        del self._recent[:leaving], self._bounds[:leaving]
        return batches

    def _holding(self, row: int) -> tuple[int, Batch]:
        if row >= self._bounds[0]:
            place = bisect_right(self._bounds, row) - 1
            return self._bounds[place], self._recent[place]
        if self._unpacked and 0 <= row - self._unpacked[0] < size(self._unpacked[1]):
            return self._unpacked
        found = self._database.execute(
            "SELECT first, data FROM blobs WHERE shelf = ? AND stop > ? ORDER BY stop LIMIT 1",
            (self._name, row),
        ).fetchone()
        if found is None or found[0] > row:
            raise DamagedError(f"row {row} of {self._name} is missing")
        self._unpacked = found[0], unpack(found[1], self._kind)
        return self._unpacked
