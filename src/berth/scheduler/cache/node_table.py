"""The nodes as NumPy columns: resources, labels and images.

Rows are in the natural order of node names, which is therefore how ties are broken. Adding or removing a node splices
the columns and increments `generation`. Rows and arrays read before that are stale, so whatever is derived from them
belongs in a cache from `create_cache`, or in a column from `create_column`.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Hashable, Iterable

import numpy as np

from berth.api.meta.selectors import Requirement
from berth.api.types.nodes import Node, NodeSelector, NodeSelectorTerm
from berth.api.types.pod_resources import PodRequests
from berth.api.types.pods import PodSpec
from berth.scheduler.cache.arrays import BoundedCache, Mask
from berth.scheduler.cache.columns import PluginColumn, ResourceColumn, Splice
from berth.scheduler.cache.node_info import NodeInfo
from berth.scheduler.cache.topology import Topology

type NodeConstraints = tuple[tuple[tuple[str, str], ...], NodeSelector | None]
_MAX_WRITE_LOG_LENGTH = 1024


class NodeTable:
    def __init__(self) -> None:
        self.generation = 0
        self.size = 0
        self.infos: list[NodeInfo] = []
        self.names: list[str] = []
        self.all_nodes: Mask = np.ones(0, bool)
        self.by_name = Topology.from_labels([])
        self.images: dict[str, dict[NodeInfo, int]] = {}  # by image name, its size in bytes on each node that has it
        self.written_rows: list[int] = []  # a log of recent writes, replaced by a new list when long
        self._nodes: list[Node] = []  # as of their insertion, so right for labels, allocatable and images only
        self._labels: BoundedCache[str, Topology] = BoundedCache()
        self._resources: dict[str, ResourceColumn] = {}
        self._plugin_columns: list[PluginColumn] = []
        self._resize_callbacks: list[Callable[[], None]] = []
        self._selector_masks: BoundedCache[NodeSelector, Mask] = self.create_cache()
        self.cpu, self.memory, self.pods = map(self.get_resource_column, ("cpu", "memory", "pods"))

    def add_resize_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` after each change of `generation`."""
        self._resize_callbacks.append(callback)

    def create_cache[Key: Hashable, Value](self) -> BoundedCache[Key, Value]:
        """Return a cache for values that depend on the set of nodes and on their labels."""
        cache: BoundedCache[Key, Value] = BoundedCache()
        self.add_resize_callback(cache.clear)
        return cache

    def create_column(self, default: float) -> PluginColumn:
        self._plugin_columns.append(PluginColumn(self.size, default))
        return self._plugin_columns[-1]

    def update_rows(self, changed: Collection[NodeInfo]) -> Splice:
        """Insert, replace or delete the row of each of `changed`, according to its `node`."""
        removed_rows = sorted(info.row for info in changed if info.row >= 0)
        for row in removed_rows:
            self._unindex_images(self.infos[row], self._nodes[row])
            self.infos[row].row = -1
        added_infos = sorted((info for info in changed if info.node is not None), key=_get_sort_key)
        old_rows = [bisect_left(self.infos, _get_sort_key(info), key=_get_sort_key) for info in added_infos]
        splice = Splice(removed_rows, [row - bisect_left(removed_rows, row) for row in old_rows], added_infos)
        added_nodes = [info.node for info in added_infos if info.node is not None]
        splice.apply_to_list(self.infos, added_infos)
        splice.apply_to_list(self.names, [info.name for info in added_infos])
        splice.apply_to_list(self._nodes, added_nodes)
        self.size = len(self.infos)
        for row in range(min([self.size, *removed_rows[:1], *splice.insertion_rows[:1]]), self.size):
            self.infos[row].row = row
        for info, node in zip(added_infos, added_nodes, strict=True):
            self._index_images(info, node)
        for resource_column in self._resources.values():
            resource_column.apply_splice(splice, added_nodes)
        for plugin_column in self._plugin_columns:
            plugin_column.apply_splice(splice)
        self._splice_labels(splice, added_nodes)
        self.all_nodes, self.written_rows = np.ones(self.size, bool), []
        self.generation += 1
        for callback in self._resize_callbacks:
            callback()
        return splice

    def write_requests(self, info: NodeInfo, requests: PodRequests) -> None:
        """Update the row of `info` after a pod with `requests` was added to it or removed."""
        row, pod_count = info.row, len(info.pods)
        self.cpu.write_row(row, info.cpu, info.non_zero_cpu)
        self.memory.write_row(row, info.memory, info.non_zero_memory)
        self.pods.write_row(row, pod_count, pod_count)
        for resource, _ in requests.other_resources:
            requested = info.other_resources[resource]
            self.get_resource_column(resource).write_row(row, requested, requested)
        if len(self.written_rows) >= _MAX_WRITE_LOG_LENGTH:
            self.written_rows = []
        self.written_rows.append(row)

    def get_node(self, row: int) -> Node:
        node = self.infos[row].node
        assert node is not None
        return node

    def get_resource_column(self, resource: str) -> ResourceColumn:
        if resource not in self._resources:
            column = self._resources[resource] = ResourceColumn(resource)
            column.apply_splice(Splice([], [0] * self.size, self.infos), self._nodes)
        return self._resources[resource]

    def get_topology(self, label_key: str) -> Topology:
        topology = self._labels.get(label_key)
        if topology is None:
            values = [node.metadata.labels.get(label_key) for node in self._nodes]
            topology = self._labels.put(
                label_key, self.by_name if values == self.names else Topology.from_labels(values)
            )
        return topology

    def match_names(self, names: Iterable[str]) -> Mask:
        return self.by_name.match_requirement(Requirement("", "In", tuple(names)))

    def match_requirements(self, requirements: Iterable[Requirement]) -> Mask:
        mask = self.all_nodes
        for requirement in requirements:
            mask = mask & self.get_topology(requirement.key).match_requirement(requirement)
        return mask

    def match_term(self, term: NodeSelectorTerm) -> Mask:
        """An empty or malformed `term` matches no node."""
        requirements = term.match_expressions + term.match_fields
        if not requirements or not all(requirement.is_valid for requirement in requirements):
            return ~self.all_nodes
        mask = self.match_requirements(term.match_expressions)
        for requirement in term.match_fields:
            mask = mask & self.by_name.match_requirement(requirement)
        return mask

    def match_selector(self, selector: NodeSelector | None) -> Mask:
        if selector is None:
            return self.all_nodes
        mask = self._selector_masks.get(selector)
        if mask is None:
            mask = ~self.all_nodes
            for term in selector.node_selector_terms:
                mask |= self.match_term(term)
            if not any(term.match_fields for term in selector.node_selector_terms):  # a DaemonSet has one per node
                self._selector_masks.put(selector, mask)
        return mask

    def match_pod_spec(self, spec: PodSpec) -> Mask:
        """Return the nodes that satisfy the `nodeSelector` and the required node affinity of `spec`."""
        labels, required_affinity = get_node_constraints(spec)
        mask = self.match_selector(required_affinity)
        if not labels:
            return mask
        return mask & self.match_requirements(Requirement(key, "In", (value,)) for key, value in labels)

    def _splice_labels(self, splice: Splice, added_nodes: list[Node]) -> None:
        """Carry each topology over where its domains keep their ids. Any other is rebuilt on its next use."""
        old_by_name, self.by_name = self.by_name, Topology(np.arange(self.size), self.names.copy())
        for key, topology in list(self._labels.items()):
            del self._labels[key]
            values = [node.metadata.labels.get(key) for node in added_nodes]
            if topology is old_by_name:
                if values == [info.name for info in splice.added]:
                    self._labels[key] = self.by_name
            elif _keeps_domain_ids(topology, splice, values):
                ids = [topology.domain_count if value is None else topology.id_by_value[value] for value in values]
                self._labels[key] = Topology(splice.apply_to_array(topology.domain_ids, ids), topology.values)

    def _index_images(self, info: NodeInfo, node: Node) -> None:
        for image in node.status.images:
            for name in image.names or ():
                self.images.setdefault(name, {}).setdefault(info, image.size_bytes)

    def _unindex_images(self, info: NodeInfo, node: Node) -> None:
        for name in {name for image in node.status.images for name in image.names or ()}:
            del self.images[name][info]
            if not self.images[name]:
                del self.images[name]


def get_node_constraints(spec: PodSpec) -> NodeConstraints:
    """Return all that `NodeTable.match_pod_spec` reads from `spec`, as a hashable value."""
    affinity = spec.affinity.node_affinity if spec.affinity else None
    return tuple(spec.node_selector.items()) if spec.node_selector else (), affinity.required if affinity else None


def get_natural_sort_key(name: str) -> tuple[str, int, str]:
    """Order names so that `node-2` sorts before `node-10`."""
    return name.rstrip("0123456789"), len(name), name


def _get_sort_key(info: NodeInfo) -> tuple[str, int, str]:
    return get_natural_sort_key(info.name)


def _keeps_domain_ids(topology: Topology, splice: Splice, added_values: list[str | None]) -> bool:
    """Return whether `splice` only adds nodes to known domains, after the first node of each domain."""
    if splice.removed_rows or not splice.added or not len(topology.domain_ids):
        return False
    if any(value is not None and value not in topology.id_by_value for value in added_values):
        return False
    return splice.insertion_rows[0] > int((topology.domain_ids == topology.domain_count - 1).argmax())
