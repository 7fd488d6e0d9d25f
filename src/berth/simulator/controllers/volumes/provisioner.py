"""Simulates dynamic provisioning: creates volumes with the node affinity that the real provisioner would set."""

from collections.abc import Mapping

from berth.api.meta.objects import Labels, ObjectMeta
from berth.api.meta.selectors import Requirement
from berth.api.types.nodes import Node, NodeSelector, NodeSelectorTerm
from berth.api.types.storage import (
    CSINode,
    CsiSource,
    ObjectReference,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    StorageClass,
    TopologyTerm,
    VolumeAffinity,
)
from berth.api.well_known import BETA_ZONE, DEFAULT_CLASS_ANNOTATION, HOSTNAME_LABEL, PROVISIONED_BY_ANNOTATION, ZONE
from berth.simulator.apiserver import operations
from berth.simulator.cluster import Cluster
from berth.simulator.state_tables import StateTable

INPUT_KINDS = StateTable[str, bool]("listed_kinds")  # the kinds of which the input has at least one
_PROVISIONED_COUNTS = StateTable[str, int]("provisioned_volume_counts")  # by StorageClass
# By StorageClass: the node count, and the node names in round-robin order.
_ROUND_ROBIN_ORDER = StateTable[str, tuple[int, tuple[str, ...]]]("provisioning_node_order")
_ASSUMED_CLASS, _ASSUMED_PROVISIONER = "standard", "zonal.berth.dev"
_NODE_LOCAL_PROVISIONERS = ("local", "hostpath", "topolvm", "lvm", "zfs")  # substrings of their names
_NETWORK_PROVISIONERS = ("minikube", "nfs", "efs", "file", "smb", "ceph", "rbd", "longhorn", "gluster", "fuse", "s3")
_SHARED_MODES = ("ReadWriteMany", "ReadOnlyMany")


def assume_default_class(cluster: Cluster) -> None:
    """Create a default StorageClass, at most once, if the input lists none and no default has been applied."""
    classes = cluster.store.get_all(StorageClass)
    if StorageClass.kind in cluster.state[INPUT_KINDS] or _ASSUMED_CLASS in classes:
        return
    cluster.state.set(INPUT_KINDS, StorageClass.kind, True)
    if any(
        storage_class.metadata.annotations.get(DEFAULT_CLASS_ANNOTATION) == "true" for storage_class in classes.values()
    ):
        return
    meta = ObjectMeta(_ASSUMED_CLASS, annotations={DEFAULT_CLASS_ANNOTATION: "true"})
    operations.create_object(
        cluster,
        StorageClass(metadata=meta, provisioner=_ASSUMED_PROVISIONER, volume_binding_mode="WaitForFirstConsumer"),
    )
    cluster.record_assumption(
        f'The cluster lists no StorageClass, so it gets a default one, "{_ASSUMED_CLASS}", '
        "whose volumes stay in the zone of their first pod."
    )


def resolve_missing_class(cluster: Cluster, name: str) -> bool:
    """Record the assumption about the missing StorageClass `name`, and return whether it now exists."""
    classes = cluster.store.get_all(StorageClass)
    if name == _ASSUMED_CLASS:
        assume_default_class(cluster)
    elif all(storage_class.provisioner == _ASSUMED_PROVISIONER for storage_class in classes.values()):
        cluster.record_assumption(
            f"The StorageClass {name} is assumed not to exist. "
            "If your cluster has it, add the output of `kubectl get storageclasses -o json` with -c."
        )
    return name in classes


def build_claim_reference(claim: PersistentVolumeClaim) -> ObjectReference:
    return ObjectReference(
        claim.group_version, claim.kind, claim.metadata.namespace, claim.metadata.name, claim.metadata.uid
    )


def build_volume_affinity(topology: Labels) -> VolumeAffinity | None:
    term = NodeSelectorTerm(tuple(Requirement(key, "In", (value,)) for key, value in topology.items()))
    return VolumeAffinity(NodeSelector((term,))) if topology else None


def build_volume(
    cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass, node: str
) -> PersistentVolume:
    """Return a new volume for `claim`. `node` is the scheduler's selected node, or "" for Immediate binding."""
    name, driver = f"pvc-{claim.metadata.uid}", storage_class.provisioner
    while cluster.store.get(PersistentVolume, name):
        name += "-1"
    topology = _select_topology(cluster, claim, storage_class, cluster.store.get(Node, node))
    spec = PersistentVolumeSpec(
        capacity={"storage": claim.spec.resources.requests.get("storage", "0")},
        access_modes=claim.spec.access_modes,
        claim_ref=build_claim_reference(claim),
        csi=CsiSource(driver, name),
        node_affinity=build_volume_affinity(topology),
        persistent_volume_reclaim_policy=storage_class.reclaim_policy,
        storage_class_name=storage_class.key,
        volume_attributes_class_name=claim.spec.volume_attributes_class_name,
        volume_mode=claim.spec.volume_mode,
    )
    return PersistentVolume(metadata=ObjectMeta(name, annotations={PROVISIONED_BY_ANNOTATION: driver}), spec=spec)


