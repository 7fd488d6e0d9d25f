"""Ranking and grouping of the scheduler's per-node failure reasons."""

from collections.abc import Hashable, Sequence

from berth.analysis.results import FailureGroup
from berth.api.meta.objects import Object
from berth.api.types.pods import Pod
from berth.scheduler.framework.reasons import (
    AntiAffinityConflict,
    FailureCause,
    FailureReason,
    InsufficientDevices,
    InsufficientResource,
)
from berth.scheduler.framework.results import ScheduleExplanation
from berth.simulator.cluster import Cluster
lazy from berth.analysis.device_references import add_reference_hint

type RejectedNodes = list[tuple[str, list[FailureReason]]]


def rank_rejected_nodes(cluster: Cluster, pod: Pod, explanation: ScheduleExplanation) -> RejectedNodes:
    """Return the infeasible nodes of `pod` with their reasons, ordered by reason count and then by shortage."""
    rejected_nodes = [(node, _drop_symmetric_conflicts(reasons)) for node, reasons in explanation.reasons.items()]
    if pod.spec.resource_claims and rejected_nodes:  # a missing object is a PreFilter reason, which all nodes share
        hinted = {id(reason): add_reference_hint(cluster, pod, reason) for reason in rejected_nodes[0][1]}
        rejected_nodes = [(node, [hinted.get(id(item), item) for item in reasons]) for node, reasons in rejected_nodes]
    return sorted(rejected_nodes, key=lambda entry: (len(entry[1]), sum(map(_get_shortage_ratio, entry[1]))))


def group_failure_reasons(rejected_nodes: RejectedNodes) -> list[FailureGroup]:
    """Return one group for each cause and subject, the largest first. A node is listed under each of its reasons."""
    groups: dict[Hashable, FailureGroup] = {}
    for node, reasons in rejected_nodes:
        for reason in reasons:
            group_key = (reason.cause, _get_subject_key(reason))
            if (group := groups.get(group_key)) is None:
                groups[group_key] = FailureGroup(reason.plugin, reason.text, [node], uniform=True)
                continue
            if group.nodes[-1] != node:
                group.nodes.append(node)
            group.uniform = group.uniform and group.text == reason.text
    return sorted(groups.values(), key=lambda group: -len(group.nodes))


def _drop_symmetric_conflicts(reasons: list[FailureReason]) -> list[FailureReason]:
    """Return `reasons` without an existing replica's anti-affinity term that duplicates the incoming pod's own."""
    own_terms = [reason.subject for reason in reasons if reason.cause is FailureCause.POD_ANTI_AFFINITY]
    return [reason for reason in reasons if not _is_symmetric_conflict(reason, own_terms)] if own_terms else reasons


def _is_symmetric_conflict(reason: FailureReason, own_terms: Sequence[object]) -> bool:
    if not isinstance(reason.subject, AntiAffinityConflict):
        return False
    term, existing_pods = reason.subject
    return term in own_terms and bool(term.selector.matches(existing_pods[0].metadata.labels))


def _get_shortage_ratio(reason: FailureReason) -> float:
    """Return the missing fraction of a resource or device request, or 1 for any other kind of reason."""
    subject = reason.subject
    if type(subject) is InsufficientDevices:  # a node without any such device is the furthest from fitting
        return 2 if _lacks_device_class(reason) else 1 - subject.available_count / max(subject.needed_count, 1)
    return 1 - max(subject.free, 0) / subject.requested if type(subject) is InsufficientResource else 1


def _lacks_device_class(reason: FailureReason) -> bool:
    subject = reason.subject
    return (
        reason.cause is FailureCause.NO_DEVICES and type(subject) is InsufficientDevices and not subject.available_count
    )


def _get_subject_key(reason: FailureReason) -> Hashable:
    """Return a node-independent key for the resource, taint or term that `reason` is about."""
    subject = reason.subject
    if type(subject) is InsufficientResource:
        return subject.resource, subject.allocatable == 0
    if type(subject) is InsufficientDevices:
        request = subject.claim.key, subject.request_name
        return request, subject.selector_index, str(subject.taint), _lacks_device_class(reason)
    if isinstance(subject, AntiAffinityConflict):
        subject = subject.term
    if isinstance(subject, Object):
        return subject.key
    try:
        return hash(subject)
    except TypeError:  # a part of the pod's spec that contains a dict
        return id(subject)
