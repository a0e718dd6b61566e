"""Whole processes, timed in turn."""

import os
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

FILTER = [sys.executable, "-m", "filter"]
RUNS = int(os.environ.get("RUNS", 3))


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def run(command, **options):
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, **options) as process:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return Run(time.perf_counter() - began, usage.ru_maxrss / 1e3 * 1.024, output)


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
