"""HorizontalPodAutoscaler conversion. autoscaling/v1 carries the fields that only v2 has as JSON in annotations."""

from collections.abc import Callable
from typing import Any

import msgspec

from berth.api.meta.objects import Json
lazy from berth.api.schema import find_schema
lazy from berth.api.validation.schema import check_structure

KIND, V1, V2 = "HorizontalPodAutoscaler", "autoscaling/v1", "autoscaling/v2"
_ANNOTATIONS = {
    ("spec", "metrics"): "autoscaling.alpha.kubernetes.io/metrics",
    ("spec", "behavior"): "autoscaling.alpha.kubernetes.io/behavior",
    ("status", "currentMetrics"): "autoscaling.alpha.kubernetes.io/current-metrics",
    ("status", "conditions"): "autoscaling.alpha.kubernetes.io/conditions",
}
_DEFAULT_CPU_PERCENT = 80
# By metric source: each v1 field and its path in v2. `{}` is "target" in a spec and "current" in a status.
_RESOURCE_FIELDS = {
    "name": "name",
    "{}AverageUtilization": "{}.averageUtilization",
    "{}AverageValue": "{}.averageValue",
}
_METRIC_FIELDS = {
    "resource": _RESOURCE_FIELDS,
    "containerResource": _RESOURCE_FIELDS | {"container": "container"},
    "pods": {"metricName": "metric.name", "{}AverageValue": "{}.averageValue", "selector": "metric.selector"},
    "object": {
        "target": "describedObject",
        "metricName": "metric.name",
        "{}Value": "{}.value",
        "selector": "metric.selector",
        "averageValue": "{}.averageValue",
    },
    "external": {
        "metricName": "metric.name",
        "metricSelector": "metric.selector",
        "{}Value": "{}.value",
        "{}AverageValue": "{}.averageValue",
    },
}
# The quantities that v1 cannot omit, and so writes as "0".
_REQUIRED_QUANTITIES = {
    "resource": ("currentAverageValue",),
    "containerResource": ("currentAverageValue",),
    "pods": ("targetAverageValue", "currentAverageValue"),
    "object": ("targetValue", "currentValue"),
    "external": ("currentValue",),
}
_SCALING_RULE_FIELDS = ("stabilizationWindowSeconds", "selectPolicy", "policies", "tolerance")


def convert_fields(document: Json, api_version: str) -> Json:
    """Return `document` with the fields of `api_version`."""
    convert = {(V1, V2): _convert_to_v2, (V2, V1): _convert_to_v1}.get((document["apiVersion"], api_version))
    return convert(document) if convert else document


def _convert_to_v1(document: Json) -> Json:
    spec, status = dict(document.get("spec") or {}), dict(document.get("status") or {})
    metrics = [_convert_metric_to_v1(metric, "target") for metric in spec.pop("metrics", None) or ()]
    current = [_convert_metric_to_v1(metric, "current") for metric in status.pop("currentMetrics", None) or ()]
    for section, role, source in ((spec, "target", metrics), (status, "current", current)):
        if percents := [percent for metric in source if (percent := _get_cpu_percent(metric, role)) is not None]:
            section[f"{role}CPUUtilizationPercentage"] = percents[0]
    if behavior := spec.pop("behavior", None):
        behavior = {key: behavior.get(key) for key in ("scaleUp", "scaleDown")}
        behavior = {key: rule and dict.fromkeys(_SCALING_RULE_FIELDS) | rule for key, rule in behavior.items()}
    values = (
        [metric for metric in metrics if _get_cpu_percent(metric, "target") is None],
        _rename_keys(behavior, str.upper),  # the API server serializes its internal type, with Go's field names
        current,
        status.pop("conditions", None),
    )
    encoded = zip(_ANNOTATIONS.values(), values, strict=True)
    annotations = {name: msgspec.json.encode(value).decode() for name, value in encoded if value}
    return _replace_annotations(document, annotations) | {"spec": spec, "status": status}


