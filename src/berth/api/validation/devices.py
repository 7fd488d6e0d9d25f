"""Validation of the kinds of dynamic resource allocation, and of a pod's references to claims."""

from collections.abc import Collection

from berth.api.types.devices import MAX_ALTERNATIVES, MAX_DEVICES_PER_SLICE, MAX_DRIVER_LENGTH
from berth.api.validation import formats
from berth.api.validation.field_errors import Field
from berth.api.validation.metadata import check_labels_and_annotations
from berth.api.validation.scheduling import check_node_selector
lazy from berth.api.cel.compiler import compile_expression
lazy from berth.api.cel.errors import CompileError, UnsupportedError

_MAX_LIST_LENGTH = 32  # of requests, constraints and selectors
_ALLOCATION_MODES = ("All", "ExactCount")
_NODE_FIELDS = ("nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection")


def check_pod_claims(spec: Field) -> None:
    """Check the `resourceClaims` of the pod `spec`, and the references of its containers to them."""
    names: set[str] = set()
    for entry in spec["resourceClaims"]:
        _check_name(entry["name"], names)
        sources = [entry[name] for name in ("resourceClaimName", "resourceClaimTemplateName") if entry[name].present]
        if len(sources) > 1:
            entry.report_invalid("at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified")
        elif not sources:
            entry.report_invalid("must specify one of: `resourceClaimName`, `resourceClaimTemplateName`")
        for source in sources:
            source.report_format_errors(formats.validate_dns_subdomain(source.value))
    for container in (*spec["containers"], *spec["initContainers"]):
        for reference in container["resources"]["claims"]:
            if not reference["name"].value:
                reference.report_required()
            elif reference["name"].value not in names:
                reference.with_value(reference["name"].value).report_not_found(sorted(names))


def _check_name(name: Field, seen: set[str]) -> None:
    if name.check_required():
        name.report_format_errors(formats.validate_dns_label(name.value))
        name.check_unique(seen)


def _check_length(items: Field, max_length: int) -> None:
    if (length := len(items.value or ())) > max_length:
        items.report_error("FieldValueTooMany", "Too many", str(length), f"must have at most {max_length} items")


def _check_selectors(selectors: Field) -> None:
    _check_length(selectors, _MAX_LIST_LENGTH)
    for selector in selectors:
        expression = selector["cel"]["expression"]
        if not selector["cel"].present:
            selector["cel"].report_required()
            continue
        try:
            compile_expression(expression.value, ("device",))
        except UnsupportedError:
            continue  # possibly valid; a pod that needs it is reported as not evaluated
        except CompileError as error:
            expression.report_invalid(f"compilation failed: {error}")


def _check_claim_spec(spec: Field) -> None:
    requests, constraints = spec["devices"]["requests"], spec["devices"]["constraints"]
    _check_length(requests, _MAX_LIST_LENGTH)
    _check_length(constraints, _MAX_LIST_LENGTH)
    names: set[str] = set()
    for request in requests:
        _check_request(request, names)
    for entry in (*constraints, *spec["devices"]["config"]):
        _check_request_references(entry["requests"], names)
    for constraint in constraints:
        attributes = [constraint[name] for name in ("matchAttribute", "distinctAttribute") if constraint[name].present]
        if not attributes:
            constraint["matchAttribute"].report_required()
        for attribute in attributes:
            if "/" not in attribute.value:
                attribute.report_invalid("must include a domain", f"write it as DRIVER/{attribute.value}")


