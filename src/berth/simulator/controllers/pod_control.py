"""The base class of the workload controllers: pod creation and deletion, create failures and retries."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from berth.api.errors import InputError
from berth.api.meta.objects import Object, find_condition
from berth.api.meta.timestamps import parse_timestamp
from berth.api.types.pods import Pod
from berth.api.types.policy import ResourceQuota
from berth.simulator.admission.policy_index import POLICY_KINDS
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.replacement_backoff import (
    MAX_CONSECUTIVE_FAILURES,
    PRIOR_FAILURE_COUNTS,
    REPLACEMENT_FAILURES,
    CreateFailure,
    ReplacementBackoffController,
    get_create_failure_table,
)
from berth.simulator.history import Event
from berth.simulator.state_tables import StateTable

# By owner uid: a create failure in the input that berth cannot reproduce.
INPUT_CREATE_FAILURES = StateTable[str, str]("listed_create_failures")


def resolve_int_or_percent(int_or_percent: int | str | None, total: int, default: int | str, *, round_up: bool) -> int:
    """Return `int_or_percent`, or `default` if it is None, as a count. A percentage is relative to `total`."""
    int_or_percent = default if int_or_percent is None else int_or_percent
    if isinstance(int_or_percent, int):
        return max(int_or_percent, 0)
    digits = int_or_percent.removesuffix("%")
    number = int(digits) if digits.isdecimal() and len(digits) < 11 else 0
    return number if digits == int_or_percent else (number * total + 99 * round_up) // 100


def get_ready_time(pod: Pod) -> float | None:
    """Return the time at which `pod` became Ready: None if it is not Ready, 0 if the time is unset."""
    ready_condition = find_condition(pod.status.conditions, "Ready")
    if ready_condition is None or ready_condition.status != "True":
        return None
    return parse_timestamp(ready_condition.last_transition_time) if ready_condition.last_transition_time else 0.0


def is_controlled_by(obj: Object, uid: str) -> bool:
    owner = obj.metadata.controller
    return owner is not None and owner.uid == uid


class WorkloadController[Owner: Object](Controller):
    model: ClassVar[type[Any]]

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.owners_by_key: Mapping[str, Owner] = self.store.get_all(self.model)
        self.event_source = f"{self.model.kind.lower()}-controller"
        self._failure_table = get_create_failure_table(self.model.kind)
        self.create_failures: Mapping[str, CreateFailure] = cluster.state[self._failure_table]
        cluster.get_controller(ReplacementBackoffController).controllers_by_kind[self.model.kind] = self

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {
            **dict.fromkeys((*POLICY_KINDS, ResourceQuota), self.retry_failed_creates),
            self.model: self.observe_owners,
        }

    def retry_failed_creates(self, changes: list[tuple[Any, Any]]) -> None:
        """Requeue the owners with a create failure in the namespaces of `changes`, which may have resolved it."""
        if self.create_failures:
            namespaces = {(new or old).metadata.namespace for old, new in changes}
            for key in sorted(self.create_failures):
                if "" in namespaces or key.partition("/")[0] in namespaces:
                    self.dirty_keys[key] = None

    def observe_owners(self, changes: list[tuple[Any, Any]]) -> None:
        """Requeue changed owners, ignoring status-only changes, which this controller writes."""
        for old, new in changes:
            if old is None or new is None or old.spec is not new.spec or old.metadata is not new.metadata:
                self.dirty_keys[(new or old).key] = None

    def reconcile(self, key: str) -> None:
        if key in self.create_failures:
            self.cluster.state.delete(self._failure_table, key)
        if (owner := self.owners_by_key.get(key)) is None:
            self.requeue_at(key, None)
            return
        try:
            self.sync_owner(owner)
        except InputError as error:  # a template from the input is first decoded here
            raise InputError(f"{self.model.kind} {key}: {error}") from None

    def sync_owner(self, owner: Owner) -> None:
        """Make one step from the current pods of `owner` toward its spec."""

    def list_pods(self, owner: Object) -> list[Pod]:
        uid = owner.metadata.uid
        return [pod for pod in self.store.list_owned(Pod, uid) if is_controlled_by(pod, uid)]

    def create_pods(self, owner: Object, pods: Iterable[Pod], replica_identity: str = "", uid: str = "") -> bool:
        """Create `pods` for `owner`. On failure, record a CreateFailure and return False.

        `replica_identity` is a result of `get_replica_identity`. `uid` replaces the uid of `owner` if the real owner
        is missing.
        """
        cluster, state = self.cluster, self.cluster.state
        failure_key = (uid or owner.metadata.uid, replica_identity)
        if input_failure := state[INPUT_CREATE_FAILURES].get(failure_key[0]):
            return self.record_create_failure(owner, CreateFailure(input_failure))
        failure = state[REPLACEMENT_FAILURES].get(failure_key)
        if failure and failure.consecutive_failures >= MAX_CONSECUTIVE_FAILURES:
            is_real_time = cluster.settings.real_time
            if not is_real_time or cluster.now < failure.retry_time:
                if is_real_time:
                    cluster.get_controller(ReplacementBackoffController).schedule_retry(
                        self.model.kind, owner.key, failure.retry_time
                    )
                return self.record_create_failure(
                    owner, CreateFailure(failure.termination_reason, is_replacement_failure=True)
                )
        for pod in pods:
            try:
                pod = operations.create_object(cluster, pod)
            except operations.StatusError as error:
                self.record_event(owner, "FailedCreate", f"Error creating: {error.message}", warning=True)
                return self.record_create_failure(owner, CreateFailure.from_error(error))
            self.handle_created_pod(pod)
            self.record_event(owner, "SuccessfulCreate", self.format_event_message("Created", pod, owner))
            if failure:
                state.set(PRIOR_FAILURE_COUNTS, pod.metadata.uid, failure.consecutive_failures)
        state.delete(REPLACEMENT_FAILURES, failure_key)
        return True

    def handle_created_pod(self, pod: Pod) -> None:
        """Handle the newly created `pod`, as stored."""

    def delete_pod(self, owner: Object, pod: Pod) -> None:
        operations.delete_object(self.cluster, pod)
        self.record_event(owner, "SuccessfulDelete", self.format_event_message("Deleted", pod, owner))

    def format_event_message(self, verb: str, pod: Pod, owner: Object) -> str:
        return f"{verb} pod: {pod.metadata.name}"

    def record_create_failure(self, owner: Object, failure: CreateFailure) -> bool:
        """Store `failure` for `owner`, and return False so that the caller can return the result."""
        self.cluster.state.set(self._failure_table, owner.key, failure)
        return False

    def record_event(self, subject: Object, reason: str, message: str, *, warning: bool = False) -> None:
        self.cluster.history.append(Event(self.cluster.now, subject, reason, message, self.event_source, warning))
