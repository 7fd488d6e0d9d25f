"""Validation against the OpenAPI schema: unknown fields, types and enum values."""

import re
from binascii import a2b_base64
from datetime import datetime
from itertools import dropwhile
from typing import Any

from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.meta.objects import FieldPath
from berth.api.meta.quantities import parse_milli
from berth.api.releases import RELEASES
from berth.api.schema import Schema
from berth.api.suggestions import format_suggestion
from berth.api.validation.field_errors import Field, FieldError, MapKey, format_path, quote_json
from berth.api.validation.redaction import is_sensitive

_JSON_TYPES = {dict: "object", list: "array", str: "string", bool: "bool", int: "number", float: "number"}
_GO_TYPES = {"boolean": "bool", "number": "float64", "bytes": "[]uint8", "time": "string", "int-or-string": "int32"}
_EXPECTED_BY_TYPE = {
    "object": "a mapping of fields",
    "map": "a mapping of keys to values",
    "list": 'a list, with "- " before each item',
    "boolean": "true or false, without quotes",
    "int32": "an integer below 2147483648, without quotes",
    "int64": "an integer, without quotes",
    "int-or-string": "an integer or a string",
    "number": "a number, without quotes",
}
_RFC_3339 = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d([.,]\d+)?(Z|[+-]\d\d:\d\d)"
_MAX_HINTS = 50  # typo matching is slow, and far fewer errors are shown

# Types and fields whose enums the server does not enforce, or that a validator reports with another message.
_TYPES_WITHOUT_ENUM_CHECK = frozenset({
    "NodeSelectorRequirement", "LimitRangeItem", "ResourceQuotaSpec", "NamespaceSpec",
    "Toleration.operator", "ExactDeviceRequest.allocationMode", "DeviceSubRequest.allocationMode",
})  # fmt: skip
_DISABLED_ENUM_VALUES = {"StatefulSetUpdateStrategy.type": "Recreate"}  # in the schema, but behind a feature gate


def check_structure(document: dict[str, Any], schema: Schema) -> list[FieldError]:
    errors: list[FieldError] = []
    _check_value(document, schema, (), schema, errors)
    return errors


def check_enums(field: Field, schema: Schema) -> None:
    """Report each enum below `field`, except under `status`, whose value `schema` does not allow."""
    if schema.enum and field.value not in schema.enum and (field.value or isinstance(field.path[-1], int)):
        field.report_unsupported(schema.enum)
    elif schema.type == "list" and schema.items:
        for item in field:
            check_enums(item, schema.items)
    elif schema.type == "object" and schema.short_name not in _TYPES_WITHOUT_ENUM_CHECK:
        for name in field.value:
            qualified_name, child_schema = f"{schema.short_name}.{name}", schema.fields[name]
            if disabled_value := _DISABLED_ENUM_VALUES.get(qualified_name):
                enum = tuple(value for value in child_schema.enum if value != disabled_value)
                child_schema = replace(child_schema, enum=enum)
            if name != "status" and qualified_name not in _TYPES_WITHOUT_ENUM_CHECK:
                check_enums(field[name], child_schema)


def _check_value(value: Any, schema: Schema, path: FieldPath, parent_schema: Schema, errors: list[FieldError]) -> None:
    if value is None or schema.type == "any":
        return
    if schema.type == "object" and isinstance(value, dict):
        fields = schema.fields
        for name, item in value.items():
            if name in fields:
                _check_value(item, fields[name], (*path, name), schema, errors)
            else:
                hint = _suggest_field(name, schema, parent_schema) if len(errors) < _MAX_HINTS else ""
                # In flow style, the text after a comma in an unquoted value is parsed as a key with a null value.
                is_value_fragment = item is None and is_sensitive(path, name)
                message = f"unknown field {quote_json(format_path((*path, '...' if is_value_fragment else name)))}"
                errors.append(FieldError("unknown-field", (*path, name), message, hint=hint))
    elif schema.type == "map" and schema.items and isinstance(value, dict):
        for key, item in value.items():
            _check_value(item, schema.items, (*path, MapKey(key)), parent_schema, errors)
    elif schema.type == "list" and schema.items and isinstance(value, list):
        for index, item in enumerate(value):
            _check_value(item, schema.items, (*path, index), parent_schema, errors)
    elif not _has_type(value, schema):
        errors.append(_build_type_error(value, schema, path, parent_schema))
    elif format_error := _find_format_error(value, schema):
        errors.append(FieldError("decoding", path, format_error[0], hint=format_error[1]))


