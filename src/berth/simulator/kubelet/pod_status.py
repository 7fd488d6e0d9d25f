"""Pure functions that build the pod statuses of a kubelet. Replicas share their conditions and container statuses."""

from functools import lru_cache

from msgspec.structs import replace

from berth.api.disruption_reasons import TERMINATION_BY_KUBELET
from berth.api.meta.objects import Condition, find_condition, with_condition
from berth.api.types.containers import ContainerState, ContainerStatus, StateDetail
from berth.api.types.pods import Pod, PodSpec, PodStatus, build_disruption_target

SIGKILL_EXIT_CODE = 137
SIGTERM_EXIT_CODE = 143
_NOT_READY = "ContainersNotReady"


def is_unreported(pod: Pod) -> bool:
    """Return whether the bound `pod` is hand-written: its status lacks fields that a kubelet always reports."""
    status = pod.status
    if status.phase == "Running":
        return not status.conditions or not status.pod_ip
    return not status.phase and find_condition(status.conditions, "PodScheduled") is None


def is_new(pod: Pod) -> bool:
    """Return whether no kubelet has acknowledged `pod` yet."""
    status = pod.status
    is_unstarted = status.start_time is None and not status.container_statuses and not status.init_container_statuses
    return is_unstarted and status.phase in ("", "Pending") and not is_unreported(pod)


def restore_readiness(pod: Pod, now: str) -> PodStatus:
    """Return the status of `pod`, Ready again if only the node lifecycle controller had marked it unready."""
    status = pod.status
    containers_ready = find_condition(status.conditions, "ContainersReady")
    gates = (find_condition(status.conditions, gate.condition_type) for gate in pod.spec.readiness_gates)
    if pod.ready or not all(
        condition is not None and condition.status == "True" for condition in (containers_ready, *gates)
    ):
        return status
    return replace_ready_condition(status, now, ready=True)


def get_readiness_delay(spec: PodSpec) -> int:
    """Return the longest initialDelaySeconds of the readiness and startup probes in `spec`."""
    delay = 0
    for container in spec.long_running_containers:
        if container.readiness_probe is not None:
            delay = max(delay, container.readiness_probe.initial_delay_seconds)
        if container.startup_probe is not None:
            delay = max(delay, container.startup_probe.initial_delay_seconds)
    return delay


def build_running_status(spec: PodSpec, now: str, *, ready: bool) -> PodStatus:
    """Return the status, without IPs, of a pod with `spec` whose containers started at `now`."""
    containers = tuple(
        [_build_running_container(container.name, container.image, now, ready) for container in spec.containers]
    )
    status = PodStatus("Running", _build_start_conditions(now, ready), start_time=now, container_statuses=containers)
    if spec.init_containers:
        status.init_container_statuses = tuple(
            _build_running_container(container.name, container.image, now, ready)
            if container.is_sidecar
            else replace(
                _mark_exited(_build_running_container(container.name, container.image, now, ready), now, 0), ready=True
            )
            for container in spec.init_containers
        )
    if spec.readiness_gates:
        gates = (Condition(gate.condition_type, "True", last_transition_time=now) for gate in spec.readiness_gates)
        status.conditions += tuple(gates)
    return status


def replace_ready_condition(status: PodStatus, now: str, *, ready: bool) -> PodStatus:
    """Return `status` with only its Ready condition set, as the node lifecycle controller does."""
    return replace(status, conditions=_set_condition(status.conditions, "Ready", ready, now))


def mark_probes_passed(status: PodStatus, now: str) -> PodStatus:
    """Return `status` with every running container ready."""
    status = replace(
        status,
        container_statuses=tuple(map(_mark_ready, status.container_statuses)),
        init_container_statuses=tuple(map(_mark_ready, status.init_container_statuses)),
    )
    ready = all(container.ready for container in status.container_statuses + status.init_container_statuses)
    return _with_readiness(status, now, ready=ready)


def mark_finished(status: PodStatus, now: str, phase: str, reason: str = "", message: str = "") -> PodStatus:
    """Return `status` in the terminal `phase`, with every container terminated."""
    exit_code = 0 if phase == "Succeeded" else SIGKILL_EXIT_CODE
    conditions = _set_condition(status.conditions, "PodReadyToStartContainers", False, now)
    for condition_type in ("Ready", "ContainersReady"):
        conditions = _set_condition(
            conditions, condition_type, False, now, "PodCompleted" if phase == "Succeeded" else "PodFailed"
        )
    return replace(
        status,
        phase=phase,
        reason=reason,
        message=message,
        conditions=conditions,
        start_time=status.start_time or now,
        container_statuses=tuple(_mark_exited(container, now, exit_code) for container in status.container_statuses),
        init_container_statuses=tuple(
            _mark_exited(container, now, exit_code) for container in status.init_container_statuses
        ),
    )


