"""Bound pods that cannot start because a volume is attached to another node, as findings for `why`."""

from berth.analysis.owners import get_workload
from berth.analysis.results import Finding, FindingCause, Workload
from berth.analysis.workload_diagnosis import describe_attach_conflict
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController


def find_blocked_workloads(cluster: Cluster, named_pod: Pod | None) -> list[Finding]:
    """Return one finding for each workload with a blocked pod; with `named_pod`, only for its workload."""
    controller, tables = cluster.get_controller(AttachDetachController), cluster.store.tables
    conflicts = controller.list_conflicts()
    controller.attach_volumes([pod for pod, _ in conflicts])  # needed if the controllers have not run yet
    findings: dict[Workload, Finding] = {}
    for pod, conflict in conflicts:
        workload = get_workload(pod, tables)
        if workload not in findings and (named_pod is None or workload == get_workload(named_pod, tables)):
            reason = describe_attach_conflict(cluster, [pod], conflict)
            findings[workload] = Finding(
                workload.namespace, workload.name, workload.kind, reason, FindingCause.MULTI_ATTACH
            )
    return list(findings.values())
