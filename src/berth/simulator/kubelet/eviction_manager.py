"""OOM kills and node-pressure eviction, for pods whose memory usage exceeds their requests."""

from collections.abc import Mapping

from msgspec import Struct, field
from msgspec.structs import replace

from berth.api.backoff import compute_backoff
from berth.api.disruption_reasons import TERMINATION_BY_KUBELET
from berth.api.meta.objects import Condition, Object, find_condition, with_condition
from berth.api.meta.quantities import format_quantity, format_resource_amount
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.controller import Controller, Observer
from berth.simulator.history import Event, PodEvicted
from berth.simulator.kubelet import memory_usage, pod_status
from berth.simulator.kubelet.kubelet import READY, RESTART, Kubelet
from berth.simulator.kubelet.memory_usage import (
    EVICTION_THRESHOLD,
    MEMORY_OVERRIDES,
    EvictionCandidate,
    get_eviction_usage_limit,
    parse_bytes,
)
from berth.simulator.kubelet.node_liveness import is_node_down
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

TRANSITION_SECONDS = 300  # the kubelet's evictionPressureTransitionPeriod
_INITIAL_BACK_OFF_SECONDS, _MAX_BACK_OFF_SECONDS, _BACK_OFF_RESET_SECONDS = 10, 300, 600
_EVICTION_INTERVAL_SECONDS = 1  # the minimum time between two evictions


class _NodeMemoryState(Struct, frozen=True, forbid_unknown_fields=True):
    remaining_kills: int = field(name="remaining_kills")  # bounded: replacements can be killed indefinitely
    next_eviction_time: float = field(default=0.0, name="next_eviction_time")
    last_pressure_time: float | None = field(default=None, name="last_pressure_time")
    # The pods on the node when a usage was last set.
    initial_pod_uids: frozenset[str] = field(default=frozenset(), name="initial_pod_uids")


_NODE_MEMORY_STATES = StateTable[str, _NodeMemoryState]("node_memory_states")  # by node name
# (pod key, uid, container) to (backoff seconds, restart time).
_RESTART_BACK_OFFS = StateTable[tuple[str, str, str], tuple[int, float]](
    "restart_backoffs", get_owner_uid=lambda key, _: key[1]
)


