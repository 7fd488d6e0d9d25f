"""Unbound pods with a nominated node, whose resources there are reserved against pods of equal or lower priority."""

import numpy as np

from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Amounts, get_compaction_threshold
from berth.scheduler.cache.node_table import NodeTable
from berth.scheduler.cache.pod_deltas import PodDelta, PodRows


class Nominator:
    def __init__(self, nodes: NodeTable) -> None:
        self.pods: dict[str, Pod] = {}
        self._nodes = nodes
        self._pods_by_node: dict[str, dict[str, Pod]] = {}
        self._last_delta: tuple[object, PodDelta | None] | None = None  # `get_delta` is called repeatedly per attempt
        # The `NodeTable.generation` for which `_pod_rows`, `_index_by_key` and `_is_present` were built.
        self._table_generation = -1
        self._pod_rows = PodRows()
        self._index_by_key: dict[str, int] = {}
        self._is_present: Amounts = np.zeros(0)

    def list_pods_on(self, node_name: str) -> list[Pod]:
        return [pod for _, pod in sorted(self._pods_by_node.get(node_name, {}).items())]

    def add_pod(self, pod: Pod) -> None:
        self.pods[pod.key], self._last_delta = pod, None
        self._pods_by_node.setdefault(pod.status.nominated_node_name, {})[pod.key] = pod
        if len(self._is_present) > get_compaction_threshold(len(self.pods)):  # `get_delta` rebuilds the rows
            self._table_generation = -1
        if self._table_generation == self._nodes.generation:
            self._append_row(pod)

    def remove_pod(self, key: str) -> Pod:
        pod, self._last_delta = self.pods.pop(key), None
        node_name = pod.status.nominated_node_name
        del self._pods_by_node[node_name][key]
        if not self._pods_by_node[node_name]:
            del self._pods_by_node[node_name]
        if (index := self._index_by_key.pop(key, None)) is not None:
            self._is_present[index] = 0
        return pod

    def get_delta(self, pod: Pod) -> PodDelta | None:
        """Return the addition of the other nominated pods whose priority is at least that of `pod`, if any."""
        if self._table_generation != self._nodes.generation:
            self._table_generation, self._last_delta = self._nodes.generation, None
            self._pod_rows, self._index_by_key, self._is_present = PodRows(), {}, np.zeros(0)
            for nominated_pod in self.pods.values():
                self._append_row(nominated_pod)
        query = (pod.priority, self._index_by_key.get(pod.key))
        if self._last_delta is None or self._last_delta[0] != query:
            self._last_delta = query, self._build_delta(pod)
        return self._last_delta[1]

    def _build_delta(self, pod: Pod) -> PodDelta | None:
        priorities = self._pod_rows.evaluate_metric("priority", lambda nominated_pod: nominated_pod.priority)
        signs = self._is_present * (priorities >= pod.priority)
        if pod.key in self._index_by_key:
            signs[self._index_by_key[pod.key]] = 0
        return PodDelta(self._nodes.size, self._pod_rows, signs) if signs.any() else None

    def _append_row(self, pod: Pod) -> None:
        if (row := self._nodes.by_name.id_by_value.get(pod.status.nominated_node_name)) is not None:
            self._index_by_key[pod.key] = len(self._is_present)
            self._pod_rows.append_pod(pod, row)
            self._is_present = np.append(self._is_present, 1.0)
