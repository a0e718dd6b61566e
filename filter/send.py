"""A file's events into Kafka, each label following at its delay."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from connectors.rows import Rows
from connectors.transport import Transport
from filter.batches import size
from filter.connections import topics
from filter.feedback.delays import Delay, Due
from filter.history import EventFiles, LabelSchedule
from filter.records.labels import BAD
from filter.records.roles import Role, Roles
from filter.settings import Settings

_Message = tuple[bytes, bytes]
_encode = msgspec.json.Encoder(decimal_format="number").encode


def send_file(
    path: Path,
    stream: str,
    delay: Delay,
    settings: Settings,
    transport: Transport,
    progress: Callable[[int, float], None],
) -> tuple[int, int]:
    """Returns how many events and labels were sent."""
    roles = Roles(settings.streams[stream].roles)
    # Generated ids follow the file's content, so sending it twice teaches nothing twice.
    with path.open("rb") as file:
        prefix = hashlib.file_digest(file, "sha256").hexdigest()[:12]
    files = EventFiles([path], roles, settings.limits.record_bytes, id_prefix=prefix)
    schedule = LabelSchedule(delay, stream)
    events_topic, feedback = settings.stream_topic(stream), settings.topic("feedback")
    transport.create_topics([t for t in topics(settings) if t.name in (events_topic, feedback)])

    sent = labelled = 0
    for page, rows in files.pages():
        schedule.check_times(files)
        events = _events(rows, roles, page.events.ids.to_strings().to_pylist())
        due = schedule.advance(page)
        done = 0
        for position, label in zip(due.positions.tolist(), _labels(due, stream), strict=True):
            if position > done:
                transport.send(events_topic, events[done:position])
            transport.send(feedback, [label])
            done = position
        transport.send(events_topic, events[done:])
        sent, labelled = sent + len(events), labelled + size(due)
        progress(sent, files.share_read)
    last = _labels(schedule.drain(), stream)
    transport.send(feedback, last)
    transport.flush()
    return sent, labelled + len(last)


def _events(rows: Rows, roles: Roles, ids: list[str]) -> list[_Message]:
    """Each row as JSON with dotted names, without what would give its label away."""
    events: list[dict[str, Any]] = [{roles.id_field: id} for id in ids]
    for name, owners, values in rows.columns:
        if roles.of(name) in (Role.ID, Role.LABEL, Role.LOSS, Role.IGNORE):
            continue
        plain = values.cast("string") if pa.types.is_temporal(values.type) else values
        for row, value in zip(owners.tolist(), plain.to_pylist(), strict=True):
            event = events[row]
            if name not in event:
                event[name] = value
            elif isinstance(event[name], list):
                event[name].append(value)
            else:
                event[name] = [event[name], value]
    return [(id.encode(), _encode(event)) for id, event in zip(ids, events, strict=True)]


def _labels(due: Due, stream: str) -> list[_Message]:
    ids, items = due.labels.ids.to_strings().to_pylist(), due.labels.items
    messages = []
    for id, value, loss in zip(ids, items["value"].tolist(), items["loss"].tolist(), strict=True):
        label = {"id": id, "stream": stream, "label": int(value == BAD)}
        messages.append(
            (id.encode(), _encode(label if math.isnan(loss) else label | {"loss": loss}))
        )
    return messages
