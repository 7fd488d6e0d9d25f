"""Each release's schema of every built-in kind, loaded lazily: field types, merge keys and OpenAPI documents."""

from functools import cache
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from berth.api.kinds import list_served_kinds
from berth.api.package_data import read_package_data
from berth.api.releases import LATEST_RELEASE, RELEASES, KubernetesRelease

type SchemaType = Literal[
    "object", "map", "list", "any",
    "string", "bytes", "time", "quantity", "int-or-string", "boolean", "int32", "int64", "number",
]  # fmt: skip


class Schema(msgspec.Struct, frozen=True):
    """The type of one value. An `object` has named fields; a `map` and a `list` have `items`."""

    type: SchemaType
    name: str = ""  # of an object: `io.k8s.api.core.v1.PodSpec`
    items: Schema | None = None
    default: Any = None  # set where the server serializes the field even if the client omitted it
    enum: tuple[str, ...] = ()
    merge_key: str = ""  # strategic merge patch
    patch_strategy: str = ""  # "", "merge", "replace", "retainKeys" or "merge,retainKeys"
    list_type: str = ""  # server-side apply: "atomic", "set" or "map"
    list_keys: tuple[str, ...] = ()
    map_type: str = ""
    version: str = LATEST_RELEASE.version  # the release that defines `fields`

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def fields(self) -> dict[str, Schema]:
        return _load_definition(self.name, self.version).fields if self.name else {}

    @property
    def required(self) -> tuple[str, ...]:
        return _load_definition(self.name, self.version).required if self.name else ()

    def get_child(self, key: str) -> Schema | None:
        """Return the schema of the object field or map value `key`."""
        return self.items if self.type == "map" else self.fields.get(key)


class _Definition(msgspec.Struct, frozen=True):
    fields: dict[str, Schema]
    required: tuple[str, ...]


class _SchemaIndex(msgspec.Struct, frozen=True):
    roots: dict[str, str]
    types: dict[str, dict[str, msgspec.Raw]]  # by name, then by each release that adds or changes the type


def find_schema(api_version: str, kind: str, release: KubernetesRelease = LATEST_RELEASE) -> Schema | None:
    """Return the schema of a built-in `kind`, including Scale, Eviction and Binding; None for any other.

    The default `release` suits documents of any release: it lacks only older fields that were never enabled by default.
    """
    name = _load_schema_index().roots.get(f"{api_version}/{kind}")
    return Schema("object", name, version=release.version) if name and _find_definition(name, release.version) else None


def read_openapi_document(api_version: str, release: KubernetesRelease) -> bytes | None:
    """Return the API server's OpenAPI v3 document for `api_version`, or None if it is not built into `release`."""
    if all(kind.api_version != api_version for kind in list_served_kinds(release)):
        return None
    documents = read_package_data("openapi", f"{api_version.replace('/', '_')}.json.xz")
    return bytes(msgspec.json.decode(documents, type=dict[str, msgspec.Raw])[release.version])


@cache
def _load_schema_index() -> _SchemaIndex:
    return msgspec.json.decode(read_package_data("schemas.json.gz"), type=_SchemaIndex)


@cache
def _find_definition(name: str, version: str) -> msgspec.Raw | None:
    definitions, versions = _load_schema_index().types[name], list(RELEASES)
    return next(filter(None, map(definitions.get, versions[versions.index(version) :: -1])), None)


@cache
def _load_definition(name: str, version: str) -> _Definition:
    definition = msgspec.json.decode(_find_definition(name, version) or b"", type=_Definition)
    fields = {field: _with_version(schema, version) for field, schema in definition.fields.items()}
    return _Definition(fields, definition.required)


def _with_version(schema: Schema, version: str) -> Schema:
    return replace(schema, version=version, items=schema.items and _with_version(schema.items, version))
