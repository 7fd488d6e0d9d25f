"""DynamicResources: a node must satisfy all unallocated claims together, and have access to the allocated ones."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from berth.api.releases import Feature
from berth.api.types.devices import MAX_ALTERNATIVES, MAX_CLAIM_CONSUMERS, DeviceSelector, ResourceClaim
from berth.api.types.pods import ExtendedRequestMapping, Pod
from berth.scheduler.cache.arrays import Mask, Scores
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.diagnosis import Diagnosis
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import ExtensionPoint, FilterRunner, Handle, Plugin, normalize_scores
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import (
    CLAIM_DEALLOCATED,
    NO_CLAIMS_TO_DEALLOCATE,
    STILL_NOT_SCHEDULABLE,
    FilterResult,
    PluginError,
    PostFilterResult,
    PreFilterFailure,
    Reservation,
)
from berth.scheduler.plugins.devices.explanation import PLUGIN_NAME, explain_node
from berth.scheduler.plugins.devices.lister import DeviceLister
from berth.scheduler.plugins.devices.pod_claims import PodClaims, find_pod_claims, list_subrequests
lazy from berth.scheduler.plugins.devices import claim_writes
lazy from berth.scheduler.plugins.devices.allocator import OUTCOME_MESSAGES, Allocator, NodeOutcome
lazy from berth.scheduler.plugins.devices.extended_resources import build_extended_claim_spec
lazy from berth.scheduler.plugins.devices.requests import RequestSet
lazy from berth.scheduler.plugins.devices.selectors import find_unsupported_feature

_CLAIM_UNAVAILABLE = "resourceclaim not available on the node"
_MAX_ALLOCATORS = 64


class _NodeGroup(NamedTuple):
    """The nodes on which the same claims must be allocated. They differ by the extended resources that they have."""

    nodes: Mask
    claims: list[ResourceClaim]  # with `mappings`, the last is new and serves the extended resources
    mappings: tuple[ExtendedRequestMapping, ...]
    allocator: "Allocator"  # noqa: UP037 - evaluating this annotation would import the allocator at start-up


class _Attempt(NamedTuple):
    pod: Pod
    revision: tuple[int, int]
    claims: PodClaims
    groups: list[_NodeGroup]


class DynamicResources(Plugin):
    name = PLUGIN_NAME
    extension_points = (
        ExtensionPoint.FILTER | ExtensionPoint.POST_FILTER | ExtensionPoint.SCORE | ExtensionPoint.RESERVE
    )
    default_weight = 2
    lister_types = (DeviceLister,)
    requeue_events = ClusterEvent.DEVICES_CHANGED | ClusterEvent.RESOURCE_CLAIM_CHANGED

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._lister = handle.get_lister(DeviceLister)
        self._reserve_enabled = self.name in handle.profile.reserves
        self._allocators: dict[tuple[bytes, ...], Allocator] = {}  # least recently used first
        self._allocator_generation = -1
        self._scored_resources = {
            name for args in handle.profile.args.values() for name in args.list_scored_resources()
        }
        self._last_attempt: _Attempt | None = None  # shared by the extension points of one attempt

    def get_unsupported_reason(self, pod: Pod) -> str | None:
        if not self._uses_devices(pod):
            return None
        extended_resources = self._list_extended_resources(pod)
        if scored_resources := self._scored_resources.intersection(extended_resources):
            resource = min(scored_resources)
            return f"the profile scores {resource}, which a device class serves, and berth does not model that score"
        classes = [self._lister.extended_classes[resource] for resource in extended_resources]
        selectors: list[DeviceSelector] = []
        for _, _, subrequest in list_subrequests(find_pod_claims(self._lister, pod).unallocated):
            selectors += subrequest.selectors
            classes += filter(None, [self._lister.classes.get(subrequest.device_class_name)])
        for selector in (
            *selectors,
            *(selector for device_class in classes for selector in device_class.spec.selectors),
        ):
            if feature := find_unsupported_feature(selector.cel.expression):
                return f"berth cannot evaluate one of its device selectors: {feature}"
        return None

    def get_signature(self, pod: Pod) -> Hashable:
        """Pods whose claims are all unallocated, and equal, get equal results."""
        if not self._uses_devices(pod):
            return None
        allocated, unallocated, failure = find_pod_claims(self._lister, pod)
        return pod.key if allocated or failure else tuple(claim.spec.signature for claim in unallocated)

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterable[QueueingHint]:
        if not self._uses_devices(pod):
            return []
        names = filter(None, map(pod.get_resource_claim_name, pod.spec.resource_claims))
        hints = [
            QueueingHint(ClusterEvent.RESOURCE_CLAIM_CHANGED, f"{pod.metadata.namespace}/{name}") for name in names
        ]
        return [QueueingHint(ClusterEvent.DEVICES_CHANGED), *hints]

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        if not self._uses_devices(pod):
            return
        if self.pre_filter_enabled:
            state.pre_filters += (self._check_claims,)
        super().prepare_pod(pod, state)
        if self.weight and Feature.DEVICE_SCORING in self.cache.release:
            state.scorers[self.name] = self._score_nodes
        if self._reserve_enabled and self.filter_enabled:
            state.reservers += (self._reserve_claims,)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        """`delta` is ignored: preemption never frees devices, not even those of its victims."""
        attempt, results = self._get_attempt(pod), []
        for group in attempt.groups:
            outcomes = group.allocator.outcomes * group.nodes
            if not np.count_nonzero(outcomes):
                continue
            explain_row = partial(explain_node, self._lister, group.allocator.requests, group.claims)
            for outcome in map(NodeOutcome, np.bincount(outcomes).nonzero()[0].tolist()):
                if outcome == NodeOutcome.ERROR:
                    format_error = partial(self._format_error, group)
                    results.append(
                        FilterResult(self.name, outcomes == outcome.value, "", explain_row, format_error=format_error)
                    )
                elif outcome:
                    results.append(
                        FilterResult(self.name, outcomes == outcome.value, OUTCOME_MESSAGES[outcome], explain_row)
                    )
        for claim in attempt.claims.allocated:
            explain_claim = partial(self._explain_unavailable_claim, claim)
            results.append(
                FilterResult(self.name, self._find_unavailable_nodes(claim), _CLAIM_UNAVAILABLE, explain_claim)
            )
        return results

    def run_post_filter(self, pod: Pod, diagnosis: Diagnosis | None, runner: FilterRunner) -> PostFilterResult:
        """Deallocate one claim that restricts `pod` to infeasible nodes, if no other consumer has reserved it."""
        omits_message = Feature.SILENT_DEVICE_POST_FILTER in self.cache.release
        if diagnosis is None and runner.run_pre_filters(pod, None)[0].reason.plugin != self.name:
            raise PluginError("not found")  # upstream finds no cycle state of its own, and reports that error
        if diagnosis is None or not self._uses_devices(pod):
            return PostFilterResult("" if omits_message else NO_CLAIMS_TO_DEALLOCATE)
        rejected_nodes = diagnosis.nodes_by_message.get(_CLAIM_UNAVAILABLE, ~self.nodes.all_nodes)
        for claim in self._get_attempt(pod).claims.allocated:
            is_exclusive = all(consumer.uid == pod.metadata.uid for consumer in claim.status.reserved_for)
            if is_exclusive and (rejected_nodes & self._find_unavailable_nodes(claim)).any():
                writes = (claim_writes.build_deallocation_write(claim),)
                return PostFilterResult(CLAIM_DEALLOCATED, writes=writes)
        return PostFilterResult("" if omits_message else STILL_NOT_SCHEDULABLE)

    def _uses_devices(self, pod: Pod) -> bool:
        return bool(pod.spec.resource_claims or (self._lister.extended_classes and self._list_extended_resources(pod)))

    def _list_extended_resources(self, pod: Pod) -> list[str]:
        return [name for name, _ in pod.spec.requests.other_resources if name in self._lister.extended_classes]

    def _check_claims(self, pod: Pod) -> PreFilterFailure | None:
        return self._get_attempt(pod).claims.failure

    def _get_attempt(self, pod: Pod) -> _Attempt:
        attempt, lister = self._last_attempt, self._lister
        lister.refresh_pools()
        revision = (lister.revision, lister.generation)
        if attempt is None or attempt.pod is not pod or attempt.revision != revision:
            claims = find_pod_claims(lister, pod)
            groups = [] if claims.failure else list(self._build_node_groups(pod, claims))
            attempt = self._last_attempt = _Attempt(pod, revision, claims, groups)
        return attempt

    def _build_node_groups(self, pod: Pod, claims: PodClaims) -> Iterator[_NodeGroup]:
        partitions: list[tuple[Mask, dict[str, str]]] = [(self.nodes.all_nodes, {})]
        has_extended_claim = pod.metadata.uid in self._lister.extended_claims
        for resource in () if has_extended_claim else self._list_extended_resources(pod):
            is_native = self.nodes.get_resource_column(resource).allocatable > 0  # a device plugin serves it there
            class_by_resource = {resource: self._lister.extended_classes[resource].key}
            partitions = [
                partition
                for nodes, class_names in partitions
                for partition in (
                    (nodes & is_native, class_names),
                    (nodes & ~is_native, class_names | class_by_resource),
                )
                if partition[0].any()
            ]
        for nodes, class_names in partitions:
            unallocated, mappings = claims.unallocated, tuple[ExtendedRequestMapping, ...]()
            if class_names:
                spec, mappings = build_extended_claim_spec(pod.spec, class_names)
                unallocated = [*unallocated, claim_writes.build_extended_claim(pod, spec)]
            if unallocated:
                yield _NodeGroup(nodes, unallocated, mappings, self._get_allocator(unallocated))

    def _get_allocator(self, claims: list[ResourceClaim]) -> Allocator:
        lister, key = self._lister, tuple([claim.spec.signature for claim in claims])
        if self._allocator_generation != lister.generation:
            self._allocators, self._allocator_generation = {}, lister.generation
        if (allocator := self._allocators.pop(key, None)) is None:
            specs = [claim.spec for claim in claims]
            allocator = Allocator(lister, RequestSet(specs, lister.classes, self.cache.release))
            if len(self._allocators) >= _MAX_ALLOCATORS:
                del self._allocators[next(iter(self._allocators))]
        self._allocators[key] = allocator
        allocator.update_outcomes()
        return allocator

    def _score_nodes(self, pod: Pod, feasible: FeasibleNodes) -> Scores | int:
        """A node scores higher where requests get earlier entries of `firstAvailable`."""
        attempt, allocated_score = self._get_attempt(pod), 0
        for claim in attempt.claims.allocated:
            chosen_names = {result.request for result in claim.results}
            for request in claim.spec.devices.requests:
                for rank, (name, _) in enumerate(request.list_alternatives() if request.exactly is None else ()):
                    allocated_score += (MAX_ALTERNATIVES - rank) * (name in chosen_names)
        if not allocated_score and not any(group.allocator.requests.has_ranks for group in attempt.groups):
            return 0
        raw_scores = np.zeros(self.nodes.size, np.int32)
        for group in attempt.groups:
            raw_scores += (group.allocator.raw_scores + allocated_score) * group.nodes
        return normalize_scores(raw_scores, feasible) * self.weight

    def _reserve_claims(self, pod: Pod, row: int) -> Reservation | None:
        attempt, node_name, writes = self._get_attempt(pod), self.nodes.names[row], []
        claims = list(attempt.claims.allocated)
        for claim in claims:
            if all(consumer.uid != pod.metadata.uid for consumer in claim.status.reserved_for):
                if len(claim.status.reserved_for) >= MAX_CLAIM_CONSUMERS:
                    raise PluginError(
                        f'running PreBind plugin "{self.name}": add reservation to claim {claim.key}: '
                        f"status.reservedFor must have at most {MAX_CLAIM_CONSUMERS} items"
                    )
                writes.append(claim_writes.build_claim_write(claim, pod, None, is_new=False))
        for group in (group for group in attempt.groups if group.nodes[row]):
            chosen = group.allocator.list_chosen_devices(row)
            for index, claim in enumerate(group.claims):
                devices = [(alternative, device) for alternative, device in chosen if alternative.claim_index == index]
                allocation = claim_writes.build_allocation(claim, devices, node_name, self.cache.release)
                is_new = bool(group.mappings) and claim is group.claims[-1]
                writes.append(claim_writes.build_claim_write(claim, pod, allocation, is_new=is_new))
            if group.mappings:
                writes.append(claim_writes.build_pod_status_write(pod, group.claims[-1], group.mappings))
            claims += group.claims
        if (leftover := self._lister.extended_claims.get(pod.metadata.uid)) is not None:  # of an interrupted attempt
            writes.append(claim_writes.build_pod_status_write(pod, leftover, self._rebuild_mappings(pod, leftover)))
        return claim_writes.build_reservation(self.name, pod, writes, claims) if claims else None

    def _rebuild_mappings(self, pod: Pod, claim: ResourceClaim) -> tuple[ExtendedRequestMapping, ...]:
        """Return the mappings of `claim`, which serves extended resources of `pod`."""
        class_names = {name: "" for name, _ in pod.spec.requests.other_resources}
        request_names = {request.name for request in claim.spec.devices.requests}
        mappings = build_extended_claim_spec(pod.spec, class_names)[1]
        return tuple(mapping for mapping in mappings if mapping.request_name in request_names)

    def _find_unavailable_nodes(self, claim: ResourceClaim) -> Mask:
        assert claim.status.allocation is not None
        if claim_writes.has_failed_binding(claim):
            return self.nodes.all_nodes
        return ~self.nodes.match_selector(claim.status.allocation.node_selector)

    def _format_error(self, group: _NodeGroup, row: int) -> str:
        message = group.allocator.format_error(row, [claim.key for claim in group.claims])
        return f'running "{self.name}" filter plugin: {message}'

    def _explain_unavailable_claim(self, claim: ResourceClaim, row: int) -> Iterator[FailureReason]:
        pools = " and ".join(dict.fromkeys(f"{result.driver}/{result.pool}" for result in claim.results))
        problem = (
            "whose binding has failed" if claim_writes.has_failed_binding(claim) else "which this node cannot access"
        )
        text = f"the resource claim {claim.key} has devices from {pools}, {problem}"
        yield FailureReason(self.name, text, FailureCause.RESOURCE_CLAIM_UNAVAILABLE, claim.key)
