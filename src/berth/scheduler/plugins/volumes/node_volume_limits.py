"""NodeVolumeLimits: a CSI driver attaches only so many volumes to a node."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from berth.api.releases import Feature
from berth.api.types.pods import Pod
from berth.api.types.storage import DiskSources, PersistentVolumeClaim
from berth.api.well_known import MIGRATED_PLUGINS_ANNOTATION
from berth.scheduler.cache.arrays import Amounts, Mask
from berth.scheduler.cache.columns import PluginColumn
from berth.scheduler.cache.node_info import NodeInfo
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.plugin import Handle
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult
from berth.scheduler.plugins.volumes.lister import STORAGE_EVENTS, VolumePlugin

type _VolumeId = tuple[str, str]  # the CSI driver, and its handle for the volume

# In-tree volume types are served, and counted, by these CSI drivers.
_EBS, _GCE, _AZURE = "ebs.csi.aws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com"
_CINDER, _PORTWORX = "cinder.csi.openstack.org", "pxd.portworx.com"
_PORTWORX_PLUGIN = "kubernetes.io/portworx-volume"
_DRIVER_BY_PROVISIONER = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/gce-pd": _GCE,
    "kubernetes.io/azure-disk": _AZURE,
    "kubernetes.io/cinder": _CINDER,
    _PORTWORX_PLUGIN: _PORTWORX,
}
_ALL_DRIVERS = frozenset(_DRIVER_BY_PROVISIONER.values())


class NodeVolumeLimits(VolumePlugin):
    name = "NodeVolumeLimits"
    requeue_events = ClusterEvent.POD_REMOVED | STORAGE_EVENTS

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        # These three are by driver.
        self._installed: defaultdict[str, PluginColumn] = defaultdict(partial(self.nodes.create_column, 0))
        self._limits: defaultdict[str, PluginColumn] = defaultdict(partial(self.nodes.create_column, math.inf))
        self._counts: defaultdict[str, PluginColumn] = defaultdict(partial(self.nodes.create_column, 0))
        # By the result of `_get_migrated_drivers`: 1 for the nodes that have it.
        self._migrations: defaultdict[frozenset[str], PluginColumn] = defaultdict(partial(self.nodes.create_column, 0))
        self._volumes_by_node: dict[str, set[_VolumeId]] = {}
        self._nodes_by_volume: dict[_VolumeId, set[str]] = {}

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterable[QueueingHint]:
        """The claims of other pods count towards the limit too."""
        return [QueueingHint(self.requeue_events, nodes=nodes)]

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        if not (self.storage.csi_nodes or self.storage.drivers) or not self._collect_pod_volumes([pod], _ALL_DRIVERS):
            return ()
        self._recount_changed_nodes()
        changed_rows = {} if delta is None else self._apply_delta(delta)
        nodes_by_required: dict[frozenset[_VolumeId], Mask] = {}  # in-tree volumes do not count on every node
        for migrated_drivers, column in self._migrations.items():
            required_volumes, nodes = frozenset(self._collect_pod_volumes([pod], migrated_drivers)), column.values > 0
            nodes_by_required[required_volumes] = nodes | nodes_by_required.get(required_volumes, False)
        results: list[FilterResult] = []
        for required_volumes, nodes in nodes_by_required.items():
            results += self._filter_by_installed_drivers(required_volumes, nodes)
            results += self._filter_by_limits(required_volumes, nodes, changed_rows)
        return results

    def _filter_by_limits(
        self, required: frozenset[_VolumeId], nodes: Mask, changed_rows: dict[int, set[_VolumeId]]
    ) -> Iterator[FilterResult]:
        for driver, required_count in sorted(Counter(driver for driver, _ in required).items()):
            volumes = {volume for volume in required if volume[0] == driver}
            counts, new_counts = self._counts[driver].values.copy(), np.full(self.nodes.size, required_count)
            for volume in volumes:
                new_counts[[self.cache.infos[name].row for name in self._nodes_by_volume.get(volume, ())]] -= 1
            for row, in_use in changed_rows.items():
                attached_volumes = in_use | self._collect_attached_volumes(self.nodes.names[row])
                counts[row], new_counts[row] = (
                    sum(volume[0] == driver for volume in attached_volumes),
                    len(volumes - in_use),
                )
            rejected_nodes = nodes & (new_counts > 0) & (counts + new_counts > self._limits[driver].values)
            explain_row = partial(self._explain_row, driver, counts, new_counts)
            yield FilterResult(self.name, rejected_nodes, "node(s) exceed max volume count", explain_row, True)

    def _filter_by_installed_drivers(self, volumes: frozenset[_VolumeId], nodes: Mask) -> Iterator[FilterResult]:
        for name in (
            sorted({driver for driver, _ in volumes}) if Feature.MISSING_CSI_DRIVER_FILTER in self.cache.release else ()
        ):
            if (driver := self.storage.drivers.get(name)) and driver.spec.prevent_pod_scheduling_if_missing:
                message = f"{name} CSI driver is not installed on the node"
                reasons = [FailureReason(self.name, message, FailureCause.MISSING_CSI_DRIVER, name)]
                rejected = nodes & (self._installed[name].values == 0)
                yield FilterResult(self.name, rejected, message, partial(_get_reasons, reasons), True)

    def _get_migrated_drivers(self, node_name: str) -> frozenset[str]:
        """Return the CSI drivers whose in-tree volumes count on the node."""
        if (csi_node := self.storage.csi_nodes.get(node_name)) is None:
            return frozenset()
        if Feature.PORTWORX_ALWAYS_MIGRATED in self.cache.release:
            return _ALL_DRIVERS
        plugins = csi_node.metadata.annotations.get(MIGRATED_PLUGINS_ANNOTATION, "").split(",")
        return _ALL_DRIVERS if _PORTWORX_PLUGIN in plugins else _ALL_DRIVERS - {_PORTWORX}

    def _recount_changed_nodes(self) -> None:
        changed_names = self.cache.pop_changed_nodes(self)
        for name in {*self.nodes.names, *self._volumes_by_node} if changed_names is None else changed_names:
            for volume in self._volumes_by_node.pop(name, ()):
                self._nodes_by_volume[volume].remove(name)
                if not self._nodes_by_volume[volume]:
                    del self._nodes_by_volume[volume]
            if (info := self.cache.infos.get(name)) is not None and info.row >= 0:
                self._count_node(info)

    def _count_node(self, info: NodeInfo) -> None:
        migrated_drivers = self._get_migrated_drivers(info.name)
        in_use = self._volumes_by_node[info.name] = self._collect_pod_volumes(info.pods.values(), migrated_drivers)
        for volume in in_use:
            self._nodes_by_volume.setdefault(volume, set()).add(info.name)
        for counts in (*self._counts.values(), *self._installed.values(), *self._migrations.values()):
            counts.values[info.row] = 0
        self._migrations[migrated_drivers].values[info.row] = 1
        for driver, _ in in_use | self._collect_attached_volumes(info.name):
            self._counts[driver].values[info.row] += 1
        for limits in self._limits.values():
            limits.values[info.row] = math.inf
        csi_node = self.storage.csi_nodes.get(info.name)
        for node_driver in (csi_node.spec.drivers or ()) if csi_node else ():
            self._installed[node_driver.name].values[info.row] = 1
            if node_driver.allocatable and node_driver.allocatable.count is not None:
                self._limits[node_driver.name].values[info.row] = node_driver.allocatable.count

    def _apply_delta(self, delta: PodDelta) -> dict[int, set[_VolumeId]]:
        """Return the volumes in use on each row that `delta` changes. A shared volume counts once, so sums won't do."""
        pods_by_row: dict[int, dict[str, Pod]] = {}
        for row, pod, is_added in delta.list_changes("volumes", lambda other: bool(other.spec.volumes)):
            if row not in pods_by_row:
                pods_by_row[row] = dict(self.nodes.infos[row].pods)
            if is_added:
                pods_by_row[row][pod.key] = pod
            else:
                del pods_by_row[row][pod.key]
        return {
            row: self._collect_pod_volumes(pods.values(), self._get_migrated_drivers(self.nodes.names[row]))
            for row, pods in pods_by_row.items()
        }

    def _collect_pod_volumes(self, pods: Iterable[Pod], migrated_drivers: frozenset[str]) -> set[_VolumeId]:
        volumes: set[_VolumeId | None] = set()
        for pod in pods:
            if pod.spec.volumes:
                volumes.update(_get_in_tree_volume_id(volume, migrated_drivers) for volume in pod.spec.volumes)
                volumes.update(
                    self._get_claim_volume_id(claim, migrated_drivers) for claim in self.storage.list_claims(pod)
                )
        return {volume for volume in volumes if volume}

    def _collect_attached_volumes(self, node_name: str) -> set[_VolumeId]:
        """Return the volumes that a VolumeAttachment holds on the node, whether or not a pod uses them."""
        return {
            (attachment.spec.attacher, volume.spec.csi.volume_handle)
            for attachment in self.storage.attachments_by_node.get(node_name, {}).values()
            if (volume := self.storage.volumes.get(attachment.spec.source.persistent_volume_name or ""))
            and volume.spec.csi
        }

    def _get_claim_volume_id(self, claim: PersistentVolumeClaim, migrated_drivers: frozenset[str]) -> _VolumeId | None:
        if volume := self.storage.volumes.get(claim.spec.volume_name):
            csi = volume.spec.csi
            return (csi.driver, csi.volume_handle) if csi else _get_in_tree_volume_id(volume.spec, migrated_drivers)
        if (storage_class := self.storage.classes.get(claim.class_name)) is None:
            return None
        driver = _DRIVER_BY_PROVISIONER.get(storage_class.provisioner)
        if driver and driver not in migrated_drivers:
            return None
        return driver or storage_class.provisioner, f"claim {claim.key}"

    def _explain_row(self, driver: str, counts: Amounts, new_counts: Amounts, row: int) -> Iterator[FailureReason]:
        limit, count, new_count = int(self._limits[driver].values[row]), int(counts[row]), int(new_counts[row])
        text = f"{driver} can attach {limit} here, has {count}, and the pod needs {new_count} more"
        yield FailureReason(self.name, text, FailureCause.ATTACH_LIMIT, driver)


def _get_reasons(reasons: list[FailureReason], row: int) -> list[FailureReason]:
    return reasons


def _get_in_tree_volume_id(disks: DiskSources, migrated_drivers: frozenset[str]) -> _VolumeId | None:
    for driver, disk in (
        (_EBS, disks.aws_elastic_block_store),
        (_GCE, disks.gce_persistent_disk),
        (_AZURE, disks.azure_disk),
        (_CINDER, disks.cinder),
        (_PORTWORX, disks.portworx_volume),
    ):
        if disk and driver in migrated_drivers:
            return driver, disk.volume_id or disk.pd_name or disk.disk_uri
    return None