def _has_type(value: Any, schema: Schema) -> bool:
    if schema.type == "quantity":
        return True
    if isinstance(value, bool):
        return schema.type == "boolean"
    if isinstance(value, str):
        return schema.type in ("string", "bytes", "time", "int-or-string")
    if isinstance(value, int | float) and schema.type in ("int32", "int64", "int-or-string"):
        bound = 2**63 if schema.type == "int64" else 2**31
        return -bound <= value < bound and value == int(value)
    return isinstance(value, int | float) and schema.type == "number"


def _find_format_error(value: Any, schema: Schema) -> tuple[str, str] | None:
    """Return a message and a hint if `value` has the right JSON type but does not parse as `schema.type`."""
    if schema.type == "quantity" and not _is_quantity(value):
        subject = "the value" if isinstance(value, dict | list) else quote_json(value)
        return (
            "quantities must match the regular expression '^([+-]?[0-9.]+)([eEinumkKMGTP]*[-+]?[0-9]*)$'",
            f"{subject} is not a quantity: write it like 500m, 2, 128Mi or 1Gi",
        )
    if schema.type == "time" and not _is_time(value):
        return f'parsing time {quote_json(value)} as "2006-01-02T15:04:05Z07:00"', "write it like 2025-01-31T12:00:00Z"
    if schema.type == "bytes" and not _is_base64(value):
        return "illegal base64 data", "encode the value in base64; a Secret takes plain text under stringData"
    return None


def _is_quantity(value: Any) -> bool:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return False
    try:
        parse_milli(value)
    except InputError:
        return False
    return True


def _is_time(text: str) -> bool:
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return False
    return re.fullmatch(_RFC_3339, text) is not None


def _is_base64(text: str) -> bool:
    try:
        a2b_base64(text.replace("\n", "").replace("\r", ""), strict_mode=True)
    except ValueError:
        return False
    return True


def _build_type_error(value: Any, schema: Schema, path: FieldPath, parent_schema: Schema) -> FieldError:
    json_type = _JSON_TYPES.get(type(value), type(value).__name__)
    names = ".".join(segment for segment in path if type(segment) is str)
    go_field = f"{parent_schema.short_name}.{names} of type {_format_go_type(schema)}"
    message = f"json: cannot unmarshal {json_type} into Go struct field {go_field}"
    if schema.type in _EXPECTED_BY_TYPE:
        hint = f"expected {_EXPECTED_BY_TYPE[schema.type]}"
    elif json_type == "bool":
        hint = "put the value in quotes: YAML reads true, false, yes, no, y, n, on and off as booleans"
    elif json_type == "number":
        hint = "put the value in quotes" + ("" if is_sensitive(path, value) else f': "{value}"')
    else:
        hint = "expected a string"
    return FieldError("decoding", path, message, "FieldValueTypeInvalid", hint)


def _format_go_type(schema: Schema) -> str:
    if schema.items:
        return ("[]" if schema.type == "list" else "map[string]") + _format_go_type(schema.items)
    return ".".join(schema.name.split(".")[-2:]) or _GO_TYPES.get(schema.type, schema.type)


def _suggest_field(name: str, schema: Schema, parent: Schema) -> str:
    """Return a hint for the unknown field `name`, which is usually misspelled or indented to the wrong level."""
    for version in dropwhile(schema.version.__ne__, RELEASES):
        if name in replace(schema, version=version).fields:
            return f"this field was added in Kubernetes {version}, and the version is {schema.version}"
    if name.lower() not in map(str.lower, schema.fields):
        if name in parent.fields:
            return "it belongs one level up: check its indentation"
        if nested_path := _find_nested_field(name, schema):
            return f'did you mean "{nested_path}"?'
    return format_suggestion(name, schema.fields)


def _find_nested_field(name: str, schema: Schema) -> str:
    """Return the shortest path to a field called `name` at most three levels below `schema`, or ""."""
    level = [("", schema)]
    for _ in range(3):
        level = [
            (f"{prefix}{key}{'[]' if child.type == 'list' else ''}.", child.items or child)
            for prefix, candidate in level
            for key, child in candidate.fields.items()
            if key != "status"
        ]
        for prefix, candidate in level:
            if name in candidate.fields:
                return prefix + name
    return ""
