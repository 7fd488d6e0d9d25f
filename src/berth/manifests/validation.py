"""Validates manifests (`-f`) as the API server does, and reports each error with its file and line."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.kinds import KINDS, find_kind, find_preferred_kind, find_removal, is_custom_api_version, is_served
from berth.api.limits import (
    MAX_ERRORS_SHOWN,
    MAX_OBJECT_BYTES,
    MAX_REPLICAS,
    TOO_DEEP,
    TOO_MANY_REPLICAS,
    format_limit,
)
from berth.api.meta.objects import FieldPath, Json
from berth.api.patch.patches import apply_merge_patch
from berth.api.registry import WORKLOAD_TYPES, get_document_entry
from berth.api.releases import RELEASES, KubernetesRelease
from berth.api.suggestions import find_closest_match, format_suggestion
from berth.api.validation import FieldError, validate_document
from berth.api.validation.field_errors import MapKey, format_path, quote_json
from berth.api.validation.formats import validate_config_key
from berth.api.well_known import HOOK_ANNOTATIONS
from berth.manifests.documents import Batch, Manifest, parse_nested_list
from berth.manifests.json_nesting import exceeds_nesting_limit
from berth.manifests.sources import Origin

_KEY_NOT_SHOWN = "(not shown, because it may be part of a Secret's value)"


def check_manifests(batches: Iterator[Batch], default_namespace: str, release: KubernetesRelease) -> list[Manifest]:
    validator = _ManifestValidator(default_namespace, release)
    try:
        for batch in batches:
            validator.validate_batch(batch)
    except InputError as error:  # a syntax error, or too many errors, ends validation
        validator.messages.append(str(error))
    if validator.messages:
        raise InputError("\n".join(validator.messages))
    return validator.manifests


class _ManifestValidator:
    def __init__(self, default_namespace: str, release: KubernetesRelease) -> None:
        self.default_namespace, self.release = default_namespace, release
        self.manifests: list[Manifest] = []
        self.messages: list[str] = []
        self.replica_count = 0

    def validate_batch(self, batch: Batch) -> None:
        for index, raw in enumerate(batch.items):
            origin = batch.locate(index, ())
            document = decode_document(raw, partial(batch.locate, index, ()))
            if not isinstance(document, dict):
                actual_type = "a list" if isinstance(document, list) else "a scalar"  # which may be a Secret's value
                self.add_message(
                    f"{origin}: expected an object with apiVersion, kind and metadata, but found {actual_type}"
                )
            elif "items" in document and (nested_batch := parse_nested_list(raw, origin)):
                self.validate_batch(nested_batch)
            else:
                if batch.kind:
                    document = {"apiVersion": batch.api_version, "kind": batch.kind} | document
                self.report_errors(document, self.find_errors(document), partial(batch.locate, index))
                self.manifests.append(Manifest(document, origin))

    def find_errors(self, document: Json) -> list[FieldError]:
        if errors := list(_check_type(document, self.release)):
            return errors
        without_nulls = apply_merge_patch(None, document)  # `document` keeps them: in an update, null deletes a field
        if errors := list(_check_generate_name(without_nulls)):
            return errors
        if is_custom_api_version(document["apiVersion"]):
            return list(_check_custom_name(without_nulls))
        if errors := validate_document(without_nulls, self.release):
            parents = [error.path[:-1] for error in errors if error.stage == "unknown-field"][:MAX_ERRORS_SHOWN]
            # A validation error next to a misspelled field most likely has the same cause.
            return [
                error
                for error in errors
                if error.stage != "validation" or not any(error.path[: len(parent)] == parent for parent in parents)
            ]
        self.set_namespace(document)
        return list(self.count_replicas(document))

    def set_namespace(self, document: Json) -> None:
        kind = find_kind(document["apiVersion"], document["kind"])
        metadata = document["metadata"] = document.get("metadata") or {}
        if kind and not kind.namespaced:
            metadata.pop("namespace", None)
        else:
            metadata["namespace"] = metadata.get("namespace") or self.default_namespace

    def count_replicas(self, document: Json) -> Iterator[FieldError]:
        entry = get_document_entry(document)
        if not issubclass(entry.object_type, WORKLOAD_TYPES):
            return
        spec, path = document, entry.template_path[:-1]
        for segment in path:
            spec = spec.get(segment) or {}
        field = entry.replicas_path[-1] if entry.replicas_path else "parallelism"
        desired = spec.get(field) or 0
        self.replica_count += min(desired, spec.get("completions") or desired)
        if self.replica_count > MAX_REPLICAS:
            self.replica_count = 0
            yield _build_error((*path, field), TOO_MANY_REPLICAS)

    def report_errors(self, document: Json, errors: list[FieldError], locate: Callable[[FieldPath], Origin]) -> None:
        located_errors = [
            (locate(_get_source_path(document, error.path)), error) for error in errors[: MAX_ERRORS_SHOWN + 1]
        ]
        for origin, error in sorted(located_errors, key=lambda located: located[0].line):
            self.add_message(format_field_error(origin, document, error))

    def add_message(self, message: str) -> None:
        if len(self.messages) == MAX_ERRORS_SHOWN:
            raise InputError(f"There are more errors than these {MAX_ERRORS_SHOWN}.")
        self.messages.append(message)


def _get_source_path(document: Json, path: FieldPath) -> FieldPath:
    """Return where `path` is in `document` before defaulting, which moves a Secret's stringData into data."""
    string_data = document.get("stringData")
    if len(path) == 2 and path[0] == "data" and isinstance(string_data, dict) and path[1] in string_data:
        return ("stringData", path[1])
    return path


