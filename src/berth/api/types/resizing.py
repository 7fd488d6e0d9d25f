"""The requests of a pod during an in-place resize, when its spec and its status disagree."""

from functools import reduce
from typing import Protocol

from berth.api.meta.objects import Condition, find_condition
from berth.api.meta.quantities import Quantity, parse_resource_list
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.containers import Container, ContainerStatus, Resources
from berth.api.types.pod_resources import (
    MilliAmounts,
    PodRequests,
    ResourceSpec,
    add_limit_overhead,
    aggregate_container_resources,
    build_pod_requests,
    get_container_limits,
    get_container_requests,
    max_amounts,
)


class ResourceStatus(Protocol):
    """The members of PodStatus that report a pod's resources."""

    conditions: tuple[Condition, ...]
    container_statuses: tuple[ContainerStatus, ...]
    init_container_statuses: tuple[ContainerStatus, ...]
    resources: Resources | None
    allocated_resources: dict[str, Quantity] | None


def may_be_resizing(spec: ResourceSpec, status: ResourceStatus) -> bool:
    """Return False only if `status` agrees with `spec`, so that the requests of the spec hold in every release."""
    if spec.resources is not None or _is_infeasible(status):
        return True
    for container_status in status.container_statuses + status.init_container_statuses:
        if container_status.resources is not None or container_status.allocated_resources is not None:
            for container in spec.containers + spec.init_containers:
                if container.name == container_status.name:
                    desired, actual = container.resources.requests, container_status.resources
                    if (actual and actual.requests != desired) or (
                        container_status.allocated_resources or desired
                    ) != desired:
                        return True
    return status.resources is not None and spec.resources is None and _differs_from_containers(spec, status)


def compute_resizing_requests(spec: ResourceSpec, status: ResourceStatus, release: KubernetesRelease) -> PodRequests:
    """Return the maximum of the desired, allocated and actual requests. An infeasible resize has no desired ones."""
    aggregate = _aggregate_by_totals if Feature.RESIZE_BY_TOTALS in release else _aggregate_by_container
    pod_level = parse_resource_list(spec.resources.requests) if spec.resources else {}
    if pod_level and status.resources is not None and Feature.POD_LEVEL_RESIZE in release:
        reported = max_amounts(*map(parse_resource_list, (status.resources.requests, status.allocated_resources or {})))
        effective = reported if _is_infeasible(status) else max_amounts(reported, pod_level)
        if Feature.RESIZE_BY_TOTALS in release:
            pod_level = {name: milli for name, milli in effective.items() if _is_pod_level_resource(name)}
        else:
            pod_level = {name: effective.get(name, 0) for name in pod_level}
    return build_pod_requests(spec, lambda defaults: aggregate(spec, status, defaults), pod_level)


def compute_resizing_limits(spec: ResourceSpec, status: ResourceStatus, release: KubernetesRelease) -> MilliAmounts:
    """Return the maximum of the desired and actual limits. An infeasible resize has no desired ones."""
    is_infeasible, by_totals = _is_infeasible(status), Feature.RESIZE_BY_TOTALS in release
    actual_limits = {
        item.name: parse_resource_list(item.resources.limits)
        for item in status.container_statuses + status.init_container_statuses
        if item.resources is not None
    }

    def get_limits(container: Container) -> MilliAmounts:
        actual, desired = actual_limits.get(container.name), get_container_limits(container)
        if actual is None or not (by_totals or container in spec.long_running_containers):
            return desired
        return actual if is_infeasible or by_totals else max_amounts(actual, desired)

    total = aggregate_container_resources(spec, get_limits)
    if by_totals and not is_infeasible:
        total = max_amounts(total, aggregate_container_resources(spec, get_container_limits))
    pod_level = parse_resource_list(spec.resources.limits) if spec.resources else {}
    if pod_level and status.resources is not None and Feature.POD_LEVEL_RESIZE in release:
        actual = parse_resource_list(status.resources.limits)
        pod_level = actual if is_infeasible else max_amounts(actual, pod_level)
    return add_limit_overhead(spec, total | pod_level)


def _aggregate_by_container(spec: ResourceSpec, status: ResourceStatus, defaults: MilliAmounts) -> MilliAmounts:
    """Return the total of each long-running container's maximum."""
    statuses = {item.name: item for item in status.container_statuses + status.init_container_statuses}
    long_running_names, is_infeasible = (
        {container.name for container in spec.long_running_containers},
        _is_infeasible(status),
    )

    def get_requests(container: Container) -> MilliAmounts:
        reported, desired = statuses.get(container.name), get_container_requests(container)
        if reported is None or reported.resources is None or container.name not in long_running_names:
            return defaults | desired
        held = max_amounts(*map(parse_resource_list, (reported.resources.requests, reported.allocated_resources or {})))
        return defaults | (held if is_infeasible else max_amounts(held, desired))

    return aggregate_container_resources(spec, get_requests)


def _aggregate_by_totals(spec: ResourceSpec, status: ResourceStatus, defaults: MilliAmounts) -> MilliAmounts:
    """Return the maximum of the desired, allocated and actual totals."""
    statuses = {item.name: item for item in status.container_statuses + status.init_container_statuses}
    is_infeasible = _is_infeasible(status)

    def get_desired(container: Container) -> MilliAmounts:
        return defaults | ({} if is_infeasible else get_container_requests(container))

    def get_allocated(container: Container) -> MilliAmounts:
        allocated = reported.allocated_resources if (reported := statuses.get(container.name)) else None
        return defaults | parse_resource_list(allocated) if allocated else get_desired(container)

    def get_actual(container: Container) -> MilliAmounts:
        actual = reported.resources if (reported := statuses.get(container.name)) else None
        return (
            defaults | parse_resource_list(actual.requests) if actual and actual.requests else get_allocated(container)
        )

    if status.allocated_resources and status.resources and status.resources.requests:
        totals = [parse_resource_list(status.allocated_resources), parse_resource_list(status.resources.requests)]
    else:
        totals = [aggregate_container_resources(spec, get_requests) for get_requests in (get_allocated, get_actual)]
    return reduce(max_amounts, totals, {} if is_infeasible else aggregate_container_resources(spec, get_desired))


def _differs_from_containers(spec: ResourceSpec, status: ResourceStatus) -> bool:
    total = aggregate_container_resources(spec, get_container_requests)
    reported = [status.allocated_resources or {}, status.resources.requests if status.resources else {}]
    return any(max_amounts(total, parse_resource_list(amounts)) != total for amounts in reported)


def _is_infeasible(status: ResourceStatus) -> bool:
    pending = find_condition(status.conditions, "PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _is_pod_level_resource(name: str) -> bool:
    return name in ("cpu", "memory") or name.startswith("hugepages-")
