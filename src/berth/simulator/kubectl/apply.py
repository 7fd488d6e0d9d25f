"""`kubectl apply`: creates each manifest's object, or updates the live object by a three-way merge."""

from collections.abc import Callable, Iterable

import msgspec
from msgspec.structs import replace

from berth.api.allow_list import filter_fields
from berth.api.codec import decode_template, from_document, to_document
from berth.api.defaulting.documents import with_defaults
from berth.api.defaulting.feature_gates import prepare_for_storage
from berth.api.defaulting.services import drop_type_dependent_fields
from berth.api.errors import InputError
from berth.api.meta.objects import Json, Namespace, Object, ObjectMeta, Unstructured
from berth.api.patch.patches import apply_merge_patch, apply_three_way_merge
from berth.api.registry import SNAPSHOT_FIELDS, get_document_entry, get_template_document
from berth.api.releases import KubernetesRelease
from berth.api.types.pods import Pod
from berth.api.types.workloads import CronJob
from berth.api.validation import FieldError, validate_document, validate_update
from berth.api.well_known import (
    LAST_APPLIED_ANNOTATION,
    POD_SECURITY_ENFORCE_LABEL,
    REDACTED_ANNOTATION,
    REDACTED_VARIANT_ANNOTATION,
)
from berth.manifests.documents import Manifest
from berth.manifests.validation import format_field_error
from berth.simulator.admission.default_toleration_seconds import add_default_tolerations
from berth.simulator.apiserver import operations
from berth.simulator.apiserver.denials import DenialCause
from berth.simulator.apiserver.errors import get_kind
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.batch.cron_jobs import STARTED_CRON_JOBS
from berth.simulator.controllers.missing_owners import MISSING_OWNERS
from berth.simulator.controllers.replacement_backoff import ReplacementBackoffController
from berth.simulator.controllers.templates import encode_document, find_equivalent_template
from berth.simulator.controllers.volumes.provisioner import INPUT_KINDS
from berth.simulator.kubectl.unapplied_manifests import REJECTED_MANIFESTS, SKIPPED_MANIFESTS
from berth.simulator.loading import inferred_owners

type DocumentWriter = Callable[[Manifest, Json, Json | None], None]  # manifest, desired and last applied documents

_ROLLOUT_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_SERVER_SET_FIELDS = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields", "selfLink")


def apply_manifests(
    cluster: Cluster, manifests: Iterable[Manifest], write_unmodelled: DocumentWriter | None = None
) -> None:
    """Write `manifests` without running the controllers. `write_unmodelled`, if given, stores unmodelled kinds.

    An invalid manifest raises InputError. One that the cluster's policies forbid is recorded in REJECTED_MANIFESTS.
    """
    for manifest in sorted(manifests, key=lambda manifest: manifest.document["kind"] != Namespace.kind):
        _apply_manifest(cluster, manifest, write_unmodelled)
    inferred_owners.restore_replica_sets(cluster, up_to_date=False)
    cluster.get_controller(ReplacementBackoffController).reset_backoff()


