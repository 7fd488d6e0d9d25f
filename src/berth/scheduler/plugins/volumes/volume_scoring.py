"""The score of VolumeBinding: a node scores higher where the delayed claims leave more of their storage free."""

from collections import defaultdict

import numpy as np

from berth.api.meta.quantities import parse_milli
from berth.api.meta.selectors import compile_selector
from berth.scheduler.cache.arrays import Amounts, Scores
from berth.scheduler.framework.plugin import MAX_SCORE
from berth.scheduler.plugins.volumes.claim_matching import ClaimMatch, get_provisionable_size, reports_capacity
from berth.scheduler.plugins.volumes.lister import VolumeLister
from berth.scheduler.plugins.volumes.volume_index import get_requested_storage, get_volume_capacity

type _ClassUsage = defaultdict[str, Amounts]  # by class; rows are the claim count, requested bytes and capacity


def score_storage(storage: VolumeLister, matches: list[ClaimMatch]) -> Scores:
    """Where any claim matches an existing volume, only such claims count. Elsewhere, those to be provisioned do."""
    node_count = storage.cache.nodes.size
    static: _ClassUsage = defaultdict(lambda: np.zeros((3, node_count)))
    dynamic: _ClassUsage = defaultdict(lambda: np.zeros((3, node_count)))
    has_static_match = np.zeros(node_count, bool)
    for match in matches:
        claim, is_matched, requested_storage = (
            match.claim,
            match.choices >= 0,
            _to_bytes(get_requested_storage(match.claim)),
        )
        capacities = np.zeros(node_count)
        for index in set(match.choices[is_matched].tolist()):
            capacities[match.choices == index] = _to_bytes(get_volume_capacity(match.volumes[index]))
        static[claim.class_name] += np.stack([is_matched, is_matched * float(requested_storage), capacities])
        has_static_match |= is_matched
        if reports_capacity(storage, claim, storage.classes[claim.class_name]):
            dynamic[claim.class_name][:2] += np.array([[1], [float(requested_storage)]])
            dynamic[claim.class_name][2] = _find_reported_capacity(storage, match)
    scores: Scores = np.where(has_static_match, _average_scores(static), _average_scores(dynamic)).astype(np.int32)
    return scores


def _find_reported_capacity(storage: VolumeLister, match: ClaimMatch) -> Amounts:
    """kube-scheduler takes any adequate CSIStorageCapacity of a node; berth takes the first by name."""
    nodes, requested = storage.cache.nodes, get_requested_storage(match.claim)
    capacities = np.zeros(nodes.size)
    for _, report in sorted(storage.capacities.items(), reverse=True):
        if report.storage_class_name == match.claim.class_name and (get_provisionable_size(report) or -1) >= requested:
            rows = nodes.match_requirements(compile_selector(report.node_topology).requirements)
            capacities[rows] = _to_bytes(parse_milli(report.capacity or 0))
    return capacities


def _average_scores(usage: _ClassUsage) -> Amounts:
    total, class_count = np.zeros(1), np.zeros(1)
    for claim_count, requested, capacity in usage.values():
        utilization = np.where(requested < capacity, requested * MAX_SCORE // np.maximum(capacity, 1), MAX_SCORE)
        total, class_count = total + (MAX_SCORE - utilization) * (claim_count > 0), class_count + (claim_count > 0)
    average: Amounts = np.floor(total / np.maximum(class_count, 1) + 0.5)
    return average


def _to_bytes(milli: int) -> int:
    return -(-milli // 1000)
