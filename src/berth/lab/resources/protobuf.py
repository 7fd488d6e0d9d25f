"""Decoding of protobuf request bodies to JSON documents. `kubectl create` and client-go send them, with no fallback.

`scripts/generate_protobuf.py` writes the descriptors. `google.protobuf.json_format` does not apply, because Kubernetes'
JSON has inlined messages, int64 as numbers, and custom encodings.
"""

import base64
import functools
import gzip
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
lazy from google.protobuf.descriptor_pool import DescriptorPool
lazy from google.protobuf.message import DecodeError, Message
lazy from google.protobuf.message_factory import GetMessageClass
lazy from google.protobuf.unknown_fields import UnknownFieldSet

from berth.api.meta.objects import Json

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
DESCRIPTORS_PATH = Path(__file__).with_name("protobuf_descriptors.pb.gz")
MAGIC = b"k8s\0"
INLINE_FIELD_PREFIX = "_inline"  # names a message field whose members JSON puts in the parent object


class ProtobufError(ValueError):
    """The body is not a valid Kubernetes protobuf object."""


def decode_object(body: bytes) -> Json:
    """Return the JSON document of the object in `body`, which is `MAGIC` and a `runtime.Unknown` envelope."""
    if not body.startswith(MAGIC):
        raise ProtobufError("provided data does not appear to be a protobuf message")
    try:
        envelope = _get_message_class("Unknown").FromString(body.removeprefix(MAGIC))
        api_version, kind = envelope.typeMeta.apiVersion, envelope.typeMeta.kind
        try:
            # DeleteOptions is registered in every API group.
            message_class = _get_message_class(get_message_name("v1" if kind == "DeleteOptions" else api_version, kind))
        except KeyError:
            raise ProtobufError(f'no kind "{kind}" is registered for version "{api_version}"') from None
        return {"apiVersion": api_version, "kind": kind, **_convert_message(message_class.FromString(envelope.raw))}
    except (DecodeError, UnicodeDecodeError, OverflowError, msgspec.DecodeError, RecursionError) as error:
        raise ProtobufError(f"proto: {error}") from None


def get_message_name(api_version: str, kind: str) -> str:
    """Return the name of the top-level message for `kind` in the descriptors."""
    return re.sub(r"[^A-Za-z0-9]", "_", f"Kind/{api_version}/{kind}")


@functools.cache
def _load_descriptors() -> DescriptorPool:
    pool = DescriptorPool()
    pool.AddSerializedFile(gzip.decompress(DESCRIPTORS_PATH.read_bytes()))
    return pool


def _get_message_class(name: str) -> Any:
    return GetMessageClass(_load_descriptors().FindMessageTypeByName(name))


def _convert_message(message: Any) -> Any:
    descriptor = message.DESCRIPTOR
    unknown_fields: Any = UnknownFieldSet(message)  # includes known fields that have a wrong wire type
    for unknown_field in unknown_fields:
        if field := descriptor.fields_by_number.get(unknown_field.field_number):
            raise ProtobufError(f"proto: wrong wireType = {unknown_field.wire_type} for field {field.json_name}")
    if convert := CUSTOM_CONVERTERS.get(descriptor.name):
        return convert(message)
    document: Json = {}
    for field, value in message.ListFields():
        if field.name.startswith(INLINE_FIELD_PREFIX):
            document |= _convert_message(value)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            document[field.json_name] = {key: _convert_value(value[key]) for key in sorted(value)}
        elif field.is_repeated:
            document[field.json_name] = [_convert_value(item) for item in value]
        elif (converted_value := _convert_value(value)) is not None:
            document[field.json_name] = converted_value
    return document


def _convert_value(value: Any) -> Any:
    if isinstance(value, Message):
        return _convert_message(value)
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def _format_time(time: Any, timespec: str) -> str | None:
    if not time.ListFields():
        return None
    elapsed_time = timedelta(seconds=time.seconds, microseconds=time.nanos // 1000)
    return (datetime.fromtimestamp(0, UTC) + elapsed_time).isoformat(timespec=timespec).replace("+00:00", "Z")


def _decode_embedded_json(message: Any) -> Any:
    return msgspec.json.decode(message.raw) if message.raw else None


def _convert_schema_union(message: Any) -> Any:
    """Return the member of a CRD schema union that is set: `schema`, or else the boolean or list `alternative`."""
    if message.HasField("schema"):
        return _convert_message(message.schema)
    alternative = message.alternative
    return alternative if isinstance(alternative, bool) else [_convert_value(item) for item in alternative]


# By message name: the types whose JSON form is not an object of their fields.
CUSTOM_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "Quantity": lambda quantity: quantity.text if quantity.HasField("text") else "0",
    "IntOrString": lambda union: union.strVal if union.type else union.intVal,
    "Time": functools.partial(_format_time, timespec="seconds"),
    "MicroTime": functools.partial(_format_time, timespec="microseconds"),
    "StringList": lambda strings: list(strings.items),
    **dict.fromkeys(("FieldsV1", "RawExtension", "JSON"), _decode_embedded_json),
    **dict.fromkeys(
        ("JSONSchemaPropsOrBool", "JSONSchemaPropsOrArray", "JSONSchemaPropsOrStringArray"), _convert_schema_union
    ),
}
