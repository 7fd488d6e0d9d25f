"""Formats a fix as a unified diff of the manifest files, preserving their comments and formatting."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import yaml

from berth.analysis.fixes.edits import generate_json_patch
from berth.analysis.fixes.files.hunks import format_hunks
from berth.api.errors import InputError
from berth.api.limits import MIB
from berth.api.meta.objects import Json
from berth.manifests.documents import parse_documents
from berth.manifests.loader import Manifest
from berth.manifests.sources import Source
from berth.manifests.yaml_parser import compose_documents

_MAX_FILE_BYTES = MIB // 2


class _TextEdit(NamedTuple):
    start: int
    end: int
    replacement: str


def is_editable(path: str) -> bool:
    return path.isprintable() and os.path.isfile(path) and os.path.getsize(path) <= _MAX_FILE_BYTES


def format_diff(before: Sequence[Manifest], after: Sequence[Manifest]) -> str:
    """Return a diff for `patch -p0`, or "" if a file cannot be edited or the diff would show a sensitive value."""
    changes_by_path: defaultdict[str, list[tuple[Json, Json]]] = defaultdict(list)
    for old, new in zip(before, after, strict=True):
        if old.document != new.document:
            changes_by_path[old.origin.file].append((old.document, new.document))
    try:
        diffs = [_format_file_diff(path, changes) for path, changes in changes_by_path.items()]
    except OSError, ValueError, LookupError, InputError, yaml.YAMLError:
        return ""
    return "".join(diffs) if all(diffs) else ""


def _format_file_diff(path: str, changes: list[tuple[Json, Json]]) -> str:
    """Return the diff of the file at `path`, or "". `changes` holds pairs of an old and a new document."""
    if not is_editable(path):
        return ""
    with open(path, encoding="utf-8", newline="") as file:
        original_text = text = file.read()
    if "\r" in text:  # a diff that is copied from the report would omit the carriage returns
        return ""
    expected_documents = _parse_text(text)
    for old, new in changes:
        (index,) = [
            index for index, parsed_document in enumerate(expected_documents) if _is_same_document(parsed_document, old)
        ]
        # Fields are removed last, so that a block mapping is not reduced to `{}` and then refilled in flow style.
        for operation in sorted(generate_json_patch(old, new), key=_is_field_removal):
            root = [node for node in compose_documents(text) if node.value][index]
            start, end, replacement = _build_text_edit(text, root, operation)
            text = text[:start] + replacement + text[end:]
        expected_documents[index] = new | {"metadata": expected_documents[index]["metadata"]}
    if _parse_text(text) != expected_documents:  # for example, an alias repeats the change elsewhere
        return ""
    label = f"{path}\t" if " " in path else path
    hunks = format_hunks(original_text, text)
    return hunks and f"--- {label}\n+++ {label}\n{hunks}"


def _is_field_removal(operation: Json) -> bool:
    return operation["op"] == "remove" and not operation["path"].rpartition("/")[2].isdecimal()


def _parse_text(text: str) -> list[Any]:
    return [document for document in parse_documents(Source("", text.encode())) if document]


def _is_same_document(parsed: Any, document: Json) -> bool:
    """Return whether `parsed` equals `document`, apart from metadata that loading added, such as the namespace."""
    metadata = document["metadata"]
    return isinstance(parsed, dict) and parsed | {"metadata": metadata | (parsed.get("metadata") or {})} == document


def _build_text_edit(text: str, root: Any, operation: Json) -> _TextEdit:
    """Translate the JSON patch `operation` on the YAML node `root` into an edit of `text`."""
    *parent_keys, key = (token.replace("~1", "/").replace("~0", "~") for token in operation["path"].split("/")[1:])
    node = root
    for parent_key in parent_keys:
        node = _get_entries(node)[parent_key][1]
    if operation["op"] == "remove":
        return _build_removal(text, node, key)
    entries, value = _get_entries(node), operation["value"]
    if key in entries:
        old_node = entries[key][1]
        separator = " " if old_node.start_mark.index == old_node.end_mark.index else ""
        return _TextEdit(old_node.start_mark.index, _get_end_offset(old_node), separator + _format_inline(value, text))
    is_list = isinstance(node, yaml.SequenceNode)
    if node.flow_style:
        entry = (
            _format_inline(value, text) if is_list else f"{_format_inline(key, text)}: {_format_inline(value, text)}"
        )
        offset = _get_end_offset(list(entries.values())[-1][1]) if entries else node.start_mark.index + 1
        return _TextEdit(offset, offset, f", {entry}" if entries else entry)
    offset, indent = _find_line_end(text, _get_end_offset(node)), " " * _get_indent_width(text, node)
    block = yaml.safe_dump([value] if is_list else {key: value}, sort_keys=False, width=1000)
    return _TextEdit(offset, offset, "".join(f"\n{indent}{line}" for line in block.splitlines()))


def _build_removal(text: str, node: Any, key: str) -> _TextEdit:
    """Return the edit of `text` that removes the entry `key` from the collection `node`."""
    entries = _get_entries(node)
    index, spans = list(entries).index(key), list(entries.values())
    start, end = spans[index][0].start_mark.index, _get_end_offset(spans[index][1])
    if node.flow_style:
        if index + 1 < len(spans):
            return _TextEdit(start, spans[index + 1][0].start_mark.index, "")
        return _TextEdit(_get_end_offset(spans[index - 1][1]) if index else start, end, "")
    if len(spans) == 1:
        return _TextEdit(node.start_mark.index, end, "[]" if isinstance(node, yaml.SequenceNode) else "{}")
    line_start = text.rfind("\n", 0, start)
    if isinstance(node, yaml.MappingNode) and text[line_start + 1 : start].strip():  # the key follows a list's dash
        return _TextEdit(start, spans[index + 1][0].start_mark.index, "")
    return _TextEdit(line_start, _find_line_end(text, end), "")


def _get_entries(node: Any) -> dict[str, tuple[Any, Any]]:
    """Return the first and last YAML node of each entry of the collection `node`, by JSON pointer token."""
    if isinstance(node, yaml.MappingNode):
        return {key.value: (key, value) for key, value in node.value}
    return {str(index): (item, item) for index, item in enumerate(node.value)}


def _get_end_offset(node: Any) -> int:
    """Return where the content of `node` ends. The `end_mark` of a block collection includes trailing comments."""
    if isinstance(node, yaml.ScalarNode) or node.flow_style:
        return int(node.end_mark.index) - (getattr(node, "style", "") in ("|", ">"))
    return _get_end_offset(list(_get_entries(node).values())[-1][1])


def _find_line_end(text: str, offset: int) -> int:
    return len(text) if (newline_offset := text.find("\n", offset)) < 0 else newline_offset


def _get_indent_width(text: str, node: Any) -> int:
    first_mark = next(iter(_get_entries(node).values()))[0].start_mark
    if isinstance(node, yaml.MappingNode):
        return int(first_mark.column)
    dash_offset = text.rindex("-", 0, first_mark.index)
    return dash_offset - text.rfind("\n", 0, dash_offset) - 1


def _format_inline(value: Any, text: str) -> str:
    """Return `value` on one line: as JSON if the file's `text` is JSON, otherwise as flow-style YAML."""
    if text.lstrip().startswith("{"):
        return msgspec.json.encode(value).decode()
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=1000).strip()[1:-1]
