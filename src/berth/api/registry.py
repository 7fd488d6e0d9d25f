"""The kind registry: one entry for each built-in kind that needs more than its discovery data and its schema.

To model a new kind, write its class in `types/`, list its fields in `allow_list.py`, and add an entry here.
"""

from collections.abc import Callable
from typing import Any, cast

from msgspec import Struct

from berth.api import allow_list
from berth.api.conversion import autoscalers, events
from berth.api.kinds import is_custom_api_version
from berth.api.meta.objects import Json, Namespace, Object, Unstructured
from berth.api.types import devices, network, policy, storage, workloads
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod

type ScalableWorkload = (
    workloads.Deployment | workloads.ReplicaSet | workloads.ReplicationController | workloads.StatefulSet
)
type WorkloadObject = ScalableWorkload | workloads.DaemonSet | workloads.Job | workloads.CronJob

_SPEC_TEMPLATE = ("spec", "template")
_SPEC_REPLICAS = ("spec", "replicas")


class KindEntry(Struct, frozen=True):
    kind: str
    object_type: type[Object] = Unstructured
    snapshot_fields: dict[str, allow_list.FieldFilter] = {}
    template_path: tuple[str, ...] = ()  # of the pod template; empty if the kind has none
    replicas_path: tuple[str, ...] = ()  # of the field that the scale subresource writes; empty if the kind has none
    convert_fields: Callable[[Json, str], Json] | None = None  # to the given API version, if the versions differ
    skip_reason: str = ""  # set if the kind affects pods in a way that berth does not simulate


def _build_entry(object_type: type[Object], fields: dict[str, allow_list.FieldFilter], **options: Any) -> KindEntry:
    return KindEntry(object_type.kind, object_type, allow_list.COMMON_FIELDS | fields, **options)


def _build_scalable_entry(object_type: type[Object]) -> KindEntry:
    fields = allow_list.WORKLOAD_FIELDS
    return _build_entry(object_type, fields, template_path=_SPEC_TEMPLATE, replicas_path=_SPEC_REPLICAS)


