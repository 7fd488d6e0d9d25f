"""PodTopologySpread: a pod's own topology spread constraints, or the profile's defaults."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Literal

import numpy as np

from berth.api.meta.selectors import EVERYTHING, Selector
from berth.api.types.affinity import SpreadConstraint
from berth.api.types.pods import Pod
from berth.api.well_known import HOSTNAME_LABEL
from berth.scheduler.cache.arrays import Amounts, BoundedCache, Mask
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.cache.pod_index import NON_TERMINATING_PODS
from berth.scheduler.cache.topology import Topology
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import MAX_SCORE, ExtensionPoint, Handle, Plugin, get_plugin_args
from berth.scheduler.framework.profile import PluginArgs
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult
from berth.scheduler.plugins.topology.listers import DefaultSelectorLister
from berth.scheduler.plugins.topology.spread_constraints import SYSTEM_DEFAULTS, ConstraintResolver, Constraints
lazy from berth.scheduler.plugins.topology.spread_scoring import CountedConstraint, SpreadScorer

_NAME = "PodTopologySpread"
_SKEW_EXCEEDED = "node(s) didn't match pod topology spread constraints"
_POD_EVENTS = ClusterEvent.POD_ADDED | ClusterEvent.POD_TERMINATING | ClusterEvent.POD_REMOVED
_MAX_DOMAINS_FOR_MASK_CACHE = 8


class PodTopologySpreadArgs(PluginArgs, frozen=True):
    default_constraints: tuple[SpreadConstraint, ...] = ()
    defaulting_type: Literal["System", "List"] = "System"

    def __post_init__(self) -> None:
        if self.default_constraints and self.defaulting_type != "List":
            raise ValueError("defaultConstraints needs defaultingType: List")


class PodTopologySpread(Plugin):
    name = _NAME
    extension_points = stateful_points = ExtensionPoint.FILTER | ExtensionPoint.SCORE
    default_weight = 2
    args_type = PodTopologySpreadArgs
    lister_types = (DefaultSelectorLister,)
    requeue_events = _POD_EVENTS | ClusterEvent.NODE_TAINTED

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        args = get_plugin_args(handle, self.name, PodTopologySpreadArgs)
        self._uses_system_defaults = args.defaulting_type == "System"
        defaults = SYSTEM_DEFAULTS if self._uses_system_defaults else args.default_constraints
        self._resolver = ConstraintResolver(self.cache, handle.get_lister(DefaultSelectorLister), defaults)
        self._masks: BoundedCache[Hashable, Mask] = self.nodes.create_cache()
        self._eligible_nodes: BoundedCache[Topology, NodeSet] = self.cache.taints.create_cache()

    def has_cross_node_dependency(self, pod: Pod) -> bool:
        return bool(self._resolver.get_constraints(pod)[0])

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterator[QueueingHint]:
        hard, _ = self._resolver.get_constraints(pod)
        for constraint, selector in hard:
            yield QueueingHint(_POD_EVENTS, selector=selector, namespace=pod.metadata.namespace)
            if constraint.node_taints_policy == "Honor":  # a new taint may take a node out of its domain
                eligible, cache = self._resolver.get_eligible_topology(pod, hard, constraint), self._eligible_nodes
                node_set = cache.get(eligible) or cache.put(eligible, NodeSet(self.nodes.by_name, eligible.unlabeled))
                yield QueueingHint(ClusterEvent.NODE_TAINTED, nodes=node_set)

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        hard, soft = self._resolver.get_constraints(pod)
        for constraint, selector in hard if self.filter_enabled else ():
            state.filters.append(self._build_filter(state, hard, constraint, selector).filter_nodes)
        if soft and self.weight:
            self._prepare_scorer(pod, state, soft)

    def find_violations(self, pod: Pod) -> Iterator[tuple[SpreadConstraint, dict[str, int]]]:
        """Yield each explicit constraint of `pod` that the assigned pods exceed, with their count in every domain."""
        for constraints in self._resolver.get_constraints(pod) if pod.spec.topology_spread_constraints else ():
            for constraint, selector in constraints:
                skew_filter = self._build_filter(
                    CycleState(pod, self.cache.pod_index), constraints, constraint, selector
                )
                eligible = skew_filter.eligible
                counts = {eligible.values[index]: int(skew_filter.counts[index]) for index in eligible.populated_ids}
                if counts and max(counts.values()) - min(counts.values()) > constraint.max_skew:
                    yield constraint, counts

    def _build_filter(
        self, state: CycleState, constraints: Constraints, constraint: SpreadConstraint, selector: Selector
    ) -> _SkewFilter:
        pod, counts = state.pod, None
        eligible = self._resolver.get_eligible_topology(pod, constraints, constraint)
        if selector != EVERYTHING:  # kube-scheduler counts nothing for an empty selector
            counts = state.count_pods(pod.metadata.namespace, selector, eligible, NON_TERMINATING_PODS)
        topology = self.nodes.get_topology(constraint.topology_key)
        return _SkewFilter(pod, constraint, selector, topology, eligible, counts, self._masks)

    def _prepare_scorer(self, pod: Pod, state: CycleState, soft: Constraints) -> None:
        nodes, namespace = self.nodes, pod.metadata.namespace
        requires_all_keys = bool(pod.spec.topology_spread_constraints) or not self._uses_system_defaults
        counted_constraints: list[CountedConstraint] = []
        varies_by_node, last_selector, has_matches = False, None, False
        for constraint, selector in soft:
            topology, counts = nodes.get_topology(constraint.topology_key), None
            if selector is not last_selector:
                last_selector, has_matches = (
                    selector,
                    selector != EVERYTHING and state.may_match_pods(namespace, selector),
                )
            if has_matches and constraint.topology_key == HOSTNAME_LABEL:
                counts = state.count_pods(namespace, selector, nodes.by_name, NON_TERMINATING_PODS)
            elif has_matches:
                eligible = self._resolver.get_eligible_topology(pod, soft if requires_all_keys else (), constraint)
                counts = state.count_pods(namespace, selector, eligible, NON_TERMINATING_PODS)
            varies_by_node = varies_by_node or has_matches or not topology.covers_all_nodes
            counted_constraints.append((constraint, topology, counts))
        if varies_by_node:
            ignored_nodes = self._resolver.find_unlabeled_nodes(soft) if requires_all_keys else None
            state.scorers[self.name] = SpreadScorer(
                counted_constraints, ignored_nodes, requires_all_keys, self.weight_operand
            ).score_nodes
        else:
            state.constant_scores[self.name] = MAX_SCORE * self.weight


class _SkewFilter:
    """One hard constraint. `eligible` is `topology` restricted to the nodes whose pods count."""

    def __init__(
        self,
        pod: Pod,
        constraint: SpreadConstraint,
        selector: Selector,
        topology: Topology,
        eligible: Topology,
        counts: Amounts | None,
        mask_cache: BoundedCache[Hashable, Mask],
    ) -> None:
        self._constraint, self._selector, self._topology, self.eligible = constraint, selector, topology, eligible
        self._mask_cache = mask_cache
        self._has_matches = counts is not None
        self.counts = np.zeros(eligible.domain_count + 1) if counts is None else counts
        self._matches_itself = selector.matches(pod.metadata.labels)
        self._has_min_domains = len(eligible.populated_ids) >= (constraint.min_domains or 1)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        results, topology = [], self._topology
        if not topology.covers_all_nodes:
            message = f"{_SKEW_EXCEEDED} (missing required label)"
            results.append(FilterResult(_NAME, topology.unlabeled, message, self._explain_label, mask_key=topology))
        if delta is not None:
            results.append(
                FilterResult(_NAME, self._filter_with_delta(pod, delta), _SKEW_EXCEEDED, self._explain_skew, True)
            )
        elif self._has_matches:
            is_full = self.counts > self._get_global_minimum() + self._constraint.max_skew - self._matches_itself
            if np.count_nonzero(is_full):
                # A few zones fill and empty in turn, so the same sets of nodes recur.
                mask_key = (
                    (topology, is_full.tobytes()) if topology.domain_count <= _MAX_DOMAINS_FOR_MASK_CACHE else None
                )
                rejected_nodes = self._mask_cache.get(mask_key)
                if rejected_nodes is None:
                    rejected_nodes = topology.expand_to_nodes(is_full)
                    if mask_key is not None:
                        self._mask_cache.put(mask_key, rejected_nodes)
                results.append(FilterResult(_NAME, rejected_nodes, _SKEW_EXCEEDED, self._explain_skew, True, mask_key))
        return results

    def _get_global_minimum(self) -> float:
        """Return the count that skew is measured from."""
        if not self._has_min_domains:
            return 0.0
        counts = self.counts.take(self.eligible.populated_ids)
        return counts.item(counts.argmin())

    def _filter_with_delta(self, pod: Pod, delta: PodDelta) -> Mask:
        namespace, selector, eligible = pod.metadata.namespace, self._selector, self.eligible
        before, global_minimum = self._topology.expand_to_nodes(self.counts), self._get_global_minimum()
        change = delta.sum_by_node((namespace, selector), partial(_is_selected, namespace, selector))
        after = before + change * ~eligible.unlabeled
        minimums: Amounts | float = global_minimum
        if self._has_min_domains:
            # A node in the emptiest domain is measured against the next emptiest, or against its own new count.
            second_minimum = np.partition(np.append(self.counts[eligible.populated_ids], np.inf), 1)[1]
            minimums = np.minimum(np.where(before == global_minimum, second_minimum, global_minimum), after)
        return (after + self._matches_itself > minimums + self._constraint.max_skew) & ~self._topology.unlabeled

    def _explain_label(self, row: int) -> Iterator[FailureReason]:
        text = f"the pod spreads by {self._constraint.topology_key}, and the node has no such label"
        yield FailureReason(_NAME, text, FailureCause.MISSING_SPREAD_LABEL, self._constraint)

    def _explain_skew(self, row: int) -> Iterator[FailureReason]:
        constraint, populated_ids, domain_id = (
            self._constraint,
            self.eligible.populated_ids,
            self._topology.domain_ids[row],
        )
        count, minimum, values = int(self.counts[domain_id]), int(self._get_global_minimum()), self._topology.values
        if self._has_min_domains:
            baseline = f"{values[populated_ids[self.counts[populated_ids].argmin()]]} has {minimum}"
        else:
            baseline = f"with fewer than minDomains={constraint.min_domains or 1} domains the least is taken as 0"
        skew = count + self._matches_itself - minimum
        outcome = f"the skew would be {skew}" if skew > constraint.max_skew else "nominated pods would take the skew"
        text = (
            f"spread by {constraint.topology_key}: {values[domain_id]} has {count} pod{'s' * (count != 1)} "
            f"matching {self._selector} and {baseline}, so {outcome}, over maxSkew={constraint.max_skew}"
        )
        yield FailureReason(_NAME, text, FailureCause.MAX_SKEW, constraint)


def _is_selected(namespace: str, selector: Selector, pod: Pod) -> bool:
    return pod.metadata.namespace == namespace and selector.matches(pod.metadata.labels)
