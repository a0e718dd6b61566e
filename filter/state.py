"""The state folder: a ledger, and snapshots that each say how much of it they go with."""

import fcntl
import logging
import os
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from connectors.writers import replacing
from filter.engine import Engine
from filter.errors import StateError, UsageError
from filter.feedback.ledger import Extent
from filter.feedback.shelf import open_database
from filter.packing import DamagedError, pack, unpack
from filter.records.labels import Labels
from filter.records.roles import overlaid
from filter.settings import RoleSettings, Settings, first_difference
from filter.stream import Learned

logger = logging.getLogger(__name__)

# Of snapshots, the ledger and journal records, and of the features and learning that they rely on.
FORMAT_VERSION = 1
_HEADER = re.compile(rb"filter snapshot (\d+)\n")
_KEPT = 2


class Position(msgspec.Struct):
    """The state is that of `base`, followed by the records of `journal` before `offset`."""

    base: str = ""  # empty for a model that began with no knowledge
    journal: str | None = None
    offset: int = 0

    def branch(self) -> None:
        """Note that the state holds something that the journal doesn't."""
        self.base = uuid.uuid4().hex


class _StreamSnapshot(msgspec.Struct):
    learned: Learned
    extent: Extent


class _Snapshot(msgspec.Struct):
    position: Position
    learning: dict[str, Any]
    roles: dict[str, RoleSettings]
    early: Labels
    streams: dict[str, _StreamSnapshot]


class State:
    """An engine that can be saved. What isn't saved is gone when the state is closed."""

    def __init__(self, folder: Path, engine: Engine) -> None:
        self.folder, self.engine = folder, engine
        self.position = Position()
        self.roles = {name: stream.roles for name, stream in engine.settings.streams.items()}
        self._extents: dict[str, Extent] = {}

    def save(self) -> None:
        """Ledger first: a snapshot must never speak of rows that a crash could lose."""
        engine, streams = self.engine, {}
        for name, stream in engine.streams.items():
            stream.ledger.flush()
            if stream.events:
                streams[name] = _StreamSnapshot(stream.state, stream.ledger.extent())
        engine.database.commit()
        learning, early = engine.settings.learning(), engine.early.labels()
        older = self._snapshots()
        number = int(older[0].stem.removeprefix("snapshot-")) + 1 if older else 1
        with replacing(self.folder / f"snapshot-{number:010}.bin") as file:
            file.write(b"filter snapshot %d\n" % FORMAT_VERSION)
            file.write(pack(_Snapshot(self.position, learning, self.roles, early, streams)))
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self.folder)
        for path in older[_KEPT - 1 :]:
            path.unlink()
        # The snapshot before this one may be needed again, and so may its rows.
        for name, extent in self._extents.items():
            engine.streams[name].ledger.drop_outside(extent)
        engine.database.commit()
        self._extents = {name: stream.extent for name, stream in streams.items()}

    def restore(self) -> None:
        """Go back to the newest snapshot that is whole, ledger and all."""
        if snapshot := self._newest_whole():
            self._check(snapshot)
            self.position = snapshot.position
            self.engine.early.hold(snapshot.early)
            for name in self.roles.keys() & snapshot.roles.keys():
                self.roles[name] = overlaid(snapshot.roles[name], self.roles[name])
            for name, saved in snapshot.streams.items():
                self.engine.streams[name].state = saved.learned
                self._extents[name] = saved.extent
        for name, stream in self.engine.streams.items():
            stream.ledger.rewind(self._extents.get(name, Extent()))
        self.engine.database.commit()
        for draft in self.folder.glob(".snapshot-*.tmp"):
            draft.unlink()

    def _snapshots(self) -> list[Path]:
        return sorted(self.folder.glob(f"snapshot-{'[0-9]' * 10}.bin"), reverse=True)

    def _newest_whole(self) -> _Snapshot | None:
        damaged: list[Path] = []
        for path in self._snapshots():
            try:
                snapshot = _read(path)
            except DamagedError:
                damaged.append(path)
                continue
            for newer in damaged:
                logger.warning("%s is damaged; going back to %s", newer, path.name)
                newer.replace(newer.with_suffix(".damaged"))
            return snapshot
        if damaged:
            raise StateError(
                f"every snapshot in {self.folder} is damaged. Restore the folder from a backup, or "
                "move it away to rebuild the state from the journal"
            )
        return None

    def _check(self, snapshot: _Snapshot) -> None:
        if difference := first_difference(self.engine.settings.learning(), snapshot.learning):
            raise UsageError(
                f"the state in {self.folder} was learned with {difference}. "
                "Set it back, or use another state folder"
            )
        if lost := snapshot.streams.keys() - self.engine.streams.keys():
            raise UsageError(
                f"the state in {self.folder} has the stream {min(lost)}, and the settings don't"
            )


@contextmanager
def open_state(folder: Path, settings: Settings) -> Iterator[State]:
    """The folder's state, for this process alone."""
    with ExitStack() as stack:
        try:
            # Private, because the ledger holds the events themselves.
            folder.mkdir(0o700, parents=True, exist_ok=True)
            fcntl.flock(
                stack.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB
            )
        except BlockingIOError:
            raise StateError(f"another process is using the state in {folder}") from None
        except OSError as error:
            raise StateError(f"can't keep state in {folder}: {error.strerror}") from error
        try:
            (folder / "ledger.sqlite").touch(0o600)
            engine = Engine(settings, open_database(str(folder / "ledger.sqlite")))
            stack.callback(engine.close)
            state = State(folder, engine)
            state.restore()
            yield state
        except (sqlite3.Error, DamagedError) as error:
            raise StateError(f"the ledger in {folder} can't be used: {error}") from error


def _read(path: Path) -> _Snapshot:
    data = path.read_bytes()
    if not (header := _HEADER.match(data)):
        raise DamagedError("no header")
    if int(header[1]) != FORMAT_VERSION:
        raise StateError(f"{path} has format {int(header[1])}; this release reads {FORMAT_VERSION}")
    return unpack(data[header.end() :], _Snapshot)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
