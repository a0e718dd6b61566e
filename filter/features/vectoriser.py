"""An event and its facts as one sparse vector for each view."""

import numpy as np

from filter.batches import Array, Ragged, row_of
from filter.compiled import inner, kernel
from filter.features import fields, text
from filter.features.disguises import Disguise, unmask
from filter.features.fields import Sink
from filter.features.profiles import amount_of
from filter.features.text import Workspace
from filter.records.events import Content, text_of
from filter.records.roles import Role
from filter.records.vectors import FEATURE, VIEWS, Vectors, View

# The most features that a byte of text can give over all views, and a text besides those.
_PER_BYTE, _PER_TEXT = 6, 16
_NEWLINE = ord("\n")


class Vectoriser:
    """Holds no state that shows in its results, but is for one thread at a time."""

    def __init__(self, bits: int) -> None:
        self._seen = np.zeros(1 << bits - 3, np.uint8)

    def __call__(self, content: Content, facts: Ragged) -> Vectors:
        return self._run(content, facts, False)[0]

    def traced(self, content: Content, facts: Ragged) -> tuple[Vectors, Workspace]:
        """The vectors, and a workspace whose `origins` say where each feature came from."""
        return self._run(content, facts, True)

    def _run(self, content: Content, facts: Ragged, trace: bool) -> tuple[Vectors, Workspace]:
        count = len(content.times)
        room = (
            _PER_BYTE * len(content.text.items)
            + fields.PER_CELL * len(content.cells.items)
            + fields.PER_FACT * len(facts.items)
            + (fields.PER_EVENT + _PER_TEXT) * count
        )
        features = Ragged(np.zeros(count * VIEWS + 1, np.int64), np.empty(room, FEATURE))
        vectors = Vectors(features, np.empty(count))
        longest = (content.text.lengths + content.cells.lengths).max(initial=0)
        work = Workspace.for_text(longest, self._seen, np.empty(room * trace, np.int32))
        _vectorise(content, facts, work, np.empty(fields.CROSSED, np.int64), vectors)
        return vectors, work


@kernel
def _vectorise(
    content: Content, facts: Ragged, work: Workspace, crossed: Array, vectors: Vectors
) -> None:
    starts = vectors.features.starts
    for event in range(len(content.times)):
        cells = row_of(content.cells, event)
        vectors.amounts[event] = amount_of(cells)
        length, disguises = plain_text(content, event, work)
        codes = work.codes[:length]
        tokens = work.tokens[: text.tokenise(work, codes)]
        # Where spacing has run words together, the letters must speak for them.
        lost = text.run_together(tokens) if disguises & Disguise.SPACED.value else 0.0
        for view in range(VIEWS):
            row = event * VIEWS + view
            out, count = vectors.features.items[starts[row] :], 0
            sink = Sink(out, work.mask, work.origins)
            if view == View.FIELDS:
                count = fields.field_features(content, event, row_of(facts, event), crossed, sink)
            elif view == View.DEVIATIONS:
                count = fields.deviation_features(row_of(facts, event), len(cells), sink)
            elif view == View.HEADERS:
                count = _header_features(content, event, work, out)
            elif not len(codes):
                pass
            elif view == View.LETTERS:
                count = text.letter_features(work, codes, out)
                text.finish(work, out[:count], 1 + lost)
            else:
                count = text.word_features(work, codes, tokens, disguises, out)
                text.finish(work, out[:count], 1 - 0.6 * lost)
            starts[row + 1] = starts[row] + count


@inner
def plain_text(content: Content, event: int, work: Workspace) -> tuple[int, int]:
    """Put all the event's text in `work.codes`. Returns its length, and its disguises."""
    length = disguises = 0
    for cell in row_of(content.cells, event):
        if cell.role == Role.TEXT:
            count, found = unmask(work.table, text_of(content, event, cell), work.codes[length:])
            work.codes[length + count] = _NEWLINE
            length, disguises = length + count + 1, disguises | found
    return length, disguises


@inner
def _header_features(content: Content, event: int, work: Workspace, out: Array) -> int:
    count = 0
    for cell in row_of(content.cells, event):
        if cell.role == Role.MAIL:
            count = text.add_distinct(work, out, count, 0, -1)
            count = text.header_features(work, text_of(content, event, cell), out, count)
    return text.finish(work, out[:count], 1.0)
