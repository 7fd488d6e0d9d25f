"""The backends that receive a Service's connections, and the reason that each other selected pod does not."""

from collections import Counter

import msgspec
from msgspec import Struct

from berth.analysis.results import Reference
from berth.api.meta.objects import find_condition
from berth.api.meta.selectors import build_selector
from berth.api.suggestions import find_closest_match
from berth.api.types.network import Endpoint, EndpointPort, Endpoints, EndpointSlice, Service
from berth.api.types.pods import Pod
from berth.simulator.apiserver.service_allocator import get_cluster_ips
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.volumes.provisioner import INPUT_KINDS
from berth.simulator.network.api_service import API_SERVICE_KEY
from berth.simulator.network.backends import is_headless, resolve_target_port, selects_pods
from berth.simulator.network.dns import get_endpoint_label
from berth.simulator.network.endpoints import EndpointsController

_OTHER_NAMESPACE_WEIGHT = 1 << 20  # a full match in another namespace outranks any number of partial matches

type _EndpointEntry = tuple[Endpoint, tuple[EndpointPort, ...]]


class Route(Struct, gc=False):
    name: str
    protocol: str
    port: int | None  # the Service's port; None for a headless Service, whose clients connect to `target_port`
    target_port: int | None
    node_port: int | None = None


class Backend(Struct):
    address: str
    pod: Reference | None  # None for a manually managed endpoint
    node: str | None
    ports: list[Route]


class ExcludedPod(Reference):
    reason: str


class Traffic(Reference, kw_only=True, gc=True):
    """The routing of one Service, which `namespace` and `name` identify."""

    type: str  # the Service's type, or Headless
    cluster_ips: list[str] = []
    backends: list[Backend] = []
    left_out: list[ExcludedPod] = []  # pods that match the selector but receive no traffic
    problems: list[str] = []
    known: bool = True  # False if the Service may have backends that the input does not list


def compute_traffic(
    cluster: Cluster, service: Service, client: Pod | None, ip_family: str, endpoint_label: str = ""
) -> Traffic:
    """Return the routing from `client` to `service`, or only to the endpoint whose DNS label is `endpoint_label`."""
    spec, metadata = service.spec, service.metadata
    service_type = "Headless" if is_headless(service) else spec.type
    traffic = Traffic(metadata.namespace, metadata.name, type=service_type, cluster_ips=list(get_cluster_ips(service)))
    if spec.type == "ExternalName":
        return traffic
    slices = cluster.get_controller(EndpointsController).list_slices(service)
    if spec.ip_families and all(endpoint_slice.address_type != ip_family for endpoint_slice in slices):
        ip_family = spec.ip_families[0]
    entries = [
        (endpoint, endpoint_slice.ports or ())
        for endpoint_slice in slices
        if endpoint_slice.address_type == ip_family
        for endpoint in endpoint_slice.endpoints or ()
        if endpoint.addresses and endpoint_label in ("", get_endpoint_label(endpoint))
    ]
    is_proxied = not endpoint_label and not is_headless(service)
    if is_proxied and spec.internal_traffic_policy == "Local":
        entries = _apply_local_traffic_policy(traffic, entries, client)
    usable_entries = [(endpoint, ports) for endpoint, ports in entries if endpoint.conditions.ready is not False]
    if is_proxied and not usable_entries:
        usable_entries = [(endpoint, ports) for endpoint, ports in entries if endpoint.conditions.serving]
        if usable_entries:
            traffic.problems.append("No endpoint is ready, so connections go to pods that are terminating.")
    backends = (_build_backend(service, *entry, is_proxied=is_proxied) for entry in usable_entries)
    traffic.backends = [backend for backend in backends if backend.ports or not is_proxied]
    if selects_pods(service):
        _diagnose_selected_pods(traffic, cluster, service, endpoint_label)
    elif not slices and _has_unknown_endpoints(cluster, service):
        traffic.known = False
        traffic.problems.append("It has no selector, and the cluster lists no Endpoints or EndpointSlices.")
    elif not traffic.backends:
        traffic.problems.append(
            "The port names of its manually managed endpoints match none of its own."
            if usable_entries
            else "It has no selector, and no Endpoints or EndpointSlice with a ready address was written for it."
        )
    return traffic


def _has_unknown_endpoints(cluster: Cluster, service: Service) -> bool:
    """Return whether `service` comes from a real cluster, and the input lists no Endpoints or EndpointSlice."""
    has_uid = "uid" in msgspec.json.decode(service.source or b"{}").get("metadata", ())
    input_has_no_endpoints = cluster.state[INPUT_KINDS].keys().isdisjoint((Endpoints.kind, EndpointSlice.kind))
    return (has_uid or service.key == API_SERVICE_KEY) and input_has_no_endpoints


