"""The LimitRanger admission plugin: default requests and limits, and bounds on them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from berth.api.meta.quantities import Quantity, canonicalize_quantity, parse_milli, parse_resource_list
from berth.api.types.containers import Container, Resources
from berth.api.types.pod_resources import aggregate_container_resources, get_container_limits, get_container_requests
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.policy import LimitRangeItem
from berth.api.types.storage import PersistentVolumeClaim
from berth.api.well_known import LIMIT_RANGER_ANNOTATION
from berth.simulator.admission.interface import AdmissionRequest, MutatingPlugin, ValidatingPlugin
from berth.simulator.admission.policy_index import PolicyIndex
from berth.simulator.admission.quota_usage import format_usage
from berth.simulator.apiserver.denials import Denial, DenialCause

type _Quantities = Mapping[str, Quantity]


class _Violation(Struct, frozen=True):
    message: str
    container_maximum: tuple[str, str] | None = None  # the resource and the quantity, if a container exceeds one


class LimitRanger(MutatingPlugin, ValidatingPlugin):
    object_types = (Pod, PersistentVolumeClaim)
    is_cacheable_by_spec = True

    def mutate(self, request: AdmissionRequest[Any]) -> None:
        if request.old is None and isinstance(request.obj, Pod) and (limits := self._get_limits(request)):
            request.obj = _with_default_resources(request.obj, limits)

    def validate(self, request: AdmissionRequest[Any]) -> None:
        obj, old = request.obj, request.old
        if isinstance(obj, PersistentVolumeClaim):
            if old is None or old.spec.resources != obj.spec.resources:
                _deny_violations(request, _find_claim_violations(obj, self._get_limits(request)))
        elif old is None and (limits := self._get_limits(request)):
            # Upstream's pod validation runs between the two phases, and only a LimitRange's defaults can fail it here.
            _deny_violations(request, _find_negative_resources(obj.spec), is_invalid=True)
            if request.denial is None:
                _deny_violations(request, _find_requests_above_limits(obj.spec), is_invalid=True)
                _deny_violations(request, _find_pod_violations(obj.spec, limits))

    def _get_limits(self, request: AdmissionRequest[Any]) -> Sequence[LimitRangeItem]:
        return self.cluster.get_controller(PolicyIndex).get_limits(request.obj.metadata.namespace)


def _with_default_resources(pod: Pod, limits: Sequence[LimitRangeItem]) -> Pod:
    """Return `pod` with the default requests and limits, and an annotation that lists those that were set."""
    default_limits: dict[str, Quantity] = {}
    default_requests: dict[str, Quantity] = {}
    for limit in limits:
        if limit.type == "Container":
            default_limits = limit.max | limit.default | default_limits
            default_requests = limit.min | limit.max | limit.default | limit.default_request | default_requests
    descriptions: list[str] = []

    def set_defaults(container: Container, container_type: str) -> Container:
        requests, limits = container.resources.requests, container.resources.limits
        for noun, missing in (
            ("request", default_requests.keys() - requests.keys()),
            ("limit", default_limits.keys() - limits.keys()),
        ):
            if missing:
                descriptions.append(f"{', '.join(sorted(missing))} {noun} for {container_type} {container.name}")
        return replace(container, resources=Resources(default_requests | requests, default_limits | limits))

    containers = tuple(set_defaults(container, "container") for container in pod.spec.containers)
    init_containers = tuple(set_defaults(container, "init container") for container in pod.spec.init_containers)
    if not descriptions:
        return pod
    annotation = "LimitRanger plugin set: " + "; ".join(descriptions)
    annotations = pod.metadata.annotations | {LIMIT_RANGER_ANNOTATION: annotation}
    spec = replace(pod.spec, containers=containers, init_containers=init_containers)
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations), spec=spec)


def _deny_violations(
    request: AdmissionRequest[Any], violations: Iterable[_Violation], *, is_invalid: bool = False
) -> None:
    """Deny `request` with upstream's aggregate of `violations`, if there are any."""
    if distinct := list(dict.fromkeys(violations)):
        messages = ", ".join(violation.message for violation in distinct)
        maxima = tuple(violation.container_maximum for violation in distinct if violation.container_maximum)
        detail = f"[{messages}]" if len(distinct) > 1 else messages
        request.deny(Denial(detail, DenialCause.LIMIT_RANGE, quantities=maxima, is_invalid=is_invalid))


