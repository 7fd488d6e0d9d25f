"""A pod's resize subresource: admission against the pod's node, and the write."""

from msgspec.structs import replace

from berth.api import node_features
from berth.api.releases import Feature
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodSpec
from berth.api.well_known import OS_LABEL
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.denials import Denial
from berth.simulator.apiserver.errors import build_denial_error
from berth.simulator.cluster import Cluster
from berth.simulator.kubelet.resize import list_shortages, mark_resize_pending


def resize_pod(cluster: Cluster, old: Pod, new: Pod) -> Pod:
    """Replace the stored pod `old` by its valid resize `new`. Raise StatusError if its node cannot support that."""
    if new.spec == old.spec:
        return operations.update_object(cluster, new)
    if old.node and Feature.RESIZE_ADMISSION in cluster.release:
        node = cluster.store.get(Node, old.node)
        if detail := _check_node(node, old.spec, new.spec) if node else f'node "{old.node}" not found':
            raise build_denial_error(new, Denial(detail))
    if old.status.phase == "Running":
        new = replace(new, status=mark_resize_pending(old, cluster.timestamp))
    return operations.update_object(cluster, new)


def _check_node(node: Node, old: PodSpec, new: PodSpec) -> str:
    """Return why `node` does not allow the resize from `old` to `new`, or "" if it does."""
    required_features = {
        node_features.POD_LEVEL_RESIZE: old.resources != new.resources,
        node_features.INIT_CONTAINER_RESIZE: any(
            before.resources != after.resources and not after.is_sidecar
            for before, after in zip(old.init_containers, new.init_containers, strict=True)
        ),
    }
    declared = node.status.declared_features
    if missing := [name for name, is_required in required_features.items() if is_required and name not in declared]:
        return f'pod update requires features {", ".join(missing)} which are not available on node "{node.key}"'
    if (node_os := node.metadata.labels.get(OS_LABEL, "linux")) != "linux":
        return f'pod resize is only supported on linux nodes, node "{node.key}" is "{node_os}"'
    figures = "; ".join(
        f"{shortage.resource}, requested: {shortage.requested}, allocatable: {shortage.allocatable}"
        for shortage in list_shortages(node, new.requests)
    )
    return figures and f"node didn't have enough allocatable resources: {figures}"
