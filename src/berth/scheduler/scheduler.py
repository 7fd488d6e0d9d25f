"""The scheduler's interface: it observes object changes and returns results, which `binding` commits."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from berth.api.meta.objects import Object
from berth.api.releases import KubernetesRelease
from berth.api.types.nodes import Node
from berth.api.types.pods import DEFAULT_SCHEDULER, Pod
from berth.scheduler import cycle
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.framework.plugin import Handle
from berth.scheduler.framework.profile import Profile
from berth.scheduler.framework.queueing_hints import ClusterEvent
from berth.scheduler.framework.results import ScheduleExplanation, ScheduleResult
from berth.scheduler.framework.runtime import Framework
from berth.scheduler.plugins.registry import PLUGINS, build_default_profile, list_lister_types
from berth.scheduler.queue import SchedulingQueue

if TYPE_CHECKING:
    from random import Random


class Scheduler:
    def __init__(self, release: KubernetesRelease, profiles: Mapping[str, Profile] | None = None) -> None:
        self.profiles = profiles or {DEFAULT_SCHEDULER: build_default_profile()}
        self.cache = SchedulerCache(release)
        self.listers = {lister_type: lister_type(self.cache) for lister_type in list_lister_types()}
        self.queue = SchedulingQueue(self._is_gated)
        self.tie_breaker: Random | None = None  # without one, the first node by name wins a tie
        # For a pod with resource claims: why the caller's input is insufficient to evaluate it, or None.
        self.get_missing_input_reason: Callable[[Pod], str | None] = lambda pod: None
        self._listers_by_kind = {kind: lister for lister in self.listers.values() for kind in lister.kinds}
        self._frameworks = {name: self._create_framework(profile) for name, profile in self.profiles.items()}
        self._default_framework: Framework | None = None
        self._last_failure: tuple[Hashable, Pod, ScheduleResult] | None = None  # the pod keeps its signature valid

    @property
    def watched_kinds(self) -> tuple[type[Object], ...]:
        """The kinds to pass to `observe_change`, in an order that suits an initial list."""
        return (Node, *self._listers_by_kind, Pod)

    def is_responsible_for(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name in self.profiles

    def get_unsupported_reason(self, pod: Pod) -> str | None:
        """Return why berth cannot evaluate `pod`, or None if it can."""
        if (framework := self._frameworks.get(pod.spec.scheduler_name)) is None:
            return f"it names the scheduler {pod.spec.scheduler_name}, whose rules berth does not know"
        if pod.spec.scheduling_group is not None:
            return "it has a schedulingGroup, and berth does not model gang scheduling"
        if pod.spec.resource_claims and (reason := self.get_missing_input_reason(pod)):
            return reason
        return framework.get_unsupported_reason(pod)

    def get_framework(self, pod: Pod) -> Framework:
        """Return the framework of the profile of `pod`, or of the default profile if it names another scheduler."""
        if self.cache.stale_rows:
            self.cache.update_node_table()
        framework = self._frameworks.get(pod.spec.scheduler_name) or self._default_framework
        if framework is None:
            framework = self._default_framework = self._create_framework(build_default_profile())
        return framework

    def observe_change(self, old: Object | None, new: Object | None) -> None:
        """`old` only names the object when `new` is None, so observing a change twice is harmless."""
        changed: Any = new or old
        if type(changed) is Pod:
            self.set_pod(changed.key, changed if new else None)
        elif type(changed) is Node:
            self._set_node(changed.key, changed if new else None)
        else:
            self._last_failure = None
            if requeue := self._listers_by_kind[type(changed)].update_object(changed, is_deleted=new is None):
                self.queue.handle_event(requeue.event, requeue.node_name, subjects=requeue.subjects)

    def set_pod(self, key: str, pod: Pod | None) -> None:
        """Store the current value of the pod `key`, or delete it if `pod` is None."""
        cache, queue = self.cache, self.queue
        assigned = cache.assigned_pods.get(key)
        if assigned is pod is not None:
            return
        if pod is not None and pod.status.phase in ("Succeeded", "Failed"):
            pod = None
        if assigned is not None:
            if pod is not None and _has_same_counts(assigned, pod, cache.release):
                cache.replace_pod(pod)
                return
            cache.remove_pod(key)
            self._last_failure = None
            if pod is not None and _has_same_usage(assigned, pod, cache.release):  # only its deletionTimestamp differs
                cache.add_pod(pod)
                queue.handle_event(ClusterEvent.POD_TERMINATING, pod.node, pod)
                return
            queue.handle_event(ClusterEvent.POD_REMOVED, assigned.node, assigned, assigned.spec.affinity_terms)
        if key in cache.nominator.pods or (pod is not None and pod.status.nominated_node_name):
            self._update_nomination(key, pod)
        if pod is not None and pod.node:
            cache.add_pod(pod)
            self._last_failure = None
            queue.remove(key)
            if queue.has_unschedulable:
                queue.handle_event(ClusterEvent.POD_ADDED, pod.node, pod)
        elif pod is None or pod.metadata.deletion_timestamp or pod.spec.scheduler_name not in self.profiles:
            queue.remove(key)
        elif (
            (queued := queue.pods.get(key)) is None
            or not _has_same_constraints(queued, pod)
            or queued.status.resource_claim_statuses != pod.status.resource_claim_statuses
        ):
            pod.spec.precompute_properties()
            queue.push(pod)
        else:
            queue.pods[key] = pod

    def schedule_pod(self, pod: Pod) -> ScheduleResult:
        """Return the node for an unbound `pod`, or why there is none and which pods to preempt. Changes nothing."""
        framework = self.get_framework(pod)
        if self._last_failure is not None and self._last_failure[0] == framework.get_signature(pod):
            return self._last_failure[2]
        result = cycle.schedule_pod(framework, pod, self.tie_breaker)
        if result.node is None and result.preemption is None and not result.is_error:
            self._last_failure = (framework.get_signature(pod), pod, result)
        return result

    def explain_pod(self, pod: Pod, *, include_reasons: bool = True) -> ScheduleExplanation:
        """Return feasible nodes, scores and failure reasons, treating `pod` as unbound."""
        with self.exclude_pods(pod):
            if pod.node:
                pod = replace(pod, node="", status=replace(pod.status, nominated_node_name=""))
            return cycle.explain_pod(self.get_framework(pod), pod, include_reasons=include_reasons)

    def add_unschedulable(self, key: str, result: ScheduleResult) -> None:
        """Return the pod `key` to the queue after the failed attempt `result`."""
        if (pod := self.queue.pods.get(key)) is not None:
            self.queue.add_unschedulable(key, self.get_framework(pod).get_signature(pod), result.hints)

    def reset_queue(self, pods: Iterable[Pod], shuffler: Random | None = None) -> None:
        """Replace the queue with one that holds only `pods`, all active."""
        self.queue = SchedulingQueue(self._is_gated, shuffler)
        for pod in pods:
            self.queue.push(pod)

    @contextmanager
    def exclude_pods(self, *pods: Pod) -> Iterator[None]:
        """Remove the assigned ones of `pods` from the cache for the duration of the block."""
        removed = [self.cache.remove_pod(pod.key) for pod in pods if pod.key in self.cache.assigned_pods]
        self._last_failure = None
        try:
            yield
        finally:
            for pod in removed:
                self.cache.add_pod(pod)
            self._last_failure = None

    def _create_framework(self, profile: Profile) -> Framework:
        return Framework(Handle(self.cache, self.listers, profile), PLUGINS.values())

    def _is_gated(self, pod: Pod) -> bool:
        return (self._frameworks.get(pod.spec.scheduler_name) or self.get_framework(pod)).is_gated(pod)

    def _set_node(self, name: str, new: Node | None) -> None:
        old = info.node if (info := self.cache.infos.get(name)) else None
        if self.cache.set_node(name, new):
            self._last_failure = None
            if _only_gains_taints(old, new):
                self.queue.handle_event(ClusterEvent.NODE_TAINTED, name)
            else:
                self.queue.requeue_all()

    def _update_nomination(self, key: str, pod: Pod | None) -> None:
        nominator = self.cache.nominator
        previous = nominator.remove_pod(key) if key in nominator.pods else None
        old_node = previous.status.nominated_node_name if previous else ""
        new_node = pod.status.nominated_node_name if pod and not pod.node and self.is_responsible_for(pod) else ""
        if pod and new_node:
            nominator.add_pod(pod)
        for node_name in filter(None, (old_node, new_node)):
            self.cache.mark_node_changed(node_name)
        self._last_failure = None
        if previous and not (pod and old_node == (new_node or pod.node) and _has_same_constraints(previous, pod)):
            self.queue.handle_event(ClusterEvent.POD_REMOVED, old_node, previous, previous.spec.affinity_terms)


def _only_gains_taints(old: Node | None, new: Node | None) -> bool:
    if old is None or new is None or (old.metadata.labels, old.allocatable) != (new.metadata.labels, new.allocatable):
        return False
    if old.status.declared_features != new.status.declared_features:
        return False
    return old.spec.unschedulable <= new.spec.unschedulable and set(old.spec.taints) <= set(new.spec.taints)


def _has_same_counts(old: Pod, new: Pod, release: KubernetesRelease) -> bool:
    if old.spec is new.spec and old.metadata is new.metadata:  # as when only the status was written
        return old.node == new.node and old.get_requests(release) == new.get_requests(release)
    return _has_same_usage(old, new, release) and old.metadata.deletion_timestamp == new.metadata.deletion_timestamp


def _has_same_usage(old: Pod, new: Pod, release: KubernetesRelease) -> bool:
    return (
        old.node == new.node
        and _has_same_constraints(old, new)
        and old.get_requests(release) == new.get_requests(release)
    )


def _has_same_constraints(old: Pod, new: Pod) -> bool:
    old_metadata, new_metadata = old.metadata, new.metadata
    return (old.spec is new.spec or old.spec == new.spec) and (
        old_metadata is new_metadata
        or (old_metadata.labels == new_metadata.labels and old_metadata.uid == new_metadata.uid)
    )
