"""Conversion between JSON documents and typed objects."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw, field

from berth.api.errors import InputError
from berth.api.limits import TOO_DEEP
from berth.api.meta.objects import INTERNAL_FIELD_PREFIX, ApiStruct, Json, Labels, Object, ObjectMeta, Unstructured
from berth.api.registry import TYPES_BY_KIND, WorkloadObject, get_template_document
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod, PodTemplateSpec
from berth.api.types.workloads import CronJob, ReplicaSet

_TOKEN_VOLUME_PREFIX = "kube-api-access-"


class _ObjectHeader(ApiStruct):
    api_version: str = ""
    kind: str = ""
    metadata: ObjectMeta = field(default_factory=ObjectMeta)


def get_object_type(api_version: str, kind: str) -> type[Object]:
    """Return the typed class of `kind` in any version of its group, or Unstructured, as for a custom resource."""
    object_type = TYPES_BY_KIND.get(kind)
    if object_type is None:
        return Unstructured
    group = api_version.rpartition("/")[0]
    same_group = group == object_type.group_version.rpartition("/")[0] or (
        group == "extensions" and object_type.group_version == "apps/v1"
    )
    return object_type if same_group or not api_version else Unstructured


def decode_object(
    raw: Raw | bytes, api_version: str = "", kind: str = "", default_namespace: str = "default"
) -> Object:
    """Decode the JSON object `raw`. `api_version` and `kind` come from a typed list, whose items may omit them."""
    try:
        obj: Object = _get_decoder(kind).decode(raw)
        if obj.api_version != obj.group_version:
            obj.api_version = obj.api_version or api_version or obj.group_version
            if get_object_type(obj.api_version, obj.kind) is Unstructured:
                obj = _decode_by_header(raw, api_version, kind)
    except msgspec.ValidationError:
        obj = _decode_by_header(raw, api_version, kind)
    obj.source = raw if type(raw) is Raw else Raw(raw)
    meta = obj.metadata
    if not obj.namespaced:
        meta.namespace = ""
    elif not meta.namespace and type(obj) is not Unstructured:
        meta.namespace = default_namespace
    obj.key = f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name
    if type(obj) is Pod:
        _normalize_pod_spec(obj)
    return obj


def _normalize_pod_spec(pod: Pod) -> None:
    """Remove from `pod.spec` what differs between replicas: nodeName and the token volume's random suffix."""
    spec = pod.spec
    pod.node, spec.node_name = spec.node_name, ""
    for volume in spec.volumes:
        if volume.name.startswith(_TOKEN_VOLUME_PREFIX) and not (volume.persistent_volume_claim or volume.ephemeral):
            volume.name = _TOKEN_VOLUME_PREFIX


def deduplicate_pod_specs(objects: Iterable[Object]) -> list[Object]:
    """Return the newly decoded `objects`, with replicas sharing one PodSpec and thus its cached properties.

    Equal labels and owner references are shared too. If `objects` decodes lazily, the memory of each duplicate is
    reused for the next object.
    """
    last_pod_by_owner: dict[object, Pod] = {}
    result = []
    for obj in objects:
        result.append(obj)
        if type(obj) is Pod:
            meta = obj.metadata
            owner_name = meta.owner_references[0].name if meta.owner_references else None
            previous = last_pod_by_owner.setdefault(owner_name, obj)
            if previous is obj or previous.spec != obj.spec:
                last_pod_by_owner[owner_name] = obj
                continue
            obj.spec, previous_meta = previous.spec, previous.metadata
            if meta.labels == previous_meta.labels and meta.owner_references == previous_meta.owner_references:
                meta.labels, meta.owner_references = previous_meta.labels, previous_meta.owner_references
    return result


def from_document(document: Json) -> Object:
    return decode_object(msgspec.json.encode(document))


def to_document(obj: Object) -> Json:
    """Return the full document of `obj`: its source, with the changes to its typed fields applied."""
    source: Json = msgspec.json.decode(obj.source)
    object_type = _ObjectHeader if type(obj) is Unstructured else type(obj)
    original = _decode_leniently(obj.source, object_type)
    if type(original) is Pod:
        _normalize_pod_spec(original)
    document: Json = _apply_changes(source, _to_builtins(original), _to_builtins(obj))
    if type(obj) is Pod and obj.node:
        document.setdefault("spec", {})["nodeName"] = obj.node
    elif type(obj) is Pod and original.node:
        del document["spec"]["nodeName"]
    document.pop("apiVersion", None)
    document.pop("kind", None)
    kind = obj.document_kind if type(obj) is Unstructured else obj.kind
    return {"apiVersion": obj.api_version or obj.group_version, "kind": kind, **document}


