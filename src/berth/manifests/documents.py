"""Splits inputs into objects, each as undecoded JSON with a function that locates its fields in the source."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from berth.api.errors import InputError
from berth.api.kinds import find_preferred_kind
from berth.api.limits import MAX_OBJECT_BYTES, MIB, OUT_OF_MEMORY, TOO_DEEP
from berth.api.meta.objects import FieldPath, Json
from berth.api.well_known import SNAPSHOT_NOTES_ANNOTATION, SNAPSHOT_VERSION_ANNOTATION
from berth.manifests.json_nesting import exceeds_nesting_limit
from berth.manifests.sources import Origin, Progress, Source, format_skipped_notes, open_sources
lazy from berth.manifests.yaml_parser import YamlDocument, parse_yaml
lazy from berth.manifests.yaml_streams import check_log_lines, check_separators

type Input = str | os.PathLike[str] | Mapping[str, Any]

SNAPSHOT_NOTES = (
    SNAPSHOT_NOTES_ANNOTATION  # on a snapshot's List: notes for its reader, such as the kinds that are missing
)
# A snapshot without SNAPSHOT_VERSION_ANNOTATION has this line in its notes, unless the server's version was 1.34.
_FORMAT_1_VERSION_NOTE = re.compile(r"the cluster runs Kubernetes (\S+); berth models 1\.34")
_LARGE_YAML_BYTES = 4 * MIB  # above this size, an error has the line of its object, not of its field


class Manifest(msgspec.Struct, frozen=True):
    document: Json  # as written, with its namespace filled in; not defaulted
    origin: Origin


class Batch(msgspec.Struct):
    """One document: a single object, or the items of a List."""

    items: list[Raw]
    locate: Callable[[int, FieldPath], Origin]  # from an item's index and a field's path; slow for a non-empty path
    api_version: str = ""  # of the items of a typed list
    kind: str = ""
    notes: tuple[str, ...] = ()
    server_version: str = ""  # recorded by `berth snapshot`


class _Envelope(msgspec.Struct, rename="camel"):
    api_version: Any = None
    kind: Any = None
    metadata: Raw = Raw()
    items: list[Raw] | dict[str, Raw] | str | float | bool | None = None

    @property
    def is_list(self) -> bool:
        if not isinstance(self.kind, str) or not self.kind.endswith("List"):
            return self.kind is None and isinstance(self.items, list) and bool(self.api_version)
        is_built_in = self.kind == "List" or find_preferred_kind(self.kind.removesuffix("List")) is not None
        return isinstance(self.items, list) or (is_built_in and self.items is None)

    @property
    def is_non_kubernetes(self) -> bool:
        """Whether this is not a Kubernetes object, valid or invalid: Chart.yaml, values.yaml, kustomization.yaml."""
        if self.is_list or (isinstance(self.kind, str) and self.api_version and find_preferred_kind(self.kind)):
            return False
        if str(self.api_version).startswith("kustomize.config.k8s.io/"):
            return True
        return not (self.metadata and (self.api_version or self.kind))

    def to_batch(self, locate: Callable[[int, FieldPath], Origin]) -> Batch:
        kind = str(self.kind or "").removesuffix("List")
        items = self.items if isinstance(self.items, list) else []
        return Batch(
            items, locate, str(self.api_version or "") if kind else "", kind, *self._read_snapshot_annotations()
        )

    def _read_snapshot_annotations(self) -> tuple[tuple[str, ...], str]:
        """Return the notes and the server version that `berth snapshot` recorded."""
        notes, server_version = [], ""
        match msgspec.json.decode(self.metadata or b"null"):
            case {"annotations": {**annotations}}:
                server_version = str(annotations.get(SNAPSHOT_VERSION_ANNOTATION, ""))
                for line in str(annotations.get(SNAPSHOT_NOTES, "")).splitlines():
                    if version_match := _FORMAT_1_VERSION_NOTE.fullmatch(line):
                        server_version = version_match[1]
                    else:
                        notes.append(f"when the snapshot was taken: {line}")
        return tuple(notes), server_version


type _ParsedDocuments = Iterable[tuple[_Envelope, Batch]]


def read_batches(
    inputs: Iterable[Input],
    max_bytes: int,
    notes: list[str] | None,
    progress: Progress | None,
    *,
    lenient: bool = False,
) -> Iterator[Batch]:
    """Yield each document of `inputs` in order. `max_bytes` limits one file; skipped files are added to `notes`."""
    skipped: list[str] = []
    for number, input_item in enumerate(inputs, 1):
        if isinstance(input_item, Mapping):
            yield _build_mapping_batch(input_item, f"<object {number}>")
            continue
        has_documents = False
        for source in open_sources(input_item, max_bytes, skipped):
            for batch in _read_source_batches(replace(source, lenient=lenient), skipped, progress):
                has_documents = True
                if notes is not None:
                    notes += batch.notes
                yield batch
        if not has_documents:
            raise InputError(
                f"{'<stdin>' if input_item == '-' else os.fspath(input_item)}: holds no Kubernetes objects"
            )
    if notes is not None:
        notes += format_skipped_notes(skipped)


def parse_nested_list(raw: Raw, origin: Origin) -> Batch | None:
    """Return the items of the List item `raw` if it is itself a List, else None."""
    if exceeds_nesting_limit(bytes(raw)):
        raise InputError(f"{origin}: {TOO_DEEP}")
    envelope = msgspec.json.decode(raw, type=_Envelope)
    return envelope.to_batch(lambda index, path: origin) if envelope.is_list else None


def parse_documents(source: Source) -> list[Any]:
    """Return the value of each non-empty YAML or JSON document in `source`."""
    return [msgspec.to_builtins(document.value) for document in parse_yaml(source)]


def _read_source_batches(source: Source, skipped: list[str], progress: Progress | None) -> Iterator[Batch]:
    try:
        parsed = _parse_source(source, progress)
        if source.from_directory:
            parsed = list(parsed)
            if all(envelope.is_non_kubernetes for envelope, _ in parsed):
                skipped.append(source.name)
                return
        for envelope, batch in parsed:
            if envelope.is_non_kubernetes:
                check_log_lines(source)
            yield batch
    except InputError:
        check_log_lines(source)
        raise
    except MemoryError:
        raise InputError(f"{source.name}: {OUT_OF_MEMORY}") from None


def _parse_source(source: Source, progress: Progress | None) -> _ParsedDocuments:
    if not re.match(rb'\s*\{\s*["}]', source.data):
        return _parse_yaml_source(source, progress)
    # Scanning a large dump would double its decoding time, so there only the items that are decoded whole are scanned.
    if len(source.data) <= MIB and exceeds_nesting_limit(source.data):
        raise InputError(f"{source.name}: {TOO_DEEP}")
    try:
        return list(_parse_json_source(source))
    except RecursionError:
        raise InputError(f"{source.name}: {TOO_DEEP}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        json_error = _build_json_error(source, str(error))
    if b"\n" + BOM_UTF8 in source.data:  # concatenated files, each with its own byte-order mark
        return _parse_source(replace(source, data=re.sub(b"\n(?:%b)+" % BOM_UTF8, b"\n", source.data)), progress)
    if len(source.data) > MAX_OBJECT_BYTES:
        raise json_error
    try:  # like kubectl, accept YAML that only starts as JSON does, such as JSON documents with `---` between them
        return list(_parse_yaml_source(source, progress))
    except InputError:
        raise json_error from None


def _build_json_error(source: Source, message: str) -> InputError:
    position = re.search(r" \(byte (\d+)\)", message)
    offset = int(position[1]) if position else -1  # no position means truncated input
    cause = message[: position.start() if position else None].removeprefix("JSON is malformed: ")
    origin = Origin(source.name, source.data.count(b"\n", 0, offset) + 1)
    return InputError(f"{origin}: not valid JSON: {cause}")


def _parse_json_source(source: Source) -> _ParsedDocuments:
    envelopes = msgspec.json.Decoder(_Envelope).decode_lines(source.data)
    only_lists = all(envelope.is_list for envelope in envelopes)
    raw_documents = [] if only_lists else msgspec.json.Decoder(Raw).decode_lines(source.data)
    all_items: list[Raw] = []
    get_start_lines = cache(partial(_find_start_lines, all_items, source.data))

    def locate(first_index: int, index: int, path: FieldPath) -> Origin:
        return Origin(
            source.name,
            get_start_lines()[first_index + index] + _find_line_offset(path, all_items[first_index + index]),
        )

    for document_index, envelope in enumerate(envelopes):
        locator = partial(locate, len(all_items))
        batch = envelope.to_batch(locator) if envelope.is_list else Batch([raw_documents[document_index]], locator)
        all_items += batch.items
        yield envelope, batch


def _find_start_lines(items: list[Raw], data: bytes) -> list[int]:
    lines, line, counted_offset, search_offset = [], 1, 0, 0
    for item in items:
        start = data.find(item, search_offset)
        line += data.count(b"\n", counted_offset, start)
        lines.append(line)
        counted_offset, search_offset = start, start + len(item)
    return lines


def _find_line_offset(path: FieldPath, raw: Raw) -> int:
    """Return the line offset of `path` in the JSON `raw`, using the YAML parser, which records lines."""
    if not path:
        return 0
    try:
        return next(parse_yaml(Source("", bytes(raw)))).find_line(path) - 1
    except InputError:  # such as an escaped surrogate pair, which only JSON allows
        return 0


def _parse_yaml_source(source: Source, progress: Progress | None) -> _ParsedDocuments:
    def locate(document: YamlDocument, in_list: bool, index: int, path: FieldPath) -> Origin:
        return Origin(source.name, document.find_line(("items", index, *path) if in_list else path))

    check_separators(source)
    is_large = len(source.data) > _LARGE_YAML_BYTES
    for document in parse_yaml(source, pack_items=is_large, progress=progress):
        envelope = _build_envelope(document.value)
        locator = partial(locate, document, envelope.is_list)
        yield (
            envelope,
            envelope.to_batch(locator) if envelope.is_list else Batch([_encode_raw(document.value)], locator),
        )
        if is_large and not envelope.is_list:
            document.value = None  # a dump of separate documents is held as JSON alone


def _build_mapping_batch(document: Mapping[str, Any], name: str) -> Batch:
    try:
        if exceeds_nesting_limit(msgspec.json.encode(dict(document))):
            raise InputError(f"{name}: {TOO_DEEP}")
        envelope = _build_envelope(document)
        if envelope.is_list:
            return envelope.to_batch(lambda index, path: Origin(f"{name}.items[{index}]"))
        return Batch([_encode_raw(dict(document))], lambda index, path: Origin(name))
    except RecursionError:
        raise InputError(f"{name}: {TOO_DEEP}") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: cannot be written as JSON: {error}") from None


def _build_envelope(value: Any) -> _Envelope:
    if not isinstance(value, Mapping):
        return _Envelope()
    items = value.get("items")
    return _Envelope(
        value.get("apiVersion"),
        value.get("kind"),
        _encode_raw(value["metadata"] if isinstance(items, list) else {}) if "metadata" in value else Raw(),
        [_encode_raw(item) for item in items] if isinstance(items, list) else items and str(items),
    )


def _encode_raw(value: Any) -> Raw:
    return value if isinstance(value, Raw) else Raw(msgspec.json.encode(value))
