"""Loads the compiled code before the first real event has to wait for it."""

from contextlib import closing

from filter import direct
from filter.engine import Engine
from filter.monitoring.novelty import Novelty
from filter.monitoring.windows import Window
from filter.records.plain import PlainReader
from filter.records.roles import Roles
from filter.settings import DecisionSettings, ModelSettings, ProfileSettings, RoleSettings, Settings


def warm_up(regret: bool = False) -> None:
    """Pass a batch, a single event and a label through a small engine of its own."""
    settings = Settings(
        model=ModelSettings(bits=8),
        profiles=ProfileSettings(bits=4),
        decisions=DecisionSettings(review=0),
    )
    rows, roles = (
        direct.parse([b'{"id": "1", "text": "hello", "label": "ham"}'], settings),
        Roles(RoleSettings()),
    )
    with closing(Engine(settings)) as engine:
        stream = engine.streams["messages"]
        stream.scorer.novelty, window = Novelty(settings.model.bits), Window(stream.state.model)
        stream.scorer.watchers += [window.add] * regret
        engine.record("messages", engine.preview("messages", direct.given_events(rows, roles)))
        engine.learn(direct.given_labels(rows, settings))
        in_flight = engine.in_flight["messages"]
        if plain := PlainReader(roles, settings.limits.record_bytes).read({"text": "hello"}):
            in_flight.score_plain(plain)
        if scored := in_flight.take():
            engine.record("messages", scored)
        if regret:
            window.solve(settings.regret.radius)
