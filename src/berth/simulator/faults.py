"""Fault injection for drills and the lab. Each fault takes effect when the cluster next runs."""

from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.meta.objects import Condition, find_condition, with_condition
from berth.api.meta.quantities import parse_option_milli, to_scheduler_units
from berth.api.meta.selectors import parse_selector
from berth.api.suggestions import format_suggestion
from berth.api.types.nodes import Node, Taint
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.lifecycle.node_lifecycle import NodeLifecycleController
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from berth.simulator.history import Event
from berth.simulator.kubelet.admission import PRESSURE_TAINT_KEYS
from berth.simulator.kubelet.eviction_manager import EvictionManager
from berth.simulator.kubelet.kubelet import Kubelet
from berth.simulator.kubelet.memory_usage import uses_memory
from berth.simulator.kubelet.node_liveness import NODE_FAILURE_TIMES, is_node_down

_HEALTHY_CONDITIONS = {
    "MemoryPressure": ("False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
    "Ready": ("True", "KubeletReady", "kubelet is posting ready status"),
}
_MAX_SUGGESTION_CANDIDATES = 2000  # bounds the cost of the typo suggestion, which compares the target with each


def find_nodes(cluster: Cluster, target: str) -> list[Node]:
    """Return the nodes that `target` matches as a node name, label selector or zone. Raise InputError if none does."""
    nodes = cluster.store.get_all(Node)
    if (node := nodes.get(target.removeprefix("node/"))) is not None:
        return [node]
    if not target.strip():
        raise InputError("the target is empty; give a node's name or a label selector")
    selector = parse_selector(target)
    matches = [node for node in nodes.values() if selector.matches(node.metadata.labels)]
    matches = matches or [node for node in nodes.values() if node.zone and target in (node.zone, f"zone={node.zone}")]
    if not matches:
        labels = (f"{key}={value}" for node in nodes.values() for key, value in node.metadata.labels.items())
        candidates = list(dict.fromkeys(labels) if "=" in target else nodes)[:_MAX_SUGGESTION_CANDIDATES]
        hint = format_suggestion(target, candidates) or "a target is a node's name or a label selector such as disk=ssd"
        raise InputError(f"no node matches {target!r}\n  {hint}")
    return sorted(matches, key=lambda node: node.key)


def fail_node(cluster: Cluster, name: str) -> None:
    """Stop the node `name`. Its last heartbeat is at `cluster.now`."""
    if name not in cluster.state[NODE_FAILURE_TIMES]:
        cluster.state.set(NODE_FAILURE_TIMES, name, cluster.now)
        cluster.get_controller(NodeLifecycleController).dirty_keys[name] = None


def recover_node(cluster: Cluster, name: str) -> None:
    """Restore the node `name` with its containers still running, as after a network partition."""
    node = cluster.store.get_all(Node)[name]
    cluster.state.delete(NODE_FAILURE_TIMES, name)
    if not node.ready:
        conditions = node.status.conditions
        for condition_type, (status, reason, message) in _HEALTHY_CONDITIONS.items():
            old = find_condition(conditions, condition_type)
            if condition_type not in PRESSURE_TAINT_KEYS or (old is not None and old.status == "Unknown"):
                conditions = with_condition(
                    conditions, Condition(condition_type, status, reason, message, cluster.timestamp)
                )
        node = cluster.store.put(replace(node, status=replace(node.status, conditions=conditions)))
        cluster.history.append(
            Event(cluster.now, node, "NodeReady", f"Node {name} status is now: NodeReady", "kubelet")
        )
    cluster.get_controller(Kubelet).requeue_node_pods(name)
    cluster.get_controller(AttachDetachController).recheck_detaches()
    for controller in (NodeLifecycleController, EvictionManager):
        cluster.get_controller(controller).dirty_keys[name] = None


def cordon_node(cluster: Cluster, name: str) -> None:
    node = cluster.store.get_all(Node)[name]
    if not node.spec.unschedulable:
        cluster.store.put(replace(node, spec=replace(node.spec, unschedulable=True)))


def uncordon_node(cluster: Cluster, name: str) -> None:
    node = cluster.store.get_all(Node)[name]
    if node.spec.unschedulable:
        cluster.store.put(replace(node, spec=replace(node.spec, unschedulable=False)))


def taint_node(cluster: Cluster, name: str, taint: Taint) -> None:
    """Add `taint` to the node `name`, as `kubectl taint --overwrite` does."""
    node = cluster.store.get_all(Node)[name]
    other_taints = (
        old_taint for old_taint in node.spec.taints if (old_taint.key, old_taint.effect) != (taint.key, taint.effect)
    )
    cluster.store.put(replace(node, spec=replace(node.spec, taints=(taint, *other_taints))))


def parse_memory_usage(text: str) -> int:
    """Return the number of bytes in `text`, which has the form `memory=QUANTITY`."""
    resource, _, quantity = text.partition("=")
    if resource != "memory" or not quantity:
        hint = "; a pod over its cpu limit is only throttled" if resource == "cpu" else ""
        raise InputError(f"expected memory=QUANTITY, such as memory=2Gi, not {text!r}{hint}")
    if (usage_bytes := to_scheduler_units("memory", parse_option_milli(quantity))) < 0:
        raise InputError(f"a pod cannot use {quantity} of memory")
    if quantity.endswith("m"):
        raise InputError(f"{quantity} is in thousandths of a byte; did you mean {quantity[:-1]}Mi?")
    return usage_bytes


def set_memory_usage(cluster: Cluster, pod: Pod, usage_bytes: int) -> None:
    """Set the memory usage of `pod` to `usage_bytes`, until it is killed. See `memory_usage.get_pod_usage`."""
    if not uses_memory(pod):
        raise InputError(f"pod {pod.key} is {pod.status.phase or 'Pending'}, so it uses no memory")
    if cluster.store.get(Node, pod.node) is None:
        raise InputError(f"pod {pod.key} is on node {pod.node}, which the input does not list")
    if is_node_down(cluster, pod.node):
        raise InputError(f"pod {pod.key} is on node {pod.node}, which is down")
    cluster.get_controller(EvictionManager).set_memory_usage(pod, usage_bytes)
