"""What one worker takes at a steady rate of payments, a tenth of them labelled a second late."""

import os
import time
from pathlib import Path

import polars as pl
from confluent_kafka import Producer

from benchmarks.site import local_broker, peak_memory, site, wait_for_metric
from benchmarks.speed.inputs import payments
from tests.deployment import CLIENTS

_SECONDS, _BURSTS_A_SECOND = 15, 200


def _processor_seconds(pid):
    """With those of its children."""
    ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(_processor_seconds, children))


def _row(brokers, client, rate):
    table = payments(rate * _SECONDS)
    events, labels = (
        table.select(pl.struct(columns).struct.json_encode())[:, 0].to_list()
        for columns in (pl.exclude("label"), ["id", "label"])
    )
    with site(brokers, f'kafka.client = "{client}"') as (deployment, _):
        topic, producer = deployment.settings.topic, Producer({"bootstrap.servers": brokers})
        worker = deployment.start()
        began, used = time.monotonic(), _processor_seconds(worker.process.pid)
        for number, event in enumerate(events):
            if number % (rate // _BURSTS_A_SECOND) == 0:
                time.sleep(max(began + number / rate - time.monotonic(), 0))
                producer.poll(0)
            if number % 10 == 0 and number >= rate:
                producer.produce(topic("feedback"), labels[number - rate])
            producer.produce(topic("transactions"), event, str(number))
        producer.flush()
        wait_for_metric([worker], "filter_verdicts_total", len(events))
        cores = (_processor_seconds(worker.process.pid) - used) / (time.monotonic() - began)
        memory = peak_memory(worker.process)
        worker.stop()
        ledger = sum(path.stat().st_size for path in Path("state").rglob("*.seg"))
        journal = sum(len(record.value) for record in deployment.read("journal"))
    per_event = (f"{size / len(events):,.0f}" for size in (ledger, journal))
    return f"{rate:,}", client, f"{cores:.1f}", f"{memory / 1e6:.0f}", *per_event


def steady(_):
    with local_broker() as brokers:
        yield from (_row(brokers, client, rate) for rate in (1000, 20_000) for client in CLIENTS)