def _convert_to_v2(document: Json) -> Json:
    spec, status = dict(document.get("spec") or {}), dict(document.get("status") or {})
    target, current = (
        spec.pop("targetCPUUtilizationPercentage", None),
        status.pop("currentCPUUtilizationPercentage", None),
    )
    if not status.get("currentReplicas"):
        status.pop("currentReplicas", None)  # v1 always has it, and v2 omits a zero
    if current is not None:
        status["currentMetrics"] = [_build_cpu_metric("current", current)]
    for (section, field), name in _ANNOTATIONS.items():
        if value := _decode_annotation(_get_annotations(document).get(name), section, field):
            (spec if section == "spec" else status)[field] = value
    if target is not None or not spec.get("metrics"):
        cpu_metric = _build_cpu_metric("target", _DEFAULT_CPU_PERCENT if target is None else target)
        spec["metrics"] = [*(spec.get("metrics") or ()), cpu_metric]
    return _replace_annotations(document, {}) | {"spec": spec, "status": status}


def copy_section_annotations(source: Json, document: Json, section: str) -> Json:
    """Return the v1 `document` with the annotations that encode `section` ("spec" or "status") of `source`."""
    annotations = {
        name: value
        for (annotation_section, _), name in _ANNOTATIONS.items()
        if (value := _get_annotations(source if annotation_section == section else document).get(name))
    }
    return _replace_annotations(document, annotations)


def _get_annotations(document: Json) -> Json:
    return (document.get("metadata") or {}).get("annotations") or {}


def _replace_annotations(document: Json, conversion_annotations: Json) -> Json:
    other_annotations = {
        name: value for name, value in _get_annotations(document).items() if name not in _ANNOTATIONS.values()
    }
    metadata = {key: value for key, value in (document.get("metadata") or {}).items() if key != "annotations"}
    annotations = other_annotations | conversion_annotations
    return document | {"metadata": metadata | ({"annotations": annotations} if annotations else {})}


def _decode_annotation(text: str | None, section: str, field: str) -> Any:
    """Return the v2 value of `section.field`, or None if `text` is malformed, which the API server ignores too."""
    try:
        if field in ("metrics", "currentMetrics"):
            metrics = msgspec.json.decode(text or "", type=list[dict[str, str | Json | None]])
            value = [_convert_metric_to_v2(metric, "target" if section == "spec" else "current") for metric in metrics]
        else:
            value = _rename_keys(msgspec.json.decode(text or ""), str.lower)
    except msgspec.DecodeError, RecursionError:
        return None
    schema = find_schema(V2, KIND)
    assert schema is not None
    return (
        None
        if any(error.stage == "decoding" for error in check_structure({section: {field: value}}, schema))
        else value
    )


def _rename_keys(value: Any, convert_initial: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {
            convert_initial(key[:1]) + key[1:]: _rename_keys(member, convert_initial) for key, member in value.items()
        }
    return [_rename_keys(item, convert_initial) for item in value] if isinstance(value, list) else value


def _get_cpu_percent(v1_metric: Json, role: str) -> Any:
    resource = v1_metric.get("resource", {})
    return resource.get(f"{role}AverageUtilization") if resource.get("name") == "cpu" else None


def _build_cpu_metric(role: str, percent: int) -> Json:
    resource = {"name": "cpu", f"{role}AverageUtilization": percent}
    return _convert_metric_to_v2({"type": "Resource", "resource": resource}, role)


def _convert_metric_to_v1(metric: Json, role: str) -> Json:
    result: Json = {"type": metric.get("type", "")}
    for source, fields in _METRIC_FIELDS.items():
        if metric.get(source) is not None:
            result[source] = {}
            for template, path in fields.items():
                name, value = template.format(role), metric[source]
                for key in path.format(role).split("."):
                    value = (value or {}).get(key)
                if value is not None or name in _REQUIRED_QUANTITIES[source]:
                    result[source][name] = "0" if value is None else value
    return result


def _convert_metric_to_v2(metric: Json, role: str) -> Json:
    result: Json = {"type": metric.get("type", "")}
    for source, fields in _METRIC_FIELDS.items():
        if isinstance(metric.get(source), dict):
            converted = result[source] = {role: {}}
            for template, path in fields.items():
                if (value := metric[source].get(template.format(role))) is not None:
                    parent, _, key = path.format(role).rpartition(".")
                    (converted.setdefault(parent, {}) if parent else converted)[key] = value
            if role == "target":
                converted[role]["type"] = _infer_target_type(source, converted[role])
    return result


def _infer_target_type(source: str, target: Json) -> str:
    if "averageUtilization" in target:
        return "Utilization"
    is_total = (source == "external" and "value" in target) or (source == "object" and "averageValue" not in target)
    return "Value" if is_total else "AverageValue"
