"""Loads the compiled code before the first real event has to wait for it, or compiles it.

`python -m filter.warmup` does that for all that a worker needs.
"""

import atexit
import os
import subprocess
import sys
from contextlib import closing

import numpy as np

from filter import direct
from filter.compiled import cache_root
from filter.engine import Engine
from filter.features.vectoriser import Store
from filter.learning.model import PREDICTION, Model, Notes, run_model
from filter.monitoring.novelty import Novelty
from filter.records.plain import PlainReader
from filter.records.roles import Roles
from filter.records.steps import STEP, TAUGHT
from filter.records.vectors import VIEWS
from filter.settings import DecisionSettings, ModelSettings, ProfileSettings, RoleSettings, Settings
from filter.twins import Twins

_SMALL = Settings(
    model=ModelSettings(bits=8),
    profiles=ProfileSettings(bits=4),
    decisions=DecisionSettings(review=0),
)


def warm_up(regret: bool = False) -> None:
    """Pass a batch, a single event and a label through a small engine of its own."""
    rows = direct.parse([b'{"id": "1", "text": "hello", "label": "ham"}'], _SMALL)
    roles = Roles(RoleSettings())
    with closing(Engine(_SMALL)) as engine:
        stream, in_flight = engine.streams["messages"], engine.in_flight["messages"]
        stream.scorer.novelty = Novelty(_SMALL.model.bits)
        if regret:
            from filter.monitoring.windows import Window  # SciPy is slow to import.

            stream.scorer.watchers.append((window := Window(stream.state.model)).add)
        engine.record("messages", engine.preview("messages", direct.given_events(rows, roles)))
        engine.learn(direct.given_labels(rows, _SMALL))
        if plain := PlainReader(roles, _SMALL.limits.record_bytes).read({"text": "hello"}):
            in_flight.score_plain(plain)
        if scored := in_flight.take():
            engine.record("messages", scored)
        Twins().update([("any", np.zeros(1))])
        if regret:
            window.solve(_SMALL.regret.radius)


def compile_elsewhere(everything: bool) -> None:
    """Have another process compile the model, which is a third of the work and isn't needed first.

    With `everything`, wait for a second one to do the rest. The compiler never frees its memory.
    """
    command = [sys.executable, "-P", "-m", __name__]
    same = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "NUMBA_CACHE_DIR": str(cache_root()),
    }
    # If one fails, this process compiles what is missing and meets the same error.
    model = subprocess.Popen([*command, "model"], env=same, stderr=subprocess.DEVNULL)
    atexit.register(model.wait)
    atexit.register(model.kill)
    if everything:
        subprocess.run(command, env=same, stderr=subprocess.DEVNULL, check=False)
        model.wait()


def _compile_model() -> None:
    terms, factors = np.zeros(0, np.float32), np.zeros((0, VIEWS), np.float32)
    notes = Notes(np.zeros(0, PREDICTION), np.zeros(0, TAUGHT), terms, factors)
    run_model(Model.untrained(_SMALL), np.zeros(0, STEP), Store.with_room(0).unmade(0), notes)


if __name__ == "__main__":
    _compile_model() if sys.argv[1:] == ["model"] else warm_up(regret=True)
