"""Determines which volumes of a pod can be attached to only one node at a time."""

from typing import NamedTuple

from berth.api.meta.objects import make_key
from berth.api.types.pods import Pod
from berth.api.types.storage import (
    CSIDriver,
    DiskSources,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    Volume,
)
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.volumes.provisioner import INPUT_KINDS

_MULTI_NODE_MODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})
# Substrings of the names of drivers and provisioners that mount a network or node-local file system with no attach.
_MOUNT_ONLY_DRIVERS = (
    *("nfs", "efs", "file", "smb", "cifs", "cephfs", "gluster", "fuse", "s3", "fsx", "juicefs", "lustre"),
    *("local", "hostpath", "lvm", "zfs", "no-provisioner"),
)
_ATTACHABLE_SOURCES = (*DiskSources.__struct_fields__, "fc")  # fields of PersistentVolumeSpec
_INLINE_PREFIX = "/"  # no claim key starts with it


class ExclusiveVolume(NamedTuple):
    name: str  # of the PersistentVolume, or the ID of an inline disk
    description: str
    assumption: str = ""  # set if the input does not specify whether the volume requires attachment


def list_volume_keys(pod: Pod) -> list[str]:
    """Return the keys of the claims and inline cloud disks of `pod`, omitting ephemeral claims: they have one pod."""
    keys = []
    for volume in pod.spec.volumes:
        if claim := volume.persistent_volume_claim:
            keys.append(make_key(pod.metadata.namespace, claim.claim_name))
        elif disk_id := _get_exclusive_disk_id(volume):
            keys.append(_INLINE_PREFIX + disk_id)
    return keys


def find_exclusive_volume(cluster: Cluster, key: str) -> ExclusiveVolume | None:
    """Return the volume for a `key` from `list_volume_keys`, or None if several nodes can use it at once."""
    if key.startswith(_INLINE_PREFIX):
        return ExclusiveVolume(key.removeprefix(_INLINE_PREFIX), "its inline disk")
    if (claim := cluster.store.get(PersistentVolumeClaim, key)) is None:
        return None
    volume = cluster.store.get(PersistentVolume, claim.spec.volume_name)
    access_modes = (volume or claim).spec.access_modes
    if not access_modes or not _MULTI_NODE_MODES.isdisjoint(access_modes):
        return None
    name = claim.spec.volume_name or claim.metadata.name
    result = ExclusiveVolume(name, f"the {access_modes[0]} claim {claim.metadata.name}")
    if volume is not None and volume.spec.csi is not None:
        return _check_driver(cluster, volume.spec.csi.driver, result)
    if volume is not None and (flex := volume.spec.flex_volume) is not None:
        assumption = "A ReadWriteOnce FlexVolume is assumed to attach to one node."
        return None if _is_mount_only(flex.driver) else result._replace(assumption=assumption)
    if volume is not None and volume.source:  # an in-tree volume: NFS, local and hostPath are not disks
        return result if any(getattr(volume.spec, field) for field in _ATTACHABLE_SOURCES) else None
    if storage_class := cluster.store.get(StorageClass, claim.class_name):
        return _check_driver(cluster, storage_class.provisioner, result)
    return result._replace(assumption="A ReadWriteOnce volume that is not listed is assumed to attach to one node.")


def _get_exclusive_disk_id(volume: Volume) -> str:
    """Return the ID of the inline disk `volume` if only one node can attach it, or else "".

    Kubernetes treats the types that are migrated to CSI as ReadWriteOnce, and lets inline FC and iSCSI multi-attach.
    """
    if disk := volume.gce_persistent_disk:
        return "" if disk.read_only else disk.pd_name
    if disk := volume.aws_elastic_block_store or volume.cinder or volume.portworx_volume:
        return disk.volume_id
    disk = volume.azure_disk or volume.vsphere_volume
    return disk.disk_uri or disk.volume_path if disk else ""


def _check_driver(cluster: Cluster, driver_name: str, volume: ExclusiveVolume) -> ExclusiveVolume | None:
    """Return `volume` if the driver `driver_name` attaches its volumes, or else None."""
    if (driver := cluster.store.get(CSIDriver, driver_name)) is not None:
        return None if driver.spec.attach_required is False else volume
    if CSIDriver.kind in cluster.state[INPUT_KINDS] and "/" not in driver_name:
        return volume  # Kubernetes' default for a CSI driver that has no CSIDriver object
    if _is_mount_only(driver_name):
        return None
    assumption = f"No CSIDriver {driver_name} is listed: its ReadWriteOnce volumes are assumed to attach to one node."
    return volume._replace(assumption=assumption)


def _is_mount_only(driver_name: str) -> bool:
    return any(part in driver_name for part in _MOUNT_ONLY_DRIVERS)
