"""CustomResourceDefinitions, and the pruning, defaulting and validation of their objects. CEL is not evaluated."""

from typing import Any

import msgspec

from berth.api.defaulting.documents import with_template_defaults
from berth.api.kinds import GROUPS
from berth.api.meta.objects import Json
from berth.api.schema import Schema
from berth.api.validation.field_errors import Field, FieldError, format_path, quote_json
from berth.api.validation.schema import check_structure
from berth.lab.resources.conversion import get_nested_value
from berth.simulator.apiserver.errors import StatusError

METADATA_SCHEMA = Schema("object", "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta")
_MAX_VALUES = 300_000
_RESOURCE_ROOT_FIELDS = ("apiVersion", "kind", "metadata")
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
}
_TYPE_NAMES = {types[-1]: name for name, types in _PYTHON_TYPES.items()}


def check_definition(definition: Json, old: Json | None) -> list[FieldError]:
    field_errors: list[FieldError] = []
    root = Field(definition, (), field_errors)
    spec = root["spec"]
    for field in (spec["group"], spec["names"]["plural"], spec["names"]["kind"], spec["versions"]):
        field.check_required()
    if spec["scope"].value not in ("Cluster", "Namespaced"):
        spec["scope"].report_unsupported(("Cluster", "Namespaced"))
    if (group := spec["group"].value) and ("." not in group or group in GROUPS):
        spec["group"].report_invalid("should be a domain with at least one dot, and not a built-in API group")
    if root["metadata"]["name"].value != f"{spec['names']['plural'].value}.{group}":
        root["metadata"]["name"].report_invalid('must be spec.names.plural+"."+spec.group')
    if sum(bool(version["storage"].value) for version in spec["versions"]) != 1:
        spec["versions"].with_value(None).report_invalid("must have exactly one version marked as storage version")
    for version in spec["versions"]:
        version["name"].check_required()
        version["schema"]["openAPIV3Schema"].check_required("schemas are required")
    for path, field in (("spec.scope", spec["scope"]), ("spec.names.kind", spec["names"]["kind"])):
        if old is not None and field.value != get_nested_value(old, path):  # these determine the store table and keys
            field.report_invalid("field is immutable")
    return field_errors


def default_definition(definition: Json) -> Json:
    spec = get_nested_value(definition, "spec", {})
    kind = get_nested_value(spec, "names.kind", "")
    names = {"singular": kind.lower(), "listKind": f"{kind}List", **get_nested_value(spec, "names", {})}
    return definition | {"spec": {"conversion": {"strategy": "None"}, **spec, "names": names}}


def build_definition_status(definition: Json, now: str) -> Json:
    """Return the status of an established `definition`, which `kubectl wait` and Helm wait for."""
    reasons = {"NamesAccepted": "NoConflicts", "Established": "InitialNamesAccepted"}
    return {
        "acceptedNames": get_nested_value(definition, "spec.names"),
        "conditions": get_nested_value(definition, "status.conditions")
        or [
            {"type": condition_type, "status": "True", "reason": reason, "lastTransitionTime": now}
            for condition_type, reason in reasons.items()
        ],
        "storedVersions": [
            version.get("name")
            for version in get_nested_value(definition, "spec.versions", ())
            if version.get("storage")
        ],
    }


def conform_to_schema(document: Json, version: Json) -> tuple[Json, list[FieldError]]:
    """Return `document` pruned and defaulted by the schema of the CRD entry `version`, and its field errors."""
    field_errors = [
        FieldError(error.stage, ("metadata", *error.path), error.message.replace('field "', 'field "metadata.'))
        for error in check_structure(document["metadata"], METADATA_SCHEMA)
    ]
    metadata = with_template_defaults({"metadata": document["metadata"]}).get("metadata", {})
    return _SchemaWalker().conform_value(
        Field({**document, "metadata": metadata}, (), field_errors), get_root_schema(version)
    ), field_errors


