"""`filter replay` beside the peers, from a raw file to a file of verdicts."""

import shutil
import subprocess
import time
from pathlib import Path

import polars as pl

from benchmarks.corpora import HANDBOOK, MESSAGES
from benchmarks.speed.inputs import mailboxes, repeated
from benchmarks.speed.timing import in_turn, peer, replay, run


def replays(data):
    """The slow peers run once, on the first events, and their time is scaled to the whole."""
    text = MESSAGES["sms"]
    for name, corpus, path, first in (
        ("handbook", HANDBOOK, data / HANDBOOK.file, {"river": 400_000}),
        (
            "sms × 1M",
            text,
            repeated(data, "sms", 1_000_000),
            {"river": 50_000, "scikit_learn": 50_000},
        ),
        (
            "enron × 300k",
            text,
            repeated(data, "enron", 300_000),
            {"river": 10_000, "scikit_learn": 20_000},
        ),
        ("sms_zh × 500k", text, repeated(data, "sms_zh", 500_000), None),
        ("enron", text, data / MESSAGES["enron"].file, None),
        ("sms", text, data / text.file, None),
    ):
        yield from _beside_peers(name, corpus, path, first)


def _beside_peers(name, corpus, path, first):
    ours, wabbit = in_turn(
        lambda: replay(corpus, path), lambda: run(peer("file_peers", "vowpal_wabbit", path))
    )
    events = pl.scan_parquet("out.parquet").select(pl.len()).collect().item()
    theirs = [
        ("Vowpal Wabbit", wabbit.seconds, 2),
        ("its driver alone", float(wabbit.output.split()[0]), 2),
    ]
    for title, function in (
        {"River": "river", "scikit-learn": "scikit_learn"}.items() if first else ()
    ):
        command = peer("file_peers", function, path, *filter(None, [first.get(function)]))
        found = run(command)
        seconds, count = map(float, found.output.split())
        theirs.append((title, found.seconds + seconds * (events / count - 1), 10))
    for title, seconds, target in theirs:
        yield (
            f"{name}, beside {title}",
            f"{ours.seconds:.2f} s",
            f"{seconds:.2f} s",
            f"{seconds / ours.seconds:.2f}",
            target,
        )


def mail(data):
    for copies in (1, 10):
        boxes = mailboxes(data, copies)
        ours, theirs = in_turn(
            lambda boxes=boxes: replay(MESSAGES["spamassassin"], *boxes).seconds,
            lambda boxes=boxes: _bogofilter(*boxes),
        )
        yield (
            f"spamassassin × {copies}, beside bogofilter",
            f"{ours:.2f} s",
            f"{theirs:.2f} s",
            f"{theirs / ours:.2f}",
            2,
        )


def _bogofilter(spam, ham):
    """Trains on each box in one call and then classifies all, which is its quickest way."""
    shutil.rmtree("bogofilter", ignore_errors=True)
    began = time.perf_counter()
    command = ["bogofilter", "-d", "bogofilter", "--db-transaction=no", "-M"]
    for option, box in (("-s", spam), ("-n", ham)):
        subprocess.run([*command, option, "-I", box], check=True)
    with Path("bogofilter.out").open("w") as out:
        # Its exit status is the last mail's class.
        if subprocess.run([*command, "-T", "-B", spam, ham], stdout=out).returncode > 2:
            raise RuntimeError("bogofilter failed")
    return time.perf_counter() - began
