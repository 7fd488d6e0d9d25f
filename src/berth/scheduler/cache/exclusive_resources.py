"""Keys for the node resources that a pod uses exclusively: host ports, inline disks and claims."""

from collections.abc import Hashable, Iterator

from berth.api.types.containers import ContainerPort
from berth.api.types.pods import Pod
from berth.api.types.storage import Volume

type ResourceKey = tuple[Hashable, ...]
_ALL_ADDRESSES = "0.0.0.0"


def get_resource_keys(pod: Pod) -> set[ResourceKey]:
    """Return a general and a specific key for each resource of `pod`, so that a conflict is a lookup of either."""
    keys: set[ResourceKey] = set()
    for port in pod.spec.host_ports:
        keys |= {_get_port_key(port), (*_get_port_key(port), port.host_ip or _ALL_ADDRESSES)}
    for claim_key in list_claim_keys(pod):
        keys.add(get_claim_resource_key(claim_key))
    for volume in pod.spec.volumes:
        for disk_key, is_writable in _list_disks(volume):
            keys |= {disk_key, (*disk_key, is_writable)}
    return keys


def list_claim_keys(pod: Pod) -> Iterator[str]:
    """Yield "namespace/name" for each volume of `pod` that is backed by a claim."""
    for volume in pod.spec.volumes:
        if name := volume.get_claim_name(pod.metadata.name):
            yield f"{pod.metadata.namespace}/{name}"


def get_claim_resource_key(claim_key: str) -> ResourceKey:
    return ("claim", claim_key)


def get_port_conflict_keys(port: ContainerPort) -> list[ResourceKey]:
    if port.host_ip in ("", _ALL_ADDRESSES):
        return [_get_port_key(port)]
    return [(*_get_port_key(port), port.host_ip), (*_get_port_key(port), _ALL_ADDRESSES)]


def get_disk_conflict_keys(volume: Volume) -> list[ResourceKey]:
    return [disk_key if is_writable else (*disk_key, True) for disk_key, is_writable in _list_disks(volume)]


def _get_port_key(port: ContainerPort) -> ResourceKey:
    return ("port", port.protocol or "TCP", port.host_port)


def _list_disks(volume: Volume) -> Iterator[tuple[ResourceKey, bool]]:
    if disk := volume.aws_elastic_block_store:
        yield ("ebs", disk.volume_id), True  # cannot be shared even for reading
    if disk := volume.gce_persistent_disk:
        yield ("gce", disk.pd_name), not disk.read_only
    if disk := volume.iscsi:
        yield ("iscsi", disk.iqn), not disk.read_only
    if disk := volume.rbd:
        yield from ((("rbd", disk.pool, disk.image, monitor), not disk.read_only) for monitor in disk.monitors)
