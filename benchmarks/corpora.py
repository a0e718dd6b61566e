"""The public data sets, and how each one is replayed and judged."""

import argparse
import gzip
import itertools
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score, roc_auc_score

DOCS = Path(__file__).parents[1] / "docs"
MESSAGE_DELAY = 20


@dataclass(frozen=True)
class Corpus:
    file: str
    delay: str = str(MESSAGE_DELAY)
    roles: dict = field(default_factory=dict)

    def read(self, folder):
        path = folder / self.file
        if ".jsonl" in path.suffixes:
            with gzip.open(path) as lines:
                return pl.DataFrame(list(map(json.loads, lines)))
        if path.suffix == ".parquet":
            return pl.read_parquet(path)
        return pl.read_csv(path, try_parse_dates=True, infer_schema_length=None)

    def truth(self, table):
        labels = table[self.roles.get("label", "label")].cast(pl.String).str.to_lowercase()
        return labels.is_in(["spam", "1", "true"]).to_numpy()

    def replay(self, source, *options):
        """The verdicts and the summary of `filter replay`, for the data folder or a table."""
        roles = [word for pair in self.roles.items() for word in ("--map", "=".join(pair))]
        with tempfile.TemporaryDirectory() as folder:
            path, out, summary = (Path(folder, n) for n in ("in.parquet", "out.parquet", "s.json"))
            if isinstance(source, pl.DataFrame):
                source.write_parquet(path)
            else:
                path = source.resolve() / self.file
            command = [sys.executable, "-m", "filter", "replay", path, "--delay", self.delay]
            command += [*roles, "--out", out, "--summary", summary, *options]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=folder)
            return pl.read_parquet(out), json.loads(summary.read_text())

    def scores(self, source, *options):
        return self.replay(source, *options)[0]["score"].to_numpy()


MESSAGES = {
    name: Corpus(f"{name}.jsonl.gz")
    for name in ("sms", "sms_zh", "youtube", "enron", "spamassassin")
}
HANDBOOK = Corpus(
    "handbook.csv.gz",
    "7d",
    {
        "id": "TRANSACTION_ID",
        "time": "TX_DATETIME",
        "amount": "TX_AMOUNT",
        "label": "TX_FRAUD",
        "entity": "CUSTOMER_ID,TERMINAL_ID",
    },
)
ULB = Corpus("ulb.parquet", "1h", {"time": "Time", "amount": "Amount", "label": "Class"})
TRANSACTIONS = {"handbook": HANDBOOK, "ulb": ULB}
CLOUDWALK = Corpus(
    "cloudwalk.csv.gz",
    "1d",
    {
        "id": "transaction_id",
        "time": "transaction_date",
        "amount": "transaction_amount",
        "label": "has_cbk",
    },
)
ELEC2 = Corpus("elec2.csv.gz", "48", {"label": "class"})


def data_folder(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder with the data sets")
    return parser.parse_args().data


def ranking_error(bad, scores):
    """(1 − AUC) in percent, after the first tenth."""
    start = len(bad) // 10
    return 100 * (1 - roc_auc_score(bad[start:], scores[start:]))


def average_precision(bad, scores):
    """On the second half."""
    start = len(bad) // 2
    return average_precision_score(bad[start:], scores[start:])


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


def print_table(title, header, rows):
    """As Markdown. Floats get three decimals."""
    print(f"\n{title}\n")
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.3f}" if isinstance(cell, float | np.floating) else cell for cell in row)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
