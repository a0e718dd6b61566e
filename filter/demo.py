"""The daemon's own loop on simulated traffic, with no broker."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from connectors.memory import MemoryTransport
from filter.daemon import Daemon
from filter.settings import Settings
from filter.simulator import Simulated, Simulator
from filter.state import open_state
from filter.traffic import LATE_ROUNDS, Traffic

PERIODS = 12
ATTACK_PERIOD = PERIODS // 2
# Each round sends this many events of each stream. Labels come some rounds later.
_ROUNDS_PER_PERIOD, _ROUND = 20, 250
LABEL_DELAY = LATE_ROUNDS * _ROUND


class Tally(NamedTuple):
    """How one stream's verdicts in one period compare with the simulator's truth."""

    events: int
    alerts: int
    bad: int
    caught: int
    attack: int
    attack_caught: int


class Period(NamedTuple):
    number: int
    streams: dict[str, Tally]


def run_demo(seed: int = 0) -> Iterator[Period]:
    """Yields each period's figures as it ends."""
    settings, transport, simulator = Settings(), MemoryTransport(), Simulator(seed)
    traffic = Traffic(transport, settings, simulator)
    with tempfile.TemporaryDirectory() as folder, open_state(Path(folder), settings) as state:
        daemon = Daemon(state, transport)
        subscription = daemon.join()
        alerts = transport.topics[settings.topic("alerts")]
        for number in range(PERIODS):
            simulator.attacking = number >= ATTACK_PERIOD
            sent, earlier_alerts = [], len(alerts)
            for _ in range(_ROUNDS_PER_PERIOD):
                sent += traffic.send_round(_ROUND)
                daemon.step(subscription)
            alerted = {msgspec.json.decode(r.value or b"")["id"] for r in alerts[earlier_alerts:]}
            yield Period(number, _tallies(sent, alerted))


def _tallies(sent: list[Simulated], alerted: set[str]) -> dict[str, Tally]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for stream, event, bad, attack in sent:
        alert = event["id"] in alerted
        counts[stream].update(
            events=1,
            alerts=alert,
            bad=bad,
            caught=bad and alert,
            attack=attack,
            attack_caught=attack and alert,
        )
    return {stream: Tally(**count) for stream, count in counts.items()}
