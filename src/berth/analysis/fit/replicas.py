"""Scales a workload up until a pod is unschedulable or is refused, and counts the pods that can start."""

from typing import Any

import msgspec
from msgspec.structs import replace

from berth.analysis.failure_reasons import group_failure_reasons, rank_rejected_nodes
from berth.analysis.fit.results import ReplicaCapacity
from berth.analysis.isolation import run_controllers
from berth.analysis.owners import list_unbound_pods
from berth.analysis.pending_pods import format_unsupported_reason
from berth.analysis.workload_diagnosis import describe_attach_conflict, find_stuck_workloads
from berth.analysis.workloads import list_active_pods
from berth.api.codec import get_pod_template
from berth.api.limits import MAX_REPLICAS
from berth.api.meta.objects import Object, ObjectMeta, make_key
from berth.api.meta.selectors import LabelSelector
from berth.api.registry import SCALABLE_TYPES, WorkloadObject
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.workloads import DaemonSet, Deployment, ReplicaSet, ReplicaSetSpec, StatefulSet, Strategy
from berth.api.well_known import OS_LABEL
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.names import generate_name, generate_uid
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.apps.deployments import DeploymentController
from berth.simulator.controllers.apps.replica_set_status import ReplicaSetStatusController
from berth.simulator.controllers.apps.replica_sets import ReplicaSetController, ReplicationManager
from berth.simulator.controllers.devices.controller import ResourceClaimController
from berth.simulator.controllers.templates import add_template_labels, encode_document, infer_template
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from berth.simulator.controllers.volumes.binder import PersistentVolumeController
from berth.simulator.controllers.volumes.claim_templates import EphemeralVolumeController
from berth.simulator.history import PodBound, PodEvicted
from berth.simulator.kubelet.admission import PRESSURE_TAINT_KEYS
from berth.simulator.scheduling import SchedulerController

_COPY_LABELS = {"berth.dev/copy": "true"}
_MIN_SCALE_STEP = 8
_SCALE_STEP_DIVISOR = 16  # each step adds this fraction of the replicas, which bounds the number of surplus pods
_PLACEMENT_CONTROLLERS = (
    ReplicaSetController,
    ReplicationManager,
    DeploymentController,
    EphemeralVolumeController,
    PersistentVolumeController,
    ResourceClaimController,
    SchedulerController,
)


def compute_replica_capacity(cluster: Cluster, workload: Any) -> ReplicaCapacity:
    """Scale `workload` up in `cluster`, which must be in steady state and is left with the extra pods."""
    first_record_index, metadata = len(cluster.history), workload.metadata
    replicas = _get_specified_replicas(workload)
    capacity = ReplicaCapacity(
        metadata.namespace, metadata.name, kind=workload.kind, replicas=replicas, max_replicas=0, limit=""
    )
    pods = [workload] if isinstance(workload, Pod) else []
    if isinstance(workload, SCALABLE_TYPES):
        workload = _scale_until_full(cluster, _remove_old_revisions(cluster, workload))
    elif not isinstance(workload, DaemonSet):
        workload = _scale_until_full(cluster, _create_copy_replica_set(cluster, workload))
    pods += list_active_pods(cluster, workload)
    bound_pods = [pod for pod in pods if pod.node and not pod.finished]
    blocked_count, blocked_reason = _diagnose_blocked_pods(cluster, bound_pods)
    capacity.max_replicas = len(bound_pods) - blocked_count
    capacity.preempted = sum(type(record) is PodEvicted for record in cluster.history[first_record_index:])
    if blocked_count:
        capacity.limit = blocked_reason
    elif unbound_pod := next((pod for pod in pods if not pod.node), None):
        _add_scheduling_limit(capacity, cluster, unbound_pod)
    else:
        capacity.limit = _describe_creation_limit(cluster, workload)
    return capacity


def _get_specified_replicas(workload: Any) -> int:
    if isinstance(workload, DaemonSet):
        return workload.status.desired_number_scheduled
    if isinstance(workload, SCALABLE_TYPES):
        return workload.spec.replicas
    return getattr(workload.spec, "parallelism", 1) or 1


def _remove_old_revisions(cluster: Cluster, workload: Any) -> Any:
    """Force a stuck rollout of `workload` to finish, so that only pods of the new revision are counted."""
    if not isinstance(workload, Deployment) or workload.status.updated_replicas == workload.status.replicas:
        return workload
    spec = replace(workload.spec, strategy=Strategy("Recreate"), paused=False)
    operations.update_object(cluster, replace(workload, spec=spec))
    cluster.run_until_idle()
    return cluster.store.get(Deployment, workload.key)


