"""Verdicts: what the filter answers for each event."""

from enum import IntEnum

import numpy as np
import pyarrow as pa

from filter.batches import Array, Ragged, struct


class Action(IntEnum):
    ALLOW = 0
    REVIEW = 1
    BLOCK = 2

    def __str__(self) -> str:
        return self.name.lower()


VERDICT = struct(
    time="f8",
    score="f8",
    priority="f8",
    model="i8",  # how many labels the model had learned
    action="u1",
)

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "stream": pa.string(),
        "time": pa.timestamp("us", "UTC"),
        "score": pa.float64(),
        "priority": pa.float64(),
        "action": pa.string(),
        "reasons": pa.list_(pa.string()),
        "model": pa.int64(),
    }
)
_ACTIONS = pa.array(map(str, Action))


def verdict_table(stream: str, ids: Ragged, verdicts: Array, reasons: pa.Array) -> pa.Table:
    untimed = np.isnan(verdicts["time"])
    microseconds = np.rint(np.where(untimed, 0, verdicts["time"]) * 1e6).astype(np.int64)
    columns = [
        ids.to_strings(),
        pa.repeat(stream, len(verdicts)),
        pa.array(microseconds, SCHEMA.field("time").type, mask=untimed),
        verdicts["score"],
        verdicts["priority"],
        _ACTIONS.take(verdicts["action"]),
        reasons,
        verdicts["model"],
    ]
    return pa.table(columns, schema=SCHEMA)