def format_field_error(origin: Origin, document: Json, error: FieldError) -> str:
    if document.get("kind") == "Secret":
        error = _redact_secret_key(error)
    field = f"{error.field}: " if error.stage == "decoding" else ""
    lines = filter(None, (f"{origin}: {_format_object_prefix(document)}{field}{error}", error.hint))
    return "\n  ".join(
        "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
        for line in lines
    )


def _redact_secret_key(error: FieldError) -> FieldError:
    """Return `error` without any unknown or invalid key: YAML parses a misindented line of a value as a key."""
    if error.stage == "unknown-field":
        parent = f" in {format_path(error.path[:-1])}" if len(error.path) > 1 else ""
        return replace(error, message=f"unknown field{parent} {_KEY_NOT_SHOWN}")
    match error.path:
        case ("data" | "stringData" as field, MapKey() as key) if messages := validate_config_key(key):
            return _build_error((field,), f"Invalid key {_KEY_NOT_SHOWN}: {messages[0]}")
    return error


def decode_document(raw: msgspec.Raw, get_origin: Callable[[], Origin]) -> Any:
    if len(raw) > MAX_OBJECT_BYTES:
        raise InputError(f"{get_origin()}: this object is past the limit of {format_limit(MAX_OBJECT_BYTES)}")
    if exceeds_nesting_limit(bytes(raw)):
        raise InputError(f"{get_origin()}: {TOO_DEEP}")
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{get_origin()}: not valid JSON: {error}") from None


def _build_error(path: FieldPath, message: str, hint: str = "") -> FieldError:
    return FieldError("validation", path, message, hint=hint)


def _format_object_prefix(document: Json) -> str:
    kind, metadata = document.get("kind"), document.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    if not isinstance(kind, str) or not kind.isalnum():
        return ""
    return f"{kind} {quote_json(name)}: " if name else f"{kind}: "


def _check_type(document: Json, release: KubernetesRelease) -> Iterator[FieldError]:
    api_version, kind = document.get("apiVersion"), document.get("kind")
    if not (api_version and kind and isinstance(api_version, str) and isinstance(kind, str)):
        for field in ("apiVersion", "kind"):
            if not (document.get(field) and isinstance(document[field], str)):
                misspelled = find_closest_match(field, document)
                hint = f'did you mean "{field}" where it says {quote_json(misspelled)}?' if misspelled else ""
                yield _build_error((misspelled or field,), f"{field} not set", hint)
    elif api_version.startswith("kustomize.config.k8s.io/"):
        yield _build_error(("kind",), "this is Kustomize's own file", "pass the output of `kubectl kustomize`")
    elif not is_custom_api_version(api_version):
        if (built_in := find_kind(api_version, kind)) and is_served(built_in, release):
            return
        field = "apiVersion" if find_preferred_kind(kind) or find_removal(api_version, kind) else "kind"
        message = f"no matches for kind {quote_json(kind)} in version {quote_json(api_version)}"
        yield _build_error((field,), message, _format_type_hint(api_version, kind, release))


def _format_type_hint(api_version: str, kind: str, release: KubernetesRelease) -> str:
    if built_in := find_kind(api_version, kind):
        first_version = next(version for version, other in RELEASES.items() if is_served(built_in, other))
        return f"it is served from Kubernetes {first_version}, and the version is {release.version}"
    if removal := find_removal(api_version, kind):
        advice = f"use {removal.successor}" if removal.successor else "it has no successor"
        return f"{api_version} {kind} was removed in Kubernetes {removal.release}: {advice}"
    if preferred_kind := find_preferred_kind(kind):
        return (
            format_suggestion(api_version, [preferred_kind.api_version]) or f"{kind} is in {preferred_kind.api_version}"
        )
    return format_suggestion(kind, (entry.kind for entry in KINDS))


def _check_generate_name(document: Json) -> Iterator[FieldError]:
    """`kubectl apply` requires a name. Hooks are created instead of applied, and a skipped object may be."""
    metadata = document.get("metadata")
    if not isinstance(metadata, dict) or metadata.get("name") or not metadata.get("generateName"):
        return
    annotations = metadata.get("annotations")
    is_hook = isinstance(annotations, dict) and any(key in annotations for key in HOOK_ANNOTATIONS)
    if not (is_hook or get_document_entry(document).skip_reason):
        yield _build_error(("metadata", "generateName"), "cannot use generate name with apply", "set metadata.name")


def _check_custom_name(document: Json) -> Iterator[FieldError]:
    metadata = document.get("metadata")
    if not isinstance(metadata, dict) or not (metadata.get("name") or metadata.get("generateName")):
        yield _build_error(("metadata", "name"), "Required value: name or generateName is required")
    elif errors := validate_document({"apiVersion": "v1", "kind": "Binding", "metadata": metadata}):
        yield from errors  # every kind's metadata has the same schema, and a Binding has no rules of its own
