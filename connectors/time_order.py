"""Merges partitions by timestamp.

A Kafka client hands over a backlog one partition at a time. Taken that way, a card's payments would
be out of order and a day of labels could run ahead of their events, or far behind.
"""

from collections.abc import Collection, Hashable, Iterable
from itertools import chain
from operator import attrgetter

import numpy as np

from connectors.transport import Record

_STAMP = attrgetter("timestamp_ms")


class TimeOrder:
    """Holds fetched records until no partition with a backlog can bring an older one."""

    def __init__(self) -> None:
        self._held: dict[Hashable, list[Record]] = {}

    def add(self, partition: Hashable, records: Iterable[Record]) -> None:
        self._held.setdefault(partition, []).extend(records)

    def held(self, partition: Hashable) -> int:
        return len(self._held.get(partition, ()))

    def take(self, max_records: int, behind: Collection[Hashable]) -> list[Record]:
        """The oldest records. `behind` names the partitions that have more to fetch."""
        if not all(map(self.held, behind)):
            return []
        heads = {key: records[:max_records] for key, records in self._held.items() if records}
        if not heads:
            return []
        # Producers' clocks may step back, but a partition's own order must hold.
        clocks = {
            key: np.maximum.accumulate(np.fromiter(map(_STAMP, records), np.int64))
            for key, records in heads.items()
        }
        stamps = np.concatenate(list(clocks.values()))
        order = np.argsort(stamps, kind="stable")[:max_records]
        order = order[stamps[order] <= min((clocks[key][-1] for key in behind), default=np.inf)]
        owners = np.repeat(np.arange(len(heads)), list(map(len, heads.values())))
        for key, taken in zip(heads, np.bincount(owners[order], minlength=len(heads)), strict=True):
            del self._held[key][:taken]
        return list(map(list(chain(*heads.values())).__getitem__, order.tolist()))
