"""Replace a snapshot's aliases with the original values from the manifests, so that equal values compare as equal."""

import json
import re
from collections.abc import Iterator, Sequence

import msgspec

from berth.api.aliases import ALIAS_LETTERS, compute_hash_alias, compute_identity_alias, find_hashes
from berth.api.allow_list import Alias, filter_fields
from berth.api.codec import decode_object, deduplicate_pod_specs
from berth.api.meta.objects import Json, Object, make_key
from berth.api.registry import SNAPSHOT_FIELDS
from berth.manifests.documents import Manifest

_IMMUTABLE_SELECTOR_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")


def resolve_aliases(objects: list[Object], manifests: Sequence[Manifest], notes: list[str]) -> list[Object]:
    """Return `objects`, with each alias resolved whose value is in `manifests`. Assumptions are added to `notes`."""
    if not any(map(_is_from_snapshot, objects)):
        return objects
    values_by_alias: dict[str, str] = {}
    for manifest in manifests:
        values_by_alias |= _compute_aliases(manifest.document)
        for alias, value in _infer_selector_aliases(manifest.document, objects):
            values_by_alias[alias] = value
            notes.append(f"the snapshot's selector value {alias} is assumed to be an alias of {value}")
    if not values_by_alias:
        return objects
    alternatives = "|".join(map(re.escape, values_by_alias))
    pattern = re.compile(f'(?<=[-_."])({alternatives})(?=[-_."]|(\\\\))'.encode())

    def get_json_value(match: re.Match[bytes]) -> bytes:
        text = json.dumps(values_by_alias[match[1].decode()])[1:-1]
        is_in_last_applied = bool(match[2])  # JSON within a JSON string
        return (json.dumps(text)[1:-1] if is_in_last_applied else text).encode()

    def resolve_object(obj: Object) -> Object:
        if not (_is_from_snapshot(obj) and pattern.search(obj.source)):
            return obj
        return decode_object(
            pattern.sub(get_json_value, bytes(obj.source)), obj.api_version, obj.kind, obj.metadata.namespace
        )

    return deduplicate_pod_specs(map(resolve_object, objects))


def _is_from_snapshot(obj: Object) -> bool:
    """Return whether `obj` has a UID but no resourceVersion. A dump has both, and a manifest has neither."""
    return bool(obj.metadata.uid) and not obj.metadata.resource_version and obj.kind in SNAPSHOT_FIELDS


def _compute_aliases(document: Json) -> dict[str, str]:
    values_by_alias = {compute_hash_alias(value): value for value in find_hashes(document)}

    def record_alias(method: Alias, value: str) -> str:
        if method is Alias.DIGEST and (alias := compute_identity_alias(value)) != value:
            values_by_alias[alias] = value
        return value

    filter_fields(document, SNAPSHOT_FIELDS.get(document["kind"], {}), [], record_alias)
    return values_by_alias


def _infer_selector_aliases(document: Json, objects: list[Object]) -> Iterator[tuple[str, str]]:
    """Yield (alias, value) pairs for the selector of `document`, which is immutable and so assumed unchanged.

    In snapshot format 1, selectors contain aliases derived from UIDs, which cannot be recomputed.
    """
    if document["kind"] not in _IMMUTABLE_SELECTOR_KINDS:
        return
    selector = _encode_selector(document)
    hashes = [value for value in dict.fromkeys(find_hashes(document)) if value in selector]
    if not hashes:
        return
    pattern = re.escape(selector)
    for index, value in enumerate(hashes):
        group = f"(?P<hash{index}>[{ALIAS_LETTERS}]{{{len(value)}}})"
        pattern = pattern.replace(value, group, 1).replace(value, f"(?P=hash{index})")
    key = make_key(document["metadata"].get("namespace", ""), document["metadata"].get("name", ""))
    for obj in objects:
        is_target = obj.key == key and obj.kind == document["kind"] and _is_from_snapshot(obj)
        if is_target and (match := re.fullmatch(pattern, _encode_selector(msgspec.json.decode(obj.source)))):
            yield from ((match[f"hash{index}"], value) for index, value in enumerate(hashes))


def _encode_selector(document: Json) -> str:
    return json.dumps((document.get("spec") or {}).get("selector"), sort_keys=True)
