"""Sparse feature vectors: what the features package makes and the learning package reads."""

from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from filter.batches import Array, Ragged, row_of, struct
from filter.compiled import accessor


class View(IntEnum):
    """One way of looking at an event. Each has its own linear model and step size."""

    LETTERS = 0  # character n-grams
    WORDS = 1  # words, marks and their pairs, and shapes such as a link
    HEADERS = 2  # of a mail
    FIELDS = 3  # categories, and binned numbers and profile facts
    DEVIATIONS = 4  # numbers, standardised


VIEWS = len(View)
FEATURE = struct(index="u4", value="f4")


class Vectors(NamedTuple):
    features: Ragged  # one row for each view of each event
    amounts: Array  # the money at stake, or NaN


def view_rows(events: Array) -> Array:
    """The rows of `Vectors.features` that belong to these events."""
    return np.ravel(events[:, None] * VIEWS + np.arange(VIEWS))


@accessor
def view_of(vectors: Vectors, event: int, view: int) -> Array:
    return row_of(vectors.features, event * VIEWS + view)


def as_rows(matrix: Any) -> Ragged:
    """The rows of a SciPy CSR matrix."""
    items = np.empty(matrix.nnz, FEATURE)
    items["index"], items["value"] = matrix.indices, matrix.data
    return Ragged(matrix.indptr.astype(np.int64), items)
