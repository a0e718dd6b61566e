"""Files as people have them, read as streams of rows."""

from collections.abc import Sequence
from pathlib import Path

from connectors.files.delimited import DelimitedReader, SheetReader
from connectors.files.mailboxes import ARCHIVES, MailReader
from connectors.files.reader import COMPRESSION, Expected, Reader, Reading, open_plain
from connectors.files.typed import JsonReader, ParquetReader

__all__ = ["Expected", "Reader", "Reading", "open_readers"]

_BY_ENDING: dict[str, type[Reader]] = {
    **dict.fromkeys([".csv", ".tsv"], DelimitedReader),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], JsonReader),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], SheetReader),
    **dict.fromkeys([".mbox", ".eml", *ARCHIVES], MailReader),
    ".parquet": ParquetReader,
}
# For a name that doesn't say, as that of standard input doesn't.
_BY_START: dict[tuple[bytes, ...], type[Reader]] = {
    (b"{", b"[{", b"[\n"): JsonReader,
    (b"PAR1",): ParquetReader,
    (b"From ",): MailReader,
}


def open_readers(paths: Sequence[Path], reading: Reading) -> list[Reader]:
    """One for each file. Mailboxes share one, so that a folder of spam mixes with one of ham."""
    kinds = list(map(_kind, paths))
    if all(kind is MailReader for kind in kinds):
        return [MailReader(paths[0], reading, paths[1:])]
    return [kind(path, reading) for kind, path in zip(kinds, paths, strict=True)]


def _kind(path: Path) -> type[Reader]:
    if path.is_dir():
        return MailReader
    plain = path.with_suffix("") if path.suffix.lower() in COMPRESSION else path
    if known := _BY_ENDING.get(plain.suffix.lower()):
        return known
    with open_plain(path) as (stream, _):
        start = stream.read(8).removeprefix(b"\xef\xbb\xbf")
    kinds = (kind for starts, kind in _BY_START.items() if start.startswith(starts))
    return next(kinds, DelimitedReader)
