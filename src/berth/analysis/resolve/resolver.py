"""`berth.resolve`: resolves a name as a pod's resolver would, and reports the backends of the Service behind it."""

from collections.abc import Iterable
from ipaddress import ip_address

from msgspec import Struct

from berth.analysis.inputs import Inputs, Paths, read_inputs
from berth.analysis.lookup import MAX_SUGGESTION_CANDIDATES, find_pod
from berth.analysis.owners import list_unbound_pods
from berth.analysis.pending_pods import add_unbound_pods
from berth.analysis.resolve.traffic import Traffic, compute_traffic
from berth.analysis.results import Finding, StageFindings
from berth.analysis.stages import list_assumptions, simulate_apply, simulate_initial_stage
from berth.api.errors import InputError
from berth.api.suggestions import find_closest_match
from berth.api.types.network import Service
from berth.api.types.pods import DnsConfig, Pod
from berth.manifests.loader import Input
from berth.manifests.sources import Progress
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.service_allocator import ServiceAllocator
from berth.simulator.cluster import Cluster
from berth.simulator.network import dns
from berth.simulator.network.api_service import API_SERVICE_IP, API_SERVICE_KEY, build_api_service

RECORD_TYPES = ("A", "AAAA", "SRV", "PTR", "CNAME", "TXT")
NODATA, FORWARDED = "NODATA", "FORWARDED"
_CLUSTER_DOMAIN = dns.ZONE.removesuffix(".")
_MAX_NAME_LENGTH, _MAX_LABEL_LENGTH, _MAX_NDOTS = 253, 63, 15


class Answer(Struct, gc=False):
    type: str
    value: str  # for SRV: priority, weight, port and target
    name: str
    ttl: int


class ResolverConfig(Struct):
    """The relevant settings of a pod's /etc/resolv.conf."""

    search: list[str]
    ndots: int
    asks_cluster: bool = True  # whether the nameserver is cluster DNS


class Resolution(Struct, kw_only=True):
    """The result of `resolve`. Names have no trailing dot."""

    question: str
    type: str
    client: str | None = None  # the key of the querying pod
    resolver: ResolverConfig
    tried: list[str] = []  # the queried names, in order
    outcomes: list[str] = []  # for each of `tried`: NOERROR, NODATA, NXDOMAIN, or FORWARDED to an upstream server
    name: str | None = None  # the name that was answered, or else one that exists without a record of `type`
    rcode: str = dns.NXDOMAIN  # of cluster DNS; FORWARDED if it is authoritative for none of `tried`
    answers: list[Answer] = []
    service: Traffic | None = None
    hint: str | None = None
    skipped: list[Finding] = []  # pods of the Service that were not evaluated, and so might receive traffic
    kubernetes_version: str  # the modelled release, such as "1.37"
    assumptions: list[str] = []
    notes: list[str] = []

    @property
    def ok(self) -> bool:
        return bool(self.answers) and not self.skipped


def resolve(
    name: str,
    *,
    client: str | None = None,
    type: str | None = None,
    files: Paths = (),
    cluster: Paths = (),
    nodes: str | Iterable[str] = (),
    namespace: str | None = None,
    scheduler_config: Input | None = None,
    kubernetes_version: str | None = None,
) -> Resolution:
    """Resolve `name` from the pod `client`, [NAMESPACE/]NAME, or else from a pod in `namespace` with default settings.

    `type` is the record type. It defaults to A, or to PTR if `name` is an IP address. The other arguments are those of
    `berth.plan`.
    """
    inputs = Inputs(
        files=files,
        cluster=cluster,
        nodes=nodes,
        namespace=namespace,
        scheduler_config=scheduler_config,
        kubernetes_version=kubernetes_version,
    )
    return run_resolve(inputs, name, client, type)


