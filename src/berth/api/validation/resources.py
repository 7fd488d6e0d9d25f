"""Validation of requests, limits and other resource lists."""

from berth.api.meta.quantities import parse_milli
from berth.api.suggestions import format_suggestion
from berth.api.validation import formats
from berth.api.validation.field_errors import Field

_STANDARD_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def check_quantities(resource_list: Field) -> None:
    for name, quantity in resource_list.items():
        milli = parse_milli(quantity.value)
        if milli < 0:
            quantity.report_invalid("must be greater than or equal to 0")
        if milli % 1000 and (name == "pods" or _is_extended(name)):
            quantity.report_invalid("must be an integer")


def check_resource_names(resource_list: Field) -> None:
    for name, quantity in resource_list.items():
        quantity.with_value(name).report_format_errors(formats.validate_qualified_name(name))
        if "/" not in name and name not in _STANDARD_RESOURCES and not name.startswith("hugepages-"):
            hint = (
                format_suggestion(name, _STANDARD_RESOURCES)
                or "any other resource needs a domain, as in nvidia.com/gpu"
            )
            quantity.with_value(name).report_invalid("must be a standard resource for containers", hint)


def check_requirements(resources: Field) -> None:
    requests, limits = resources["requests"], resources["limits"]
    for resource_list in (limits, requests):
        check_resource_names(resource_list)
        check_quantities(resource_list)
    for name, request in requests.items():
        limit = limits[name].value
        must_equal_limit = _is_extended(name) or name.startswith("hugepages-")
        if limit is None:
            if must_equal_limit:
                limits.report_required(
                    "Limit must be set for non overcommitable resources", f"add {name} to the limits"
                )
        elif must_equal_limit and parse_milli(request.value) != parse_milli(limit):
            requests.with_value(request.value).report_invalid(f"must be equal to {name} limit of {limit}")
        elif parse_milli(request.value) > parse_milli(limit):
            requests.with_value(request.value).report_invalid(f"must be less than or equal to {name} limit of {limit}")
    names = {*(requests.value or ()), *(limits.value or ())}
    if any(name.startswith("hugepages-") for name in names) and not names & {"cpu", "memory"}:
        resources.report_forbidden("HugePages require cpu or memory")


def check_pod_level_resources(spec: Field) -> None:
    resources = spec["resources"]
    check_requirements(resources)
    for resource_list in (resources["requests"], resources["limits"]):
        for name, quantity in resource_list.items():
            if name not in ("cpu", "memory") and not name.startswith("hugepages-"):
                quantity.with_value(name).report_unsupported(("cpu", "hugepages-", "memory"))
    for name, request in resources["requests"].items():
        container_total = sum(
            parse_milli(container["resources"]["requests"][name].value or "0") for container in spec["containers"]
        )
        if container_total > parse_milli(request.value):
            request.report_invalid("must be greater than or equal to aggregate container requests")
    for name, limit in resources["limits"].items():
        for container in spec["containers"]:
            container_limit = container["resources"]["limits"][name]
            if container_limit.present and parse_milli(container_limit.value) > parse_milli(limit.value):
                container_limit.report_invalid(f"must be less than or equal to pod limits of {limit.value}")


def _is_extended(name: str) -> bool:
    return "/" in name and "kubernetes.io/" not in name and not name.startswith("requests.")
