"""Infers the claims and volumes of running pods in a snapshot that lists none, so that the pods can be replaced."""

from collections import defaultdict

from berth.api.meta.objects import Labels, ObjectMeta
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.types.storage import (
    ClaimSpec,
    ClaimStatus,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    PersistentVolumeStatus,
)
from berth.api.well_known import BETA_ZONE, BIND_COMPLETED_ANNOTATION, ZONE
from berth.simulator.apiserver.names import generate_uid
from berth.simulator.cluster import Cluster
from berth.simulator.controllers.volumes.binder import list_claim_keys
from berth.simulator.controllers.volumes.provisioner import build_claim_reference, build_volume_affinity

_RUNNING_PHASES = ("Running", "")  # a bound pod that is written with no status is running


def restore_volumes(cluster: Cluster) -> None:
    store = cluster.store
    if store.get_all(PersistentVolume):
        return
    nodes_by_claim: defaultdict[str, list[Node]] = defaultdict(list)
    for pod in [pod for pod in store.get_all(Pod).values() if pod.node and pod.status.phase in _RUNNING_PHASES]:
        for key in list_claim_keys(pod):
            if node := store.get(Node, pod.node):
                nodes_by_claim[key].append(node)
    has_input_claims = bool(store.get_all(PersistentVolumeClaim))
    for key, nodes in nodes_by_claim.items():
        claim = store.get(PersistentVolumeClaim, key) if has_input_claims else store.put(_build_claim(cluster, key))
        if claim is not None and claim.spec.volume_name:
            store.put(_build_volume(cluster, claim, _get_shared_zone(nodes)))
            cluster.record_assumption(
                "The volumes of running pods are not listed: each is assumed to stay in its pod's zone."
            )


def _build_claim(cluster: Cluster, key: str) -> PersistentVolumeClaim:
    namespace, _, name = key.partition("/")
    uid = generate_uid(cluster)
    return PersistentVolumeClaim(
        metadata=ObjectMeta(
            name, namespace, uid, annotations={BIND_COMPLETED_ANNOTATION: "yes"}, creation_timestamp=cluster.timestamp
        ),
        spec=ClaimSpec(("ReadWriteOnce",), storage_class_name="", volume_name=f"pvc-{uid}"),
        status=ClaimStatus("Bound"),
    )


def _build_volume(cluster: Cluster, claim: PersistentVolumeClaim, topology: Labels) -> PersistentVolume:
    spec = PersistentVolumeSpec(
        capacity=claim.status.capacity or claim.spec.resources.requests,
        access_modes=claim.spec.access_modes,
        claim_ref=build_claim_reference(claim),
        node_affinity=None if "ReadWriteMany" in claim.spec.access_modes else build_volume_affinity(topology),
        storage_class_name=claim.class_name,
        volume_mode=claim.spec.volume_mode,
    )
    meta = ObjectMeta(claim.spec.volume_name, uid=generate_uid(cluster), creation_timestamp=cluster.timestamp)
    return PersistentVolume(metadata=meta, spec=spec, status=PersistentVolumeStatus("Bound"))


def _get_shared_zone(nodes: list[Node]) -> Labels:
    """Return the zone label that all of `nodes` share, or {} if there is none."""
    first_node = nodes[0]
    if not first_node.zone or any(node.zone != first_node.zone for node in nodes):
        return {}
    return {ZONE if ZONE in first_node.metadata.labels else BETA_ZONE: first_node.zone}
