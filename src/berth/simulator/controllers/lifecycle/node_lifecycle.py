"""The node lifecycle controller: marks unreachable nodes, taints by condition, and rate-limits evictions per zone."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from berth.api.meta.objects import Condition, Object, with_condition
from berth.api.types.nodes import NO_EXECUTE, NO_SCHEDULE, Node, Taint
from berth.api.well_known import (
    BETA_REGION,
    EXCLUDE_DISRUPTION_LABEL,
    NETWORK_UNAVAILABLE_TAINT,
    NOT_READY_TAINT,
    REGION,
    UNREACHABLE_TAINT,
    UNSCHEDULABLE_TAINT,
)
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.history import Event
from berth.simulator.kubelet import pod_status
from berth.simulator.kubelet.admission import PRESSURE_TAINT_KEYS
from berth.simulator.kubelet.node_liveness import NODE_FAILURE_TIMES, is_unreachable
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

NODE_MONITOR_GRACE_SECONDS = 50
# The intervals between NoExecute taints in one zone.
EVICTION_INTERVAL_SECONDS, SECONDARY_EVICTION_INTERVAL_SECONDS = 10, 100
LARGE_CLUSTER_THRESHOLD = 50

_CONDITION_TAINTS = {
    ("Ready", "False"): NOT_READY_TAINT,
    ("Ready", "Unknown"): UNREACHABLE_TAINT,
    ("NetworkUnavailable", "True"): NETWORK_UNAVAILABLE_TAINT,
    **{(condition_type, "True"): key for condition_type, key in PRESSURE_TAINT_KEYS.items()},
}
_LAST_TAINT_TIMES = StateTable[tuple[str, str], float]("zone_taint_times")  # by (region, zone)
_ZONES_KEY = "/zones"  # the only key that is not a node name


class _ZoneState(Struct):
    node_count: int = 0
    unready_count: int = 0
    taint_queue: dict[str, tuple[str, str]] = {}  # unready nodes with no NoExecute taint, to their sort keys
    tainted_nodes: dict[str, None] = {}

    @property
    def eviction_interval(self) -> int | None:
        """The seconds between NoExecute taints, or None while eviction is paused in a small, partly disrupted zone."""
        if 3 <= self.unready_count < self.node_count and 100 * self.unready_count >= 55 * self.node_count:
            return SECONDARY_EVICTION_INTERVAL_SECONDS if self.node_count > LARGE_CLUSTER_THRESHOLD else None
        return EVICTION_INTERVAL_SECONDS


class NodeLifecycleController(Controller):
    """Heartbeats are not simulated: a node stops reporting only when it is explicitly failed."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._zones: dict[tuple[str, str], _ZoneState] | None = None  # built when the first node becomes unready

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Node: self._observe_nodes}

    def requeue_unfinished_keys(self) -> None:
        self.dirty_keys.update(dict.fromkeys(self.cluster.state[NODE_FAILURE_TIMES]))

    def explain_paused_eviction(self, node: Node) -> str | None:
        """Return why the pods of the unready `node` are not being evicted, or None if eviction is not paused."""
        zones = self._get_zone_states()
        zone = zones[_get_zone_key(node)]
        if node.key not in zone.taint_queue:
            return None
        if _is_full_disruption(zones):
            return "no node is Ready, so Kubernetes suspects its own connection and evicts nothing"
        if zone.eviction_interval is None:
            return (
                f"{zone.unready_count} of the zone's {zone.node_count} nodes are down, and Kubernetes stops evicting "
                f"once 55% of a zone of up to {LARGE_CLUSTER_THRESHOLD} nodes is"
            )
        return None

    def _observe_nodes(self, changes: list[Change[Node]]) -> None:
        for old, new in changes:
            if new is not None and (old is not None or new.spec.unschedulable or _list_condition_taint_keys(new)):
                self.dirty_keys[new.key] = None
            if self._zones is not None:
                for node, delta in ((old, -1), (new, 1)):
                    if node is not None:
                        _update_zone_state(self._zones, node, delta)
                self.dirty_keys[_ZONES_KEY] = None

    def _get_zone_states(self) -> dict[tuple[str, str], _ZoneState]:
        self.cluster.dispatch_changes()
        if self._zones is None:
            self._zones = {}
            for node in self.store.get_all(Node).values():
                _update_zone_state(self._zones, node, 1)
        return self._zones

    def reconcile(self, key: str) -> None:
        if key == _ZONES_KEY:
            self._process_taint_queues()
        elif (stored_node := self.store.get(Node, key)) is not None:
            node = self._apply_condition_taints(self._apply_heartbeat_timeout(stored_node))
            if node is not stored_node:
                self.store.put(node)
            if not node.ready:
                self._mark_pods_unready(node)
                self.dirty_keys[_ZONES_KEY] = None

    def _apply_heartbeat_timeout(self, node: Node) -> Node:
        """Return `node` with Unknown conditions if its monitor grace period has elapsed, or else unchanged."""
        failure_time = self.cluster.state[NODE_FAILURE_TIMES].get(node.key)
        if failure_time is None or is_unreachable(node):
            self.requeue_at(node.key, None)
            return node
        if self.cluster.now < failure_time + NODE_MONITOR_GRACE_SECONDS:
            self.requeue_at(node.key, failure_time + NODE_MONITOR_GRACE_SECONDS)
            return node
        conditions, now = node.status.conditions, self.cluster.timestamp
        for condition_type in (*PRESSURE_TAINT_KEYS, "Ready"):
            unknown = Condition(
                condition_type, "Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.", now
            )
            conditions = with_condition(conditions, unknown)
        message = f"Node {node.key} status is now: NodeNotReady"
        self.cluster.history.append(Event(self.cluster.now, node, "NodeNotReady", message, "node-controller"))
        return replace(node, status=replace(node.status, conditions=conditions))

    def _apply_condition_taints(self, node: Node) -> Node:
        """Return `node` with the taints for its conditions, except a first NoExecute taint, which is rate-limited."""
        desired_taints = [
            (key, NO_SCHEDULE)
            for key in _list_condition_taint_keys(node) + [UNSCHEDULABLE_TAINT] * node.spec.unschedulable
        ]
        if not node.ready and any(map(_is_eviction_taint, node.spec.taints)):
            desired_taints.append((UNREACHABLE_TAINT if is_unreachable(node) else NOT_READY_TAINT, NO_EXECUTE))
        reported_types = {node_condition.type for node_condition in node.status.conditions}
        managed_keys = {
            UNSCHEDULABLE_TAINT,
            *(key for (condition_type, _), key in _CONDITION_TAINTS.items() if condition_type in reported_types),
        }
        retained_taints = [
            taint
            for taint in node.spec.taints
            if (taint.key, taint.effect) in desired_taints
            or not (taint.key in managed_keys and (taint.effect == NO_SCHEDULE or _is_eviction_taint(taint)))
        ]
        retained_keys = {(taint.key, taint.effect) for taint in retained_taints}
        added_taints = [
            Taint(key, "", effect, self.cluster.timestamp)
            for key, effect in desired_taints
            if (key, effect) not in retained_keys
        ]
        return (
            node
            if not added_taints and len(retained_taints) == len(node.spec.taints)
            else _with_taints(node, [*retained_taints, *added_taints])
        )

    def _mark_pods_unready(self, node: Node) -> None:
        now = self.cluster.timestamp
        for pod in self.store.list_node_pods(node.key):
            if pod.ready:
                self.store.put(replace(pod, status=pod_status.replace_ready_condition(pod.status, now, ready=False)))
                event = Event(self.cluster.now, pod, "NodeNotReady", "Node is not ready", "node-controller", True)
                self.cluster.history.append(event)

    def _process_taint_queues(self) -> None:
        zones, nodes = self._get_zone_states(), self.store.get_all(Node)
        if _is_full_disruption(zones):
            for name in sorted(name for zone in zones.values() for name in zone.tainted_nodes):
                self.store.put(
                    _with_taints(
                        nodes[name], [taint for taint in nodes[name].spec.taints if not _is_eviction_taint(taint)]
                    )
                )
            self.requeue_at(_ZONES_KEY, None)
            return
        retry_times = [
            retry_time for name in sorted(zones) if (retry_time := self._taint_next_node(name, zones[name])) is not None
        ]
        self.requeue_at(_ZONES_KEY, min(retry_times, default=None))

    def _taint_next_node(self, zone_key: tuple[str, str], zone: _ZoneState) -> float | None:
        """Taint the next queued node of `zone` if the rate limit allows. Otherwise return the time to retry, if any."""
        now, last_taint_time = self.cluster.now, self.cluster.state[_LAST_TAINT_TIMES].get(zone_key)
        if not zone.taint_queue or zone.eviction_interval is None:
            return None
        if last_taint_time is not None and now < last_taint_time + zone.eviction_interval:
            return float(last_taint_time + zone.eviction_interval)
        node = self.store.get_all(Node)[min(zone.taint_queue.values())[1]]
        taint = Taint(
            UNREACHABLE_TAINT if is_unreachable(node) else NOT_READY_TAINT, "", NO_EXECUTE, self.cluster.timestamp
        )
        self.store.put(_with_taints(node, [*node.spec.taints, taint]))
        self.cluster.state.set(_LAST_TAINT_TIMES, zone_key, now)
        return None


