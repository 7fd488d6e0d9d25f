"""The kubelet of every node: admits, starts and terminates the pods that are bound to it."""

from collections.abc import Iterable, Mapping
from itertools import filterfalse, islice

from msgspec.structs import replace

from berth.api.meta.objects import Object, make_key
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.network import Service
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodIP, PodStatus
from berth.api.types.workloads import Job
from berth.api.well_known import OS_LABEL
from berth.simulator.apiserver import operations
from berth.simulator.cluster import BATCH_SIZE, Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.devices.controller import ResourceClaimController
from berth.simulator.controllers.lifecycle.pod_gc import PodGCController
from berth.simulator.controllers.volumes.attach_detach import AttachDetachController
from berth.simulator.kubelet import pod_status
from berth.simulator.kubelet.admission import admit_new_pods
from berth.simulator.kubelet.node_liveness import NODE_FAILURE_TIMES, is_node_down
from berth.simulator.kubelet.pod_ips import derive_ipv6_address, generate_pod_ips, get_internal_ip, get_pod_ip
from berth.simulator.kubelet.sysctls import record_sysctl_evidence
from berth.simulator.scheduling import SchedulerController
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

JOB_RUNTIME_SECONDS = 10  # how long a new Job pod runs after it is Ready
_STUCK_TERMINATING_SECONDS = 300
_MAX_COMPLETIONS = 20_000
RESTART, READY, SUCCEED, EXPIRE = range(4)  # simultaneous transitions are applied in this order
type Transition = tuple[float, int, str]  # time, action and container name

# Pod key to (uid, transitions). An input pod has none, so it keeps its status from the input.
_PENDING_TRANSITIONS = StateTable[str, tuple[str, tuple[Transition, ...]]]("pending_transitions")
_NEXT_POD_IP = StateTable[str, int]("next_pod_ip")  # one entry, with the key ""


