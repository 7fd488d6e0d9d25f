"""What the DaemonSet controller adds to a pod template: tolerations, and node affinity for one node."""

from msgspec.structs import replace

from berth.api.meta.selectors import Requirement
from berth.api.types.affinity import Affinity, NodeAffinity
from berth.api.types.nodes import NO_EXECUTE, NO_SCHEDULE, NodeSelector, NodeSelectorTerm, Toleration
from berth.api.types.pods import Pod, PodSpec
from berth.api.well_known import NOT_READY_TAINT, UNREACHABLE_TAINT

_NAME_FIELD = "metadata.name"
_TOLERATIONS = (
    *(Toleration(key, "Exists", "", NO_EXECUTE) for key in (NOT_READY_TAINT, UNREACHABLE_TAINT)),
    *(
        Toleration(f"node.kubernetes.io/{name}", "Exists", "", NO_SCHEDULE)
        for name in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable", "network-unavailable")
    ),
)


def add_daemon_tolerations(spec: PodSpec) -> PodSpec:
    """Return `spec` with the DaemonSet tolerations.

    Each replaces an existing toleration that differs only in tolerationSeconds. The network-unavailable toleration is
    added only with hostNetwork.
    """
    added_tolerations = _TOLERATIONS if spec.host_network else _TOLERATIONS[:-1]
    existing_tolerations = [
        unbounded_toleration
        if (unbounded_toleration := replace(toleration, toleration_seconds=None)) in added_tolerations
        else toleration
        for toleration in spec.tolerations
    ]
    return replace(
        spec,
        tolerations=(
            *existing_tolerations,
            *(toleration for toleration in added_tolerations if toleration not in existing_tolerations),
        ),
    )


def pin_to_node(spec: PodSpec, node: str) -> PodSpec:
    """Return `spec` with its required node affinity replaced by one for `node`, keeping unaffected cached values."""
    affinity = spec.affinity or Affinity()
    node_selector = NodeSelector((NodeSelectorTerm(match_fields=(Requirement(_NAME_FIELD, "In", (node,)),)),))
    preferred_terms = affinity.node_affinity.preferred if affinity.node_affinity else ()
    pinned_spec = replace(spec, affinity=replace(affinity, node_affinity=NodeAffinity(node_selector, preferred_terms)))
    vars(pinned_spec).update(
        requests=spec.requests,
        container_qos_class=spec.container_qos_class,
        may_use_exclusive_resources=spec.may_use_exclusive_resources,
        affinity_terms=spec.affinity_terms,
    )
    return pinned_spec


def get_target_node(pod: Pod) -> str:
    """Return the node that `pod` is bound or pinned to, or "" if there is none."""
    affinity = pod.spec.affinity
    if pod.node or not (affinity and affinity.node_affinity and affinity.node_affinity.required):
        return pod.node
    for term in affinity.node_affinity.required.node_selector_terms:
        for field in term.match_fields:
            if field.key == _NAME_FIELD and field.operator == "In" and len(field.values) == 1:
                return field.values[0]
    return ""
