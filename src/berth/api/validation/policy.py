"""Validation of PodDisruptionBudget, PriorityClass, ResourceQuota, LimitRange, RuntimeClass, ConfigMap and Secret."""

from itertools import combinations

from berth.api.meta.quantities import parse_milli
from berth.api.suggestions import format_suggestion
from berth.api.validation import formats
from berth.api.validation.field_errors import Field, MapKey
from berth.api.validation.metadata import check_labels, check_selector
from berth.api.validation.resources import check_quantities, check_resource_names
from berth.api.validation.scheduling import check_tolerations
from berth.api.validation.workloads import check_count_or_percentage

_SYSTEM_PRIORITIES = {"system-node-critical": 2_000_001_000, "system-cluster-critical": 2_000_000_000}
_MAX_USER_PRIORITY = 1_000_000_000
_MAX_DATA_BYTES = 2**20
_LIMIT_TYPES = ("Pod", "Container", "PersistentVolumeClaim")
_ASCENDING_BOUNDS = ("min", "defaultRequest", "default", "max")
_QUOTA_NAMES = (
    "cpu", "memory", "ephemeral-storage", "requests.cpu", "requests.memory", "requests.storage",
    "requests.ephemeral-storage", "limits.cpu", "limits.memory", "limits.ephemeral-storage", "pods", "resourcequotas",
    "services", "replicationcontrollers", "secrets", "persistentvolumeclaims", "configmaps", "services.nodeports",
    "services.loadbalancers",
)  # fmt: skip
_QUOTA_SCOPES = (
    "Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "PriorityClass", "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
)  # fmt: skip


def _check_budget(budget: Field) -> None:
    spec = budget["spec"]
    if spec["minAvailable"].present and spec["maxUnavailable"].present:
        spec.report_invalid("minAvailable and maxUnavailable cannot be both set")
    check_count_or_percentage(spec["minAvailable"], max_100_percent=True)
    check_count_or_percentage(spec["maxUnavailable"], max_100_percent=True)
    check_selector(spec["selector"])


def _check_priority_class(priority_class: Field) -> None:
    name, value = priority_class["metadata"]["name"], priority_class["value"]
    if (name.value or "").startswith("system-"):
        if _SYSTEM_PRIORITIES.get(name.value) != value.value:
            name.report_forbidden("priority class names with 'system-' prefix are reserved for system use only")
    elif value.value > _MAX_USER_PRIORITY:
        value.report_forbidden(f"maximum allowed value of a user defined priority is {_MAX_USER_PRIORITY}")


def _check_limit_range(limit_range: Field) -> None:
    types: set[str] = set()
    for item in limit_range["spec"]["limits"]:
        limit_type = item["type"]
        if limit_type.value not in _LIMIT_TYPES and "/" not in limit_type.value:
            limit_type.report_invalid(
                "must be a standard limit type or fully qualified", format_suggestion(limit_type.value, _LIMIT_TYPES)
            )
        limit_type.check_unique(types)
        for bound in _ASCENDING_BOUNDS:
            if limit_type.value in ("Pod", "Container"):
                check_resource_names(item[bound])
            if limit_type.value == "Pod" and bound.startswith("default") and item[bound].value:
                item[bound].report_forbidden("may not be specified when `type` is 'Pod'")
        for low, high in combinations(_ASCENDING_BOUNDS, 2):
            for name, amount in item[low].items():
                upper_bound = item[high][MapKey(name)].value
                if upper_bound is not None and parse_milli(amount.value) > parse_milli(upper_bound):
                    amount.report_invalid(f"{low} value {amount.value} is greater than {high} value {upper_bound}")


def _check_quota(quota: Field) -> None:
    spec = quota["spec"]
    check_quantities(spec["hard"])
    for name, amount in spec["hard"].items():
        if "/" not in name and name not in _QUOTA_NAMES and not name.startswith(("hugepages-", "requests.hugepages-")):
            amount.with_value(name).report_invalid(
                "must be a standard resource for quota", format_suggestion(name, _QUOTA_NAMES)
            )
    for scope in (*spec["scopes"], *(term["scopeName"] for term in spec["scopeSelector"]["matchExpressions"])):
        if scope.value not in _QUOTA_SCOPES:
            scope.report_invalid("unsupported scope", format_suggestion(scope.value, _QUOTA_SCOPES))
        elif scope.value == "BestEffort" and any(
            name in _QUOTA_NAMES for name in spec["hard"].value or () if name != "pods"
        ):
            scope.report_invalid("unsupported scope applied to resource", "a BestEffort quota can only count pods")


def _check_runtime_class(runtime_class: Field) -> None:
    runtime_class["handler"].report_format_errors(formats.validate_dns_label(runtime_class["handler"].value))
    check_quantities(runtime_class["overhead"]["podFixed"])
    check_labels(runtime_class["scheduling"]["nodeSelector"])
    check_tolerations(runtime_class["scheduling"]["tolerations"])


def _check_data(document: Field) -> None:
    size = 0
    for key, value in (*document["data"].items(), *document["binaryData"].items()):
        value.report_invalid_key(key, formats.validate_config_key(key))
        is_base64 = document["kind"].value == "Secret" or value.path[0] == "binaryData"
        text = value.value or ""
        size += len("".join(text.split()).rstrip("=")) * 3 // 4 if is_base64 else len(text.encode())
    if size > _MAX_DATA_BYTES:
        document["data"].report_error("FieldValueTooLong", "Too long", f"may not be more than {_MAX_DATA_BYTES} bytes")


VALIDATORS = {
    "PodDisruptionBudget": _check_budget,
    "PriorityClass": _check_priority_class,
    "LimitRange": _check_limit_range,
    "ResourceQuota": _check_quota,
    "RuntimeClass": _check_runtime_class,
    "ConfigMap": _check_data,
    "Secret": _check_data,
}
