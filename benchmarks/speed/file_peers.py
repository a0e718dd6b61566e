"""A peer's whole job, from a raw file to a file of scores, with labels as late as in a replay.

Prints the seconds of its main part, and the number of events.
"""

import subprocess
import sys
import time

import numpy as np
import polars as pl

from benchmarks.features import handbook_features

_DELAY, _DAYS = 20, 7


def _read(path, most=None):
    """The events with `id` and `bad`, and for each, how many are scored before its label is due."""
    if "handbook" in path:
        table = pl.read_csv(path, n_rows=most, schema_overrides={"TX_DATETIME": pl.Datetime})
        table = table.with_columns(id="TRANSACTION_ID", bad=pl.col("TX_FRAUD") == 1)
        times = table["TX_DATETIME"].dt.epoch("s").to_numpy()
        return table, np.searchsorted(times, times + _DAYS * 86400)
    table = pl.read_ndjson(path, n_rows=most)
    parts = [name for name in ("subject", "text") if name in table.columns]
    text = pl.concat_str(parts, separator="\n", ignore_nulls=True).str.slice(0, 3000)
    table = table.select("id", text=text, bad=pl.col("label") == "spam")
    return table, np.arange(len(table)) + _DELAY + 1


def _lines(table):
    if "text" not in table.columns:
        numbers = pl.DataFrame(handbook_features(table))
        named = [pl.format("{}:{}", pl.lit(n), name) for n, name in enumerate(numbers.columns)]
        return numbers.lazy().select(pl.concat_str(pl.lit("|n"), *named, separator=" "))
    plain = pl.col("text").str.to_lowercase().str.replace_many({":": "¦", "|": "¬"})
    words = plain.str.extract_all(r"\w+|[^\w\s]")
    pairs = pl.col("words").list.eval(pl.element() + "_" + pl.element().shift(-1))
    distinct = pl.concat_list("words", pairs).list.unique()
    norm = pl.col("all").list.len().clip(1).cast(pl.Float32).pow(-0.5)
    line = pl.format("|t:{} {}", norm, pl.col("all").list.join(" "))
    return table.lazy().select(words=words).select(all=distinct).select(line)


def vowpal_wabbit(path):
    """An event has two lines: one that is scored, and later one with its label."""
    table, due = _read(path)
    lines = _lines(table).collect(engine="streaming")[:, 0]
    turns = np.argsort(np.concatenate([2 * np.arange(len(due)) + 1, 2 * due]), kind="stable")
    labels = pl.concat(
        [
            pl.repeat("", len(due), eager=True),
            table["bad"].replace_strict({True: "1 ", False: "-1 "}),
        ]
    )
    both = pl.DataFrame({"label": labels.gather(turns), "line": lines.gather(turns % len(due))})
    both.write_csv("vw.txt", include_header=False, quote_style="never", separator=" ")
    began = time.perf_counter()
    # Numbers need the default update, which also scales them.
    update = ["--adaptive", "-l", "1"] if "text" in table.columns else []
    options = ["-b", "22", "--loss_function", "logistic", "--link", "logistic", *update, "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "vowpalwabbit", *options, "-d", "vw.txt", "-p", "vw.out"], check=True
    )
    driver = time.perf_counter() - began
    scores = pl.read_csv("vw.out", has_header=False, schema={"score": pl.Float64})[:, 0]
    return table, scores.filter(turns < len(due)), driver


def scikit_learn(path, most=None):
    """In batches as large as the delay allows."""
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.linear_model import SGDClassifier

    began = time.perf_counter()
    table, due = _read(path, most)
    if "text" in table.columns:
        words = HashingVectorizer(ngram_range=(1, 2), binary=True, n_features=2**18)
        rows, step = words.transform(table["text"].to_list()), _DELAY
    else:
        rows, step = handbook_features(table), 10_000
        rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    model, bad = SGDClassifier(loss="log_loss"), table["bad"].to_numpy()
    scores, learned = np.zeros(len(table)), 0
    for start in range(0, len(table), step):
        if (known := np.searchsorted(due, start, "right")) > learned:
            model.partial_fit(rows[learned:known], bad[learned:known], classes=[False, True])
            learned = known
        if learned:
            scores[start : start + step] = model.decision_function(rows[start : start + step])
    return table, scores, time.perf_counter() - began


def river(path, most=None):
    from river import feature_extraction, linear_model, optim, preprocessing

    began = time.perf_counter()
    table, due = _read(path, most)
    if "text" in table.columns:
        first, rows = feature_extraction.TFIDF(), table["text"].to_list()
    else:
        first = preprocessing.StandardScaler()
        rows = pl.DataFrame(handbook_features(table)).to_dicts()
    model = linear_model.LogisticRegression(optim.AdaGrad())
    bad = table["bad"].to_list()
    due = due.tolist()
    scores, learned = [], 0
    for number, row in enumerate(rows):
        while due[learned] <= number:
            model.learn_one(rows[learned], bad[learned])
            learned += 1
        first.learn_one(row)
        rows[number] = first.transform_one(row)
        scores.append(model.predict_proba_one(rows[number])[True])
    return table, scores, time.perf_counter() - began


if __name__ == "__main__":
    table, scores, seconds = globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
    table.select("id", score=pl.Series(scores)).write_parquet("peer.parquet")
    print(seconds, len(table))
