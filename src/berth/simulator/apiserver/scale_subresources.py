"""Whether the kind of a pod's owner has a scale subresource, and the replica count that it reports."""

from functools import lru_cache
from typing import Any

import msgspec

from berth.api.meta.objects import OwnerReference, get_unstructured_table, make_key
from berth.simulator.store import Store
lazy from berth.api.kinds import find_preferred_kind, is_custom_api_version

_CRD_TABLE = get_unstructured_table("apiextensions.k8s.io/v1", "CustomResourceDefinition")


class ScaleSupport(msgspec.Struct, frozen=True):
    resource: str  # the plural name, qualified by the group
    replicas_path: str | None  # None if the resource has no scale subresource


def find_scale_support(store: Store, owner: OwnerReference) -> ScaleSupport | None:
    """Return None for a custom resource whose CustomResourceDefinition is not in the input."""
    if not is_custom_api_version(owner.api_version) and (built_in := find_preferred_kind(owner.kind)):
        has_scale = any(subresource.name == "scale" for subresource in built_in.subresources)
        return ScaleSupport(built_in.qualified_plural, ".spec.replicas" if has_scale else None)
    group, _, version = owner.api_version.rpartition("/")
    for name, definition in store.tables.get(_CRD_TABLE, {}).items():
        if name.partition(".")[2] == group:
            kind, paths = _parse_definition(bytes(definition.source))
            if kind == owner.kind:
                return ScaleSupport(name, paths.get(version))
    return None


def get_custom_replicas(store: Store, namespace: str, owner: OwnerReference) -> int | None:
    """Return the desired replicas of a custom resource, or None unless the input has it and its definition."""
    table = store.tables.get(get_unstructured_table(owner.api_version, owner.kind), {})
    resource = table.get(make_key(namespace, owner.name)) or table.get(owner.name)
    if resource is None or (support := find_scale_support(store, owner)) is None or not support.replicas_path:
        return None
    replicas = _get_field(msgspec.json.decode(resource.source), support.replicas_path)
    return replicas if type(replicas) is int else None


@lru_cache(maxsize=64)
def _parse_definition(source: bytes) -> tuple[Any, dict[str, str]]:
    """Return the defined kind, and the `specReplicasPath` of each version that has one."""
    document = msgspec.json.decode(source)
    versions = _get_field(document, ".spec.versions")
    paths = {
        str(version.get("name")): path
        for version in (versions if isinstance(versions, list) else ())
        if isinstance(path := _get_field(version, ".subresources.scale.specReplicasPath"), str)
    }
    return _get_field(document, ".spec.names.kind"), paths


def _get_field(document: Any, path: str) -> Any:
    for name in path.removeprefix(".").split("."):
        document = document.get(name) if isinstance(document, dict) else None
    return document
