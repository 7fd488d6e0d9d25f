"""Classifies taints and nodes by purpose, and finds tolerations that almost match a taint."""

from collections.abc import Iterable

from berth.analysis.typos import find_key_correction
from berth.api.suggestions import find_typo_correction
from berth.api.types.nodes import Node, Taint, Toleration
from berth.api.well_known import CONTROL_PLANE_ROLES

# Set by Kubernetes, cloud providers and autoscalers while a node is unhealthy, starting or about to be removed.
_CONDITION_TAINT_PREFIXES = (
    *("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cilium.io/", "node.cluster.x-k8s.io/"),
    *("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupt", "karpenter.sh/unregistered"),
)


def is_control_plane_taint(taint: Taint) -> bool:
    return taint.key in (*CONTROL_PLANE_ROLES, "CriticalAddonsOnly")


def has_control_plane_role(node: Node) -> bool:
    return not node.metadata.labels.keys().isdisjoint(CONTROL_PLANE_ROLES)


def is_control_plane_node(node: Node) -> bool:
    """Return whether a role label or a taint reserves `node` for the control plane or for critical add-ons."""
    return has_control_plane_role(node) or any(map(is_control_plane_taint, node.spec.taints))


def is_condition_taint(taint: Taint) -> bool:
    return taint.key.startswith(_CONDITION_TAINT_PREFIXES) or taint.key.endswith("/agent-not-ready")


def find_near_miss_toleration(taint: Taint, tolerations: Iterable[Toleration]) -> Toleration | None:
    """Return the first of `tolerations` that misses `taint` only by its effect, an empty value or a typo."""
    for toleration in tolerations:
        key, value = toleration.key, toleration.value
        value_matches = toleration.operator == "Exists" or value == taint.value
        if key == taint.key:
            if value_matches or not value or not taint.value or find_typo_correction(value, [taint.value]):
                return toleration
        elif value_matches:
            find_correction = find_typo_correction if "/" in key else find_key_correction
            if find_correction(key, [taint.key]):
                return toleration
    return None
