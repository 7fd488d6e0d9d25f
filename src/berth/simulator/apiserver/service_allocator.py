"""Allocates the cluster IPs and node ports of Services, and rejects those that are already allocated."""

from collections.abc import Callable, Mapping

from msgspec.structs import replace

from berth.api.meta.objects import Object
from berth.api.types.network import Service, ServicePort, ServiceSpec
from berth.simulator.apiserver.errors import StatusError, build_invalid_error
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.kubelet.pod_ips import get_ip_family
from berth.simulator.state_tables import StateTable
from berth.simulator.store import Change

HEADLESS = "None"
NODE_PORTS = range(30000, 32768)
_FIRST_DYNAMIC_PORT = 30086  # like the first 256 addresses, the lowest ports are reserved for static allocation
_ADDRESS_COUNT = 2**20 - 257
_CURSORS = StateTable[str, int]("service_allocation_cursors")  # by range: the next index to try


def get_cluster_ips(service: Service) -> tuple[str, ...]:
    """Return the cluster IPs of `service`: none if it is headless or of type ExternalName."""
    spec = service.spec
    return () if spec.cluster_ip in ("", HEADLESS) else spec.cluster_ips or (spec.cluster_ip,)


class ServiceAllocator(Controller):
    """Also allocates for the hand-written Services of the input, which no API server has processed."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._allocations: dict[str | int, str] = {}  # Service keys, by cluster IP or node port
        self._has_custom_port_range = False

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Service: self._observe_services}

    def find_service_by_ip(self, address: str) -> Service | None:
        self.cluster.dispatch_changes()
        return self.store.get(Service, self._allocations.get(address, ""))

    def _observe_services(self, changes: list[Change[Service]]) -> None:
        for old, new in changes:
            for allocation in _list_allocations(old) if old else ():
                if old is not None and self._allocations.get(allocation) == old.key:
                    del self._allocations[allocation]
            if new is not None:
                self._allocations.update(dict.fromkeys(_list_allocations(new), new.key))
                self._has_custom_port_range |= any(
                    port.node_port not in NODE_PORTS for port in new.spec.ports if port.node_port
                )
                if not new.spec.cluster_ip and new.spec.type != "ExternalName":
                    self.dirty_keys[new.key] = None

    def reconcile(self, key: str) -> None:
        service = self.store.get(Service, key)
        if service is not None and not service.spec.cluster_ip:
            try:
                self.store.put(self.allocate_service(service, service))
            except StatusError as error:
                self.cluster.record_assumption(f"{error.message}. The Service is left without an address.")

    def allocate_service(self, service: Service, old: Service | None) -> Service:
        if Service.kind in self.store.pending_changes:
            self.cluster.dispatch_changes()
        spec, old_spec = service.spec, old.spec if old else ServiceSpec()
        if spec.type == "ExternalName":
            spec = replace(spec, cluster_ip="", cluster_ips=(), ip_families=(), ip_family_policy=None)
        else:
            spec = self._with_addresses(service, old_spec)
        spec = self._with_node_ports(service, spec, old_spec)
        return replace(service, spec=spec, status=service.status or {"loadBalancer": {}})

    def _with_addresses(self, service: Service, old_spec: ServiceSpec) -> ServiceSpec:
        spec = service.spec
        requested_ips = _get_requested_ips(spec) or _get_requested_ips(old_spec)
        headless = HEADLESS in requested_ips
        policy = spec.ip_family_policy or old_spec.ip_family_policy
        families = (
            spec.ip_families or old_spec.ip_families or (() if headless else tuple(map(get_ip_family, requested_ips)))
        )
        if policy is None:
            policy = "RequireDualStack" if len(families) > 1 or (headless and not spec.selector) else "SingleStack"
        families = families or ("IPv4",)
        if policy == "SingleStack":
            families = families[:1]
        elif policy == "RequireDualStack" and len(families) == 1:
            families += ("IPv6" if families == ("IPv4",) else "IPv4",)
        if "IPv6" in families and not headless and len(requested_ips) < len(families):
            self.cluster.record_assumption("A Service requests IPv6, so the cluster is assumed to be dual-stack.")
        for address in () if headless else requested_ips:
            if self._allocations.get(address, service.key) != service.key and address not in _get_requested_ips(
                old_spec
            ):
                quoted_ips = ",".join(f'"{ip}"' for ip in requested_ips)
                detail = f"failed to allocate IP {address}: provided IP is already allocated"
                raise _build_invalid_value_error(service, "spec.clusterIPs", f"[{quoted_ips}]", detail)
        addresses = (
            (HEADLESS,) if headless else (*requested_ips, *map(self._allocate_address, families[len(requested_ips) :]))
        )
        addresses = addresses[: len(families)]
        return replace(
            spec, cluster_ip=addresses[0], cluster_ips=addresses, ip_families=families, ip_family_policy=policy
        )

    def _with_node_ports(self, service: Service, spec: ServiceSpec, old_spec: ServiceSpec) -> ServiceSpec:
        if spec.type not in ("NodePort", "LoadBalancer"):
            ports = tuple(replace(port, node_port=0) if port.node_port else port for port in spec.ports)
            return replace(spec, ports=ports, health_check_node_port=0)
        old_node_ports = {port.name: port.node_port for port in old_spec.ports}
        reserved_ports = {port.node_port for port in spec.ports}
        node_port_by_port: dict[int, int] = {}  # one port's TCP and UDP share a node port
        allocated_ports: list[ServicePort] = []
        for index, port in enumerate(spec.ports):
            if port.node_port and port.node_port not in old_node_ports.values():
                self._check_node_port(service, f"spec.ports[{index}].nodePort", port.node_port)
            node_port = port.node_port
            if not node_port and old_node_ports.get(port.name, 0) not in reserved_ports:
                node_port = old_node_ports.get(port.name, 0)
            if not node_port and spec.allocate_load_balancer_node_ports is not False:
                node_port = node_port_by_port.get(port.port) or self._allocate_node_port(reserved_ports)
            node_port_by_port[port.port] = node_port
            reserved_ports.add(node_port)
            allocated_ports.append(replace(port, node_port=node_port))
        health_check_port = 0
        if spec.type == "LoadBalancer" and spec.external_traffic_policy == "Local":
            health_check_port = (
                spec.health_check_node_port
                or old_spec.health_check_node_port
                or self._allocate_node_port(reserved_ports)
            )
        return replace(spec, ports=tuple(allocated_ports), health_check_node_port=health_check_port)

    def _check_node_port(self, service: Service, path: str, node_port: int) -> None:
        if node_port not in NODE_PORTS and not self._has_custom_port_range:
            detail = (
                f"provided port is not in the valid range. The range of valid ports is {NODE_PORTS[0]}-{NODE_PORTS[-1]}"
            )
            raise _build_invalid_value_error(service, path, str(node_port), detail)
        if self._allocations.get(node_port, service.key) != service.key:
            raise _build_invalid_value_error(service, path, str(node_port), "provided port is already allocated")

    def _allocate_address(self, family: str) -> str:
        def format_address(index: int) -> str:
            number = index + 256
            if family == "IPv6":
                return f"fd00:10:96::{number >> 16:x}:{number & 0xFFFF:x}".replace("::0:", "::")
            return f"10.{96 + (number >> 16)}.{number >> 8 & 255}.{number & 255}"

        return self._allocate_next(
            f"{family} address", _ADDRESS_COUNT, lambda index: format_address((index + 1) % _ADDRESS_COUNT), set()
        )

    def _allocate_node_port(self, reserved: set[int]) -> int:
        offset = NODE_PORTS.index(_FIRST_DYNAMIC_PORT)
        return self._allocate_next(
            "nodePort", len(NODE_PORTS), lambda index: NODE_PORTS[(index + offset) % len(NODE_PORTS)], reserved
        )

    def _allocate_next[Value: (str, int)](
        self, range_name: str, size: int, get_value: Callable[[int], Value], reserved: set[Value]
    ) -> Value:
        start = self.cluster.state[_CURSORS].get(range_name, 0)
        for index in range(start, start + size):
            if (value := get_value(index)) not in self._allocations and value not in reserved:
                self.cluster.state.set(_CURSORS, range_name, (index + 1) % size)
                return value
        raise StatusError(500, f"Internal error occurred: failed to allocate a {range_name}: range is full")


def _get_requested_ips(spec: ServiceSpec) -> tuple[str, ...]:
    if spec.cluster_ip and spec.cluster_ips[:1] != (spec.cluster_ip,):
        return (spec.cluster_ip,)
    return spec.cluster_ips


def _list_allocations(service: Service) -> list[str | int]:
    ports = (*(port.node_port for port in service.spec.ports), service.spec.health_check_node_port)
    return [*get_cluster_ips(service), *filter(None, ports)]


def _build_invalid_value_error(service: Service, path: str, value: str, detail: str) -> StatusError:
    return build_invalid_error(Service.kind, service.metadata.name, f"{path}: Invalid value: {value}: {detail}")
