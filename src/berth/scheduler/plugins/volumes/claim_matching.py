"""For claims with delayed binding: which volume each would take on each node, or whether one can be provisioned."""

from bisect import bisect_left
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from berth.api.meta.quantities import parse_milli
from berth.api.meta.selectors import Requirement, compile_selector
from berth.api.types.pods import Pod
from berth.api.types.storage import (
    NO_PROVISIONER,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from berth.api.well_known import SELECTED_NODE_ANNOTATION
from berth.scheduler.cache.arrays import Mask, Rows
from berth.scheduler.cache.exclusive_resources import list_claim_keys
from berth.scheduler.cache.node_table import NodeTable
from berth.scheduler.plugins.volumes.lister import VolumeLister
from berth.scheduler.plugins.volumes.volume_index import can_bind_reserved_volume, get_requested_storage
from berth.scheduler.plugins.volumes.volume_topology import get_volume_selector


class ClaimMatch(NamedTuple):
    claim: PersistentVolumeClaim
    volumes: list[PersistentVolume]
    choices: Rows  # for each node, an index into `volumes`, or -1


def match_claims(storage: VolumeLister, pod: Pod) -> list[ClaimMatch]:
    """The smallest claim of `pod` chooses first, and takes the smallest volume that satisfies it.

    kube-scheduler looks for a volume for each mention of a claim, so a pod that lists one twice needs two.
    """
    referenced_claims = [storage.claims[key] for key in list_claim_keys(pod) if key in storage.claims]
    matches: list[ClaimMatch] = []
    for claim in sorted(filter(storage.has_delayed_binding, referenced_claims), key=get_requested_storage):
        matches.append(_match_claim(storage, claim, matches))
    return matches


def find_provisionable_nodes(nodes: NodeTable, storage_class: StorageClass) -> Mask:
    if storage_class.provisioner in ("", NO_PROVISIONER):
        return ~nodes.all_nodes
    mask = ~nodes.all_nodes if storage_class.allowed_topologies else nodes.all_nodes
    for term in storage_class.allowed_topologies:
        if expressions := term.match_label_expressions:
            mask |= nodes.match_requirements(Requirement(label.key, "In", label.values) for label in expressions)
    return mask


def find_nodes_with_capacity(storage: VolumeLister, claim: PersistentVolumeClaim, storage_class: StorageClass) -> Mask:
    cache = storage.capacity_ranks
    if not reports_capacity(storage, claim, storage_class):
        return storage.cache.nodes.all_nodes
    sizes, ranks = cache.get(storage_class.key) or cache.put(
        storage_class.key, _rank_capacities(storage, storage_class)
    )
    return ranks > bisect_left(sizes, get_requested_storage(claim))


def reports_capacity(storage: VolumeLister, claim: PersistentVolumeClaim, storage_class: StorageClass) -> bool:
    """Return whether CSIStorageCapacity objects decide where `claim` can be provisioned."""
    driver = storage.drivers.get(storage_class.provisioner)
    return driver is not None and driver.spec.storage_capacity and "storage" in claim.spec.resources.requests


def get_provisionable_size(capacity: CSIStorageCapacity) -> int | None:
    size = capacity.capacity if capacity.maximum_volume_size is None else capacity.maximum_volume_size
    return None if size is None else parse_milli(size)


def _match_claim(storage: VolumeLister, claim: PersistentVolumeClaim, earlier: list[ClaimMatch]) -> ClaimMatch:
    nodes = storage.cache.nodes
    choices = np.full(nodes.size, -1, np.intp)
    if SELECTED_NODE_ANNOTATION in claim.metadata.annotations:
        return ClaimMatch(claim, [], choices)
    for volume in storage.volumes_by_claim.get(claim.key, {}).values():
        is_reserved = volume.spec.claim_ref is not None and volume.spec.claim_ref.uid in ("", claim.metadata.uid)
        if is_reserved and volume.class_name == claim.class_name and can_bind_reserved_volume(volume, claim):
            if not any(match.claim is claim for match in earlier):
                choices[nodes.match_selector(get_volume_selector(volume))] = 0
            return ClaimMatch(claim, [volume], choices)
    if (index := storage.get_available_volumes(claim.class_name)) is None:
        return ClaimMatch(claim, [], choices)
    earlier_choices = [match.choices for match in earlier if match.volumes is index.volumes]
    return ClaimMatch(claim, index.volumes, index.choose_volumes(claim, earlier_choices))


def _rank_capacities(storage: VolumeLister, storage_class: StorageClass) -> tuple[list[int], Rows]:
    """Return the reported sizes in ascending order, and how many of them each node can provision."""
    reports, nodes = [], storage.cache.nodes
    for capacity in storage.capacities.values():
        size = get_provisionable_size(capacity)
        if capacity.storage_class_name == storage_class.key and size is not None:
            reports.append((size, compile_selector(capacity.node_topology)))
    reports.sort(key=itemgetter(0))
    ranks = np.zeros(nodes.size, np.intp)
    for rank, (_, topology) in enumerate(reports, 1):
        ranks[nodes.match_requirements(topology.requirements)] = rank
    return [size for size, _ in reports], ranks
