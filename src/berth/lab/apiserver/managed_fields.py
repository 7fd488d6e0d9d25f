"""Server-side apply: field ownership (`metadata.managedFields`) and the merge of applied configurations.

Ownership is tracked from an object's first server-side apply. Earlier fields belong to kubectl's client-side apply,
or to the manager `before-first-apply`, as on a real server after managedFields is cleared.
"""

from collections import deque
from collections.abc import Iterator, KeysView
from typing import Any

import msgspec

from berth.api.meta.objects import Json
from berth.api.patch.strategic_merge import get_child_schema
from berth.api.schema import Schema
from berth.api.well_known import LAST_APPLIED_ANNOTATION
from berth.lab.resources.conversion import get_nested_value

type Path = tuple[str, ...]  # FieldsV1 path elements: f:name, k:{"name":"x"}, v:"x"
type Owner = tuple[str, str]  # the manager and the operation (Apply or Update)

_CLIENT_SIDE_MANAGER = "kubectl-client-side-apply"  # the manager `kubectl` takes its fields without a conflict
_UNOWNED_METADATA_FIELDS = frozenset({
    "name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp",
    "deletionGracePeriodSeconds", "selfLink", "managedFields",
})  # fmt: skip
_CONTAINER = object()  # the value of an empty collection or keyed list item, which is owned apart from its members


class FieldConflictError(Exception):
    def __init__(self, fields: list[tuple[str, str]]) -> None:
        self.fields = fields  # (owning manager, field path)


def apply_configuration(
    live: Json, applied: Json, schema: Schema | None, manager: str, now: str, *, force: bool
) -> Json:
    """Return `live` merged with `applied`, without the fields that only `manager` owned and no longer applies.

    Raise FieldConflictError if `applied` changes a field of another manager, unless `force` is set.
    """
    apply_owner, live_fields, applied_fields = (
        (manager, "Apply"),
        _flatten_fields(live, schema),
        _flatten_fields(applied, schema),
    )
    owners = _parse_owners(live) or _infer_initial_owners(live, live_fields, schema)
    dropped_paths = owners.pop(apply_owner, set()) - applied_fields.keys()
    changed_paths = {path for path, value in applied_fields.items() if live_fields.get(path, value) != value}
    other_managers = {
        name: paths for (name, _), paths in owners.items() if (manager, name) != ("kubectl", _CLIENT_SIDE_MANAGER)
    }
    conflicts = [
        (name, _format_path(path)) for name, paths in other_managers.items() for path in sorted(paths & changed_paths)
    ]
    if conflicts and not force:
        raise FieldConflictError(conflicts)
    owners = {owner: paths - changed_paths for owner, paths in owners.items()} | {apply_owner: set(applied_fields)}
    owned_paths = _add_parent_paths({("f:metadata",)}.union(*owners.values()))
    result = _remove_paths(
        merge_configuration(live, applied, schema), schema, (), _add_parent_paths(dropped_paths) - owned_paths
    )
    return _set_managed_fields(result, live, owners, schema, now)


def record_update(live: Json, new: Json, schema: Schema | None, manager: str, now: str) -> Json:
    """Return `new` with `manager` as the owner of the changed fields. managedFields in `new` override `live`'s."""
    owners = _parse_owners(new if get_nested_value(new, "metadata.managedFields") else live)
    live_fields = _flatten_fields(live, schema) if owners else {}
    if live_fields:
        changed_paths = {path for path, value in _flatten_fields(new, schema).items() if live_fields.get(path) != value}
        owners = {owner: paths - changed_paths for owner, paths in owners.items()}
        owners.setdefault((manager, "Update"), set()).update(changed_paths)
    return _set_managed_fields(new, live, owners, schema, now) if owners else new


def _infer_initial_owners(live: Json, fields: dict[Path, Any], schema: Schema | None) -> dict[Owner, set[Path]]:
    annotation_path = ("f:metadata", "f:annotations", f"f:{LAST_APPLIED_ANNOTATION}")
    try:
        last_applied = _flatten_fields(msgspec.json.decode(fields.get(annotation_path, ""), type=Json), schema)
    except msgspec.DecodeError:
        return {("before-first-apply", "Update"): set(fields)}
    client_side_paths = {annotation_path, *(path for path, value in last_applied.items() if fields.get(path) == value)}
    return {
        (_CLIENT_SIDE_MANAGER, "Update"): client_side_paths,
        ("before-first-apply", "Update"): fields.keys() - client_side_paths,
    }


def _get_members(value: Any, schema: Schema | None) -> dict[str, tuple[Any, Schema | None]] | None:
    """Return the separately ownable members of `value` and their schemas by path element, or None if it is atomic."""
    if isinstance(value, dict) and not (schema and schema.map_type == "atomic"):
        return {
            f"f:{key}": (member, get_child_schema(schema, key)) for key, member in value.items() if member is not None
        }
    if not (isinstance(value, list) and schema and schema.items):
        return None
    if schema.list_type == "set":
        return {f"v:{_encode_canonical_json(item)}": (item, schema.items) for item in value}
    if schema.list_type == "map" and all(isinstance(item, dict) for item in value):
        defaults = {key: field.default if (field := schema.items.get_child(key)) else None for key in schema.list_keys}
        return {
            f"k:{_encode_canonical_json({key: item.get(key, default) for key, default in defaults.items()})}": (
                item,
                schema.items,
            )
            for item in value
        }
    return None


def _iter_fields(value: Any, schema: Schema | None, path: Path) -> Iterator[tuple[Path, Any]]:
    members = _get_members(value, schema)
    if members is None:
        yield path, value
    elif not members or path[-1].startswith("k:"):
        yield path, _CONTAINER
    for element, (member, member_schema) in (members or {}).items():
        yield from _iter_fields(member, member_schema, (*path, element))


