"""Write the protobuf descriptors with which the lab decodes request bodies: python -m scripts.generate_protobuf

They are derived from the Go type information in the kube-apiserver in K8S_BIN (Linux, 64-bit). It must be the latest
release, whose messages also decode those of the older ones.
Upstream's descriptors lack the JSON names and do not distinguish pointers from values. Go encodes an unset value as
zero, so here only pointers and required fields have explicit presence.
"""

import gzip
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from google.protobuf import descriptor_pb2

from berth.api.kinds import KINDS
from berth.lab.resources.protobuf import CUSTOM_CONVERTERS, DESCRIPTORS_PATH, INLINE_FIELD_PREFIX, get_message_name
from reference.control_plane import ensure_binaries

BOOL, UINT8, MAP, POINTER, SLICE, STRING, STRUCT = 1, 8, 21, 22, 23, 24, 25
SCALAR_TYPES = {BOOL: "bool", 2: "int64", 5: "int64", 6: "int64", 14: "double", STRING: "string"}  # by Go kind
SCALAR_NAMES = {*SCALAR_TYPES.values(), "bytes"}
SCHEMA_MESSAGE = "apiextensions_v1_JSONSchemaProps"
# The envelope and the types with custom marshalling, as (number, name, type) fields. `[]` marks a repeated field.
FIXED_MESSAGES = {
    "Unknown": [(1, "typeMeta", "TypeMeta"), (2, "raw", "bytes")],
    "TypeMeta": [(1, "apiVersion", "string"), (2, "kind", "string")],
    "Quantity": [(1, "text", "string")],
    "IntOrString": [(1, "type", "int64"), (2, "intVal", "int64"), (3, "strVal", "string")],
    **{name: [(1, "seconds", "int64"), (2, "nanos", "int64")] for name in ("Time", "MicroTime")},
    "StringList": [(1, "items", "[]string")],
    **{name: [(1, "raw", "bytes")] for name in ("FieldsV1", "RawExtension", "JSON")},
    "JSONSchemaPropsOrBool": [(1, "alternative", "bool"), (2, "schema", SCHEMA_MESSAGE)],
    "JSONSchemaPropsOrArray": [(1, "schema", SCHEMA_MESSAGE), (2, "alternative", f"[]{SCHEMA_MESSAGE}")],
    "JSONSchemaPropsOrStringArray": [(1, "schema", SCHEMA_MESSAGE), (2, "alternative", "[]string")],
}
EXTRA_BODY_KINDS = [
    "v1/Binding",
    "v1/DeleteOptions",
    "policy/v1/Eviction",
    "autoscaling/v1/Scale",
    "authorization.k8s.io/v1/SelfSubjectAccessReview",
    "authorization.k8s.io/v1/SelfSubjectRulesReview",
    "authentication.k8s.io/v1/SelfSubjectReview",
]