def _create_copy_replica_set(cluster: Cluster, workload: Pod | WorkloadObject) -> ReplicaSet:
    """Return an empty ReplicaSet of long-running copies of `workload`, a pod, Job or CronJob that cannot be scaled."""
    source = infer_template(workload) if isinstance(workload, Pod) else get_pod_template(workload).source
    template = msgspec.json.decode(source)
    template["spec"] = template.get("spec", {}) | {"restartPolicy": "Always", "activeDeadlineSeconds": None}
    namespace = workload.metadata.namespace
    name = generate_name(cluster, f"{workload.metadata.name}-", namespace)
    metadata = ObjectMeta(name, namespace, generate_uid(cluster))
    spec = ReplicaSetSpec(0, LabelSelector(_COPY_LABELS), add_template_labels(encode_document(template), _COPY_LABELS))
    return cluster.store.put(ReplicaSet(metadata=metadata, spec=spec))  # bypasses any quota on ReplicaSets


def _scale_until_full(cluster: Cluster, workload: Any) -> Any:
    """Scale `workload` up until a replica gets no node, and return it. Kubelets run only if they can affect that."""
    table, key = cluster.store.tables[workload.kind], workload.key
    needs_kubelets = isinstance(workload, StatefulSet) or _may_fail_to_start(cluster, workload)
    bound_count = _count_bound_pods(cluster, workload)
    while bound_count >= (replicas := table[key].spec.replicas) and replicas < MAX_REPLICAS:
        replicas = min(replicas + max(_MIN_SCALE_STEP, replicas // _SCALE_STEP_DIVISOR), MAX_REPLICAS)
        first_record_index, had_unbound_pods = len(cluster.history), bool(list_unbound_pods(cluster.store))
        operations.update_object(cluster, replace(table[key], spec=replace(table[key].spec, replicas=replicas)))
        run_controllers(cluster, *_PLACEMENT_CONTROLLERS)
        if needs_kubelets or any(pod.status.nominated_node_name for pod in list_unbound_pods(cluster.store)):
            cluster.run_until_idle()
        elif not had_unbound_pods:  # every new binding then belongs to `workload`
            bound_count += sum(type(record) is PodBound for record in cluster.history[first_record_index:])
            continue
        bound_count = _count_bound_pods(cluster, workload)
        if cluster.on_progress is not None:
            cluster.on_progress()
    return table[key]


def _count_bound_pods(cluster: Cluster, workload: Object) -> int:
    return sum(bool(pod.node) for pod in list_active_pods(cluster, workload))


def _may_fail_to_start(cluster: Cluster, workload: WorkloadObject) -> bool:
    """Return whether a kubelet or a volume attachment could block a pod of `workload` that has a node."""
    template = get_pod_template(workload)
    spec = template.spec
    if spec.node_name or spec.uses_storage or spec.os or spec.security_context.sysctls:
        return True
    if OS_LABEL in template.metadata.labels:
        return True
    conditions = (condition for node in cluster.store.get_all(Node).values() for condition in node.status.conditions)
    return bool(spec.tolerations) and any(
        condition.type in PRESSURE_TAINT_KEYS and condition.status == "True" for condition in conditions
    )


def _diagnose_blocked_pods(cluster: Cluster, bound_pods: list[Pod]) -> tuple[int, str]:
    """Return how many of `bound_pods` cannot start, and the reason for the first of them."""
    ready_nodes = {name for name, node in cluster.store.get_all(Node).items() if node.ready}
    find_conflict = cluster.get_controller(AttachDetachController).find_conflict
    blocked_pods = [pod for pod in bound_pods if pod.node not in ready_nodes or find_conflict(pod)]
    if not blocked_pods:
        return 0, ""
    pod = blocked_pods[0]
    if conflict := find_conflict(pod):
        return len(blocked_pods), describe_attach_conflict(cluster, [pod], conflict)
    state = "is not Ready" if cluster.store.get(Node, pod.node) else "does not exist"
    return len(blocked_pods), f"pod {pod.metadata.name} cannot start: its node {pod.node} {state}"


def _add_scheduling_limit(capacity: ReplicaCapacity, cluster: Cluster, unbound_pod: Pod) -> None:
    scheduler = cluster.get_controller(SchedulerController).scheduler
    if gates := unbound_pod.spec.scheduling_gates:
        capacity.limit = f"the scheduling gate {gates[0].name} blocks its pods"
    elif reason := scheduler.get_unsupported_reason(unbound_pod):
        capacity.max_replicas, capacity.limit = None, format_unsupported_reason(reason)
    else:
        explanation = scheduler.explain_pod(unbound_pod)
        capacity.limit = explanation.message or ""
        if not scheduler.schedule_pod(unbound_pod).is_error:  # an error is the limit, whatever the other nodes lack
            capacity.obstacles = group_failure_reasons(rank_rejected_nodes(cluster, unbound_pod, explanation))


def _describe_creation_limit(cluster: Cluster, workload: Object) -> str:
    """Return the reason that the controller of `workload` has no further pod."""
    if isinstance(workload, DaemonSet):
        return "a DaemonSet has one pod on each node that it selects"
    run_controllers(cluster, ReplicaSetStatusController, DeploymentController)
    for finding in find_stuck_workloads(cluster) if len(list_active_pods(cluster, workload)) < MAX_REPLICAS else ():
        if (finding.kind, make_key(finding.namespace, finding.name)) == (workload.kind, workload.key):
            return finding.details.explanation
    return f"berth counts no further than {MAX_REPLICAS:,}"
