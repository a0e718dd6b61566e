"""The transport on kafka-python."""

import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from kafka import (
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from connectors.errors import MissingRecordsError, TransportError
from connectors.time_order import TimeOrder
from connectors.transport import LogBounds, Record, Topic

logger = logging.getLogger(__name__)

# The client's send buffer has no bound of its own.
_MAX_UNCONFIRMED = 20_000
# How long a partition that owes records may hold the others back, in seconds.
_PATIENCE = 1.0
_JOIN_TIMEOUT_MS = 60_000


class KafkaTransport:
    def __init__(
        self, brokers: Sequence[str], *, connect_timeout: float, session_timeout: float
    ) -> None:
        self._name = ",".join(brokers)
        self._session_ms = int(session_timeout * 1000)
        self._common = {
            "bootstrap_servers": list(brokers),
            "client_id": "filter",
            "bootstrap_timeout_ms": int(connect_timeout * 1000),
            "reconnect_backoff_max_ms": 2000,
        }
        self._clients = ExitStack()
        self._unconfirmed: list[Any] = []
        with _explained(f"can't reach Kafka at {self._name}"):
            self._admin = self._clients.enter_context(closing(KafkaAdminClient(**self._common)))
            self._producer = KafkaProducer(
                **self._common,
                acks="all",
                compression_type="lz4",
                batch_size=256 * 1024,
                # Every batch of work ends in a flush, so lingering only fills batches.
                linger_ms=50,
                max_request_size=16 << 20,
                allow_auto_create_topics=False,
                metrics_enabled=False,
            )
            self._clients.callback(self._producer.close, timeout=5)

    def create_topics(self, topics: Sequence[Topic]) -> None:
        with _explained(f"can't list the topics at {self._name}"):
            present = set(self._admin.list_topics())
        for name, partitions, config in topics:
            if name in present:
                continue
            with _explained(f"topic {name} is missing, and can't be created"):
                with suppress(errors.TopicAlreadyExistsError):  # Another worker was quicker.
                    options = {"num_partitions": partitions, "configs": dict(config)}
                    self._admin.create_topics({name: options})
                self._admin.wait_for_topics([name])

    def subscribe(self, topics: Sequence[str], group: str) -> "_Subscription":
        with _explained(f"can't join the consumer group {group}"):
            consumer = self._consumer(
                group_id=group,
                auto_offset_reset="earliest",
                session_timeout_ms=self._session_ms,
                heartbeat_interval_ms=min(self._session_ms // 3, 1000),
            )
            _always_finish_joining(consumer)
            consumer.subscribe(list(topics))
        return _Subscription(consumer)

    def log(self, topic: str) -> "_Log":
        with _explained(f"can't open {topic}"):
            (description,) = self._admin.describe_topics([topic])
            if (partitions := len(description["partitions"])) != 1:
                raise TransportError(f"{topic} must have one partition, but has {partitions}")
            consumer = self._consumer(auto_offset_reset="none")
        return _Log(consumer, self._producer, topic, str(description["topic_id"]))

    def send(self, topic: str, records: Iterable[tuple[bytes | None, bytes]]) -> None:
        send = self._producer.send
        with _explained(f"can't write to {topic}"):
            self._unconfirmed += [send(topic, value, key) for key, value in records]
        if len(self._unconfirmed) > _MAX_UNCONFIRMED:
            self.flush()

    def flush(self) -> None:
        unconfirmed, self._unconfirmed = self._unconfirmed, []
        with _explained(f"Kafka at {self._name} didn't store a record"):
            # A flush returns for failed records too.
            self._producer.flush()
            for future in unconfirmed:
                if not future.succeeded():
                    future.get()

    def close(self) -> None:
        self._clients.close()

    def _consumer(self, **config: Any) -> Any:
        consumer = KafkaConsumer(
            **self._common,
            **config,
            enable_auto_commit=False,
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            fetch_max_wait_ms=100,
            metrics_enabled=False,
        )
        self._clients.callback(consumer.close, autocommit=False, timeout_ms=5000)
        return consumer


class _Subscription:
    """What was fetched before a rebalance is still handed over, as a repeat is harmless."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self._order = TimeOrder()
        self._owing_since: dict[Any, float] = {}

    def poll(self, max_records: int, timeout: float) -> list[Record]:
        deadline, wait = time.monotonic() + timeout, 0.0
        with _explained("can't read from Kafka"):
            while True:
                self._fetch(max_records, wait)
                records = self._order.take(max_records, self._behind())
                wait = deadline - time.monotonic()
                if records or wait <= 0:
                    return records

    def commit(self, records: Sequence[Record]) -> None:
        last = {(record.topic, record.partition): record.offset for record in records}
        mine = self._consumer.assignment()
        offsets = {
            TopicPartition(*partition): OffsetAndMetadata(offset + 1, "", -1)
            for partition, offset in last.items()
            if partition in mine
        }
        with _explained("can't commit offsets"):
            try:
                self._consumer.commit(offsets, timeout_ms=30_000)
            except (errors.CommitFailedError, errors.RebalanceInProgressError):
                logger.info("The group is rebalancing, so the last batch will be read again")

    def _fetch(self, max_records: int, wait: float) -> None:
        consumer = self._consumer
        mine = consumer.assignment()
        full = {partition for partition in mine if self._order.held(partition) >= max_records}
        with suppress(KeyError):  # A rebalance took the partition just now.
            consumer.pause(*full)
            consumer.resume(*(mine - full))
        for partition, records in consumer.poll(int(wait * 1000), 2 * max_records).items():
            self._order.add(partition, map(_record, records))

    def _behind(self) -> list[Any]:
        """The partitions with records still to fetch, less those that seem stuck."""
        now, behind, owing = time.monotonic(), [], {}
        for partition in self._consumer.assignment():
            if self._is_at_end(partition):
                continue
            if not self._order.held(partition):
                owing[partition] = self._owing_since.get(partition, now)
            if now - owing.get(partition, now) < _PATIENCE:
                behind.append(partition)
        self._owing_since = owing
        return behind

    def _is_at_end(self, partition: Any) -> bool:
        try:
            end = self._consumer.highwater(partition)
            return end is not None and (self._consumer.position(partition, 0) or 0) >= end
        except (errors.IllegalStateError, KeyError):  # A rebalance took it just now.
            return True


class _Log:
    def __init__(self, consumer: Any, producer: Any, topic: str, identity: str) -> None:
        self._consumer, self._producer, self._identity = consumer, producer, identity
        self._topic, self._partition = topic, TopicPartition(topic, 0)
        self._position = -1
        consumer.assign([self._partition])

    def bounds(self) -> LogBounds:
        with _explained(f"can't read {self._topic}"):
            start = self._consumer.beginning_offsets([self._partition])[self._partition]
            end = self._consumer.end_offsets([self._partition])[self._partition]
        return LogBounds(self._identity, start, end)

    def append(self, values: Sequence[bytes]) -> list[int]:
        with _explained(f"can't write to {self._topic}"):
            futures = [self._producer.send(self._topic, value, partition=0) for value in values]
            self._producer.flush()
            return [future.get().offset for future in futures]

    def read(self, offset: int, timeout: float) -> list[Record]:
        with _explained(f"can't read {self._topic}"):
            if offset != self._position:
                self._consumer.seek(self._partition, offset)
            try:
                found = self._consumer.poll(int(timeout * 1000)).get(self._partition, [])
            except errors.OffsetOutOfRangeError as error:
                raise MissingRecordsError(f"{self._topic} has no offset {offset}") from error
        self._position = found[-1].offset + 1 if found else offset
        return list(map(_record, found))


def _always_finish_joining(consumer: Any) -> None:
    """Have a poll that starts to join the group wait until it has joined.

    kafka-python 3.0 drops the result of a join that ends between two polls. It then joins again,
    or is left with no partitions for good.
    """
    coordinator = consumer._coordinator
    join = coordinator.ensure_active_group
    coordinator.ensure_active_group = lambda timeout_ms=None: join(_JOIN_TIMEOUT_MS)


def _record(record: Any) -> Record:
    return Record(record.topic, record.partition, record.offset, record.timestamp, record.value)


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        raise TransportError(f"{failure}: {error}") from error
