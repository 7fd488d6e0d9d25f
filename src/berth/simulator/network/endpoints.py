"""Publishes each Service's pods as EndpointSlices and Endpoints, and mirrors hand-written Endpoints into slices."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.meta.label_index import SelectorIndex
from berth.api.meta.objects import Labels, Namespace, Object, ObjectMeta, OwnerReference, make_key
from berth.api.meta.selectors import build_selector
from berth.api.types.network import Endpoints, EndpointSlice, EndpointSubset, Service
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.well_known import (
    ENDPOINTS_MANAGED_BY_LABEL,
    HEADLESS_LABEL,
    OVER_CAPACITY_ANNOTATION,
    SERVICE_NAME_LABEL,
    SKIP_MIRROR_LABEL,
    SLICE_MANAGED_BY_LABEL,
)
from berth.simulator.apiserver.names import generate_name, generate_uid
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.network.backends import (
    Ports,
    build_endpoint,
    get_ip_families,
    is_headless,
    resolve_endpoint_ports,
    selects_pods,
)
from berth.simulator.network.endpoint_slices import (
    SliceDraft,
    SliceReconciler,
    convert_to_subset,
    get_slice_signature,
    merge_subsets,
    mirror_endpoints,
)
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

SLICE_CONTROLLER, MIRRORING_CONTROLLER = "endpointslice-controller.k8s.io", "endpointslicemirroring-controller.k8s.io"
_ENDPOINTS_MANAGER_LABEL = {ENDPOINTS_MANAGED_BY_LABEL: "endpoint-controller"}
_OVER_CAPACITY_ANNOTATION = {OVER_CAPACITY_ANNOTATION: "truncated"}
# (Service key, address family, pod name) to slice key.
_SLICE_BY_ENDPOINT = StateTable[tuple[str, str, str], str]("slice_by_endpoint")


class EndpointsController(Controller):
    """A pod change rewrites one slice. A Service change causes a full sync of its pods."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.enabled = True  # while false, keys stay queued
        self.services: SelectorIndex[Service] = SelectorIndex()  # the Services with a pod selector
        self._slices: dict[str, dict[str, EndpointSlice]] = {}  # by Service key, from any manager
        self._changed_pod_names: dict[str, dict[str, None]] = {}  # by Service key; absent if it needs a full sync
        self._subset_cache: dict[str, tuple[EndpointSlice, bool, EndpointSubset]] = {}  # by slice key
        self._is_dispatching_own_writes = False

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {
            Service: self._observe_services,
            Pod: self._observe_pods,
            EndpointSlice: self._observe_slices,
            Endpoints: self._observe_endpoints,
        }

    def save_checkpoint(self) -> Any:
        return self.dirty_keys.copy(), {key: names.copy() for key, names in self._changed_pod_names.items()}

    def restore_checkpoint(self, checkpoint: Any) -> None:
        self.dirty_keys, self._changed_pod_names = checkpoint

    def list_slices(self, service: Service) -> list[EndpointSlice]:
        self.cluster.dispatch_changes()
        return [endpoint_slice for _, endpoint_slice in sorted(self._slices.get(service.key, {}).items())]

    def _enqueue_full_sync(self, key: str) -> None:
        self.dirty_keys[key] = None
        self._changed_pod_names.pop(key, None)

    def _observe_services(self, changes: list[Change[Service]]) -> None:
        for old, new in changes:
            if old is not None and selects_pods(old):
                self.services.remove(old.metadata.namespace, build_selector(old.spec.selector), old.key)
            if new is not None and selects_pods(new):
                self.services.add(new.metadata.namespace, build_selector(new.spec.selector), new.key, new)
            self._enqueue_full_sync((new or old or Service()).key)

    def _observe_pods(self, changes: list[Change[Pod]]) -> None:
        if not self.services:
            return
        for old, new in changes:
            if new is not None and new.status.pod_ip:
                self._enqueue_pod(new)
                if old is None or old.metadata.labels is new.metadata.labels:
                    continue
            if old is not None and old.status.pod_ip:
                self._enqueue_pod(old)

    def _enqueue_pod(self, pod: Pod) -> None:
        meta = pod.metadata
        for service in self.services.find_matching(meta.namespace, meta.labels):
            if service.key not in self.dirty_keys:
                self.dirty_keys[service.key], self._changed_pod_names[service.key] = None, {meta.name: None}
            elif service.key in self._changed_pod_names:
                self._changed_pod_names[service.key][meta.name] = None

    def _observe_slices(self, changes: list[Change[EndpointSlice]]) -> None:
        for old, new in changes:
            for endpoint_slice, is_present in ((old, False), (new, True)):
                if endpoint_slice is not None and (name := endpoint_slice.metadata.labels.get(SERVICE_NAME_LABEL)):
                    service_key = make_key(endpoint_slice.metadata.namespace, name)
                    if is_present:
                        self._slices.setdefault(service_key, {})[endpoint_slice.key] = endpoint_slice
                    else:
                        self._unindex_slice(service_key, endpoint_slice, is_deleted=new is None)
                    if not self._is_dispatching_own_writes and service_key in self.store.get_all(Service):
                        self._enqueue_full_sync(service_key)
            if new is None and old is not None:
                self._subset_cache.pop(old.key, None)

    def _unindex_slice(self, service_key: str, old: EndpointSlice, *, is_deleted: bool) -> None:
        del self._slices[service_key][old.key]
        if not self._slices[service_key]:
            del self._slices[service_key]
        state = self.cluster.state
        for endpoint in (old.endpoints or ()) if is_deleted else ():
            endpoint_key = (service_key, old.address_type, endpoint.target_ref.name if endpoint.target_ref else "")
            if state[_SLICE_BY_ENDPOINT].get(endpoint_key) == old.key:
                state.delete(_SLICE_BY_ENDPOINT, endpoint_key)

    def _observe_endpoints(self, changes: list[Change[Endpoints]]) -> None:
        for old, new in () if self._is_dispatching_own_writes else changes:
            if (key := (new or old or Endpoints()).key) in self.store.get_all(Service):
                self._enqueue_full_sync(key)

    def process_queue(self, limit: int | None) -> bool:
        if not self.enabled or not self.dirty_keys:
            return False
        super().process_queue(limit)
        self._is_dispatching_own_writes = True  # the controller's own writes must not enqueue keys
        self.cluster.dispatch_changes()
        self._is_dispatching_own_writes = False
        return True

    def reconcile(self, key: str) -> None:
        service, pod_names = self.store.get(Service, key), self._changed_pod_names.pop(key, None)
        namespace = self.store.get(Namespace, key.partition("/")[0])
        if service is None:
            self._remove_objects(
                [
                    *self._get_managed_slices(key, SLICE_CONTROLLER).values(),
                    *self._get_managed_slices(key, MIRRORING_CONTROLLER).values(),
                ]
            )
            self._remove_objects(filter(None, [self.store.get(Endpoints, key)]))
        elif service.metadata.deletion_timestamp or (namespace and namespace.metadata.deletion_timestamp):
            return
        elif selects_pods(service):
            if pod_names is None:
                self._remove_objects(self._get_managed_slices(key, MIRRORING_CONTROLLER).values())
            self._publish_endpoints(service, self._publish_slices(service, pod_names))
        else:
            self._remove_objects(self._get_managed_slices(key, SLICE_CONTROLLER).values())
            self._mirror_endpoints(service)

    def _get_managed_slices(self, service_key: str, manager: str) -> dict[str, EndpointSlice]:
        slices = self._slices.get(service_key, {})
        return {
            key: endpoint_slice
            for key, endpoint_slice in slices.items()
            if endpoint_slice.metadata.labels.get(SLICE_MANAGED_BY_LABEL) == manager
        }

    def _publish_slices(self, service: Service, pod_names: Iterable[str] | None) -> dict[str, EndpointSlice]:
        """Update the endpoints of `pod_names`, or of all pods if it is None. Return the slices of `service`."""
        slices = self._get_managed_slices(service.key, SLICE_CONTROLLER)
        families, namespace = get_ip_families(service), service.metadata.namespace
        reconciler, slice_keys = SliceReconciler(slices), self.cluster.state[_SLICE_BY_ENDPOINT]
        selector = build_selector(service.spec.selector)
        if pod_names is None:
            pod_names = self._prepare_full_sync(service, reconciler, slices)
        pods, nodes = self.store.get_all(Pod), self.store.get_all(Node)
        ports: dict[int, Ports] = {}
        for name in pod_names:
            pod = pods.get(f"{namespace}/{name}")
            if pod is not None and id(pod.spec) not in ports:
                ports[id(pod.spec)] = resolve_endpoint_ports(service, pod.spec)
            for family in families:
                slice_key = slice_keys.get((service.key, family, name))
                if pod is not None and selector.matches(pod.metadata.labels):
                    endpoint = build_endpoint(service, pod, family, nodes.get(pod.node))
                    reconciler.set_endpoint(slice_key, name, (family, ports[id(pod.spec)]), endpoint)
                else:
                    reconciler.set_endpoint(slice_key, name, (family, ()), None)
                    self.cluster.state.delete(_SLICE_BY_ENDPOINT, (service.key, family, name))
        drafts, unused_slices = reconciler.compute_changes(families)
        self._remove_objects(map(slices.pop, [endpoint_slice.key for endpoint_slice in unused_slices]))
        for draft in drafts:
            stored_slice = self._write_slice(service, draft, SLICE_CONTROLLER, service)
            slices[stored_slice.key] = stored_slice
            for name in draft.members:
                if slice_keys.get(endpoint_key := (service.key, draft.signature[0], name)) != stored_slice.key:
                    self.cluster.state.set(_SLICE_BY_ENDPOINT, endpoint_key, stored_slice.key)
        return slices

    def _prepare_full_sync(
        self, service: Service, reconciler: SliceReconciler, slices: Mapping[str, EndpointSlice]
    ) -> Iterable[str]:
        """Record the slice of each endpoint in `slices`, and return the names of all published or selected pods."""
        published: dict[tuple[str, str], str] = {}
        for key in sorted(slices):
            draft = reconciler.get_draft(key)
            family = draft.signature[0]
            for name in list(draft.members):
                if family not in get_ip_families(service) or published.setdefault((family, name), key) != key:
                    del draft.members[name]
        selected_pods = self.store.select_pods(service.metadata.namespace, build_selector(service.spec.selector))
        for (family, name), key in published.items():
            self.cluster.state.set(_SLICE_BY_ENDPOINT, (service.key, family, name), key)
        return sorted({pod.metadata.name for pod in selected_pods}.union(name for _, name in published))

    def _publish_endpoints(self, service: Service, slices: Mapping[str, EndpointSlice]) -> None:
        family, has_no_ports = get_ip_families(service)[0], not service.spec.ports
        usable_slices = (
            endpoint_slice
            for _, endpoint_slice in sorted(slices.items())
            if endpoint_slice.address_type == family and (endpoint_slice.ports or has_no_ports)
        )
        subsets, is_truncated = merge_subsets(
            self._get_subset(endpoint_slice, service.spec.publish_not_ready_addresses)
            for endpoint_slice in usable_slices
        )
        labels, annotations = (
            _get_service_labels(service) | _ENDPOINTS_MANAGER_LABEL,
            _OVER_CAPACITY_ANNOTATION if is_truncated else {},
        )
        old = self.store.get(Endpoints, service.key)
        if old is None:
            meta = ObjectMeta(service.metadata.name, service.metadata.namespace, labels=labels, annotations=annotations)
            self._create_object(Endpoints(subsets, metadata=meta))
        elif old.subsets != subsets or old.metadata.labels != labels:
            self.store.put(
                replace(old, subsets=subsets, metadata=replace(old.metadata, labels=labels, annotations=annotations))
            )

    def _get_subset(self, endpoint_slice: EndpointSlice, all_ready: bool) -> EndpointSubset:
        cache_entry = self._subset_cache.get(endpoint_slice.key)
        if cache_entry is None or cache_entry[0] is not endpoint_slice or cache_entry[1] != all_ready:
            cache_entry = self._subset_cache[endpoint_slice.key] = (
                endpoint_slice,
                all_ready,
                convert_to_subset(endpoint_slice, all_ready=all_ready),
            )
        return cache_entry[2]

    def _mirror_endpoints(self, service: Service) -> None:
        endpoints = self.store.get(Endpoints, service.key)
        unused_slices = {
            get_slice_signature(endpoint_slice): endpoint_slice
            for endpoint_slice in self._get_managed_slices(service.key, MIRRORING_CONTROLLER).values()
        }
        if (
            endpoints is not None
            and not service.spec.selector
            and endpoints.metadata.labels.get(SKIP_MIRROR_LABEL) != "true"
        ):
            for signature, members in mirror_endpoints(endpoints).items():
                self._write_slice(
                    service,
                    SliceDraft(unused_slices.pop(signature, None), signature, members),
                    MIRRORING_CONTROLLER,
                    endpoints,
                )
        self._remove_objects(unused_slices.values())

    def _write_slice(self, service: Service, draft: SliceDraft, manager: str, owner: Object) -> EndpointSlice:
        old, (family, ports), name = draft.old, draft.signature, service.metadata.name
        endpoints = tuple(draft.members.values())
        labels = (_get_service_labels(service) if owner is service else owner.metadata.labels) | {
            SERVICE_NAME_LABEL: name,
            SLICE_MANAGED_BY_LABEL: manager,
        }
        if old is None:
            owners = (OwnerReference("v1", owner.kind, name, owner.metadata.uid, True, True),)
            meta = ObjectMeta(
                "", service.metadata.namespace, labels=labels, owner_references=owners, generate_name=f"{name}-"
            )
            return self._create_object(EndpointSlice(family, endpoints, ports, metadata=meta))
        if (old.endpoints or (), old.ports or (), old.metadata.labels) == (endpoints, ports, labels):
            return old
        meta = replace(old.metadata, labels=labels, generation=old.metadata.generation + 1)
        return self.store.put(replace(old, endpoints=endpoints, ports=ports, metadata=meta))

    def _create_object[Kind: Object](self, obj: Kind) -> Kind:
        """Store `obj` without admission: a Service of a partial snapshot may be in a namespace not in the input."""
        meta = obj.metadata
        name = meta.name
        while not name or (not meta.name and make_key(meta.namespace, name) in self.store.tables[obj.kind]):
            name = generate_name(self.cluster, meta.generate_name, f"{meta.namespace}/slices")
        meta = replace(meta, name=name, uid=generate_uid(self.cluster), creation_timestamp=self.cluster.timestamp)
        return self.store.put(replace(obj, metadata=meta))

    def _remove_objects(self, objects: Iterable[Object]) -> None:
        for obj in objects:
            self.store.remove(obj)


def _get_service_labels(service: Service) -> Labels:
    headless = {HEADLESS_LABEL: ""} if is_headless(service) else {}
    return service.metadata.labels | headless
