"""The DefaultStorageClass and StorageObjectInUseProtection admission plugins."""

from msgspec.structs import replace

from berth.api.types.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from berth.api.well_known import (
    BETA_DEFAULT_CLASS_ANNOTATION,
    BETA_STORAGE_CLASS_ANNOTATION,
    CLAIM_PROTECTION_FINALIZER,
    DEFAULT_CLASS_ANNOTATION,
    VOLUME_PROTECTION_FINALIZER,
)
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin
from berth.simulator.cluster import Cluster

_DEFAULT_CLASS_ANNOTATIONS = (DEFAULT_CLASS_ANNOTATION, BETA_DEFAULT_CLASS_ANNOTATION)


class DefaultStorageClass(MutatingPlugin):
    object_types = (PersistentVolumeClaim,)

    def mutate(self, request: AdmissionRequest[PersistentVolumeClaim]) -> None:
        if request.old is None:
            request.obj = apply_default_class(self.cluster, request.obj)


class StorageObjectInUseProtection(MutatingPlugin):
    object_types = (PersistentVolumeClaim, PersistentVolume)

    def mutate(self, request: AdmissionRequest[PersistentVolumeClaim | PersistentVolume]) -> None:
        if request.old is None:
            obj, meta = request.obj, request.obj.metadata
            finalizer = (
                CLAIM_PROTECTION_FINALIZER if isinstance(obj, PersistentVolumeClaim) else VOLUME_PROTECTION_FINALIZER
            )
            finalizers = tuple(dict.fromkeys((*meta.finalizers, finalizer)))
            request.obj = replace(obj, metadata=replace(meta, finalizers=finalizers))


def needs_default_class(claim: PersistentVolumeClaim) -> bool:
    """Return whether `claim` omits its storage class. An empty name explicitly requests no class."""
    return claim.spec.storage_class_name is None and BETA_STORAGE_CLASS_ANNOTATION not in claim.metadata.annotations


def apply_default_class(cluster: Cluster, claim: PersistentVolumeClaim) -> PersistentVolumeClaim:
    """Return `claim` with the default StorageClass if it needs one: the newest default, then the first by name."""
    defaults = [
        storage_class
        for _, storage_class in sorted(cluster.store.get_all(StorageClass).items())
        if "true" in map(storage_class.metadata.annotations.get, _DEFAULT_CLASS_ANNOTATIONS)
    ]
    if not defaults or not needs_default_class(claim):
        return claim
    newest = max(defaults, key=lambda storage_class: storage_class.metadata.creation_timestamp or "")
    return replace(claim, spec=replace(claim.spec, storage_class_name=newest.key))
