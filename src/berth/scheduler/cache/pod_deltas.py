"""Hypothetical pod additions and removals, for all nodes at once: each node is filtered as if only it had changed.

Nominated pods and preemption both need this. A plugin supplies a function of one pod, and gets its sum by node.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Amounts, BoundedCache, Rows

type PodMetric = Callable[[Pod], float]


class PodRows:
    """An append-only list of pods, each with a row of the node table and with cached metrics."""

    def __init__(self, pods: Sequence[Pod] = (), rows: Sequence[int] = ()) -> None:
        self.pods = list(pods)
        self.rows: Rows = np.array(rows, np.intp)
        self._metrics: BoundedCache[Hashable, Amounts] = BoundedCache()

    def append_pod(self, pod: Pod, row: int) -> None:
        self.pods.append(pod)
        self.rows = np.append(self.rows, row)

    def evaluate_metric(self, metric_key: Hashable, metric: PodMetric) -> Amounts:
        """Return `metric` for each pod. `metric_key` must identify the metric."""
        values = self._metrics.get(metric_key, np.zeros(0))
        if len(values) < len(self.pods):
            new_values = np.fromiter(map(metric, self.pods[len(values) :]), float)  # a request may overflow int64
            values = self._metrics.put(metric_key, np.append(values, new_values))
        return values


class PodDelta:
    """`pod_rows` with a sign for each pod: 1 is added, -1 is removed, 0 is unchanged. It applies after `base`.

    Sums are cached, so `signs` must not change after the first query.
    """

    def __init__(self, node_count: int, pod_rows: PodRows, signs: Amounts, base: PodDelta | None = None) -> None:
        self._node_count, self._pod_rows, self._signs, self._base = node_count, pod_rows, signs, base
        self._sums: BoundedCache[Hashable, Amounts] = BoundedCache()

    def replace_base(self, base: PodDelta) -> PodDelta:
        return PodDelta(self._node_count, self._pod_rows, self._signs, base)

    def sum_by_node(self, metric_key: Hashable, metric: PodMetric) -> Amounts:
        """Return the signed sum of `metric` on each node, read only. `metric_key` must identify the metric."""
        sums = self._sums.get(metric_key)
        if sums is None:
            weights = self._pod_rows.evaluate_metric(metric_key, metric) * self._signs
            sums = np.bincount(self._pod_rows.rows, weights, self._node_count).astype(np.float64, copy=False)
            if self._base is not None:
                sums += self._base.sum_by_node(metric_key, metric)
            self._sums.put(metric_key, sums)
        return sums

    def list_changes(self, metric_key: Hashable, is_relevant: PodMetric) -> Iterator[tuple[int, Pod, bool]]:
        """Yield the row, the pod and whether it is added, for a plugin whose metric is not additive."""
        pod_rows, signs = self._pod_rows, self._signs
        if self._base is not None:
            yield from self._base.list_changes(metric_key, is_relevant)
        for index in (pod_rows.evaluate_metric(metric_key, is_relevant) * signs).nonzero()[0].tolist():
            yield pod_rows.rows.item(index), pod_rows.pods[index], signs.item(index) > 0
