"""The product's simulator as tables."""

import polars as pl

from benchmarks.corpora import Corpus

KINDS = ("message", "payment")


def simulated(simulator, kind, count):
    """The next events, with the columns `label` and `attack`."""
    items = [getattr(simulator, kind)() for _ in range(count)]
    return pl.DataFrame([item.event for item in items]).with_columns(
        label=pl.Series([item.bad for item in items]),
        attack=pl.Series([item.attack for item in items]),
    )


def corpus(delay):
    return Corpus("", str(delay), {"ignore": "attack"})
