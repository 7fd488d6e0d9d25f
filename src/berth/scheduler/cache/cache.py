"""The nodes and pods of a cluster, with their indexes. Other kinds are in the listers that plugins declare."""

from berth.api.releases import KubernetesRelease
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import get_compaction_threshold
from berth.scheduler.cache.node_info import NodeInfo
from berth.scheduler.cache.node_table import NodeTable
from berth.scheduler.cache.nominator import Nominator
from berth.scheduler.cache.pod_index import PodIndex
from berth.scheduler.cache.taint_index import TaintIndex


class SchedulerCache:
    """Node changes are batched: call `update_node_table` before reading `nodes`, `taints` or any count."""

    def __init__(self, release: KubernetesRelease) -> None:
        self.release = release
        self.infos: dict[str, NodeInfo] = {}
        self.assigned_pods: dict[str, Pod] = {}
        self.nodes = NodeTable()
        self.taints = TaintIndex(self.nodes)
        self.pod_index = PodIndex(self.infos, self.nodes)
        self.nominator = Nominator(self.nodes)
        self.stale_rows: dict[NodeInfo, None] = {}
        self._changed_nodes: dict[object, set[str]] = {}  # by consumer, since its last `pop_changed_nodes`

    def update_node_table(self) -> NodeTable:
        if self.stale_rows:
            old_by_name = self.nodes.by_name
            self.pod_index.apply_splice(self.nodes.update_rows(self.stale_rows), old_by_name)
            self.stale_rows.clear()
        return self.nodes

    def add_pod(self, pod: Pod) -> None:
        info = self.infos.get(pod.node) or self._create_info(pod.node)
        self.assigned_pods[pod.key] = info.pods[pod.key] = pod
        self.pod_index.add_pod(pod, info.row)
        self._add_requests(info, pod, 1)

    def remove_pod(self, key: str) -> Pod:
        pod = self.assigned_pods.pop(key)
        info = self.infos[pod.node]
        del info.pods[key]
        self.pod_index.remove_pod(pod, info.row)
        self._add_requests(info, pod, -1)
        if info.node is None and not info.pods:
            del self.infos[info.name]
        return pod

    def replace_pod(self, pod: Pod) -> None:
        """Store a new value of an assigned pod, after a change that no count depends on."""
        self.assigned_pods[pod.key] = self.infos[pod.node].pods[pod.key] = pod
        if self._changed_nodes:
            self.mark_node_changed(pod.node)

    def set_node(self, name: str, new: Node | None) -> bool:
        """Return whether the change could alter a scheduling result."""
        info = self.infos.get(name) or self._create_info(name)
        old, info.node = info.node, new
        taints_changed = self.taints.update_node(info, old, new)
        columns_changed = old is None or new is None or _get_column_inputs(old) != _get_column_inputs(new)
        if new is None and not info.pods:
            del self.infos[name]
        if new is None and info.row < 0:
            self.stale_rows.pop(info, None)
        elif columns_changed:
            self.stale_rows[info] = None
        if not taints_changed and not columns_changed:
            return False
        self.invalidate_cycle_states()
        self.mark_node_changed(name)
        max_name_count = get_compaction_threshold(len(self.infos))  # the names of deleted nodes accumulate
        if any(len(names) > max_name_count for names in self._changed_nodes.values()):
            self.mark_all_nodes_changed()
        return True

    def invalidate_cycle_states(self) -> None:
        """Invalidate every cached CycleState, after a change to an input of `Plugin.prepare_pod`."""
        self.pod_index.increment_generation()

    def pop_changed_nodes(self, consumer: object) -> set[str] | None:
        """Return the nodes whose pods, taints or volumes changed since the last call for `consumer`. None means all."""
        names = self._changed_nodes.get(consumer)
        self._changed_nodes[consumer] = set()
        return names

    def mark_node_changed(self, name: str) -> None:
        for names in self._changed_nodes.values():
            names.add(name)

    def mark_all_nodes_changed(self) -> None:
        self._changed_nodes.clear()

    def _create_info(self, name: str) -> NodeInfo:
        info = self.infos[name] = NodeInfo(name)
        return info

    def _add_requests(self, info: NodeInfo, pod: Pod, sign: int) -> None:
        requests = pod.get_requests(self.release)
        info.add_requests(requests, sign)
        if info.row >= 0:
            self.nodes.write_requests(info, requests)
            if self._changed_nodes:
                self.mark_node_changed(info.name)


def _get_column_inputs(node: Node) -> tuple[object, ...]:
    return node.metadata.labels, node.allocatable, node.status.images, node.status.declared_features
