"""Validation of updates: the fields that are immutable once an object exists."""

from collections.abc import Callable
from functools import partial

from berth.api.meta.objects import Json
from berth.api.meta.quantities import parse_milli
from berth.api.releases import Feature, KubernetesRelease
from berth.api.validation.field_errors import Field

type UpdateValidator = Callable[[Field, Field], None]

_RECREATE_HINT = "delete the object and create it again"
_POD_UPDATE_MESSAGE = (
    "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,"
    "`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations),"
    "`spec.terminationGracePeriodSeconds` (allow it to be set to 1 if it was previously negative)"
)
_MUTABLE_STATEFUL_SET_FIELDS = (
    "replicas", "ordinals", "template", "updateStrategy", "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy", "minReadySeconds",
)  # fmt: skip


def _omit_fields(fields: Json | None, *names: str) -> Json:
    return {name: value for name, value in (fields or {}).items() if name not in names}


def _check_immutable(old: Field, new: Field, *names: str) -> None:
    for name in names:
        if old[name].value != new[name].value:
            new[name].report_invalid("field is immutable", _RECREATE_HINT)


def _check_immutable_selector(old: Field, new: Field) -> None:
    _check_immutable(old["spec"], new["spec"], "selector")


def _check_pod(old: Field, new: Field) -> None:
    before, after = old["spec"], new["spec"]
    if len(before["containers"].value or ()) != len(after["containers"].value or ()):
        after["containers"].report_forbidden("pod updates may not add or remove containers", _RECREATE_HINT)
        return
    new_tolerations = [_omit_fields(entry.value, "tolerationSeconds") for entry in after["tolerations"]]
    if any(_omit_fields(entry.value, "tolerationSeconds") not in new_tolerations for entry in before["tolerations"]):
        after["tolerations"].report_forbidden("existing toleration can not be modified except its tolerationSeconds")
    gates = {gate["name"].value for gate in before["schedulingGates"]}
    for gate in after["schedulingGates"]:
        if (name := gate["name"].value) not in gates:
            gate["name"].report_forbidden(f"only deletion is allowed, but found new scheduling gate '{name}'")
    if gates and any(after["nodeSelector"][key].value != entry.value for key, entry in before["nodeSelector"].items()):
        after["nodeSelector"].report_invalid(
            "only additions to spec.nodeSelector are allowed (no mutations or deletions)"
        )
    inherited_fields = [name for name in ("priority", "preemptionPolicy") if not after[name].present]
    if _omit_fields(
        _get_immutable_pod_fields(before, gated=bool(gates)), *inherited_fields
    ) != _get_immutable_pod_fields(after, gated=bool(gates)):
        after.report_forbidden(_POD_UPDATE_MESSAGE, _RECREATE_HINT)


def _get_immutable_pod_fields(spec: Field, *, gated: bool) -> Json:
    immutable_fields = _omit_fields(spec.value, "activeDeadlineSeconds", "tolerations", "schedulingGates")
    for name in ("containers", "initContainers"):
        immutable_fields[name] = [_omit_fields(container.value, "image") for container in spec[name]]
    if gated:  # a gated pod may still narrow its choice of nodes
        immutable_fields |= {"nodeSelector": None, "affinity": _omit_fields(spec["affinity"].value, "nodeAffinity")}
    return immutable_fields


def _check_stateful_set(old: Field, new: Field) -> None:
    if _omit_fields(old["spec"].value, *_MUTABLE_STATEFUL_SET_FIELDS) != _omit_fields(
        new["spec"].value, *_MUTABLE_STATEFUL_SET_FIELDS
    ):
        *leading, last = (f"'{name}'" for name in _MUTABLE_STATEFUL_SET_FIELDS)
        new["spec"].report_forbidden(
            f"updates to statefulset spec for fields other than {', '.join(leading)} and {last} are forbidden",
            _RECREATE_HINT,
        )


def _check_job(old: Field, new: Field, release: KubernetesRelease) -> None:
    before, after = old["spec"], new["spec"]
    _check_immutable(
        before, after, "selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "successPolicy"
    )
    if after["completionMode"].value != "Indexed":
        _check_immutable(before, after, "completions")
    status, is_relaxed = old["status"], Feature.MUTABLE_SUSPENDED_JOBS in release
    is_idle = not status["startTime"].present
    if is_relaxed:
        conditions = [(condition["type"].value, condition["status"].value) for condition in status["conditions"]]
        is_idle = (is_idle or ("Suspended", "True") in conditions) and not status["active"].value
    if not (before["suspend"].value and is_idle):
        _check_immutable(before, after, "template")
        return
    old_fields, new_fields = (
        _get_immutable_job_fields(spec["template"]["spec"], has_mutable_resources=is_relaxed)
        for spec in (before, after)
    )
    if old_fields != new_fields:
        field = after["template"]["spec"] if is_relaxed else after["template"]
        field.report_invalid("field is immutable", _RECREATE_HINT)


