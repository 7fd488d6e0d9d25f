"""The claims, volumes and CSI objects that the volume plugins read, and the base class of those plugins."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from berth.api.meta.objects import Object, make_key
from berth.api.types.nodes import NodeSelector
from berth.api.types.pods import Pod
from berth.api.types.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from berth.scheduler.cache.arrays import BoundedCache, Rows
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.cache.exclusive_resources import get_claim_resource_key, list_claim_keys
from berth.scheduler.framework.lister import Lister, RequeueEvent
from berth.scheduler.framework.plugin import ExtensionPoint, Handle, Plugin
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.plugins.volumes.volume_index import AvailableVolumeIndex

STORAGE_EVENTS = ClusterEvent.CLAIM_CHANGED | ClusterEvent.STORAGE_CHANGED


class VolumeLister(Lister):
    kinds = (
        *(PersistentVolumeClaim, PersistentVolume, StorageClass),
        *(CSINode, CSIDriver, CSIStorageCapacity, VolumeAttachment),
    )

    def __init__(self, cache: SchedulerCache) -> None:
        super().__init__(cache)
        self._tables: dict[type[Object], dict[str, Any]] = {kind: {} for kind in self.kinds}
        self.claims: dict[str, PersistentVolumeClaim] = self._tables[PersistentVolumeClaim]
        self.volumes: dict[str, PersistentVolume] = self._tables[PersistentVolume]
        self.classes: dict[str, StorageClass] = self._tables[StorageClass]
        self.csi_nodes: dict[str, CSINode] = self._tables[CSINode]
        self.drivers: dict[str, CSIDriver] = self._tables[CSIDriver]
        self.capacities: dict[str, CSIStorageCapacity] = self._tables[CSIStorageCapacity]
        self.volumes_by_claim: dict[str, dict[str, PersistentVolume]] = {}  # by claimRef
        self.attachments_by_node: dict[str, dict[str, VolumeAttachment]] = {}
        # By class: the reported capacities in ascending order, and how many of them each node has.
        self.capacity_ranks: BoundedCache[str, tuple[list[int], Rows]] = cache.nodes.create_cache()
        self._unclaimed_by_class: dict[str, dict[str, PersistentVolume]] = {}
        self._attachments_by_volume: dict[str, dict[str, VolumeAttachment]] = {}
        self._available_indexes: BoundedCache[str, AvailableVolumeIndex] = cache.nodes.create_cache()
        self._rows_by_selector: dict[NodeSelector | None, Rows] = {}  # unbounded: there may be one for each node
        cache.nodes.add_resize_callback(self._rows_by_selector.clear)

    def update_object(self, changed: Object, *, is_deleted: bool) -> RequeueEvent:
        table, key = self._tables[type(changed)], changed.key
        if (old := table.pop(key, None)) is not None:
            for index, index_key in self._list_index_entries(old):
                del index[index_key][key]
                if not index[index_key]:
                    del index[index_key]
            self._invalidate_dependents(old, is_present=False)
        if not is_deleted:
            table[key] = changed
            for index, index_key in self._list_index_entries(changed):
                index.setdefault(index_key, {})[key] = changed
            self._invalidate_dependents(changed, is_present=True)
        if claim_key := _get_claim_key(changed):
            return RequeueEvent(ClusterEvent.CLAIM_CHANGED, subjects=[claim_key])
        if isinstance(changed, VolumeAttachment):
            return RequeueEvent(ClusterEvent.CLAIM_CHANGED, changed.spec.node_name)
        return RequeueEvent(ClusterEvent.STORAGE_CHANGED)

    def get_available_volumes(self, class_name: str) -> AvailableVolumeIndex | None:
        if not (volumes := self._unclaimed_by_class.get(class_name)):
            return None
        if class_name not in self._available_indexes:
            index = AvailableVolumeIndex(self.cache.nodes, volumes.values(), self._rows_by_selector)
            self._available_indexes.put(class_name, index)
        return self._available_indexes[class_name]

    def list_claims(self, pod: Pod) -> list[PersistentVolumeClaim]:
        """Return the claims of `pod` that exist, each once."""
        return [self.claims[key] for key in dict.fromkeys(list_claim_keys(pod)) if key in self.claims]

    def has_delayed_binding(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = self.classes.get(claim.class_name)
        if claim.spec.volume_name or storage_class is None:
            return False
        return storage_class.volume_binding_mode == "WaitForFirstConsumer"

    def _list_index_entries(self, obj: Object) -> Iterator[tuple[dict[str, Any], str]]:
        if isinstance(obj, PersistentVolume):
            claim_key = _get_claim_key(obj)
            yield (self.volumes_by_claim, claim_key) if claim_key else (self._unclaimed_by_class, obj.class_name)
        elif isinstance(obj, VolumeAttachment):
            yield self.attachments_by_node, obj.spec.node_name
            yield self._attachments_by_volume, obj.spec.source.persistent_volume_name or ""

    def _invalidate_dependents(self, obj: Object, *, is_present: bool) -> None:
        if claim_key := _get_claim_key(obj):
            users: Mapping[str, Pod] = self.cache.pod_index.by_resource.get(get_claim_resource_key(claim_key), {})
            attachments = self._attachments_by_volume.get(obj.key, {}) if isinstance(obj, PersistentVolume) else {}
            for pod in users.values():
                self.cache.mark_node_changed(pod.node)
            for attachment in attachments.values():
                self.cache.mark_node_changed(attachment.spec.node_name)
        elif isinstance(obj, CSINode | VolumeAttachment):
            self.cache.mark_node_changed(obj.key if isinstance(obj, CSINode) else obj.spec.node_name)
        else:
            self.cache.mark_all_nodes_changed()
            if isinstance(obj, CSIStorageCapacity):
                self.capacity_ranks.clear()
            elif isinstance(obj, PersistentVolume):
                index = self._available_indexes.get(obj.class_name)
                if index is not None and not index.set_available(obj, is_available=is_present):
                    del self._available_indexes[obj.class_name]


class VolumePlugin(Plugin):
    """By default, a filter whose result depends on the pod's own claims and on no other pod."""

    extension_points = ExtensionPoint.FILTER
    lister_types = (VolumeLister,)
    requeue_events = STORAGE_EVENTS
    needs_ports_or_volumes = True

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self.storage = handle.get_lister(VolumeLister)

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterable[QueueingHint]:
        claim_hints = [QueueingHint(ClusterEvent.CLAIM_CHANGED, key) for key in list_claim_keys(pod)]
        return [QueueingHint(ClusterEvent.STORAGE_CHANGED), *claim_hints]

    def get_signature(self, pod: Pod) -> Hashable:
        """The claim of a generic ephemeral volume is named after its pod."""
        return pod.spec.uses_storage and any(volume.ephemeral for volume in pod.spec.volumes) and pod.key


def _get_claim_key(obj: Object) -> str | None:
    """Return the key of a claim, or of the claim that a volume is reserved for."""
    if isinstance(obj, PersistentVolume) and (reference := obj.spec.claim_ref):
        return make_key(reference.namespace or "default", reference.name)
    return obj.key if isinstance(obj, PersistentVolumeClaim) else None
