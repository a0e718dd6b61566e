"""Merges partitions by timestamp.

A Kafka client hands over a backlog one partition at a time. Taken that way, a card's payments would
be out of order and a day of labels could run ahead of their events, or far behind.
"""

from bisect import bisect_right
from collections.abc import Collection, Hashable, Iterable
from itertools import accumulate

from connectors.transport import Record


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
        # Producers' clocks may step back, but a partition's own order must hold.
        clocks = {
            partition: list(accumulate((r.timestamp_ms for r in records[:max_records]), max))
            for partition, records in self._held.items()
        }
        horizon = min((clocks[partition][-1] for partition in behind), default=float("inf"))
        due = sorted(
            (clock[place], order, place, partition)
            for order, (partition, clock) in enumerate(clocks.items())
            for place in range(bisect_right(clock, horizon))
        )[:max_records]
        taken = [self._held[partition][place] for _, _, place, partition in due]
        for partition, last in {partition: place for _, _, place, partition in due}.items():
            del self._held[partition][: last + 1]
        return taken
