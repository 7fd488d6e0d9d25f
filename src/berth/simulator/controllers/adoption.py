"""Adopts the orphans that an owner's selector matches, and releases the dependents that it no longer matches."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.codec import get_object_type
from berth.api.meta.label_index import LabelIndex, SelectorIndex
from berth.api.meta.objects import Object, make_key
from berth.api.meta.selectors import EVERYTHING, NOTHING, LabelSelector, Selector, build_selector, compile_selector
from berth.api.types.pods import Pod
from berth.api.types.workloads import (
    ControllerRevision,
    DaemonSet,
    Deployment,
    Job,
    ReplicaSet,
    ReplicationController,
    StatefulSet,
)
from berth.simulator.admission.topology_labels import TOPOLOGY_LABEL_KEYS
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.apps.stateful_sets import get_ordinal
from berth.simulator.controllers.pod_informer import PodInformer
from berth.simulator.controllers.templates import build_controller_reference

_CHILD_KINDS: dict[type[Object], tuple[type[Object], ...]] = {
    Deployment: (ReplicaSet,),
    ReplicaSet: (Pod,),
    ReplicationController: (Pod,),
    StatefulSet: (Pod, ControllerRevision),
    DaemonSet: (Pod, ControllerRevision),
    Job: (Pod,),
}
_ADOPTABLE_KINDS = (Pod, ReplicaSet, ControllerRevision)


class AdoptionController(Controller):
    """Keys are "KIND KEY" of a dependent. Indexes are built lazily, once an orphan has a possible owner."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._orphans: dict[type[Object], dict[str, Object]] = {model: {} for model in _ADOPTABLE_KINDS}
        self._orphans_by_label: dict[type[Object], LabelIndex[Any]] = {}
        self._selectors: dict[type[Object], SelectorIndex[str]] = {}  # by owner kind
        pods = cluster.get_controller(PodInformer)
        pods.add_handlers.append(self._observe_added_pods)
        pods.bind_handlers.append(self._observe_bindings)
        pods.change_handlers.append(self._observe_changes)

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return dict.fromkeys((*_CHILD_KINDS, ControllerRevision), self._observe_changes)

    def _observe_added_pods(self, pods: list[Pod]) -> None:
        possible_orphans = [
            pod for pod in pods if not (owners := pod.metadata.owner_references) or not owners[0].controller
        ]
        self._observe_children(Pod, [(None, pod) for pod in possible_orphans])

    def _observe_bindings(self, changes: list[tuple[Any, Any]]) -> None:
        """Handle added topology labels. They matter only to orphans and to owners that select by them."""
        relevant_changes, owners, is_relevant = [], None, False
        for change in changes:
            meta = change[1].metadata
            if meta.owner_references is not owners:
                owners, owner = meta.owner_references, meta.controller
                stored = self.store.tables[owner.kind].get(make_key(meta.namespace, owner.name)) if owner else None
                is_relevant = owner is None or (type(stored) in _CHILD_KINDS and _selects_by_topology(stored))
            if is_relevant:
                relevant_changes.append(change)
        if relevant_changes:
            self._observe_children(Pod, relevant_changes)

    def _observe_changes(self, changes: list[tuple[Any, Any]]) -> None:
        model = type(changes[0][0] or changes[0][1])
        if model in _ADOPTABLE_KINDS:
            self._observe_children(model, changes)
        if model in self._selectors or any(self._orphans[child] for child in _CHILD_KINDS.get(model, ())):
            self._observe_owners(model, changes)

    def _observe_children(self, model: Any, changes: list[tuple[Any, Any]]) -> None:
        orphans, index = self._orphans[model], self._orphans_by_label.get(model)
        has_possible_owner = any(
            self.store.get_all(owner) for owner, children in _CHILD_KINDS.items() if model in children
        )
        for old, new in changes:
            if old is not None:
                if new is not None and old.metadata is new.metadata:
                    continue
                if orphans.pop(old.key, None) is not None and index is not None:
                    index.remove(old)
            if new is None or new.metadata.deletion_timestamp:
                continue
            if new.metadata.controller is None:
                orphans[new.key] = new
                if index is not None:
                    index.add(new)
            elif old is None or old.metadata.labels == new.metadata.labels:
                continue
            if has_possible_owner:
                self.dirty_keys[f"{model.kind} {new.key}"] = None

    def _observe_owners(self, model: Any, changes: list[tuple[Any, Any]]) -> None:
        selectors = self._selectors.get(model)
        for old, new in changes:
            if old is not None and new is not None and old.spec.selector == new.spec.selector:
                continue
            if old is not None and selectors is not None:
                selectors.remove(old.metadata.namespace, _get_selector(old), old.key)
            if new is not None:
                if selectors is not None:
                    selectors.add(new.metadata.namespace, _get_selector(new), new.key, new.key)
                for child in _CHILD_KINDS[model]:
                    for orphan in self._get_orphan_index(child).find_matching(
                        new.metadata.namespace, _get_selector(new)
                    ):
                        self.dirty_keys[f"{child.kind} {orphan.key}"] = None

    def _get_orphan_index(self, model: type[Object]) -> LabelIndex[Any]:
        if model not in self._orphans_by_label:
            index = self._orphans_by_label[model] = LabelIndex()
            for orphan in self._orphans[model].values():
                index.add(orphan)
        return self._orphans_by_label[model]

    def _get_selector_index(self, model: type[Object]) -> SelectorIndex[str]:
        if model not in self._selectors:
            self.cluster.dispatch_changes()  # otherwise pending changes would be applied to the index twice
            selectors = self._selectors[model] = SelectorIndex()
            for key, owner in self.store.get_all(model).items():
                selectors.add(owner.metadata.namespace, _get_selector(owner), key, key)
        return self._selectors[model]

    def reconcile(self, key: str) -> None:
        kind, _, key = key.partition(" ")
        child = self.store.tables[kind].get(key)
        if child is None or child.metadata.deletion_timestamp:
            return
        meta = child.metadata
        if (reference := meta.controller) is None:
            if (owner := self._find_adopter(child)) is None:
                return
            owners = (*meta.owner_references, build_controller_reference(owner))
        else:
            model = get_object_type(reference.api_version, reference.kind)
            owner = self.store.get(model, make_key(meta.namespace, reference.name)) if model in _CHILD_KINDS else None
            if owner is None or owner.metadata.deletion_timestamp or _get_selector(owner).matches(meta.labels):
                return
            owners = tuple(other for other in meta.owner_references if other is not reference)
        self.store.put(replace(child, metadata=replace(meta, owner_references=owners)))

    def _find_adopter(self, child: Object) -> Object | None:
        meta = child.metadata
        for model in [model for model, children in _CHILD_KINDS.items() if type(child) in children]:
            for key in sorted(self._get_selector_index(model).find_matching(meta.namespace, meta.labels)):
                owner = self.store.get(model, key)
                if owner is not None and not owner.metadata.deletion_timestamp and _can_adopt(owner, child):
                    return owner
        return None


def _can_adopt(owner: Object, child: Object) -> bool:
    if isinstance(child, Pod) and isinstance(owner, StatefulSet):
        return get_ordinal(child, owner.metadata.name) is not None
    return not (isinstance(child, Pod) and child.finished)


def _get_selector(owner: Any) -> Selector:
    """Return the selector of `owner`. An empty one, which the API server rejects, matches nothing."""
    raw_selector = owner.spec.selector
    selector = build_selector(raw_selector) if isinstance(raw_selector, dict) else compile_selector(raw_selector)
    return NOTHING if selector == EVERYTHING else selector


def _selects_by_topology(owner: Any) -> bool:
    selector = owner.spec.selector  # a mapping in a ReplicationController
    if isinstance(selector, LabelSelector):
        selector = [*selector.match_labels, *(requirement.key for requirement in selector.match_expressions)]
    return bool(selector) and not TOPOLOGY_LABEL_KEYS.isdisjoint(selector)
