"""Objects that the API server accepted and berth cannot decode or evaluate. They must not block other pods."""

import logging
from collections import Counter

import msgspec
from msgspec import Raw

from berth.api.codec import decode_object
from berth.api.errors import InputError
from berth.api.kinds import Kind
from berth.api.meta.objects import Json, Object
from berth.api.meta.quantities import parse_milli, parse_resource_list
from berth.api.releases import LATEST_RELEASE
from berth.api.types.nodes import Node, NodeSelector, NodeSelectorTerm
from berth.api.types.pods import Pod
from berth.api.types.storage import CSINode, CSIStorageCapacity, PersistentVolume, VolumeAffinity

_DECODE_ERROR = "berth.dev/unreadable"  # an annotation that exists only in the informers' stores
# Partial decoding omits the fields that hold quantities. The others, such as affinity, still constrain other pods.
_QUANTITY_FIELDS = {
    Pod.kind: {"containers", "initContainers", "resources", "overhead", "containerStatuses", "initContainerStatuses"},
    Node.kind: {"capacity", "allocatable"},
    PersistentVolume.kind: {"capacity"},
}
_MATCHES_NO_NODE = VolumeAffinity(NodeSelector((NodeSelectorTerm(),)))

log = logging.getLogger("berth")


def decode_fully(raw: Raw, kind: Kind) -> Object:
    """Return the object in `raw`, with no reference to the buffer of `raw`. Raises InputError."""
    obj = decode_object(raw.copy(), kind.api_version, kind.kind)
    obj.metadata.annotations.pop(_DECODE_ERROR, None)  # a user's annotation must not count as a decode error
    return obj


def parse_quantities(obj: Object) -> object:
    """Raise InputError for an invalid quantity. Parsing is lazy, and would otherwise fail during a cache update."""
    if type(obj) is Pod:
        return obj.get_requests(LATEST_RELEASE)
    if type(obj) is Node:
        return parse_resource_list(obj.allocatable)
    if type(obj) is CSIStorageCapacity:
        return parse_milli(obj.capacity or 0), parse_milli(obj.maximum_volume_size or 0)
    return parse_resource_list(obj.spec.capacity) if type(obj) is PersistentVolume else None


def decode_partially(raw: Raw, kind: Kind, error: InputError) -> Object:
    """Return the decodable fields of `raw`, annotated with `error`. A node or volume gets no capacity."""
    source: Json = msgspec.json.decode(raw)
    document, dropped_fields = {"metadata": source.get("metadata", {})}, set()
    for section in source.keys() & {"spec", "status"}:
        document[section] = {}
        for name in source[section].keys() - _QUANTITY_FIELDS.get(kind.kind, set()):
            try:
                _decode_document({section: {name: source[section][name]}}, kind)
                document[section][name] = source[section][name]
            except InputError:
                dropped_fields.add(name)
    obj = _decode_document(document, kind)
    if type(obj) is PersistentVolume and "nodeAffinity" in dropped_fields:
        obj.spec.node_affinity = _MATCHES_NO_NODE
    obj.metadata.annotations = obj.metadata.annotations | {_DECODE_ERROR: str(error)}
    log.warning("cannot decode the %s %s: %s", kind.kind, obj.key, error)
    return obj


def get_decode_error(obj: Object) -> str | None:
    """Return the error if `obj` comes from `decode_partially`, else None."""
    return obj.metadata.annotations.get(_DECODE_ERROR)


def format_evaluation_error(error: Exception, pod: Pod) -> str:
    """Return a message for the owner of `pod`. Any `error` but an InputError is a bug, whose traceback is logged."""
    if isinstance(error, InputError):
        return str(error)
    log.error("cannot evaluate %s", pod.key, exc_info=error)
    return type(error).__name__


class UndecodableIndex:
    """Counts the partially decoded objects by kind, and by the node whose free capacity they make unknown."""

    def __init__(self) -> None:
        self._counts_by_kind: Counter[type[Object]] = Counter()
        self._counts_by_node: Counter[str] = Counter()

    def update_object(self, old: Object | None, new: Object | None) -> set[str]:
        """Apply a watch event, and return the names of the nodes for which `affects_node` may have changed."""
        node_names = set()
        for obj, increment in ((old, -1), (new, 1)):
            if obj is not None and get_decode_error(obj):
                self._counts_by_kind[type(obj)] += increment
                if node_name := _get_affected_node(obj):
                    self._counts_by_node[node_name] += increment
                    node_names.add(node_name)
                    if not self._counts_by_node[node_name]:
                        del self._counts_by_node[node_name]
        return node_names

    def affects_node(self, node_name: str) -> bool:
        """Return whether the node, its CSINode or a pod that is bound to it is undecodable."""
        return node_name in self._counts_by_node

    def has_kind(self, model: type[Object]) -> bool:
        return self._counts_by_kind[model] > 0


def _get_affected_node(obj: Object) -> str:
    if type(obj) is Pod:
        return "" if obj.finished else obj.node
    return obj.key if type(obj) in (Node, CSINode) else ""


def _decode_document(document: Json, kind: Kind) -> Object:
    return decode_object(msgspec.json.encode(document), kind.api_version, kind.kind)
