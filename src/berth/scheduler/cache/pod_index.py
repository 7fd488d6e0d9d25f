"""Counts of assigned pods by topology domain, kept so that a pod's cost does not grow with the cluster.

Pods are indexed in groups: by label values, by the affinity terms that they have, and by the exclusive resources that
they hold. A group is counted on its first query; after that, adding or removing a pod adjusts one entry.
"""

from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from berth.api.meta.label_index import ALL_NAMESPACES, LabelGroup, LabelIndex, SelectorIndex
from berth.api.meta.selectors import Requirement, matches_requirements
from berth.api.types.affinity import AffinityTerm
from berth.api.types.pods import Pod
from berth.scheduler.cache.columns import Splice
from berth.scheduler.cache.exclusive_resources import ResourceKey, get_resource_keys
from berth.scheduler.cache.node_info import NodeInfo
from berth.scheduler.cache.node_table import NodeTable
from berth.scheduler.cache.topology import Topology

type Counts = NDArray[Any]
# The term, the namespace that it selects in, and its number of occurrences in a pod.
type _TermKey = tuple[AffinityTerm, str, int]
_MAX_COUNT_BYTES = 256 << 20
_COUNT_OVERHEAD_BYTES = 1024
_MAX_INT16 = 2**15 - 1
_MAX_COUNTS_PER_GROUP = 64
_MIN_LARGE_GROUP_SIZE = 32  # at this size or above, splicing a group's counts is cheaper than counting it again
_MAX_NEW_TERM_GROUPS = 4096


class PodFilter(Struct, frozen=True, gc=False, cache_hash=True):
    """Which members of a group are counted."""

    requirements: tuple[Requirement, ...] = ()
    namespaces: frozenset[str] | None = None
    skips_terminating: bool = False

    def accepts_pod(self, pod: Pod) -> bool:
        requirements, namespaces, metadata = self.requirements, self.namespaces, pod.metadata
        if self.skips_terminating and metadata.deletion_timestamp is not None:
            return False
        if namespaces and metadata.namespace not in namespaces:
            return False
        return not requirements or matches_requirements(metadata.labels, requirements)


ALL_PODS, NON_TERMINATING_PODS = PodFilter(), PodFilter(skips_terminating=True)


class TermGroup(LabelGroup[Pod]):
    """The assigned pods that have one affinity term. `repeat_count` is how often each of them lists it."""

    term: AffinityTerm
    namespace: str  # where the term selects, or ANYWHERE if that is not one namespace
    repeat_count: int