def _apply_local_traffic_policy(
    traffic: Traffic, entries: list[_EndpointEntry], client: Pod | None
) -> list[_EndpointEntry]:
    """Note the policy in `traffic`, and return the `entries` on the node of `client`, or all if that is unknown."""
    location = "its own node; name the client with --from" if client is None else client.node or "its own node"
    traffic.problems.append(f"Its internalTrafficPolicy is Local: the client reaches only the pods on {location}.")
    return [entry for entry in entries if client is None or not client.node or entry[0].node_name == client.node]


def _build_backend(
    service: Service, endpoint: Endpoint, ports: tuple[EndpointPort, ...], *, is_proxied: bool
) -> Backend:
    target_ports = {(port.name or "", port.protocol): port.port for port in ports}
    routes = [
        Route(port.name, port.protocol, port.port if is_proxied else None, target_port, port.node_port or None)
        for port in service.spec.ports
        if (target_port := target_ports.get((port.name, port.protocol)))
    ]
    target = endpoint.target_ref
    pod = Reference(target.namespace, target.name) if target else None
    return Backend(endpoint.addresses[0], pod, endpoint.node_name, routes)


def _diagnose_selected_pods(traffic: Traffic, cluster: Cluster, service: Service, endpoint_label: str) -> None:
    """Add to `traffic` the selected pods that are not backends, and any selector or targetPort mismatch."""
    selector, namespace = build_selector(service.spec.selector), service.metadata.namespace
    pods = sorted(cluster.store.select_pods(namespace, selector), key=lambda pod: pod.key)
    if not pods:
        hint = _describe_closest_pods(cluster, service)
        traffic.problems.append(f"Its selector {selector} matches no pod in {namespace}.{hint}")
    if endpoint_label:
        pods = [pod for pod in pods if endpoint_label in (pod.metadata.name, pod.spec.hostname)]
    backend_names = {backend.pod.name for backend in traffic.backends if backend.pod}
    for pod in pods:
        if pod.metadata.name not in backend_names:
            reason = _get_exclusion_reason(service, pod, endpoint_label)
            traffic.left_out.append(ExcludedPod(namespace, pod.metadata.name, reason))
    for port in service.spec.ports:
        if traffic.backends and all(resolve_target_port(port, pod.spec) is None for pod in pods):
            traffic.problems.append(f"Port {port.port} has no endpoint: no pod has a port named {port.target_port}.")


def _get_exclusion_reason(service: Service, pod: Pod, endpoint_label: str) -> str:
    if not pod.is_active:
        return f"it has ended ({pod.status.reason or pod.status.phase})" if pod.finished else "it is terminating"
    if not pod.node:
        condition = find_condition(pod.status.conditions, "PodScheduled")
        return f"it is Pending: {condition.message}" if condition and condition.message else "it is Pending"
    if endpoint_label and (pod.spec.hostname, pod.spec.subdomain) != (endpoint_label, service.metadata.name):
        return f"a pod has this name only if it sets hostname: {endpoint_label} and subdomain: {service.metadata.name}"
    if not pod.ready:
        states = (status.state for status in pod.status.container_statuses + pod.status.init_container_statuses)
        waiting_reason = next((state.waiting.reason for state in states if state and state.waiting), "")
        return f"it is not Ready ({waiting_reason})" if waiting_reason else "it is not Ready"
    missing_ports = [
        str(port.target_port) for port in service.spec.ports if resolve_target_port(port, pod.spec) is None
    ]
    if missing_ports and len(missing_ports) == len(service.spec.ports):
        return f"it has no port named {' or '.join(missing_ports)}"
    if service.spec.internal_traffic_policy == "Local":
        return f"it is on another node, {pod.node}"
    return "it has no address of this family"


def _describe_closest_pods(cluster: Cluster, service: Service) -> str:
    """Describe the most common way that pods miss the selector of `service` by one label or by their namespace."""
    selector, hint_weights = service.spec.selector, Counter[str]()
    for pod in cluster.store.get_all(Pod).values():
        labels = pod.metadata.labels
        mismatched_keys = [key for key, value in selector.items() if labels.get(key) != value]
        if not mismatched_keys:
            hint = f" Pods in {pod.metadata.namespace} match, but a Service selects only in its own namespace."
            hint_weights[hint] += _OTHER_NAMESPACE_WEIGHT
        elif len(mismatched_keys) == 1 and pod.metadata.namespace == service.metadata.namespace:
            key = mismatched_keys[0]
            if key in labels and (len(selector) > 1 or find_closest_match(selector[key], [labels[key]])):
                hint_weights[f" The nearest pods have {key}={labels[key]}."] += 1
            elif len(selector) > 1:
                hint_weights[f" The nearest pods lack the label {key}."] += 1
    return hint_weights.most_common(1)[0][0] if hint_weights else ""
