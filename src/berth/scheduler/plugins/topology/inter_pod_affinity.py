"""InterPodAffinity: the incoming pod's affinity and anti-affinity terms, and those of assigned pods that select it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import and_
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from berth.api.meta.label_index import ALL_NAMESPACES
from berth.api.types.affinity import AffinityTerm
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import AMOUNT_DTYPE, MASK_DTYPE, SCORE_DTYPE, Mask, Scores, to_operand
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.cache.pod_index import Counts
from berth.scheduler.cache.topology import Topology
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import MAX_SCORE, ExtensionPoint, Handle, Plugin, get_plugin_args
from berth.scheduler.framework.profile import PluginArgs
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.reasons import AntiAffinityConflict, FailureCause, FailureReason, format_pod_list
from berth.scheduler.framework.results import FilterResult
from berth.scheduler.plugins.topology.affinity_terms import PodQuery, TermMatcher, is_required_anti_affinity
from berth.scheduler.plugins.topology.listers import NamespaceLister

type _WeightedCounts = dict[Topology, list[tuple[Counts, Scores]]]
_AFFINITY_UNMET = "node(s) didn't match pod affinity rules"
_ANTI_AFFINITY_UNMET = "node(s) didn't match pod anti-affinity rules"
_EXISTING_ANTI_AFFINITY = "node(s) didn't satisfy existing pods anti-affinity rules"
_MAX_SCORE_OPERAND = to_operand(MAX_SCORE, AMOUNT_DTYPE)


class InterPodAffinityArgs(PluginArgs, frozen=True):
    hard_pod_affinity_weight: Annotated[int, Meta(ge=0, le=100)] = 1
    ignore_preferred_terms_of_existing_pods: bool = False


class _CountedTerm(Struct, gc=False):
    """A required term of the incoming pod, with the pods that it selects in each domain."""

    term: AffinityTerm
    query: PodQuery
    topology: Topology
    counts: Counts | None


class InterPodAffinity(Plugin):
    name = "InterPodAffinity"
    extension_points = stateful_points = ExtensionPoint.FILTER | ExtensionPoint.SCORE
    default_weight = 2
    args_type = InterPodAffinityArgs
    lister_types = (NamespaceLister,)
    requeue_events = ClusterEvent.POD_ADDED | ClusterEvent.POD_REMOVED | ClusterEvent.NAMESPACE_CHANGED

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._args = get_plugin_args(handle, self.name, InterPodAffinityArgs)
        self._matcher = TermMatcher(self.cache, handle.get_lister(NamespaceLister))

    def has_cross_node_dependency(self, pod: Pod) -> bool:
        own_terms = [term for term in pod.spec.affinity_terms if term.required]
        existing_terms = [group.term for group in self._matcher.find_term_groups(pod)]
        existing_terms = list(filter(is_required_anti_affinity, existing_terms))
        if existing_terms and not own_terms and self.cache.nominator.pods:
            return True  # whether nominated pods count depends on the other nodes
        terms = own_terms + existing_terms
        return any(term.weight > 0 or not self.nodes.get_topology(term.topology_key).is_per_node for term in terms)

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterator[QueueingHint]:
        yield QueueingHint(ClusterEvent.NAMESPACE_CHANGED)
        for term in pod.spec.affinity_terms:
            if term.required:
                # Removing the last matching pod can also satisfy affinity: a group's first pod matches every node.
                events = ClusterEvent.POD_REMOVED | (ClusterEvent.POD_ADDED if term.weight > 0 else ClusterEvent.NONE)
                is_local = term.namespace_selector is None and not term.namespaces
                namespace = pod.metadata.namespace if is_local else ALL_NAMESPACES
                yield QueueingHint(events, selector=term.selector, namespace=namespace)
        terms = [group.term for group in self._matcher.find_term_groups(pod)]
        terms += [
            term for nominated_pod in self.cache.nominator.pods.values() for term in nominated_pod.spec.affinity_terms
        ]
        for term in dict.fromkeys(terms):
            if is_required_anti_affinity(term) and term.selector.matches(pod.metadata.labels):
                yield QueueingHint(ClusterEvent.POD_REMOVED, term)

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        term_groups = self._matcher.find_term_groups(pod)
        if not term_groups and not pod.spec.affinity_terms:
            return
        affinity_terms, anti_affinity, existing_anti_affinity = [], [], []
        weighted_counts: _WeightedCounts = {}
        scores_existing_terms = not self._args.ignore_preferred_terms_of_existing_pods
        for term in pod.spec.affinity_terms:
            if term.required and term.weight > 0:
                affinity_terms.append(term)
                continue
            query, topology = self._matcher.build_query(pod, term), self.nodes.get_topology(term.topology_key)
            counts = query.count_pods(state, topology)
            if term.required:
                anti_affinity.append(_CountedTerm(term, query, topology, counts))
                continue
            scores_existing_terms = True  # that argument concerns only pods with no preferred term of their own
            if counts is not None:
                weighted_counts.setdefault(topology, []).append((counts, to_operand(term.weight, SCORE_DTYPE)))
        for group in term_groups:
            term, topology = group.term, self.nodes.get_topology(group.term.topology_key)
            counts = self.cache.pod_index.count_pods(group, topology)
            if is_required_anti_affinity(term):
                existing_anti_affinity.append((topology, counts))
            elif scores_existing_terms:
                weight = (self._args.hard_pod_affinity_weight if term.required else term.weight) * group.repeat_count
                weighted_counts.setdefault(topology, []).append((counts, to_operand(weight, SCORE_DTYPE)))
        if self.filter_enabled and (affinity_terms or anti_affinity or existing_anti_affinity):
            affinity = self._count_affinity_terms(state, affinity_terms) if affinity_terms else []
            state.filters.append(partial(self._filter_by_terms, affinity, anti_affinity, existing_anti_affinity))
            if affinity:
                state.affinity_filters += (state.filters[-1],)
        if self.weight and weighted_counts:
            state.scorers[self.name] = partial(self._score_nodes, weighted_counts)

    def _count_affinity_terms(self, state: CycleState, terms: list[AffinityTerm]) -> list[_CountedTerm]:
        """Only a pod that matches all of `terms` counts, for any of them."""
        query = reduce(and_, [self._matcher.build_query(state.pod, term) for term in terms])
        topologies = [(term, self.nodes.get_topology(term.topology_key)) for term in terms]
        return [_CountedTerm(term, query, topology, query.count_pods(state, topology)) for term, topology in topologies]

    def _filter_by_terms(
        self,
        affinity: list[_CountedTerm],
        anti_affinity: list[_CountedTerm],
        existing_anti_affinity: list[tuple[Topology, Counts]],
        pod: Pod,
        delta: PodDelta | None,
    ) -> Sequence[FilterResult]:
        results = list(self._filter_by_affinity(pod, affinity, delta)) if affinity else []
        for counted in anti_affinity:
            if (rejected_nodes := _filter_by_anti_affinity(counted, delta)) is not None:
                explain_row = partial(self._explain_anti_affinity, pod, counted)
                results.append(FilterResult(self.name, rejected_nodes, _ANTI_AFFINITY_UNMET, explain_row, True))
        conflicts = None
        for topology, counts in existing_anti_affinity:
            by_node = topology.expand_to_nodes(counts)
            conflicts = by_node if conflicts is None else conflicts + by_node
        # kube-scheduler skips the plugin, and so the nominated pods, for a pod that it does not concern without them.
        if delta is not None and (affinity or anti_affinity or (conflicts is not None and conflicts.any())):
            metric_key = (self, pod.metadata.namespace, *pod.metadata.labels.items())
            change = delta.sum_by_node(metric_key, lambda other: len(self._matcher.find_conflicting_terms(other, pod)))
            conflicts = change if conflicts is None else conflicts + change
        if conflicts is not None:
            rejected_nodes, explain_existing = conflicts.astype(MASK_DTYPE), partial(self._explain_existing_terms, pod)
            results.append(FilterResult(self.name, rejected_nodes, _EXISTING_ANTI_AFFINITY, explain_existing, True))
        return results

    def _filter_by_affinity(
        self, pod: Pod, terms: list[_CountedTerm], delta: PodDelta | None
    ) -> Iterator[FilterResult]:
        query = terms[0].query
        change = 0 if delta is None else delta.sum_by_node(query, query.matches_pod)
        # The first of a group of pods with affinity to each other may go anywhere.
        total = sum(counted.counts.sum() for counted in terms if counted.counts is not None) + change * len(terms)
        is_first: Any = np.logical_and(total == 0, query.matches_pod(pod))
        for counted in terms:
            topology, counts = counted.topology, counted.counts
            by_node = np.zeros(self.nodes.size) if counts is None else topology.expand_to_nodes(counts)
            rejected = topology.unlabeled | ((by_node + change <= 0) & ~is_first)
            explain_row = partial(self._explain_affinity, counted, bool(by_node.any()))
            yield FilterResult(self.name, rejected, _AFFINITY_UNMET, explain_row)

    def _score_nodes(self, weighted_counts: _WeightedCounts, pod: Pod, feasible: FeasibleNodes) -> Scores | int:
        raw_scores: Any = None
        for topology, terms in weighted_counts.items():
            by_domain: Any = None
            for counts, weight in terms:
                weighted = counts * weight
                by_domain = weighted if by_domain is None else np.add(by_domain, weighted, weighted)
            by_node = topology.expand_to_nodes(by_domain)
            raw_scores = by_node if raw_scores is None else np.add(raw_scores, by_node, by_node)
        minimum, maximum = feasible.find_min_and_max(raw_scores)
        if minimum == maximum:
            return 0
        raw_scores -= minimum
        fractions = raw_scores.astype(AMOUNT_DTYPE)
        fractions /= float(maximum - minimum)  # before multiplying, as kube-scheduler does: 29 of 100 scores 28
        fractions *= _MAX_SCORE_OPERAND
        scores: Scores = fractions.astype(SCORE_DTYPE)
        scores *= self.weight_operand
        return scores

    def _select_pods_in_domain(self, pods: Iterable[Pod], topology: Topology, row: int) -> list[Pod]:
        ids, infos = topology.domain_ids, self.cache.infos
        return [pod for pod in pods if (pod_row := infos[pod.node].row) >= 0 and ids[pod_row] == ids[row]]

    def _describe_domain(self, topology_key: str, row: int) -> str:
        if self.nodes.get_topology(topology_key).is_per_node:
            return "on this node"
        return f"in {topology_key}={self.nodes.get_node(row).metadata.labels[topology_key]}"

    def _explain_affinity(self, counted: _CountedTerm, has_matches: bool, row: int) -> Iterator[FailureReason]:
        key = counted.term.topology_key
        if counted.topology.unlabeled[row]:
            text = f"pod affinity goes by {key}, and the node has no such label"
        else:
            text = (
                f"pod affinity requires a pod with {counted.query} {self._describe_domain(key, row)}, and there is none"
            )
            text += "" if has_matches else " anywhere"
        yield FailureReason(self.name, text, FailureCause.POD_AFFINITY, counted.term)

    def _explain_anti_affinity(self, pod: Pod, counted: _CountedTerm, row: int) -> Iterator[FailureReason]:
        term, query = counted.term, counted.query
        matches = [other for other in self.list_pods_on(row) if other.key != pod.key and query.matches_pod(other)]
        if not counted.topology.is_per_node:
            scopes = (ALL_NAMESPACES,) if query.namespaces is None else query.namespaces
            selected = (
                other
                for scope in scopes
                for other in self.cache.pod_index.by_label.find_matching(scope, query.selector)
            )
            matches = self._select_pods_in_domain(selected, counted.topology, row) or matches
        text = f"the pod's anti-affinity to {str(term.selector) or 'all pods'} meets {format_pod_list(matches)} "
        text += self._describe_domain(term.topology_key, row)
        yield FailureReason(self.name, text, FailureCause.POD_ANTI_AFFINITY, term)

    def _explain_existing_terms(self, pod: Pod, row: int) -> Iterator[FailureReason]:
        pods_by_term: dict[AffinityTerm, dict[str, Pod]] = {}
        for other in self.list_pods_on(row):
            for term in self._matcher.find_conflicting_terms(other, pod) if other.key != pod.key else ():
                pods_by_term.setdefault(term, {})[other.key] = other
        for group in self._matcher.find_term_groups(pod):
            term, topology = group.term, self.nodes.get_topology(group.term.topology_key)
            if is_required_anti_affinity(term) and not topology.is_per_node and not topology.unlabeled[row]:
                for other in self._select_pods_in_domain(group.values(), topology, row):
                    pods_by_term.setdefault(term, {})[other.key] = other
        for term in sorted(pods_by_term, key=lambda term: (term.topology_key, str(term.selector))):
            others = tuple(pods_by_term[term].values())
            text = f"{format_pod_list(others)} {self._describe_domain(term.topology_key, row)} "
            text += f"{'has' if len(others) == 1 else 'have'} anti-affinity to {str(term.selector) or 'all pods'}"
            yield FailureReason(
                self.name, text, FailureCause.EXISTING_ANTI_AFFINITY, AntiAffinityConflict(term, others)
            )


def _filter_by_anti_affinity(counted: _CountedTerm, delta: PodDelta | None) -> Mask | None:
    query, topology, counts = counted.query, counted.topology, counted.counts
    if delta is None:
        return None if counts is None else topology.expand_to_nodes(counts.astype(MASK_DTYPE))
    by_node = delta.sum_by_node(query, query.matches_pod) + (0 if counts is None else topology.expand_to_nodes(counts))
    return (by_node > 0) & ~topology.unlabeled