class Kubelet(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._scheduled_keys: dict[str, None] = {}  # the keys of pods that the scheduler has just checked and bound
        self._healthy_node_ips: dict[str, str] = {}  # a cache: the IP of each healthy Linux node
        self._input_pod_ips: set[str] = set()  # the pod IPs in the input
        self._ipv6_service_count = 0

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Pod: self._observe_pods, Node: self._observe_nodes, Service: self._observe_services}

    def save_checkpoint(self) -> object:
        return self.dirty_keys.copy(), self._scheduled_keys.copy()

    def restore_checkpoint(self, checkpoint: tuple[dict[str, None], dict[str, None]]) -> None:
        self.dirty_keys, self._scheduled_keys = checkpoint

    def schedule_transitions(self, pod: Pod, transitions: Iterable[Transition]) -> None:
        """Add `transitions` to the pending transitions of the running `pod`."""
        pending_transitions = tuple(sorted((*self._get_transitions(pod), *transitions)))
        self.cluster.state.set(_PENDING_TRANSITIONS, pod.key, (pod.metadata.uid, pending_transitions))
        self.dirty_keys[pod.key] = None

    def requeue_unfinished_keys(self) -> None:
        for node_name in self.store.get_all(Node):
            self.requeue_node_pods(node_name)

    def requeue_node_pods(self, node_name: str) -> None:
        """Enqueue the pods on `node_name`, whose work was deferred while the node was down."""
        self.requeue_pods(pod.key for pod in self.store.list_node_pods(node_name))

    def requeue_pods(self, keys: Iterable[str]) -> None:
        self.dirty_keys.update(dict.fromkeys(keys))

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        scheduled_keys, dirty_keys = self._scheduled_keys, self.dirty_keys
        for old, new in changes:
            if new is None:
                if old is not None and (old.terminating or old.key in self.cluster.state[_PENDING_TRANSITIONS]):
                    dirty_keys[old.key] = None
            elif not new.node:
                continue
            elif new.metadata.deletion_timestamp is not None:
                if old is not None or not self._is_stuck_terminating(new):
                    dirty_keys[new.key] = None
            elif not new.status.pod_ip:
                if old is not None and not old.node and not old.status.conditions:
                    scheduled_keys[new.key] = None
                else:
                    dirty_keys[new.key] = None
            if old is not None or new is None or self.cluster.in_rollback_scope:
                continue
            if new.spec.security_context.sysctls:
                record_sysctl_evidence(self.cluster, new)
            if new.status.pod_ip:
                self._input_pod_ips.add(new.status.pod_ip)
                if not new.status.conditions:
                    dirty_keys[new.key] = None

    def _is_stuck_terminating(self, pod: Pod) -> bool:
        """Return whether the input `pod` is long past its deletion timestamp, so its kubelet is failing to stop it."""
        overdue_seconds = self.cluster.now - parse_timestamp(pod.metadata.deletion_timestamp or "")
        return bool(pod.status.container_statuses) and overdue_seconds > _STUCK_TERMINATING_SECONDS

    def _observe_nodes(self, changes: list[Change[Node]]) -> None:
        self._healthy_node_ips.clear()
        missing_nodes = self.cluster.get_controller(PodGCController).missing_nodes
        for old, new in changes:
            if new is not None and (new.key in missing_nodes if old is None else new.ready and not old.ready):
                self.requeue_node_pods(new.key)

    def _observe_services(self, changes: list[Change[Service]]) -> None:
        old_count = self._ipv6_service_count
        for old, new in changes:
            self._ipv6_service_count += bool(new and "IPv6" in new.spec.ip_families)
            self._ipv6_service_count -= bool(old and "IPv6" in old.spec.ip_families)
        if self._ipv6_service_count and not old_count:
            self.dirty_keys.update(dict.fromkeys(self.store.get_all(Pod)))

    def process_queue(self, limit: int | None) -> bool:
        if self._scheduled_keys:
            keys = list(islice(self._scheduled_keys, limit))
            self._scheduled_keys = dict.fromkeys(islice(self._scheduled_keys, len(keys), None))
            for start in range(0, len(keys), BATCH_SIZE):
                self._start_scheduled_pods(keys[start : start + BATCH_SIZE])
                self.cluster.dispatch_changes()
            return True
        return super().process_queue(limit)

    def _start_scheduled_pods(self, keys: list[str]) -> None:
        """Start the pods in `keys` that need no kubelet admission, and enqueue the others for `reconcile`."""
        pods, host_ips, failed_nodes = (
            self.store.get_all(Pod),
            self._healthy_node_ips,
            self.cluster.state[NODE_FAILURE_TIMES],
        )
        scheduler_controller, admitted_pods = self.cluster.get_controller(SchedulerController), []
        is_checked_by_scheduler: dict[str, bool] = {}
        for key in keys:
            if (pod := pods.get(key)) is None:
                continue
            spec, meta = pod.spec, pod.metadata
            if spec.scheduler_name not in is_checked_by_scheduler:
                is_checked_by_scheduler[spec.scheduler_name] = (
                    scheduler_controller.enabled and scheduler_controller.scheduler.is_responsible_for(pod)
                )
            if (
                is_checked_by_scheduler[spec.scheduler_name]
                and (pod.node in host_ips or self._is_healthy_linux_node(pod.node))
                and pod.node not in failed_nodes
                and spec.os is None
                and not spec.security_context.sysctls
                and OS_LABEL not in meta.labels
                and meta.deletion_timestamp is None
                and pod.status.start_time is None
            ):
                admitted_pods.append(pod)
            else:
                self.dirty_keys[key] = None
        self._start_pods(admitted_pods, host_ips)

    def _is_healthy_linux_node(self, node_name: str) -> bool:
        """Return whether `node_name` is a healthy Linux node, and cache its IP if it is."""
        node = self.store.tables["Node"].get(node_name)
        if node is None or node.metadata.labels.get(OS_LABEL, "linux") != "linux":
            return False
        for condition in node.status.conditions:
            if (condition.status == "True") != (condition.type == "Ready"):
                return False
        self._healthy_node_ips[node_name] = get_internal_ip(node) if node.status.addresses else ""
        return True

    def _start_pods(self, pods: list[Pod], host_ips: Mapping[str, str]) -> None:
        """Start `pods` with one store write each. `host_ips` maps node names to IPs."""
        pods = self.cluster.get_controller(AttachDetachController).attach_volumes(pods)
        put, now, state = self.store.put, self.cluster.timestamp, self.cluster.state
        ip_index = state[_NEXT_POD_IP].get("", 0) - 1
        addresses = generate_pod_ips(ip_index + 1, self._input_pod_ips)
        templates: dict[int, tuple[PodStatus, int]] = {}  # the status and readiness delay, by spec id
        for pod, (ip_index, address) in zip(pods, addresses, strict=False):  # noqa: B007 - the last ip_index is stored
            spec, host_ip = pod.spec, host_ips[pod.node]
            if (template := templates.get(id(spec))) is None:
                delay = pod_status.get_readiness_delay(spec)
                template = templates[id(spec)] = pod_status.build_running_status(spec, now, ready=not delay), delay
            if spec.host_network and host_ip:
                address = host_ip
            status = replace(template[0], host_ip=host_ip, pod_ip=address, pod_ips=(PodIP(address),))
            status.qos_class = pod.status.qos_class
            if spec.resource_claims or pod.status.extended_resource_claim_status:
                status.copy_claim_statuses(pod.status)
            started_pod = put(replace(pod, status=status))
            can_finish = spec.restart_policy != "Always" or spec.active_deadline_seconds is not None
            if template[1] or can_finish or spec.readiness_gates or self._ipv6_service_count:
                self._schedule_lifecycle(started_pod, template[1])
        state.set(_NEXT_POD_IP, "", ip_index + 1)

    def _schedule_lifecycle(self, pod: Pod, delay: int) -> None:
        now, owner = self.cluster.now, pod.metadata.controller
        transitions = [(now + delay, READY, "")] if delay else []
        if (
            owner is not None
            and owner.kind == Job.kind
            and self._should_complete_job(pod.metadata.namespace, owner.name)
        ):
            self.cluster.record_assumption(f"A new Job pod succeeds {JOB_RUNTIME_SECONDS} s after it is Ready.")
            transitions.append((now + delay + JOB_RUNTIME_SECONDS, SUCCEED, ""))
        if pod.spec.active_deadline_seconds is not None:
            transitions.append((now + pod.spec.active_deadline_seconds, EXPIRE, ""))
        if pod.spec.readiness_gates:
            self.cluster.record_assumption("The readiness gates of new pods are assumed to pass immediately.")
        self.schedule_transitions(pod, transitions)

    def _should_complete_job(self, namespace: str, name: str) -> bool:
        """Return whether the pods of the Job `name` should succeed. A Job may have up to 2**31 - 1 completions."""
        job = self.store.get(Job, make_key(namespace, name))
        if job is None or self.cluster.settings.real_time:
            return True
        if (job.spec.completions or 0) <= max(_MAX_COMPLETIONS, job.spec.parallelism or 0):
            return True
        self.cluster.record_assumption(
            f"Job {job.key} has over {_MAX_COMPLETIONS:,} completions, so its new pods keep running."
        )
        return False

    def _get_transitions(self, pod: Pod) -> tuple[Transition, ...]:
        uid, transitions = self.cluster.state[_PENDING_TRANSITIONS].get(pod.key, (None, ()))
        return transitions if uid == pod.metadata.uid else ()

    def reconcile(self, key: str) -> None:
        pod = self.store.get(Pod, key)
        if pod is None or not pod.node:
            self._clear_transitions(key)
        elif not pod.terminating and pod_status.is_unreported(pod):
            self._complete_running_status(pod)
        elif is_node_down(self.cluster, pod.node):
            self.requeue_at(key, None)
        elif pod.terminating:
            self._terminate_pod(pod)
        elif pod.finished:
            self._clear_transitions(key)
        elif pod_status.is_new(pod):
            self._admit_pod(pod)
        elif self.cluster.get_controller(AttachDetachController).is_blocked(pod):
            if (node := self.store.get(Node, pod.node)) is not None and node.ready:
                self._start_pods([pod], {node.key: get_internal_ip(node)})
        else:
            self._apply_due_transitions(pod)

    def _clear_transitions(self, key: str) -> None:
        self.cluster.state.delete(_PENDING_TRANSITIONS, key)
        self.requeue_at(key, None)

    def _complete_running_status(self, pod: Pod) -> None:
        """Complete the status of the hand-written, bound `pod` as Running. It is not admitted again."""
        node, status = self.store.get(Node, pod.node), pod.status
        if not status.conditions:
            start_time = status.start_time or pod.metadata.creation_timestamp or self.cluster.timestamp
            running_status = pod_status.build_running_status(
                pod.spec, start_time, ready=all(container.ready for container in status.container_statuses)
            )
            if status.container_statuses:
                status = replace(
                    status, phase=running_status.phase, conditions=running_status.conditions, start_time=start_time
                )
            else:
                status = replace(
                    running_status, pod_ip=status.pod_ip, pod_ips=status.pod_ips, qos_class=status.qos_class
                )
                status.copy_claim_statuses(pod.status)
            if node is not None and not node.ready:
                status = pod_status.replace_ready_condition(status, self.cluster.timestamp, ready=False)
        if not status.pod_ip:
            ip_index, address = next(generate_pod_ips(self.cluster.state[_NEXT_POD_IP].get("", 0), self._input_pod_ips))
            self.cluster.state.set(_NEXT_POD_IP, "", ip_index + 1)
            status = replace(status, pod_ip=address, pod_ips=(PodIP(address),))
        self._add_ipv6_address(self.store.put(replace(pod, status=status)))

    def _admit_pod(self, pod: Pod) -> None:
        node = self.store.get(Node, pod.node)
        if node is None:
            self.cluster.get_controller(PodGCController).record_missing_node(pod.node)
        elif node.ready:
            is_blocked = self.cluster.get_controller(ResourceClaimController).is_blocked
            self._start_pods(
                list(filterfalse(is_blocked, admit_new_pods(self.cluster, node))), {node.key: get_internal_ip(node)}
            )

    def _apply_due_transitions(self, pod: Pod) -> None:
        transitions, now = self._get_transitions(pod), self.cluster.timestamp
        status = pod_status.restore_readiness(pod, now) if self._is_node_ready(pod) else pod.status
        future = [transition for transition in transitions if transition[0] > self.cluster.now]
        for _, action, container in transitions[: len(transitions) - len(future)]:
            if status.phase == "Running":
                status = _apply_transition(action, container, status, now)
        if status is not pod.status:
            pod = self.store.put(replace(pod, status=status))
        if future and not pod.finished:
            self.cluster.state.set(_PENDING_TRANSITIONS, pod.key, (pod.metadata.uid, tuple(future)))
            self.requeue_at(pod.key, future[0][0], background=all(transition[1] == EXPIRE for transition in future))
        else:
            self._clear_transitions(pod.key)
        self._add_ipv6_address(pod)

    def _is_node_ready(self, pod: Pod) -> bool:
        node = self.store.get(Node, pod.node)
        return node is not None and node.ready

    def _add_ipv6_address(self, pod: Pod) -> None:
        """Assign `pod` an IPv6 address if any Service requests IPv6, which implies a dual-stack cluster."""
        address = pod.status.pod_ip
        is_generated = address and address not in self._input_pod_ips and not pod.spec.host_network
        if (
            self._ipv6_service_count
            and is_generated
            and not get_pod_ip(pod, "IPv6")
            and (ipv6_address := derive_ipv6_address(address))
        ):
            pod_ips = (PodIP(address), PodIP(ipv6_address))
            self.store.put(replace(pod, status=replace(pod.status, pod_ips=pod_ips)))

    def _terminate_pod(self, pod: Pod) -> None:
        meta, max_grace = pod.metadata, self.cluster.settings.max_grace_seconds
        grace = meta.deletion_grace_period_seconds or 0
        removal_time = parse_timestamp(meta.deletion_timestamp or "")
        if (
            pod.finished
            or pod_status.is_new(pod)
            or self.cluster.get_controller(AttachDetachController).is_blocked(pod)
        ):
            removal_time = self.cluster.now
        elif max_grace is not None:
            removal_time -= max(grace - max_grace, 0)
        if self.cluster.now < removal_time:
            self.requeue_at(pod.key, removal_time)
            return
        self._clear_transitions(pod.key)
        if meta.finalizers and not pod.finished:
            pod = self.store.put(
                replace(pod, status=pod_status.mark_finished(pod.status, self.cluster.timestamp, "Failed"))
            )
        if grace or not meta.finalizers:
            operations.delete_object(self.cluster, pod, grace_seconds=0)


def _apply_transition(action: int, container: str, status: PodStatus, now: str) -> PodStatus:
    if action == READY:
        return pod_status.mark_probes_passed(status, now)
    if action == RESTART:
        return pod_status.mark_restarted(status, container, now)
    if action == SUCCEED:
        return pod_status.mark_finished(status, now, "Succeeded")
    message = "Pod was active on the node longer than the specified deadline"
    return pod_status.mark_finished(status, now, "Failed", "DeadlineExceeded", message)