class GoTypes:
    """The runtime type descriptors of a Go binary, by address."""

    def __init__(self, path: Path) -> None:
        self.file = bytearray(path.read_bytes())
        start, count, name_table_index = struct.unpack_from("<Q12xHH", self.file, 40)
        headers = [struct.unpack_from("<I12xQQQ", self.file, start + 64 * index) for index in range(count)]
        name_table_offset = headers[name_table_index][2]
        self.sections = {
            bytes(self.file[name_table_offset + header[0] : self.file.index(0, name_table_offset + header[0])]): header[
                1:
            ]
            for header in headers
        }
        is_position_independent = b".rela" in self.sections
        self.base, offset, size = self.sections[b".data.rel.ro" if is_position_independent else b".rodata"]
        self.data = self.file[offset : offset + size]
        _, offset, size = self.sections.get(b".rela", (0, 0, 0))
        for address, _, value in struct.iter_unpack("<QQq", self.file[offset : offset + size]):
            if self.base <= address < self.base + len(self.data):
                struct.pack_into("<q", self.data, address - self.base, value)

    def read_integer(self, address: int, layout: str = "<Q") -> int:
        return struct.unpack_from(layout, self.data, address - self.base)[0]

    def get_kind(self, address: int) -> int:
        return self.read_integer(address + 23, "B") & 31

    def read_name_and_tag(self, address: int) -> tuple[str, str]:
        """Return the length-prefixed name at `address` and the struct tag that follows it, if any."""
        strings, offset = [], address - self.base + 1
        for _ in range(2 if self.data[offset - 1] & 2 else 1):
            length, offset = self.data[offset], offset + 1
            if length > 127:
                length, offset = length - 128 + (self.data[offset] << 7), offset + 1
            strings.append(self.data[offset : offset + length].decode())
            offset += length
        return strings[0], "".join(strings[1:])

    def get_name(self, address: int) -> str:
        """Return the qualified name of the type at `address`, such as `k8s.io/api/core/v1.Pod`."""
        package, short_name = (
            self.read_name_and_tag(self.base + self.read_integer(address + offset, "<i"))[0] for offset in (80, 40)
        )
        return f"{package}.{short_name.rpartition('.')[2]}"

    def iter_fields(self, address: int) -> Iterator[tuple[str, int]]:
        """Yield the struct tag and the type address of each field of the struct at `address`."""
        for index in range(self.read_integer(address + 64)):
            field = self.read_integer(address + 56) + 24 * index
            yield self.read_name_and_tag(self.read_integer(field))[1], self.read_integer(field + 8)

    def find_structs(self) -> dict[str, int]:
        """Return the address of each named struct, which is recognized by a field array directly after it."""
        words = np.frombuffer(self.data, "<u8", len(self.data) // 8)
        starts = np.flatnonzero(words[7:] == self.base + 8 * np.arange(len(words) - 7, dtype="u8") + 96)
        addresses = (self.base + 8 * start for start in starts.tolist())
        return {self.get_name(address): address for address in addresses if self.get_kind(address) == STRUCT}


def add_field(
    message: descriptor_pb2.DescriptorProto, number: int, json_name: str, type_name: str
) -> descriptor_pb2.FieldDescriptorProto:
    """Add a field to `message` and return it. An empty `json_name` means that JSON inlines the field's members."""
    name = re.sub(r"\W", "_", json_name) or f"{INLINE_FIELD_PREFIX}{number}"
    field = message.field.add(name=name, json_name=json_name or name, number=number)
    field.label = field.LABEL_REPEATED if type_name.startswith("[]") else field.LABEL_OPTIONAL
    type_name = type_name.removeprefix("[]")
    if type_name in SCALAR_NAMES:
        field.type = field.Type.Value(f"TYPE_{type_name.upper()}")
    else:
        field.type, field.type_name = field.TYPE_MESSAGE, f".{type_name}"
    return field


class DescriptorBuilder:
    """Collects the messages for Go structs in one file descriptor."""

    def __init__(self, go_types: GoTypes, root_names: dict[int, str]) -> None:
        """`root_names` has the message name of each request body's struct, by address."""
        self.go_types, self.root_names = go_types, root_names
        self.added_names: set[str] = set()
        self.file = descriptor_pb2.FileDescriptorProto(
            name="kubernetes.proto", syntax="editions", edition=descriptor_pb2.EDITION_2023
        )
        for name, fields in FIXED_MESSAGES.items():
            message = self.file.message_type.add(name=name)
            for field in fields:
                add_field(message, *field)

    def add_message(self, address: int) -> str:
        """Add the struct at `address` and the structs that it refers to, and return its message name."""
        go_name = self.go_types.get_name(address)
        short_name = go_name.rpartition(".")[2]
        if short_name in CUSTOM_CONVERTERS and not go_name.startswith("k8s.io/api/"):
            return short_name
        name = self.root_names.get(address) or re.sub(r"\W", "_", "/".join(go_name.split("/")[-2:]))
        if name not in self.added_names:
            self.added_names.add(name)
            message = self.file.message_type.add(name=name)
            for tag, field_address in self.go_types.iter_fields(address):
                if match := re.search(r'protobuf:"\w+,(\d+)', tag):
                    json_name, *options = re.search(r'json:"([^"]*)"', tag)[1].split(",")
                    type_name = self._get_type_name(field_address, message)
                    field = add_field(message, int(match[1]), json_name, type_name)
                    is_pointer = self.go_types.get_kind(field_address) == POINTER
                    if type_name in SCALAR_NAMES and "omitempty" in options and not is_pointer:
                        field.options.features.field_presence = descriptor_pb2.FeatureSet.IMPLICIT
        return name

    def _get_type_name(self, address: int, parent: descriptor_pb2.DescriptorProto) -> str:
        """Return the protobuf type for the Go type at `address`. A map adds its entry message to `parent`."""
        kind, read_integer = self.go_types.get_kind(address), self.go_types.read_integer
        if kind == POINTER:
            return self._get_type_name(read_integer(address + 48), parent)
        if kind == MAP:
            value_type = self._get_type_name(read_integer(address + 56), parent)
            entry = parent.nested_type.add(name=f"Entry{len(parent.nested_type)}", options={"map_entry": True})
            add_field(entry, 1, "key", "string")
            add_field(entry, 2, "value", "StringList" if value_type.startswith("[]") else value_type)
            return f"[]{parent.name}.{entry.name}"
        if kind == SLICE:
            element = read_integer(address + 48)
            return "bytes" if self.go_types.get_kind(element) == UINT8 else f"[]{self._get_type_name(element, parent)}"
        return self.add_message(address) if kind == STRUCT else SCALAR_TYPES[kind]


def main() -> None:
    go_types = GoTypes(ensure_binaries() / "kube-apiserver")
    structs, root_names = go_types.find_structs(), {}
    for body_kind in dict.fromkeys((*(f"{kind.api_version}/{kind.kind}" for kind in KINDS), *EXTRA_BODY_KINDS)):
        *group, version, kind = body_kind.split("/")
        package = "meta" if kind == "DeleteOptions" else group[0].split(".")[0] if group else "core"
        (name,) = (name for name in structs if re.fullmatch(rf"k8s.io/(api|.*/apis)/{package}/{version}\.{kind}", name))
        root_names[structs[name]] = get_message_name("/".join((*group, version)), kind)
    builder = DescriptorBuilder(go_types, root_names)
    for address in root_names:
        builder.add_message(address)
    DESCRIPTORS_PATH.write_bytes(gzip.compress(builder.file.SerializeToString(deterministic=True), mtime=0))
    print(f"{DESCRIPTORS_PATH}: {len(root_names)} kinds, {len(builder.file.message_type)} messages")


if __name__ == "__main__":
    main()