def terminate_containers(pod: Pod, now: str, exit_code: int) -> Pod:
    """Return the pod with every container that had not yet exited terminated with `exit_code`."""
    status = _with_container_statuses(pod, now)
    containers = tuple(_mark_exited(container, now, exit_code) for container in status.container_statuses)
    init_containers = tuple(_mark_exited(container, now, exit_code) for container in status.init_container_statuses)
    return replace(pod, status=replace(status, container_statuses=containers, init_container_statuses=init_containers))


def mark_terminated_by_kubelet(status: PodStatus, now: str, reason: str, message: str) -> PodStatus:
    status = mark_finished(status, now, "Failed", reason, message)
    target = build_disruption_target(TERMINATION_BY_KUBELET, message, now)
    return replace(status, conditions=with_condition(status.conditions, target))


def mark_oom_killed(pod: Pod, name: str, now: str, back_off: int | None) -> PodStatus:
    """Return the status of `pod` after an OOM kill of the container `name`.

    The container restarts after `back_off` seconds, or never if that is None.
    """

    def kill_container(container: ContainerStatus) -> ContainerStatus:
        terminated_state = _mark_exited(container, now, SIGKILL_EXIT_CODE, "OOMKilled")
        if back_off is None:
            return terminated_state
        if back_off == 0:
            return replace(terminated_state, last_state=terminated_state.state)
        pod_id = f"{pod.metadata.name}_{pod.metadata.namespace}({pod.metadata.uid})"
        waiting_state = StateDetail(
            "CrashLoopBackOff", f"back-off {back_off}s restarting failed container={name} pod={pod_id}"
        )
        return replace(terminated_state, state=ContainerState(waiting=waiting_state), last_state=terminated_state.state)

    status = _with_container_statuses(pod, now)
    status = replace(
        status,
        container_statuses=tuple(
            kill_container(container) if container.name == name else container
            for container in status.container_statuses
        ),
        init_container_statuses=tuple(
            kill_container(container) if container.name == name else container
            for container in status.init_container_statuses
        ),
    )
    if back_off is None and all(
        container.state and container.state.terminated for container in status.container_statuses
    ):
        return mark_finished(status, now, "Failed")
    return _with_readiness(status, now, ready=False)


def mark_restarted(status: PodStatus, name: str, now: str) -> PodStatus:
    def restart_container(container: ContainerStatus) -> ContainerStatus:
        if container.name != name:
            return container
        state = ContainerState(running=StateDetail(started_at=now))
        return replace(container, state=state, started=True, restart_count=container.restart_count + 1)

    return replace(
        status,
        container_statuses=tuple(map(restart_container, status.container_statuses)),
        init_container_statuses=tuple(map(restart_container, status.init_container_statuses)),
    )


def _with_container_statuses(pod: Pod, now: str) -> PodStatus:
    """Return the status of `pod` with container statuses, which a hand-written status may omit."""
    if pod.status.container_statuses:
        return pod.status
    running_status = build_running_status(pod.spec, now, ready=pod.ready)
    return replace(
        pod.status,
        container_statuses=running_status.container_statuses,
        init_container_statuses=running_status.init_container_statuses,
    )


def _with_readiness(status: PodStatus, now: str, *, ready: bool) -> PodStatus:
    conditions = status.conditions
    for condition_type in ("Ready", "ContainersReady"):
        conditions = _set_condition(conditions, condition_type, ready, now, "" if ready else _NOT_READY)
    return replace(status, conditions=conditions)


def _set_condition(
    conditions: tuple[Condition, ...], condition_type: str, is_true: bool, now: str, reason: str = ""
) -> tuple[Condition, ...]:
    old, value = find_condition(conditions, condition_type), str(is_true)
    transition_time = old.last_transition_time if old is not None and old.status == value else now
    return with_condition(conditions, Condition(condition_type, value, reason, last_transition_time=transition_time))


@lru_cache(maxsize=16)
def _build_start_conditions(now: str, ready: bool) -> tuple[Condition, ...]:
    reason = "" if ready else _NOT_READY
    return (
        Condition("PodReadyToStartContainers", "True", last_transition_time=now),
        Condition("Initialized", "True", last_transition_time=now),
        Condition("Ready", str(ready), reason, last_transition_time=now),
        Condition("ContainersReady", str(ready), reason, last_transition_time=now),
        Condition("PodScheduled", "True", last_transition_time=now),
    )


@lru_cache(maxsize=1 << 10)
def _build_running_container(name: str, image: str, now: str, ready: bool) -> ContainerStatus:
    state = ContainerState(running=StateDetail(started_at=now))
    return ContainerStatus(name, image, "", ready, 0, True, state)


def _mark_ready(container: ContainerStatus) -> ContainerStatus:
    return replace(container, ready=True) if container.state and container.state.running else container


def _mark_exited(container: ContainerStatus, now: str, exit_code: int, reason: str = "") -> ContainerStatus:
    state = container.state or ContainerState()
    if state.terminated is not None:
        return container
    start_time = state.running.started_at if state.running else None
    terminated = StateDetail(reason or ("Error" if exit_code else "Completed"), "", exit_code, start_time, now)
    return replace(container, ready=False, started=False, state=ContainerState(terminated=terminated))
