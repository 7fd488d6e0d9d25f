"""Serialize a real cluster as one redacted List."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from berth.api.aliases import find_label_hashes
from berth.api.allow_list import POD_TEMPLATE_FIELDS, Alias, RemovedFields, filter_fields
from berth.api.errors import InputError
from berth.api.kinds import Kind
from berth.api.meta.objects import Json, make_key
from berth.api.registry import SNAPSHOT_FIELDS, get_template_document
from berth.api.schema import Schema, find_schema
from berth.api.well_known import (
    LAST_APPLIED_ANNOTATION,
    MIRROR_POD_ANNOTATION,
    REDACTED_ANNOTATION,
    REDACTED_VARIANT_ANNOTATION,
    SNAPSHOT_NOTES_ANNOTATION,
    SNAPSHOT_VERSION_ANNOTATION,
)
from berth.live.client.lister import list_cluster
from berth.live.snapshot.address_aliases import AddressAliases, HashAliases
from berth.manifests.sources import Progress

_REVISION_KINDS = ("ReplicaSet", "ControllerRevision")


class Snapshot(NamedTuple):
    items: list[bytes]
    notes: list[str]
    aliased_hash_count: int
    server_version: str  # empty if the server does not reveal it

    def generate_lines(self) -> Iterator[bytes]:
        """Yield the List with one object per line, so that the file can be reviewed, searched and diffed."""
        values = {SNAPSHOT_VERSION_ANNOTATION: self.server_version, SNAPSHOT_NOTES_ANNOTATION: "\n".join(self.notes)}
        annotations = {name: value for name, value in values.items() if value}
        metadata = msgspec.json.encode({"annotations": annotations} if annotations else {})
        yield b'{"apiVersion":"v1","kind":"List","metadata":%b,"items":[\n' % metadata
        for position, item in enumerate(self.items, 1):
            yield item + (b",\n" if position < len(self.items) else b"\n")
        yield b"]}\n"


def take_snapshot(context: str | None = None, progress: Progress | None = None) -> Snapshot:
    redactor = Redactor()
    # One kind at a time, because template variants are numbered in the order of listing.
    listing = list_cluster(context, redactor.redact_object, progress, max_concurrent_kinds=1)
    if len(listing.missing_kinds) == len(listing.items):
        raise InputError(f"nothing could be read from the cluster\n  {listing.notes[0]}")
    aliased_hash_count = redactor.aliases.assign_aliases()
    replace_hashes = redactor.aliases.replace_hashes
    items = [  # sorted again, because the original order would leak information about the hashes
        text
        for objects in listing.items.values()
        for _, text in sorted((replace_hashes(key), replace_hashes(text)) for key, text in objects)
    ]
    return Snapshot(items, listing.notes, aliased_hash_count, listing.server_version)


class Redactor:
    def __init__(self) -> None:
        self.aliases = HashAliases()
        self._get_alias = AddressAliases().get_alias
        self._variants: defaultdict[str, dict[bytes, int]] = defaultdict(dict)  # by the UID of the workload

    def redact_object(self, kind: Kind, raw: Raw) -> tuple[bytes, bytes]:
        """Return the key and the allowed fields of the object `raw`, both as JSON, with hashes not yet replaced."""
        source = {"apiVersion": kind.api_version, "kind": kind.kind} | msgspec.json.decode(raw)
        metadata, removed_fields = source.pop("metadata"), RemovedFields()
        status = {"status": source.pop("status")} if "status" in source else {}
        field_filter = SNAPSHOT_FIELDS[kind.kind]
        body = filter_fields(source, field_filter, removed_fields, self._get_alias)
        document = {"apiVersion": kind.api_version, "kind": kind.kind}
        document |= filter_fields({"metadata": metadata}, field_filter, []) | body
        document |= filter_fields(status, field_filter, [], self._get_alias)

        template = get_template_document(source)
        labels = (template.get("metadata") or {}).get("labels") or {}
        if find_label_hashes(labels):
            removed_fields.append(("labels", None))
        if template:
            self._mark_variant(document, template)
        if removed_fields and (template or "ownerReferences" not in metadata):
            _set_annotation(document, REDACTED_ANNOTATION, ", ".join(sorted({name for name, _ in removed_fields})))
        _keep_special_annotations(document, metadata.get("annotations") or {}, self._get_alias)
        self.aliases.collect_hashes(document, labels, is_unredacted=bool(template) and not removed_fields)
        key = make_key(metadata.get("namespace", ""), metadata["name"])
        return msgspec.json.encode(key), msgspec.json.encode(document)

    def _mark_variant(self, document: Json, template: Json) -> None:
        """Number a workload's templates by their removed fields, or its old revisions would equal the current one."""
        removed_fields = RemovedFields()
        filter_fields(template, POD_TEMPLATE_FIELDS, removed_fields)
        if removed_fields:
            metadata = document["metadata"]
            owners = metadata.get("ownerReferences", ()) if document["kind"] in _REVISION_KINDS else ()
            workload_uid = next((owner["uid"] for owner in owners if owner.get("controller")), metadata.get("uid", ""))
            variants = self._variants[workload_uid]
            fingerprint = b"".join(sorted(msgspec.json.encode(field, order="sorted") for field in removed_fields))
            variant = variants.setdefault(fingerprint, len(variants) + 1)
            _set_annotation(get_template_document(document), REDACTED_VARIANT_ANNOTATION, str(variant))


def _keep_special_annotations(
    document: Json, annotations: dict[str, str], get_alias: Callable[[Alias, str], str]
) -> None:
    if MIRROR_POD_ANNOTATION in annotations:  # it marks a static pod, and its value is a hash of that pod
        _set_annotation(document, MIRROR_POD_ANNOTATION, "mirror")
    if LAST_APPLIED_ANNOTATION in annotations:  # `plan` needs it to see which fields a manifest has dropped
        try:
            applied = msgspec.json.decode(annotations[LAST_APPLIED_ANNOTATION], type=Json)
        except msgspec.DecodeError, RecursionError:
            return
        allowed_fields = filter_fields(applied, SNAPSHOT_FIELDS[document["kind"]], [], get_alias)
        pruned = _prune_unknown_fields(allowed_fields, find_schema(document["apiVersion"], document["kind"]))
        _set_annotation(document, LAST_APPLIED_ANNOTATION, msgspec.json.encode(pruned).decode())


def _prune_unknown_fields(value: Any, schema: Schema | None) -> Any:
    """Return `value` with only the fields of `schema`. The server prunes objects, but not last-applied manifests."""
    if isinstance(value, list):
        return (
            [_prune_unknown_fields(item, schema.items) for item in value] if schema and schema.type == "list" else None
        )
    if isinstance(value, dict):
        fields = ((name, child, schema and schema.get_child(name)) for name, child in value.items())
        return {
            name: _prune_unknown_fields(child, child_schema) for name, child, child_schema in fields if child_schema
        }
    return value


def _set_annotation(document: Json, name: str, value: str) -> None:
    document.setdefault("metadata", {}).setdefault("annotations", {})[name] = value
