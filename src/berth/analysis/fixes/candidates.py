"""Candidate change sets for a pod: for each distinct type of node, one change per failure reason."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from typing import Any

import numpy as np

from berth.analysis.fixes.changes import Change, ChangeSet, deduplicate_changes
from berth.analysis.fixes.generators import (
    capacity,
    devices,
    node_affinity,
    node_software,
    pod_topology,
    resource_claims,
    taints,
    volumes,
    workloads,
)
from berth.analysis.fixes.targets import FixTarget
from berth.analysis.node_devices import count_devices
from berth.api.types.affinity import AffinityTerm, SpreadConstraint
from berth.api.types.containers import ContainerPort
from berth.api.types.nodes import Node, Taint
from berth.api.types.pods import Pod
from berth.api.types.storage import PersistentVolumeClaim, Volume
from berth.api.types.workloads import DaemonSet
from berth.scheduler.cache.node_table import NodeTable, get_node_constraints
from berth.scheduler.framework.reasons import (
    AntiAffinityConflict,
    FailureCause,
    FailureReason,
    FailureSubject,
    InsufficientDevices,
    InsufficientResource,
    RequiredLabel,
    UnmetNodeTerm,
)
from berth.scheduler.framework.results import FilterResult
from berth.scheduler.plugins.devices.explanation import PLUGIN_NAME as DEVICE_PLUGIN_NAME

_MAX_REPRESENTATIVE_NODES = 16
_MAX_COMBINATIONS_PER_NODE = 48
_MAX_EXPLAINED_NODES_PER_DEVICE_SET = 64

type ChangeGenerator = Callable[[FixTarget, Node, FailureSubject], Iterable[Change]]


def _require_subject[Subject](
    subject_type: type[Subject], generate: Callable[[FixTarget, Node, Subject], Iterable[Change]]
) -> ChangeGenerator:
    """Wrap `generate` so that it raises TypeError for a failure subject that is not a `subject_type`."""

    def generate_checked(target: FixTarget, node: Node, subject: FailureSubject) -> Iterable[Change]:
        if not isinstance(subject, subject_type):
            raise TypeError(f"expected a failure subject of type {subject_type.__name__}, got {type(subject).__name__}")
        return generate(target, node, subject)

    return generate_checked


def _ignore_subject(generate: Callable[[FixTarget, Node], Iterable[Change]]) -> ChangeGenerator:
    return lambda target, node, _: generate(target, node)


GENERATORS: dict[FailureCause, ChangeGenerator | None] = {
    FailureCause.CORDON: _ignore_subject(taints.propose_cordon_changes),
    FailureCause.TAINT: _require_subject(Taint, taints.propose_taint_changes),
    FailureCause.NODE_SELECTOR: _require_subject(RequiredLabel, node_affinity.propose_selector_changes),
    FailureCause.NODE_AFFINITY: _require_subject(UnmetNodeTerm, node_affinity.propose_affinity_changes),
    FailureCause.SCHEDULER_AFFINITY: None,  # it is in the scheduler's configuration, which no fix changes
    FailureCause.HOST_PORT: _require_subject(ContainerPort, capacity.propose_host_port_changes),
    FailureCause.INSUFFICIENT_RESOURCE: _require_subject(InsufficientResource, capacity.propose_resource_changes),
    FailureCause.MAX_SKEW: _require_subject(SpreadConstraint, pod_topology.propose_skew_changes),
    FailureCause.MISSING_SPREAD_LABEL: _require_subject(SpreadConstraint, pod_topology.propose_spread_key_changes),
    FailureCause.POD_AFFINITY: _require_subject(AffinityTerm, pod_topology.propose_affinity_changes),
    FailureCause.POD_ANTI_AFFINITY: _require_subject(AffinityTerm, pod_topology.propose_anti_affinity_changes),
    FailureCause.EXISTING_ANTI_AFFINITY: _require_subject(AntiAffinityConflict, pod_topology.propose_conflict_changes),
    FailureCause.MISSING_CLAIM: _require_subject(str, volumes.propose_missing_claim_changes),
    **dict.fromkeys(
        (FailureCause.UNBOUND_CLAIM, FailureCause.NO_VOLUME, FailureCause.NO_CAPACITY),
        _require_subject(PersistentVolumeClaim, volumes.propose_unbound_claim_changes),
    ),
    **dict.fromkeys(
        (
            FailureCause.UNUSABLE_CLAIM,
            FailureCause.MISSING_VOLUME,
            FailureCause.VOLUME_AFFINITY,
            FailureCause.VOLUME_ZONE,
        ),
        _require_subject(PersistentVolumeClaim, volumes.propose_unusable_claim_changes),
    ),
    FailureCause.CLAIM_IN_USE: _require_subject(PersistentVolumeClaim, volumes.propose_claim_in_use_changes),
    FailureCause.DISK_CONFLICT: _require_subject(Volume, volumes.propose_disk_conflict_changes),
    FailureCause.ATTACH_LIMIT: _ignore_subject(capacity.propose_new_nodes),
    FailureCause.MISSING_CSI_DRIVER: _require_subject(str, node_software.propose_driver_installation),
    FailureCause.NODE_FEATURE: _require_subject(str, node_software.propose_kubelet_upgrade),
    FailureCause.MISSING_RESOURCE_CLAIM: _require_subject(str, resource_claims.propose_missing_claim_changes),
    FailureCause.RESOURCE_CLAIM_UNAVAILABLE: _require_subject(str, resource_claims.propose_unavailable_claim_changes),
    FailureCause.DEVICE_POOL: _ignore_subject(resource_claims.propose_pool_changes),
    FailureCause.MISSING_DEVICE_CLASS: _require_subject(InsufficientDevices, devices.propose_class_changes),
    FailureCause.NO_DEVICES: _require_subject(InsufficientDevices, devices.propose_count_changes),
    FailureCause.DEVICE_SELECTOR: _require_subject(InsufficientDevices, devices.propose_selector_changes),
    FailureCause.DEVICE_CAPACITY: _require_subject(InsufficientDevices, devices.propose_capacity_changes),
    FailureCause.DEVICE_TAINT: _require_subject(InsufficientDevices, devices.propose_taint_changes),
    FailureCause.DEVICES_IN_USE: _require_subject(InsufficientDevices, devices.propose_in_use_changes),
    FailureCause.DEVICE_CONSTRAINT: _require_subject(InsufficientDevices, devices.propose_constraint_changes),
    FailureCause.OTHER: None,
}


def build_candidates(target: FixTarget, pod: Pod) -> list[ChangeSet]:
    """Return the change sets that may make `pod`, which belongs to `target`, schedulable."""
    framework = target.scheduler.get_framework(pod)
    common_changes = [*workloads.propose_gate_removal(target)]
    if target.scheduler.schedule_pod(pod).is_error:
        common_changes += node_affinity.propose_preference_removals(target)
    filter_results = framework.run_filters(pod)
    pre_filter_reasons = [failure.reason for failure in framework.run_pre_filters(pod)]
    candidates = []
    for row in _select_representative_rows(target, pod, framework.nodes, filter_results):
        node = framework.nodes.get_node(row)
        node_reasons = [
            reason for result in filter_results if result.rejected[row] for reason in result.explain_row(row)
        ]
        subsets = _split_by_node_term(pre_filter_reasons + node_reasons)
        if any(reason.cause is FailureCause.DEVICE_POOL for reason in node_reasons):  # another pool may suffice
            subsets += [[item for item in reasons if item.cause is not FailureCause.DEVICE_POOL] for reasons in subsets]
        for reasons in subsets:
            candidates += [
                deduplicate_changes((*common_changes, *changes)) for changes in _combine_changes(target, node, reasons)
            ]
    return candidates


def _combine_changes(target: FixTarget, node: Node, reasons: list[FailureReason]) -> Iterator[ChangeSet]:
    """Yield change sets that have a change for each of `reasons`; none if some reason has no change."""
    changes_by_reason = []
    for reason in reasons:
        generate = GENERATORS[reason.cause]
        changes = generate(target, node, reason.subject) if generate else ()
        changes_by_reason.append(sorted(changes, key=lambda change: change.cost))
    if not all(changes_by_reason):
        return
    # One change that resolves every reason may cost less than the cheapest change for each.
    for change in changes_by_reason[0] if changes_by_reason else ():
        if all(
            any(alternative.key == change.key for alternative in alternatives) for alternatives in changes_by_reason
        ):
            yield (change,)
    yield from islice(product(*changes_by_reason), _MAX_COMBINATIONS_PER_NODE)


def _split_by_node_term(reasons: list[FailureReason]) -> list[list[FailureReason]]:
    """Return one subset of `reasons` per node affinity term, since a node has to match only one term."""
    term_indexes = [
        reason.subject.term_index if isinstance(reason.subject, UnmetNodeTerm) else None for reason in reasons
    ]
    subsets = [
        [reason for reason, index in zip(reasons, term_indexes, strict=True) if index in (None, term_index)]
        for term_index in dict.fromkeys(term_indexes)
        if term_index is not None
    ]
    return subsets or [reasons]


def _select_representative_rows(
    target: FixTarget, pod: Pod, nodes: NodeTable, filter_results: list[FilterResult]
) -> list[int]:
    """Return one row per group of nodes that fail in the same way: the row with the most free capacity.

    The rows are sorted by the number of `filter_results` that reject them.
    """
    replica_capacity, failure_count = np.full(nodes.size, np.inf), np.zeros(nodes.size, np.int64)
    for resource, requested_amount in pod.spec.requests.items():
        if requested_amount:
            column = nodes.get_resource_column(resource)
            replica_capacity = np.minimum(replica_capacity, (column.allocatable - column.requested) / requested_amount)
    topologies = map(nodes.get_topology, _list_required_label_keys(pod))
    grouping_columns: list[Any] = [topology.domain_ids for topology in topologies if not topology.is_per_node]
    for result in filter_results:
        failure_count += result.rejected
        grouping_columns += [result.rejected, result.rejected & result.resolvable]
    rows = np.lexsort((-replica_capacity, failure_count))
    if isinstance(target.owner, DaemonSet):  # PreFilter restricts its pod to one node
        for result in filter_results:
            if result.from_pre_filter:
                rows = rows[~result.rejected[rows]]
    row_by_group: dict[object, int] = {}
    device_results = [result for result in filter_results if result.plugin == DEVICE_PLUGIN_NAME]
    explained_counts: Counter[object] = Counter()
    for row, *values in zip(rows.tolist(), *(column[rows].tolist() for column in grouping_columns), strict=True):
        node = nodes.get_node(row)
        node_taints = ((taint.key, taint.value, taint.effect) for taint in node.spec.taints)
        if device_results:  # one result covers all causes, and it takes a device search to tell them apart
            device_counts = tuple(count_devices(target.slices_by_node.get(node.key, ())).items())
            explained_counts[device_counts] += 1
            if explained_counts[device_counts] <= _MAX_EXPLAINED_NODES_PER_DEVICE_SET:
                rejections = (result for result in device_results if result.rejected[row])
                values += [reason.cause for result in rejections for reason in result.explain_row(row)]
            values.append(device_counts)
        # The resource names distinguish a GPU node from an ordinary one.
        row_by_group.setdefault((*values, *node.allocatable, *node_taints), row)
        if len(row_by_group) == _MAX_REPRESENTATIVE_NODES:
            break
    return list(row_by_group.values())


def _list_required_label_keys(pod: Pod) -> list[str]:
    """Return the node label keys in `pod`'s nodeSelector, required node affinity and DoNotSchedule constraints."""
    node_selector, required_affinity = get_node_constraints(pod.spec)
    terms = required_affinity.node_selector_terms if required_affinity else ()
    keys = [key for key, _ in node_selector]
    keys += [requirement.key for term in terms for requirement in term.match_expressions]
    keys += [
        constraint.topology_key
        for constraint in pod.spec.topology_spread_constraints
        if constraint.when_unsatisfiable == "DoNotSchedule"
    ]
    return list(dict.fromkeys(keys))
