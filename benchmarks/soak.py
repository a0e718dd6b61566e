"""One worker's memory and disk over 20 million payments, each with a new card and a new device."""

from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.corpora import data_folder, print_table
from benchmarks.site import local_broker, metric, peak_memory, send_table, site, wait_for_metric

EVENTS, ROUND, REPORTS = 20_000_000, 100_000, 10


def payments(first):
    numbers, rng = np.arange(first, first + ROUND), np.random.default_rng(first)
    return pl.DataFrame(
        {
            "id": numbers,
            "time": 1.7e9 + numbers / 100,
            "card": numbers,
            "device": numbers,
            "merchant": rng.integers(0, 10_000, ROUND),
            "country": rng.choice(["US", "GB", "DE", "BR"], ROUND),
            "amount": rng.lognormal(3, 1, ROUND).round(2),
        }
    )


def rows(worker, cluster, settings):
    """A tenth is labelled, a round late."""
    for first in range(0, EVENTS, ROUND):
        send_table(cluster, settings.topic("transactions"), payments(first))
        if first:
            labels = payments(first - ROUND)[::10].select("id", label=pl.col("amount") > 250)
            send_table(cluster, settings.topic("feedback"), labels)
        wait_for_metric([worker], "filter_verdicts_total", first)
        if (first + ROUND) % (EVENTS // REPORTS) == 0:
            disk = sum(path.stat().st_size for path in Path("state").rglob("*.seg"))
            sizes = (
                metric(worker, "process_resident_memory_bytes"),
                peak_memory(worker.process),
                disk,
            )
            yield [f"{first + ROUND:,}", *(f"{size / 1e6:,.0f}" for size in sizes)]


def main():
    data_folder(__doc__)
    settings = 'kafka.client = "librdkafka"\nstate.snapshot_every = "10s"\n'
    with local_broker() as brokers, site(brokers, settings) as (deployment, cluster):
        found = rows(deployment.start(), cluster, deployment.settings)
        print_table("In MB", ["Events", "Memory", "Peak so far", "Ledger on disk"], found)


if __name__ == "__main__":
    main()