def run_resolve(
    inputs: Inputs, name: str, client: str | None, record_type: str | None, progress: Progress | None = None
) -> Resolution:
    """Read `inputs`, simulate their plan, and resolve `name` in the resulting cluster."""
    name, record_type = _parse_question(name, record_type)
    loaded_inputs = read_inputs(inputs, progress, is_query=True)
    cluster = loaded_inputs.build_cluster()
    simulate_initial_stage(cluster, explain=False)
    if loaded_inputs.manifests:
        simulate_apply(cluster, loaded_inputs.manifests, explain=False)
    if name.partition(".")[0] == "kubernetes" and cluster.store.get(Service, API_SERVICE_KEY) is None:
        _add_api_service(cluster)
    client_pod = None if client is None else find_pod(cluster.store, client, inputs.default_namespace)
    result = resolve_name(cluster, name, record_type, client_pod, inputs.default_namespace)
    result.notes += loaded_inputs.notes
    return result


def resolve_name(
    cluster: Cluster, name: str, record_type: str = "A", client: Pod | None = None, namespace: str = "default"
) -> Resolution:
    """Follow the search list as glibc does, until some name has a record of `record_type`."""
    config = _build_resolver_config(cluster, client, namespace)
    result = Resolution(
        question=name,
        type=record_type,
        client=client.key if client else None,
        resolver=config,
        kubernetes_version=cluster.release.version,
    )
    best_reply: dns.DnsReply | None = None  # the one with answers, or else the first that concerns a Service
    for query_name in _list_query_names(name, config):
        reply = dns.resolve_query(cluster, query_name, record_type) if config.asks_cluster else None
        outcome = FORWARDED if reply is None else reply.rcode if reply.answers or reply.rcode != dns.NOERROR else NODATA
        result.tried.append(query_name)
        result.outcomes.append(outcome)
        if reply is not None and (reply.answers or (reply.service and best_reply is None)):
            best_reply = reply
        if outcome == dns.NOERROR or (outcome == NODATA and result.name is None):
            result.name, result.rcode = query_name, dns.NOERROR
        if outcome == dns.NOERROR:
            break
    if set(result.outcomes) == {FORWARDED}:
        result.rcode = FORWARDED
    if best_reply is not None:
        result.answers = [
            Answer(record.type, record.value.removesuffix("."), record.name[:-1], record.ttl)
            for record in best_reply.answers
        ]
        if best_reply.service is not None:
            ip_family = "IPv6" if record_type == "AAAA" else "IPv4"
            result.service = compute_traffic(cluster, best_reply.service, client, ip_family, best_reply.endpoint_label)
            result.skipped = _find_unevaluated_pods(cluster, result.service)
    if not result.answers:
        result.hint = _build_failure_hint(cluster, result, client)
    result.assumptions = list_assumptions(cluster)
    return result


def _find_unevaluated_pods(cluster: Cluster, traffic: Traffic) -> list[Finding]:
    findings, excluded_keys = StageFindings(), {pod.key for pod in traffic.left_out}
    unbound_pods = [pod for pod in list_unbound_pods(cluster.store) if pod.key in excluded_keys]
    add_unbound_pods(findings, cluster, unbound_pods, explain=False)
    return findings.not_judged


def _add_api_service(cluster: Cluster) -> None:
    is_ip_allocated = cluster.get_controller(ServiceAllocator).find_service_by_ip(API_SERVICE_IP)
    operations.create_object(cluster, build_api_service("" if is_ip_allocated else API_SERVICE_IP))
    cluster.record_assumption(
        f"Every cluster has the Service {API_SERVICE_KEY}. It is not listed, so its endpoints are unknown."
    )


def _parse_question(name: str, record_type: str | None) -> tuple[str, str]:
    """Validate and normalize `name` and `record_type`. An IP address becomes a PTR query."""
    if record_type is not None and (record_type := record_type.upper()) not in RECORD_TYPES:
        raise InputError(
            f"there is no record type {record_type!r} in cluster DNS; the types are {', '.join(RECORD_TYPES)}"
        )
    try:
        address = ip_address(name)
    except ValueError:
        labels = name.removesuffix(".").split(".")
        if ":" in name:
            raise InputError(f"{name!r} is not a DNS name: omit the scheme and the port") from None
        is_valid = all(label.replace("-", "a").replace("_", "a").isalnum() and label.isascii() for label in labels)
        if not is_valid or len(name) > _MAX_NAME_LENGTH + 1 or max(map(len, labels)) > _MAX_LABEL_LENGTH:
            raise InputError(
                f"{name!r} is not a DNS name such as web, web.shop or web.shop.svc.{_CLUSTER_DOMAIN}"
            ) from None
        return name.lower(), record_type or ("PTR" if name.removesuffix(".").endswith(".arpa") else "A")
    if record_type not in (None, "PTR"):
        raise InputError(f"{name} is an address, which has only a PTR record")
    return f"{ip_address(address.packed).reverse_pointer}.", "PTR"