def _select_topology(
    cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass, node: Node | None
) -> Labels:
    """Return the labels of the nodes that can access the new volume of `claim`."""
    selected_node = node or _select_next_node(cluster, claim, storage_class)
    if selected_node is None:
        expressions = (
            storage_class.allowed_topologies[0].match_label_expressions if storage_class.allowed_topologies else ()
        )
        return {expression.key: expression.values[0] for expression in expressions if expression.values}
    labels = selected_node.metadata.labels
    topology = {
        key: labels[key] for key in _get_topology_keys(cluster, claim, storage_class, selected_node) if key in labels
    }
    if topology and node is None:
        cluster.record_assumption(
            f"StorageClass {storage_class.key} binds immediately, "
            "so its volumes are assigned round-robin regardless of pods."
        )
    return topology


def _select_next_node(cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Node | None:
    """Return the next node round-robin. StatefulSet claims use their ordinal, so a pod's claims share a node."""
    state, nodes = cluster.state, cluster.store.get_all(Node)
    count = state.increment_counter(_PROVISIONED_COUNTS, storage_class.key) - 1
    ordinal = claim.metadata.name.rpartition("-")[2]
    index = int(ordinal) if ordinal.isdecimal() and len(ordinal) < 10 else count
    node_count, order = state[_ROUND_ROBIN_ORDER].get(storage_class.key, (0, ()))
    if node_count != len(nodes) or not order or order[index % len(order)] not in nodes:
        state.set(
            _ROUND_ROBIN_ORDER, storage_class.key, (len(nodes), order := _build_round_robin_order(nodes, storage_class))
        )
    return nodes[order[index % len(order)]] if order else None


def _build_round_robin_order(nodes: Mapping[str, Node], storage_class: StorageClass) -> tuple[str, ...]:
    """Return the nodes that `storage_class` allows, alternating zones. Tainted or cordoned nodes are a fallback."""
    terms = storage_class.allowed_topologies
    allowed = [
        node for _, node in sorted(nodes.items()) if not terms or any(_matches_term(term, node) for term in terms)
    ]
    zones: dict[str, list[str]] = {}
    for node in [node for node in allowed if not node.spec.taints and not node.spec.unschedulable] or allowed:
        zones.setdefault(node.zone, []).append(node.key)
    groups = [zones[zone] for zone in sorted(zones) if zone or len(zones) == 1]
    return tuple(group[row % len(group)] for row in range(max(map(len, groups), default=0)) for group in groups)


def _matches_term(term: TopologyTerm, node: Node) -> bool:
    return all(
        node.metadata.labels.get(expression.key) in expression.values for expression in term.match_label_expressions
    )


def _get_topology_keys(
    cluster: Cluster, claim: PersistentVolumeClaim, storage_class: StorageClass, node: Node
) -> list[str]:
    """Return the topology keys from CSINode, else from allowedTopologies, else guessed from the provisioner name."""
    name, csi_node = storage_class.provisioner, cluster.store.get(CSINode, node.key)
    for driver in (csi_node.spec.drivers or ()) if csi_node else ():
        if driver.name == name:
            return list(driver.topology_keys or ())
    for term in storage_class.allowed_topologies:
        if _matches_term(term, node):
            return [expression.key for expression in term.match_label_expressions]
    keys: list[str]
    if any(substring in name for substring in _NETWORK_PROVISIONERS):
        accessibility, keys = "be reachable from every node", []
    elif any(substring in name for substring in _NODE_LOCAL_PROVISIONERS):
        accessibility, keys = "stay on one node", [HOSTNAME_LABEL]
    elif any(mode in _SHARED_MODES for mode in claim.spec.access_modes):
        accessibility, keys = "be reachable from every node if they are shared", []
    else:
        accessibility, keys = "stay in one zone", [ZONE if ZONE in node.metadata.labels else BETA_ZONE]
    if name != _ASSUMED_PROVISIONER:
        cluster.record_assumption(
            f"Volumes of StorageClass {storage_class.key} ({name}) are assumed to {accessibility}."
        )
    return keys
