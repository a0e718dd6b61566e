"""Events, as the engine sees them."""

from typing import NamedTuple

import numpy as np

from filter.batches import Array, Ragged, Struct, row_of, struct
from filter.compiled import accessor

# One value of one field: a number, or a span of the event's text.
CELL = struct(number="f8", field="u4", start="u4", stop="u4", role="u1")


class Events(NamedTuple):
    """Each event lists the cells it has, ordered by name, so events needn't share a schema."""

    ids: Ragged
    times: Array  # seconds from 1970, or NaN
    cells: Ragged
    text: Ragged  # UTF-8
    names: dict[int, str]  # by a cell's `field`

    @classmethod
    def none(cls) -> "Events":
        no_rows = np.zeros(0, np.int64)
        no_text = Ragged.with_lengths(no_rows, np.uint8)
        return cls(no_text, np.zeros(0), Ragged.with_lengths(no_rows, CELL), no_text, {})

    @property
    def content(self) -> "Content":
        return Content(self.times, self.cells, self.text)


class Content(NamedTuple):
    """The part of `Events` that kernels read."""

    times: Array
    cells: Ragged
    text: Ragged


@accessor
def text_of(content: Content, event: int, cell: Struct) -> Array:
    return row_of(content.text, event)[cell.start : cell.stop]
