"""Reports unbound pods as groups of Pending pods, or as not evaluated."""

from collections import defaultdict
from collections.abc import Hashable

from berth.analysis.pod_signature import compute_pod_signatures
from berth.analysis.results import Finding, FindingCause, PendingGroup, PendingPod, StageFindings
from berth.api.meta.objects import find_condition
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.admission.strategies import SCHEDULING_GATED_MESSAGE
from berth.simulator.cluster import Cluster
from berth.simulator.scheduling import SchedulerController
lazy from berth.analysis.failure_reasons import group_failure_reasons, rank_rejected_nodes
lazy from berth.analysis.owners import get_workload

_MAX_EXPLAINED_NODES = 50_000  # summed over all groups; `why` explains any of the remaining groups
_MIN_EXPLAINED_GROUPS = 5


def add_unbound_pods(findings: StageFindings, cluster: Cluster, pods: list[Pod], *, explain: bool = True) -> None:
    """Add each of `pods` to `findings`, as Pending or as skipped. With `explain`, groups get failure reasons."""
    scheduler = cluster.get_controller(SchedulerController).scheduler
    members_by_signature: defaultdict[Hashable, list[tuple[Pod, PendingPod]]] = defaultdict(list)
    for pod, signature in zip(pods, compute_pod_signatures(scheduler, pods), strict=True):
        namespace, name = pod.metadata.namespace, pod.metadata.name
        if not pod.spec.scheduling_gates and (reason := scheduler.get_unsupported_reason(pod)):
            findings.skipped.append(
                Finding(namespace, name, Pod.kind, format_unsupported_reason(reason), FindingCause.NOT_EVALUATED)
            )
        else:
            findings.pending.append(PendingPod(namespace, name, _get_pending_message(pod)))
            members_by_signature[signature].append((pod, findings.pending[-1]))
    node_count = len(cluster.store.get_all(Node)) or 1
    max_explained_groups = max(_MIN_EXPLAINED_GROUPS, _MAX_EXPLAINED_NODES // node_count) if explain else 0
    groups: dict[Hashable, PendingGroup] = {}  # by owner if there is one: a StatefulSet's pods differ in signature
    for signature, members in sorted(members_by_signature.items(), key=lambda entry: -len(entry[1])):
        pod, message = members[0][0], members[-1][1].message
        if any(pending.message != message for _, pending in members):  # the queue retries only one pod per signature
            message = scheduler.schedule_pod(pod).message or message
            for _, pending in members:
                pending.message = message
        group_key = (pod.metadata.namespace, pod.metadata.controller or signature, message)
        if (group := groups.get(group_key)) is None:
            group = groups[group_key] = PendingGroup(get_workload(pod, cluster.store.tables), [], message)
            if len(groups) <= max_explained_groups and not pod.spec.scheduling_gates:
                _add_explanation(group, cluster, pod, [pending for _, pending in members])
        group.pods += [pending.name for _, pending in members]
    findings.waiting += sorted(groups.values(), key=lambda group: -len(group.pods))


def format_unsupported_reason(reason: str) -> str:
    """Return the text for a pod that the scheduler cannot evaluate because of `reason`."""
    return f"not evaluated: {reason}"


def _add_explanation(group: PendingGroup, cluster: Cluster, pod: Pod, members: list[PendingPod]) -> None:
    """Set the failure reasons of `group`, and refresh the messages as kube-scheduler's next attempt would."""
    explanation = cluster.get_controller(SchedulerController).scheduler.explain_pod(pod)
    if explanation.message:
        group.message = explanation.message
        group.obstacles = group_failure_reasons(rank_rejected_nodes(cluster, pod, explanation))
        for pending in members:
            pending.message = explanation.message


def _get_pending_message(pod: Pod) -> str:
    if pod.spec.scheduling_gates:
        return SCHEDULING_GATED_MESSAGE
    condition = find_condition(pod.status.conditions, "PodScheduled")
    return (condition and condition.message) or "the scheduler has not tried this pod"
