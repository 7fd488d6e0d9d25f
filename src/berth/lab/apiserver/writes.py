"""Create, update, patch, apply and delete: adapts request documents to the simulator's API operations."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import msgspec

from berth.api.codec import decode_object
from berth.api.conversion import autoscalers
from berth.api.defaulting.services import drop_type_dependent_fields
from berth.api.errors import InputError
from berth.api.kinds import Kind
from berth.api.meta.objects import ApiStruct, Json, Namespace, Object, get_unstructured_table
from berth.api.patch.patches import apply_json_patch, apply_merge_patch
from berth.api.patch.strategic_merge import apply_strategic_merge_patch
from berth.api.registry import convert_document
from berth.api.schema import find_schema
from berth.api.types.pods import Pod
from berth.api.validation import validate_update
from berth.api.validation.resize import merge_resize_fields, validate_resize
from berth.lab import bootstrap
from berth.lab.apiserver import errors, managed_fields
from berth.lab.apiserver.request_info import RequestTarget
from berth.lab.apiserver.validation import WriteOptions, bind_to_target, decode_document, is_dry_run, require_valid
from berth.lab.events import EVENT_TABLE
from berth.lab.resources import custom_resources
from berth.lab.resources.conversion import build_served_document, get_nested_value
from berth.lab.resources.custom_schema import get_merge_schema
from berth.lab.resources.registry import DEFINITION_TABLE, ResourceRegistry, get_kind_table, iter_custom_kinds
from berth.lab.resources.serialization import APPLY_PATCH, MAX_BODY_BYTES, build_unsupported_media_error
from berth.simulator.admission.chain import admit_object
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.apiserver.resize import resize_pod

JSON_PATCH, MERGE_PATCH = "application/json-patch+json", "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
_SERVER_MANAGED_FIELDS = ("uid", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_STORAGE_VERSIONS = {EVENT_TABLE: "v1", get_unstructured_table(autoscalers.V2, autoscalers.KIND): autoscalers.V2}
_CONFLICT_MESSAGE = "the object has been modified; please apply your changes to the latest version and try again"
# Deleting any other kind returns a Status, unless the object remains in the store.
_RETURNED_WHEN_DELETED = frozenset({
    "Pod", "PodTemplate", "Service", "ServiceAccount", "ResourceQuota", "PersistentVolume", "PersistentVolumeClaim",
    "StorageClass", "CSIDriver", "CSINode", "VolumeAttachment", "CustomResourceDefinition",
})  # fmt: skip


class Preconditions(ApiStruct):
    uid: str | None = None
    resource_version: str | None = None


class DeleteOptions(ApiStruct):
    grace_period_seconds: int | None = None
    propagation_policy: str | None = None
    orphan_dependents: bool | None = None
    preconditions: Preconditions | None = None
    dry_run: list[str] | str | None = None

    @classmethod
    def from_values(cls, values: Any) -> DeleteOptions:
        try:
            options = msgspec.convert(values, cls, strict=False)
        except msgspec.ValidationError as error:
            raise StatusError(400, f"DeleteOptions cannot be decoded: {error}") from None
        if options.propagation_policy not in (None, "Foreground", "Background", "Orphan"):
            raise StatusError(422, f'propagationPolicy: Unsupported value: "{options.propagation_policy}"')
        if abs(options.grace_period_seconds or 0) >= 2**63:
            raise StatusError(400, "gracePeriodSeconds is out of range")
        return options


class WriteHandler:
    def __init__(self, registry: ResourceRegistry, begin_write: Callable[[bool], AbstractContextManager[None]]) -> None:
        """`begin_write(dry_run)` returns the context in which each write runs."""
        self.registry, self.cluster, self._begin_write = registry, registry.cluster, begin_write

    def create_object(self, target: RequestTarget, body: object, options: WriteOptions) -> Json:
        kind, definition = target.kind, self.registry.get_definition(target.kind)
        document = bind_to_target(body, target)
        # A kubelet registers its node with the status in one request.
        if _has_status_subresource(kind) and kind.kind != "Node":
            document.pop("status", None)
        document, field_errors = decode_document(document, definition, options, kind.release)
        require_valid(kind, document, field_errors, None, definition)
        if document["metadata"].pop("resourceVersion", None):
            raise StatusError(400, "resourceVersion should not be set on objects to be created")
        with self._begin_write(options.dry_run):
            try:
                created_object = operations.create_object(self.cluster, self._convert_to_stored_object(kind, document))
            except StatusError as error:
                if error.reason != "AlreadyExists":
                    raise
                details = errors.build_status_details(kind, document["metadata"]["name"])
                raise StatusError(error.code, error.message, details, reason=error.reason) from None
            if isinstance(created_object, Namespace):
                bootstrap.ensure_service_account(self.cluster, created_object.key)
        return build_served_document(created_object, kind)

    def create_by_update(self, target: RequestTarget, body: Json, options: WriteOptions) -> Json:
        """Create an object from a PUT `body`. Its resourceVersion is ignored, and a UID is a failed precondition."""
        document = bind_to_target(body, target)
        require_name(target, document)
        if uid := document["metadata"].get("uid"):
            raise _build_precondition_error(target.kind, target.name, "UID", uid, "")
        document["metadata"].pop("resourceVersion", None)
        return self.create_object(target, document, options)

    def update_object(
        self, target: RequestTarget, old: Object, body: object, options: WriteOptions, *, is_applied: bool = False
    ) -> Json:
        """Replace `old` with `body`. `is_applied` means that the managedFields of `body` are already up to date."""
        kind, definition = target.kind, self.registry.get_definition(target.kind)
        live, document = build_served_document(old, kind), bind_to_target(body, target)
        require_same_object(target, old, document)
        if target.subresource == "status":
            writable_keys = ("status",) if definition else ("status", "metadata")
            document = live | {key: document.get(key) for key in writable_keys}
        elif target.subresource == "resize":
            document = merge_resize_fields(
                live, decode_document(document, {}, options, kind.release, live)[0], self.cluster.release
            )
        elif _has_status_subresource(kind):
            document["status"] = live.get("status")
        document, field_errors = decode_document(
            drop_type_dependent_fields(live, document), definition, options, kind.release, live
        )
        require_valid(kind, document, field_errors, live, definition)
        if kind.api_version == autoscalers.V1:
            read_only_section = "spec" if target.subresource == "status" else "status"
            document = autoscalers.copy_section_annotations(live, document, read_only_section)
        server_metadata = {
            key: value for key, value in live["metadata"].items() if key in (*_SERVER_MANAGED_FIELDS, "resourceVersion")
        }
        document["metadata"] = {
            key: value for key, value in document["metadata"].items() if key not in _SERVER_MANAGED_FIELDS
        } | server_metadata
        if not is_applied:
            schema = get_merge_schema(kind, definition)
            document = managed_fields.record_update(
                live, document, schema, options.field_manager, self.cluster.timestamp
            )
        if document == live:
            return live
        with self._begin_write(options.dry_run):
            new = self._convert_to_stored_object(kind, document)
            if target.subresource == "resize" and isinstance(old, Pod) and isinstance(new, Pod):
                return build_served_document(self._resize_pod(kind, old, new), kind)
            if isinstance(new, Pod):  # admission mutates a pod before the update is validated
                document = build_served_document(admit_object(self.cluster, new, old), kind, old.version)
            if field_errors := validate_update(live, document, self.cluster.release):
                raise errors.build_invalid_error(kind, target.name, field_errors)
            return (
                live if document == live else build_served_document(operations.update_object(self.cluster, new), kind)
            )

    def _resize_pod(self, kind: Kind, old: Pod, new: Pod) -> Pod:
        new = admit_object(self.cluster, new, old)
        if field_errors := validate_resize(old, new, build_served_document(new, kind), self.cluster.release):
            raise errors.build_invalid_error(kind, old.metadata.name, field_errors)
        return resize_pod(self.cluster, old, new)

    def apply_object(
        self, target: RequestTarget, old: Object | None, body: object, options: WriteOptions, *, force: bool
    ) -> Json:
        """Apply `body` server-side to `old`, or create the object if `old` is None."""
        kind, configuration = target.kind, bind_to_target(body, target)
        if configuration["metadata"].get("managedFields"):
            raise StatusError(400, "metadata.managedFields must be nil")
        require_name(target, configuration)
        definition = self.registry.get_definition(kind)
        decode_document(configuration, definition, options, kind.release)
        live, schema = build_served_document(old, kind) if old else {}, get_merge_schema(kind, definition)
        if target.subresource and old:
            return self.update_object(
                target, old, managed_fields.merge_configuration(live, configuration, schema), options
            )
        try:
            document = managed_fields.apply_configuration(
                live, configuration, schema, options.field_manager, self.cluster.timestamp, force=force
            )
        except managed_fields.FieldConflictError as error:
            raise errors.build_apply_conflict_error(error.fields) from None
        return (
            self.update_object(target, old, document, options, is_applied=True)
            if old
            else self.create_object(target, document, options)
        )

    def delete_object(self, kind: Kind, old: Object, options: DeleteOptions) -> Json:
        with self._begin_write(is_dry_run(options.dry_run)):
            deleted = self._delete_stored_object(kind, old, options)
            is_still_stored = old.key in self.cluster.store.tables[old.table]
        if is_still_stored or kind.kind in _RETURNED_WHEN_DELETED:
            return build_served_document(deleted, kind)
        return errors.build_success_status(
            details=errors.build_status_details(kind, old.metadata.name) | {"uid": old.metadata.uid}
        )

    def delete_collection(self, kind: Kind, objects: list[Object], options: DeleteOptions) -> None:
        with self._begin_write(is_dry_run(options.dry_run)):
            for old in objects:
                self._delete_stored_object(kind, old, options)

    def _delete_stored_object(self, kind: Kind, old: Object, options: DeleteOptions) -> Object:
        require_preconditions(kind, old, options.preconditions)
        if old.table == DEFINITION_TABLE:
            self._remove_instances(build_served_document(old, kind))
        orphans_dependents = options.orphan_dependents
        if orphans_dependents is None:  # these two kinds orphan their pods by default
            orphans_dependents = old.table in ("Job", "ReplicationController")
        propagation = options.propagation_policy or ("Orphan" if orphans_dependents else "Background")
        return operations.delete_object(self.cluster, old, options.grace_period_seconds, propagation)

    def _remove_instances(self, definition: Json) -> None:
        for custom in iter_custom_kinds(definition):
            for instance in list(self.cluster.store.tables[get_kind_table(custom.kind)].values()):
                self.cluster.store.remove(instance)

    def _convert_to_stored_object(self, kind: Kind, document: Json) -> Object:
        if get_kind_table(kind) == DEFINITION_TABLE:
            document = document | {"status": custom_resources.build_definition_status(document, self.cluster.timestamp)}
        encoded = msgspec.json.encode(
            convert_document(document, _STORAGE_VERSIONS.get(get_kind_table(kind), kind.api_version))
        )
        if len(encoded) > MAX_BODY_BYTES:
            raise StatusError(413, f"Request entity too large: limit is {MAX_BODY_BYTES}")
        return decode_object(encoded)


def patch_document(live: Json, media_type: str, patch: Any) -> Any:
    """Return `live` with `patch` applied. Custom resources do not support strategic merge patches."""
    schema = find_schema(live["apiVersion"], live["kind"])
    accepted_media_types = (JSON_PATCH, MERGE_PATCH, APPLY_PATCH, *([STRATEGIC_PATCH] if schema else []))
    if media_type not in accepted_media_types:
        raise build_unsupported_media_error(media_type, accepted_media_types)
    if isinstance(patch, dict) == (media_type == JSON_PATCH):
        raise StatusError(
            400, f"error decoding patch: expected {'a list' if media_type == JSON_PATCH else 'an object'}"
        )
    try:
        if media_type == JSON_PATCH:
            return apply_json_patch(live, patch)
        return (
            apply_strategic_merge_patch(live, patch, schema)
            if media_type == STRATEGIC_PATCH
            else apply_merge_patch(live, patch)
        )
    except InputError as error:
        raise StatusError(422 if media_type == JSON_PATCH else 400, str(error)) from None


def require_name(target: RequestTarget, document: Json) -> None:
    if (name := get_nested_value(document, "metadata.name", "")) != target.name:
        raise StatusError(400, f"the name of the object ({name}) does not match the name on the URL ({target.name})")


def require_same_object(target: RequestTarget, old: Object, document: Json) -> None:
    require_name(target, document)
    if (get_nested_value(document, "metadata.resourceVersion") or "0") not in ("0", str(old.version)):
        raise errors.build_conflict_error(target.kind, target.name, _CONFLICT_MESSAGE)
    require_preconditions(target.kind, old, Preconditions(get_nested_value(document, "metadata.uid") or None))


def require_preconditions(kind: Kind, old: Object, preconditions: Preconditions | None) -> None:
    preconditions = preconditions or Preconditions()
    for field_name, expected, actual in (
        ("UID", preconditions.uid, old.metadata.uid),
        ("ResourceVersion", preconditions.resource_version, str(old.version)),
    ):
        if expected not in (None, actual):
            raise _build_precondition_error(kind, old.metadata.name, field_name, expected, actual)


def _build_precondition_error(kind: Kind, name: str, field_name: str, expected: object, actual: str) -> StatusError:
    detail = f"Precondition failed: {field_name} in precondition: {expected}, {field_name} in object meta: {actual}"
    return errors.build_conflict_error(kind, name, detail)


def _has_status_subresource(kind: Kind) -> bool:
    return any(subresource.name == "status" for subresource in kind.subresources)
