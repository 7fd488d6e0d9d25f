"""Parses YAML as kubectl does. Values are built from libyaml's events, so that size limits apply early."""

from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from typing import Any, NoReturn

import msgspec
import yaml

from berth.api.errors import InputError
from berth.api.limits import MAX_ALIAS_BYTES, MAX_NESTING, MAX_OBJECT_BYTES, MIB, TOO_DEEP, format_limit
from berth.manifests.sources import Origin, Progress, Source
from berth.manifests.yaml_scalars import format_key, resolve_scalar
from berth.manifests.yaml_streams import normalize_separators

_OVERHEAD_BYTES_PER_VALUE = 16  # counted in addition to the length of its text
_PROGRESS_INTERVAL_BYTES = 8 * MIB
_TYPED_TAGS = frozenset(f"tag:yaml.org,2002:{name}" for name in ("int", "float", "bool", "null"))
_HINTS = {
    "{{": "this looks like a Helm template: pass the output of `helm template`",
    "// ": "a YAML comment starts with #",
    "```": "remove the Markdown fence around the YAML",
    "\u00a0": "replace the no-break space (U+00A0) with an ordinary space",
    "\t": "YAML is indented with spaces, never tabs",
}


class YamlDocument(msgspec.Struct):
    value: Any
    line: int
    lines: dict[int, dict[str | int, int]]  # by the id of a mapping or list: the line of each of its entries

    def find_line(self, path: tuple[str | int, ...]) -> int:
        """Return the line of the field at `path` or, if it is absent, of its nearest ancestor."""
        value, line = self.value, self.line
        for segment in path:
            if segment not in self.lines.get(id(value), ()) or not isinstance(value, dict | list):
                break
            value, line = value[segment], self.lines[id(value)][segment]  # type: ignore[index]
        return line


def parse_yaml(source: Source, *, pack_items: bool = False, progress: Progress | None = None) -> Iterator[YamlDocument]:
    """Yield each non-empty document of `source`.

    With `pack_items`, each item of a List is encoded as JSON (`msgspec.Raw`) immediately and keeps only its first line
    number, which bounds the memory for a large dump.
    """
    source = msgspec.structs.replace(source, data=normalize_separators(source.data))
    builder = _ValueBuilder(source, pack_items, progress)
    try:
        yield from builder.build_documents()
    except yaml.MarkedYAMLError as error:
        mark: Any = error.problem_mark
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may reach its own limit first
            builder.raise_error(mark, TOO_DEEP)
        start = error.context_mark
        context = f" ({error.context} that starts on line {start.line + 1})" if start else ""
        builder.raise_error(
            mark, f"not valid yaml: line {mark.line + 1}, column {mark.column + 1}: {error.problem}{context}"
        )
    except yaml.reader.ReaderError as error:
        origin = Origin(source.name, source.data.count(b"\n", 0, error.position) + 1)
        raise InputError(f"{origin}: not YAML or JSON text: {error.reason}") from None


def compose_documents(text: str) -> Iterator[Any]:
    """Yield the root node of each document in `text`, split as by `parse_yaml`. Marks are positions in `text`."""
    return iter(yaml.compose_all(normalize_separators(text.encode()), yaml.CSafeLoader))


