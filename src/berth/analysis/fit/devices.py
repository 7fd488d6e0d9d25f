"""The devices of the nodes that `--add` describes: copies from an existing node like them, or else generic ones."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from berth.analysis.node_devices import copy_slices, count_devices, group_slices_by_node
from berth.api.meta.objects import Object
from berth.api.types.devices import DeviceClass, ResourceSlice
from berth.api.types.nodes import Node
from berth.api.well_known import ARCH_LABEL, BETA_REGION, BETA_ZONE, OS_LABEL, REGION, ZONE
from berth.manifests.device_templates import list_resource_slices
from berth.manifests.loader import Manifest
from berth.manifests.node_spec import NodeGroupSpec, make_device_objects
from berth.simulator.cluster import Cluster

_GENERIC_LABELS = (ZONE, BETA_ZONE, REGION, BETA_REGION, OS_LABEL, ARCH_LABEL)  # these identify no node pool


class DeviceSource:
    """Builds the device objects of new nodes of `group`, from the nodes that `cluster` has now."""

    def __init__(self, cluster: Cluster, group: NodeGroupSpec, manifests: Iterable[Manifest]) -> None:
        self._cluster = cluster
        self._model_slices = _find_model_slices(cluster.store.get_all(Node), group_slices_by_node(cluster), group)
        generic_devices = {driver: count for driver, count in group.devices.items() if driver not in self._model_slices}
        self._generic_group = replace(group, devices=generic_devices)
        self._existing_slices = list_resource_slices(cluster.store.get_all(ResourceSlice).values(), manifests)
        self.has_devices = bool(self._model_slices or generic_devices)

    def build_objects(self, nodes: list[Node]) -> list[Object]:
        """Return the ResourceSlices of `nodes`, and the DeviceClasses that the cluster lacks for generic devices."""
        slices = [item for driver_slices in self._model_slices.values() for item in driver_slices]
        copies = [copy for node in nodes for copy in copy_slices(slices, node.key)]
        class_names = self._cluster.store.get_all(DeviceClass)
        return copies + (
            make_device_objects(self._generic_group, nodes, class_names, self._existing_slices) if nodes else []
        )

    def list_assumptions(self) -> list[str]:
        return [
            f"New nodes have the same {driver} devices as {slices[0].spec.node_name}."
            for driver, slices in self._model_slices.items()
        ]


def _find_model_slices(
    nodes: Mapping[str, Node], slices_by_node: Mapping[str, list[ResourceSlice]], group: NodeGroupSpec
) -> dict[str, list[ResourceSlice]]:
    """Return, by driver, the slices of the first node that has the labels of `group` and its number of devices.

    If `group` has labels but no `devices=`, its drivers are those that every node with these labels has.
    """
    labels = {key: value for key, value in group.labels.items() if key not in _GENERIC_LABELS}
    if not slices_by_node or not (labels or group.devices):
        return {}
    names = sorted(name for name, node in nodes.items() if labels.items() <= node.metadata.labels.items())
    counts_by_node = {name: count_devices(slices_by_node.get(name, ())) for name in names}
    models = {}
    for driver, count in (group.devices or _find_common_devices(counts_by_node.values())).items():
        if model := next((name for name, counts in counts_by_node.items() if counts[driver] == count), None):
            models[driver] = [item for item in slices_by_node[model] if item.spec.driver == driver]
    return models


def _find_common_devices(device_counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    """Return the entries of the first of `device_counts` whose driver all the others have too."""
    first, *others = list(device_counts) or [{}]
    return {driver: count for driver, count in first.items() if all(driver in other for other in others)}
