"""The metric names, labels and buckets that dashboards depend on."""

import re

from berth.live.metrics import Metrics


def test_series_keep_their_names_labels_and_buckets():
    metrics = Metrics()
    metrics.schedule_attempts.labels("scheduled").inc()
    metrics.write_failures.labels(429).inc()
    metrics.lists.labels("Pod").inc()
    metrics.watch_restarts.labels("Node").inc()
    metrics.shadow_bindings.labels("not judged").inc()
    bounds = ["0.0001", "0.0005", "0.001", "0.005", "0.01", "0.05", "0.1", "0.5", "1", "5", "30", "+Inf"]
    suffixes = ["sum", "count", *(f'bucket{{le="{bound}"}}' for bound in bounds)]
    expected = [
        *("leader", "nodes", "pending_pods", "bindings_in_progress", "event_backlog"),
        *("preemption_victims_total", "events_dropped_total", 'schedule_attempts_total{result="scheduled"}'),
        *('write_failures_total{status="429"}', 'lists_total{kind="Pod"}', 'watch_restarts_total{kind="Node"}'),
        'shadow_bindings_total{outcome="not judged"}',
        *(f"{name}_seconds_{suffix}" for name in ("decision", "binding") for suffix in suffixes),
    ]
    series = re.findall(r"^(\w.*) \S+$", metrics.render_text().decode(), re.MULTILINE)
    assert set(series) == {"process_cpu_seconds_total", *(f"berth_{name}" for name in expected)}


def test_gauges_are_zero_after_a_reset():
    metrics = Metrics()
    metrics.leader.set_function(lambda: 1)
    assert b"berth_leader 1.0\n" in metrics.render_text()
    metrics.reset_gauges()
    assert b"berth_leader 0.0\n" in metrics.render_text()
