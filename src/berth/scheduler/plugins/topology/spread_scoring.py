"""The score of soft spread constraints. Each key that a node has adds count × log(domains + 2) + maxSkew − 1."""

import math
from functools import lru_cache

import numpy as np

from berth.api.types.affinity import SpreadConstraint
from berth.api.types.pods import Pod
from berth.api.well_known import HOSTNAME_LABEL
from berth.scheduler.cache.arrays import AMOUNT_DTYPE, SCORE_DTYPE, Amounts, Mask, Scores, to_operand
from berth.scheduler.cache.topology import Topology
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import MAX_SCORE

type CountedConstraint = tuple[SpreadConstraint, Topology, Amounts | None]  # None if no pod matches
_MAX_SKEW_SUM_FOR_INT32 = 1 << 20  # the API accepts any maxSkew, and raw scores are multiplied by 200
_NEGATED_MAX_SCORE = to_operand(-MAX_SCORE, SCORE_DTYPE)


class SpreadScorer:
    """`ignored` nodes score 0. Unless `requires_all_keys`, a node without a key counts as having its empty value."""

    def __init__(
        self, constraints: list[CountedConstraint], ignored: Mask | None, requires_all_keys: bool, weight: Scores
    ) -> None:
        self._ignored, self._weight, self._requires_all_keys = ignored, weight, requires_all_keys
        self._offset: Amounts | float = 0.5  # so that truncation rounds
        fits_int32 = sum(constraint.max_skew for constraint, _, _ in constraints) < _MAX_SKEW_SUM_FOR_INT32
        self._dtype = SCORE_DTYPE if fits_int32 else np.dtype(np.int64)
        self._counts_by_node: list[tuple[Amounts, Mask | None]] = []
        self._counts_by_domain: list[tuple[Amounts, Topology]] = []
        for constraint, topology, counts in constraints:
            has_key = None if topology.covers_all_nodes else ~topology.unlabeled
            self._offset = self._offset + (constraint.max_skew - 1) * (1 if has_key is None else has_key)
            if counts is not None and constraint.topology_key == HOSTNAME_LABEL:
                self._counts_by_node.append((counts[:-1], has_key))
            elif counts is not None:
                self._counts_by_domain.append((counts, topology))

    def score_nodes(self, pod: Pod, feasible: FeasibleNodes) -> Scores | int:
        if self._ignored is not None:
            feasible = FeasibleNodes(feasible.rejected | self._ignored)
            if not feasible.count:
                return 0
        scores = self._compute_raw_scores(feasible)
        minimum, maximum = feasible.find_min_and_max(scores)
        if maximum:
            scores *= _NEGATED_MAX_SCORE
            scores += MAX_SCORE * (maximum + minimum)
            scores //= maximum
        else:
            scores.fill(MAX_SCORE)
        scores *= self._weight
        if self._ignored is not None:
            scores[self._ignored] = 0
        return scores if self._dtype is SCORE_DTYPE else scores.astype(SCORE_DTYPE)

    def _compute_raw_scores(self, feasible: FeasibleNodes) -> Scores:
        total, offset = None, self._offset
        for counts, topology in self._counts_by_domain:
            domain_count = feasible.count_domains(topology if self._requires_all_keys else topology.with_empty_value)
            by_domain = counts * _get_pod_weight(domain_count)
            if total is None and isinstance(offset, float):
                by_domain += offset  # cheaper here than on every node
                total = topology.expand_to_nodes(by_domain)
            else:
                total = topology.expand_to_nodes(by_domain) + (offset if total is None else total)
        for counts, has_key in self._counts_by_node:
            by_node = (counts if has_key is None else counts * has_key).astype(AMOUNT_DTYPE)
            by_node *= _get_pod_weight(feasible.count)
            by_node += offset if total is None else total
            total = by_node
        return np.asarray(offset if total is None else total).astype(self._dtype)


@lru_cache(maxsize=1 << 10)
def _get_pod_weight(domain_count: int) -> Amounts:
    return to_operand(math.log(domain_count + 2), AMOUNT_DTYPE)
