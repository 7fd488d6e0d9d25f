"""The base classes and metadata of typed objects.

A typed object has the fields that berth reads, plus the full document that it was decoded from (`source`). Treat stored
objects as immutable: copy them with `msgspec.structs.replace`. `codec.to_document` applies such changes to the source.
"""

from itertools import repeat
from typing import Any, ClassVar

from msgspec import Raw, Struct, field

Json = dict[str, Any]
Labels = dict[str, str]
type FieldPath = tuple[str | int, ...]

INTERNAL_FIELD_PREFIX = "berth:"  # of fields that are never part of a document
EMPTY_JSON = Raw(b"{}")


def make_serialized_default[T](default: T) -> T:
    """Return a field default that is serialized despite `omit_defaults`."""
    return field(default_factory=repeat(default).__next__)


class ApiStruct(Struct, rename="camel", omit_defaults=True, gc=False):
    """A nested structure of an API object."""


class FrozenApiStruct(Struct, rename="camel", omit_defaults=True, gc=False, frozen=True):
    """A hashable nested structure of an API object."""


class OwnerReference(FrozenApiStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class Condition(FrozenApiStruct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None
    last_update_time: str | None = None
    last_heartbeat_time: str | None = None


def find_condition(conditions: tuple[Condition, ...], condition_type: str) -> Condition | None:
    for candidate in conditions:
        if candidate.type == condition_type:
            return candidate
    return None


def with_condition(conditions: tuple[Condition, ...], new: Condition) -> tuple[Condition, ...]:
    if find_condition(conditions, new.type) is None:
        return (*conditions, new)
    return tuple(new if old.type == new.type else old for old in conditions)


class ObjectMeta(ApiStruct):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: Labels = {}
    annotations: Labels = {}
    owner_references: tuple[OwnerReference, ...] = ()
    generate_name: str = ""
    generation: int = 0
    resource_version: str = ""  # as decoded; the store's revision is `Object.version`
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    finalizers: tuple[str, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(ApiStruct, tag_field="kind", kw_only=True):
    group_version: ClassVar[str] = "v1"
    namespaced: ClassVar[bool] = True
    kind: ClassVar[str]  # the name of the class, and of its table in the store

    metadata: ObjectMeta = field(default_factory=ObjectMeta)
    api_version: str = ""
    source: Raw = field(default=EMPTY_JSON, name=f"{INTERNAL_FIELD_PREFIX}source")
    version: int = field(default=0, name=f"{INTERNAL_FIELD_PREFIX}version")  # the store's revision at the last write
    key: str = field(default="", name=f"{INTERNAL_FIELD_PREFIX}key")  # "namespace/name" or "name"; see `make_key`

    def __init_subclass__(cls) -> None:
        cls.kind = cls.__name__

    @property
    def table(self) -> str:
        return self.kind


class Unstructured(Object):
    """An object of a kind that berth stores but has no typed class for."""

    document_kind: str = field(default="", name=f"{INTERNAL_FIELD_PREFIX}kind")

    @property
    def table(self) -> str:
        return get_unstructured_table(self.api_version, self.document_kind)


class Namespace(Object):
    namespaced = False

    status: Json = {}


def get_unstructured_table(api_version: str, kind: str) -> str:
    """Return the store table for `kind`. It includes the group: custom resources reuse kinds such as Node."""
    return f"{kind}.{api_version.rpartition('/')[0]}"


def make_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name
