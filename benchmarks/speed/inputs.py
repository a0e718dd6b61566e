"""Large inputs, made from the data sets in the current folder."""

import mailbox
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.corpora import MESSAGES


def repeated(data, name, count):
    """Shuffled copies of a message set, each message with a word of its own at the end."""
    path = Path(f"{name}-{count}.jsonl")
    if not path.exists():
        table, rng = MESSAGES[name].read(data), np.random.default_rng(0)
        rows = np.concatenate([rng.permutation(len(table)) for _ in range(count // len(table) + 1)])
        letters = rng.integers(ord("a"), ord("z") + 1, (count, 8), np.uint8).view("S8").ravel()
        word = pl.Series(letters).cast(pl.String)
        copies = table[rows[:count]].with_columns(id=pl.int_range(count), word=word)
        copies.with_columns(text=pl.col("text") + " " + pl.col("word")).drop("word").write_ndjson(
            path
        )
    return path


def mailboxes(data, copies):
    """spamassassin's mails as one mbox of spam and one of ham."""
    paths = {label: Path(f"{label}-{copies}.mbox") for label in ("spam", "ham")}
    if not paths["ham"].exists():
        table = MESSAGES["spamassassin"].read(data)
        for label, path in paths.items():
            box = mailbox.mbox(path)
            for copy in range(copies):
                for source in table.filter(label=label)["mail"]:
                    box.add(f"{source}\ncopy {copy}\n".encode("latin-1"))
            box.close()
    return list(paths.values())


def payments(count, first=0, cards=50_000):
    """Made up, with a rule that says which are fraud."""
    numbers, rng = np.arange(first, first + count), np.random.default_rng(first)
    merchants, amounts = rng.integers(0, 10_000, count), rng.lognormal(3, 1, count).round(2)
    return pl.DataFrame(
        {
            "id": numbers,
            "time": 1.7e9 + numbers / 100,
            "card": rng.integers(0, cards, count),
            "merchant": merchants,
            "country": rng.choice(["US", "GB", "DE", "BR"], count),
            "amount": amounts,
            "label": (amounts > 250) | (merchants < 30),
        }
    )
