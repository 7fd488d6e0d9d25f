"""Keeps a pod from starting while one of its exclusive volumes is attached to another node.

A volume is attached wherever a started pod uses it. A Terminating pod on a failed node still counts, because no kubelet
reports that its containers have stopped. After its deletion, the volume stays attached until a forced detach.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from berth.api.meta.objects import Condition, Object, with_condition
from berth.api.types.containers import Container, ContainerState, ContainerStatus, StateDetail
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodStatus
from berth.api.types.storage import PersistentVolumeClaim
from berth.api.well_known import OUT_OF_SERVICE_TAINT
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.volumes.exclusive_volumes import (
    ExclusiveVolume,
    find_exclusive_volume,
    list_volume_keys,
)
from berth.simulator.history import Event
from berth.simulator.kubelet import pod_status
from berth.simulator.kubelet.node_liveness import is_node_down
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

FORCED_DETACH_SECONDS = 360

_BLOCKED_PODS = StateTable[str, str]("pods_blocked_on_attach")  # pod key to uid
# Volume key to (node name, time of the forced detach).
_PENDING_DETACHES = StateTable[str, tuple[str, float]]("pending_detaches")
# The volume keys that the input shows in use on several nodes.
_SHARED_VOLUMES = StateTable[str, bool]("listed_shared_volumes")
_DELETED_NODES = StateTable[str, bool]("deleted_nodes_with_volumes")  # by name

_CREATING_REASONS = ("ContainerCreating", "PodInitializing")


class AttachConflict(NamedTuple):
    volume: ExclusiveVolume
    node: str  # where the volume is attached
    user: Pod | None  # a pod that uses it there; None if only the forced detach is outstanding

    def format_message(self) -> str:
        if self.user is None:
            return f"{self.volume.description} is attached to {self.node} until its forced detach"
        state = "Terminating pod" if self.user.terminating else "pod"
        return f"{self.volume.description} is attached to {self.node} for {state} {self.user.metadata.name}"


class AttachDetachController(Controller):
    """Keys are those of `list_volume_keys`. `retry_pods` receives the keys of pods whose volumes may be free."""

    def __init__(self, cluster: Cluster, retry_pods: Callable[[Iterable[str]], None]) -> None:
        super().__init__(cluster)
        self._retry_pods = retry_pods
        self._users: dict[str, dict[str, dict[str, Pod]]] = {}  # started pods, by volume key, node and pod key
        self._creating: dict[str, set[str]] = {}  # the keys of ContainerCreating pods, by volume key

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Pod: self._observe_pods, Node: self._observe_nodes, PersistentVolumeClaim: self._observe_claims}

    def attach_volumes(self, pods: list[Pod]) -> list[Pod]:
        """Return those of `pods` that can start now, and leave the others in ContainerCreating."""
        if not any(pod.spec.volumes and pod.spec.uses_storage for pod in pods):
            return pods
        self.cluster.dispatch_changes()
        startable, starting_users = [], dict[str, Pod]()
        for pod in pods:
            if conflict := self._find_conflict(pod, starting_users):
                self._block_pod(pod, conflict)
            else:
                self.cluster.state.delete(_BLOCKED_PODS, pod.key)
                starting_users.update(dict.fromkeys(list_volume_keys(pod), pod))
                startable.append(pod)
        return startable

    def find_conflict(self, pod: Pod) -> AttachConflict | None:
        """Return the attachment conflict that keeps `pod` in ContainerCreating, or None."""
        return self._find_conflict(pod, {}) if self._creating and _is_creating(pod) else None

    def find_conflict_caused_by(self, user: Pod) -> AttachConflict | None:
        """Return the conflict of a pod that waits for a volume which `user` keeps attached, or None."""
        for key in list_volume_keys(user):
            for pod_key in sorted(self._creating.get(key, ())):
                if (conflict := self.find_conflict(self.store.get_all(Pod)[pod_key])) and conflict.node == user.node:
                    return conflict
        return None

    def is_blocked(self, pod: Pod) -> bool:
        """Return whether `pod` has waited for a volume and not started since. This includes input pods."""
        return self.cluster.state[_BLOCKED_PODS].get(pod.key) == pod.metadata.uid or bool(self.find_conflict(pod))

    def list_conflicts(self) -> list[tuple[Pod, AttachConflict]]:
        """Return every pod that waits for a volume, with its conflict, sorted by pod key."""
        stored_pods = self.store.get_all(Pod)
        pods = (stored_pods[key] for key in sorted(set[str]().union(*self._creating.values())))
        return [(pod, conflict) for pod in pods if not pod.terminating and (conflict := self.find_conflict(pod))]

    def reconcile(self, key: str) -> None:
        pod_keys = sorted(self._creating.get(key, ()))
        if self._get_detaching_node(key) is None:
            self.cluster.state.delete(_PENDING_DETACHES, key)
            self.requeue_at(key, None)
            self._retry_pods(pod_keys)
        else:
            self.requeue_at(key, self.cluster.state[_PENDING_DETACHES][key][1], background=not pod_keys)

    def _find_conflict(self, pod: Pod, starting_users: Mapping[str, Pod]) -> AttachConflict | None:
        for key in list_volume_keys(pod):
            if key in self.cluster.state[_SHARED_VOLUMES] or pod.node in self._users.get(key, ()):
                continue
            node, user = next(self._list_attachments(key, starting_users), (pod.node, None))
            if node != pod.node and (volume := find_exclusive_volume(self.cluster, key)):
                return AttachConflict(volume, node, user and self._get_first_user(key, user))
        return None

    def _list_attachments(self, key: str, starting_users: Mapping[str, Pod]) -> Iterator[tuple[str, Pod | None]]:
        for node, users in self._users.get(key, {}).items():
            yield node, next(iter(users.values()))
        if user := starting_users.get(key):
            yield user.node, user
        if detaching_node := self._get_detaching_node(key):
            yield detaching_node, None

    def _get_first_user(self, key: str, user: Pod) -> Pod:
        """Return the user of `key` on the node of `user` with the lowest key: a rollback reorders the index."""
        users = self._users.get(key, {}).get(user.node)
        return users[min(users)] if users else user

    def _get_detaching_node(self, key: str) -> str | None:
        """Return the node where the volume `key` awaits its forced detach, or None."""
        name: str
        name, deadline = self.cluster.state[_PENDING_DETACHES].get(key, ("", 0))
        return name if name and self.cluster.now < deadline and self._is_detach_delayed(name) else None

    def _is_detach_delayed(self, name: str) -> bool:
        """Return whether the node `name` can neither confirm an unmount nor is tainted out-of-service."""
        if (node := self.store.get(Node, name)) is None:
            return name in self.cluster.state[_DELETED_NODES]
        return is_node_down(self.cluster, name) and all(taint.key != OUT_OF_SERVICE_TAINT for taint in node.spec.taints)

    def _block_pod(self, pod: Pod, conflict: AttachConflict) -> None:
        cluster = self.cluster
        if cluster.state[_BLOCKED_PODS].get(pod.key) == pod.metadata.uid:
            return
        cluster.state.set(_BLOCKED_PODS, pod.key, pod.metadata.uid)
        if conflict.volume.assumption:
            cluster.record_assumption(conflict.volume.assumption)
        if not _is_creating(pod):
            pod = self.store.put(replace(pod, status=_build_creating_status(pod, cluster.timestamp)))
        message = _format_event_message(pod, conflict)
        cluster.history.append(
            Event(cluster.now, pod, "FailedAttachVolume", message, "attachdetach-controller", is_warning=True)
        )

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        for old, new in changes:
            if old is not None and old.node and old.spec.volumes and old.spec.uses_storage:
                self._unindex_pod(old, new)
            if new is not None and new.node and new.spec.volumes and new.spec.uses_storage:
                self._index_pod(new, is_added=old is None)

    def _index_pod(self, pod: Pod, *, is_added: bool) -> None:
        if _is_creating(pod):
            for key in list_volume_keys(pod):
                self._creating.setdefault(key, set()).add(pod.key)
                self.dirty_keys[key] = None
        elif _has_mounted_volumes(pod):
            for key in list_volume_keys(pod):
                nodes = self._users.setdefault(key, {})
                nodes.setdefault(pod.node, {})[pod.key] = pod
                if key in self._creating:
                    self.dirty_keys[key] = None
                if is_added and len(nodes) > 1 and key not in self.cluster.state[_SHARED_VOLUMES]:
                    in_use = (any(not user.terminating for user in users.values()) for users in nodes.values())
                    if sum(in_use) > 1:
                        self.cluster.state.set(_SHARED_VOLUMES, key, True)

    def _unindex_pod(self, old: Pod, new: Pod | None) -> None:
        state = self.cluster.state
        has_ended = new is None or new.finished or new.metadata.uid != old.metadata.uid
        if has_ended and state[_BLOCKED_PODS].get(old.key) == old.metadata.uid:
            state.delete(_BLOCKED_PODS, old.key)
        for key in list_volume_keys(old):
            if (creating := self._creating.get(key)) is not None:
                creating.discard(old.key)
                if not creating:
                    del self._creating[key]
            users = self._users.get(key, {}).get(old.node, {})
            if users.pop(old.key, None) is None or users:
                continue
            del self._users[key][old.node]
            if not self._users[key]:
                del self._users[key]
            if has_ended:
                self.dirty_keys[key] = None
                if self._is_detach_delayed(old.node):
                    state.set(_PENDING_DETACHES, key, (old.node, self.cluster.now + FORCED_DETACH_SECONDS))

    def _observe_nodes(self, changes: list[Change[Node]]) -> None:
        for old, new in changes:
            if new is not None:
                self.cluster.state.delete(_DELETED_NODES, new.key)
            elif old is not None and self._has_attached_volumes(old):
                self.cluster.state.set(_DELETED_NODES, old.key, True)
        self.recheck_detaches()

    def _has_attached_volumes(self, node: Node) -> bool:
        """Return whether a volume is still attached to the deleted `node`."""
        if any(name == node.key for name, _ in self.cluster.state[_PENDING_DETACHES].values()):
            return True
        return bool(self._users) and any(pod.spec.uses_storage for pod in self.store.list_node_pods(node.key))

    def recheck_detaches(self) -> None:
        """Requeue every pending detach. Call this when a node has changed or recovered."""
        self.dirty_keys.update(dict.fromkeys(sorted(self.cluster.state[_PENDING_DETACHES])))

    def _observe_claims(self, changes: list[Change[PersistentVolumeClaim]]) -> None:
        for old, new in changes:
            if old is not None and new is None:  # a later claim of the same name has another volume
                self.cluster.state.delete(_PENDING_DETACHES, old.key)
                self.cluster.state.delete(_SHARED_VOLUMES, old.key)
            if old is not None and old.key in self._creating:
                self.dirty_keys[old.key] = None


def _is_creating(pod: Pod) -> bool:
    """Return whether a kubelet has accepted `pod` but not yet created its sandbox."""
    status = pod.status
    if status.phase != "Pending" or status.pod_ip or not status.container_statuses:
        return False
    states = (container.state for container in status.init_container_statuses + status.container_statuses)
    return all(state and state.waiting and state.waiting.reason in _CREATING_REASONS for state in states)


def _has_mounted_volumes(pod: Pod) -> bool:
    """Return whether `pod`, which is bound and not in ContainerCreating, has its volumes mounted."""
    return not pod.finished and not pod_status.is_new(pod)


def _build_creating_status(pod: Pod, now: str) -> PodStatus:
    spec, conditions = pod.spec, pod.status.conditions
    state = ContainerState(waiting=StateDetail("PodInitializing" if spec.init_containers else "ContainerCreating"))

    def build_statuses(containers: tuple[Container, ...]) -> tuple[ContainerStatus, ...]:
        return tuple(
            ContainerStatus(container.name, container.image, "", started=False, state=state) for container in containers
        )

    for condition_type, value, reason in (
        ("PodReadyToStartContainers", False, ""),
        ("Initialized", not spec.init_containers, "ContainersNotInitialized" if spec.init_containers else ""),
        ("Ready", False, "ContainersNotReady"),
        ("ContainersReady", False, "ContainersNotReady"),
    ):
        conditions = with_condition(conditions, Condition(condition_type, str(value), reason, last_transition_time=now))
    return replace(
        pod.status,
        phase="Pending",
        conditions=conditions,
        start_time=now,
        container_statuses=build_statuses(spec.containers),
        init_container_statuses=build_statuses(spec.init_containers),
    )


def _format_event_message(pod: Pod, conflict: AttachConflict) -> str:
    if conflict.user is None:
        detail = "exclusively attached to one node and can't be attached to another"
    elif conflict.user.metadata.namespace == pod.metadata.namespace:
        detail = f"used by pod(s) {conflict.user.metadata.name}"
    else:
        detail = "used by 1 pod(s) in different namespaces"
    return f'Multi-Attach error for volume "{conflict.volume.name}" Volume is already {detail}'
