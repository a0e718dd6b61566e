"""The journal: the one log of scored events and labels that every worker learns from."""

import hashlib
import logging
from collections import deque
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from connectors.errors import MissingRecordsError
from connectors.transport import Log, LogBounds, Record
from filter.batches import nbytes, size, take
from filter.errors import StateError
from filter.feedback.backlogs import Progress
from filter.packing import DamagedError, pack, unpack
from filter.records.labels import Labels
from filter.scoring import Scored
from filter.settings import Settings, first_conflict
from filter.snapshots import FORMAT_VERSION
from filter.state import Position, State

logger = logging.getLogger(__name__)

# Under the 1 MB that a broker takes by default.
MAX_RECORD_BYTES = 1_000_000
_LIKELY_TO_FIT = 2 * MAX_RECORD_BYTES  # before compression
_USE_A_SEED = (
    "Run `filter export` on a worker that is up to date, and start this one on an empty state "
    "folder with --seed"
)


class EventEntry(msgspec.Struct, tag=True):
    stream: str
    batch: Scored
    sent_at: float  # when its events reached Kafka
    progress: Progress


class LabelEntry(msgspec.Struct, tag=True):
    batch: Labels
    progress: Progress


class SettingsEntry(msgspec.Struct, tag=True):
    changes: dict[str, Any]  # to learning settings, by dotted key


Entry = EventEntry | LabelEntry | SettingsEntry
Rows = TypeVar("Rows", EventEntry, LabelEntry)


class _Envelope(msgspec.Struct):
    """Names what a reader must share with the writer to learn the same from the entry."""

    version: int
    base: str | None  # None from a writer that holds no state
    learning: dict[str, Any]
    entry: bytes
    blind: bool = False  # Its writer had seen no record, so another may have come first.


def settings_record(changes: dict[str, Any]) -> bytes:
    return msgspec.msgpack.encode(_Envelope(FORMAT_VERSION, None, {}, pack(SettingsEntry(changes))))


def read_entry(value: bytes) -> Entry:
    return _unwrap(msgspec.msgpack.decode(value, type=_Envelope))


def _unwrap(envelope: _Envelope) -> Entry:
    return unpack(envelope.entry, Entry)  # type: ignore[arg-type]


def position_in(bounds: LogBounds, position: Position) -> Position:
    """Where a state stands in this journal. For one that is new to it, that is the start."""
    identity, start, end = bounds
    if position.journal not in (None, identity):
        # Named after all that it holds, so that workers with equal states agree.
        past = f"{position.base} {position.journal} {position.offset}"
        base = hashlib.sha256(past.encode()).hexdigest()[:32] if position.offset else position.base
        position = Position(base)
    if not start <= position.offset <= end:
        raise StateError(
            f"the state needs the journal from offset {position.offset}, but it holds {start} to "
            f"{end}. Check kafka.brokers and kafka.topic_prefix. {_USE_A_SEED}"
        )
    return Position(position.base, identity, position.offset)


def open_record(
    value: bytes, position: Position, settings: Settings
) -> tuple[Entry, dict[str, Any]]:
    """The entry at this position, and its writer's learning settings."""
    where = f"the journal's record {position.offset}"
    try:
        envelope = msgspec.msgpack.decode(value, type=_Envelope)
        if envelope.version != FORMAT_VERSION:
            raise StateError(f"{where} has format {envelope.version}, not {FORMAT_VERSION}")
        entry = _unwrap(envelope)
    except (msgspec.DecodeError, DamagedError) as error:
        raise StateError(f"{where} is not one that filter wrote: {error}") from error
    is_foreign = envelope.base not in (None, position.base)
    conflict = first_conflict(settings.learning(), envelope.learning)
    if (is_foreign or conflict) and envelope.blind and position.offset:
        return SettingsEntry({}), {}  # Its writer has stopped at record 0, and published nothing.
    if is_foreign:
        raise StateError(
            f"{where} builds on other state than this worker's. Check kafka.brokers and "
            f"kafka.topic_prefix. {_USE_A_SEED}"
        )
    if conflict:
        raise StateError(
            f"{where} was written with {conflict}. Set it back. To change it, start a new group "
            "with another kafka.topic_prefix"
        )
    if isinstance(entry, EventEntry) and entry.stream not in settings.streams:
        raise StateError(f"{where} has the stream {entry.stream}. Add it to this worker's settings")
    return entry, envelope.learning


class Journal:
    """Writes entries, and reads everybody's from the state's position on."""

    def __init__(self, log: Log, state: State) -> None:
        self._log, self._state = log, state
        self._unread: deque[Record] = deque()
        bounds, followed = log.bounds(), state.position.journal
        state.position, self._end = position_in(bounds, state.position), bounds.end
        if followed not in (None, bounds.identity):
            logger.warning("The journal is new to this state, which becomes its starting point")

    @property
    def offset(self) -> int:
        return self._state.position.offset

    @property
    def lag(self) -> int:
        """How many records are known to wait."""
        return max(self._end - self.offset, 0)

    def find_end(self) -> None:
        self._end = self._log.bounds().end

    def split(self, entry: Rows) -> Iterator[tuple[Rows, bytes | None]]:
        """Parts that each fit a record, with that record. One row that doesn't fit has None."""
        if (count := size(entry.batch)) > 1 and (parts := nbytes(entry.batch) // _LIKELY_TO_FIT):
            yield from self._in_parts(entry, parts + 1)
            return
        base, learning = self._state.position.base, self._state.engine.settings.learning()
        envelope = _Envelope(FORMAT_VERSION, base, learning, pack(entry), blind=not self.offset)
        value = msgspec.msgpack.encode(envelope)
        if len(value) <= MAX_RECORD_BYTES or count == 1:
            yield entry, value if len(value) <= MAX_RECORD_BYTES else None
        else:
            yield from self._in_parts(entry, len(value) // MAX_RECORD_BYTES + 1)

    def _in_parts(self, entry: Rows, parts: int) -> Iterator[tuple[Rows, bytes | None]]:
        step = -(-size(entry.batch) // parts)
        for start in range(0, size(entry.batch), step):
            rows = take(entry.batch, slice(start, start + step))
            if isinstance(rows, Scored):
                rows = rows._replace(events=rows.events.with_own_names())
            yield from self.split(msgspec.structs.replace(entry, batch=rows))

    def append(self, values: list[bytes]) -> list[int]:
        return self._log.append(values)

    def next(self, timeout: float) -> Entry | None:
        """The entry at the state's position, if it comes in time."""
        while self._unread and self._unread[0].offset < self.offset:
            self._unread.popleft()
        if not self._unread:
            try:
                self._unread += self._log.read(self.offset, timeout)
            except MissingRecordsError as error:
                lost = f"the journal no longer holds offset {self.offset}"
                advice = "If it was made anew, restart this worker. Otherwise it is too far behind"
                raise StateError(f"{lost}. {advice}. {_USE_A_SEED}") from error
        if not self._unread:
            return None
        if self._unread[0].offset != self.offset:
            raise StateError(f"the journal has a gap at offset {self.offset}. {_USE_A_SEED}")
        self._end = max(self._end, self._unread[-1].offset + 1)
        engine, value = self._state.engine, self._unread[0].value or b""
        entry, learning = open_record(value, self._state.position, engine.settings)
        if not self.offset:  # Whoever writes first sets the group's settings.
            engine.retune(learning)
        return entry

    def step_past(self) -> None:
        self._state.position.offset += 1
