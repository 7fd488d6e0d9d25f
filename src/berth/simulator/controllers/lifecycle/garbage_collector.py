"""The garbage collector: cascading deletion of dependents, and of the contents of a deleted namespace."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.meta.objects import Namespace, Object
from berth.api.types.pods import Pod
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.store import Change

_NAMESPACES_KEY = ""  # one key for all namespaces, because each reconcile scans the whole store


class GarbageCollector(Controller):
    """Keys are owner uids. Only observed deletions cascade: a missing owner is not assumed to be deleted."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._finalizing_owners: dict[str, tuple[str, str]] = {}  # uid to (table, key); each has a GC finalizer
        self._terminating_namespaces: set[str] = set()
        cluster.get_controller(PodInformer).change_handlers.append(self._observe_changes)

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Object: self._observe_non_pods}

    def _observe_non_pods(self, changes: list[Change[Any]]) -> None:
        if type(changes[0][0] or changes[0][1]) is not Pod:
            self._observe_changes(changes)

    def _observe_changes(self, changes: list[Change[Any]]) -> None:
        for old, new in changes:
            if old is not None and old.metadata.deletion_timestamp:
                self._finalizing_owners.pop(old.metadata.uid, None)
                if type(old) is Namespace:
                    self._terminating_namespaces.discard(old.key)
            if new is None:
                self._handle_removed(old)
            elif new.metadata.deletion_timestamp:
                self._handle_terminating(new)

    def _handle_removed(self, obj: Any) -> None:
        meta = obj.metadata
        if meta.uid and self.store.list_dependents(meta.uid):
            self.dirty_keys[meta.uid] = None
        for owner in meta.owner_references:
            if owner.uid in self._finalizing_owners:
                self.dirty_keys[owner.uid] = None
        if meta.namespace in self._terminating_namespaces:
            self.dirty_keys[_NAMESPACES_KEY] = None

    def _handle_terminating(self, obj: Object) -> None:
        meta = obj.metadata
        if operations.FOREGROUND_FINALIZER in meta.finalizers or operations.ORPHAN_FINALIZER in meta.finalizers:
            self._finalizing_owners[meta.uid] = (obj.table, obj.key)
            self.dirty_keys[meta.uid] = None
        if type(obj) is Namespace:
            self._terminating_namespaces.add(obj.key)
            self.dirty_keys[_NAMESPACES_KEY] = None

    def reconcile(self, key: str) -> None:
        if key == _NAMESPACES_KEY:
            self._delete_namespace_contents()
            return
        table, name = self._finalizing_owners.get(key, ("", ""))
        owner = self.store.tables[table].get(name) if table else None
        is_orphaning = owner is not None and operations.ORPHAN_FINALIZER in owner.metadata.finalizers
        for dependent in sorted(self.store.list_dependents(key), key=lambda obj: obj.key):
            meta = dependent.metadata
            other_owners = tuple(reference for reference in meta.owner_references if reference.uid != key)
            if is_orphaning or other_owners:
                self.store.put(replace(dependent, metadata=replace(meta, owner_references=other_owners)))
            elif not meta.deletion_timestamp:
                uses_foreground = owner is not None and self.store.list_dependents(meta.uid)
                operations.delete_object(
                    self.cluster, dependent, propagation="Foreground" if uses_foreground else "Background"
                )
        if owner is not None and not self._is_blocked(key):
            operations.remove_finalizer(
                self.cluster,
                self.store.tables[table].get(name, owner),
                operations.ORPHAN_FINALIZER if is_orphaning else operations.FOREGROUND_FINALIZER,
            )

    def _is_blocked(self, uid: str) -> bool:
        references = (
            reference
            for dependent in self.store.list_dependents(uid)
            for reference in dependent.metadata.owner_references
        )
        return any(reference.uid == uid and reference.block_owner_deletion for reference in references)

    def _delete_namespace_contents(self) -> None:
        for obj in [obj for obj in self.store if obj.metadata.namespace in self._terminating_namespaces]:
            if not obj.metadata.deletion_timestamp:
                operations.delete_object(self.cluster, obj)
        for name in sorted(self._terminating_namespaces - {obj.metadata.namespace for obj in self.store}):
            namespace = self.store.get(Namespace, name)
            if namespace is not None and not namespace.metadata.finalizers:
                self.store.remove(namespace)
