"""Detects owners whose replacement pods fail repeatedly, and backs off so that the simulation terminates."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct, field

from berth.api.backoff import compute_backoff
from berth.api.disruption_reasons import EVICTION_BY_EVICTION_API, PREEMPTION_BY_SCHEDULER
from berth.api.meta.objects import Object, OwnerReference, find_condition
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.nodes import NO_EXECUTE, Node
from berth.api.types.pods import DISRUPTION_TARGET, Pod
from berth.simulator.apiserver.denials import Denial
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.scheduling import SchedulerController
from berth.simulator.state_tables import StateTable

MAX_CONSECUTIVE_FAILURES = 4
_NON_RECURRING_REASONS = (PREEMPTION_BY_SCHEDULER, EVICTION_BY_EVICTION_API)  # these alone cannot cause a loop
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS, _BACKOFF_RESET_SECONDS = 10, 300, 600


# In both structs, `field(name=...)` pins the state-file key, so that renaming an attribute does not change it.
class CreateFailure(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    message: str = field(name="message")
    # False means that the API server rejected the request.
    is_replacement_failure: bool = field(default=False, name="is_replacement_failure")
    denial: Denial | None = field(default=None, name="denial")

    @classmethod
    def from_error(cls, error: StatusError) -> CreateFailure:
        return cls(error.message, denial=error.denial)


class ReplacementFailure(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    consecutive_failures: int = field(name="consecutive_failures")
    failure_time: float = field(name="failure_time")
    termination_reason: str = field(name="termination_reason")

    @property
    def retry_time(self) -> float:
        failure_count = self.consecutive_failures - MAX_CONSECUTIVE_FAILURES + 1  # earlier failures have no delay
        return self.failure_time + compute_backoff(failure_count, _INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS)


# By (owner uid, replica identity).
REPLACEMENT_FAILURES = StateTable[tuple[str, str], ReplacementFailure](
    "replacement_failures", get_owner_uid=lambda key, _: key[0]
)
# By pod uid: the consecutive failures of its predecessors.
PRIOR_FAILURE_COUNTS = StateTable[str, int]("prior_failure_counts")
_CREATE_FAILURES = {
    kind: StateTable[str, CreateFailure](f"create_failures.{kind}")
    for kind in (
        "Pod",
        "ReplicaSet",
        "ReplicationController",
        "Deployment",
        "StatefulSet",
        "DaemonSet",
        "Job",
        "CronJob",
    )
}


def get_replica_identity(pod: Pod, owner: OwnerReference) -> str:
    """Return the identity that a replacement of `pod` inherits: a DaemonSet's node, a StatefulSet's name, or ""."""
    return pod.node if owner.kind == "DaemonSet" else pod.metadata.name if owner.kind == "StatefulSet" else ""


class ReplacementBackoffController(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.controllers_by_kind: dict[str, Controller] = {}
        cluster.get_controller(PodInformer).change_handlers.append(self._observe_pods)

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Node: self._observe_nodes}

    def _observe_nodes(self, changes: list[tuple[Any, Any]]) -> None:
        """Reset prior failure counts on a new NoExecute taint: the evictions that it causes are not a loop."""
        prior_counts = self.cluster.state[PRIOR_FAILURE_COUNTS]
        for old, new in changes if prior_counts else ():
            if old and new and any(taint.effect == NO_EXECUTE for taint in {*new.spec.taints} - {*old.spec.taints}):
                for uid in list(prior_counts):
                    self.cluster.state.delete(PRIOR_FAILURE_COUNTS, uid)

    def _observe_pods(self, changes: list[tuple[Any, Any]]) -> None:
        for old, new in changes:
            if new is None or new.metadata.deletion_timestamp or new.status.phase == "Failed":
                if old is not None and old.is_active:
                    self._record_pod_termination(new or old)
                if new is None:
                    self.cluster.state.delete(PRIOR_FAILURE_COUNTS, old.metadata.uid)

    def _record_pod_termination(self, pod: Pod) -> None:
        state, now, meta = self.cluster.state, self.cluster.now, pod.metadata
        if (owner := meta.controller) is None or not (reason := self._get_termination_reason(pod)):
            return
        failure_count = state[PRIOR_FAILURE_COUNTS].get(meta.uid, 0) + 1
        if (
            self.cluster.settings.real_time
            and now - parse_timestamp(meta.creation_timestamp or "1970-01-01") > _BACKOFF_RESET_SECONDS
        ):
            failure_count = 1
        failure_key = (owner.uid, get_replica_identity(pod, owner))
        if (
            failure_key not in state[REPLACEMENT_FAILURES]
            or state[REPLACEMENT_FAILURES][failure_key].consecutive_failures <= failure_count
        ):
            state.set(REPLACEMENT_FAILURES, failure_key, ReplacementFailure(failure_count, now, reason))

    def _get_termination_reason(self, pod: Pod) -> str:
        """Return why `pod` terminated, or "" if the cause does not predict that its replacement will fail."""
        status, node = pod.status, self.store.get(Node, pod.node)
        if pod.node and node is None:
            has_started = status.phase == "Running" or status.start_time is not None
            return "" if has_started else f"had nodeName {pod.node}, which does not exist"
        if status.phase == "Failed":
            return (
                f"failed on {pod.node} ({': '.join(filter(None, (status.reason, status.message.strip()))) or 'Error'})"
            )
        target = find_condition(status.conditions, DISRUPTION_TARGET)
        if target is not None and target.reason == PREEMPTION_BY_SCHEDULER and self._has_preemptor_with_affinity(pod):
            return f"was preempted on {pod.node} by a pod with required affinity to it"
        if (
            target is None
            or target.reason in _NON_RECURRING_REASONS
            or (status.phase == "Running" and not (node and node.ready))
        ):
            return ""
        return f"was evicted from {pod.node} ({target.message or target.reason})"

    def _has_preemptor_with_affinity(self, pod: Pod) -> bool:
        """Return whether a pod nominated to the node of `pod` has required affinity to `pod`.

        Such a preemptor no longer fits once its victim is deleted, so the victim's replacement is scheduled again.
        """
        nominated_pods = self.cluster.get_controller(SchedulerController).scheduler.cache.nominator.list_pods_on(
            pod.node
        )
        terms = (
            term
            for nominated_pod in nominated_pods
            for term in nominated_pod.spec.affinity_terms
            if term.required and term.weight > 0
        )
        return any(term.selector.matches(pod.metadata.labels) for term in terms)

    def schedule_retry(self, kind: str, key: str, retry_time: float) -> None:
        timer_key = f"{kind}/{key}"
        self.requeue_at(
            timer_key, min(retry_time, self.cluster.timers.get_deadline(self, timer_key) or retry_time), background=True
        )

    def reconcile(self, key: str) -> None:
        kind, _, key = key.partition("/")
        self.controllers_by_kind[kind].dirty_keys[key] = None

    def reset_backoff(self) -> None:
        """Clear replacement failure counts and requeue owners with a CreateFailure."""
        state = self.cluster.state
        for failure_key in list(state[REPLACEMENT_FAILURES]):
            state.delete(REPLACEMENT_FAILURES, failure_key)
        for kind, controller in self.controllers_by_kind.items():
            controller.dirty_keys.update(dict.fromkeys(sorted(state[get_create_failure_table(kind)])))


def get_create_failure_table(kind: str) -> StateTable[str, CreateFailure]:
    """Return the table of CreateFailures, by owner key, for owners of `kind`."""
    return _CREATE_FAILURES[kind]
