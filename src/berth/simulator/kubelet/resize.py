"""The kubelet's part of an in-place resize: it is applied as soon as the node has the resources for it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.api.meta.objects import Condition, Object, find_condition, with_condition
from berth.api.meta.quantities import parse_milli, to_scheduler_units
from berth.api.types.containers import ContainerStatus
from berth.api.types.nodes import Node
from berth.api.types.pod_resources import PodRequests
from berth.api.types.pods import Pod, PodStatus
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.kubelet.node_liveness import is_node_down
from berth.simulator.store import Change

_RESIZE_PENDING = "PodResizePending"


class Shortage(NamedTuple):
    """A resource that a node lacks, in millicores or bytes."""

    resource: str
    requested: int
    used: int
    allocatable: int


def list_shortages(node: Node, requests: PodRequests, other_requests: Sequence[PodRequests] = ()) -> list[Shortage]:
    """Return those of cpu and memory for which `requests` and `other_requests` together exceed `node`."""
    shortages = []
    for resource in ("cpu", "memory"):
        allocatable = to_scheduler_units(resource, parse_milli(node.allocatable.get(resource, 0)))
        requested, used = requests.get_amount(resource), sum(other.get_amount(resource) for other in other_requests)
        if requested and requested + used > allocatable:
            shortages.append(Shortage(resource, requested, used, allocatable))
    return shortages


def mark_resize_pending(pod: Pod, now: str) -> PodStatus:
    """Return the status of `pod`, whose spec is about to change, with the resources that it holds."""
    status = pod.status if _is_resize_pending(pod) else _report_spec_resources(pod)
    condition = Condition(_RESIZE_PENDING, "True", "Deferred", "", now)
    return replace(status, conditions=with_condition(status.conditions, condition))


class ResizeManager(Controller):
    """Keys are node names. It runs only in real time, so a plan leaves a resize from the input unchanged."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._pending_nodes: dict[str, str] = {}  # by pod key

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Pod: self._observe_pods, Node: self._observe_nodes} if self.cluster.settings.real_time else {}

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            pod: Any = new or old
            if new is not None and _is_resize_pending(new):
                self._pending_nodes[pod.key] = pod.node
            else:
                self._pending_nodes.pop(pod.key, None)
            if pod.node in self._pending_nodes.values():
                self.dirty_keys[pod.node] = None

    def _observe_nodes(self, changes: list[Change[Any]]) -> None:
        self.dirty_keys.update(dict.fromkeys(sorted(self._pending_nodes.values())))

    def reconcile(self, key: str) -> None:
        node = self.store.get(Node, key)
        if node is None or is_node_down(self.cluster, key):
            return
        pods = [pod for pod in self.store.list_node_pods(key) if not pod.finished]
        held_requests = {pod.key: self._get_held_requests(pod) for pod in pods}
        for pod in sorted(filter(_is_resize_pending, pods), key=lambda pod: -pod.priority):
            other_requests = [requests for pod_key, requests in held_requests.items() if pod_key != pod.key]
            if condition := self._build_pending_condition(node, pod, other_requests):
                status = replace(pod.status, conditions=with_condition(pod.status.conditions, condition))
            else:
                conditions = tuple(item for item in pod.status.conditions if item.type != _RESIZE_PENDING)
                status = replace(_report_spec_resources(pod), conditions=conditions)
                held_requests[pod.key] = pod.spec.requests
            if status != pod.status:
                self.store.put(replace(pod, status=status))

    def _get_held_requests(self, pod: Pod) -> PodRequests:
        """Return the requests of `pod` without its pending resize, which an infeasible resize also excludes."""
        if _is_resize_pending(pod):
            conditions = (Condition(_RESIZE_PENDING, "True", "Infeasible"),)
            pod = replace(pod, status=replace(pod.status, conditions=conditions))
        return pod.get_requests(self.cluster.release)

    def _build_pending_condition(self, node: Node, pod: Pod, other_requests: list[PodRequests]) -> Condition | None:
        if shortages := list_shortages(node, pod.spec.requests):
            resource, requested, _, allocatable = shortages[0]
            reason, detail = "Infeasible", f"capacity: {resource}, requested: {requested}"
        elif shortages := list_shortages(node, pod.spec.requests, other_requests):
            resource, requested, used, allocatable = shortages[0]
            reason, detail = "Deferred", f"resource: {resource}, requested: {requested}, used: {used}"
        else:
            return None
        old = find_condition(pod.status.conditions, _RESIZE_PENDING)
        message = f"Node didn't have enough {detail}, capacity: {allocatable}"
        return Condition(_RESIZE_PENDING, "True", reason, message, old.last_transition_time if old else None)


def _is_resize_pending(pod: Pod) -> bool:
    return pod.status.phase == "Running" and find_condition(pod.status.conditions, _RESIZE_PENDING) is not None


def _report_spec_resources(pod: Pod) -> PodStatus:
    """Return the status of `pod` with the resources of its spec as both allocated and actual."""
    spec, status = pod.spec, pod.status
    resources = {container.name: container.resources for container in spec.containers + spec.init_containers}

    def report_resources(statuses: tuple[ContainerStatus, ...]) -> tuple[ContainerStatus, ...]:
        return tuple(
            replace(item, resources=resources[item.name], allocated_resources=resources[item.name].requests)
            for item in statuses
            if item.name in resources
        )

    return replace(
        status,
        container_statuses=report_resources(status.container_statuses),
        init_container_statuses=report_resources(status.init_container_statuses),
        resources=spec.resources,
        allocated_resources=spec.resources.requests if spec.resources else None,
    )
