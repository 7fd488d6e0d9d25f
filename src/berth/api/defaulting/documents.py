"""Documents as the API server stores them: defaults set, quantities canonical, empty values dropped.

The defaults that apply only to Pods (requests from limits, host-network ports) are in `pods.py`, and what
depends on feature gates is in `feature_gates.py`.
"""

from contextlib import suppress
from typing import Any

from berth.api.defaulting.rules import CONSTANT_DEFAULTS, DEFAULTERS
from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.api.meta.quantities import canonicalize_quantity
from berth.api.releases import LATEST_RELEASE, KubernetesRelease
from berth.api.schema import Schema, find_schema

_POD_TEMPLATE = Schema("object", "io.k8s.api.core.v1.PodTemplateSpec")

# OpenAPI does not specify where the server distinguishes a zero value from an absent one. It does for most booleans
# and numbers, and not for most strings. These are the exceptions, as `field` or `Type.field`.
_OMITTED_IF_ZERO = frozenset({
    "readOnly", "hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty", "paused", "unschedulable",
    "publishNotReadyAddresses", "globalDefault", "sslEnabled", "chapAuthDiscovery", "chapAuthSession",
    "hostPort", "nodePort", "healthCheckNodePort", "minReadySeconds", "generation",
    "initialDelaySeconds", "Probe.timeoutSeconds", "periodSeconds", "successThreshold", "failureThreshold",
    "GCEPersistentDiskVolumeSource.partition", "AWSElasticBlockStoreVolumeSource.partition",
})  # fmt: skip
_KEPT_IF_ZERO = frozenset({
    "CSIVolumeSource.readOnly", "CSIVolumeSource.fsType", "AzureDiskVolumeSource.readOnly",
    "PersistentVolumeClaimSpec.storageClassName", "volumeAttributesClassName", "runtimeClassName",
    "HostPathVolumeSource.type", "LocalVolumeSource.fsType", "PodDNSConfigOption.value", "GRPCAction.service",
    "TypedLocalObjectReference.apiGroup", "TypedObjectReference.apiGroup", "DeviceAttribute.string",
})  # fmt: skip
_OMITTED_IF_OPTIONAL = ("name", "minReadySeconds")  # although OpenAPI gives them a default
_ZERO_VALUES: Json = {"string": "", "bytes": "", "quantity": "0", "int32": 0, "int64": 0, "object": {}, "list": []}


def with_defaults(document: Json, release: KubernetesRelease = LATEST_RELEASE) -> Json:
    """Return a defaulted copy of `document` without unknown fields. Custom resources and ill-typed values stay."""
    schema = find_schema(document.get("apiVersion", ""), document.get("kind", ""), release)
    if schema is None:
        return document
    return {"apiVersion": document["apiVersion"], "kind": document["kind"]} | _default_object(document, schema)


def with_template_defaults(template: Json) -> Json:
    """Return a defaulted copy of the pod `template`, so that equivalent templates compare as equal."""
    return _default_object(template, _POD_TEMPLATE)


def _default_object(document_part: Json, schema: Schema) -> Json:
    result: Json = {}
    type_name = schema.short_name
    for name, field in schema.fields.items():
        value = document_part.get(name)
        if value is not None and (value or _is_zero_kept(type_name, name, field)):
            result[name] = _default_value(value, field)
        elif field.default is not None and (name not in _OMITTED_IF_OPTIONAL or name in schema.required):
            result[name] = _default_value(field.default, field)
    for name, constant in CONSTANT_DEFAULTS.get(type_name, {}).items():
        if result.get(name, "") == "":
            result[name] = constant
    if set_defaults := DEFAULTERS.get(type_name):
        with suppress(TypeError, AttributeError):  # validation reports ill-typed values
            set_defaults(result)
    return result


def _is_zero_kept(type_name: str, name: str, field: Schema) -> bool:
    if field.type in ("list", "map"):
        return False
    qualified_name = f"{type_name}.{name}"
    if name in _KEPT_IF_ZERO or qualified_name in _KEPT_IF_ZERO:
        return True
    return field.type not in ("string", "time") and not (name in _OMITTED_IF_ZERO or qualified_name in _OMITTED_IF_ZERO)


def _default_value(value: Any, schema: Schema) -> Any:
    if value is None:  # inside a list or a map
        value = _ZERO_VALUES.get(schema.type)
    if schema.type == "object" and isinstance(value, dict):
        return _default_object(value, schema)
    if schema.type == "list" and schema.items and isinstance(value, list):
        return [_default_value(item, schema.items) for item in value]
    if schema.type == "map" and schema.items and isinstance(value, dict):
        return {key: _default_value(item, schema.items) for key, item in value.items()}
    if schema.type == "quantity" and isinstance(value, str | int | float):
        with suppress(InputError):
            return canonicalize_quantity(value)
    return int(value) if isinstance(value, float) and value.is_integer() else value
