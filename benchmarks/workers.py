"""Detection on handbook by one worker and by three, all working off the same backlog."""

import json
import subprocess
import sys

import numpy as np

from benchmarks.corpora import HANDBOOK, average_precision, data_folder, print_table
from benchmarks.site import local_broker, site, wait_for_metric


def scores(brokers, path, count, ids):
    roles = (f'streams.transactions.roles.{r} = "{c}"\n' for r, c in HANDBOOK.roles.items())
    with site(brokers, 'kafka.client = "librdkafka"\n' + "".join(roles)) as (deployment, _):
        send = [sys.executable, "-m", "filter", "send", path, "--delay", HANDBOOK.delay]
        subprocess.run(send, check=True, stdout=subprocess.DEVNULL)
        workers = [deployment.start(f"state-{n}", wait=False) for n in range(count)]
        wait_for_metric(workers, "filter_model_events_total", count * len(ids), pause=2)
        wait_for_metric(workers, "filter_verdicts_total", len(ids))
        found = {r.key.decode(): json.loads(r.value)["score"] for r in deployment.read("verdicts")}
    return np.array([found[str(id)] for id in ids])


def main():
    folder = data_folder(__doc__).resolve()
    table = HANDBOOK.read(folder)
    bad, ids = HANDBOOK.truth(table), table[HANDBOOK.roles["id"]]
    with local_broker() as brokers:
        rows = (
            [count, average_precision(bad, scores(brokers, folder / HANDBOOK.file, count, ids))]
            for count in (1, 3, 3, 3)  # How three share the work differs from run to run.
        )
        print_table("Average precision on the second half", ["Workers", "handbook"], rows)


if __name__ == "__main__":
    main()
