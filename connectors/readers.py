"""CSV, JSON Lines and Parquet files as streams of rows."""

import codecs
import csv
import io
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from connectors.errors import FileError
from connectors.rows import Column, Problem, Rows, convert, from_arrow, from_json, mask

_BLOCK_BYTES = 1 << 20
_COMPRESSION = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^(?i)[+-]?(nan|inf|infinity)$"
_NOT_AVAILABLE = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N"])


class Reader:
    """One file. `is_text` names the columns whose cells must never be taken for numbers."""

    def __init__(self, path: Path, is_text: Callable[[str], bool], max_bytes: int) -> None:
        self.path = path
        self.is_text = is_text
        self.max_bytes = max_bytes
        self.share_read = 0.0
        # The columns that the file declares, even empty ones. JSON Lines declares none.
        self.header: list[str] | None = None

    def batches(self) -> Iterator[Rows]:
        try:
            yield from self._batches()
        except (OSError, pa.ArrowException, csv.Error) as error:
            raise FileError(f"{self.path}: {error}") from error

    def error(self, row: int, problem: Problem) -> FileError:
        """An error that names where the file's `row`th row (from 0) stands."""
        column = f", column {problem.field}" if problem.field else ""
        return FileError(f"{self.path}, {self._place(row)}{column}: {problem.cause}")

    def _batches(self) -> Iterator[Rows]:
        raise NotImplementedError

    def _place(self, row: int) -> str:
        raise NotImplementedError

    @contextmanager
    def _open(self) -> Iterator[tuple[BinaryIO, Callable[[], float]]]:
        """The file's plain bytes, and a way to ask how much of it has been read."""
        with pa.OSFile(str(self.path)) as raw:
            size = max(raw.size(), 1)
            with pa.input_stream(raw, _COMPRESSION.get(self.path.suffix.lower())) as plain:
                yield io.BufferedReader(plain, _BLOCK_BYTES), lambda: raw.tell() / size


class JsonLinesReader(Reader):
    def _batches(self) -> Iterator[Rows]:
        for lines in self._blocks():
            yield from_json([line for line in lines if line.strip()], self.max_bytes)

    def _blocks(self) -> Iterator[list[bytes]]:
        with self._open() as (stream, share_read):
            rest = stream.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
            while block := stream.read(_BLOCK_BYTES):
                *lines, rest = (rest + block).split(b"\n")
                self.share_read = share_read()
                yield lines
                if len(rest) > self.max_bytes:
                    break  # The line is refused whatever follows, so its end isn't worth finding.
            yield rest.split(b"\n")

    def _place(self, row: int) -> str:
        lines = (line for block in self._blocks() for line in block)
        numbers = (number for number, line in enumerate(lines, 1) if line.strip())
        return f"line {next(islice(numbers, row, None))}"


