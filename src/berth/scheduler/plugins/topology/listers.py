"""The namespaces that affinity terms select, and the Services and controllers that default spreading follows."""

from berth.api.meta.objects import Labels, Namespace
from berth.api.meta.selectors import EVERYTHING, Selector, build_selector, compile_selector
from berth.api.types.network import Service
from berth.api.types.pods import Pod
from berth.api.types.workloads import ReplicaSet, ReplicationController, StatefulSet
from berth.api.well_known import NAMESPACE_NAME_LABEL
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.framework.lister import Lister, RequeueEvent, SelectingObjects
from berth.scheduler.framework.queueing_hints import ClusterEvent

type _Controller = ReplicaSet | StatefulSet | ReplicationController


class NamespaceLister(Lister):
    """A namespace that the input does not list still has its name as a label."""

    kinds = (Namespace,)

    def __init__(self, cache: SchedulerCache) -> None:
        super().__init__(cache)
        self._labels: dict[str, Labels] = {}
        self._selected: BoundedCache[Selector, frozenset[str]] = BoundedCache()

    def update_object(self, changed: Namespace, *, is_deleted: bool) -> RequeueEvent:
        self._selected.clear()
        self._labels.pop(changed.key, None)
        if not is_deleted:
            self._labels[changed.key] = {**changed.metadata.labels, NAMESPACE_NAME_LABEL: changed.key}
        self.cache.invalidate_cycle_states()
        self.cache.mark_all_nodes_changed()
        return RequeueEvent(ClusterEvent.NAMESPACE_CHANGED)

    def get_labels(self, name: str) -> Labels:
        return self._labels.get(name) or {NAMESPACE_NAME_LABEL: name}

    def select_namespaces(self, selector: Selector) -> frozenset[str]:
        if (selected_names := self._selected.get(selector)) is None:
            names = list(self._labels)
            for requirement in selector.requirements:
                names += requirement.values if requirement.key == NAMESPACE_NAME_LABEL else ()
            selected_names = frozenset(name for name in names if selector.matches(self.get_labels(name)))
            self._selected.put(selector, selected_names)
        return selected_names


class DefaultSelectorLister(Lister):
    kinds = (Service, ReplicaSet, StatefulSet, ReplicationController)

    def __init__(self, cache: SchedulerCache) -> None:
        super().__init__(cache)
        self._services: SelectingObjects[Selector] = SelectingObjects()
        self._controllers: dict[tuple[str, str], _Controller] = {}  # by kind and key

    def update_object(self, changed: Service | _Controller, *, is_deleted: bool) -> None:
        if isinstance(changed, Service):
            selector = EVERYTHING if is_deleted else build_selector(changed.spec.selector)
            self._services.set_selector(changed, selector, selector)
        else:
            old = self._controllers.pop((changed.kind, changed.key), None)
            if not is_deleted:
                self._controllers[changed.kind, changed.key] = changed
                if old is not None and old.spec.selector is changed.spec.selector:
                    return
        self.cache.invalidate_cycle_states()

    def get_default_selector(self, pod: Pod) -> Selector:
        """Return the selector of the pods that share the controller of `pod` and all of its Services."""
        metadata, selector = pod.metadata, EVERYTHING
        if reference := metadata.controller:
            controller = self._controllers.get((reference.kind, f"{metadata.namespace}/{reference.name}"))
            if controller is not None and reference.api_version == controller.group_version:
                if isinstance(controller, ReplicationController):
                    selector = build_selector(controller.spec.selector)
                elif controller.spec.selector is not None:
                    selector = compile_selector(controller.spec.selector)
        if self._services.index:
            for service_selector in self._services.index.find_matching(metadata.namespace, metadata.labels):
                selector &= service_selector
        return selector
