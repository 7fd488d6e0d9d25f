"""The zones of shorthand nodes that are added to an existing cluster."""

import re
from collections.abc import Collection

from msgspec.structs import replace

from berth.api.codec import to_document
from berth.api.types.nodes import Node
from berth.api.well_known import BETA_REGION, HOSTNAME_LABEL, REGION, ZONE
from berth.manifests.node_spec import VIRTUAL_OS_IMAGE, NodeGroupSpec


def assign_zones(group: NodeGroupSpec, existing_nodes: Collection[Node], notes: list[str]) -> NodeGroupSpec:
    """Restrict `group` to the zones of `existing_nodes`: the first `group.zones` by name, or else all of them.

    A cluster that consists of shorthand nodes in generated zones keeps generating zone names.
    """
    if all(map(_has_generated_zone, existing_nodes)):
        return group
    node_by_zone = {node.zone: node for node in existing_nodes if node.zone}
    if group.labelled_zone in node_by_zone:
        return replace(group, topologies=(_get_topology_labels(node_by_zone[group.labelled_zone]),))
    if group.labelled_zone:
        return replace(group, topologies=(_get_region_labels(next(iter(node_by_zone.values() or existing_nodes))),))
    if group.zones is not None and group.zones > len(node_by_zone):
        notes.append(
            f"zones={group.zones} exceeds the cluster's zone count of {len(node_by_zone)}, and new nodes use only "
            f"existing zones; for another zone, specify label={ZONE}=NAME"
        )
    topologies = tuple(_get_topology_labels(node_by_zone[zone]) for zone in sorted(node_by_zone)[: group.zones])
    return replace(group, topologies=topologies or ({},))


def _has_generated_zone(node: Node) -> bool:
    if not re.fullmatch("zone-[a-z]+", node.zone):
        return False
    node_info = (to_document(node).get("status") or {}).get("nodeInfo") or {}
    return bool(node_info.get("osImage") == VIRTUAL_OS_IMAGE)


def _get_topology_labels(node: Node) -> dict[str, str]:
    """Includes CSI drivers' keys, such as topology.ebs.csi.aws.com/zone, which volumes select by."""
    labels = node.metadata.labels
    zone_labels = {key: value for key, value in labels.items() if value == node.zone and key != HOSTNAME_LABEL}
    return _get_region_labels(node) | zone_labels


def _get_region_labels(node: Node) -> dict[str, str]:
    return {key: value for key, value in node.metadata.labels.items() if key in (REGION, BETA_REGION)}
