"""The little that the filter needs from Kafka, so that other clients can stand in for it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    value: bytes | None


class Topic(NamedTuple):
    """How to create a topic that is missing."""

    name: str
    partitions: int
    config: Mapping[str, str] = {}


class LogBounds(NamedTuple):
    """Which log a topic's name stands for today, and the offsets that it holds."""

    identity: str
    start: int
    end: int


class Subscription(Protocol):
    """This worker's share of some topics, as a member of a consumer group."""

    def poll(self, max_records: int, timeout: float) -> list[Record]:
        """The next records, oldest first. Waits up to `timeout` seconds if there are none."""

    def commit(self, records: Sequence[Record]) -> None:
        """Mark these records, and all before them, as done."""


class Log(Protocol):
    """A topic of one partition, read by offset."""

    def bounds(self) -> LogBounds: ...

    def append(self, values: Sequence[bytes]) -> list[int]:
        """Store the values in order, and return their offsets once they are safe."""

    def read(self, offset: int, timeout: float) -> list[Record]:
        """Some records from `offset` on, waiting up to `timeout` seconds for the first."""


class Transport(Protocol):
    def create_topics(self, topics: Sequence[Topic]) -> None:
        """Create those that are missing."""

    def subscribe(self, topics: Sequence[str], group: str) -> Subscription: ...

    def log(self, topic: str) -> Log: ...

    def send(self, topic: str, records: Iterable[tuple[bytes | None, bytes]]) -> None:
        """Queue keys and values for delivery."""

    def flush(self) -> None:
        """Return once everything sent is stored, or raise."""

    def close(self) -> None: ...
