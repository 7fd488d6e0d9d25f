"""A CustomResourceDefinition's OpenAPI schema, as the `Schema` that server-side apply merges by."""

from typing import Any

from berth.api.kinds import Kind
from berth.api.meta.objects import Json
from berth.api.schema import Schema, find_schema
from berth.lab.resources.custom_resources import METADATA_SCHEMA, get_keyword, get_root_schema


class CustomSchema(Schema, frozen=True):
    """Converts each property on access: a definition may have thousands, of which an object uses few."""

    openapi: Json = {}

    def get_child(self, key: str) -> Schema | None:
        if key == "metadata" and self.openapi.get("x-kubernetes-embedded-resource"):
            return METADATA_SCHEMA
        properties = get_keyword(self.openapi, "properties", dict)
        return _convert_schema(properties.get(key, self.openapi.get("additionalProperties")))


def get_merge_schema(kind: Kind, definition: Json) -> Schema | None:
    """`definition` is the CustomResourceDefinition's entry for `kind`'s version, and empty for a built-in kind."""
    return (
        _convert_schema(get_root_schema(definition))
        if definition
        else find_schema(kind.api_version, kind.kind, kind.release)
    )


def _convert_schema(openapi: Any) -> Schema | None:
    if not isinstance(openapi, dict):
        return None
    return CustomSchema(
        "any",
        items=_convert_schema(openapi.get("items")),
        default=openapi.get("default"),
        list_type=get_keyword(openapi, "x-kubernetes-list-type", str),
        list_keys=tuple(map(str, get_keyword(openapi, "x-kubernetes-list-map-keys", list))),
        map_type=get_keyword(openapi, "x-kubernetes-map-type", str),
        openapi=openapi,
    )
