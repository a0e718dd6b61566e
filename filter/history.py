"""Files of past events, with their labels falling due as they would have in real life."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.readers import Reader, open_reader
from connectors.rows import Rows
from filter.batches import Array, concat, size, take
from filter.errors import UsageError
from filter.features.clock import CLOCK, steady
from filter.feedback.delays import Delay, Due, Pending, Timetable
from filter.hashing import hash_name
from filter.records import labels as label_records
from filter.records.decoding import by_role, decode_events
from filter.records.events import Events
from filter.records.labels import ANY_STREAM, UNKNOWN, Labels
from filter.records.roles import Role, Roles
from filter.settings import Settings


class Page(NamedTuple):
    """Some of a file's events, with what its label and loss columns say of them."""

    events: Events
    values: Array
    losses: Array


class EventFiles:
    """Stops at the first row that it can't read, with the file, line and column."""

    def __init__(
        self,
        paths: Sequence[Path],
        roles: Roles,
        max_bytes: int,
        *,
        required: Collection[str] = (),
        id_prefix: str = "row",
        first_id: int = 1,
    ) -> None:
        self.roles, self._required = roles, required
        self.tally: Counter[tuple[str, Role]] = Counter()
        self._readers = [open_reader(path, roles.is_text, max_bytes) for path in paths]
        self._id_prefix, self._next_id = id_prefix, first_id

    @property
    def share_read(self) -> float:
        return sum(reader.share_read for reader in self._readers) / len(self._readers)

    def has(self, role: Role) -> bool:
        return any(role == found for _, found in list(self.tally))

    def pages(self) -> Iterator[tuple[Page, Rows]]:
        for reader in self._readers:
            has_ids = None
            for done, rows in _numbered(reader):
                if has_ids is None:
                    has_ids = self._check_columns(reader, rows)
                ids = None if has_ids else self._generated_ids(rows.count)
                events, aside, tally = decode_events(rows, self.roles, ids)
                if not has_ids and aside[Role.ID]:
                    rows.refuse(aside[Role.ID][0].rows, "has an id, but the first rows have none")
                values = label_records.label_values(rows, aside[Role.LABEL])
                losses = label_records.losses(rows, aside[Role.LOSS])
                _raise_first_problem(reader, done, rows)
                self.tally += tally
                self._next_id += rows.count
                yield Page(events, values, losses), rows
            if has_ids is not None and reader.header is None:
                self._require(reader.path, [name for name, _ in self.tally])

    def _check_columns(self, reader: Reader, rows: Rows) -> bool:
        """Refuse a role for a column that the file lacks. Returns whether it has ids."""
        names = [*(reader.header or ()), *(column.name for column in rows.columns)]
        if reader.header is not None:  # A JSON field may first appear on the last line.
            self._require(reader.path, names)
        return any(self.roles.of(name) == Role.ID for name in names)

    def _require(self, path: Path, names: Sequence[str]) -> None:
        known = {name.lower() for name in names} | {n.lower().rpartition(".")[0] for n in names}
        for name in self._required:
            if name.lower() not in known:
                shown = ", ".join(list(dict.fromkeys(names))[:40])
                raise UsageError(f"{path} has no column {name}. It has: {shown}")

    def _generated_ids(self, count: int) -> pa.Array:
        numbers = pa.array(np.arange(count) + self._next_id).cast(pa.string())
        return pc.binary_join_element_wise(self._id_prefix, numbers, "-")


class LabelSchedule:
    """Says which labels fall due among each page's events."""

    def __init__(self, delay: Delay, stream: str, events_before: int = 0) -> None:
        self._delay, self._stream = delay, hash_name(stream)
        self._column, self._file = Timetable(), Timetable()
        self._needs_times = None if delay.in_events else "a duration for --delay"
        self._events, self._clock = events_before, np.zeros(1, CLOCK)

    def add_file(self, path: Path, settings: Settings) -> None:
        """Labels that each fall due at their own time."""
        reader = open_reader(path, label_records.is_text, settings.limits.record_bytes)
        self._needs_times = "--labels"
        batches, has_labels = [Labels.none()], False
        for done, rows in _numbered(reader):
            labels = label_records.decode_labels(rows, settings.streams)
            items = labels.items
            given = items["value"] != UNKNOWN
            has_labels |= given.any()
            untimed = np.flatnonzero(given & np.isnan(items["time"]))
            rows.refuse(untimed, "no time, so there is no telling when the label became known")
            _raise_first_problem(reader, done, rows)
            ours = np.isin(items["stream"], (self._stream, ANY_STREAM))
            items["stream"] = self._stream
            batches.append(take(labels, np.flatnonzero(given & ours)))
        labels = concat(batches)
        if len(batches) > 1 and not has_labels:
            raise UsageError(f"{path} has no labels. It needs the columns id, label and time")
        labels = take(labels, np.argsort(labels.items["time"], kind="stable"))
        labels.items["origin"] = np.arange(size(labels))
        self._file.add(Pending(labels, labels.items["time"].copy()))

    def check_times(self, files: EventFiles) -> None:
        if self._needs_times and not files.has(Role.TIME):
            raise UsageError(f"{self._needs_times} needs a column with the role time")

    def advance(self, page: Page, lateness: Array | None = None) -> Due:
        """`lateness` gives each event its own share of the delay."""
        count, times = size(page), page.events.times.copy()
        numbers = self._events + np.arange(count, dtype=float)
        self._events += count
        owners = np.flatnonzero(page.values != UNKNOWN)
        own = page if len(owners) == count else take(page, owners)
        if self._needs_times:
            steady(self._clock, times)
        clock = numbers if self._delay.in_events else times
        delays = self._delay.length * (1 if lateness is None else lateness[owners])
        deadlines = clock[owners] + (np.floor(delays) + 1 if self._delay.in_events else delays)
        # Dated backwards, so an id's first row outranks its repeats, and any later label both.
        labels = Labels.of(own.events.ids, own.values, own.losses, -1 - numbers[owners])
        labels.items["stream"], labels.items["origin"] = self._stream, numbers[owners]
        pending = Pending(labels, deadlines)
        nothing = Pending(Labels.none(), np.zeros(0))
        due = self._column.advance(clock, pending, owners)
        from_file = self._file.advance(times, nothing, owners[:0])
        return concat([due, from_file]) if size(from_file) else due

    def drain(self) -> Due:
        return concat([self._column.drain(), self._file.drain()])


def sample_roles(path: Path, roles: Roles, max_bytes: int) -> set[Role]:
    """The roles that fields take in a file's first rows."""
    with closing(_numbered(open_reader(path, roles.is_text, max_bytes))) as batches:
        _, rows = next(batches, (0, Rows(0)))
    return {
        role
        for whole in rows.columns
        for role, part in by_role(rows, whole, roles)
        if len(part.rows)
    }


def _numbered(reader: Reader) -> Generator[tuple[int, Rows]]:
    """Each batch that has rows, with the count of rows before it."""
    done = 0
    for rows in reader.batches():
        if rows.count:
            yield done, rows
            done += rows.count


def _raise_first_problem(reader: Reader, done: int, rows: Rows) -> None:
    if rows.problems:
        first = min(rows.problems)
        raise reader.error(done + first, rows.problems[first])