def _build_resolver_config(cluster: Cluster, client: Pod | None, namespace: str) -> ResolverConfig:
    if client is None:
        return ResolverConfig([f"{namespace}.svc.{_CLUSTER_DOMAIN}", f"svc.{_CLUSTER_DOMAIN}", _CLUSTER_DOMAIN], 5)
    spec, dns_config = client.spec, client.spec.dns_config or DnsConfig()
    if spec.dns_policy == "ClusterFirstWithHostNet" or (
        spec.dns_policy in ("ClusterFirst", "") and not spec.host_network
    ):
        config = _build_resolver_config(cluster, None, client.metadata.namespace)
    else:
        dns_service = cluster.store.get(Service, "kube-system/kube-dns")
        cluster_dns_ip = dns_service.spec.cluster_ip if dns_service else "10.96.0.10"
        nameserver = dns_config.nameservers[0] if spec.dns_policy == "None" and dns_config.nameservers else None
        config = ResolverConfig([], 1, asks_cluster=nameserver == cluster_dns_ip)
    extra_domains = (domain.lower().strip(".") for domain in dns_config.searches)
    config.search = list(dict.fromkeys([*config.search, *extra_domains]))
    for option in dns_config.options:
        if option.name == "ndots" and option.value and option.value.isdecimal():
            config.ndots = min(int(option.value[:9]), _MAX_NDOTS)
    return config


def _list_query_names(name: str, config: ResolverConfig) -> list[str]:
    if name.endswith("."):
        return [name[:-1]]
    expanded_names = [
        f"{name}.{domain}" for domain in config.search if domain and len(name + domain) < _MAX_NAME_LENGTH
    ]
    return [name, *expanded_names] if name.count(".") >= config.ndots else [*expanded_names, name]


def _build_failure_hint(cluster: Cluster, result: Resolution, client: Pod | None) -> str | None:
    """Return the likely reason that `result` has no answers."""
    if client is not None and not result.resolver.asks_cluster:
        if client.spec.dns_policy in ("ClusterFirst", ""):
            return "A hostNetwork pod uses its node's resolver, unless its dnsPolicy is ClusterFirstWithHostNet."
        return f"With dnsPolicy {client.spec.dns_policy}, this pod does not query cluster DNS."
    service = cluster.store.get(Service, result.service.key) if result.service else None
    if service is not None and service.spec.type == "ExternalName":
        target = service.spec.external_name
        if dns.has_address_target(service):
            return f"The externalName of Service {service.key} is the address {target}; it must be a DNS name."
        if result.rcode != dns.NOERROR:
            return f"Service {service.key} has type ExternalName, so it has no endpoint or port names."
        if result.type in ("A", "AAAA"):
            return f"Service {service.key} is an alias of {target}, which has no {result.type} record."
    if result.rcode == dns.NOERROR:
        return f"{result.name} exists, but has no {result.type} record."
    if result.service is not None:
        if result.question.startswith("_") and (result.service.backends or result.service.cluster_ips):
            return "An SRV name is _PORT._PROTOCOL.SERVICE, and only named ports have one."
        return "A headless Service, or a member of a Service, has a name only while it has a ready endpoint."
    return _suggest_service_name(cluster, result.question.partition(".")[0])


def _suggest_service_name(cluster: Cluster, name: str) -> str | None:
    services = cluster.store.get_all(Service).values()
    namespaces = {service.metadata.name: service.metadata.namespace for service in services}
    match = name if name in namespaces else find_closest_match(name, list(namespaces)[:MAX_SUGGESTION_CANDIDATES])
    return f"Did you mean {match}.{namespaces[match]}?" if match else None
