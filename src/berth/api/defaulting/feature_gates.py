"""What an API server does to a written document because of its default feature gates."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from berth.api.defaulting.documents import with_defaults
from berth.api.meta.objects import Json
from berth.api.releases import Feature, KubernetesRelease
from berth.api.schema import Schema, find_schema

# By the feature that enables them, as `Type.field` with the OpenAPI type's name. No release enables those under None.
_GATED_FIELDS: dict[Feature | None, tuple[str, ...]] = {
    Feature.HOSTNAME_OVERRIDE: ("PodSpec.hostnameOverride",),
    Feature.CONTAINER_RESTART_RULES: ("Container.restartPolicy", "Container.restartPolicyRules"),
    Feature.ENV_FILES: ("EnvVarSource.fileKeyRef",),
    Feature.IMAGE_VOLUMES: ("Volume.image",),
    Feature.MUTABLE_CSI_NODE_ALLOCATABLE: ("CSIDriverSpec.nodeAllocatableUpdatePeriodSeconds",),
    Feature.NODE_DECLARED_FEATURES: ("NodeStatus.declaredFeatures",),
    Feature.POD_LEVEL_RESIZE: ("PodStatus.resources", "PodStatus.allocatedResources"),
    Feature.DEVICE_TAINTS: ("Device.taints",),
    Feature.DEVICE_EXTENDED_RESOURCES: (
        "DeviceClassSpec.extendedResourceName", "PodStatus.extendedResourceClaimStatus",
    ),
    Feature.DEVICE_BINDING_CONDITIONS: (
        "Device.bindsToNode", "Device.bindingConditions", "Device.bindingFailureConditions",
    ),
    Feature.PARTITIONABLE_DEVICES: (
        "ResourceSliceSpec.sharedCounters", "ResourceSliceSpec.perDeviceNodeSelection",
        "Device.consumesCounters", "Device.nodeName", "Device.nodeSelector", "Device.allNodes",
    ),
    Feature.CONSUMABLE_CAPACITY: (
        "Device.allowMultipleAllocations", "DeviceCapacity.requestPolicy",
        "ExactDeviceRequest.capacity", "DeviceSubRequest.capacity",
    ),
    Feature.CERTIFICATE_PROJECTIONS: ("VolumeProjection.clusterTrustBundle", "VolumeProjection.podCertificate"),
    Feature.MISSING_CSI_DRIVER_FILTER: ("CSIDriverSpec.preventPodSchedulingIfMissing",),
    Feature.STATEFUL_SET_MAX_UNAVAILABLE: ("RollingUpdateStatefulSetStrategy.maxUnavailable",),
    None: (
        "PodSpec.workloadRef", "PodSpec.schedulingGroup", "PodSpec.evictionResponders",
        "JobSpec.scheduling", "NodeSpec.podPreemptionPolicy",
        "Lifecycle.stopSignal", "GRPCAction.mode", "HTTPGetAction.protocol",
        "VolumeMount.bindMountOptions", "EmptyDirVolumeSource.mode",
        "ConfigMapVolumeSource.defaultUser", "SecretVolumeSource.defaultUser", "DownwardAPIVolumeSource.defaultUser",
        "ProjectedVolumeSource.defaultUser", "KeyToPath.user", "DownwardAPIVolumeFile.user",
        "ServiceAccountTokenProjection.user", "ClusterTrustBundleProjection.user", "PodCertificateProjection.user",
    ),
}  # fmt: skip


def prepare_for_storage(document: Json, release: KubernetesRelease, old: Json | None = None) -> Json:
    """Return a copy of `document` with the defaults of `release`, and without its unknown and disabled fields.

    An update keeps a disabled field that `old` already uses. A custom resource is returned unchanged.
    """
    schema = find_schema(document.get("apiVersion", ""), document.get("kind", ""), release)
    if schema is None:
        return document
    result, disabled_fields = with_defaults(document, release), _index_disabled_fields(release)
    if occurrences := list(_find_fields(result, schema, disabled_fields)):
        used_fields = {name for name, _ in _find_fields(old, schema, disabled_fields)}
        for name, parent in occurrences:
            if name == "Volume.image" and name not in used_fields:
                _drop_image_volumes(result, schema)
            elif name not in used_fields:
                del parent[name.partition(".")[2]]
    if document["kind"] == "StatefulSet" and Feature.STATEFUL_SET_MAX_UNAVAILABLE in release:
        match result:
            case {"spec": {"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": dict(rolling_update)}}}:
                rolling_update.setdefault("maxUnavailable", 1)
    return result


@cache
def _index_disabled_fields(release: KubernetesRelease) -> dict[str, list[str]]:
    fields_by_type: dict[str, list[str]] = {}
    for feature, names in _GATED_FIELDS.items():
        for name in () if feature in release.features else names:
            type_name, _, field = name.partition(".")
            fields_by_type.setdefault(type_name, []).append(field)
    return fields_by_type


def _find_fields(value: Any, schema: Schema, fields_by_type: dict[str, list[str]]) -> Iterator[tuple[str, Json]]:
    """Yield `Type.field` and the containing object for each of `fields_by_type` that is set below `value`."""
    if schema.items and isinstance(value, list | dict):
        if schema.items.type == "object":
            for item in value.values() if isinstance(value, dict) else value:
                yield from _find_fields(item, schema.items, fields_by_type)
    elif isinstance(value, dict):
        type_name, fields = schema.short_name, schema.fields
        for field in fields_by_type.get(type_name, ()):
            if field in value:
                yield f"{type_name}.{field}", value
        for field, child in value.items():
            if child and isinstance(child, list | dict) and field in fields:
                for name, parent in _find_fields(child, fields[field], fields_by_type):
                    is_sidecar_policy = field == "initContainers" and name == "Container.restartPolicy"
                    if not (is_sidecar_policy and parent["restartPolicy"] == "Always"):  # which needs no gate
                        yield name, parent


def _drop_image_volumes(document: Json, schema: Schema) -> None:
    """Remove each image volume of `document` entirely, with its mounts."""
    for _, spec in list(_find_fields(document, schema, {"PodSpec": ["volumes"]})):
        names = [volume["name"] for volume in spec["volumes"] if "image" in volume]
        _remove_named_items(spec, "volumes", names)
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            _remove_named_items(container, "volumeMounts", names)


def _remove_named_items(parent: Json, field: str, names: list[str]) -> None:
    if items := [item for item in parent.pop(field, ()) if item["name"] not in names]:
        parent[field] = items
