"""Parsing of a resource request: its target, selectors, query parameters and Accept header."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from berth.api.errors import InputError
from berth.api.kinds import Kind
from berth.api.meta.objects import Json, Object, make_key
from berth.api.meta.selectors import parse_selector
from berth.lab.resources.conversion import build_served_document, get_nested_value
from berth.lab.resources.registry import get_kind_table
from berth.simulator.apiserver.errors import StatusError
from berth.simulator.store import Store

_MAX_TERMS = 100

# Fields that are read from the typed object, because lists of these kinds are long.
_TYPED_FIELD_GETTERS: dict[str, dict[str, Callable[[Any], object]]] = {
    "Pod": {
        "spec.nodeName": lambda pod: pod.node,
        "spec.schedulerName": lambda pod: pod.spec.scheduler_name,
        "spec.restartPolicy": lambda pod: pod.spec.restart_policy,
        "spec.hostNetwork": lambda pod: pod.spec.host_network,
        "status.phase": lambda pod: pod.status.phase or "Pending",
        "status.podIP": lambda pod: pod.status.pod_ip,
        "status.nominatedNodeName": lambda pod: pod.status.nominated_node_name,
    },
    "Node": {"spec.unschedulable": lambda node: node.spec.unschedulable},
    "ResourceSlice": {
        "spec.nodeName": lambda resource_slice: resource_slice.spec.node_name,
        "spec.driver": lambda resource_slice: resource_slice.spec.driver,
    },
}
_REFERENCE_FIELDS = ("kind", "namespace", "name", "uid", "apiVersion", "resourceVersion", "fieldPath")
# The other selectable fields, each with its path in the document.
_FIELD_PATHS: dict[str, dict[str, str]] = {
    "Event": {
        **{
            f"{group}.{key}": f"involvedObject.{key}"
            for group in ("involvedObject", "regarding")
            for key in _REFERENCE_FIELDS
        },
        **{key: key for key in ("reason", "type", "reportingComponent")},
        "reportingController": "reportingComponent",
        "source": "source.component",
    },
    "Pod": {"spec.serviceAccountName": "spec.serviceAccountName"},
    "Namespace": {"status.phase": "status.phase"},
    "Secret": {"type": "type"},
    "Service": {"spec.clusterIP": "spec.clusterIP", "spec.type": "spec.type"},
    "ReplicaSet": {"status.replicas": "status.replicas"},
    "ReplicationController": {"status.replicas": "status.replicas"},
    "Job": {"status.successful": "status.succeeded"},
    "CertificateSigningRequest": {"spec.signerName": "spec.signerName"},
}


class RequestTarget(msgspec.Struct, frozen=True):
    """The resource that a URL path identifies."""

    kind: Kind
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def key(self) -> str:
        return make_key(self.namespace, self.name)


class ObjectSelector:
    """The label and field selectors of a list, watch or deletecollection request."""

    def __init__(self, target: RequestTarget, query: Mapping[str, str], selectable_fields: Iterable[Json] = ()) -> None:
        self.target = target
        self._custom_field_paths = {
            path: path for field in selectable_fields if (path := field.get("jsonPath", "").lstrip("."))
        }
        try:
            self._label_selector = parse_selector(query.get("labelSelector", ""))
        except InputError as error:
            raise StatusError(400, f"unable to parse requirement: {error}") from None
        terms = _parse_field_selector(query.get("fieldSelector", ""))
        terms += [("metadata.name", True, target.name)] if target.name else []
        terms += [("metadata.namespace", True, target.namespace)] if target.namespace else []
        self._required_values = {field: value for field, is_equality, value in terms if is_equality}
        self._terms = [
            (self._build_field_getter(field), is_equality, value) for field, is_equality, value in reversed(terms)
        ]

    def matches(self, obj: Object | None) -> bool:
        if obj is None or not self._label_selector.matches(obj.metadata.labels):
            return False
        return all(
            (_format_field_value(get_value(obj)) == value) is is_equality
            for get_value, is_equality, value in self._terms
        )

    def select_objects(self, store: Store) -> list[Object]:
        """Return the matching objects of `store`, sorted by key as etcd returns them."""
        table = get_kind_table(self.target.kind)
        objects, namespace = store.tables[table], self._required_values.get("metadata.namespace", "")
        candidates: Iterable[Any] = objects.values()
        if "metadata.name" in self._required_values and (namespace or not self.target.kind.namespaced):
            candidates = [objects.get(make_key(namespace, self._required_values["metadata.name"]))]
        elif table == "Pod" and "spec.nodeName" in self._required_values:
            candidates = store.list_node_pods(self._required_values["spec.nodeName"])
        elif namespace:
            candidates = [obj for obj in candidates if obj.metadata.namespace == namespace]
        return sorted(filter(self.matches, candidates), key=lambda obj: obj.key)

    def _build_field_getter(self, field: str) -> Callable[[Any], object]:
        kind = self.target.kind
        if field in ("metadata.name", "metadata.namespace"):
            return lambda obj: getattr(obj.metadata, field.removeprefix("metadata."))
        if get_value := _TYPED_FIELD_GETTERS.get(get_kind_table(kind), {}).get(field):
            return get_value
        if not (path := (self._custom_field_paths or _FIELD_PATHS.get(kind.kind, {})).get(field)):
            raise StatusError(400, f"field label not supported: {field}")
        if kind.kind == "Event":  # no controller modifies an Event, so its source document is current
            return lambda obj: get_nested_value(msgspec.json.decode(obj.source), path, "")
        return lambda obj: get_nested_value(
            build_served_document(obj, kind), path, 0 if path.endswith(("replicas", "succeeded")) else ""
        )


def _parse_field_selector(text: str) -> list[tuple[str, bool, str]]:
    """Return the (field, is_equality, value) terms of the field selector `text`."""
    terms = []
    for part in re.findall(r"(?:\\.|[^,\\])+", text):
        if not (match := re.fullmatch(r"([^=!]*)(!=|==|=)(.*)", part, re.DOTALL)):
            raise StatusError(400, f"invalid selector: '{text}'; can't understand '{part}'")
        terms.append((match[1].strip(), match[2] != "!=", re.sub(r"\\(.)", r"\1", match[3])))
    if len(terms) > _MAX_TERMS:
        raise StatusError(400, f"a field selector may have at most {_MAX_TERMS} terms")
    return terms


def _format_field_value(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def parse_int_parameter(query: Mapping[str, str], name: str) -> int:
    """Return the non-negative integer `query[name]`, or 0 if it is absent."""
    text = query.get(name) or "0"
    if not re.fullmatch(r"[0-9]{1,18}", text):
        raise StatusError(400, f'{name}: Invalid value: "{text}": must be a non-negative integer')
    return int(text)


def parse_bool_parameter(query: Mapping[str, str], name: str) -> bool:
    return query.get(name, "false").lower() not in ("false", "0")


def negotiate_representation(accept: str) -> str:
    """Return "Table", "PartialObjectMetadata", "PartialObjectMetadataList", or "" for whole objects."""
    for media_range in (accept or "*/*").split(","):
        media_type, *parameters = (part.strip() for part in media_range.split(";"))
        representation = next((parameter[3:] for parameter in parameters if parameter.startswith("as=")), "")
        is_supported = not representation or (
            representation.startswith(("Table", "PartialObjectMetadata")) and "v=v1" in parameters
        )
        if is_supported and media_type in ("application/json", "application/*", "*/*"):
            return representation
    raise StatusError(406, "only the following media types are accepted: application/json")
