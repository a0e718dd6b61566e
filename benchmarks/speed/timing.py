"""Whole processes, timed in turn."""

import os
import statistics
import subprocess
import sys
from typing import NamedTuple

FILTER = [sys.executable, "-m", "filter"]
RUNS = int(os.environ.get("RUNS", 3))


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


# A child's peak memory starts at its parent's, so a small process stands between.
_WATCHER = """
import os, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6)
sys.exit(bool(status))
"""


def run(command, **options):
    watched = [sys.executable, "-S", "-c", _WATCHER, *map(str, command)]
    *output, figures = subprocess.check_output(watched, text=True, **options).splitlines()
    return Run(*map(float, figures.split()), "\n".join(output))


def in_turn(*measures):
    """Each one's median. They take turns, so that a slow spell of the machine hits them alike."""
    found = [[measure() for measure in measures] for _ in range(RUNS)]
    return [statistics.median_low(own) for own in zip(*found, strict=True)]


def replay(corpus, *arguments):
    roles = [word for pair in corpus.roles.items() for word in ("--map", "=".join(pair))]
    return run(
        [*FILTER, "replay", *arguments, "--delay", corpus.delay, *roles, "--out", "out.parquet"]
    )


def peer(module, *arguments):
    return [sys.executable, "-m", f"benchmarks.speed.{module}", *map(str, arguments)]
