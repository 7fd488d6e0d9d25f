"""Validation of names, labels, annotations and label selectors."""

from berth.api.kinds import find_kind
from berth.api.releases import Feature, KubernetesRelease
from berth.api.suggestions import format_suggestion
from berth.api.validation import formats
from berth.api.validation.field_errors import Field

_MAX_ANNOTATION_BYTES = 256 * 1024
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")

# The name of any other kind need only be a valid URL path segment.
_NAME_VALIDATORS = {
    "Namespace": formats.validate_dns_label,
    "StatefulSet": formats.validate_dns_label,
    "Service": formats.validate_service_name,
} | dict.fromkeys(
    (
        "ConfigMap", "CronJob", "DaemonSet", "Deployment", "Endpoints", "EndpointSlice", "HorizontalPodAutoscaler",
        "Ingress", "Job", "LimitRange", "NetworkPolicy", "Node", "PersistentVolume", "PersistentVolumeClaim", "Pod",
        "PodTemplate", "PriorityClass", "ReplicaSet", "ReplicationController", "ResourceQuota", "RuntimeClass",
        "Secret", "ServiceAccount", "StorageClass", "DeviceClass", "DeviceTaintRule", "ResourceClaim",
        "ResourceClaimTemplate", "ResourceSlice",
    ),
    formats.validate_dns_subdomain,
)  # fmt: skip


def check_object_metadata(document: Field, release: KubernetesRelease) -> None:
    kind = find_kind(document["apiVersion"].value, document["kind"].value)
    if kind is None or "get" not in kind.verbs:  # a request such as a Binding or a review: nothing is stored
        return
    metadata = document["metadata"]
    name, prefix, namespace = metadata["name"], metadata["generateName"], metadata["namespace"]
    validate_name = _NAME_VALIDATORS.get(kind.kind, formats.validate_path_segment)
    if kind.kind == "Service" and Feature.RELAXED_SERVICE_NAMES in release:
        validate_name = formats.validate_dns_label
    if name.value:
        name.report_format_errors(validate_name(name.value))
    elif prefix.value:
        prefix.report_format_errors(validate_name(prefix.value[:58] + "x"))
    elif kind.kind != "LimitRange":  # the only kind for which the server generates a name
        name.report_required("name or generateName is required")
    if kind.namespaced and namespace.value:
        namespace.report_format_errors(formats.validate_dns_label(namespace.value))
    check_labels_and_annotations(metadata)
    _check_owners(metadata["ownerReferences"])


def check_labels_and_annotations(metadata: Field) -> None:
    check_labels(metadata["labels"])
    annotations = metadata["annotations"]
    size = 0
    for key, value in annotations.items():
        annotations.report_invalid_key(key, formats.validate_qualified_name(key.lower()))
        size += len(key) + len(value.value.encode())
    if size > _MAX_ANNOTATION_BYTES:
        annotations.report_error("FieldValueTooLong", "Too long", f"may not be more than {_MAX_ANNOTATION_BYTES} bytes")


def check_labels(labels: Field) -> None:
    for key, value in labels.items():
        labels.with_value(key).report_format_errors(formats.validate_qualified_name(key))
        labels.with_value(value.value).report_format_errors(formats.validate_label_value(value.value))


def check_selector(selector: Field) -> None:
    check_labels(selector["matchLabels"])
    for requirement in selector["matchExpressions"]:
        check_requirement(requirement, _OPERATORS)
        check_label_values(requirement["values"])


def check_requirement(requirement: Field, operators: tuple[str, ...]) -> None:
    operator, values = requirement["operator"], requirement["values"]
    if operator.value not in operators:
        operator.report_invalid("not a valid selector operator", format_suggestion(operator.value, operators))
    elif operator.value in ("In", "NotIn"):
        values.check_required("must be specified when `operator` is 'In' or 'NotIn'")
    elif operator.value in ("Gt", "Lt"):
        if len(values.value or ()) != 1:
            values.report_required("must be specified single value when `operator` is 'Lt' or 'Gt'")
    elif values.value:
        values.report_forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
    requirement["key"].report_format_errors(formats.validate_qualified_name(requirement["key"].value))


def check_label_values(values: Field) -> None:
    for value in values:
        value.report_format_errors(formats.validate_label_value(value.value))


def _check_owners(owners: Field) -> None:
    for owner in owners:
        for name in ("apiVersion", "kind", "name", "uid"):
            if not owner[name].value:
                owner[name].report_invalid("must not be empty")
    if len({owner["uid"].value for owner in owners if owner["controller"].value}) > 1:
        owners.report_invalid("Only one reference can have Controller set to true")
