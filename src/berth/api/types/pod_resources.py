"""A pod's effective requests and limits, and the non-zero requests that scoring uses."""

from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec import Struct

from berth.api.meta.quantities import Quantity, parse_resource_list, to_scheduler_units
from berth.api.types.containers import Container, Resources

type MilliAmounts = dict[str, int]
type ResourceGetter = Callable[[Container], MilliAmounts]

# The requests that scoring assumes for a container that specifies none.
_NON_ZERO_DEFAULTS: MilliAmounts = {"cpu": 100, "memory": 200 * 2**20 * 1000}


class ResourceSpec(Protocol):
    """The members of PodSpec that determine a pod's resources."""

    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...]
    resources: Resources | None
    overhead: dict[str, Quantity] | None

    @property
    def long_running_containers(self) -> tuple[Container, ...]: ...


class PodRequests(Struct, frozen=True, gc=False):
    """A pod's effective requests, in millicores for cpu and whole units for other resources."""

    cpu: int
    memory: int
    other_resources: tuple[tuple[str, int], ...]
    non_zero_incoming: tuple[int, int]  # cpu and memory, for scoring the pod being scheduled
    non_zero_assigned: tuple[int, int]  # cpu and memory, for a pod that is assigned to a node

    def get_amount(self, resource: str) -> int:
        """Return the request for `resource`. The request for `pods` is 1."""
        return next((units for name, units in self.items() if name == resource), 0)

    def items(self) -> tuple[tuple[str, int], ...]:
        return (("pods", 1), ("cpu", self.cpu), ("memory", self.memory), *self.other_resources)


def get_container_requests(container: Container) -> MilliAmounts:
    return parse_resource_list(container.resources.requests)


def get_container_limits(container: Container) -> MilliAmounts:
    return parse_resource_list(container.resources.limits)


def aggregate_container_resources(spec: ResourceSpec, get_resources: ResourceGetter) -> MilliAmounts:
    """Return the maximum of the long-running containers' sum and each init container plus its preceding sidecars."""
    total: MilliAmounts = {}
    init_peak: MilliAmounts = {}
    for container in spec.init_containers:
        running_total = _add_amounts(total, get_resources(container))
        if container.is_sidecar:
            total = running_total
        init_peak = max_amounts(init_peak, running_total)
    for container in spec.containers:
        total = _add_amounts(total, get_resources(container)) if total else get_resources(container)
    return max_amounts(total, init_peak) if init_peak else total


def compute_effective_requests(spec: ResourceSpec) -> MilliAmounts:
    """Return the requests of `spec`: pod-level requests override the containers' total, and overhead is added."""
    total = aggregate_container_resources(spec, get_container_requests)
    return _add_overhead(spec, total | parse_resource_list(spec.resources.requests) if spec.resources else total)


def compute_effective_limits(spec: ResourceSpec) -> MilliAmounts:
    total = aggregate_container_resources(spec, get_container_limits)
    if spec.resources:
        total = total | parse_resource_list(spec.resources.limits)
    return add_limit_overhead(spec, total)


def add_limit_overhead(spec: ResourceSpec, total: MilliAmounts) -> MilliAmounts:
    """Add the overhead of `spec` to the non-zero limits in `total`."""
    return _add_amounts(
        total, {name: milli for name, milli in parse_resource_list(spec.overhead or {}).items() if total.get(name)}
    )


def compute_pod_requests(spec: ResourceSpec) -> PodRequests:
    if spec.resources is None and not _has_missing_request(spec):
        total = compute_effective_requests(spec)
        return _convert_requests(total, cpu_and_memory := _get_cpu_and_memory(total), cpu_and_memory)

    def aggregate(defaults: MilliAmounts) -> MilliAmounts:
        return aggregate_container_resources(spec, lambda container: defaults | get_container_requests(container))

    return build_pod_requests(spec, aggregate, parse_resource_list(spec.resources.requests) if spec.resources else {})


def build_pod_requests(
    spec: ResourceSpec, aggregate: Callable[[MilliAmounts], MilliAmounts], pod_level: MilliAmounts
) -> PodRequests:
    """`aggregate` returns the containers' total, given the defaults for missing requests. `pod_level` overrides it."""
    total, non_zero = _add_overhead(spec, aggregate({}) | pod_level), aggregate(_NON_ZERO_DEFAULTS)
    incoming = _get_cpu_and_memory(_add_overhead(spec, non_zero))
    has_pod_level_requests = spec.resources is not None and spec.resources.requests
    return _convert_requests(
        total, incoming, _get_cpu_and_memory(non_zero | total) if has_pod_level_requests else incoming
    )


def _convert_requests(total: MilliAmounts, incoming: tuple[int, int], assigned: tuple[int, int]) -> PodRequests:
    other_resources: tuple[tuple[str, int], ...] = ()
    if not total.keys() <= _NON_ZERO_DEFAULTS.keys():
        other_resources = tuple(
            (name, to_scheduler_units(name, milli))
            for name, milli in sorted(total.items())
            if milli and name not in _NON_ZERO_DEFAULTS
        )
    return PodRequests(*_get_cpu_and_memory(total), other_resources, incoming, assigned)


def compute_qos_class(requirements: Iterable[Resources]) -> str:
    """Return the QoS class for `requirements`: either a pod's own resources or those of all its containers."""
    is_guaranteed, has_resources = True, False
    for resources in requirements:
        requests, limits = parse_resource_list(resources.requests), parse_resource_list(resources.limits)
        for name in _NON_ZERO_DEFAULTS:
            request, limit = requests.get(name, 0), limits.get(name, 0)
            has_resources = has_resources or request > 0 or limit > 0
            is_guaranteed = is_guaranteed and request == limit > 0
    return "BestEffort" if not has_resources else "Guaranteed" if is_guaranteed else "Burstable"


def _has_missing_request(spec: ResourceSpec) -> bool:
    for container in spec.containers + spec.init_containers:
        requests = container.resources.requests
        if "cpu" not in requests or "memory" not in requests:
            return True
    return False


def _get_cpu_and_memory(total: MilliAmounts) -> tuple[int, int]:
    return total.get("cpu", 0), to_scheduler_units("memory", total.get("memory", 0))


def _add_overhead(spec: ResourceSpec, total: MilliAmounts) -> MilliAmounts:
    return _add_amounts(total, parse_resource_list(spec.overhead)) if spec.overhead else total


def _add_amounts(first: MilliAmounts, second: MilliAmounts) -> MilliAmounts:
    return first | {name: first.get(name, 0) + milli for name, milli in second.items()}


def max_amounts(first: MilliAmounts, second: MilliAmounts) -> MilliAmounts:
    return first | {name: max(first.get(name, 0), milli) for name, milli in second.items()}
