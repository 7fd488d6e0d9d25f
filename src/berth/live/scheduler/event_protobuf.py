"""Encode an events.k8s.io/v1 Event as protobuf, as kube-scheduler does: it costs the API server less CPU than JSON."""

from typing import Any, NamedTuple

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message_factory import GetMessages

from berth.api.types.pods import Pod

PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
_MAX_NOTE_BYTES, _MAX_NAME_LENGTH, _MAX_INSTANCE_LENGTH = 1024, 253, 128
_NAME_SUFFIX_LENGTH = 17  # a dot and 16 hexadecimal digits

# The number and type of each field that berth sets. An embedded message is encoded like the bytes of Unknown.raw.
_SCHEMA = {
    "Unknown": {"typeMeta": (1, "TypeMeta"), "raw": (2, "Event")},
    "TypeMeta": {"apiVersion": (1, "string"), "kind": (2, "string")},
    "ObjectMeta": {"name": (1, "string")},
    "MicroTime": {"seconds": (1, "int64"), "nanos": (2, "int32")},
    "ObjectReference": {
        "kind": (1, "string"),
        "namespace": (2, "string"),
        "name": (3, "string"),
        "uid": (4, "string"),
        "apiVersion": (5, "string"),
    },
    "Event": {
        "metadata": (1, "ObjectMeta"),
        "eventTime": (2, "MicroTime"),
        "reportingController": (4, "string"),
        "reportingInstance": (5, "string"),
        "action": (6, "string"),
        "reason": (7, "string"),
        "regarding": (8, "ObjectReference"),
        "related": (9, "ObjectReference"),
        "note": (10, "string"),
        "type": (11, "string"),
    },
}


def _build_envelope_class() -> Any:
    file = FileDescriptorProto(name="event.proto")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for field_name, (number, type_name) in fields.items():
            field = message.field.add(name=field_name, number=number)
            if type_name in _SCHEMA:
                field.type_name = type_name
            else:
                field.type = FieldDescriptorProto.Type.Value(f"TYPE_{type_name.upper()}")
    return GetMessages([file])["Unknown"]


_Envelope = _build_envelope_class()


class EventTemplate(NamedTuple):
    """The fields that all Events with one reason share."""

    controller: str
    instance: str
    type: str
    reason: str
    action: str


def encode_event(template: EventTemplate, time_ns: int, pod: Pod, note: str, related: Pod | None) -> bytes:
    """Return an Event regarding `pod`. `time_ns` is part of its name, which makes a repeated POST idempotent."""
    name_prefix = pod.metadata.name[: _MAX_NAME_LENGTH - _NAME_SUFFIX_LENGTH].rstrip(".-")
    if len(encoded_note := note.encode()) > _MAX_NOTE_BYTES:
        note = encoded_note[: _MAX_NOTE_BYTES - 4].decode(errors="ignore") + " ..."
    event = {
        "metadata": {"name": f"{name_prefix}.{time_ns:x}"},
        "eventTime": {"seconds": time_ns // 10**9, "nanos": time_ns % 10**9},
        "reportingController": template.controller,
        "reportingInstance": template.instance[:_MAX_INSTANCE_LENGTH],
        "action": template.action,
        "reason": template.reason,
        "regarding": _build_reference(pod),
        "related": related and _build_reference(related),
        "note": note,
        "type": template.type,
    }
    body: bytes = _Envelope(typeMeta={"apiVersion": "events.k8s.io/v1", "kind": "Event"}, raw=event).SerializeToString()
    return _MAGIC + body


def _build_reference(pod: Pod) -> dict[str, str]:
    meta = pod.metadata
    return {"apiVersion": "v1", "kind": "Pod", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
