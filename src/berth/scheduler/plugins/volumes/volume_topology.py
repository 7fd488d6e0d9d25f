"""The nodes from which a persistent volume is accessible."""

from collections.abc import Mapping

from msgspec.structs import replace

from berth.api.meta.selectors import Requirement
from berth.api.types.nodes import NodeSelector, NodeSelectorTerm
from berth.api.types.storage import CSINode, PersistentVolume
from berth.api.well_known import BETA_REGION, BETA_ZONE, MIGRATED_PLUGINS_ANNOTATION, REGION, ZONE
from berth.scheduler.cache.arrays import Mask
from berth.scheduler.cache.node_table import NodeTable


def get_volume_selector(volume: PersistentVolume) -> NodeSelector | None:
    """Return None for any node. kube-scheduler matches only labels against a volume, so `matchFields` always pass."""
    required_affinity = volume.spec.node_affinity.required if volume.spec.node_affinity else None
    if required_affinity is None or not any(term.match_fields for term in required_affinity.node_selector_terms):
        return required_affinity
    terms = required_affinity.node_selector_terms
    if any(term.match_fields and not term.match_expressions for term in terms):
        return None
    return NodeSelector(tuple(replace(term, match_fields=()) for term in terms))


def find_inaccessible_nodes(
    nodes: NodeTable, csi_nodes: Mapping[str, CSINode], volume: PersistentVolume
) -> list[tuple[NodeSelector, Mask]]:
    """Return each selector that the bound `volume` imposes, with the nodes that it excludes.

    On a node that has migrated an in-tree volume type to CSI, the zone is read from the CSI driver's own label.
    """
    selector, migration = get_volume_selector(volume), _get_csi_migration(volume)
    exclusions = [] if selector is None else [(selector, ~nodes.match_selector(selector))]
    if migration is None or (csi_selector := _translate_to_csi(volume, selector, migration[1])) is None:
        return exclusions
    is_migrated = nodes.match_selector(selector) ^ nodes.match_selector(csi_selector)  # looked up only where it matters
    for row in is_migrated.nonzero()[0].tolist():
        csi_node = csi_nodes.get(nodes.names[row])
        plugins = csi_node.metadata.annotations.get(MIGRATED_PLUGINS_ANNOTATION, "") if csi_node else ""
        is_migrated[row] = migration[0] in plugins.split(",")
    in_tree_exclusions = [(in_tree_selector, excluded & ~is_migrated) for in_tree_selector, excluded in exclusions]
    return [*in_tree_exclusions, (csi_selector, is_migrated & ~nodes.match_selector(csi_selector))]


def _get_csi_migration(volume: PersistentVolume) -> tuple[str, str] | None:
    """Return the name of the in-tree plugin of `volume`, and the zone label of its CSI driver."""
    if volume.spec.aws_elastic_block_store:
        return "kubernetes.io/aws-ebs", "topology.ebs.csi.aws.com/zone"
    if volume.spec.gce_persistent_disk:
        return "kubernetes.io/gce-pd", "topology.gke.io/zone"
    return ("kubernetes.io/cinder", "topology.cinder.csi.openstack.org/zone") if volume.spec.cinder else None


def _translate_to_csi(
    volume: PersistentVolume, selector: NodeSelector | None, csi_zone_key: str
) -> NodeSelector | None:
    """Return None if `volume` names no zone. Its node affinity takes precedence over its labels."""
    terms = selector.node_selector_terms if selector else (NodeSelectorTerm(),)
    keys, labels = {requirement.key for term in terms for requirement in term.match_expressions}, volume.metadata.labels
    zone_key = next((key for source in (keys, labels) for key in (ZONE, BETA_ZONE) if key in source), None)
    if zone_key is None:
        return None
    new_keys = {zone_key: csi_zone_key, **({BETA_REGION: REGION} if zone_key == BETA_ZONE else {})}
    added_requirements = (
        () if zone_key in keys else (Requirement(csi_zone_key, "In", tuple(labels[zone_key].split("__"))),)
    )

    def translate_term(term: NodeSelectorTerm) -> NodeSelectorTerm:
        translated_requirements = (replace(old, key=new_keys.get(old.key, old.key)) for old in term.match_expressions)
        return replace(term, match_expressions=(*translated_requirements, *added_requirements))

    return NodeSelector(tuple(map(translate_term, terms)))