def _flatten_fields(document: Json, schema: Schema | None) -> dict[Path, Any]:
    """Return the value at each ownable path of `document`."""
    ownable_fields = {key: value for key, value in document.items() if key not in ("apiVersion", "kind", "status")}
    if isinstance(metadata := document.get("metadata"), dict):
        ownable_fields["metadata"] = {
            key: value for key, value in metadata.items() if key not in _UNOWNED_METADATA_FIELDS
        } or None
    members = _get_members(ownable_fields, schema) or {}
    return {
        path: value
        for element, (member, member_schema) in members.items()
        for path, value in _iter_fields(member, member_schema, (element,))
    }


def merge_configuration(live: Any, applied: Any, schema: Schema | None) -> Any:
    old, new = _get_members(live, schema), _get_members(applied, schema)
    if old is None or new is None or type(live) is not type(applied):
        return applied
    values = {element: value for element, (value, _) in old.items()}
    values |= {
        element: merge_configuration(values.get(element), value, member_schema)
        for element, (value, member_schema) in new.items()
    }
    if isinstance(applied, dict):
        return {element[2:]: value for element, value in values.items()}
    return [values[element] for element in _merge_list_order(old.keys(), new.keys())]


def _merge_list_order(old: KeysView[str], new: KeysView[str]) -> Iterator[str]:
    """Yield the keys of `new` in order, and each key that only `old` has as early as its old position allows."""
    remaining_elements, shared_elements = deque(old), deque(element for element in new if element in old)
    for element in new:
        while remaining_elements and not (
            remaining_elements[0] == shared_elements[0] if shared_elements else remaining_elements[0] in new
        ):
            if (skipped_element := remaining_elements.popleft()) not in new:
                yield skipped_element
        if shared_elements and shared_elements[0] == element:
            shared_elements.popleft()
            if remaining_elements:
                remaining_elements.popleft()
        yield element
    yield from (element for element in remaining_elements if element not in new)


def _add_parent_paths(paths: set[Path]) -> set[Path]:
    """Return `paths` and their ancestor fields. A field without an owned descendant is removed with its defaults."""
    return paths | {
        path[: index + 1] for path in paths for index, element in enumerate(path) if element.startswith("f:")
    }


def _remove_paths(value: Any, schema: Schema | None, path: Path, removed_paths: set[Path]) -> Any:
    if not removed_paths or not (members := _get_members(value, schema)):
        return value
    retained = {
        element: _remove_paths(*member, (*path, element), removed_paths)
        for element, member in members.items()
        if (*path, element) not in removed_paths
    }
    return (
        {element[2:]: member for element, member in retained.items()}
        if isinstance(value, dict)
        else list(retained.values())
    )


def _parse_owners(document: Json) -> dict[Owner, set[Path]]:
    owners: dict[Owner, set[Path]] = {}
    for entry in get_nested_value(document, "metadata.managedFields", ()):
        if entry and entry.get("operation") and not entry.get("subresource"):
            owner = (entry.get("manager", ""), entry["operation"])
            owners.setdefault(owner, set()).update(_iter_tree_paths(entry.get("fieldsV1"), ()))
    return owners


def _iter_tree_paths(tree: Any, path: Path) -> Iterator[Path]:
    if not isinstance(tree, dict):
        return
    if path and (not tree or "." in tree):
        yield path
    for element, subtree in tree.items():
        if element != ".":
            yield from _iter_tree_paths(subtree, (*path, element))


def _build_fields_tree(paths: set[Path]) -> Json:
    """Return `paths` as a FieldsV1 tree."""
    root: Json = {}
    for path in sorted(paths):
        node = root
        for depth, element in enumerate(path):
            if not node and path[:depth] in paths:
                node["."] = {}
            node = node.setdefault(element, {})
    return root


def _set_managed_fields(
    document: Json, live: Json, owners: dict[Owner, set[Path]], schema: Schema | None, now: str
) -> Json:
    """Return `document` with managedFields for `owners`. Unchanged entries are reused, so apply is idempotent."""
    existing_paths = {path[: index + 1] for path in _flatten_fields(document, schema) for index in range(len(path))}
    entries = get_nested_value(live, "metadata.managedFields", ())
    previous_entries = {
        (entry.get("manager"), entry.get("operation"), _encode_canonical_json(entry.get("fieldsV1"))): entry
        for entry in entries
    }
    managed_fields = []
    for (manager, operation), paths in sorted(owners.items(), key=lambda item: item[0][::-1]):
        if tree := _build_fields_tree(paths & existing_paths):
            entry = {"manager": manager, "operation": operation, "apiVersion": document["apiVersion"], "time": now}
            entry |= {"fieldsType": "FieldsV1", "fieldsV1": tree}
            managed_fields.append(previous_entries.get((manager, operation, _encode_canonical_json(tree)), entry))
    return {**document, "metadata": {**get_nested_value(document, "metadata", {}), "managedFields": managed_fields}}


def _format_path(path: Path) -> str:
    """Format `path` as kube-apiserver does: `.spec.containers[name="web"].image`."""
    return "".join(
        f".{element[2:]}" if element[0] == "f" else f"[{_format_item_selector(element)}]" for element in path
    )


def _format_item_selector(element: str) -> str:
    if element[0] == "v":
        return f"={element[2:]}"
    return ",".join(f"{key}={_encode_canonical_json(value)}" for key, value in msgspec.json.decode(element[2:]).items())


def _encode_canonical_json(value: Any) -> str:
    return msgspec.json.encode(value, order="sorted").decode()
