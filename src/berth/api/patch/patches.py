"""JSON merge patch, JSON patch and the three-way merge of `kubectl apply`. No function mutates its arguments."""

from collections import Counter
from typing import Any

import msgspec
lazy import jsonpatch
lazy import jsonpointer

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.api.patch.strategic_merge import encode_merge_key, get_child_schema, has_merge_strategy, order_merged_items
from berth.api.schema import Schema, find_schema

MAX_OPERATIONS = 10_000
MAX_COPIED_BYTES = 3 * 2**20  # each copy can double a document


def apply_merge_patch(target: Any, patch: Any) -> Any:
    """Return `target` with the RFC 7386 `patch` applied. Like Kubernetes, also drop null fields inside lists."""
    if isinstance(patch, list):
        return [apply_merge_patch(None, item) for item in patch]
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value if type(value) is str else apply_merge_patch(merged.get(key), value)
    return merged


def apply_json_patch(target: Json, operations: Any) -> Any:
    """Return `target` with the RFC 6902 `operations` applied, within the API server's limits."""
    if not isinstance(operations, list) or not all(isinstance(operation, dict) for operation in operations):
        raise InputError("a JSON patch is a list of operations")
    if len(operations) > MAX_OPERATIONS:
        raise InputError(f"The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {len(operations)}")
    copied_bytes = 0
    try:
        result, operations = msgspec.json.decode(msgspec.json.encode([target, operations]))
        for operation in operations:
            if operation.get("op") == "copy":
                copied_bytes += len(msgspec.json.encode(jsonpointer.resolve_pointer(result, operation["from"])))
            if copied_bytes > MAX_COPIED_BYTES:
                raise InputError(f"the JSON patch copies more than {MAX_COPIED_BYTES} bytes")
            result = jsonpatch.apply_patch(result, [_normalize_operation(operation, result)], in_place=True)
    except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException) as error:
        raise InputError(f"the JSON patch does not apply: {str(error)[:200]}") from None
    except LookupError, TypeError, ValueError, AttributeError, RecursionError:
        raise InputError("the JSON patch has a malformed operation") from None
    return result


def _normalize_operation(operation: Json, target: Any) -> Json:
    """Adapt `operation` to Kubernetes, where `replace` adds an absent member and `test` treats one as null."""
    if operation.get("op") in ("replace", "test") and operation.get("path"):
        parent, key = jsonpointer.JsonPointer(operation["path"]).to_last(target)
        if isinstance(parent, dict) and key not in parent:
            if operation["op"] == "replace":
                return {**operation, "op": "add"}
            if operation.get("value") is None:
                return {"op": "test", "path": "", "value": target}
    return operation


def apply_three_way_merge(last_applied: Json | None, desired: Json, live: Json) -> Json:
    """Return `live` after kubectl's client-side apply of `desired`, before defaulting.

    Fields in `desired` are set, fields only in `last_applied` are removed, and all other fields of `live` are kept.
    """
    schema = find_schema(live.get("apiVersion", ""), live.get("kind", ""))
    return _apply_object(last_applied, desired, live, schema, retain_keys=False)


def _apply_object(last: Any, desired: Json, live: Any, schema: Schema | None, retain_keys: bool) -> Json:
    last, live = (part if isinstance(part, dict) else {} for part in (last, live))
    clears_other_keys = retain_keys and any(value is not None for value in desired.values())
    result = {key: value for key, value in live.items() if key in desired or not (key in last or clears_other_keys)}
    for key, value in desired.items():
        field = get_child_schema(schema, key)
        strategy = field.patch_strategy if field else ""
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            live_value = None if strategy == "replace" else live.get(key)
            result[key] = _apply_object(last.get(key), value, live_value, field, "retainKeys" in strategy)
        elif field and has_merge_strategy(field) and isinstance(value, list) and isinstance(live.get(key), list):
            result[key] = _apply_list(last.get(key), value, live[key], field)
        else:  # the server discards the nulls inside a new list, but not inside one that replaces another
            result[key] = value if key in live else apply_merge_patch(None, value)
    return result


def _apply_list(last_items: Any, desired_items: list[Any], live_items: list[Any], schema: Schema) -> list[Any]:
    last = _index_by_merge_key(last_items if isinstance(last_items, list) else [], schema)
    desired, live = _index_by_merge_key(desired_items, schema), _index_by_merge_key(live_items, schema)
    merged = {key: item for key, item in live.items() if key in desired or key not in last}
    retain_keys = "retainKeys" in schema.patch_strategy
    for key, item in desired.items():
        is_object = isinstance(item, dict)
        merged[key] = (
            _apply_object(last.get(key), item, live.get(key), schema.items, retain_keys) if is_object else item
        )
    keys = list(merged)
    return [merged[key] for key in order_merged_items(keys, list(desired), keys[: len(live)], lambda key: key)]


def _index_by_merge_key(items: list[Any], schema: Schema) -> dict[tuple[bytes, int], Any]:
    """Index `items` by merge key and occurrence, so that duplicates such as 53/TCP and 53/UDP pair up in order."""
    occurrence_counts: Counter[bytes] = Counter()
    items_by_key = {}
    for item in items:
        key = encode_merge_key(item, schema.merge_key)
        items_by_key[key, occurrence_counts[key]] = item
        occurrence_counts[key] += 1
    return items_by_key
