"""The defaults that the API server sets on pods but not on templates. All functions are idempotent."""

from msgspec.structs import replace

from berth.api.meta.objects import Labels
from berth.api.meta.quantities import Quantity, format_quantity, parse_milli
from berth.api.meta.selectors import LabelSelector, Requirement
from berth.api.types.affinity import Affinity, PodAffinity, PodAffinityTerm, SpreadConstraint
from berth.api.types.containers import Container, Resources
from berth.api.types.pod_resources import aggregate_container_resources, get_container_limits, get_container_requests
from berth.api.types.pods import PodSpec


def with_pod_defaults(spec: PodSpec) -> PodSpec:
    """Apply `with_container_defaults`, and default the pod-level requests if `spec` has pod-level limits."""
    spec = with_container_defaults(spec)
    if spec.resources and spec.resources.limits:
        requests = _default_pod_level_requests(spec, spec.resources)
        if requests != spec.resources.requests:
            spec = replace(spec, resources=replace(spec.resources, requests=requests))
    return spec


def with_late_pod_level_defaults(spec: PodSpec) -> PodSpec:
    """Default the pod-level requests and limits of `spec`, if it sets any, from those of its admitted containers."""
    if spec.resources is None or not (spec.resources.requests or spec.resources.limits):
        return spec
    container_limits = aggregate_container_resources(spec, get_container_limits)
    limits: dict[str, Quantity] = {
        name: format_quantity(milli, binary=True)
        for name, milli in container_limits.items()
        if name.startswith("hugepages-") and name not in spec.resources.requests
    }
    limits |= spec.resources.limits
    requests = _default_pod_level_requests(spec, replace(spec.resources, limits=limits))
    containers = spec.containers + spec.init_containers
    for name, request in requests.items():
        if name not in limits and all(name in container.resources.limits for container in containers):
            total = container_limits.get(name, 0)
            limits[name] = request if parse_milli(request) > total else format_quantity(total, binary=name != "cpu")
    resources = replace(spec.resources, requests=requests, limits=limits)
    return spec if resources == spec.resources else replace(spec, resources=resources)


def with_container_defaults(spec: PodSpec) -> PodSpec:
    """Default absent requests to limits, and hostPort to containerPort under hostNetwork.

    Returns `spec` itself if nothing is absent.
    """
    for container in spec.containers + spec.init_containers:
        if _default_container(container, spec.host_network) is not container:
            spec = replace(
                spec,
                containers=tuple(_default_container(item, spec.host_network) for item in spec.containers),
                init_containers=tuple(_default_container(item, spec.host_network) for item in spec.init_containers),
            )
            break
    return spec


def with_label_keys_merged(spec: PodSpec, labels: Labels) -> PodSpec:
    """Add `matchLabelKeys` and `mismatchLabelKeys` to the selectors. Returns `spec` itself if it has none."""
    for constraint in spec.topology_spread_constraints:
        if constraint.match_label_keys:
            constraints = tuple(_merge_constraint_label_keys(item, labels) for item in spec.topology_spread_constraints)
            spec = replace(spec, topology_spread_constraints=constraints)
            break
    if (affinity := spec.affinity) and (
        _has_label_keys(affinity.pod_affinity) or _has_label_keys(affinity.pod_anti_affinity)
    ):
        pod_affinity, anti_affinity = (
            _merge_affinity_label_keys(terms, labels) for terms in (affinity.pod_affinity, affinity.pod_anti_affinity)
        )
        spec = replace(spec, affinity=Affinity(affinity.node_affinity, pod_affinity, anti_affinity))
    return spec


def _default_container(container: Container, host_network: bool) -> Container:
    resources = container.resources
    if resources.limits and not resources.limits.keys() <= resources.requests.keys():
        container = replace(container, resources=replace(resources, requests=resources.limits | resources.requests))
    if host_network and any(not port.host_port for port in container.ports):
        ports = tuple(replace(port, host_port=port.host_port or port.container_port) for port in container.ports)
        container = replace(container, ports=ports)
    return container


def _default_pod_level_requests(spec: PodSpec, resources: Resources) -> dict[str, str | int | float]:
    container_totals = {
        name: format_quantity(milli, binary=name == "memory")
        for name, milli in aggregate_container_resources(spec, get_container_requests).items()
        if name in ("cpu", "memory")
    }
    return {**resources.limits, **container_totals, **resources.requests}


def _has_label_keys(terms: PodAffinity | None) -> bool:
    if terms is None:
        return False
    for term in terms.required:
        if term.match_label_keys or term.mismatch_label_keys:
            return True
    for preferred_term in terms.preferred:
        if preferred_term.pod_affinity_term.match_label_keys or preferred_term.pod_affinity_term.mismatch_label_keys:
            return True
    return False


def _merge_affinity_label_keys(terms: PodAffinity | None, labels: Labels) -> PodAffinity | None:
    def merge_term(term: PodAffinityTerm) -> PodAffinityTerm:
        selector = _add_label_key_requirements(term.label_selector, term.match_label_keys, "In", labels)
        return replace(
            term, label_selector=_add_label_key_requirements(selector, term.mismatch_label_keys, "NotIn", labels)
        )

    if terms is None:
        return None
    preferred = tuple(
        replace(weighted_term, pod_affinity_term=merge_term(weighted_term.pod_affinity_term))
        for weighted_term in terms.preferred
    )
    return PodAffinity(tuple(map(merge_term, terms.required)), preferred)


def _merge_constraint_label_keys(constraint: SpreadConstraint, labels: Labels) -> SpreadConstraint:
    selector = _add_label_key_requirements(constraint.label_selector, constraint.match_label_keys, "In", labels)
    return replace(constraint, label_selector=selector)


def _add_label_key_requirements(
    selector: LabelSelector | None, keys: tuple[str, ...], operator: str, labels: Labels
) -> LabelSelector | None:
    if selector is None:
        return None
    # A pod read from a cluster was merged at its creation, perhaps with labels that it no longer has.
    merged_keys = {requirement.key for requirement in selector.match_expressions if requirement.operator == operator}
    added = tuple(
        Requirement(key, operator, (labels[key],)) for key in keys if key in labels and key not in merged_keys
    )
    return replace(selector, match_expressions=selector.match_expressions + added)
