"""The kinds that a lab serves: built-in kinds, the metrics API, and the kinds of its CRDs."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from berth.api.codec import get_object_type, to_document
from berth.api.kinds import Kind, Subresource, find_resource, list_served_kinds
from berth.api.meta.objects import Json, Object, Unstructured, get_unstructured_table
from berth.lab.resources.conversion import get_nested_value
from berth.simulator.cluster import Cluster
from berth.simulator.controller import Controller, Observer
from berth.simulator.store import Change

DEFINITION_TABLE = get_unstructured_table("apiextensions.k8s.io/v1", "CustomResourceDefinition")
METRICS_KINDS = tuple(
    Kind(
        "metrics.k8s.io",
        "v1beta1",
        f"{name}Metrics",
        f"{name.lower()}s",
        "",
        namespaced,
        True,
        ("get", "list"),
        (),
        (),
        (),
    )
    for name, namespaced in (("Node", False), ("Pod", True))
)
_ALL_VERBS = ("create", "delete", "deletecollection", "get", "list", "patch", "update", "watch")
_SUBRESOURCE_VERBS = ("get", "patch", "update")


class CustomKind(NamedTuple):
    kind: Kind
    version: Json  # the definition's entry for this version: schema, columns and subresources


class ResourceRegistry(Controller):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._custom_kinds: dict[tuple[str, str], CustomKind] | None = None

    def get_watches(self) -> Mapping[type[Object], Observer]:
        return {Object: self._observe}

    @property
    def custom_kinds(self) -> dict[tuple[str, str], CustomKind]:
        if self._custom_kinds is None:
            custom_kinds = (
                custom
                for obj in self.store.tables[DEFINITION_TABLE].values()
                for custom in iter_custom_kinds(to_document(obj))
            )
            self._custom_kinds = {(custom.kind.api_version, custom.kind.plural): custom for custom in custom_kinds}
        return self._custom_kinds

    def list_kinds(self) -> list[Kind]:
        return [
            *list_served_kinds(self.cluster.release),
            *METRICS_KINDS,
            *(custom.kind for custom in self.custom_kinds.values()),
        ]

    def find_kind(self, api_version: str, plural: str) -> Kind | None:
        if built_in := find_resource(api_version, plural, self.cluster.release):
            return built_in
        if custom := self.custom_kinds.get((api_version, plural)):
            return custom.kind
        metrics = (kind for kind in METRICS_KINDS if (kind.api_version, kind.plural) == (api_version, plural))
        return next(metrics, None)

    def get_definition(self, kind: Kind) -> Json:
        """Return the CRD's entry for the version of `kind`, or {} for a built-in kind."""
        custom = self.custom_kinds.get((kind.api_version, kind.plural))
        return custom.version if custom else {}

    def _observe(self, changes: list[Change[Any]]) -> None:
        first_object: Any = changes[0][0] or changes[0][1]
        if first_object.table == DEFINITION_TABLE:
            self._custom_kinds = None


def get_kind_table(kind: Kind) -> str:
    """Return the store table of `kind`. The Events of both API groups share one table."""
    api_version = "v1" if kind.group == "events.k8s.io" else kind.api_version
    object_type = get_object_type(api_version, kind.kind)
    return get_unstructured_table(api_version, kind.kind) if object_type is Unstructured else object_type.kind


def iter_custom_kinds(definition: Json) -> Iterator[CustomKind]:
    names = get_nested_value(definition, "spec.names", {})
    served_versions = [
        version for version in get_nested_value(definition, "spec.versions", ()) if version.get("served")
    ]
    for index, version in enumerate(
        sorted(served_versions, key=lambda version: _get_version_priority(version.get("name", "")), reverse=True)
    ):
        name = names.get("kind", "")
        subresources = {
            "scale": Subresource("scale", "Scale", _SUBRESOURCE_VERBS, "autoscaling", "v1"),
            "status": Subresource("status", name, _SUBRESOURCE_VERBS),
        }
        kind = Kind(
            group=get_nested_value(definition, "spec.group", ""),
            version=version.get("name", ""),
            kind=name,
            plural=names.get("plural", ""),
            singular=names.get("singular") or name.lower(),
            namespaced=get_nested_value(definition, "spec.scope") == "Namespaced",
            preferred=index == 0,
            verbs=_ALL_VERBS,
            short_names=tuple(get_nested_value(names, "shortNames", ())),
            categories=tuple(get_nested_value(names, "categories", ())),
            subresources=tuple(
                subresource
                for key, subresource in subresources.items()
                if key in get_nested_value(version, "subresources", {})
            ),
        )
        yield CustomKind(kind, version)


def _get_version_priority(version: str) -> tuple[int, int, int]:
    """Return a sort key that ranks `version` by stability (GA, beta, alpha), then by number."""
    match = re.fullmatch(r"v(\d{1,9})(?:(alpha|beta)(\d{1,9}))?", version)
    return (("alpha", "beta", None).index(match[2]), int(match[1]), int(match[3] or 0)) if match else (-1, 0, 0)
