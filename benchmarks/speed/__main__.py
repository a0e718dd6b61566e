import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.corpora import print_table
from benchmarks.speed import alone, files, kafka, single, sizing

BESIDE = ["Work", "filter", "Peer", "Ratio", "Target"]
SECTIONS = {
    "files": (BESIDE, files.replays),
    "mail": (BESIDE, files.mail),
    "kafka": (BESIDE, kafka.throughput),
    "latency": (BESIDE, kafka.latency),
    "single": (BESIDE, single.events),
    "start": (["Work", "filter", "Target"], alone.start_up),
    "growth": (["Ten times the", "Before", "After", "Growth"], alone.growth),
    "waits": (["Work", "filter"], alone.waits),
    "sizing": (
        ["Events a second", "Client", "Cores", "Peak MB", "Ledger bytes", "Journal bytes"],
        sizing.steady,
    ),
}

parser = argparse.ArgumentParser()
parser.add_argument("data", type=Path, help="the folder with the data sets")
parser.add_argument("sections", nargs="*", help=f"by default all: {', '.join(SECTIONS)}")
parser.add_argument("--scratch", type=Path, help="keep the large inputs here between runs")
given = parser.parse_args()
data = given.data.resolve()
# The peers run as modules of this package, from other folders.
os.environ["PYTHONPATH"] = str(Path(__file__).parents[2])
with tempfile.TemporaryDirectory() as folder:
    os.chdir(given.scratch or folder)
    for name in given.sections or SECTIONS:
        header, rows = SECTIONS[name]
        print_table(name, header, rows(data))
