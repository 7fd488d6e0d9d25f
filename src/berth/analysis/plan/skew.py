"""Finds maxSkew violations after a rollout or a scale-down: spread is enforced on scheduling, never on deletion."""

from berth.analysis.results import Finding, FindingCause
from berth.api.meta.objects import Object
from berth.api.types.affinity import SpreadConstraint
from berth.api.types.pods import Pod
from berth.api.types.workloads import Deployment, ReplicaSet
from berth.api.well_known import POD_TEMPLATE_HASH_LABEL
from berth.scheduler.plugins.topology.pod_topology_spread import PodTopologySpread
from berth.simulator.cluster import Cluster
from berth.simulator.history import Event
from berth.simulator.scheduling import SchedulerController

_MAX_LISTED_DOMAINS = 4


def find_skewed_workloads(cluster: Cluster, first_record_index: int = 0) -> list[Finding]:
    """Check the workloads that have deleted a pod since `first_record_index` in the cluster's history."""
    cluster.dispatch_changes()
    events = (record for record in cluster.history[first_record_index:] if type(record) is Event)
    owners = (event.involved_object for event in events if event.reason == "SuccessfulDelete")
    scheduler, reasons = cluster.get_controller(SchedulerController).scheduler, {}
    for owner in {owner.metadata.uid: owner for owner in owners}.values():
        metadata, parent = owner.metadata, owner.metadata.controller
        if parent and parent.kind == Deployment.kind:
            workload = metadata.namespace, parent.name, parent.kind
        else:
            workload = metadata.namespace, metadata.name, owner.kind
        if workload not in reasons and (pod := _find_newest_pod(cluster, owner)):
            plugin = scheduler.get_framework(pod).get_plugin(PodTopologySpread)
            reasons[workload] = "; ".join(_format_violation(*violation) for violation in plugin.find_violations(pod))
    return [Finding(*workload, reason, FindingCause.SKEW) for workload, reason in sorted(reasons.items()) if reason]


def _find_newest_pod(cluster: Cluster, owner: Object) -> Pod | None:
    """Return the newest bound, active pod of `owner` or of its sibling ReplicaSets."""
    parent = owner.metadata.controller
    siblings = [owner, *(cluster.store.list_owned(ReplicaSet, parent.uid) if parent else ())]
    pods = (pod for sibling in siblings for pod in cluster.store.list_owned(Pod, sibling.metadata.uid))
    bound_pods = (pod for pod in pods if pod.node and pod.is_active)
    return max(bound_pods, key=lambda pod: (pod.metadata.creation_timestamp or "", pod.version), default=None)


def _format_violation(constraint: SpreadConstraint, counts_by_domain: dict[str, int]) -> str:
    ranked_domains = sorted(counts_by_domain.items(), key=lambda entry: (-entry[1], entry[0]))
    listed_domains = (
        ranked_domains if len(ranked_domains) <= _MAX_LISTED_DOMAINS else [ranked_domains[0], ranked_domains[-1]]
    )
    message = (
        f"left with a skew of {ranked_domains[0][1] - ranked_domains[-1][1]} by {constraint.topology_key}, "
        f"above maxSkew {constraint.max_skew} ({', '.join(f'{count} in {domain}' for domain, count in listed_domains)})"
    )
    if POD_TEMPLATE_HASH_LABEL in constraint.match_label_keys:
        return message
    return f"{message}: old pods count while new ones are placed, and pods are removed without regard to spread"
