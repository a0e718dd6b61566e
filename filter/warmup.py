"""Loads the compiled code before the first real event has to wait for it."""

from contextlib import closing

from connectors.transport import Record
from filter.engine import Engine
from filter.intake import read_events, read_labels
from filter.records.roles import Roles
from filter.settings import ModelSettings, ProfileSettings, RoleSettings, Settings


def warm_up() -> None:
    """Pass one event and its label through a small engine of its own."""
    settings = Settings(model=ModelSettings(bits=8), profiles=ProfileSettings(bits=4))
    records = [Record("", 0, 0, 0, b'{"id": "1", "text": "hello", "label": "ham"}')]
    with closing(Engine(settings)) as engine:
        events, _, _ = read_events(records, Roles(RoleSettings()), settings)
        engine.record("messages", engine.preview("messages", events))
        engine.learn(read_labels(records, settings)[0])
