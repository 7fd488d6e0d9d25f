"""The Prometheus metrics of `berth run`."""

from collections.abc import Iterable
from time import process_time

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, Metric

_BUCKET_SECONDS = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5, 30)


class Metrics:
    """Label values never come from user input, which bounds their cardinality."""

    def __init__(self) -> None:
        self._collectors: list[Gauge | Counter | Histogram] = []
        self.leader = self._add_gauge("leader", "1 while this process is the leader.")
        self.nodes = self._add_gauge("nodes", "Nodes in the cache.")
        self.pending_pods = self._add_gauge("pending_pods", "Unbound pods that name this scheduler.")
        self.bindings_in_progress = self._add_gauge("bindings_in_progress", "Assumed pods with an unconfirmed binding.")
        self.event_backlog = self._add_gauge("event_backlog", "Events queued for writing.")
        self.schedule_attempts = self._add_counter("schedule_attempts", "Scheduling attempts, by result.", "result")
        self.preemption_victims = self._add_counter("preemption_victims", "Pods deleted by preemption.")
        self.write_failures = self._add_counter("write_failures", "Failed writes; status 0 is no response.", "status")
        self.events_dropped = self._add_counter("events_dropped", "Events that could not be written.")
        self.lists = self._add_counter("lists", "Full lists, by kind.", "kind")
        self.watch_restarts = self._add_counter("watch_restarts", "Watches that ended early, by kind.", "kind")
        self.shadow_bindings = self._add_counter("shadow_bindings", "Bindings compared in shadow mode.", "outcome")
        self.decision_seconds = self._add_histogram("decision_seconds", "Time to select a node.")
        self.binding_seconds = self._add_histogram("binding_seconds", "Time from selecting a node to the binding.")
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def reset_gauges(self) -> None:
        """Set every gauge to 0, and release the objects that its function references."""
        for collector in self._collectors:
            if isinstance(collector, Gauge):
                collector.set_function(lambda: 0)

    def render_text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterable[Metric]:
        """Implements prometheus_client's Collector. Its ProcessCollector is not used, because that needs /proc."""
        yield CounterMetricFamily("process_cpu_seconds", "User and system CPU time.", process_time())
        for collector in self._collectors:
            for metric in collector.collect():
                metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
                for sample in metric.samples:
                    if "le" in sample.labels:  # to Prometheus 2, le="1.0" and le="1" are different series
                        sample.labels["le"] = sample.labels["le"].removesuffix(".0")
                yield metric

    def _add_gauge(self, name: str, description: str) -> Gauge:
        self._collectors.append(gauge := Gauge(name, description, namespace="berth", registry=None))
        return gauge

    def _add_counter(self, name: str, description: str, *label_names: str) -> Counter:
        self._collectors.append(counter := Counter(name, description, label_names, namespace="berth", registry=None))
        return counter

    def _add_histogram(self, name: str, description: str) -> Histogram:
        histogram = Histogram(name, description, namespace="berth", registry=None, buckets=_BUCKET_SECONDS)
        self._collectors.append(histogram)
        return histogram
