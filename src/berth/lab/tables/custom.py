"""The additionalPrinterColumns of a CustomResourceDefinition, which select their cells with kubectl's JSONPath."""

import functools
import json
import re
from collections.abc import Sequence
from typing import Any

lazy import jsonpath

from berth.api.errors import InputError
from berth.api.meta.objects import Json
from berth.lab.tables.columns import Column, format_age

# Matches a literal or a `.name` step. kubectl allows `/` and escaped dots in a name, and RFC 9535 does not.
_LITERAL_OR_NAME = re.compile(
    r"""'[^']*' | "[^"]*" | [=<>]\s*-?\d+\.\d+ | (?P<descent>\.)?\.(?P<name>(?:\\.|[^\s.,*\[\]()=!<>\\])+)""",
    re.VERBOSE,
)


def build_printer_columns(definitions: Sequence[Json]) -> list[Column]:
    return [_build_column(definition) for definition in definitions]


def _build_column(definition: Json) -> Column:
    column_type = definition.get("type", "string")

    def compute_cell(document: Json, now: float) -> Any:
        value = find_first_match(document, definition.get("jsonPath", ""))
        if column_type != "date" or not isinstance(value, str):
            return value
        try:
            return format_age(value, now)
        except InputError:
            return "<invalid>"

    return Column(definition.get("name", ""), compute_cell, bool(definition.get("priority")), column_type)


def find_first_match(document: Json, path: str) -> Any:
    """Return the first value that `path` selects in `document`, or None if there is none or `path` is invalid."""
    try:
        match = _compile_path(path).match(document)
    except jsonpath.JSONPathError, ValueError:
        return None
    return match.obj if match else None


@functools.lru_cache(maxsize=256)
def _compile_path(path: str) -> jsonpath.JSONPath | jsonpath.CompoundJSONPath:
    return jsonpath.compile(f"${_LITERAL_OR_NAME.sub(_quote_name, path)}", strict=True)


def _quote_name(token: re.Match[str]) -> str:
    """Return a `.name` token in bracket notation, and any other token unchanged."""
    if token["name"] is None:
        return token[0]
    name = json.dumps(token["name"].replace("\\", ""), ensure_ascii=False)
    return f"..[{name}]" if token["descent"] else f"[{name}]"
