"""The order in which a batch's events are scored and labels are learned.

Profiles and models each run over the same steps in one compiled loop, so results don't depend on
where batches begin and end.
"""

from enum import IntEnum

from filter.batches import struct


class Act(IntEnum):
    SCORE = 0  # a new event: score it, and remember it
    RESCORE = 1  # a known id: score it, and leave no trace
    LEARN = 2


STEP = struct(
    example="i8",  # the event's row in the batch
    loss="f8",  # for LEARN: the harm done, or NaN
    delay="f8",  # for LEARN, from the profiles: how old the event is on the stream's clock
    hindsight="f8",  # for LEARN, from the model: its log odds just before it learns
    act="u1",
    alarm="?",  # for LEARN, from the model: whether this label showed that the loss has risen
    label="i1",  # for LEARN
    replaces="i1",  # for LEARN: the label that this one corrects, or UNKNOWN
)
