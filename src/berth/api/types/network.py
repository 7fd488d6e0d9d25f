"""Services, Endpoints and EndpointSlices."""

from msgspec import field

from berth.api.meta.objects import ApiStruct, FrozenApiStruct, Json, Labels, Object, make_serialized_default
from berth.api.types.storage import ObjectReference


class ServicePort(FrozenApiStruct, frozen=True):
    name: str = ""
    protocol: str = "TCP"
    port: int = 0
    target_port: int | str = 0  # 0 means the same as `port`
    node_port: int = 0
    app_protocol: str | None = None


class ServiceSpec(ApiStruct):
    type: str = "ClusterIP"
    selector: Labels = {}
    ports: tuple[ServicePort, ...] = ()
    cluster_ip: str = field(default="", name="clusterIP")
    cluster_ips: tuple[str, ...] = field(default=(), name="clusterIPs")
    ip_families: tuple[str, ...] = ()
    ip_family_policy: str | None = None
    external_name: str = ""
    publish_not_ready_addresses: bool = False
    internal_traffic_policy: str | None = None
    external_traffic_policy: str = ""
    allocate_load_balancer_node_ports: bool | None = None
    health_check_node_port: int = 0


class Service(Object):
    spec: ServiceSpec = field(default_factory=ServiceSpec)
    status: Json = {}


class EndpointPort(FrozenApiStruct, frozen=True):
    name: str | None = None
    port: int | None = None
    protocol: str = make_serialized_default("TCP")
    app_protocol: str | None = None


class EndpointAddress(FrozenApiStruct, frozen=True):
    ip: str = ""
    hostname: str = ""
    node_name: str | None = None
    target_ref: ObjectReference | None = None


class EndpointSubset(FrozenApiStruct, frozen=True):
    addresses: tuple[EndpointAddress, ...] = ()
    not_ready_addresses: tuple[EndpointAddress, ...] = ()
    ports: tuple[EndpointPort, ...] = ()


class Endpoints(Object):
    subsets: tuple[EndpointSubset, ...] = ()


class EndpointConditions(FrozenApiStruct, frozen=True):
    ready: bool | None = None  # unknown counts as ready
    serving: bool | None = None
    terminating: bool | None = None


class Endpoint(FrozenApiStruct, frozen=True):
    addresses: tuple[str, ...] = ()
    conditions: EndpointConditions = EndpointConditions()
    hostname: str | None = None
    node_name: str | None = None
    zone: str | None = None
    target_ref: ObjectReference | None = None


class EndpointSlice(Object):
    group_version = "discovery.k8s.io/v1"

    address_type: str = make_serialized_default("IPv4")
    endpoints: tuple[Endpoint, ...] | None = None
    ports: tuple[EndpointPort, ...] | None = None
