"""Edits to single fields of a document, and the JSON patch between two documents."""

from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple

import msgspec

from berth.api.meta.objects import Json
from berth.api.types.affinity import PREFERRED, REQUIRED


class Marker(Enum):
    APPEND = "append"  # as the last segment of a path: a new item at the end of the list
    REMOVE = "remove"  # as a value: deletes the field or item


class NamedItem(NamedTuple):
    """A path segment that selects the first list item whose `field`, which may be a dotted path, equals `name`."""

    name: str
    field: str = "name"


APPEND, REMOVE = Marker.APPEND, Marker.REMOVE

type EditPath = tuple[str | int | NamedItem | Marker, ...]
type ObjectId = tuple[str, str]  # kind and key

# An empty value in these fields is redundant or has another meaning, so an edit that empties one also removes it.
_REMOVED_WHEN_EMPTY = (
    *("nodeSelector", "affinity", "nodeAffinity", "podAffinity", "podAntiAffinity", REQUIRED, PREFERRED),
    *("nodeSelectorTerms", "matchExpressions", "matchFields", "schedulingGates"),
    *("resourceClaims", "claims", "selectors", "constraints"),
)


class Edit(NamedTuple):
    """Indexes in `path` refer to the unedited document, so any subset of edits can be applied together."""

    target: ObjectId
    path: EditPath
    value: Any


def apply_edits(document: Json, edits: Iterable[Edit]) -> Json:
    """Return an edited copy of `document`. Raises LookupError if a path selects a list item that does not exist."""
    edited_document: Json = _copy_as_json(document)
    for edit in sorted(edits, key=lambda edit: (edit.value is REMOVE, -len(edit.path))):
        _set_value(edited_document, edit.path, edit.value if edit.value is REMOVE else _copy_as_json(edit.value))
    pruned_document: Json = _prune_removed(edited_document, "")
    return pruned_document


def generate_json_patch(before: Any, after: Any, pointer: str = "") -> Iterator[Json]:
    """Yield the operations that turn `before` into `after`. List items are removed in descending index order."""
    if before == after:
        return
    if type(before) is type(after) is dict:
        for key in before | after:
            path = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if key not in after:
                yield {"op": "remove", "path": path}
            # The API server omits null and empty lists, so those cannot be replaced or appended to.
            elif key not in before or (before[key] in (None, []) and before[key] != after[key]):
                yield {"op": "add", "path": path, "value": after[key]}
            else:
                yield from generate_json_patch(before[key], after[key], path)
    elif type(before) is type(after) is list and 0 < len(before) <= len(after):
        for index, (old_item, new_item) in enumerate(zip(before, after, strict=False)):
            yield from generate_json_patch(old_item, new_item, f"{pointer}/{index}")
        for new_item in after[len(before) :]:
            yield {"op": "add", "path": f"{pointer}/-", "value": new_item}
    elif type(before) is type(after) is list and before:
        unchanged_first = sorted(range(len(before)), key=lambda index: before[index] not in after)
        removed_indexes = sorted(unchanged_first[len(after) :], reverse=True)
        for index in removed_indexes:
            yield {"op": "remove", "path": f"{pointer}/{index}"}
        remaining_items = [item for index, item in enumerate(before) if index not in removed_indexes]
        yield from generate_json_patch(remaining_items, after, pointer)
    else:
        yield {"op": "replace", "path": pointer, "value": after}


def _copy_as_json(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _set_value(parent: Any, path: EditPath, value: Any) -> None:
    """Set `value` at `path` below `parent`, creating missing parents unless `value` is REMOVE."""
    segment, subpath = path[0], path[1:]
    if isinstance(segment, NamedItem):
        segment = _find_item_index(parent, segment)
    if segment is APPEND:
        parent.append(value)
        return
    is_absent = isinstance(segment, str) and parent.get(segment) is None
    if is_absent and value is REMOVE:
        return
    if not subpath:
        parent[segment] = value
        return
    if is_absent:
        parent[segment] = {} if isinstance(subpath[0], str) else []
    _set_value(parent[segment], subpath, value)


def _find_item_index(items: list[Any], segment: NamedItem) -> int:
    for index, item in enumerate(items):
        for field in segment.field.split("."):
            item = item.get(field) if type(item) is dict else None
        if item == segment.name:
            return index
    raise LookupError(f"no list item has the {segment.field} {segment.name!r}")


def _prune_removed(value: Any, field_name: str) -> Any:
    """Return `value` without its REMOVE markers, or REMOVE if that empties a field in _REMOVED_WHEN_EMPTY."""
    pruned: Any
    if type(value) is dict:
        pruned = {key: item for key, child in value.items() if (item := _prune_removed(child, key)) is not REMOVE}
    elif type(value) is list:
        pruned = [item for child in value if (item := _prune_removed(child, field_name)) is not REMOVE]
    else:
        return value
    return REMOVE if value and not pruned and field_name in _REMOVED_WHEN_EMPTY else pruned