def _apply_manifest(cluster: Cluster, manifest: Manifest, write_unmodelled: DocumentWriter | None) -> None:
    desired_document = _build_apply_document(manifest.document)
    without_nulls = apply_merge_patch(None, desired_document)  # a create discards null fields
    obj = from_document(prepare_for_storage(without_nulls, cluster.release))
    meta, kind = obj.metadata, get_kind(obj)
    manifest_key = (meta.namespace, kind, meta.name or meta.generate_name)
    live = cluster.store.tables[obj.table].get(obj.key)
    try:
        if live is None:
            _infer_namespace(cluster, meta.namespace)
        if write_unmodelled and type(obj) is Unstructured:
            write_unmodelled(manifest, desired_document, _get_last_applied(live) if live else None)
        elif live is None:
            _create_object(cluster, obj)
        else:
            _update_object(cluster, manifest, desired_document, live)
        cluster.state.delete(REJECTED_MANIFESTS, manifest_key)
    except operations.StatusError as error:
        if error.code != 403:
            is_namespace_missing = error.denial is not None and error.denial.cause is DenialCause.MISSING_NAMESPACE
            hint = "\n  add the Namespace to -f, or choose another with -n" if is_namespace_missing else ""
            raise InputError(f"{manifest.origin}: {kind} {manifest_key[2]!r}: {error.message}{hint}") from None
        cluster.state.set(REJECTED_MANIFESTS, manifest_key, error.message)
    if isinstance(obj, Pod) or get_template_document(desired_document):
        _record_pod_security_assumption(cluster, meta.namespace)
    if isinstance(obj, CronJob):
        cluster.state.delete(STARTED_CRON_JOBS, obj.key)
    if skip_reason := get_document_entry(desired_document).skip_reason:
        cluster.state.set(SKIPPED_MANIFESTS, manifest_key, skip_reason)


def _record_pod_security_assumption(cluster: Cluster, name: str) -> None:
    namespace = cluster.store.get(Namespace, name)
    level = namespace.metadata.labels.get(POD_SECURITY_ENFORCE_LABEL) if namespace else None
    if level in ("baseline", "restricted"):
        cluster.record_assumption(
            f"Namespace {name} enforces the {level} Pod Security Standard: its pods are assumed to meet it."
        )


def _build_apply_document(document: Json) -> Json:
    """Return `document` as kubectl sends it: without server-set fields, and with the last-applied annotation."""
    metadata = {key: value for key, value in document["metadata"].items() if key not in _SERVER_SET_FIELDS}
    annotations = {
        key: text for key, text in (metadata.get("annotations") or {}).items() if key != LAST_APPLIED_ANNOTATION
    }
    desired = {key: value for key, value in document.items() if key != "status" or document["kind"] == "Node"}
    last_applied = (
        bytes(encode_document(desired | {"metadata": metadata | {"annotations": annotations}})).decode() + "\n"
    )
    return desired | {"metadata": metadata | {"annotations": annotations | {LAST_APPLIED_ANNOTATION: last_applied}}}


def _infer_namespace(cluster: Cluster, namespace: str) -> None:
    if namespace and not cluster.store.get(Namespace, namespace) and Namespace.kind not in cluster.state[INPUT_KINDS]:
        operations.create_object(cluster, Namespace(metadata=ObjectMeta(namespace)))
        cluster.record_assumption(
            f"Namespace {namespace} is assumed to exist, because the cluster lists no Namespaces."
        )


def _create_object(cluster: Cluster, obj: Object) -> None:
    owner_key = (obj.metadata.namespace, get_kind(obj), obj.metadata.name)
    operations.create_object(cluster, obj, uid=cluster.state[MISSING_OWNERS].get(owner_key, ""))
    if owner_key in cluster.state[MISSING_OWNERS]:
        cluster.state.delete(MISSING_OWNERS, owner_key)
        if obj.kind in _ROLLOUT_KINDS[1:]:
            cluster.record_assumption(
                f"{obj.kind} {obj.key} is not listed, but pods of it are: they are assumed to be out of date."
            )


