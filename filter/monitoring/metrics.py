"""The daemon's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector


class Metrics:
    """Counters are this worker's own. Gauges of the learned state are alike on all workers."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.verdicts = self._counter("verdicts", "Verdicts published", "stream", "action")
        self.labels_read = self._counter("labels_read", "Labels read from the feedback topic")
        self.dead_letters = self._counter("dead_letters", "Records given up on", "topic")
        self.batch_seconds = Histogram(
            "filter_batch_duration_seconds",
            "From reading a batch to committing its offsets",
            registry=self.registry,
        )
        self.events = self._gauge("model_events", "Distinct events journaled", "stream")
        self.labels = self._gauge("model_labels", "Labels learned", "stream")
        self.joinable = self._gauge("ledger_events", "Events that a label can still find", "stream")
        self.early_labels = self._gauge("early_labels", "Labels that wait for their event")
        self.journal_offset = self._gauge("journal_offset", "The next journal record to apply")

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"filter_{name}", meaning, labels, registry=self.registry)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"filter_{name}", meaning, labels, registry=self.registry)
