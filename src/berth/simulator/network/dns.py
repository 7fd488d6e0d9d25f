"""The records of cluster DNS, as CoreDNS serves them under kubeadm's configuration."""

from collections.abc import Iterator
from ipaddress import ip_address

from msgspec import Struct

from berth.api.meta.objects import Namespace, make_key
from berth.api.types.network import Endpoint, EndpointPort, EndpointSlice, Service
from berth.api.well_known import SERVICE_NAME_LABEL
from berth.simulator.apiserver.service_allocator import ServiceAllocator, get_cluster_ips
from berth.simulator.cluster import Cluster
from berth.simulator.network.backends import is_headless
from berth.simulator.network.endpoints import EndpointsController

ZONE = "cluster.local."
TTL = 30
NOERROR, NXDOMAIN = "NOERROR", "NXDOMAIN"
_MAX_CNAME_DEPTH = 8


class DnsRecord(Struct, frozen=True, gc=False):
    """A resource record. Names end in a dot, and `value` is in zone file syntax."""

    name: str
    type: str
    value: str
    ttl: int = TTL


class DnsReply(Struct, frozen=True):
    """NOERROR without answers is NODATA. NODATA and NXDOMAIN responses carry `SOA` as their authority."""

    rcode: str
    answers: tuple[DnsRecord, ...] = ()
    additional: tuple[DnsRecord, ...] = ()
    service: Service | None = None  # the Service that the queried name belongs to
    endpoint_label: str = ""  # the label of one of its endpoints, if the name has one


SOA = DnsRecord(ZONE, "SOA", f"ns.dns.{ZONE} hostmaster.{ZONE} 1 7200 1800 86400 {TTL}")
_NAME_SERVER = f"ns.dns.{ZONE}"


def resolve_query(cluster: Cluster, name: str, record_type: str, _depth: int = 0) -> DnsReply | None:
    """Return the reply to a query for the FQDN `name`, or None if CoreDNS would forward it upstream."""
    name = name.lower().removesuffix(".") + "."
    if name.endswith((".in-addr.arpa.", ".ip6.arpa.")):
        return _resolve_reverse(cluster, name) if record_type == "PTR" else None
    if name != ZONE and not name.endswith(f".{ZONE}"):
        return None
    namespaces = cluster.store.get_all(Namespace)
    match name.removesuffix(ZONE).split(".")[:-1]:
        case []:
            return _build_reply(record_type, SOA, DnsRecord(ZONE, "NS", _NAME_SERVER))
        case ["dns-version"]:
            return _build_reply(record_type, DnsRecord(name, "TXT", "1.1.0", 28800))
        case ["svc" | "pod"]:
            return DnsReply(NOERROR)
        case [namespace, "svc" | "pod"] if namespace in namespaces:
            return DnsReply(NOERROR)
        case [dashed_ip, namespace, "pod"] if (address := _parse_dashed_ip(dashed_ip)) and namespace in namespaces:
            return _build_reply(record_type, _build_address_record(name, address))
        case [*prefix, service_name, namespace, "svc"] if service := cluster.store.get(
            Service, make_key(namespace, service_name)
        ):
            if service.spec.type == "ExternalName":
                return (
                    DnsReply(NXDOMAIN, service=service)
                    if prefix
                    else _resolve_external_name(cluster, service, record_type, _depth)
                )
            return _resolve_service(cluster, service, prefix, name, record_type)
    return DnsReply(NXDOMAIN)


def get_service_fqdn(service: Service) -> str:
    return f"{service.metadata.name}.{service.metadata.namespace}.svc.{ZONE}"


def has_address_target(service: Service) -> bool:
    """Return whether `spec.externalName` is an IP address, which the API server accepts and CoreDNS does not serve."""
    return _canonicalize_ip(service.spec.external_name) is not None


def get_endpoint_label(endpoint: Endpoint) -> str:
    return endpoint.hostname or endpoint.addresses[0].replace(".", "-").replace(":", "-")


def iterate_ready_endpoints(cluster: Cluster, service: Service) -> Iterator[tuple[Endpoint, tuple[EndpointPort, ...]]]:
    for endpoint_slice in cluster.get_controller(EndpointsController).list_slices(service):
        if endpoint_slice.address_type != "FQDN":
            yield from (
                (endpoint, endpoint_slice.ports or ())
                for endpoint in endpoint_slice.endpoints or ()
                if _is_ready(endpoint)
            )