class CsvReader(Reader):
    """Cells are typed one by one, as JSON's are, so no late row can contradict a guess."""

    _delimiter = ","

    def _batches(self) -> Iterator[Rows]:
        header_line, self.header = self._read_header()
        with closing(self._records()) as records:
            if len(list(islice(records, 2))) < 2:
                return
        unchecked = True
        with self._open() as (stream, share_read):
            try:
                for batch in pyarrow.csv.open_csv(
                    stream,
                    pyarrow.csv.ReadOptions(
                        column_names=self.header,
                        skip_rows=header_line - 1,
                        skip_rows_after_names=1,
                        block_size=max(self.max_bytes, _BLOCK_BYTES),
                        use_threads=False,
                    ),
                    pyarrow.csv.ParseOptions(
                        delimiter=self._delimiter,
                        newlines_in_values=True,
                        invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                    ),
                    pyarrow.csv.ConvertOptions(
                        column_types=dict.fromkeys(self.header, pa.binary())
                    ),
                ):
                    # Arrow lets a stray quote swallow the lines after it.
                    if unchecked and any(
                        b"\n" in c.buffers()[2].to_pybytes() for c in batch.columns
                    ):
                        if malformed := self._malformed():
                            raise malformed
                        unchecked = False
                    self.share_read = share_read()
                    yield self._typed(batch)
            except pa.ArrowInvalid as error:
                raise self._malformed() or FileError(f"{self.path}: {error}") from error

    def _read_header(self) -> tuple[int, list[str]]:
        with self._open() as (stream, _):
            lines = stream.read(1 << 16).decode("utf-8-sig", "replace").strip().splitlines() or [""]
        first = lines[0]
        # The header's marks are the candidates, and the rows tell them apart if they can.
        marks = "\t" if "\t" in first else "".join(mark for mark in ",;|" if mark in first)
        for sample in (first, "\n".join(line[:2000] for line in lines[:20]))[: len(marks)]:
            with suppress(csv.Error):
                self._delimiter = csv.Sniffer().sniff(sample, marks).delimiter
        with closing(self._records()) as records:
            header_line, cells = next(records, (0, []))
            for line, later in islice(records, 0 if any(map(self.is_text, cells)) else 5):
                if len(set(filter(self.is_text, later))) >= 2:
                    raise FileError(f"{self.path}: line {line} is the header; delete those above")
        if not cells:
            raise FileError(f"{self.path}: the file is empty")
        if "\0" in first or "\ufffd" in first:
            raise FileError(f"{self.path}, line 1: not UTF-8 text; save the file as UTF-8")
        names = [cell.strip() or f"column {place}" for place, cell in enumerate(cells, 1)]
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise FileError(f"{self.path}: {count} columns are named {name}")
        return header_line, names

    def _typed(self, batch: pa.RecordBatch) -> Rows:
        filled = np.zeros(batch.num_rows, bool)
        for cells in batch.columns:
            filled |= pc.binary_length(cells).to_numpy() > 0
        raw = from_arrow(batch if filled.all() else batch.filter(filled))
        rows = Rows(raw.count, problems=raw.problems)
        for column in raw.columns:
            texts, garbled = convert(column, lambda cells: cells.cast(pa.string()))
            for cell in garbled:
                rows.refuse(cell.rows, "not UTF-8 text; save the file as UTF-8", column.name)
            for text in texts:
                text = text.where(pc.binary_length(text.values).to_numpy() > 0)
                rows.columns += [text] if self.is_text(text.name) else _split_numbers(text)
        rows.columns = [column for column in rows.columns if len(column.rows)]
        return rows

    def _records(self, strict: bool = False) -> Generator[tuple[int, list[str]]]:
        """Each record with its first line. Slow, but Arrow doesn't count lines."""
        csv.field_size_limit(sys.maxsize)
        with self._open() as (stream, _):
            text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace", newline="")
            records, line = csv.reader(text, delimiter=self._delimiter, strict=strict), 1
            try:
                for cells in records:
                    if any(cells) and (len(cells) > 1 or cells[0].strip()):
                        yield line, cells
                    line = records.line_num + 1
            except csv.Error as error:
                cause = "a quote opens a cell but doesn't end it"
                raise FileError(f"{self.path}, line {line}: {cause}") from error

    def _place(self, row: int) -> str:
        with closing(self._records()) as records:
            return f"line {next(islice(records, row + 1, None))[0]}"

    def _malformed(self) -> FileError | None:
        width = len(self.header or ())
        with closing(self._records(strict=True)) as records:
            for line, cells in records:
                if len(cells) != width:
                    cause = f"{len(cells)} cells, but the header has {width}"
                elif sum(map(len, cells)) > self.max_bytes:
                    cause = f"the row is over the limit of {self.max_bytes:,} bytes"
                else:
                    continue
                return FileError(f"{self.path}, line {line}: {cause}")
        return None


def _split_numbers(column: Column) -> list[Column]:
    """A CSV column's numbers, and the rest of it."""
    name, rows, cells = column
    parts = []
    try:
        cells[:8].cast(pa.float64())  # A failing cast is slow, so a few cells try first.
        numbers = Column(name, rows, cells.cast(pa.float64()))
    except pa.ArrowInvalid:
        trimmed = Column(name, rows, pc.ascii_trim_whitespace(cells))
        numeric = mask(pc.match_substring_regex(trimmed.values, _NUMBER))
        absent = mask(pc.is_in(trimmed.values, _NOT_AVAILABLE))
        numbers = trimmed.where(numeric)
        numbers = numbers._replace(values=numbers.values.cast(pa.float64()))
        parts.append(trimmed.where(~numeric & ~absent))
    return [numbers.where(np.isfinite(numbers.values.to_numpy())), *parts]


class ParquetReader(Reader):
    def _batches(self) -> Iterator[Rows]:
        from pyarrow.parquet import ParquetFile

        with self._open() as (stream, _):
            # Parquet is read from its end, which a compressed stream can't offer.
            packed = self.path.suffix.lower() in _COMPRESSION
            source = pa.BufferReader(stream.read()) if packed else self.path
            with ParquetFile(source) as file:
                meta, done = file.metadata, 0
                self.header = file.schema_arrow.names
                size = sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups))
                fitting = 2 * _BLOCK_BYTES * meta.num_rows // max(size, 1)
                for batch in file.iter_batches(min(max(fitting, 64), 16384)):
                    done += batch.num_rows
                    self.share_read = done / meta.num_rows
                    yield from_arrow(batch)

    def _place(self, row: int) -> str:
        return f"row {row + 1}"


_READERS: dict[str, type[Reader]] = {
    ".csv": CsvReader,
    ".tsv": CsvReader,
    ".jsonl": JsonLinesReader,
    ".ndjson": JsonLinesReader,
    ".json": JsonLinesReader,
    ".parquet": ParquetReader,
}


def open_reader(path: Path, is_text: Callable[[str], bool], max_bytes: int) -> Reader:
    """The reader for a file's ending, which may be followed by that of a compression."""
    plain = path.with_suffix("") if path.suffix.lower() in _COMPRESSION else path
    if reader := _READERS.get(plain.suffix.lower()):
        return reader(path, is_text, max_bytes)
    raise FileError(f"{path}: the name must end in {', '.join(_READERS)}, with or without .gz")
