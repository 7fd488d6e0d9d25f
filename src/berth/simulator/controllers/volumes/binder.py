"""The PersistentVolume controller: binds, provisions, protects and releases claims and volumes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from berth.api.meta.objects import Labels, Object, ObjectMeta, make_key
from berth.api.types.pods import Pod
from berth.api.types.storage import (
    NO_PROVISIONER,
    ClaimStatus,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeStatus,
    StorageClass,
)
from berth.api.well_known import (
    BIND_COMPLETED_ANNOTATION,
    BOUND_BY_CONTROLLER_ANNOTATION,
    CLAIM_PROTECTION_FINALIZER,
    SELECTED_NODE_ANNOTATION,
    VOLUME_PROTECTION_FINALIZER,
)
from berth.scheduler.plugins.volumes.volume_index import (
    can_bind_available_volume,
    can_bind_reserved_volume,
    get_requested_storage,
    get_volume_capacity,
)
from berth.simulator.admission.storage import apply_default_class, needs_default_class
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.controllers.owned_pods import set_membership
from berth.simulator.controllers.volumes import provisioner
from berth.simulator.history import Event
from berth.simulator.state_tables import StateTable

# The uids of the claims that the input shows waiting for a volume.
UNPROVISIONED_CLAIMS = StateTable[str, bool]("unprovisioned_claims", get_owner_uid=lambda uid, _: uid)
# The volumes whose claims were deleted, and are not merely missing from the input.
_RELEASED_VOLUMES = StateTable[str, bool]("released_volumes")
_WAIT_FOR_FIRST_CONSUMER = "WaitForFirstConsumer"


def record_unprovisioned_claims(cluster: Cluster) -> None:
    """Record the input claims that are Pending although they could be provisioned: their provisioner is broken."""
    if cluster.settings.real_time:
        provisioner.assume_default_class(cluster)
    for claim in cluster.store.get_all(PersistentVolumeClaim).values():
        storage_class = cluster.store.get(StorageClass, claim.class_name)
        is_provisionable = storage_class and (
            storage_class.volume_binding_mode != _WAIT_FOR_FIRST_CONSUMER
            or SELECTED_NODE_ANNOTATION in claim.metadata.annotations
        )
        if claim.status.phase == "Pending" and (is_provisionable or needs_default_class(claim)):
            cluster.state.set(UNPROVISIONED_CLAIMS, claim.metadata.uid, True)


class PersistentVolumeController(Controller):
    """Keys are those of claims (with a namespace) and of volumes (without one)."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._pod_counts: Counter[str] | None = None  # bound pods by claim key; built when a claim is first deleted
        self._unbound_claims: dict[str, None] = {}
        # By StorageClass and access modes: sorted (capacity, name).
        self._available_volumes: dict[str, dict[tuple[str, ...], list[tuple[int, str]]]] = {}
        self._reserved_volumes: dict[str, dict[str, None]] = {}  # by claim key: the volumes whose claimRef names it

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {
            PersistentVolumeClaim: self._observe_claims,
            PersistentVolume: self._observe_volumes,
            StorageClass: self._requeue_unbound_claims,
            Pod: self._observe_pods,
        }

    def _observe_claims(self, changes: list[tuple[Any, Any]]) -> None:
        self.enqueue_changed_keys(changes)
        for old, new in changes:
            key = (new or old).key
            if new is None or new.bound:
                self._unbound_claims.pop(key, None)
            else:
                self._unbound_claims[key] = None
            for name in self._reserved_volumes.get(key, ()) if new is None else ():
                self.cluster.state.set(_RELEASED_VOLUMES, name, True)
                self.dirty_keys[name] = None

    def _observe_volumes(self, changes: list[tuple[Any, Any]]) -> None:
        self.enqueue_changed_keys(changes)
        has_new_volume = False
        for old, new in changes:
            if old is not None and old.spec.claim_ref:
                del self._reserved_volumes[_get_claim_key(old)][old.key]
            elif old is not None:
                self._index_available_volume(old, False)
            if new is not None and new.spec.claim_ref:
                self._reserved_volumes.setdefault(_get_claim_key(new), {})[new.key] = None
                self.dirty_keys[_get_claim_key(new)] = None
            elif new is not None:
                self._index_available_volume(new, True)
                has_new_volume = True
        if has_new_volume:
            self._requeue_unbound_claims(changes)

    def _index_available_volume(self, volume: PersistentVolume, is_available: bool) -> None:
        entries = self._available_volumes.setdefault(volume.class_name, {}).setdefault(volume.spec.access_modes, [])
        set_membership(entries, (get_volume_capacity(volume), volume.key), is_available)

    def _requeue_unbound_claims(self, changes: list[tuple[Any, Any]]) -> None:
        self.dirty_keys.update(dict.fromkeys(sorted(self._unbound_claims)))

    def _observe_pods(self, changes: list[tuple[Any, Any]]) -> None:
        if (pod_counts := self._pod_counts) is None:
            return
        for old, new in changes:
            if old is None or new is None or old.node != new.node:
                pod_counts.update(list_claim_keys(new))
                for key in list_claim_keys(old):
                    pod_counts[key] -= 1
                    if not pod_counts[key]:
                        del pod_counts[key]
                        self.dirty_keys[key] = None

    def _is_in_use(self, key: str) -> bool:
        if self._pod_counts is None:
            self.cluster.dispatch_changes()
            self._pod_counts = Counter(
                claim_key for pod in self.store.get_all(Pod).values() for claim_key in list_claim_keys(pod)
            )
        return key in self._pod_counts

    def reconcile(self, key: str) -> None:
        if volume := self.store.get(PersistentVolume, key):
            self._sync_volume(volume)
        elif claim := self.store.get(PersistentVolumeClaim, key):
            if claim.metadata.deletion_timestamp:
                if not self._is_in_use(key):
                    operations.remove_finalizer(self.cluster, claim, CLAIM_PROTECTION_FINALIZER)
            elif not claim.bound:
                self._sync_unbound_claim(claim)

    def _sync_unbound_claim(self, claim: PersistentVolumeClaim) -> None:
        is_unprovisioned = claim.metadata.uid in self.cluster.state[UNPROVISIONED_CLAIMS]
        storage_class = self.store.get(StorageClass, claim.class_name)
        node = claim.metadata.annotations.get(SELECTED_NODE_ANNOTATION, "")
        waits_for_consumer = storage_class is not None and storage_class.volume_binding_mode == _WAIT_FOR_FIRST_CONSUMER
        if volume := self._find_volume(claim, allow_available=not waits_for_consumer):
            self._bind_claim(claim, volume)
        elif claim.spec.volume_name:
            return
        elif needs_default_class(claim):
            if not is_unprovisioned:
                provisioner.assume_default_class(self.cluster)
            if (defaulted_claim := apply_default_class(self.cluster, claim)) is not claim:
                self.cluster.state.delete(UNPROVISIONED_CLAIMS, claim.metadata.uid)
                self.store.put(defaulted_claim)
        elif storage_class is None and claim.class_name:
            if not is_unprovisioned and provisioner.resolve_missing_class(self.cluster, claim.class_name):
                return
            message = f'storageclass.storage.k8s.io "{claim.class_name}" not found'
            self._record_event(claim, "ProvisioningFailed", message, warning=True)
        elif waits_for_consumer and not node:
            self._record_event(
                claim, _WAIT_FOR_FIRST_CONSUMER, "waiting for first consumer to be created before binding"
            )
        elif storage_class and storage_class.provisioner != NO_PROVISIONER and not is_unprovisioned:
            volume = operations.create_object(
                self.cluster, provisioner.build_volume(self.cluster, claim, storage_class, node)
            )
            self._record_event(claim, "ProvisioningSucceeded", f"Successfully provisioned volume {volume.key}")
            self._bind_claim(claim, volume)

    def _find_volume(self, claim: PersistentVolumeClaim, *, allow_available: bool) -> PersistentVolume | None:
        """Return the volume that `claim` names, or one reserved for it, or, if `allow_available`, the best free one."""
        volumes = self.store.get_all(PersistentVolume)
        if name := claim.spec.volume_name:
            named_volume = volumes.get(name)
            return (
                named_volume
                if named_volume and (_is_reserved_for(named_volume, claim) or _is_available_for(named_volume, claim))
                else None
            )
        for name in sorted(self._reserved_volumes.get(claim.key, ())):
            if (
                name in volumes
                and _is_reserved_for(volumes[name], claim)
                and can_bind_reserved_volume(volumes[name], claim)
            ):
                return volumes[name]
        return self._find_smallest_available(claim) if allow_available else None

    def _find_smallest_available(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """Return the smallest available volume for `claim`, among those with the fewest access modes, or None."""
        self.cluster.dispatch_changes()
        volumes, entries_by_modes = (
            self.store.get_all(PersistentVolume),
            self._available_volumes.get(claim.class_name, {}),
        )
        lower_bound = (get_requested_storage(claim), "")
        for modes in sorted(entries_by_modes, key=lambda modes: (len(modes), modes)):
            entries = entries_by_modes[modes] if set(claim.spec.access_modes) <= set(modes) else []
            for index in range(bisect_left(entries, lower_bound), len(entries)):
                if can_bind_available_volume(volume := volumes[entries[index][1]], claim):
                    return volume
        return None

    def _bind_claim(self, claim: PersistentVolumeClaim, volume: PersistentVolume) -> None:
        spec, bound_by_controller = (
            replace(volume.spec, claim_ref=provisioner.build_claim_reference(claim)),
            {BOUND_BY_CONTROLLER_ANNOTATION: "yes"},
        )
        meta = volume.metadata if volume.spec.claim_ref else _add_annotations(volume.metadata, bound_by_controller)
        self.store.put(replace(volume, metadata=meta, spec=spec, status=PersistentVolumeStatus("Bound")))
        meta = _add_annotations(
            claim.metadata, {BIND_COMPLETED_ANNOTATION: "yes"} | ({} if claim.spec.volume_name else bound_by_controller)
        )
        status = ClaimStatus("Bound", spec.access_modes, spec.capacity)
        self.store.put(replace(claim, metadata=meta, spec=replace(claim.spec, volume_name=volume.key), status=status))

    def _sync_volume(self, volume: PersistentVolume) -> None:
        reference, phase = volume.spec.claim_ref, volume.status.phase
        if reference is None or (not reference.uid and phase != "Bound"):
            phase = "Available"
        elif volume.key in self.cluster.state[_RELEASED_VOLUMES]:
            phase = "Released"
        self.cluster.state.delete(_RELEASED_VOLUMES, volume.key)
        if phase != volume.status.phase:
            volume = self.store.put(replace(volume, status=PersistentVolumeStatus(phase)))
            if phase == "Released" and volume.spec.persistent_volume_reclaim_policy == "Delete":
                operations.delete_object(self.cluster, volume)
        elif volume.metadata.deletion_timestamp and phase != "Bound":
            operations.remove_finalizer(self.cluster, volume, VOLUME_PROTECTION_FINALIZER)

    def _record_event(self, claim: PersistentVolumeClaim, reason: str, message: str, *, warning: bool = False) -> None:
        event = Event(self.cluster.now, claim, reason, message, "persistentvolume-controller", warning)
        self.cluster.history.append(event)


def list_claim_keys(pod: Pod | None) -> list[str]:
    if pod is None or not pod.node:
        return []
    names = (volume.get_claim_name(pod.metadata.name) for volume in pod.spec.volumes)
    return [make_key(pod.metadata.namespace, name) for name in names if name]


def _get_claim_key(volume: PersistentVolume) -> str:
    reference = volume.spec.claim_ref
    return make_key(reference.namespace or "default", reference.name) if reference else ""


def _is_reserved_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    reference = volume.spec.claim_ref
    return reference is not None and _get_claim_key(volume) == claim.key and reference.uid in ("", claim.metadata.uid)


def _is_available_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    return (
        volume.spec.claim_ref is None
        and volume.class_name == claim.class_name
        and can_bind_available_volume(volume, claim)
    )


def _add_annotations(meta: ObjectMeta, annotations: Labels) -> ObjectMeta:
    return replace(meta, annotations=meta.annotations | annotations)