class _ValueBuilder:
    def __init__(self, source: Source, pack_items: bool, progress: Progress | None) -> None:
        self.source, self.pack_items, self.progress = source, pack_items, progress
        self.stream = _Utf8LineReader(source.data)
        self.loader: Any = yaml.CBaseLoader(self.stream)
        self.next_event: Any = self.loader.get_event
        self.anchors: dict[str, tuple[Any, int, int]] = {}  # value, expanded bytes, height
        self.lines: dict[int, dict[str | int, int]] = {}
        self.expanded_bytes = self.alias_bytes = self.max_depth = self.reported_offset = 0
        self.max_expanded_bytes = MAX_OBJECT_BYTES
        self.in_flow_collection = False

    def build_documents(self) -> Iterator[YamlDocument]:
        while not isinstance(event := self.next_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                self.anchors, self.lines = {}, {}
                self.start_object()
                event = self.next_event()
                value = self.build_value(event, 0)
                if isinstance(value, str):  # usually the start of a syntax error, whose message names the cause
                    self.next_event()
                    self.loader.peek_event()
                if value is not None:
                    yield YamlDocument(value, event.start_mark.line + 1, self.lines)

    def start_object(self) -> None:
        self.max_expanded_bytes = self.expanded_bytes + MAX_OBJECT_BYTES
        if self.progress and (offset := self.stream.tell()) >= self.reported_offset + _PROGRESS_INTERVAL_BYTES:
            self.reported_offset = offset
            fraction = offset / len(self.source.data)
            self.progress(f"Reading {self.source.name}: {fraction:.0%} (`kubectl get -o json` is read far faster)")

    def build_value(self, event: Any, depth: int, *, is_list_items: bool = False) -> Any:
        event_type = type(event)
        if event_type is yaml.AliasEvent:
            return self.resolve_alias(event, depth)
        start_bytes, outer_max_depth = self.expanded_bytes, self.max_depth
        self.max_depth = depth
        self.expanded_bytes += _OVERHEAD_BYTES_PER_VALUE
        if event_type is yaml.ScalarEvent:
            self.expanded_bytes += len(event.value)
            value = self.build_scalar(event)
        elif depth >= MAX_NESTING:
            self.raise_error(event.start_mark, TOO_DEEP)
        else:
            parent_is_flow, self.in_flow_collection = self.in_flow_collection, event.flow_style
            value = (
                self.build_mapping(depth)
                if event_type is yaml.MappingStartEvent
                else self.build_sequence(depth, is_list_items)
            )
            self.in_flow_collection = parent_is_flow
        if self.expanded_bytes > self.max_expanded_bytes:
            limit = format_limit(MAX_OBJECT_BYTES)
            self.raise_error(event.start_mark, f"this object, with any aliases expanded, is past the limit of {limit}")
        if event.anchor:
            self.anchors[event.anchor] = value, self.expanded_bytes - start_bytes, self.max_depth - depth
        if outer_max_depth > self.max_depth:
            self.max_depth = outer_max_depth
        return value

    def build_scalar(self, event: Any) -> Any:
        if self.in_flow_collection and not event.style and "?" in event.value and not self.source.lenient:
            self.raise_error(event.start_mark, "kubectl does not accept an unquoted ? inside [] or {}: quote the value")
        if event.tag not in _TYPED_TAGS and (event.style or event.tag):
            return event.value
        try:
            return resolve_scalar(event.value)
        except ValueError as error:
            self.raise_error(event.start_mark, str(error))

    def resolve_alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self.anchors:
            self.raise_error(event.start_mark, "unknown anchor: define it earlier, or quote a value that starts with *")
        value, expanded_bytes, height = self.anchors[event.anchor]
        self.expanded_bytes += expanded_bytes
        self.alias_bytes += expanded_bytes
        self.max_depth = max(self.max_depth, depth + height)
        if self.alias_bytes > MAX_ALIAS_BYTES:
            self.raise_error(
                event.start_mark, f"aliases expand past the limit of {format_limit(MAX_ALIAS_BYTES)} for a file"
            )
        if depth + height > MAX_NESTING:
            self.raise_error(event.start_mark, TOO_DEEP)
        return value

    def build_mapping(self, depth: int) -> dict[str, Any]:
        result: dict[str, Any] = {}
        lines: dict[str | int, int] = {}
        duplicate_key_marks: dict[str, Any] = {}
        while type(event := self.next_event()) is not yaml.MappingEndEvent:
            key = self.build_value(event, depth + 1)
            value = self.build_value(self.next_event(), depth + 1, is_list_items=depth == 0 and key == "items")
            if key == "<<" and not getattr(event, "style", None):
                result |= self.merge_mappings(value, event)
                continue
            if type(key) is not str:
                if not isinstance(key, int | float):
                    self.raise_error(event.start_mark, "a key must be a scalar, not a mapping, a list or null")
                key = format_key(key)
            if depth == 0 and key in lines:
                duplicate_key_marks.setdefault(key, event.start_mark)
            result[key], lines[key] = value, event.start_mark.line + 1
        if "kind" in duplicate_key_marks and duplicate_key_marks.keys() & {"metadata", "items"}:
            cause = "a second object starts here and would overwrite the first: put a `---` line between them"
            self.raise_error(next(iter(duplicate_key_marks.values())), cause)
        if not self.pack_items or depth == 0:
            self.lines[id(result)] = lines
        return result

    def merge_mappings(self, value: Any, event: Any) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for mapping in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(mapping, dict):
                self.raise_error(event.start_mark, "<< takes a mapping or a list of mappings")
            result |= mapping
        return result

    def build_sequence(self, depth: int, is_list_items: bool) -> list[Any]:
        result: list[Any] = []
        lines: dict[str | int, int] = {}
        while type(event := self.next_event()) is not yaml.SequenceEndEvent:
            if is_list_items:
                self.start_object()
            lines[len(result)] = event.start_mark.line + 1
            item = self.build_value(event, depth + 1)
            result.append(msgspec.Raw(msgspec.json.encode(item)) if is_list_items and self.pack_items else item)
        if not self.pack_items or is_list_items:
            self.lines[id(result)] = lines
        return result

    def raise_error(self, mark: Any, cause: str) -> NoReturn:
        nearby_text = b"".join(islice(BytesIO(self.source.data), max(mark.line - 1, 0), mark.line + 1))
        hint = next((f"\n  {hint}" for pattern, hint in _HINTS.items() if pattern.encode() in nearby_text), "")
        raise InputError(f"{Origin(self.source.name, mark.line + 1)}: {cause}{hint}") from None


class _Utf8LineReader(BytesIO):
    """Reads whole lines and, like kubectl, replaces invalid UTF-8."""

    def read(self, size: int | None = -1) -> bytes:
        return (super().read(size) + self.readline()).decode(errors="replace").encode()