# A snapshot lists the kinds in this order.
_ENTRIES = (
    _build_entry(Namespace, allow_list.NAMESPACE_FIELDS),
    _build_entry(Node, allow_list.NODE_FIELDS),
    _build_entry(Pod, allow_list.POD_FIELDS),
    _build_entry(network.Service, allow_list.SERVICE_FIELDS),
    _build_entry(network.Endpoints, allow_list.ENDPOINTS_FIELDS),
    _build_entry(network.EndpointSlice, allow_list.ENDPOINT_SLICE_FIELDS),
    _build_scalable_entry(workloads.Deployment),
    _build_scalable_entry(workloads.ReplicaSet),
    _build_scalable_entry(workloads.ReplicationController),
    _build_scalable_entry(workloads.StatefulSet),
    _build_entry(workloads.DaemonSet, allow_list.WORKLOAD_FIELDS, template_path=_SPEC_TEMPLATE),
    _build_entry(
        workloads.ControllerRevision, allow_list.CONTROLLER_REVISION_FIELDS, template_path=("data", *_SPEC_TEMPLATE)
    ),
    _build_entry(workloads.Job, allow_list.JOB_FIELDS, template_path=_SPEC_TEMPLATE),
    _build_entry(workloads.CronJob, allow_list.CRON_JOB_FIELDS, template_path=("spec", "jobTemplate", *_SPEC_TEMPLATE)),
    _build_entry(policy.PriorityClass, allow_list.PRIORITY_CLASS_FIELDS),
    _build_entry(policy.RuntimeClass, allow_list.RUNTIME_CLASS_FIELDS),
    _build_entry(policy.LimitRange, allow_list.LIMIT_RANGE_FIELDS),
    _build_entry(policy.ResourceQuota, allow_list.RESOURCE_QUOTA_FIELDS),
    _build_entry(policy.PodDisruptionBudget, allow_list.POD_DISRUPTION_BUDGET_FIELDS),
    _build_entry(storage.PersistentVolumeClaim, allow_list.PERSISTENT_VOLUME_CLAIM_FIELDS),
    _build_entry(storage.PersistentVolume, allow_list.PERSISTENT_VOLUME_FIELDS),
    _build_entry(storage.StorageClass, allow_list.STORAGE_CLASS_FIELDS),
    _build_entry(storage.CSINode, allow_list.CSI_NODE_FIELDS),
    _build_entry(storage.CSIDriver, allow_list.CSI_DRIVER_FIELDS),
    _build_entry(storage.CSIStorageCapacity, allow_list.CSI_STORAGE_CAPACITY_FIELDS),
    _build_entry(storage.VolumeAttachment, allow_list.VOLUME_ATTACHMENT_FIELDS),
    _build_entry(devices.DeviceClass, allow_list.DEVICE_CLASS_FIELDS),
    _build_entry(devices.ResourceSlice, allow_list.RESOURCE_SLICE_FIELDS),
    _build_entry(devices.DeviceTaintRule, allow_list.DEVICE_TAINT_RULE_FIELDS),
    _build_entry(devices.ResourceClaim, allow_list.RESOURCE_CLAIM_FIELDS),
    _build_entry(devices.ResourceClaimTemplate, allow_list.RESOURCE_CLAIM_TEMPLATE_FIELDS),
    KindEntry("Event", convert_fields=events.convert_fields),
    KindEntry(
        "HorizontalPodAutoscaler",
        convert_fields=autoscalers.convert_fields,
        skip_reason="berth has no metrics, so it does not scale the target",
    ),
    KindEntry(
        "MutatingWebhookConfiguration",
        skip_reason="berth calls no webhook, so what it would change in pods is left out",
    ),
    *(
        KindEntry(kind, skip_reason="berth does not evaluate admission policies")
        for kind in ("ValidatingAdmissionPolicyBinding", "MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding")
    ),
)
_ENTRIES_BY_KIND = {entry.kind: entry for entry in _ENTRIES}
_CUSTOM_RESOURCE = KindEntry(
    "", skip_reason="a custom resource, so any pods that its operator would create are left out"
)
_UNREGISTERED_KIND = KindEntry("")

TYPES_BY_KIND = {entry.kind: entry.object_type for entry in _ENTRIES if entry.object_type is not Unstructured}
SNAPSHOT_FIELDS = {entry.kind: entry.snapshot_fields for entry in _ENTRIES if entry.snapshot_fields}
SCALABLE_TYPES = cast(
    "tuple[type[ScalableWorkload], ...]", tuple(entry.object_type for entry in _ENTRIES if entry.replicas_path)
)
WORKLOAD_TYPES = cast(
    "tuple[type[WorkloadObject], ...]",
    tuple(entry.object_type for entry in _ENTRIES if entry.template_path[:1] == ("spec",)),
)


def get_kind_entry(kind: str, api_version: str = "") -> KindEntry:
    """Return the entry for `kind`, or a default entry if there is none. An empty `api_version` means built-in."""
    if is_custom_api_version(api_version):
        return _CUSTOM_RESOURCE
    return _ENTRIES_BY_KIND.get(kind, _UNREGISTERED_KIND)


def get_document_entry(document: Json) -> KindEntry:
    return get_kind_entry(document["kind"], document.get("apiVersion", ""))


def get_template_document(document: Json) -> Json:
    """Return the pod template inside `document`, not a copy, or an empty dict if there is none."""
    path = get_document_entry(document).template_path
    value: Any = document if path else None
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def convert_document(document: Json, api_version: str) -> Json:
    """Return a shallow copy of `document` in `api_version`."""
    convert_fields = get_document_entry(document).convert_fields
    converted = convert_fields(document, api_version) if convert_fields else document
    return converted | {"apiVersion": api_version}