def _list_condition_taint_keys(node: Node) -> list[str]:
    keys = []
    for node_condition in node.status.conditions:
        if (node_condition.type, node_condition.status) in _CONDITION_TAINTS:
            keys.append(_CONDITION_TAINTS[node_condition.type, node_condition.status])
    return keys


def _is_eviction_taint(taint: Taint) -> bool:
    return taint.effect == NO_EXECUTE and taint.key in (NOT_READY_TAINT, UNREACHABLE_TAINT)


def _with_taints(node: Node, taints: list[Taint]) -> Node:
    return replace(node, spec=replace(node.spec, taints=tuple(taints)))


def _get_zone_key(node: Node) -> tuple[str, str]:
    labels = node.metadata.labels
    return labels.get(REGION) or labels.get(BETA_REGION, ""), node.zone


def _is_full_disruption(zones: Mapping[tuple[str, str], _ZoneState]) -> bool:
    return all(zone.unready_count == zone.node_count for zone in zones.values()) and any(
        zone.node_count for zone in zones.values()
    )


def _update_zone_state(zones: dict[tuple[str, str], _ZoneState], node: Node, delta: int) -> None:
    zone, is_ready = zones.setdefault(_get_zone_key(node), _ZoneState()), node.ready
    if EXCLUDE_DISRUPTION_LABEL not in node.metadata.labels:
        zone.node_count += delta
        zone.unready_count += 0 if is_ready else delta
    if delta < 0:
        zone.taint_queue.pop(node.key, None)
        zone.tainted_nodes.pop(node.key, None)
    elif not is_ready and any(map(_is_eviction_taint, node.spec.taints)):
        zone.tainted_nodes[node.key] = None
    elif not is_ready:
        unready_time = next(
            node_condition.last_transition_time
            for node_condition in node.status.conditions
            if node_condition.type == "Ready"
        )
        zone.taint_queue[node.key] = (unready_time or "", node.key)
