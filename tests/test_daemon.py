"""The daemon's loop on the in-process transport, where a crash can be put at an exact step."""

import base64
import json
import random
from contextlib import contextmanager
from pathlib import Path

import pytest

from connectors.memory import MemoryTransport
from connectors.time_order import TimeOrder
from connectors.transport import Record
from filter.daemon import Daemon
from filter.errors import StateError
from filter.state import open_state
from tests.support import cli, small, traffic


class CrashError(Exception):
    pass


@contextmanager
def running(transport, folder="state", **overrides):
    with open_state(Path(folder), small(**overrides)) as state:
        daemon = Daemon(state, transport)
        yield daemon, daemon.subscribe(), state


def send(transport, topic, values):
    transport.send(f"filter.{topic}", [(None, json.dumps(value).encode()) for value in values])


def read(transport, topic):
    return [json.loads(record.value) for record in transport.topics[f"filter.{topic}"]]


def work(transport, folder="state", **overrides):
    with running(transport, folder, **overrides) as (daemon, subscription, state):
        for _ in range(2):
            daemon.step(subscription)
        state.save()
        return daemon.status()["streams"]


@pytest.mark.parametrize("stage", ["_learn", "_publish", "commit"])
def test_a_crash_before_any_stage_ends_as_if_there_were_none(stage, monkeypatch):
    def crash(*_):
        raise CrashError

    calm, troubled, events = MemoryTransport(), MemoryTransport(), traffic("message", 200)
    for transport in (calm, troubled):
        send(transport, "messages", events)
        send(transport, "feedback", events)
    with running(troubled) as (daemon, subscription, _):
        monkeypatch.setattr(subscription if stage == "commit" else daemon, stage, crash)
        with pytest.raises(CrashError):
            daemon.step(subscription)

    assert work(troubled) == work(calm, "calm")
    assert read(troubled, "verdicts") == read(calm, "verdicts") * (2 if stage == "commit" else 1)


def test_a_wiped_state_is_rebuilt_from_the_journal():
    transport, events = MemoryTransport(), traffic("payment", 300)
    send(transport, "transactions", events)
    send(transport, "feedback", events)
    status = work(transport)
    assert status["transactions"]["labels"] == 300
    assert work(transport, "wiped") == status


def test_large_batches_are_split_and_an_event_that_cannot_fit_is_a_dead_letter():
    transport, rng = MemoryTransport(), random.Random(0)
    sizes = [400_000] * 3 + [1_100_000] + [400_000] * 3
    texts = [base64.b64encode(rng.randbytes(size)).decode() for size in sizes]
    send(transport, "messages", [{"id": n, "text": text} for n, text in enumerate(texts)])
    work(transport, limits__record_bytes=2_000_000)
    assert max(len(record.value) for record in transport.topics["filter.journal"]) <= 1_000_000
    assert [verdict["id"] for verdict in read(transport, "verdicts")] == list("012456")
    (letter,) = read(transport, "dead-letters")
    assert (letter["origin"]["offset"], letter["truncated"]) == (3, True)


def test_a_label_for_two_streams_is_a_dead_letter():
    transport = MemoryTransport()
    for topic in ("messages", "transactions", "feedback"):
        send(transport, topic, [{"id": "same", "label": "spam"}])
    work(transport)
    (letter,) = read(transport, "dead-letters")
    assert letter["origin"] == {"topic": "filter.feedback", "partition": 0, "offset": 0}


def test_a_worker_with_other_learning_settings_stops():
    transport = MemoryTransport()
    send(transport, "messages", [{"id": 1}])
    work(transport)
    with pytest.raises(StateError, match=r"model\.loss = logistic, not hinge"):
        work(transport, "other", model__loss="hinge")


def test_state_carries_over_to_an_empty_journal_but_not_to_a_used_one():
    first, empty, used = MemoryTransport(), MemoryTransport(), MemoryTransport()
    for number, transport in enumerate((first, empty, used)):
        send(transport, "messages", [{"id": number}])
    work(first)
    assert work(empty)["messages"]["events"] == 2
    work(used, "other")
    with pytest.raises(StateError, match="follows another journal"):
        work(used)


def test_a_backlog_is_merged_by_time():
    def stamped(*stamps):
        return [Record("t", 0, 0, stamp, None) for stamp in stamps]

    order = TimeOrder()
    order.add("a", stamped(1, 5, 3, 9))
    assert order.take(10, behind=["b"]) == []
    order.add("b", stamped(2, 6))
    assert order.take(10, behind=["b"]) == stamped(1, 2, 5, 3, 6)
    assert order.take(10, behind=[]) == stamped(9)


def test_the_demo_learns_the_new_attacks():
    lines = [line.replace("%", "").split() for line in cli("demo").stdout.splitlines()]
    rows = [cells for cells in lines if len(cells) == 7 and cells[1].isdigit()]
    assert len(rows) == 12
    for column in (3, 6):
        assert rows[5][column] == "-"
        assert int(rows[6][column]) < int(rows[-1][column]) > 70
