"""The PodTopologyLabels plugin: a pod gets its node's zone and region labels when it is assigned to the node.

It is not in `chain.PLUGINS`, because it also runs on bindings.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from berth.api.meta.objects import Labels, ObjectMeta
from berth.api.types.nodes import Node
from berth.api.well_known import REGION, ZONE

TOPOLOGY_LABEL_KEYS = frozenset({ZONE, REGION})
_MAX_CACHED_LABELS = 1 << 10
# By (id of the pod's labels, zone, region). An entry references the pod's labels, so that the id is not reused.
_merged_labels: dict[tuple[int, str | None, str | None], tuple[Labels, Labels]] = {}


def with_topology_labels(meta: ObjectMeta, node: Node | None) -> ObjectMeta:
    """Return `meta` with the topology labels of `node`, which overwrite its own.

    Pods that share a label mapping still share one in each zone.
    """
    if node is None:
        return meta
    labels, node_labels = meta.labels, node.metadata.labels
    cache_key = (id(labels), node_labels.get(ZONE), node_labels.get(REGION))
    if (entry := _merged_labels.get(cache_key)) is None:
        if len(_merged_labels) >= _MAX_CACHED_LABELS:
            _merged_labels.clear()
        merged = labels.copy()
        for key in (REGION, ZONE):
            if key in node_labels:
                merged[key] = node_labels[key]
        entry = _merged_labels[cache_key] = (labels, labels if merged == labels else merged)
    return meta if entry[1] is labels else replace(meta, labels=entry[1])


def omit_topology_labels(labels: Mapping[str, str]) -> Labels:
    return {key: value for key, value in labels.items() if key not in TOPOLOGY_LABEL_KEYS}