def _resolve_service(cluster: Cluster, service: Service, prefix: list[str], name: str, record_type: str) -> DnsReply:
    endpoint_label = prefix[0] if len(prefix) == 1 else ""
    if len(prefix) > 2 or (len(prefix) == 2 and not all(label.startswith("_") for label in prefix)):
        return DnsReply(NXDOMAIN, service=service)
    targets: list[tuple[str, str, int | None]] = []  # host, address, port
    if endpoint_label or is_headless(service):
        for endpoint, ports in iterate_ready_endpoints(cluster, service):
            if endpoint_label in ("", label := get_endpoint_label(endpoint)):
                host = f"{label}.{get_service_fqdn(service)}"
                port_numbers = [port.port for port in ports if _matches_port(prefix, port.name, port.protocol)]
                no_port = [None] * (len(prefix) < 2 and not port_numbers)
                targets += [(host, endpoint.addresses[0], port_number) for port_number in (*port_numbers, *no_port)]
    else:
        port_numbers = [port.port for port in service.spec.ports if _matches_port(prefix, port.name, port.protocol)]
        port_numbers += [None] * (not prefix and not port_numbers)
        targets = [
            (get_service_fqdn(service), address, port_number)
            for address in get_cluster_ips(service)
            for port_number in port_numbers
        ]
    if not targets:
        return DnsReply(NXDOMAIN, service=service, endpoint_label=endpoint_label)
    if record_type != "SRV":
        records = dict.fromkeys(_build_address_record(name, address) for _, address, _ in targets)
        return DnsReply(
            NOERROR, tuple(record for record in records if record.type == record_type), (), service, endpoint_label
        )
    srv_targets = dict.fromkeys((port_number, host) for host, _, port_number in targets if port_number is not None)
    weight = max(100 // max(len(srv_targets), 1), 1)
    answers = tuple(DnsRecord(name, "SRV", f"0 {weight} {port_number} {host}") for port_number, host in srv_targets)
    additional = dict.fromkeys(
        _build_address_record(host, address) for host, address, port_number in targets if port_number
    )
    return DnsReply(NOERROR, answers, tuple(additional), service, endpoint_label)


def _matches_port(prefix: list[str], port_name: str | None, protocol: str) -> bool:
    """Return whether the labels in `prefix` select the port named `port_name` with `protocol`."""
    return len(prefix) < 2 or (bool(port_name) and prefix == [f"_{port_name}", f"_{protocol.lower()}"])


def _resolve_external_name(cluster: Cluster, service: Service, record_type: str, depth: int) -> DnsReply:
    """Resolve the ExternalName `service`. A target in the cluster needs records of `record_type`; an IP is invalid."""
    if has_address_target(service):
        return DnsReply(NXDOMAIN, service=service)
    target = service.spec.external_name.removesuffix(".") + "."
    alias = DnsRecord(get_service_fqdn(service), "CNAME", target)
    if record_type == "CNAME":
        return DnsReply(NOERROR, (alias,), service=service)
    if record_type == "SRV":
        addresses = resolve_query(cluster, target, "A")
        record = DnsRecord(alias.name, "SRV", f"0 100 0 {target}")
        return DnsReply(NOERROR, (record,), addresses.answers if addresses else (), service)
    if record_type not in ("A", "AAAA") or depth >= _MAX_CNAME_DEPTH:
        return DnsReply(NOERROR, service=service)
    target_reply = resolve_query(cluster, target, record_type, depth + 1)
    if target_reply is None:
        return DnsReply(NOERROR, (alias,), service=service)
    if not target_reply.answers:
        return DnsReply(NOERROR, service=service)
    return DnsReply(
        NOERROR,
        (alias, *target_reply.answers),
        target_reply.additional,
        target_reply.service or service,
        target_reply.endpoint_label,
    )


def _resolve_reverse(cluster: Cluster, name: str) -> DnsReply | None:
    *digits, family, _, _ = name.split(".")
    text = "".join(reversed(digits))
    address_text = (
        ".".join(reversed(digits))
        if family == "in-addr"
        else ":".join(text[offset : offset + 4] for offset in range(0, 32, 4))
    )
    if (address := _canonicalize_ip(address_text)) is None or (family == "ip6" and len(digits) != len(text)):
        return None
    if service := cluster.get_controller(ServiceAllocator).find_service_by_ip(address):
        return DnsReply(NOERROR, (DnsRecord(name, "PTR", get_service_fqdn(service)),), service=service)
    hosts = {
        f"{get_endpoint_label(endpoint)}.{endpoint_slice.metadata.labels[SERVICE_NAME_LABEL]}.{endpoint_slice.metadata.namespace}.svc.{ZONE}"
        for endpoint_slice in cluster.store.get_all(EndpointSlice).values()
        for endpoint in endpoint_slice.endpoints or ()
        if address in endpoint.addresses
        and _is_ready(endpoint)
        and SERVICE_NAME_LABEL in endpoint_slice.metadata.labels
    }
    return DnsReply(NOERROR, tuple(DnsRecord(name, "PTR", host) for host in sorted(hosts))) if hosts else None


def _is_ready(endpoint: Endpoint) -> bool:
    return endpoint.conditions.ready is not False and bool(endpoint.addresses)


def _build_reply(record_type: str, *records: DnsRecord) -> DnsReply:
    return DnsReply(NOERROR, tuple(record for record in records if record.type == record_type))


def _build_address_record(name: str, address: str) -> DnsRecord:
    return DnsRecord(name, "AAAA" if ":" in address else "A", address)


def _parse_dashed_ip(label: str) -> str | None:
    return _canonicalize_ip(label.replace("-", ".")) or _canonicalize_ip(label.replace("-", ":"))


def _canonicalize_ip(address: str) -> str | None:
    try:
        return str(ip_address(address))
    except ValueError:
        return None
