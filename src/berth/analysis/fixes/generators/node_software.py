"""Changes for a node that lacks a CSI driver or a kubelet feature. kubectl can make neither."""

from collections.abc import Iterator

from msgspec.structs import replace

from berth.analysis.fixes.changes import Change, ChangeKind, Cost
from berth.analysis.fixes.commands import Action
from berth.analysis.fixes.targets import FixTarget
from berth.api.codec import from_document
from berth.api.types.nodes import Node
from berth.api.types.storage import CSINode, NodeDriver
from berth.simulator.cluster import Cluster


def propose_driver_installation(target: FixTarget, node: Node, driver_name: str) -> Iterator[Change]:
    def register_driver(cluster: Cluster) -> None:
        document = {"apiVersion": CSINode.group_version, "kind": CSINode.kind, "metadata": {"name": node.key}}
        csi_node = cluster.store.get(CSINode, node.key) or from_document(document)
        assert isinstance(csi_node, CSINode)
        drivers = (*(csi_node.spec.drivers or ()), NodeDriver(driver_name))
        cluster.store.put(replace(csi_node, spec=replace(csi_node.spec, drivers=drivers)))

    summary = f"install the CSI driver {driver_name} on {node.key}"
    trade_off = "The driver's node plugin, usually a DaemonSet, must run there."
    yield Change(
        ChangeKind.INSTALL_CSI_DRIVER, summary, trade_off, Cost.NEW_CAPACITY, actions=(Action((), register_driver),)
    )


def propose_kubelet_upgrade(target: FixTarget, node: Node, feature: str) -> Iterator[Change]:
    def declare_feature(cluster: Cluster) -> None:
        if stored_node := cluster.store.get(Node, node.key):
            status = replace(stored_node.status, declared_features=(*stored_node.status.declared_features, feature))
            cluster.store.put(replace(stored_node, status=status))

    summary = f"run a kubelet with the feature {feature} on {node.key}"
    trade_off = "The kubelet must be upgraded, or restarted with that feature gate."
    yield Change(
        ChangeKind.UPGRADE_KUBELET, summary, trade_off, Cost.NEW_CAPACITY, actions=(Action((), declare_feature),)
    )
