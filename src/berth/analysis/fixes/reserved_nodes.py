"""Identifies the nodes that are reserved for other pods: GPU, dedicated, add-on and control-plane nodes."""

import re
from collections.abc import Iterable

from berth.analysis.taints import find_near_miss_toleration, is_condition_taint, is_control_plane_node
from berth.api.meta.quantities import parse_milli
from berth.api.types.nodes import PREFER_NO_SCHEDULE, Node, Taint
from berth.api.types.pods import PodSpec
from berth.api.well_known import HOSTNAME_LABEL
from berth.scheduler.cache.node_table import get_node_constraints

_ACCELERATOR_RESOURCE = re.compile(r"^nvidia\.com/|/.*(gpu|tpu|neuron|gaudi|fpga)|^gpu\.", re.IGNORECASE)
_GENERIC_VALUES = ("", "true", "yes", "present")  # of taints; a label with the same value identifies nothing


def is_reserved_for_others(node: Node, spec: PodSpec, cluster_nodes: Iterable[Node]) -> bool:
    """Return whether `node` has a special purpose that `spec` does not request. Its taints decide, if it has any."""
    if taints := _get_reserving_taints(node):
        return not all(is_intended_for(spec, node, taint) for taint in taints)
    if not _has_special_purpose(node) or _requests_accelerator(spec, node) or _selects_by_name(spec, node):
        return False
    labels = node.metadata.labels
    if any(_is_dedicated_key(key) and labels.get(key) == value for key, value in _list_selected_labels(spec)):
        return False
    return any(not _has_special_purpose(other) and not _get_reserving_taints(other) for other in cluster_nodes)


def is_intended_for(spec: PodSpec, node: Node, taint: Taint) -> bool:
    """Return whether `spec` targets what `taint` reserves: by a resource request, a toleration or a node selector."""
    if spec.requests.get_amount(taint.key) or _requests_accelerator(spec, node) or _selects_by_name(spec, node):
        return True
    return find_near_miss_toleration(taint, spec.tolerations) is not None or any(
        key == taint.key or (value == taint.value and value not in _GENERIC_VALUES)
        for key, value in _list_selected_labels(spec)
        if node.metadata.labels.get(key) == value
    )


def _get_reserving_taints(node: Node) -> list[Taint]:
    return [taint for taint in node.spec.taints if taint.effect != PREFER_NO_SCHEDULE and not is_condition_taint(taint)]


def _has_special_purpose(node: Node) -> bool:
    return (
        bool(_get_accelerators(node))
        or is_control_plane_node(node)
        or any(map(_is_dedicated_key, node.metadata.labels))
    )


def _is_dedicated_key(label_key: str) -> bool:
    return label_key.rpartition("/")[2] == "dedicated"


def _get_accelerators(node: Node) -> list[str]:
    resources = node.allocatable.items()
    return [name for name, quantity in resources if _ACCELERATOR_RESOURCE.search(name) and parse_milli(quantity)]


def _requests_accelerator(spec: PodSpec, node: Node) -> bool:
    return any(map(spec.requests.get_amount, _get_accelerators(node)))


def _selects_by_name(spec: PodSpec, node: Node) -> bool:
    return (HOSTNAME_LABEL, node.metadata.labels.get(HOSTNAME_LABEL)) in _list_selected_labels(spec)


def _list_selected_labels(spec: PodSpec) -> list[tuple[str, str]]:
    """Return the label keys and values that `nodeSelector` and the required node affinity accept."""
    selector, required_affinity = get_node_constraints(spec)
    terms = required_affinity.node_selector_terms if required_affinity else ()
    affinity_labels = [
        (requirement.key, value)
        for term in terms
        for requirement in term.match_expressions
        if requirement.operator == "In"
        for value in requirement.values
    ]
    return [*selector, *affinity_labels]
