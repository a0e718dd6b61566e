"""The journal: the one log of scored events and labels that every worker learns from."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from connectors.transport import Log
from filter.batches import size, take
from filter.errors import StateError
from filter.packing import DamagedError, pack, unpack
from filter.records.labels import Labels
from filter.scoring import Scored
from filter.settings import first_difference
from filter.state import FORMAT_VERSION, State

logger = logging.getLogger(__name__)

# Under the 1 MB that a broker takes by default.
MAX_RECORD_BYTES = 1_000_000


class EventEntry(msgspec.Struct, tag=True):
    stream: str
    batch: Scored
    sent_at: float  # when its events reached Kafka


class LabelEntry(msgspec.Struct, tag=True):
    batch: Labels


Entry = EventEntry | LabelEntry


class _Envelope(msgspec.Struct):
    """Names what a reader must share with the writer to learn the same from the entry."""

    version: int
    base: str
    learning: dict[str, Any]
    entry: bytes


def read_entry(value: bytes) -> Entry:
    return _unwrap(msgspec.msgpack.decode(value, type=_Envelope))


def _unwrap(envelope: _Envelope) -> Entry:
    return unpack(envelope.entry, Entry)  # type: ignore[arg-type]


class Journal:
    """Writes entries, and reads everybody's from the state's position on."""

    def __init__(self, log: Log, state: State) -> None:
        self._log, self._state = log, state
        self._learning = state.engine.settings.learning()
        self.end = self._attach()

    @property
    def offset(self) -> int:
        return self._state.position.offset

    def split(self, entry: Entry) -> Iterator[tuple[Entry, bytes | None]]:
        """Parts that each fit a record, with that record. One row that doesn't fit has None."""
        envelope = _Envelope(FORMAT_VERSION, self._state.position.base, self._learning, pack(entry))
        value, count = msgspec.msgpack.encode(envelope), size(entry.batch)
        if len(value) <= MAX_RECORD_BYTES or count == 1:
            yield entry, value if len(value) <= MAX_RECORD_BYTES else None
            return
        step = max(count // (len(value) // MAX_RECORD_BYTES + 1), 1)
        for start in range(0, count, step):
            rows = take(entry.batch, slice(start, start + step))
            if isinstance(rows, Scored):
                rows = rows._replace(events=rows.events.with_own_names())
            yield from self.split(msgspec.structs.replace(entry, batch=rows))

    def append(self, values: list[bytes]) -> list[int]:
        return self._log.append(values)

    def follow(self, apply: Callable[[Entry], object], stop: int | None, timeout: float) -> None:
        """Apply the entries that are at hand, up to the offset `stop`."""
        for record in self._log.read(self.offset, timeout):
            if stop is not None and record.offset >= stop:
                return
            if record.offset != self.offset:
                raise StateError(f"the journal has a gap at offset {self.offset}")
            apply(self._open(record.value or b""))
            self.passed(record.offset)

    def passed(self, offset: int) -> None:
        self._state.position.offset = offset + 1

    def _attach(self) -> int:
        """Check that the journal goes on from the state. Returns its end."""
        position, (identity, start, end) = self._state.position, self._log.bounds()
        if position.journal not in (None, identity):
            if end:
                raise StateError(
                    f"the state in {self._state.folder} follows another journal. Check "
                    "kafka.brokers, or move the folder away to rebuild it from this journal"
                )
            logger.warning("The journal is new, so it starts from what the state has learned")
            position.branch()
            position.offset = 0
        if not start <= position.offset <= end:
            raise StateError(
                f"the state needs the journal from offset {position.offset}, but it holds "
                f"{start} to {end}. Copy the state folder of a stopped worker that is up to date"
            )
        if position.journal != identity:
            position.journal = identity
            if position.base:
                self._state.save()  # Records will name this base, so it must outlive a crash.
        return end

    def _open(self, value: bytes) -> Entry:
        where = f"the journal's record {self.offset}"
        try:
            envelope = msgspec.msgpack.decode(value, type=_Envelope)
            if envelope.version != FORMAT_VERSION:
                raise StateError(f"{where} has format {envelope.version}, not {FORMAT_VERSION}")
            entry = _unwrap(envelope)
        except (msgspec.DecodeError, DamagedError) as error:
            raise StateError(f"{where} is not one that filter wrote: {error}") from error
        if envelope.base != self._state.position.base:
            raise StateError(
                f"{where} builds on other state than {self._state.folder} holds. Every worker "
                "must start from a copy of the same state folder, or all from an empty one"
            )
        if difference := first_difference(self._learning, envelope.learning):
            raise StateError(f"{where} was written with {difference}")
        if isinstance(entry, EventEntry) and entry.stream not in self._state.engine.streams:
            raise StateError(f"{where} has the stream {entry.stream}, and the settings don't")
        return entry
