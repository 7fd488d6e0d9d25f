"""The hunks of a unified diff that shows no sensitive value and no comment, either as context or on a changed line."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import yaml

from berth.api.allow_list import KEEP, FieldFilter
from berth.api.registry import SNAPSHOT_FIELDS
from berth.manifests.yaml_parser import compose_documents

_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def format_hunks(old_text: str, new_text: str) -> str:
    """Return the hunks from `old_text` to `new_text`, or "" if a changed line is sensitive, as in a one-line JSON file.

    A hunk has at most one context line on each side, and none where that line is sensitive.
    """
    old_lines, new_lines = _LINE.findall(old_text), _LINE.findall(new_text)
    old_sensitive_lines, new_sensitive_lines = _find_sensitive_lines(old_text), _find_sensitive_lines(new_text)

    def is_context(index: int) -> bool:
        return 0 <= index < len(old_lines) and index not in old_sensitive_lines

    hunks: list[tuple[int, int, list[str]]] = []  # the start indexes in both texts, and the prefixed lines
    previous_end = 0
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        if tag == "equal":
            continue
        # `patch` and `git apply` anchor a hunk that has only leading context to the end of the file.
        may_have_leading_context = is_context(old_end) or old_end == len(old_lines)
        if tag == "insert" and not may_have_leading_context:
            # `git apply` would append a hunk with no old line to the file, so the previous line is rewritten too.
            if old_start <= previous_end or not is_context(old_start - 1):
                return ""
            old_start, new_start = old_start - 1, new_start - 1
        if old_sensitive_lines.intersection(range(old_start, old_end)) or new_sensitive_lines.intersection(
            range(new_start, new_end)
        ):
            return ""
        if not hunks or old_start > previous_end:
            leading_count = int(may_have_leading_context and is_context(old_start - 1))
            leading_lines = [f" {line}" for line in old_lines[old_start - leading_count : old_start]]
            hunks.append((old_start - leading_count, new_start - leading_count, leading_lines))
        previous_end = old_end + is_context(old_end)
        hunks[-1][2].extend(f"-{line}" for line in old_lines[old_start:old_end])
        hunks[-1][2].extend(f"+{line}" for line in new_lines[new_start:new_end])
        hunks[-1][2].extend(f" {line}" for line in old_lines[old_end:previous_end])
    return "".join(_format_hunk(*hunk) for hunk in hunks)


def _format_hunk(old_start: int, new_start: int, lines: list[str]) -> str:
    old_count, new_count = (sum(not line.startswith(prefix) for line in lines) for prefix in "+-")
    header = f"@@ -{old_start + bool(old_count)},{old_count} +{new_start + bool(new_count)},{new_count} @@\n"
    return header + "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines
    )


def _find_sensitive_lines(text: str) -> set[int]:
    """Return the indexes of the lines of `text` that contain a comment or a value outside the allow-list."""
    lines = _LINE.findall(text)
    line_indexes = [index for index, line in enumerate(lines) for _ in line]  # by character offset
    # The parser reports no comments, and accepts one directly after a quote or bracket, so every `#` counts.
    sensitive_lines = {index for index, line in enumerate(lines) if "#" in line}
    for root in compose_documents(text):
        fields = root.value if isinstance(root, yaml.MappingNode) else ()
        kind = next((str(value.value) for key, value in fields if key.value == "kind"), "")
        for scalar in _find_sensitive_scalars(root, SNAPSHOT_FIELDS.get(kind, {"apiVersion": KEEP, "kind": KEEP})):
            sensitive_lines.update(line_indexes[scalar.start_mark.index : scalar.end_mark.index])
    return sensitive_lines


def _find_sensitive_scalars(node: Any, field_filter: FieldFilter) -> Iterator[Any]:
    if field_filter is KEEP:
        return
    if isinstance(node, yaml.ScalarNode):
        if not (isinstance(field_filter, re.Pattern) and field_filter.fullmatch(node.value)):
            yield node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _find_sensitive_scalars(item, field_filter)
    else:
        for key, value in node.value:
            if not isinstance(field_filter, dict):
                yield key
            child_filter = field_filter.get(key.value) if isinstance(field_filter, dict) else None
            yield from _find_sensitive_scalars(value, child_filter)
