"""An incrementally updated index of an owner's pods, for controllers whose pods are not interchangeable."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from berth.api.meta.objects import Object
from berth.api.types.pods import Pod
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Observer
from berth.simulator.controllers.pod_control import WorkloadController, is_controlled_by
from berth.simulator.store import Change, Store


def set_membership(sorted_items: list[Any], item: Any, is_member: bool) -> None:
    """Insert `item` into `sorted_items` if `is_member`, or else remove it. Idempotent."""
    index = bisect_left(sorted_items, item)
    is_present = index < len(sorted_items) and sorted_items[index] == item
    if is_member and not is_present:
        sorted_items.insert(index, item)
    elif is_present and not is_member:
        del sorted_items[index]


class OwnedPodIndex:
    """The pods that one owner controls. It is derived from the store alone, so it stays valid after a rollback."""

    def __init__(self, owner: Object, store: Store) -> None:
        self.key, self.uid = owner.key, owner.metadata.uid
        self.pods: dict[str, Pod] = {}
        self.stale_keys = dict.fromkeys(sorted(pod.key for pod in store.list_owned(Pod, self.uid)))
        self._stored_pods = store.get_all(Pod)

    def refresh(self) -> None:
        for key in self.stale_keys:
            old, new = self.pods.pop(key, None), self._stored_pods.get(key)
            if new is not None and is_controlled_by(new, self.uid):
                self.pods[key] = new
            else:
                new = None
            if old is not new:
                self.on_pod_change(old, new)
        self.stale_keys.clear()

    def on_pod_change(self, old: Pod | None, new: Pod | None) -> None:
        """Update derived state. `old` and `new` have the same name, but may have different uids."""


class IndexedWorkloadController[Owner: Object, Index: OwnedPodIndex](WorkloadController[Owner]):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.pod_indexes: dict[str, Index] = {}  # by owner uid
        self._dropped_keys: dict[str, None] = {}  # owners whose index was dropped in a rollback scope

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {**super().get_watches(), Pod: self._observe_pods}

    def observe_owners(self, changes: list[Change[Any]]) -> None:
        super().observe_owners(changes)
        for old, new in changes:
            if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
                self.drop_pod_index(old)

    def drop_pod_index(self, owner: Object) -> None:
        if self.pod_indexes.pop(owner.metadata.uid, None) and self.cluster.in_rollback_scope:
            self._dropped_keys[owner.key] = None

    def restore_checkpoint(self, checkpoint: Any) -> None:
        """Also requeue restored owners: without a pod index, changes to their pods would be missed."""
        super().restore_checkpoint(checkpoint)
        self.dirty_keys |= self._dropped_keys
        if not self.cluster.in_rollback_scope:
            self._dropped_keys.clear()

    def _observe_pods(self, changes: list[Change[Any]]) -> None:
        for change in changes if self.pod_indexes else ():
            for pod in change:
                if pod and (owner := pod.metadata.controller) and (pod_index := self.pod_indexes.get(owner.uid)):
                    pod_index.stale_keys[pod.key] = self.dirty_keys[pod_index.key] = None
