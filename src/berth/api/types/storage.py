"""Volumes, PersistentVolumeClaims, PersistentVolumes, StorageClasses and CSI objects."""

from msgspec import Raw, field

from berth.api.meta.objects import EMPTY_JSON, ApiStruct, FrozenApiStruct, Object
from berth.api.meta.quantities import Quantity
from berth.api.meta.selectors import LabelSelector
from berth.api.types.nodes import NodeSelector
from berth.api.well_known import BETA_STORAGE_CLASS_ANNOTATION, BIND_COMPLETED_ANNOTATION

NO_PROVISIONER = "kubernetes.io/no-provisioner"


class ClaimSource(FrozenApiStruct, frozen=True):
    claim_name: str = ""


class EphemeralSource(ApiStruct):
    volume_claim_template: Raw = EMPTY_JSON


class Disk(FrozenApiStruct, frozen=True):
    """The identifying fields of all in-tree disk types. Each type sets only its own."""

    volume_id: str = field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = field(default="", name="diskURI")
    volume_path: str = ""
    iqn: str = ""
    pool: str = "rbd"
    image: str = ""
    monitors: tuple[str, ...] = ()
    read_only: bool = False


class DiskSources(ApiStruct):
    aws_elastic_block_store: Disk | None = None
    gce_persistent_disk: Disk | None = None
    azure_disk: Disk | None = None
    cinder: Disk | None = None
    portworx_volume: Disk | None = None
    vsphere_volume: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None


class ImageSource(FrozenApiStruct, frozen=True):
    reference: str = ""


class Volume(DiskSources):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    image: ImageSource | None = None

    @property
    def is_storage(self) -> bool:
        return self != Volume(name=self.name, image=self.image)

    def get_claim_name(self, pod_name: str) -> str:
        """Return the name of the claim behind this volume in the pod `pod_name`, or "" if there is none."""
        if self.persistent_volume_claim:
            return self.persistent_volume_claim.claim_name
        return f"{pod_name}-{self.name}" if self.ephemeral else ""


class ClaimResources(ApiStruct):
    requests: dict[str, Quantity] = {}


class ClaimSpec(ApiStruct):
    access_modes: tuple[str, ...] = ()
    resources: ClaimResources = field(default_factory=ClaimResources)
    selector: LabelSelector | None = None
    storage_class_name: str | None = None
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class ModifyVolumeStatus(ApiStruct):
    target_volume_attributes_class_name: str = ""


class ClaimStatus(ApiStruct):
    phase: str = ""
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Quantity] = {}
    current_volume_attributes_class_name: str | None = None
    modify_volume_status: ModifyVolumeStatus | None = None


class PersistentVolumeClaim(Object):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_STORAGE_CLASS_ANNOTATION, self.spec.storage_class_name or "")

    @property
    def bound(self) -> bool:
        """Whether the scheduler considers the claim bound. It ignores the phase."""
        return bool(self.spec.volume_name) and BIND_COMPLETED_ANNOTATION in self.metadata.annotations


class ObjectReference(FrozenApiStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class CsiSource(FrozenApiStruct, frozen=True):
    driver: str = ""
    volume_handle: str = ""


class FlexSource(FrozenApiStruct, frozen=True):
    driver: str = ""


class VolumeAffinity(FrozenApiStruct, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(DiskSources):
    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    claim_ref: ObjectReference | None = None
    csi: CsiSource | None = None
    fc: Disk | None = None
    flex_volume: FlexSource | None = None
    node_affinity: VolumeAffinity | None = None
    persistent_volume_reclaim_policy: str = "Retain"
    storage_class_name: str = ""
    volume_attributes_class_name: str | None = None
    volume_mode: str = "Filesystem"


class PersistentVolumeStatus(ApiStruct):
    phase: str = ""


class PersistentVolume(Object):
    namespaced = False

    spec: PersistentVolumeSpec = field(default_factory=PersistentVolumeSpec)
    status: PersistentVolumeStatus = field(default_factory=PersistentVolumeStatus)

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(BETA_STORAGE_CLASS_ANNOTATION, self.spec.storage_class_name)


class TopologyValues(FrozenApiStruct, frozen=True):
    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(FrozenApiStruct, frozen=True):
    match_label_expressions: tuple[TopologyValues, ...] = ()


class StorageClass(Object):
    group_version = "storage.k8s.io/v1"
    namespaced = False

    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    reclaim_policy: str = "Delete"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class AttachLimit(FrozenApiStruct, frozen=True):
    count: int | None = None


class NodeDriver(FrozenApiStruct, frozen=True):
    name: str = ""
    allocatable: AttachLimit | None = None
    topology_keys: tuple[str, ...] | None = None


class CSINodeSpec(ApiStruct):
    drivers: tuple[NodeDriver, ...] | None = None


class CSINode(Object):
    group_version = "storage.k8s.io/v1"
    namespaced = False

    spec: CSINodeSpec = field(default_factory=CSINodeSpec)


class CSIDriverSpec(ApiStruct):
    storage_capacity: bool = False
    attach_required: bool | None = None  # None means True
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object):
    group_version = "storage.k8s.io/v1"
    namespaced = False

    spec: CSIDriverSpec = field(default_factory=CSIDriverSpec)


class CSIStorageCapacity(Object):
    group_version = "storage.k8s.io/v1"

    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class AttachmentSource(ApiStruct):
    persistent_volume_name: str | None = None


class VolumeAttachmentSpec(ApiStruct):
    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = field(default_factory=AttachmentSource)


class VolumeAttachment(Object):
    group_version = "storage.k8s.io/v1"
    namespaced = False

    spec: VolumeAttachmentSpec = field(default_factory=VolumeAttachmentSpec)
