"""Passes store changes to the scheduler, and executes its writes on the store."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.disruption_reasons import PREEMPTED_EVENT_REASON
from berth.api.meta.objects import Condition, Object, find_condition, with_condition
from berth.api.releases import Feature
from berth.api.types.devices import ResourceClaim
from berth.api.types.pods import Pod
from berth.api.types.policy import ResourceQuota
from berth.scheduler.binding import SCHEDULER_ERROR, FailureStatus, commit_result
from berth.scheduler.framework.profile import Profile
from berth.scheduler.framework.queueing_hints import ClusterEvent, QueueingHint
from berth.scheduler.framework.results import ObjectWrite, Preemption, Reservation
from berth.scheduler.plugins.default_preemption import build_victim_condition
from berth.scheduler.scheduler import Scheduler
from berth.simulator.apiserver import operations
from berth.simulator.cluster import BATCH_SIZE, Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.history import ClaimsReserved, Event
from berth.simulator.store import Change


class SchedulerController(Controller):
    """Implements `binding.Writer`. Only a create can fail, and creates come first, so no reservation is undone."""

    def __init__(self, cluster: Cluster, profiles: Mapping[str, Profile] | None = None) -> None:
        super().__init__(cluster)
        self.scheduler = Scheduler(cluster.release, profiles)
        self.enabled = True

    def get_watches(self) -> Mapping[type[Object], Observer]:
        watches: dict[type[Object], Observer] = dict.fromkeys(self.scheduler.watched_kinds, self._observe_changes)
        return watches | {Pod: self._observe_pods, ResourceQuota: self._observe_quotas}

    def process_queue(self, limit: int | None) -> bool:
        scheduler, cluster = self.scheduler, self.cluster
        attempt_count = 0
        while self.enabled and attempt_count != limit and (pod := scheduler.queue.pop()) is not None:
            attempt_count += 1
            if scheduler.get_unsupported_reason(pod):  # results list it as not evaluated
                if pod.spec.resource_claims:  # another slice or class may make it evaluable
                    self._wait_for_devices(pod)
                continue
            result = scheduler.schedule_pod(pod)
            commit_result(scheduler, self, pod, result)
            if result.writes or result.preemption or not attempt_count % BATCH_SIZE:
                cluster.dispatch_changes()
            if not attempt_count % BATCH_SIZE and cluster.on_progress is not None:
                cluster.on_progress()
        return attempt_count > 0

    def save_checkpoint(self) -> Any:
        return self.scheduler.queue.copy(), self.scheduler.tie_breaker, self.enabled

    def restore_checkpoint(self, checkpoint: Any) -> None:
        self.scheduler.queue, self.scheduler.tie_breaker, self.enabled = checkpoint

    def bind_pod(self, pod: Pod, node_name: str, reservations: tuple[Reservation, ...]) -> None:
        writes = [write for reservation in reservations for write in reservation.writes] if reservations else ()
        if reservations:
            try:
                self.write_objects(pod, tuple(sorted(writes, key=lambda write: not write.is_new)))
            except operations.StatusError as error:  # a quota forbids the claim for extended resources
                message = f'running PreBind plugin "DynamicResources": create claim for extended resources: {error}'
                self.write_failure(pod, FailureStatus(SCHEDULER_ERROR, message, ""))
                self._wait_for_devices(pod)
                return
            pod = self.store.get_all(Pod)[pod.key]
            if keys := pod.list_resource_claim_keys():
                claims = tuple(filter(None, map(self.store.get_all(ResourceClaim).get, keys)))
                self.cluster.history.append(ClaimsReserved(self.cluster.now, pod.metadata.uid, claims))
        self.scheduler.set_pod(pod.key, operations.bind_pod(self.cluster, pod, node_name))
        for (
            write
        ) in writes:  # the next attempt must see them, but only the scheduler needs a claim before the batch ends
            if type(write.updated) is ResourceClaim and not write.is_new:
                self.scheduler.observe_change(None, write.updated)
            else:
                self.cluster.dispatch_changes()

    def write_objects(self, pod: Pod, writes: tuple[ObjectWrite, ...]) -> None:
        for write in writes:
            if write.is_new:
                operations.create_object(self.cluster, write.updated)
            else:
                self.store.put(write.updated)

    def evict_victims(self, pod: Pod, preemption: Preemption) -> None:
        cluster, condition = self.cluster, build_victim_condition(pod, self.cluster.timestamp)
        for victim in preemption.victims:
            if victim.terminating:  # the preemptor waits only for victims that have the condition
                if Feature.SKIP_TERMINATING_VICTIMS in cluster.release:
                    continue
                conditions = with_condition(victim.status.conditions, condition)
                self.store.put(replace(victim, status=replace(victim.status, conditions=conditions)))
                continue
            detail = f"to make room for {pod.key} (priority {pod.priority}, against {victim.priority})"
            operations.disrupt_pod(cluster, victim, condition.reason, condition.message, detail)
            message = f"Preempted by pod {pod.metadata.uid} on node {preemption.node}"
            cluster.history.append(Event(cluster.now, victim, PREEMPTED_EVENT_REASON, message, pod.spec.scheduler_name))

    def clear_nomination(self, pod: Pod) -> None:
        self.scheduler.set_pod(
            pod.key, self.store.put(replace(pod, status=replace(pod.status, nominated_node_name="")))
        )

    def write_failure(self, pod: Pod, status: FailureStatus) -> None:
        cluster, old = self.cluster, find_condition(pod.status.conditions, "PodScheduled")
        if old is not None and FailureStatus(old.reason, old.message, pod.status.nominated_node_name) == status:
            return
        transition_time = old.last_transition_time if old and old.status == "False" else cluster.timestamp
        new = Condition("PodScheduled", "False", status.reason, status.message, transition_time)
        conditions = with_condition(pod.status.conditions, new)
        pod = replace(pod, status=replace(pod.status, conditions=conditions, nominated_node_name=status.nominated_node))
        self.scheduler.set_pod(pod.key, self.store.put(pod))
        cluster.history.append(Event(cluster.now, pod, "FailedScheduling", new.message, pod.spec.scheduler_name, True))

    def _wait_for_devices(self, pod: Pod) -> None:
        self.scheduler.queue.add_unschedulable(pod.key, pod.key, (QueueingHint(ClusterEvent.DEVICES_CHANGED),))

    def _observe_quotas(self, changes: list[Change[Any]]) -> None:
        if any(old and (new is None or old.spec != new.spec) for old, new in changes):
            self.scheduler.queue.handle_event(ClusterEvent.DEVICES_CHANGED)

    def _observe_changes(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            self.scheduler.observe_change(old, new)

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        """Pass on the stored value of each changed pod: the scheduler has already applied its own writes."""
        pods, set_pod = self.store.get_all(Pod), self.scheduler.set_pod
        for old, new in changes:
            changed_object: Any = new or old
            set_pod(changed_object.key, pods.get(changed_object.key))
