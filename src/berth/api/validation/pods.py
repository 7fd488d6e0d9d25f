"""Validation of Pods, pod templates and Nodes."""

from functools import reduce
from operator import getitem

from berth.api.registry import get_document_entry
from berth.api.validation import formats
from berth.api.validation.containers import check_containers
from berth.api.validation.devices import check_pod_claims
from berth.api.validation.field_errors import Field
from berth.api.validation.metadata import check_labels_and_annotations
from berth.api.validation.resources import check_pod_level_resources, check_quantities
from berth.api.validation.scheduling import check_scheduling_fields, check_taints
from berth.api.validation.storage import check_claim_spec

_NAME_VALIDATORS = {
    "nodeName": formats.validate_dns_subdomain,
    "serviceAccountName": formats.validate_dns_subdomain,
    "priorityClassName": formats.validate_dns_subdomain,
    "runtimeClassName": formats.validate_dns_subdomain,
    "hostname": formats.validate_dns_label,
    "subdomain": formats.validate_dns_label,
}
_REQUIRED_FIELD_BY_SOURCE = {
    "persistentVolumeClaim": "claimName",
    "configMap": "name",
    "secret": "secretName",
    "hostPath": "path",
    "csi": "driver",
}


def find_pod_spec(root: Field) -> Field | None:
    """Return the pod spec of the Pod or workload `root`, or None. The `data` of a ControllerRevision is opaque."""
    template_path = get_document_entry(root.value).template_path
    if template_path[:1] == ("spec",) or root["kind"].value == "Pod":
        return reduce(getitem, template_path, root)["spec"]
    return None


def check_template(template: Field) -> None:
    check_labels_and_annotations(template["metadata"])
    if template["spec"]["ephemeralContainers"].value:
        template["spec"]["ephemeralContainers"].report_forbidden("ephemeral containers not allowed in pod template")
    _check_spec(template["spec"])


def _check_spec(spec: Field) -> None:
    _check_volumes(spec["volumes"])
    check_containers(spec)
    check_pod_claims(spec)
    check_pod_level_resources(spec)
    check_quantities(spec["overhead"])
    check_scheduling_fields(spec)
    _check_dns(spec)
    for name, validate_name in _NAME_VALIDATORS.items():
        if spec[name].present:
            spec[name].report_format_errors(validate_name(spec[name].value))
    if spec["os"].present and spec["os"]["name"].value not in ("linux", "windows"):
        spec["os"]["name"].report_unsupported(("linux", "windows"))
    spec["activeDeadlineSeconds"].check_range(1, 2**31 - 1)
    for gate in spec["readinessGates"]:
        gate["conditionType"].report_format_errors(formats.validate_qualified_name(gate["conditionType"].value))


def _check_volumes(volumes: Field) -> None:
    names: set[str] = set()
    for volume in volumes:
        if volume["name"].check_required():
            volume["name"].report_format_errors(formats.validate_dns_label(volume["name"].value))
            volume["name"].check_unique(names)
        sources = [name for name in volume.value if name != "name"]
        for extra_source in sources[1:]:
            volume[extra_source].report_forbidden("may not specify more than 1 volume type")
        for source in sources:
            if source in _REQUIRED_FIELD_BY_SOURCE:
                volume[source][_REQUIRED_FIELD_BY_SOURCE[source]].check_required()
        if volume["ephemeral"].present and volume["ephemeral"]["volumeClaimTemplate"].check_required():
            check_claim_spec(volume["ephemeral"]["volumeClaimTemplate"]["spec"])


def _check_dns(spec: Field) -> None:
    config = spec["dnsConfig"]
    if spec["dnsPolicy"].value == "None":
        if config.present:
            config["nameservers"].check_required("must provide at least one DNS nameserver when `dnsPolicy` is None")
        else:
            config.report_required("must provide `dnsConfig` when `dnsPolicy` is None")
    for domain in config["searches"]:
        if domain.value != ".":  # a search domain may also have underscores
            domain.report_format_errors(
                formats.validate_dns_subdomain(domain.value.removesuffix(".").replace("_", "x"))
            )
    for option in config["options"]:
        if not option["name"].value:
            option.report_required("must not be empty")
    if len(config["nameservers"].value or ()) > 3:
        config["nameservers"].report_invalid("must not have more than 3 nameservers")
    if len(config["searches"].value or ()) > 32:
        config["searches"].report_invalid("must not have more than 32 search paths")


def _check_pod(pod: Field) -> None:
    spec = pod["spec"]
    _check_spec(spec)
    if spec["nodeName"].value and spec["schedulingGates"].value:
        spec["nodeName"].report_forbidden("cannot be set until all schedulingGates have been cleared")
    for container in (*spec["containers"], *spec["initContainers"]):
        image = container["image"]
        if image.value and image.value != image.value.strip():
            image.report_invalid("must not have leading or trailing whitespace")


def _check_node(node: Field) -> None:
    check_taints(node["spec"]["taints"])
    check_quantities(node["status"]["capacity"])
    check_quantities(node["status"]["allocatable"])


VALIDATORS = {
    "Pod": _check_pod,
    "Node": _check_node,
    "PodTemplate": lambda document: check_template(document["template"]),
}
