"""The claim that the scheduler creates for extended resources that a device class serves."""

from collections.abc import Mapping
from functools import lru_cache

from berth.api.meta.quantities import parse_milli
from berth.api.types.containers import Container
from berth.api.types.devices import DeviceClaim, DeviceRequest, DeviceSubRequest, ResourceClaimSpec
from berth.api.types.pods import ExtendedRequestMapping, PodSpec


def build_extended_claim_spec(
    spec: PodSpec, class_names: Mapping[str, str]
) -> tuple[ResourceClaimSpec, tuple[ExtendedRequestMapping, ...]]:
    """Return the claim for the resources in `class_names`, and the requests whose devices each container gets.

    Each long-running container has a request of its own. An ordinary init container borrows from those that start
    after it, and one more request covers the largest shortfall.
    """
    containers = list(enumerate(spec.init_containers + spec.containers))
    requests, mappings = [], []
    for resource, class_name in sorted(class_names.items()):
        counts = {index: count for index, container in containers if (count := _get_count(container, resource))}
        names = {index: _format_request_name(index, containers[index][1], resource) for index in counts}
        transient = [
            index for index in counts if index < len(spec.init_containers) and not containers[index][1].is_sidecar
        ]
        request_counts = {index: count for index, count in counts.items() if index not in transient}
        sources = {index: [index] for index in request_counts}
        shortfalls = {}
        for index in transient:
            sources[index], missing_count = [], counts[index]
            for lender in request_counts:
                if lender > index and missing_count > 0:
                    sources[index].append(lender)
                    missing_count -= counts[lender]
            if missing_count > 0:
                shortfalls[index] = missing_count
        if shortfalls:
            largest = max(shortfalls, key=shortfalls.__getitem__)
            request_counts[largest] = shortfalls[largest]
            for index in shortfalls:
                sources[index].append(largest)
        requests += [(names[index], class_name, count) for index, count in request_counts.items()]
        for index, request_indexes in sources.items():
            mappings += [ExtendedRequestMapping(containers[index][1].name, resource, names[i]) for i in request_indexes]
    return _build_claim_spec(tuple(sorted(requests))), tuple(mappings)


@lru_cache(maxsize=256)
def _build_claim_spec(requests: tuple[tuple[str, str, int], ...]) -> ResourceClaimSpec:
    device_requests = [
        DeviceRequest(name, DeviceSubRequest(device_class_name=class_name, count=count))
        for name, class_name, count in requests
    ]
    return ResourceClaimSpec(DeviceClaim(tuple(device_requests)))


def _get_count(container: Container, resource: str) -> int:
    return parse_milli(container.resources.requests.get(resource, 0)) // 1000


def _format_request_name(container_index: int, container: Container, resource: str) -> str:
    return f"container-{container_index}-request-{sorted(container.resources.requests).index(resource)}"