class PodIndex:
    """`generation` increases when an array from `count_pods` may have stopped being updated."""

    def __init__(self, infos: dict[str, NodeInfo], nodes: NodeTable) -> None:
        self.by_label: LabelIndex[Pod] = LabelIndex()
        self.by_term: SelectorIndex[TermGroup] = SelectorIndex()
        self.by_resource: dict[ResourceKey, LabelGroup[Pod]] = {}
        self.generation = 0
        self.new_term_groups: list[TermGroup] = []  # a log of those created in this generation
        self.is_over_budget = False  # call `drop_counts` when no caller references the counts
        self._infos, self._nodes = infos, nodes
        self._term_groups: dict[_TermKey, TermGroup] = {}
        self._counted_groups: dict[int, LabelGroup[Pod]] = {}  # by id
        self._count_bytes = 0

    def add_pod(self, pod: Pod, row: int) -> None:
        groups, spec = self.by_label.add(pod), pod.spec
        if spec.affinity is not None:
            for term_key in _get_term_keys(pod):
                groups.append(self._term_groups.get(term_key) or self._create_term_group(term_key))
                groups[-1][pod.key] = pod
        if spec.may_use_exclusive_resources:
            for resource_key in get_resource_keys(pod):
                groups.append(self.by_resource.setdefault(resource_key, LabelGroup()))
                groups[-1][pod.key] = pod
        self._adjust_counts(groups, pod, row, 1)

    def remove_pod(self, pod: Pod, row: int) -> None:
        groups = self.by_label.remove(pod)
        for term_key in _get_term_keys(pod):
            groups.append(term_group := self._term_groups[term_key])
            del term_group[pod.key]
            if not term_group:
                del self._term_groups[term_key]
                self.by_term.remove(term_group.namespace, term_group.term.selector, term_key)
        for resource_key in get_resource_keys(pod) if pod.spec.may_use_exclusive_resources else ():
            groups.append(holders := self.by_resource[resource_key])
            del holders[pod.key]
            if not holders:
                del self.by_resource[resource_key]
        self._adjust_counts(groups, pod, row, -1)
        for group in groups:
            if group.aggregates is not None and not group:  # an empty group has left the index
                del self._counted_groups[id(group)]
                self._count_bytes -= sum(
                    counts.nbytes + _COUNT_OVERHEAD_BYTES for *_, counts in group.aggregates.values()
                )
                self.increment_generation()

    def count_pods(self, group: LabelGroup[Pod], topology: Topology, pod_filter: PodFilter = ALL_PODS) -> Counts:
        """Return the members of `group` by domain, as a live, read-only array. The entry for no domain is always 0."""
        if group.aggregates is not None and (entry := group.aggregates.get((topology, pod_filter))) is not None:
            return entry[2]  # type: ignore[no-any-return]
        counts = np.zeros(topology.domain_count + 1, _choose_dtype(group, topology, pod_filter))
        if len(group) >= _MIN_LARGE_GROUP_SIZE and topology is not self._nodes.by_name:
            by_row = self.count_pods(group, self._nodes.by_name, pod_filter)[:-1]
            counts[:] = np.bincount(topology.domain_ids, by_row, len(counts))
        else:
            for pod in group.values():
                row = self._infos[pod.node].row
                if row >= 0 and (pod_filter is ALL_PODS or pod_filter.accepts_pod(pod)):
                    counts[topology.domain_ids.item(row)] += 1
        counts[-1] = 0
        self._store_counts(group, topology, pod_filter, counts)
        return counts

    def apply_splice(self, splice: Splice, old_by_name: Topology) -> None:
        """Carry over the counts by node of large groups, from which their other counts follow, and drop the rest."""
        carried = [
            (group, pod_filter, counts)
            for group in self._counted_groups.values()
            if len(group) >= _MIN_LARGE_GROUP_SIZE and group.aggregates
            for topology, pod_filter, counts in group.aggregates.values()
            if topology is old_by_name
        ]
        self.drop_counts()
        for group, pod_filter, counts in carried:
            added_counts = [
                sum(key in group and pod_filter.accepts_pod(pod) for key, pod in info.pods.items())
                for info in splice.added
            ]
            self._store_counts(group, self._nodes.by_name, pod_filter, splice.apply_to_array(counts, added_counts))

    def drop_counts(self) -> None:
        self.increment_generation()
        for group in self._counted_groups.values():
            group.aggregates = None
        self._counted_groups, self._count_bytes, self.is_over_budget = {}, 0, False

    def increment_generation(self) -> None:
        self.generation += 1
        self.new_term_groups.clear()

    def _create_term_group(self, term_key: _TermKey) -> TermGroup:
        group = self._term_groups[term_key] = TermGroup()
        group.term, group.namespace, group.repeat_count = term_key
        self.by_term.add(group.namespace, group.term.selector, term_key, group)
        self.new_term_groups.append(group)
        if len(self.new_term_groups) > _MAX_NEW_TERM_GROUPS:
            self.increment_generation()
        return group

    def _store_counts(self, group: LabelGroup[Pod], topology: Topology, pod_filter: PodFilter, counts: Counts) -> None:
        if group.aggregates is None:
            group.aggregates = {}
            self._counted_groups[id(group)] = group
        self.is_over_budget |= len(group.aggregates) >= _MAX_COUNTS_PER_GROUP or self._count_bytes > _MAX_COUNT_BYTES
        group.aggregates[topology, pod_filter] = (topology, pod_filter, counts)
        self._count_bytes += counts.nbytes + _COUNT_OVERHEAD_BYTES

    def _adjust_counts(self, groups: list[LabelGroup[Pod]], pod: Pod, row: int, change: int) -> None:
        passed_filter = ALL_PODS if pod.metadata.deletion_timestamp else NON_TERMINATING_PODS
        for group in groups:
            if group.aggregates is not None and len(group) == _MAX_INT16:
                self.drop_counts()
            if group.aggregates is not None and row >= 0:
                for topology, pod_filter, counts in group.aggregates.values():
                    domain_id = row if topology.is_per_node else topology.domain_ids.item(row)
                    if domain_id != topology.domain_count and (
                        pod_filter is passed_filter or pod_filter is ALL_PODS or pod_filter.accepts_pod(pod)
                    ):
                        counts[domain_id] = counts.item(domain_id) + change


def _get_term_keys(pod: Pod) -> list[_TermKey]:
    terms, term_keys = pod.spec.affinity_terms, []
    for term in terms:
        if term.namespace_selector is not None or len(term.namespaces) > 1:
            namespace = ALL_NAMESPACES
        else:
            namespace = term.namespaces[0] if term.namespaces else pod.metadata.namespace
        term_key = (term, namespace, terms.count(term))
        if term_key[2] == 1 or term_key not in term_keys:
            term_keys.append(term_key)
    return term_keys


def _choose_dtype(group: LabelGroup[Pod], topology: Topology, pod_filter: PodFilter) -> type[np.number[Any]]:
    """There may be counts by node for thousands of workloads at once, so they are narrow while they can be."""
    if topology.is_per_node and len(group) < _MAX_INT16:
        return np.int16
    return np.float64 if pod_filter.skips_terminating else np.int32  # only spreading skips them, and it uses floats
