"""Decoding, defaulting and validation of request bodies, with kube-apiserver's errors."""

from collections.abc import Mapping

from berth.api.defaulting.feature_gates import prepare_for_storage
from berth.api.kinds import Kind
from berth.api.limits import MAX_REPLICAS
from berth.api.meta.objects import Json, get_unstructured_table
from berth.api.releases import KubernetesRelease
from berth.api.validation import FieldError, validate_document
from berth.api.validation.field_errors import Field
from berth.api.validation.formats import validate_dns_subdomain
from berth.api.validation.metadata import check_labels_and_annotations
from berth.lab.apiserver import errors
from berth.lab.apiserver.request_info import RequestTarget
from berth.lab.resources import custom_resources
from berth.lab.resources.conversion import get_nested_value
from berth.lab.resources.registry import DEFINITION_TABLE, get_kind_table
from berth.lab.resources.serialization import check_nesting_depth
from berth.simulator.apiserver.errors import StatusError


class WriteOptions:
    """The query parameters of a write request, and the warnings to return with its response."""

    def __init__(self, query: Mapping[str, str], user_agent: str) -> None:
        self.dry_run = is_dry_run(query.get("dryRun"))
        self.field_validation = query.get("fieldValidation") or "Warn"
        if self.field_validation not in ("Ignore", "Warn", "Strict"):
            raise StatusError(400, f'fieldValidation: Unsupported value: "{self.field_validation}"')
        self.field_manager = query.get("fieldManager") or user_agent.partition("/")[0] or "unknown"
        if len(self.field_manager) > 128 or not self.field_manager.isprintable():
            raise StatusError(400, "fieldManager: Invalid value: must be at most 128 printable characters")
        self.warnings: list[str] = []


def is_dry_run(value: object) -> bool:
    if value and value not in ("All", ["All"]):
        raise StatusError(400, f'dryRun: Unsupported value: "{value}": supported values: "All"')
    return bool(value)


def bind_to_target(document: object, target: RequestTarget, api_version: str = "", kind: str = "") -> Json:
    """Return `document` with the apiVersion, kind and namespace of `target`. A mismatch is a 400."""
    api_version, kind = api_version or target.kind.api_version, kind or target.kind.kind
    if not isinstance(document, dict) or not isinstance(metadata := get_nested_value(document, "metadata", {}), dict):
        raise StatusError(400, f"{kind} cannot be decoded: it and its metadata must be objects")
    for key, expected, label in (("apiVersion", api_version, "API version"), ("kind", kind, "kind")):
        if (actual := document.get(key) or expected) != expected:
            raise StatusError(
                400, f"the {label} in the data ({actual}) does not match the expected {label} ({expected})"
            )
    if target.namespace and (metadata.get("namespace") or target.namespace) != target.namespace:
        raise StatusError(400, "the namespace of the provided object does not match the namespace sent on the request")
    metadata = {key: value for key, value in metadata.items() if key != "namespace"}
    metadata |= {"namespace": target.namespace} if target.namespace else {}
    return {**document, "apiVersion": api_version, "kind": kind, "metadata": metadata}


def decode_document(
    document: Json, definition: Json, options: WriteOptions, release: KubernetesRelease, old: Json | None = None
) -> tuple[Json, list[FieldError]]:
    """Return `document` defaulted and without unknown fields, and its validation errors. Raise on decoding errors."""
    check_nesting_depth(document)
    result, field_errors = _default_and_validate(document, definition, release, old)
    version, kind = document["apiVersion"].rpartition("/")[2], document["kind"]
    message_prefix = f'{kind} in version "{version}" cannot be handled as a {kind}'
    if decoding_errors := [error for error in field_errors if error.stage == "decoding"]:
        raise StatusError(400, f"{message_prefix}: {decoding_errors[0]}")
    if unknown_field_messages := [error.message for error in field_errors if error.stage == "unknown-field"]:
        if options.field_validation == "Strict":
            raise StatusError(
                400, f"{message_prefix}: strict decoding error: {', '.join(unknown_field_messages[:100])}"
            )
        options.warnings += unknown_field_messages if options.field_validation == "Warn" else []
    return result, [error for error in field_errors if error.stage == "validation"]


def require_valid(
    kind: Kind, document: Json, field_errors: list[FieldError], old: Json | None, definition: Json
) -> None:
    """Raise a 422 if `document` is invalid. Errors that `old` already had, as a snapshot's object may, are ignored."""
    if field_errors and old is not None:
        existing_errors = set(_default_and_validate(old, definition, kind.release, old)[1])
        field_errors = [error for error in field_errors if error not in existing_errors]
    if old is not None and get_nested_value(old, "metadata.deletionTimestamp"):
        field_errors = field_errors + _validate_no_new_finalizers(old, document)
    if get_kind_table(kind) == DEFINITION_TABLE:
        field_errors = field_errors + custom_resources.check_definition(document, old)
    if not definition:
        field_errors = field_errors + _validate_replica_limits(document)
    if field_errors:
        raise errors.build_invalid_error(kind, get_nested_value(document, "metadata.name", ""), field_errors)


def _default_and_validate(
    document: Json, definition: Json, release: KubernetesRelease, old: Json | None
) -> tuple[Json, list[FieldError]]:
    if not definition:
        field_errors = validate_document(document, release)
        if any(error.stage == "decoding" for error in field_errors):
            return document, field_errors
        result = prepare_for_storage(document, release, old)
        is_definition = get_unstructured_table(result["apiVersion"], result["kind"]) == DEFINITION_TABLE
        return custom_resources.default_definition(result) if is_definition else result, field_errors
    result, field_errors = custom_resources.conform_to_schema(document, definition)
    if not any(error.stage == "decoding" for error in field_errors):
        metadata = Field(result["metadata"], ("metadata",), field_errors)
        name, prefix = metadata["name"], metadata["generateName"].value
        if prefix or name.check_required("name or generateName is required"):
            name.report_format_errors(validate_dns_subdomain(name.value or f"{prefix[:58]}x"))
        check_labels_and_annotations(metadata)
    return result, field_errors


def _validate_no_new_finalizers(old: Json, document: Json) -> list[FieldError]:
    field_errors: list[FieldError] = []
    finalizers = Field(document, (), field_errors)["metadata"]["finalizers"]
    if added_finalizers := sorted(
        set(finalizers.value or ()) - set(get_nested_value(old, "metadata.finalizers", ())), key=str
    ):
        quoted_names = ", ".join(f'"{finalizer}"' for finalizer in added_finalizers)
        finalizers.report_forbidden(
            "no new finalizers can be added if the object is being deleted, "
            f"found new finalizers []string{{{quoted_names}}}"
        )
    return field_errors


def _validate_replica_limits(document: Json) -> list[FieldError]:
    field_errors: list[FieldError] = []
    spec = Field(document, (), field_errors)["spec"]
    for replica_count in (spec["replicas"], spec["parallelism"]):
        if replica_count.present and replica_count.value > MAX_REPLICAS:
            replica_count.report_invalid(f"exceeds berth's limit of {MAX_REPLICAS:,}")
    return field_errors