def get_root_schema(version: Json) -> Json:
    return {**get_nested_value(version, "schema.openAPIV3Schema", {}), "x-kubernetes-embedded-resource": True}


# jsonschema-rs 0.68 (19 MB) would replace only the 10 lines that check type, enum and required. It also rejects null
# under `nullable`, and schemas with `required: []`, so it would need a schema translator besides the error mapping.
class _SchemaWalker:
    """Prunes, defaults and validates one object in one pass.

    A schema below `items` is not validated, so keyword types are checked on access. Nested defaults can multiply, so
    the number of values is limited.
    """

    def __init__(self) -> None:
        self._remaining_values = _MAX_VALUES

    def conform_value(self, field: Field, schema: Any) -> Any:
        self._remaining_values -= 1
        if self._remaining_values < 0:
            raise StatusError(413, f"the object, with its defaults, has more than {_MAX_VALUES:,} values")
        if not isinstance(schema, dict) or not field.present:
            return field.value
        if type(field.value) not in _PYTHON_TYPES.get(str(schema.get("type")), (type(field.value),)):
            actual_type = _TYPE_NAMES[type(field.value)]
            field.with_value(actual_type).report_invalid(
                f'{format_path(field.path)} in body must be of type {schema["type"]}: "{actual_type}"'
            )
        elif isinstance(field.value, dict):
            return self._conform_object(field, schema)
        elif isinstance(field.value, list):
            items = [self.conform_value(item, schema.get("items")) for item in field]
            _check_unique_items(field.with_value(items), schema)
            return items
        elif (choices := get_keyword(schema, "enum", list)) and field.value not in choices:
            supported_values_text = f"supported values: {', '.join(map(quote_json, choices))}"
            field.report_error(
                "FieldValueNotSupported", "Unsupported value", quote_json(field.value), supported_values_text
            )
        return field.value

    def _conform_object(self, field: Field, schema: Json) -> Json:
        properties, additional_schema = get_keyword(schema, "properties", dict), schema.get("additionalProperties")
        defaults = {
            key: value
            for key, property_schema in properties.items()
            if (value := get_nested_value(property_schema, "default")) is not None
        }
        null_keys = {
            key
            for key, value in field.value.items()
            if value is None and not get_nested_value(properties.get(key), "nullable")
        }
        field, result = (
            field.with_value(defaults | {key: value for key, value in field.value.items() if key not in null_keys}),
            {},
        )
        for key, value in field.value.items():
            if key in _RESOURCE_ROOT_FIELDS and schema.get("x-kubernetes-embedded-resource"):
                result[key] = value
            elif key in properties or additional_schema or schema.get("x-kubernetes-preserve-unknown-fields"):
                result[key] = self.conform_value(field[key], properties.get(key, additional_schema))
            else:
                path = (*field.path, key)
                field.errors.append(FieldError("unknown-field", path, f"unknown field {quote_json(format_path(path))}"))
        for key in map(str, get_keyword(schema, "required", list)):
            if key not in result:
                field[key].report_required()
        return result


def _check_unique_items(field: Field, schema: Json) -> None:
    """Report duplicates in a list of type `set` or `map`, which server-side apply could not distinguish."""
    list_type, seen_identities = schema.get("x-kubernetes-list-type"), set()
    keys = [str(key) for key in get_keyword(schema, "x-kubernetes-list-map-keys", list)]
    for item in field if list_type in ("set", "map") else ():
        identity = item.value
        if list_type == "map" and isinstance(identity, dict):
            identity = {key: identity.get(key) for key in keys}
        if (encoded_identity := msgspec.json.encode(identity, order="sorted")) in seen_identities:
            item.report_error("FieldValueDuplicate", "Duplicate value", encoded_identity.decode())
        seen_identities.add(encoded_identity)


def get_keyword(schema: Json, keyword: str, expected_type: type) -> Any:
    """Return `schema[keyword]`, or an empty `type_` if it is absent or of another type."""
    return value if isinstance(value := schema.get(keyword), expected_type) else expected_type()