def _get_immutable_job_fields(pod_spec: Field, *, has_mutable_resources: bool) -> Json:
    """Return the fields of `pod_spec` that are immutable even in a suspended Job."""
    fields = _omit_fields(pod_spec.value, "nodeSelector", "tolerations", "schedulingGates")
    fields["affinity"] = _omit_fields(pod_spec["affinity"].value, "nodeAffinity")
    for name in ("containers", "initContainers") if has_mutable_resources else ():
        fields[name] = [_omit_fields(container.value, "resources") for container in pod_spec[name]]
    return fields


def _check_service(old: Field, new: Field) -> None:
    before, after = old["spec"]["clusterIP"].value, new["spec"]["clusterIP"].value
    if before and after and before != after and new["spec"]["type"].value != "ExternalName":
        next(iter(new["spec"]["clusterIPs"].with_value([[after]]))).report_invalid(
            "may not change once set", _RECREATE_HINT
        )


def _check_claim(old: Field, new: Field) -> None:
    before, after = old["spec"], new["spec"]
    mutable_fields = [name for name in ("volumeName", "storageClassName") if not before[name].present]
    if old["status"]["phase"].value == "Bound":
        mutable_fields += ["resources", "volumeAttributesClassName"]
    if _omit_fields(before.value, *mutable_fields) != _omit_fields(after.value, *mutable_fields):
        after.report_forbidden(
            "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims",
            _RECREATE_HINT,
        )
    size, capacity = after["resources"]["requests"]["storage"], old["status"]["capacity"]["storage"].value
    old_size = before["resources"]["requests"]["storage"].value
    if capacity and old_size and parse_milli(old_size) > parse_milli(size.value) <= parse_milli(capacity):
        size.report_forbidden("field can not be less than status.capacity")


def _check_volume(old: Field, new: Field) -> None:
    _check_immutable(old["spec"], new["spec"], "volumeMode")
    if old["spec"]["nodeAffinity"].present:
        _check_immutable(old["spec"], new["spec"], "nodeAffinity")


def _check_storage_class(old: Field, new: Field) -> None:
    for name in ("parameters", "provisioner", "reclaimPolicy"):
        if old[name].value != new[name].value:
            new[name].report_forbidden(f"updates to {name} are forbidden.", _RECREATE_HINT)
    _check_immutable(old, new, "volumeBindingMode")


def _check_priority_class(old: Field, new: Field) -> None:
    if old["value"].value != new["value"].value:
        new["value"].report_forbidden("may not be changed in an update.", _RECREATE_HINT)
    _check_immutable(old, new, "preemptionPolicy")


def _check_quota(old: Field, new: Field) -> None:
    if set(old["spec"]["scopes"].value or ()) != set(new["spec"]["scopes"].value or ()):
        _check_immutable(old["spec"], new["spec"], "scopes")


def _check_config_map_or_secret(old: Field, new: Field) -> None:
    _check_immutable(old, new, "type")
    for name in ("immutable", "data", "binaryData") if old["immutable"].value else ():
        if old[name].value != new[name].value:
            new[name].report_forbidden("field is immutable when `immutable` is set", _RECREATE_HINT)


def _check_role_binding(old: Field, new: Field) -> None:
    if old["roleRef"].value != new["roleRef"].value:
        new["roleRef"].report_invalid("cannot change roleRef", _RECREATE_HINT)


def _check_resource_slice(old: Field, new: Field) -> None:
    _check_immutable(old["spec"], new["spec"], "driver", "nodeName")
    _check_immutable(old["spec"]["pool"], new["spec"]["pool"], "name")


_VALIDATORS: dict[str, UpdateValidator] = {
    "Pod": _check_pod,
    "Deployment": _check_immutable_selector,
    "ReplicaSet": _check_immutable_selector,
    "DaemonSet": _check_immutable_selector,
    "StatefulSet": _check_stateful_set,
    "Service": _check_service,
    "PersistentVolumeClaim": _check_claim,
    "PersistentVolume": _check_volume,
    "StorageClass": _check_storage_class,
    "PriorityClass": _check_priority_class,
    "ResourceClaim": lambda old, new: _check_immutable(old, new, "spec"),
    "ResourceClaimTemplate": lambda old, new: _check_immutable(old, new, "spec"),
    "ResourceSlice": _check_resource_slice,
    "RuntimeClass": lambda old, new: _check_immutable(old, new, "handler"),
    "ResourceQuota": _check_quota,
    "ConfigMap": _check_config_map_or_secret,
    "Secret": _check_config_map_or_secret,
    "RoleBinding": _check_role_binding,
    "ClusterRoleBinding": _check_role_binding,
}


def find_validator(kind: str, release: KubernetesRelease) -> UpdateValidator | None:
    return partial(_check_job, release=release) if kind == "Job" else _VALIDATORS.get(kind)
