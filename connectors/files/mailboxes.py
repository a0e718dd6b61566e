"""Mail as mbox files, Maildirs, folders of .eml, or archives of those."""

import email.parser
import email.utils
import mailbox
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from connectors.errors import FileError
from connectors.files.reader import BLOCK_BYTES, COMPRESSION, Reader, Reading, open_plain
from connectors.rows import Rows, from_arrow

ARCHIVES = (".tar", ".tgz", ".zip")
MAX_MAIL_BYTES = 64 << 20
_LABELS = {"spam": "spam", "junk": "spam", "ham": "ham", "inbox": "ham"}
_NOT_MAIL = re.compile(r"\..*|dovecot.*|maildirfolder|subscriptions|cmds|.*\.msf", re.IGNORECASE)
_SCHEMA = pa.schema(
    {"id": pa.string(), "time": pa.timestamp("s"), "label": pa.string(), "mail": pa.binary()}
)


class _Mail(NamedTuple):
    id: str
    time: int | None
    label: str | None
    read: Callable[[], bytes]


class MailReader(Reader):
    """Labels come from an `index` as TREC's corpora have, or from names such as spam and ham."""

    has_own_order = False

    def __init__(self, path: Path, reading: Reading, others: Sequence[Path] = ()) -> None:
        super().__init__(path, reading)
        self._paths = [path, *others]
        self._mails: list[_Mail] = []

    def _batches(self) -> Generator[Rows]:
        with ExitStack() as stack:
            self._mails = mails = [mail for path in self._paths for mail in _mails_at(path, stack)]
            if not mails:
                raise FileError(f"{self.path}: no mail was found")
            if len({mail.label for mail in mails}) > 1 and any(mail.time for mail in mails):
                mails.sort(key=lambda mail: mail.time or 0)  # or all spam would come after all ham
            batch, size = [], 0
            for number, mail in enumerate(mails, 1):
                batch.append({**mail._asdict(), "mail": (source := mail.read())})
                size += len(source)
                if size >= BLOCK_BYTES or number == len(mails):
                    self.share_read = number / len(mails)
                    yield from_arrow(pa.RecordBatch.from_pylist(batch, _SCHEMA))
                    batch, size = [], 0

    def _place(self, row: int) -> str:
        return f"mail {self._mails[row].id}"


def _mails_at(path: Path, stack: ExitStack) -> Iterator[_Mail]:
    name, root = path.resolve().name, path
    if {*map(str.lower, path.suffixes[-2:])} & {*ARCHIVES, *COMPRESSION} and path.is_file():
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _unpack(path, root)
    files = [root] if root.is_file() else sorted(filter(Path.is_file, root.rglob("*")))
    if indexes := [file for file in files if file.name == "index"]:
        yield from _indexed(indexes[0], root)
        return
    for file in files:
        place = Path(name, file.relative_to(root))
        if _NOT_MAIL.fullmatch(file.name) or (file.parent.name == "tmp" and file != root):
            continue
        # A file of one mail may be named after its subject, which says nothing of its label.
        label = _label(place if (boxed := _boxed(file, stack)) else place.parent)
        for number, read in enumerate(boxed, 1):
            yield _dated(f"{place}#{number}", label, read)
        if not boxed:
            yield _dated(str(place), label, partial(_read, file))


def _boxed(file: Path, stack: ExitStack) -> list[Callable[[], bytes]]:
    """An mbox's mails. A lone mail often begins as one does, and is none."""
    with file.open("rb") as start:
        if start.read(5) != b"From " or file.suffix.lower() == ".eml":
            return []
    box = mailbox.mbox(file)
    if len(box) == 1 and file.suffix.lower() != ".mbox":
        box.close()
        return []
    stack.callback(box.close)
    return [partial(box.get_bytes, key) for key in box.iterkeys()]


def _unpack(path: Path, folder: Path) -> None:
    try:
        if path.suffix.lower() == ".zip":
            shutil.unpack_archive(path, folder, "zip")
        elif {".tar", ".tgz"} & set(path.suffixes):
            shutil.unpack_archive(path, folder, "tar", filter="data")
        else:
            with open_plain(path) as (plain, _), (folder / path.stem).open("wb") as file:
                shutil.copyfileobj(plain, file)
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        raise FileError(f"{path}: {error}") from error


def _indexed(index: Path, root: Path) -> Iterator[_Mail]:
    for number, line in enumerate(index.read_text("utf-8-sig").splitlines(), 1):
        label, _, name = line.strip().partition(" ")
        if not label:
            continue
        file = (index.parent / name.strip()).resolve()
        if not (file.is_file() and file.is_relative_to(root.resolve())):
            raise FileError(f"the index, line {number}: expected a label, then a mail beside it")
        yield _Mail(file.name, None, label, partial(_read, file))


def _read(file: Path) -> bytes:
    if file.stat().st_size > MAX_MAIL_BYTES:
        raise FileError(f"{file}: over the limit of {MAX_MAIL_BYTES:,} bytes for a mail")
    return file.read_bytes()


def _dated(place: str, label: str | None, read: Callable[[], bytes]) -> _Mail:
    head = re.split(rb"\r?\n\r?\n", read(), maxsplit=1)[0]
    headers = email.parser.BytesHeaderParser().parsebytes(head)
    # The last server's stamp, since a spammer's own date may be anything.
    stamps = (str(headers.get("received", "")).rpartition(";")[2], str(headers.get("date", "")))
    dates = (
        date for date in map(email.utils.parsedate_tz, stamps) if date and 1970 < date[0] < 2200
    )
    time = next(map(email.utils.mktime_tz, dates), None)
    return _Mail(place.encode(errors="replace").decode(), time, label, read)


def _label(place: Path) -> str | None:
    """By the innermost name that has one such word, as in easy_ham/1.eml or .Junk/cur/1."""
    for part in reversed(place.parts):
        words = re.findall(r"[a-z]+", part.lower())
        if len(said := {_LABELS[word] for word in words if word in _LABELS}) == 1:
            return "ham" if {"not", "non", "no"} & set(words) else said.pop()
    return None
