"""Lint checks for quantities that the API server accepts with an unintended value."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from berth.analysis.lint.rules import LintRule, Violations
from berth.api.limits import MIB
from berth.api.meta.objects import Json
from berth.api.meta.quantities import Quantity, parse_milli
from berth.api.schema import Schema, find_schema

_BYTE_RESOURCES = ("memory", "ephemeral-storage", "storage")
_MIN_PLAUSIBLE_BYTES = MIB  # no container runs in less
_MISSING_NUMBER = re.compile(r" *[+-]?\.?(?:[eE][+-]?[0-9]+|[KMGTPE]i|[numkMGTPE])? *")
_MISSING_NUMBER_IN_JSON = re.compile(f':"(?!"){_MISSING_NUMBER.pattern}"'.encode())


def check_missing_numbers(document: Json) -> Violations:
    """Report each quantity in `document` that is only a suffix, as `{{ .Values.cpu }}m` is for an empty value."""
    # The regular expression search avoids the slower traversal for almost every document.
    if _MISSING_NUMBER_IN_JSON.search(msgspec.json.encode(document)):
        for path, text in _iter_quantity_strings(document, find_schema(document["apiVersion"], document["kind"]), ""):
            if _MISSING_NUMBER.fullmatch(text):
                message = f"{path} is {text.strip()}, which has no number and is read as 0; is a template value empty?"
                yield LintRule.UNIT, message


def check_units(quantities: dict[str, Quantity], location: str) -> Violations:
    """Report the `quantities` whose suffix is implausible for their resource. `location` starts each message."""
    for resource, quantity in quantities.items():
        text = str(quantity)
        explanation = ""
        if resource == "cpu" and text.endswith(("i", "M", "G", "k")) and not _MISSING_NUMBER.fullmatch(text):
            explanation = f"{parse_milli(quantity) // 1000:,} cores; m is for thousandths"
        elif resource in _BYTE_RESOURCES and 0 < (milli := parse_milli(quantity)) < _MIN_PLAUSIBLE_BYTES * 1000:
            if text.endswith("m"):
                explanation = f"{milli / 1000:g} bytes; did you mean {text[:-1]}Mi?"
            elif text[-1].isdigit() and resource == "memory":
                explanation = f"in bytes; did you mean {text}{'Gi' if milli <= 32_000 else 'Mi'}?"
        if explanation:
            yield LintRule.UNIT, f"{location} has {resource}: {text}, which is {explanation}"


def _iter_quantity_strings(value: Any, schema: Schema | None, path: str) -> Iterator[tuple[str, str]]:
    """Yield the field path and text of each string in `value` that `schema` types as a quantity."""
    if schema is None:
        return
    if isinstance(value, dict):
        for key, child in value.items():
            yield from _iter_quantity_strings(child, schema.get_child(key), f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _iter_quantity_strings(item, schema.items, f"{path}[{index}]")
    elif isinstance(value, str) and schema.type == "quantity":
        yield path, value