def _iterate_resources(spec: PodSpec) -> Iterator[tuple[str, Resources]]:
    """Yield the field path and the value of each container's `resources`."""
    for field, containers in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(containers):
            yield f"spec.{field}[{index}].resources", container.resources


def _find_negative_resources(spec: PodSpec) -> Iterator[_Violation]:
    """Yield the errors for negative defaults, which the API server accepts in a LimitRange but not in a pod."""
    for path, resources in _iterate_resources(spec):
        for field, quantities in (("limits", resources.limits), ("requests", resources.requests)):
            for name, quantity in quantities.items():
                if parse_milli(quantity) < 0:
                    yield _Violation(
                        f'{path}.{field}[{name}]: Invalid value: "{canonicalize_quantity(quantity)}": '
                        "must be greater than or equal to 0"
                    )


def _find_requests_above_limits(spec: PodSpec) -> Iterator[_Violation]:
    """Yield the errors for requests that exceed a default limit."""
    for path, resources in _iterate_resources(spec):
        for name, request in resources.requests.items():
            if (limit := resources.limits.get(name)) and parse_milli(request) > parse_milli(limit):
                maximum = canonicalize_quantity(limit)
                message = (
                    f'{path}.requests: Invalid value: "{canonicalize_quantity(request)}": '
                    f"must be less than or equal to {name} limit of {maximum}"
                )
                yield _Violation(message, (name, maximum))


def _find_pod_violations(spec: PodSpec, limits: Sequence[LimitRangeItem]) -> Iterator[_Violation]:
    for limit in limits:
        if limit.type == "Container":
            for _, resources in _iterate_resources(spec):
                yield from _find_violations(limit, resources.requests, resources.limits)
        elif limit.type == "Pod":
            pod_level = spec.resources or Resources()
            requests = aggregate_container_resources(spec, get_container_requests)
            pod_limits = aggregate_container_resources(spec, get_container_limits)
            yield from _find_violations(
                limit,
                _format_quantities(requests | parse_resource_list(pod_level.requests)),
                _format_quantities(pod_limits | parse_resource_list(pod_level.limits)),
            )


def _find_claim_violations(claim: PersistentVolumeClaim, limits: Sequence[LimitRangeItem]) -> Iterator[_Violation]:
    requests = claim.spec.resources.requests
    for limit in limits:
        if limit.type == "PersistentVolumeClaim":  # a claim's requests also count as its limits
            yield from _find_violations(limit, requests, requests)


def _find_violations(limit: LimitRangeItem, requests: _Quantities, limits: _Quantities) -> Iterator[_Violation]:
    for bound_name, bounds, sign, fields in (
        ("minimum", limit.min, -1, (("request", requests), ("limit", limits))),
        ("maximum", limit.max, 1, (("limit", limits), ("request", requests))),
    ):
        required_noun, required_quantities = fields[0]
        for name, bound in bounds.items():
            quantity = canonicalize_quantity(bound)
            rule = f"{bound_name} {name} usage per {limit.type} is {quantity}"
            maximum = (name, quantity) if bound_name == "maximum" and limit.type == "Container" else None
            if name not in required_quantities:
                yield _Violation(f"{rule}.  No {required_noun} is specified", maximum)
                continue
            for noun, quantities in fields:
                if name in quantities and sign * (parse_milli(quantities[name]) - parse_milli(bound)) > 0:
                    noun = "request" if limit.type == "PersistentVolumeClaim" else noun
                    yield _Violation(f"{rule}, but {noun} is {canonicalize_quantity(quantities[name])}", maximum)
                    break
    for name, ratio in limit.max_limit_request_ratio.items():
        rule = f"{name} max limit to request ratio per {limit.type} is {canonicalize_quantity(ratio)}"
        request_milli, limit_milli = parse_milli(requests.get(name, 0)), parse_milli(limits.get(name, 0))
        if not (request_milli and limit_milli):
            noun = "limit" if request_milli else "request"
            yield _Violation(f"{rule}, but no {noun} is specified or {noun} is 0")
        elif limit_milli * 1000 > parse_milli(ratio) * request_milli:
            yield _Violation(f"{rule}, but provided ratio is {limit_milli / request_milli:f}")


def _format_quantities(amounts: dict[str, int]) -> _Quantities:
    return {name: format_usage(name, milli) for name, milli in amounts.items()}
