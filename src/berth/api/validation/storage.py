"""Validation of PersistentVolumeClaims, PersistentVolumes and StorageClasses."""

from berth.api.meta.quantities import parse_milli
from berth.api.validation import formats
from berth.api.validation.field_errors import Field, MapKey
from berth.api.validation.metadata import check_selector
from berth.api.validation.scheduling import check_node_selector

_NON_SOURCE_FIELDS = frozenset({
    "accessModes", "capacity", "claimRef", "mountOptions", "nodeAffinity", "persistentVolumeReclaimPolicy",
    "storageClassName", "volumeAttributesClassName", "volumeMode",
})  # fmt: skip


def check_claim_spec(spec: Field) -> None:
    _check_shared_fields(spec, "at least 1 access mode is required")
    check_selector(spec["selector"])
    _check_size(spec["resources"][MapKey("storage")].with_value(spec["resources"]["requests"]["storage"].value))


def _check_shared_fields(spec: Field, missing_modes_detail: str) -> None:
    modes, storage_class = spec["accessModes"], spec["storageClassName"]
    if modes.check_required(missing_modes_detail) and "ReadWriteOncePod" in modes.value and len(set(modes.value)) > 1:
        modes.report_forbidden("may not use ReadWriteOncePod with other access modes")
    if storage_class.value:
        storage_class.report_format_errors(formats.validate_dns_subdomain(storage_class.value))


def _check_size(size: Field) -> None:
    if size.check_required() and parse_milli(size.value) <= 0:
        size.report_invalid("must be greater than zero")


def _check_volume(volume: Field) -> None:
    spec = volume["spec"]
    _check_shared_fields(spec, "")
    if spec["capacity"].check_required():
        _check_size(spec["capacity"][MapKey("storage")])
    sources = [name for name in spec.value if name not in _NON_SOURCE_FIELDS]
    if not sources:
        spec.report_required("must specify a volume type", "such as csi, hostPath, local or nfs")
    for extra_source in sources[1:]:
        spec[extra_source].report_forbidden("may not specify more than 1 volume type")
    if spec["local"].present:
        spec["local"]["path"].check_required()
    if spec["csi"].present:
        spec["csi"]["driver"].check_required()
        spec["csi"]["volumeHandle"].check_required()
    affinity = spec["nodeAffinity"]
    if affinity.present and not affinity["required"].present:
        affinity["required"].report_required("must specify required node constraints")
    elif spec["local"].present and not affinity.present:
        affinity.report_required("Local volume requires node affinity")
    check_node_selector(affinity["required"])


def _check_storage_class(storage_class: Field) -> None:
    provisioner = storage_class["provisioner"]
    if provisioner.check_required():
        provisioner.report_format_errors(formats.validate_qualified_name(provisioner.value.lower()))
    if storage_class["reclaimPolicy"].value == "Recycle":
        storage_class["reclaimPolicy"].report_unsupported(("Delete", "Retain"))
    for term in storage_class["allowedTopologies"]:
        for requirement in term["matchLabelExpressions"]:
            requirement["key"].report_format_errors(formats.validate_qualified_name(requirement["key"].value))
            requirement["values"].check_required()


VALIDATORS = {
    "PersistentVolumeClaim": lambda claim: check_claim_spec(claim["spec"]),
    "PersistentVolume": _check_volume,
    "StorageClass": _check_storage_class,
}
