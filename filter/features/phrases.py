"""Says what a cause is in the user's terms."""

import datetime
from collections.abc import Mapping
from itertools import combinations

import numpy as np

from filter.batches import Array, Ragged
from filter.features.attribution import PHRASE_BYTES, Source
from filter.features.facts import Fact, pair_field
from filter.features.text import Shape
from filter.records.events import Events
from filter.records.roles import Role
from filter.records.verdicts import Said

_SHAPES: dict[int, str] = {
    Shape.LENGTH: "the text's length",
    Shape.DISGUISE: "disguised letters",
    Shape.LINK: "a link",
    Shape.HOST: "the host named in the text",
    Shape.TOP_DOMAIN: "the host's top-level domain",
    Shape.ADDRESS: "a mail address",
    Shape.PHONE: "a phone number",
    Shape.MONEY: "a sum of money",
}
# {0} is the fact's value as a number, {1} as a duration and {2} as a percentage.
_FACTS = {
    Fact.MISSING: "missing",
    Fact.DEVIATION: "{0} times its usual distance from its usual value",
    Fact.NEW: "never seen before",
    Fact.EVENTS_MINUTE: "{0} events in about a minute",
    Fact.EVENTS_HOUR: "{0} events in about an hour",
    Fact.EVENTS_DAY: "{0} events in about a day",
    Fact.EVENTS_WEEK: "{0} events in about a week",
    Fact.EVENTS_MONTH: "{0} events in about a month",
    Fact.SINCE_LAST: "last seen {1} ago",
    Fact.AGE: "first seen {1} ago",
    Fact.AMOUNT_RATIO: "{0} times its usual amount",
    Fact.RECENT_EXCESS: "{0} unusually large amounts lately",
    Fact.BAD_SHARE: "{2} of its labels lately were bad",
    Fact.BAD_WEEK: "{0} known bad events in about a week",
    Fact.BAD_RUN: "{0} known bad events in a row",
    Fact.RUN_AGE: "its run of bad events began {1} ago",
    Fact.SINCE_BAD: "its last known bad event was {1} ago",
    Fact.PAIR_EVENTS: "seen together {0} times before",
}
_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
_LONGEST_VALUE = 60
_PHRASE = np.dtype(f"S{PHRASE_BYTES}")


def phrases(events: Events, facts: Ragged, causes: Array) -> Said:
    texts, rows = causes["phrase"].view(_PHRASE).ravel().tolist(), causes["event"]
    if len(others := causes["source"].nonzero()[0]):
        columns = (others, rows[others], causes["source"][others], causes["place"][others])
        for number, event, source, place in zip(*(own.tolist() for own in columns), strict=True):
            texts[number] = _phrase(events, facts, event, source, place).encode()
    return Said(rows, texts, causes["weight"])


def history(facts: Ragged, event: int, field: int) -> list[str]:
    """All that was known of one of an event's entities when it was scored."""
    own = facts.items[facts.starts[event] : facts.starts[event + 1]].tolist()
    return [
        _fact(kind, value)
        for about, value, kind in own
        if about == field and Fact.NEW <= kind < Fact.PAIR_EVENTS and value >= 0.05
    ]


def _fact(kind: Fact, value: float) -> str:
    amount = f"{abs(value):,.0f}" if abs(value) >= 10 else f"{round(abs(value), 1):g}"
    return _FACTS[kind].format(amount, _duration(value), f"{value:.0%}")


def _phrase(events: Events, facts: Ragged, event: int, source: int, place: int) -> str:
    if source == Source.SHAPE:
        return _SHAPES[place]
    if source == Source.CELL:
        cells = events.cells
        number, field, start, stop, _ = cells.items[cells.starts[event] + place].item()
        text = events.text.items[events.text.starts[event] :][start:stop].tobytes().decode()
        return f"{events.names[field]}: {text[:_LONGEST_VALUE] if stop else f'{number:.12g}'}"
    if source == Source.FACT:
        field, value, kind = facts.items[facts.starts[event] + place].item()
        name = (
            _pair_name(events, event, field)
            if kind == Fact.PAIR_EVENTS
            else events.names.get(field)
        )
        return f"{name or 'a usual field'}: {_fact(kind, value)}"
    if source == Source.CLOCK:
        when = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=events.times[event])
        return f"time: {when:%A %H:%M} UTC"
    return "the mail's headers" if source == Source.HEADERS else "what every event starts with"


def _pair_name(events: Events, event: int, field: int) -> str:
    cells = events.cells.items[events.cells.starts[event] : events.cells.starts[event + 1]]
    names: Mapping[int, str] = events.names
    pairs = combinations(cells["field"][cells["role"] == Role.ENTITY].tolist(), 2)
    return next(f"{names[a]} and {names[b]}" for a, b in pairs if pair_field(a, b) == field)


def _duration(seconds: float) -> str:
    unit, length = next((unit for unit in _UNITS if seconds >= 2 * unit[1]), _UNITS[-1])
    return f"{seconds / length:.0f} {unit}"
