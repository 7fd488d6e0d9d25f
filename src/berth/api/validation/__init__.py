"""The API server's validation, with its messages. No document that the API server accepts is rejected."""

from typing import Any

from berth.api.defaulting.documents import with_defaults
from berth.api.defaulting.feature_gates import prepare_for_storage
from berth.api.releases import LATEST_RELEASE, KubernetesRelease
from berth.api.schema import find_schema
from berth.api.validation import addresses, devices, metadata, pods, policy, services, storage, updates, workloads
from berth.api.validation.field_errors import Field, FieldError
from berth.api.validation.gated_fields import check_gated_fields
from berth.api.validation.schema import check_enums, check_structure

__all__ = ["FieldError", "check", "check_update"]

_VALIDATORS = pods.VALIDATORS | workloads.VALIDATORS | services.VALIDATORS | storage.VALIDATORS | policy.VALIDATORS
_VALIDATORS |= devices.VALIDATORS


def validate_document(document: dict[str, Any], release: KubernetesRelease = LATEST_RELEASE) -> list[FieldError]:
    """Return all errors in `document`, which need not be defaulted. A custom resource has none.

    Validation stops after decoding errors. Unknown fields are reported and then ignored.
    """
    schema = find_schema(document.get("apiVersion", ""), document.get("kind", ""), release)
    if schema is None:
        return []
    errors = check_structure(document, schema)
    if any(error.stage == "decoding" for error in errors):
        return errors
    root = Field(prepare_for_storage(document, release), (), errors)
    metadata.check_object_metadata(root, release)
    addresses.check_addresses(root, release)
    if validator := _VALIDATORS.get(document["kind"]):
        validator(root)
        check_gated_fields(root, release)
        check_enums(root, schema)
    return errors


def validate_update(
    old: dict[str, Any], new: dict[str, Any], release: KubernetesRelease = LATEST_RELEASE
) -> list[FieldError]:
    """Return the errors for immutable fields that differ between `old` and `new`, which must itself be valid."""
    validator = updates.find_validator(new.get("kind", ""), release)
    if validator is None or find_schema(new.get("apiVersion", ""), new["kind"]) is None:
        return []
    errors: list[FieldError] = []
    validator(Field(with_defaults(old), (), []), Field(with_defaults(new), (), errors))
    return errors