def get_pod_template(workload: WorkloadObject) -> PodTemplateSpec:
    """Return the decoded pod template of `workload`. Raises InputError if it is ill-typed."""
    if isinstance(workload, CronJob):
        document = {"kind": workload.kind, "spec": {"jobTemplate": msgspec.json.decode(workload.spec.job_template)}}
        return _decode_cached_template(msgspec.json.encode(get_template_document(document), order="sorted"))
    return decode_template(workload.spec.template)


def decode_template(raw: Raw) -> PodTemplateSpec:
    """Decode the pod template `raw`. Equal templates return the same instance, so their pods share a spec."""
    return _decode_cached_template(bytes(raw))


def decode_template_labels(text: bytes) -> Labels:
    """Return a new mapping with the labels of the pod template `text`, without decoding its spec."""
    header: _ObjectHeader = _decode_leniently(text, _ObjectHeader)
    return dict(header.metadata.labels)


@lru_cache(maxsize=1 << 12)
def _decode_cached_template(text: bytes) -> PodTemplateSpec:
    template: PodTemplateSpec = _decode_leniently(text, PodTemplateSpec)
    template.source = Raw(text)
    return template


@lru_cache(maxsize=256)
def _get_decoder(kind: str) -> msgspec.json.Decoder[Any]:
    """Return the decoder for `kind`. If `kind` is unknown, a tagged union decodes the common kinds in one pass."""
    return msgspec.json.Decoder(TYPES_BY_KIND.get(kind) or Pod | Node | ReplicaSet)


def _decode_by_header(raw: Raw | bytes, api_version: str, kind: str) -> Object:
    header: _ObjectHeader = _decode_leniently(raw, _ObjectHeader)
    api_version, kind = header.api_version or api_version, header.kind or kind
    if not kind:
        raise InputError(f"the object {header.metadata.name!r} has no kind")
    object_type = get_object_type(api_version, kind)
    if object_type is Unstructured:
        return Unstructured(metadata=header.metadata, api_version=api_version, document_kind=kind)
    try:
        obj: Object = _decode_leniently(raw, object_type)
    except InputError as error:
        raise InputError(f"{kind} {header.metadata.name}: {error}") from None
    obj.api_version = api_version or object_type.group_version
    return obj


def _decode_leniently(raw: Raw | bytes, object_type: type[Any]) -> Any:
    """Decode `raw` as `object_type`, treating null fields as absent, as Kubernetes does."""
    try:
        return msgspec.json.decode(raw, type=object_type)
    except msgspec.ValidationError:
        try:
            return msgspec.json.decode(msgspec.json.encode(_remove_nulls(msgspec.json.decode(raw))), type=object_type)
        except msgspec.ValidationError as error:
            raise InputError(str(error).replace("`$.", "`")) from None
        except RecursionError:
            raise InputError(TOO_DEEP) from None


def _remove_nulls(value: Any, name: str = "") -> Any:
    if isinstance(value, list):
        return [_remove_nulls(item) for item in value if item is not None]
    if not isinstance(value, dict):
        return value
    if name in ("labels", "annotations", "matchLabels", "nodeSelector"):  # `key:` with no value is the empty string
        return {key: "" if item is None else item for key, item in value.items()}
    return {key: _remove_nulls(item, key) for key, item in value.items() if item is not None}


def _to_builtins(obj: Any) -> Json:
    if isinstance(obj, Object):
        obj = msgspec.structs.replace(obj, source=Raw(b"0"))
    return {
        key: value
        for key, value in msgspec.json.decode(msgspec.json.encode(obj)).items()
        if INTERNAL_FIELD_PREFIX not in key
    }


def _apply_changes(source: Any, before: Any, after: Any) -> Any:
    """Return `source` with the difference from `before` to `after` applied. Fields in neither are kept."""
    if before == after:
        return source
    if type(source) is type(before) is type(after) is dict:
        merged = {key: value for key, value in source.items() if key in after or key not in before}
        for key, value in after.items():
            if key in source:
                merged[key] = _apply_changes(source[key], before.get(key, {} if type(value) is dict else None), value)
            elif value != {} or key not in before:
                merged[key] = value
        return merged
    if type(source) is type(before) is type(after) is list and len(source) == len(before) <= len(after):
        return [*map(_apply_changes, source, before, after, strict=False), *after[len(source) :]]
    return after
