"""Strategic merge patch: a merge patch in which the schema specifies which lists merge, and by which key."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

import msgspec

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.api.schema import Schema

PATCH_DIRECTIVE = "$patch"
RETAIN_KEYS = "$retainKeys"
SET_ELEMENT_ORDER = "$setElementOrder/"
DELETE_FROM_PRIMITIVE_LIST = "$deleteFromPrimitiveList/"


def apply_strategic_merge_patch(target: Json, patch: Json, schema: Schema | None) -> Json:
    """Return `target` with `patch` applied. Neither argument is mutated."""
    if PATCH_DIRECTIVE in patch:
        if patch[PATCH_DIRECTIVE] not in ("replace", "delete"):
            raise InputError(f"unknown patch type: {patch[PATCH_DIRECTIVE]}")
        return (
            {} if patch[PATCH_DIRECTIVE] == "delete" else {key: patch[key] for key in patch if key != PATCH_DIRECTIVE}
        )
    merged = _apply_retain_keys(target, patch)
    for key, value in patch.items():
        if key.startswith(SET_ELEMENT_ORDER):
            name = key.removeprefix(SET_ELEMENT_ORDER)
            if name in merged or name in patch:
                merged[name] = _merge_ordered_list(
                    merged.get(name), patch.get(name), value, get_child_schema(schema, name)
                )
        elif (
            not key.startswith(DELETE_FROM_PRIMITIVE_LIST)
            and key != RETAIN_KEYS
            and SET_ELEMENT_ORDER + key not in patch
        ):
            _merge_field(merged, key, value, get_child_schema(schema, key))
    for key, value in patch.items():
        if key.startswith(DELETE_FROM_PRIMITIVE_LIST) and isinstance(
            items := merged.get(key.removeprefix(DELETE_FROM_PRIMITIVE_LIST)), list
        ):
            deleted_keys = {encode_merge_key(item, "") for item in _require_list(value, key)}
            merged[key.removeprefix(DELETE_FROM_PRIMITIVE_LIST)] = [
                item for item in items if encode_merge_key(item, "") not in deleted_keys
            ]
    return merged


def get_child_schema(schema: Schema | None, key: str) -> Schema | None:
    return schema.get_child(key) if schema else None


def has_merge_strategy(schema: Schema) -> bool:
    return "merge" in schema.patch_strategy


def encode_merge_key(item: Any, merge_key: str) -> bytes:
    """Return the value that identifies `item` in a merged list: its `merge_key` field, or else the whole item."""
    return msgspec.json.encode(item.get(merge_key) if merge_key and isinstance(item, dict) else item)


def order_merged_items[T](
    items: list[T], patch_order: list[T], original: list[T], key: Callable[[T], Hashable]
) -> list[T]:
    """Sort `items` by `patch_order`. An item not in it stays ahead of those that it preceded in `original`."""
    patch_ranks, original_ranks = (
        {key(item): rank for rank, item in reversed(list(enumerate(sequence)))} for sequence in (patch_order, original)
    )
    patched_items = sorted(
        (item for item in items if key(item) in patch_ranks), key=lambda item: patch_ranks[key(item)]
    )
    other_items = deque(
        sorted(
            (item for item in items if key(item) not in patch_ranks),
            key=lambda item: original_ranks.get(key(item), len(original)),
        )
    )
    result = []
    for item in patched_items:
        while other_items and original_ranks.get(key(other_items[0]), len(original)) < original_ranks.get(
            key(item), -1
        ):
            result.append(other_items.popleft())
        result.append(item)
    return [*result, *other_items]


def _apply_retain_keys(target: Json, patch: Json) -> Json:
    if RETAIN_KEYS not in patch:
        return dict(target)
    retained_keys = {key for key in _require_list(patch[RETAIN_KEYS], RETAIN_KEYS) if isinstance(key, str)}
    for key, value in patch.items():
        if (
            value is not None
            and key not in retained_keys
            and not key.startswith((RETAIN_KEYS, SET_ELEMENT_ORDER, DELETE_FROM_PRIMITIVE_LIST))
        ):
            raise InputError(f'invalid patch format of retainKeys: "{key}" is set but not retained')
    return {key: value for key, value in target.items() if key in retained_keys}


def _merge_field(merged: Json, key: str, value: Any, schema: Schema | None) -> None:
    old = merged.get(key)
    if isinstance(value, dict) and isinstance(old, dict):
        merged[key] = (
            value if schema and schema.patch_strategy == "replace" else apply_strategic_merge_patch(old, value, schema)
        )
    elif isinstance(value, list) and isinstance(old, list):
        merged[key] = _merge_list(old, value, schema)[0] if schema and has_merge_strategy(schema) else value
    elif _is_null_or_directive(value):
        merged.pop(key, None)
    else:
        merged[key] = _strip_directives(value)


def _merge_list(old: list[Any], patch: list[Any], schema: Schema) -> tuple[list[Any], list[Any]]:
    """Return the merge of `old` and `patch`, both in its final order and in insertion order."""
    merge_key = schema.merge_key
    if not merge_key:
        unordered = list({encode_merge_key(item, ""): item for item in (*old, *patch)}.values())
        return order_merged_items(unordered, patch, old, lambda item: encode_merge_key(item, "")), unordered
    old, patch = _apply_list_directives(old, patch, merge_key)
    unordered = list(old)
    index_by_key = {encode_merge_key(item, merge_key): position for position, item in reversed(list(enumerate(old)))}
    for item in patch:
        index = index_by_key.setdefault(_require_merge_key(item, merge_key), len(unordered))
        if index == len(unordered):
            unordered.append(item)
        else:
            unordered[index] = apply_strategic_merge_patch(unordered[index], item, schema.items)
    return order_merged_items(unordered, patch, old, lambda item: encode_merge_key(item, merge_key)), unordered


def _apply_list_directives(old: list[Any], patch: list[Any], merge_key: str) -> tuple[list[Any], list[Any]]:
    """Apply the `$patch` items of `patch`, and return the remaining items of `old` and of `patch`."""
    if not all(isinstance(item, dict) for item in (*old, *patch)):
        raise InputError("list element types are not identical: expected objects")
    regular_items = [item for item in patch if PATCH_DIRECTIVE not in item]
    directives = [item for item in patch if PATCH_DIRECTIVE in item]
    for item in directives:
        if item[PATCH_DIRECTIVE] not in ("replace", "delete"):
            raise InputError(f"unknown patch type: {item[PATCH_DIRECTIVE]}")
    deleted_keys = {_require_merge_key(item, merge_key) for item in directives if item[PATCH_DIRECTIVE] == "delete"}
    if any(item[PATCH_DIRECTIVE] == "replace" for item in directives):
        return regular_items, []
    return [item for item in old if encode_merge_key(item, merge_key) not in deleted_keys], regular_items


def _merge_ordered_list(old: Any, patch: Any, order: Any, schema: Schema | None) -> list[Any]:
    old, patch = ([] if items is None else _require_list(items, SET_ELEMENT_ORDER) for items in (old, patch))
    order, merge_key = _require_list(order, SET_ELEMENT_ORDER), schema.merge_key if schema else ""
    remaining_order = iter([_require_merge_key(item, merge_key) for item in order])
    kept_items = (item for item in patch if not (isinstance(item, dict) and item.get(PATCH_DIRECTIVE) == "delete"))
    if order and not all(encode_merge_key(item, merge_key) in remaining_order for item in kept_items):
        raise InputError("The order in patch list doesn't match setElementOrder list")
    if old and schema and has_merge_strategy(schema):
        merged, unordered = _merge_list(old, patch, schema)
    else:
        merged = unordered = _strip_directives(patch) or old
    # As on the API server, new items inherit the original ranks that deleted items vacated.
    return order_merged_items(merged, order, unordered[: len(old)], lambda item: encode_merge_key(item, merge_key))


def _require_merge_key(item: Any, merge_key: str) -> bytes:
    if merge_key and not (isinstance(item, dict) and merge_key in item):
        raise InputError(f"map: {str(item)[:200]} does not contain declared merge key: {merge_key}")
    return encode_merge_key(item, merge_key)


def _is_null_or_directive(value: Any) -> bool:
    """Return whether the patch value `value` is dropped when the target has nothing to merge it with."""
    return value is None or (isinstance(value, dict) and PATCH_DIRECTIVE in value)


def _strip_directives(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strip_directives(item) for key, item in value.items() if not _is_null_or_directive(item)}
    if isinstance(value, list):
        return [_strip_directives(item) for item in value if item is None or not _is_null_or_directive(item)]
    return value


def _require_list(value: Any, directive: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"invalid patch format: {directive} needs a list")
    return value
