"""The endpoints of a Service: its pods and their target ports."""

from berth.api.types.network import Endpoint, EndpointConditions, EndpointPort, Service, ServicePort
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.storage import ObjectReference
from berth.simulator.apiserver.service_allocator import HEADLESS
from berth.simulator.kubelet.pod_ips import get_pod_ip

type Ports = tuple[EndpointPort, ...]


def selects_pods(service: Service) -> bool:
    return bool(service.spec.selector) and service.spec.type != "ExternalName"


def is_headless(service: Service) -> bool:
    return service.spec.cluster_ip == HEADLESS


def get_ip_families(service: Service) -> tuple[str, ...]:
    return service.spec.ip_families or ("IPv6" if ":" in service.spec.cluster_ip else "IPv4",)


def resolve_target_port(port: ServicePort, spec: PodSpec) -> int | None:
    """Return the number of `port.target_port` in `spec`, or None if it is a name that no container declares."""
    if not isinstance(port.target_port, str):
        return port.target_port or port.port
    for container in spec.long_running_containers:
        for container_port in container.ports:
            if container_port.name == port.target_port and (container_port.protocol or "TCP") == port.protocol:
                return container_port.container_port
    return None


def resolve_endpoint_ports(service: Service, spec: PodSpec) -> Ports:
    targets = ((port, resolve_target_port(port, spec)) for port in service.spec.ports)
    return tuple(
        EndpointPort(port.name, number, port.protocol, port.app_protocol) for port, number in targets if number
    )


def has_target_port(service: Service, spec: PodSpec) -> bool:
    """Return whether any port of `service` resolves in `spec`, or `service` has no ports."""
    return not service.spec.ports or any(resolve_target_port(port, spec) for port in service.spec.ports)


def is_ready_for(service: Service, pod: Pod) -> bool:
    """Return the `ready` condition of the endpoint of `pod` in `service`."""
    return service.spec.publish_not_ready_addresses or (pod.metadata.deletion_timestamp is None and pod.ready)


def build_endpoint(service: Service, pod: Pod, family: str, node: Node | None) -> Endpoint | None:
    """Return the endpoint of `pod`, which `service` selects, or None if it has no IP in `family` or has finished."""
    address, meta = get_pod_ip(pod, family), pod.metadata
    if not address or pod.finished:
        return None
    return Endpoint(
        addresses=(address,),
        conditions=EndpointConditions(is_ready_for(service, pod), pod.ready, pod.terminating),
        hostname=(pod.spec.subdomain == service.metadata.name and pod.spec.hostname) or None,
        node_name=pod.node or None,
        zone=(node and node.zone) or None,
        target_ref=ObjectReference("", Pod.kind, meta.namespace, meta.name, meta.uid),
    )