def _check_request(request: Field, names: set[str]) -> None:
    """Add to `names` each name by which a constraint can refer to `request`."""
    exactly, alternatives = request["exactly"], request["firstAvailable"]
    request["name"].report_format_errors(formats.validate_dns_label(request["name"].value))
    request["name"].check_unique(names)
    if not exactly.present and not alternatives.present:
        request.report_required("exactly one of `exactly` or `firstAvailable` is required")
    elif exactly.present and alternatives.present:
        detail = "exactly one of `exactly` or `firstAvailable` is required, but multiple fields are set"
        request.with_value(None).report_invalid(detail)
    elif exactly.present:
        _check_subrequest(exactly)
    else:
        _check_length(alternatives, MAX_ALTERNATIVES)
        alternative_names: set[str] = set()
        for alternative in alternatives:
            alternative["name"].report_format_errors(formats.validate_dns_label(alternative["name"].value))
            alternative["name"].check_unique(alternative_names)
            _check_subrequest(alternative)
        names.update(f"{request['name'].value}/{name}" for name in alternative_names)


def _check_subrequest(request: Field) -> None:
    class_name, mode, count = request["deviceClassName"], request["allocationMode"], request["count"]
    if class_name.check_required():
        class_name.report_format_errors(formats.validate_dns_subdomain(class_name.value))
    _check_selectors(request["selectors"])
    if mode.value not in _ALLOCATION_MODES:
        mode.report_unsupported(_ALLOCATION_MODES)
    elif mode.value == "All" and count.value:
        count.report_invalid("must not be specified when allocationMode is 'All'")
    elif mode.value == "ExactCount" and count.value < 0:
        count.report_invalid("must be greater than zero")


def _check_request_references(references: Field, names: Collection[str]) -> None:
    for reference in references:
        if reference.value not in names:
            reference.report_invalid(
                "must be the name of a request in the claim or the name of a request and a subrequest separated by '/'"
            )


def _check_claim_template(template: Field) -> None:
    check_labels_and_annotations(template["spec"]["metadata"])
    _check_claim_spec(template["spec"]["spec"])


def _check_slice(resource_slice: Field) -> None:
    spec = resource_slice["spec"]
    driver, pool = spec["driver"], spec["pool"]
    if driver.check_required():
        driver.report_format_errors(formats.validate_dns_subdomain(driver.value.lower()))
        if len(driver.value) > MAX_DRIVER_LENGTH:
            driver.report_error("FieldValueTooLong", "Too long", f"may not be more than {MAX_DRIVER_LENGTH} bytes")
    pool["name"].check_required()
    pool["generation"].check_non_negative()
    if (slice_count := pool["resourceSliceCount"].value or 0) <= 0:
        pool["resourceSliceCount"].with_value(slice_count).report_invalid("must be greater than zero")
    rule = "exactly one of `nodeName`, `nodeSelector`, `allNodes`, `perDeviceNodeSelection` is required"
    node_fields = [f"`{name}`" for name in _NODE_FIELDS if spec[name].present]
    if not node_fields:
        spec.report_required(rule)
    elif len(node_fields) > 1:
        spec.with_value(f"{{{', '.join(node_fields)}}}").report_invalid(f"{rule}, but multiple fields are set")
    check_node_selector(spec["nodeSelector"])
    _check_length(spec["devices"], MAX_DEVICES_PER_SLICE)
    names: set[str] = set()
    for device in spec["devices"]:
        device["name"].report_format_errors(formats.validate_dns_label(device["name"].value))
        device["name"].check_unique(names)
        for _, attribute in device["attributes"].items():
            if not attribute.value:
                attribute.report_required("exactly one value must be specified")
            elif len(attribute.value) > 1:
                attribute.report_invalid("exactly one value must be specified")
        for taint in device["taints"]:
            _check_taint(taint)


def _check_taint(taint: Field) -> None:
    taint["key"].report_format_errors(formats.validate_qualified_name(taint["key"].value or ""))
    taint["effect"].check_required()


VALIDATORS = {
    "DeviceClass": lambda device_class: _check_selectors(device_class["spec"]["selectors"]),
    "DeviceTaintRule": lambda rule: _check_taint(rule["spec"]["taint"]),
    "ResourceClaim": lambda claim: _check_claim_spec(claim["spec"]),
    "ResourceClaimTemplate": _check_claim_template,
    "ResourceSlice": _check_slice,
}
