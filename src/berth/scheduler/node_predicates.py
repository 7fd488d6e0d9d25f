"""The scheduler's filters, as the kubelet and the DaemonSet controller use them."""

from collections.abc import Iterable
from typing import NamedTuple

from berth.api.releases import Feature
from berth.api.types.nodes import NO_EXECUTE
from berth.api.types.pods import Pod, PodSpec
from berth.api.well_known import MIRROR_POD_ANNOTATION
from berth.scheduler.framework.reasons import InsufficientResource
from berth.scheduler.plugins.nodes.node_affinity import SELECTOR_MISMATCH, NodeAffinity
from berth.scheduler.plugins.nodes.node_ports import NodePorts
from berth.scheduler.plugins.nodes.taint_toleration import TaintToleration
from berth.scheduler.plugins.resources.node_resources_fit import NodeResourcesFit
from berth.scheduler.scheduler import Scheduler


class AdmissionFailure(NamedTuple):
    reason: str
    message: str


def check_kubelet_admission(
    scheduler: Scheduler, pod: Pod, unadmitted_pods: Iterable[Pod] = ()
) -> AdmissionFailure | None:
    """Return why the kubelet rejects `pod`, which is bound to it, or None. `unadmitted_pods` use no resources."""
    framework, info = scheduler.get_framework(pod), scheduler.cache.infos.get(pod.node)
    if info is None or info.node is None:
        return None
    row, ignored = info.row, (other for other in unadmitted_pods if other.node == pod.node and other.key != pod.key)
    claim_status, claimed_resources = pod.status.extended_resource_claim_status, set()
    if claim_status and Feature.DEVICE_EXTENDED_RESOURCES in scheduler.cache.release:
        claimed_resources = {mapping.resource_name for mapping in claim_status.request_mappings}
    with scheduler.exclude_pods(pod, *ignored):
        for result in framework.get_plugin(NodeResourcesFit).filter_nodes(pod, None):
            for reason in result.explain_row(row) if result.rejected[row] else ():
                assert isinstance(reason.subject, InsufficientResource)
                resource, requested, free, allocatable = reason.subject
                if "/" not in resource or (resource in info.node.allocatable and resource not in claimed_resources):
                    figures = f"requested: {requested}, used: {allocatable - free}, capacity: {allocatable}"
                    message = f"Node didn't have enough resource: {resource}, {figures}"
                    return AdmissionFailure(f"OutOf{resource}", message)
        if not framework.nodes.match_pod_spec(pod.spec)[row]:
            return _build_predicate_failure(NodeAffinity.name, SELECTOR_MISMATCH)
        for result in framework.get_plugin(NodePorts).filter_nodes(pod, None):
            if result.rejected[row]:
                return _build_predicate_failure(NodePorts.name, result.message)
    if Feature.NODE_DECLARED_FEATURES in scheduler.cache.release and (
        missing := [name for name in pod.spec.required_node_features if name not in info.node.status.declared_features]
    ):
        return AdmissionFailure(
            "PodFeatureUnsupported", f"Pod requires node features that are not available: {', '.join(missing)}"
        )
    is_mirror_pod = MIRROR_POD_ANNOTATION in pod.metadata.annotations
    if not is_mirror_pod and scheduler.cache.taints.count_untolerated(pod.spec.tolerations, NO_EXECUTE)[row]:
        return _build_predicate_failure(TaintToleration.name, "node(s) had taints that the pod didn't tolerate")
    return None


def select_daemon_nodes(scheduler: Scheduler, spec: PodSpec, node_names: Iterable[str]) -> tuple[list[str], list[str]]:
    """Return those of `node_names` that should get a daemon pod with `spec`, and those that may keep one."""
    cache = scheduler.cache
    nodes = cache.update_node_table()
    selected = nodes.match_pod_spec(spec)
    if spec.node_name:
        selected = selected & nodes.match_names([spec.node_name])
    should_run = selected & ~cache.taints.match_untolerated(spec.tolerations)
    should_continue = selected & (cache.taints.count_untolerated(spec.tolerations, NO_EXECUTE) == 0)
    infos = [info for name in node_names if (info := cache.infos.get(name)) and info.row >= 0]
    return [info.name for info in infos if should_run[info.row]], [
        info.name for info in infos if should_continue[info.row]
    ]


def _build_predicate_failure(predicate: str, message: str) -> AdmissionFailure:
    return AdmissionFailure(predicate, f"Predicate {predicate} failed: {message}")