class EvictionManager(Controller):
    """Monitors only the nodes with a memory override, because the requests alone always fit."""

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Pod: self._observe_pods}

    def set_memory_usage(self, pod: Pod, usage_bytes: int) -> None:
        state = self.cluster.state
        state.set(MEMORY_OVERRIDES, pod.key, (pod.metadata.uid, usage_bytes))
        node_state = state[_NODE_MEMORY_STATES].get(pod.node, _NodeMemoryState(0))
        uids = frozenset(node_pod.metadata.uid for node_pod in self.store.list_node_pods(pod.node))
        state.set(
            _NODE_MEMORY_STATES, pod.node, replace(node_state, remaining_kills=3 * len(uids), initial_pod_uids=uids)
        )
        self.dirty_keys[pod.node] = None

    def list_eviction_loop_nodes(self) -> list[str]:
        """Return the names of the nodes where replacement pods are killed or evicted indefinitely."""
        return sorted(
            name
            for name, node_state in self.cluster.state[_NODE_MEMORY_STATES].items()
            if not node_state.remaining_kills
        )

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        if node_states := self.cluster.state[_NODE_MEMORY_STATES]:
            for old, new in changes:
                if (pod := new or old) is not None and pod.node in node_states:
                    self.dirty_keys[pod.node] = None

    def reconcile(self, key: str) -> None:
        node, node_state = self.store.get(Node, key), self.cluster.state[_NODE_MEMORY_STATES].get(key)
        if node is None:
            self.cluster.state.delete(_NODE_MEMORY_STATES, key)
        elif node_state and node_state.remaining_kills and not is_node_down(self.cluster, key):
            usage = memory_usage.get_node_usage(self.cluster, key)
            if self._enforce_limits(node) or self._run_oom_killer(node, usage):
                node_state = replace(node_state, remaining_kills=node_state.remaining_kills - 1)
            elif usage > get_eviction_usage_limit(node, self.cluster.release):
                node_state = self._handle_pressure(node, node_state, usage)
            else:
                node_state = self._clear_pressure(node, node_state)
            self.cluster.state.set(_NODE_MEMORY_STATES, key, node_state)

    def _enforce_limits(self, node: Node) -> bool:
        """Kill one container on `node` that exceeds its limit or its pod's, and return whether there was one."""
        for pod in self.store.list_node_pods(node.key):
            if memory_usage.get_memory_override(self.cluster, pod) is not None and (
                usage_by_container := memory_usage.get_container_usage(self.cluster, pod)
            ):
                container = pod.spec.containers[0]
                container_limit = container.resources.limits.get("memory", 0)
                pod_limit = pod.spec.resources.limits.get("memory", 0) if pod.spec.resources else 0
                for usage, limit in (
                    (usage_by_container.get(container.name, 0), container_limit),
                    (sum(usage_by_container.values()), pod_limit),
                ):
                    if container.name in usage_by_container and 0 < parse_bytes(limit) < usage:
                        self._kill_container(
                            pod,
                            container.name,
                            f"it used {_format_memory(usage)}, over its limit of {_format_memory(parse_bytes(limit))}",
                        )
                        return True
        return False

    def _run_oom_killer(self, node: Node, usage: int) -> bool:
        """Run the kernel's OOM killer if `usage` exceeds the limit of the pods' cgroup, and return whether it ran.

        Such a spike leaves the kubelet no time to evict.
        """
        limit = memory_usage.get_pods_cgroup_limit(node)
        if usage <= limit:
            return False
        victim = memory_usage.rank_oom_candidates(self.cluster, node)[0]
        explanation = (
            f"the node's pods used {_format_memory(usage)} of {_format_memory(limit)}, and the kernel ranked it first "
            f"(using {_format_memory(victim.usage)}, oom_score_adj {victim.oom_score_adj})"
        )
        self._kill_container(victim.pod, victim.container, explanation)
        return True

    def _kill_container(self, pod: Pod, container: str, explanation: str) -> None:
        cluster, spec = self.cluster, pod.spec
        restarts = spec.restart_policy != "Never" or all(candidate.name != container for candidate in spec.containers)
        back_off = self._advance_back_off(pod, container) if restarts else None
        killed_pod = self.store.put(
            replace(pod, status=pod_status.mark_oom_killed(pod, container, cluster.timestamp, back_off))
        )
        if container == spec.containers[0].name:
            cluster.state.delete(MEMORY_OVERRIDES, pod.key)  # a new process starts from its request
        restart_text = "it is not restarted"
        if back_off is not None:
            restart_text = (
                f"it restarts in place after {back_off} s" if back_off else "it restarts in place immediately"
            )
        detail = f"container {container} was killed: {explanation}; {restart_text}"
        cluster.history.append(PodEvicted(cluster.now, killed_pod, "OOMKilled", detail))
        if back_off is not None:
            restart_time = cluster.now + back_off
            transitions = [
                (restart_time, RESTART, container),
                (restart_time + pod_status.get_readiness_delay(spec), READY, ""),
            ]
            cluster.get_controller(Kubelet).schedule_transitions(killed_pod, transitions)

    def _advance_back_off(self, pod: Pod, container: str) -> int:
        container_key, now = (pod.key, pod.metadata.uid, container), self.cluster.now
        last_back_off, restart_time = self.cluster.state[_RESTART_BACK_OFFS].get(container_key, (None, now))
        back_off = 0  # the first restart is immediate
        if last_back_off is not None and now - restart_time < _BACK_OFF_RESET_SECONDS:
            # The state holds the last delay, whose number of doublings gives the number of delayed restarts.
            failure_count = (last_back_off // _INITIAL_BACK_OFF_SECONDS).bit_length() + 1
            back_off = int(compute_backoff(failure_count, _INITIAL_BACK_OFF_SECONDS, _MAX_BACK_OFF_SECONDS))
        self.cluster.state.set(_RESTART_BACK_OFFS, container_key, (back_off, now + back_off))
        return back_off

    def _handle_pressure(self, node: Node, node_state: _NodeMemoryState, usage: int) -> _NodeMemoryState:
        now = self.cluster.now
        node_state = replace(node_state, last_pressure_time=now)
        if self._set_pressure_condition(
            node, "True", "KubeletHasInsufficientMemory", "kubelet has insufficient memory available"
        ):
            self.dirty_keys[node.key] = None  # evict after the taint is set, so that no replacement is bound here
        elif now < node_state.next_eviction_time:
            self.requeue_at(node.key, node_state.next_eviction_time)
        elif victim := self._select_victim(node, node_state):
            self._evict_pod(victim, node, usage)
            return replace(
                node_state,
                remaining_kills=node_state.remaining_kills - 1,
                next_eviction_time=now + _EVICTION_INTERVAL_SECONDS,
            )
        return node_state

    def _select_victim(self, node: Node, node_state: _NodeMemoryState) -> EvictionCandidate | None:
        """Return the first eviction candidate that is not a replacement without memory usage.

        Evicting such a pod frees nothing. In a real cluster, its controller's backoff lets the kubelet reach the next
        pod.
        """
        candidates = memory_usage.rank_eviction_candidates(self.cluster, node)
        return next(
            (
                candidate
                for candidate in candidates
                if candidate.usage or candidate.pod.metadata.uid in node_state.initial_pod_uids
            ),
            None,
        )

    def _clear_pressure(self, node: Node, node_state: _NodeMemoryState) -> _NodeMemoryState:
        if node_state.last_pressure_time is None:
            return node_state
        if self.cluster.now < node_state.last_pressure_time + TRANSITION_SECONDS:
            self.requeue_at(node.key, node_state.last_pressure_time + TRANSITION_SECONDS)
            return node_state
        self._set_pressure_condition(
            node, "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"
        )
        return replace(node_state, last_pressure_time=None)

    def _set_pressure_condition(self, node: Node, status: str, reason: str, message: str) -> bool:
        """Set the MemoryPressure condition of `node`, and return whether its status changed."""
        old = find_condition(node.status.conditions, "MemoryPressure")
        if old is not None and old.status == status:
            return False
        new = Condition("MemoryPressure", status, reason, message, self.cluster.timestamp)
        node = self.store.put(
            replace(node, status=replace(node.status, conditions=with_condition(node.status.conditions, new)))
        )
        event_reason = reason.replace("Kubelet", "Node")
        self.cluster.history.append(
            Event(self.cluster.now, node, event_reason, f"Node {node.key} status is now: {event_reason}", "kubelet")
        )
        return True

    def _evict_pod(self, victim: EvictionCandidate, node: Node, usage: int) -> None:
        cluster, pod = self.cluster, victim.pod
        available = get_eviction_usage_limit(node, cluster.release) + EVICTION_THRESHOLD - usage
        message = self._format_eviction_message(pod, available)
        status = pod_status.mark_terminated_by_kubelet(pod.status, cluster.timestamp, "Evicted", message)
        pod = self.store.put(replace(pod, status=status))
        cluster.state.delete(MEMORY_OVERRIDES, pod.key)
        usage_text = f"using {_format_memory(victim.usage)} against a request of {_format_memory(victim.request)}"
        if not victim.usage and not victim.request:
            usage_text = "any use exceeds its request of 0"
        detail = f"the node was low on memory, and it ranked first: {usage_text}, priority {pod.priority}"
        cluster.history.append(PodEvicted(cluster.now, pod, TERMINATION_BY_KUBELET, detail))
        cluster.history.append(Event(cluster.now, pod, "Evicted", message, "kubelet", is_warning=True))

    def _format_eviction_message(self, pod: Pod, available: int) -> str:
        usage_by_container = memory_usage.get_container_usage(self.cluster, pod)
        message = (
            "The node was low on resource: memory. "
            f"Threshold quantity: {_format_binary_quantity(EVICTION_THRESHOLD)}, "
            f"available: {max(available, 0) // 1024}Ki. "
        )
        for container in pod.spec.long_running_containers:
            usage, request = usage_by_container.get(container.name, 0), memory_usage.get_memory_request(container)
            if usage > request:
                message += (
                    f"Container {container.name} was using {usage // 1024}Ki, "
                    f"request is {_format_binary_quantity(request)}, has larger consumption of memory. "
                )
        return message


def _format_memory(byte_count: int) -> str:
    return format_resource_amount("memory", byte_count)


def _format_binary_quantity(byte_count: int) -> str:
    return format_quantity(byte_count * 1000, binary=True)
