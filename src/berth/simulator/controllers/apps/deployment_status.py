"""Builds a Deployment's status: replica counts, and the conditions that `kubectl rollout status` reads."""

from msgspec.structs import replace

from berth.api.meta.objects import Condition, find_condition
from berth.api.meta.timestamps import format_timestamp, parse_timestamp
from berth.api.types.workloads import Deployment, DeploymentStatus, ReplicaSet
from berth.simulator.controllers.apps.replica_set_status import ReplicaSetStatusController
from berth.simulator.controllers.apps.rollout import get_rollout_bounds

COMPLETE, TIMED_OUT, _PAUSED = "NewReplicaSetAvailable", "ProgressDeadlineExceeded", "DeploymentPaused"
_AVAILABLE = ("True", "MinimumReplicasAvailable", "Deployment has minimum availability.")
_UNAVAILABLE = ("False", "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")


def build_status(
    deployment: Deployment,
    replica_sets: list[ReplicaSet],
    new_set: ReplicaSet | None,
    counts: ReplicaSetStatusController,
) -> DeploymentStatus:
    now, old_status = counts.cluster.now, deployment.status
    available_count = sum(map(counts.count_available, replica_sets))
    status = DeploymentStatus(
        replicas=sum(counts.get_counts(replica_set).active for replica_set in replica_sets),
        updated_replicas=counts.get_counts(new_set).active if new_set else 0,
        ready_replicas=sum(len(counts.get_counts(replica_set).ready_times) for replica_set in replica_sets),
        available_replicas=available_count,
        unavailable_replicas=max(sum(replica_set.spec.replicas for replica_set in replica_sets) - available_count, 0),
        observed_generation=deployment.metadata.generation,
        collision_count=old_status.collision_count,
    )
    if counts.reports_terminating:
        status.terminating_replicas = sum(counts.get_counts(replica_set).terminating for replica_set in replica_sets)
    has_min_availability = available_count >= get_rollout_bounds(deployment.spec).min_available
    availability = _with_timestamps(
        old_status, Condition("Available", *(_AVAILABLE if has_min_availability else _UNAVAILABLE)), now
    )
    failures = [
        replica_set.status.conditions[0] for replica_set in reversed(replica_sets) if replica_set.status.conditions
    ]
    status.conditions = (availability, _build_progressing_condition(deployment, status, new_set, now), *failures[:1])
    return status


def get_progress_deadline(deployment: Deployment, status: DeploymentStatus) -> float | None:
    """Return the time at which the rollout in `status` times out, or None if it is not progressing."""
    progress = find_condition(status.conditions, "Progressing")
    if progress is None or progress.reason in (COMPLETE, TIMED_OUT, _PAUSED) or not progress.last_update_time:
        return None
    return parse_timestamp(progress.last_update_time) + deployment.spec.progress_deadline_seconds + 1


def _build_progressing_condition(
    deployment: Deployment, status: DeploymentStatus, new_set: ReplicaSet | None, now: float
) -> Condition:
    old_status = deployment.status
    old_condition = find_condition(old_status.conditions, "Progressing")
    subject = f'ReplicaSet "{new_set.metadata.name}"' if new_set else f'Deployment "{deployment.metadata.name}"'

    def build_condition(value: str, reason: str, message: str) -> Condition:
        return _with_timestamps(old_status, Condition("Progressing", value, reason, message), now)

    if deployment.spec.paused:
        return (
            old_condition
            if old_condition and old_condition.reason == TIMED_OUT
            else build_condition("Unknown", _PAUSED, "Deployment is paused")
        )
    is_fully_updated = new_set is not None and status.replicas == status.updated_replicas
    if is_fully_updated and status.replicas == status.available_replicas == deployment.spec.replicas:
        return build_condition("True", COMPLETE, f"{subject} has successfully progressed.")
    is_same_set = old_condition is not None and (subject in old_condition.message or not old_condition.message)
    if old_condition and old_condition.reason == COMPLETE and is_fully_updated and is_same_set:
        return old_condition  # losing a pod does not restart a complete rollout
    if (
        old_condition is None
        or not is_same_set
        or old_condition.reason in (COMPLETE, _PAUSED)
        or _has_progressed(old_status, status)
    ):
        return replace(
            build_condition("True", "ReplicaSetUpdated", f"{subject} is progressing."),
            last_update_time=format_timestamp(now),
        )
    deadline = get_progress_deadline(deployment, old_status)
    return (
        build_condition("False", TIMED_OUT, f"{subject} has timed out progressing.")
        if deadline and now >= deadline
        else old_condition
    )


def _has_progressed(old_status: DeploymentStatus, new_status: DeploymentStatus) -> bool:
    return (
        new_status.updated_replicas > old_status.updated_replicas
        or new_status.replicas - new_status.updated_replicas < old_status.replicas - old_status.updated_replicas
        or new_status.ready_replicas > old_status.ready_replicas
        or new_status.available_replicas > old_status.available_replicas
    )


def _with_timestamps(old_status: DeploymentStatus, new: Condition, now: float) -> Condition:
    """Return the condition `new` with timestamps: those in `old_status` are kept unless the condition changed."""
    old = find_condition(old_status.conditions, new.type)
    if old is None or old.status != new.status:
        return replace(new, last_transition_time=format_timestamp(now), last_update_time=format_timestamp(now))
    if old.reason == new.reason and old.message in ("", new.message):
        return old
    return replace(new, last_transition_time=old.last_transition_time, last_update_time=format_timestamp(now))
