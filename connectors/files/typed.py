"""JSON and Parquet files, whose values have their types already."""

import codecs
import re
from collections.abc import Generator, Iterator
from itertools import islice

import msgspec
import pyarrow as pa

from connectors.errors import FileError
from connectors.files.reader import BLOCK_BYTES, COMPRESSION, NOT_UTF8, Reader, open_plain
from connectors.rows import Problem, Rows, from_arrow, from_json


class JsonReader(Reader):
    """An object on each line, or one array of objects, which is held in memory."""

    _unit = "line"

    def error(self, row: int, problem: Problem) -> FileError:
        _, line = self._numbered(row)
        is_utf8 = b"\0" not in line and line.decode(errors="ignore").encode() == line
        return super().error(row, problem if is_utf8 else Problem(NOT_UTF8))

    def _batches(self) -> Generator[Rows]:
        for lines in self._blocks():
            yield from_json([line for line in lines if line.strip()], self.reading.max_bytes)

    def _blocks(self) -> Iterator[list[bytes]]:
        with open_plain(self.path, self.reading.encoding) as (stream, share_read):
            rest = stream.read(BLOCK_BYTES >> 4).removeprefix(codecs.BOM_UTF8)
            if re.match(rb"\s*\[\s*[{\]]", rest):
                yield from self._items(rest + stream.read())
                return
            if self.path.suffix.lower() == ".json" and _is_wrapper(rest):
                raise FileError(f"{self.path}: one object holds the events. Save just their array")
            while block := stream.read(BLOCK_BYTES):
                *lines, rest = (rest + block).split(b"\n")
                self.share_read = share_read()
                yield lines
                if len(rest) > self.reading.max_bytes:
                    break  # The line is refused whatever follows, so its end isn't worth finding.
            yield rest.split(b"\n")

    def _items(self, array: bytes) -> Iterator[list[bytes]]:
        self._unit = "item"
        try:
            items = msgspec.json.decode(array, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise FileError(f"{self.path}: {error}") from error
        step = max(BLOCK_BYTES * len(items) // len(array), 1)
        for start in range(0, len(items), step):
            self.share_read = start / len(items)
            yield list(map(bytes, items[start : start + step]))

    def _numbered(self, row: int) -> tuple[int, bytes]:
        lines = enumerate((line for block in self._blocks() for line in block), 1)
        return next(islice(((number, line) for number, line in lines if line.strip()), row, None))

    def _place(self, row: int) -> str:
        return f"{self._unit} {self._numbered(row)[0]}"


def _is_wrapper(start: bytes) -> bool:
    """Whether it is one object around many: an API's answer, or a data frame by its columns."""
    return not re.search(rb"\}\s*\n\{", start) and bool(re.search(rb'\[\s*\{|\{\s*"0"', start))


class ParquetReader(Reader):
    def _batches(self) -> Generator[Rows]:
        from pyarrow.parquet import ParquetFile

        with open_plain(self.path) as (stream, _):
            # Parquet is read from its end, which a compressed stream can't offer.
            packed = self.path.suffix.lower() in COMPRESSION
            source = pa.BufferReader(stream.read()) if packed else self.path
            with ParquetFile(source) as file:
                meta, done = file.metadata, 0
                self.header = file.schema_arrow.names
                size = sum(meta.row_group(i).total_byte_size for i in range(meta.num_row_groups))
                fitting = 2 * BLOCK_BYTES * meta.num_rows // max(size, 1)
                for batch in file.iter_batches(min(max(fitting, 64), 16384)):
                    done += batch.num_rows
                    self.share_read = done / meta.num_rows
                    yield from_arrow(batch)

    def _place(self, row: int) -> str:
        return f"row {row + 1}"
