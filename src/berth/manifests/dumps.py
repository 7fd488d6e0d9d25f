"""Decodes cluster dumps (`-c`) leniently and quickly."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NoReturn

import msgspec

from berth.api.codec import decode_object, deduplicate_pod_specs, get_pod_template
from berth.api.errors import InputError
from berth.api.kinds import find_preferred_kind, is_custom_api_version
from berth.api.limits import MAX_NODES, MAX_REPLICAS, OUT_OF_MEMORY, TOO_MANY_NODES, TOO_MANY_REPLICAS
from berth.api.meta.objects import Object, Unstructured
from berth.api.meta.quantities import parse_resource_list
from berth.api.registry import SCALABLE_TYPES, TYPES_BY_KIND, WORKLOAD_TYPES
from berth.api.types.nodes import Node
from berth.api.types.pod_resources import compute_effective_limits, compute_effective_requests
from berth.api.types.pods import Pod, PodSpec
from berth.api.types.workloads import (
    CronJob,
    Job,
)
from berth.manifests.documents import Batch, parse_nested_list
lazy from berth.api.schema import find_schema
lazy from berth.api.suggestions import find_closest_match
lazy from berth.api.validation.schema import check_structure
lazy from berth.manifests.validation import decode_document, format_field_error

# A longer List is assumed to be generated, and is not checked for typos.
_MAX_HANDWRITTEN_ITEMS = 200


def decode_dumps(batches: Iterator[Batch], default_namespace: str) -> list[Object]:
    decoder = _DumpDecoder(default_namespace)
    with suppress(MemoryError):  # leaving the block frees the decoded objects, so the message can be allocated
        return deduplicate_pod_specs(chain.from_iterable(map(decoder.decode_batch, batches)))
    raise InputError(f"{decoder.batch.locate(0, ()).file}: {OUT_OF_MEMORY}" if decoder.batch else OUT_OF_MEMORY)


class _DumpDecoder:
    def __init__(self, default_namespace: str) -> None:
        self.default_namespace = default_namespace
        self.node_count = self.replica_count = 0
        self.batch: Batch | None = None

    def decode_batch(self, batch: Batch) -> Iterator[Object]:
        self.batch = batch
        api_version, kind, is_handwritten = batch.api_version, batch.kind, len(batch.items) <= _MAX_HANDWRITTEN_ITEMS
        for index, raw in enumerate(batch.items):
            try:
                obj = decode_object(raw, api_version, kind, self.default_namespace)
            except (InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
                _raise_decode_error(batch, index, str(error))
            if is_handwritten and isinstance(obj, Unstructured):
                _check_kind_typo(batch, index, obj)
            elif is_handwritten and not obj.metadata.uid:
                _check_lazy_fields(batch, index, obj)
            if not obj.metadata.name:
                yield from self.decode_batch(_require_nested_list(batch, index, obj))
                continue
            if is_handwritten or type(obj) is Node:
                _check_resource_quantities(batch, index, obj)
            if type(obj) is not Pod:
                self.check_limits(batch, index, obj)
            yield obj

    def check_limits(self, batch: Batch, index: int, obj: Object) -> None:
        if isinstance(obj, Node):
            self.node_count += 1
        elif isinstance(obj, Job):
            self.replica_count += _count_parallel_pods(obj)
        elif isinstance(obj, CronJob):
            with suppress(InputError, msgspec.DecodeError):  # the CronJob controller reports an invalid template
                self.replica_count += _count_parallel_pods(msgspec.json.decode(obj.spec.job_template, type=Job))
        elif isinstance(obj, SCALABLE_TYPES) and (obj.spec.replicas > MAX_REPLICAS or obj.metadata.controller is None):
            self.replica_count += max(obj.spec.replicas, 0)  # an owned ReplicaSet is counted with its Deployment
        if self.node_count > MAX_NODES:
            raise InputError(f"{batch.locate(index, ())}: {TOO_MANY_NODES}")
        if self.replica_count > MAX_REPLICAS:
            origin = batch.locate(index, ("spec", "replicas"))
            raise InputError(f"{origin}: {obj.kind} {obj.metadata.name!r}: {TOO_MANY_REPLICAS}")


def _count_parallel_pods(job: Job) -> int:
    return min(job.spec.parallelism or 1, job.spec.completions or MAX_REPLICAS + 1)


def _require_nested_list(batch: Batch, index: int, obj: Object) -> Batch:
    """Return the items of the unnamed `obj`. Raises InputError unless it is a List."""
    origin = batch.locate(index, ())
    if nested_batch := parse_nested_list(batch.items[index], origin):
        return nested_batch
    kind = obj.document_kind if isinstance(obj, Unstructured) else obj.kind
    hint = "\n  this is a kubeconfig: to read its cluster, set KUBECONFIG and use --live" if kind == "Config" else ""
    if find_closest_match(kind, ["List"]):
        hint = '\n  did you mean "List"?'
    raise InputError(f"{origin}: {kind!r}: metadata.name: Required value{hint}")


def _check_kind_typo(batch: Batch, index: int, obj: Unstructured) -> None:
    """Raise InputError if a typo in `kind` or `apiVersion` would cause `obj` to be ignored."""
    kind = obj.document_kind
    if obj.metadata.uid or not obj.metadata.name or is_custom_api_version(obj.api_version):
        return
    intended_kind = kind if find_preferred_kind(kind) else find_closest_match(kind, TYPES_BY_KIND)
    if intended_kind in TYPES_BY_KIND:
        raise InputError(
            f"{batch.locate(index, ('kind',))}: no matches for kind {kind!r} in version {obj.api_version!r}\n"
            f"  did you mean {intended_kind} in {TYPES_BY_KIND[intended_kind].group_version}?"
        )


def _check_lazy_fields(batch: Batch, index: int, obj: Object) -> None:
    """Validate the templates, quantities and timestamps of `obj`, whose origin is unknown when they are first used."""
    if isinstance(obj, WORKLOAD_TYPES):
        try:
            get_pod_template(obj)
        except InputError as error:
            _raise_decode_error(batch, index, str(error))
    if message := _find_decoding_error(batch, index, "FieldValueInvalid"):
        raise InputError(message)


def _check_resource_quantities(batch: Batch, index: int, obj: Object) -> None:
    """Report an invalid or negative quantity with its file and line, which are unknown on first use."""
    try:
        if isinstance(obj, Node):
            parse_resource_list(obj.status.capacity)
            parse_resource_list(obj.allocatable)
        elif spec := _get_pod_spec(obj):
            compute_effective_requests(spec)
            compute_effective_limits(spec)
    except InputError as error:
        _raise_decode_error(batch, index, f"{obj.kind} {obj.metadata.name!r}: {error}")


def _get_pod_spec(obj: Object) -> PodSpec | None:
    if isinstance(obj, WORKLOAD_TYPES):
        return get_pod_template(obj).spec
    return obj.spec if isinstance(obj, Pod) else None


def _raise_decode_error(batch: Batch, index: int, cause: str) -> NoReturn:
    text = bytes(batch.items[index])
    if not text.startswith(b"{") or not (batch.kind or b'"kind"' in text):
        cause = "expected an object with apiVersion, kind and metadata"
    elif message := _find_decoding_error(batch, index, "FieldValueTypeInvalid"):
        raise InputError(message)
    raise InputError(f"{batch.locate(index, ())}: {cause}")


def _find_decoding_error(batch: Batch, index: int, reason: str) -> str:
    """Return the formatted first schema error with `reason` in item `index` of `batch`, or "" if there is none."""
    raw_document = decode_document(batch.items[index], lambda: batch.locate(index, ()))
    document = {"apiVersion": batch.api_version, "kind": batch.kind} | raw_document
    schema = find_schema(document["apiVersion"], document["kind"])
    for error in check_structure(document, schema) if schema else ():
        if error.stage == "decoding" and error.reason == reason:
            return format_field_error(batch.locate(index, error.path), document, error)
    return ""
