"""Validation of an update through a pod's resize subresource."""

from berth.api.meta.objects import Json
from berth.api.releases import Feature, KubernetesRelease
from berth.api.types.containers import Resources
from berth.api.types.pods import Pod
from berth.api.validation.field_errors import Field, FieldError, MapKey
from berth.api.well_known import MIRROR_POD_ANNOTATION

_CONTAINER_LISTS = ("containers", "initContainers")
_RESIZE_FIELDS = ("name", "resources", "resizePolicy")  # `name` is kept for validation to detect a reordering
_MUTABLE_RESOURCES = ("cpu", "memory")


def merge_resize_fields(old: Json, new: Json, release: KubernetesRelease) -> Json:
    """Return the pod document `old` with the resources and resize policies of `new`. Other changes are ignored."""
    spec, new_spec = dict(old["spec"]), new.get("spec") or {}
    for name in _CONTAINER_LISTS:
        old_containers, new_containers = spec.get(name) or [], new_spec.get(name) or []
        if len(old_containers) != len(new_containers):
            spec[name] = new_containers
        elif old_containers:
            spec[name] = [
                before | {field: after.get(field) for field in _RESIZE_FIELDS}
                for before, after in zip(old_containers, new_containers, strict=True)
            ]
    if Feature.POD_LEVEL_RESIZE in release:
        spec["resources"] = new_spec.get("resources")
    return old | {"spec": spec}


def validate_resize(old: Pod, new: Pod, document: Json, release: KubernetesRelease) -> list[FieldError]:
    """Return the errors for resizing `old` to `new`, whose document is `document`."""
    errors: list[FieldError] = []
    spec = Field(document, (), errors)["spec"]
    if refusal := _get_refusal(old, release):
        Field(None, (MapKey(""),), errors).report_forbidden(refusal)  # the path is printed as []
        return errors
    if (qos_class := old.get_qos_class(release)) != new.spec.get_qos_class(release):
        spec.with_value(qos_class).report_invalid("Pod QOS Class may not change as a result of resizing")
    if old.spec.resources and not new.spec.resources:
        spec["resources"].report_forbidden("pod-level resources cannot be removed")
    elif new.spec.resources:
        before = old.spec.resources or Resources()
        _check_removals(spec["resources"], before, new.spec.resources, "pod-level ")
        if _changes_immutable_resources(before, new.spec.resources):
            spec.report_forbidden("only cpu and memory resources are mutable at pod-level")
    for name, old_containers, new_containers in zip(
        _CONTAINER_LISTS,
        (old.spec.containers, old.spec.init_containers),
        (new.spec.containers, new.spec.init_containers),
        strict=True,
    ):
        if len(old_containers) != len(new_containers):
            spec[name].report_forbidden(f"{name} may not be added or removed on resize")
            continue
        for field, old_container, container in zip(spec[name], old_containers, new_containers, strict=True):
            is_init_only = name == "initContainers" and not container.is_sidecar
            if container.name != old_container.name:
                field["name"].report_forbidden(f"{name} may not be renamed or reordered on resize")
            elif container.resources == old_container.resources:
                continue
            elif is_init_only and Feature.INIT_CONTAINER_RESIZE not in release:
                spec.report_forbidden("resources for non-sidecar init containers are immutable")
            elif is_init_only and any(item["restartPolicy"].value != "NotRequired" for item in field["resizePolicy"]):
                field.report_forbidden(
                    "non-sidecar init containers with a resize policy of RestartContainer cannot be resized"
                )
            else:
                _check_removals(field["resources"], old_container.resources, container.resources)
                if _changes_immutable_resources(old_container.resources, container.resources):
                    spec.report_forbidden("only cpu and memory resources are mutable")
    return errors


def _get_refusal(pod: Pod, release: KubernetesRelease) -> str:
    """Return why `pod` cannot be resized at all, or "" if it can."""
    if MIRROR_POD_ANNOTATION in pod.metadata.annotations:
        return "static pods cannot be resized"
    if pod.spec.os and pod.spec.os.name == "windows":
        return "windows pods cannot be resized"
    if pod.spec.resources not in (None, Resources()) and Feature.POD_LEVEL_RESIZE not in release:
        return "pods with pod-level resources cannot be resized"
    return ""


def _check_removals(field: Field, old: Resources, new: Resources, prefix: str = "") -> None:
    for name, before, after in (("requests", old.requests, new.requests), ("limits", old.limits, new.limits)):
        if before.keys() - after.keys():
            field[name].report_forbidden(f"{prefix}resource {name} cannot be removed")


def _changes_immutable_resources(old: Resources, new: Resources) -> bool:
    return any(
        before.get(name) != after.get(name)
        for before, after in ((old.requests, new.requests), (old.limits, new.limits))
        for name in (before.keys() | after.keys()).difference(_MUTABLE_RESOURCES)
    )