def _update_object(cluster: Cluster, manifest: Manifest, desired: Json, live: Object) -> None:
    release, live_document = cluster.release, to_document(live) | {"apiVersion": desired["apiVersion"]}
    before = prepare_for_storage(live_document, release, live_document)
    last_applied = _get_last_applied(live)
    patched_document = apply_three_way_merge(last_applied, desired, before)
    after = drop_type_dependent_fields(before, prepare_for_storage(patched_document, release, before))
    redacted_fields = after["metadata"]["annotations"].pop(REDACTED_ANNOTATION, "")
    if redacted_fields:
        get_template_document(after).get("metadata", {}).get("annotations", {}).pop(REDACTED_VARIANT_ANNOTATION, None)
        after = with_defaults(after, release)
    obj = from_document(after)
    if isinstance(obj, Pod):
        obj.spec = replace(obj.spec, tolerations=add_default_tolerations(obj.spec.tolerations))
        after = to_document(obj)
    if errors := _find_unknown_null_fields(patched_document, release) or _find_new_errors(
        before, after, release, redacted=bool(redacted_fields)
    ):
        raise InputError("\n".join(format_field_error(manifest.origin, after, error) for error in errors))
    if obj.kind in _ROLLOUT_KINDS:
        _record_template_assumptions(
            cluster,
            obj,
            (get_template_document(before), get_template_document(after), get_template_document(desired)),
            redacted_fields,
            last_applied,
        )
    operations.update_object(cluster, obj)


def _get_last_applied(live: Object) -> Json | None:
    """Return the last applied document of `live`, or None if it is unknown.

    A plain manifest in `-c` is assumed to have been applied, except for `spec.replicas`, which counts as live state.
    """
    if LAST_APPLIED_ANNOTATION in live.metadata.annotations:
        try:
            return msgspec.json.decode(live.metadata.annotations[LAST_APPLIED_ANNOTATION], type=Json)
        except msgspec.DecodeError, RecursionError:
            return None
    document: Json = msgspec.json.decode(live.source)
    metadata, spec = document.get("metadata") or {}, document.get("spec")
    if document.get("status") or any(map(metadata.get, _SERVER_SET_FIELDS)) or isinstance(live, Pod):
        return None
    if isinstance(spec, dict):
        spec.pop("replicas", None)
    return document


def _find_unknown_null_fields(patched: Json, release: KubernetesRelease) -> list[FieldError]:
    """Return the unknown-field errors of `patched`. The server also checks null fields in a replaced list."""
    if apply_merge_patch(None, patched) == patched:
        return []
    return [error for error in validate_document(patched, release) if error.stage == "unknown-field"]


def _find_new_errors(before: Json, after: Json, release: KubernetesRelease, *, redacted: bool) -> list[FieldError]:
    """Return the errors of `after`, except those that `before` has too or that only redaction causes."""
    if errors := validate_document(after, release):
        existing_paths = {error.path for error in validate_document(before, release)}
        return [error for error in errors if error.path not in existing_paths]
    if redacted and (field_filter := SNAPSHOT_FIELDS.get(after["kind"])):
        before, after = filter_fields(before, field_filter, []), filter_fields(after, field_filter, [])
    redacted_path = get_document_entry(after).template_path
    return [
        error
        for error in validate_update(before, after, release)
        if not (redacted and error.path[: len(redacted_path)] == redacted_path)
    ]


def _record_template_assumptions(
    cluster: Cluster, obj: Object, templates: tuple[Json, Json, Json], redacted_fields: str, last_applied: Json | None
) -> None:
    """Record an assumption if the template of `obj` depends on redacted fields or on an unknown earlier apply."""
    before, after, desired = map(encode_document, templates)
    subject = f"{obj.kind} {obj.key}"
    if redacted_fields and before != after and decode_template(before).spec == decode_template(after).spec:
        cluster.record_assumption(
            f"The snapshot hides parts of {subject} ({redacted_fields}), so berth cannot tell whether its template "
            "changes: it simulates the rollout."
        )
    elif (
        last_applied is None
        and find_equivalent_template(after, [desired]) is None
        and _has_different_spec(after, desired)
    ):
        cluster.record_assumption(
            f"{subject} has no record of an earlier apply, so its template keeps what the manifest leaves out, "
            "as it would with kubectl."
        )


def _has_different_spec(first: msgspec.Raw, second: msgspec.Raw) -> bool:
    first_spec, second_spec = (
        encode_document({"spec": msgspec.json.decode(template).get("spec")}) for template in (first, second)
    )
    return find_equivalent_template(first_spec, [second_spec]) is None
