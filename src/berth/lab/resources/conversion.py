"""Conversion of stored objects to documents in the requested API version."""

from typing import Any

from berth.api.codec import to_document
from berth.api.defaulting.documents import with_defaults
from berth.api.kinds import Kind
from berth.api.meta.objects import Json, Object
from berth.api.registry import convert_document


def get_nested_value(document: Any, path: str, default: Any = None) -> Any:
    """Return the value at the dotted `path` in `document`, or `default` if it is absent or null."""
    for key in path.split("."):
        if not isinstance(document, dict) or (document := document.get(key)) is None:
            return default
    return document


def build_served_document(obj: Object, kind: Kind, revision: int = 0) -> Json:
    """Return `obj` as a defaulted document of `kind`. A nonzero `revision` overrides its resourceVersion.

    Documents are built on demand, so objects that no client reads cost nothing.
    """
    document = with_defaults(convert_document(to_document(obj), kind.api_version), kind.release)
    metadata = document.setdefault("metadata", {})
    metadata |= {"name": obj.metadata.name, "resourceVersion": str(revision or obj.version)}
    if kind.namespaced:
        metadata["namespace"] = obj.metadata.namespace
    return document
