"""NodeResourcesBalancedAllocation: a node scores higher where the pod leaves its resources equally utilized."""

import math
from functools import partial

from berth.api.releases import Feature
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Scores
from berth.scheduler.cache.node_table import NodeTable
from berth.scheduler.framework.cycle_state import CycleState, Scorer
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import MAX_SCORE, ExtensionPoint, Handle, Plugin, get_plugin_args
from berth.scheduler.framework.profile import PluginArgs
from berth.scheduler.plugins.resources.scoring import (
    DEFAULT_RESOURCES,
    Numeric,
    Operations,
    Requests,
    ResourceScorer,
    ResourceWeight,
)


class BalancedAllocationArgs(PluginArgs, frozen=True):
    resources: tuple[ResourceWeight, ...] = ()

    def list_scored_resources(self) -> list[str]:
        return [resource.name for resource in self.resources]


class BalancedAllocation(Plugin):
    name = "NodeResourcesBalancedAllocation"
    extension_points = ExtensionPoint.SCORE
    args_type = BalancedAllocationArgs

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        resources = get_plugin_args(handle, self.name, BalancedAllocationArgs).resources or DEFAULT_RESOURCES
        weights = [(resource.name, 1) for resource in resources]
        self._improvement = None
        if Feature.BALANCE_IMPROVEMENT_SCORE in self.cache.release:
            self._improvement = _ImprovementScorer(self.nodes, self.weight, weights)
            self._scorer = self._improvement.scorer
        else:
            self._scorer = ResourceScorer(self.nodes, self.weight, weights, _compute_balance)

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        """A pod that requests none of the resources is not scored."""
        pod_requests = pod.spec.requests
        requests = self._scorer.get_requests(pod_requests, pod_requests.cpu, pod_requests.memory)
        for _, amount in requests:
            if amount > 0:
                state.scorers[self.name] = (
                    self._improvement.bind_requests(requests)
                    if self._improvement
                    else partial(self._scorer.score_nodes, requests)
                )
                return


class _ImprovementScorer:
    """Scores 75 where the pod leaves the balance as it is, and up to 25 more or less where it changes it.

    The balance without the pod is the same for all pods, so a second scorer keeps it and rescores only written rows.
    """

    def __init__(self, nodes: NodeTable, weight: int, resource_weights: list[tuple[str, int]]) -> None:
        self.scorer = ResourceScorer(nodes, weight, resource_weights, self._compute_improvement)
        self._baseline_scorer = ResourceScorer(nodes, 1, (), _compute_baseline)
        self._baseline: Scores | None = None

    def bind_requests(self, requests: Requests) -> Scorer:
        # An infinite amount always exceeds, so the baseline of these resources stays in the one array that is traced.
        return partial(self._score_nodes, requests, [(resource, math.inf) for resource, _ in requests])

    def _score_nodes(self, requests: Requests, baseline_key: Requests, pod: Pod, feasible: FeasibleNodes) -> Scores:
        self._baseline = self._baseline_scorer.score_nodes(baseline_key, pod, feasible)
        return self.scorer.score_nodes(requests, pod, feasible)

    def _compute_improvement(self, operations: Operations, row: int, requests: Requests, may_exceed: bool) -> Numeric:
        score = _compute_balance(operations, row, requests, may_exceed)
        score -= operations.read(self._baseline, row)
        score >>= 1
        return score


def _compute_baseline(operations: Operations, row: int, requests: Requests, may_exceed: bool) -> Numeric:
    """Return the balance without the pod, less the constant term of the improvement."""
    balance = _compute_balance(operations, row, [(resource, None) for resource, _ in requests], may_exceed)
    balance -= 3 * MAX_SCORE // 2
    return balance


def _compute_balance(operations: Operations, row: int, requests: Requests, may_exceed: bool) -> Numeric:
    read, truncate, minimum, _, _, absolute = operations
    fractions, is_on_all_nodes = [], True
    for resource, amount in requests:
        if amount is None:  # the balance without the pod
            fraction = read(resource.column.requested, row) / read(resource.divisor, row)
        else:
            fraction = read(resource.column.requested, row) + amount
            fraction /= read(resource.divisor, row)
        fractions.append(minimum(fraction, 1.0) if may_exceed else fraction)
        is_on_all_nodes = is_on_all_nodes and resource.is_on_all_nodes
    if len(fractions) == 2 and is_on_all_nodes:
        fractions[0] -= fractions[1]
        imbalance = absolute(fractions[0])
    else:
        presence = [read(resource.is_present, row) for resource, _ in requests]
        imbalance = _compute_doubled_deviation(operations, fractions, presence)
    # (1 - imbalance / 2) * 100, to the last bit, in fewer steps.
    imbalance -= 2.0
    imbalance *= -MAX_SCORE / 2
    return truncate(imbalance)


def _compute_doubled_deviation(operations: Operations, fractions: list[Numeric], presence: list[Numeric]) -> Numeric:
    """kube-scheduler takes the difference where a node has two of the resources, and that rounds differently."""
    _, _, minimum, maximum, sqrt, _ = operations
    count, pairs = sum(presence), list(zip(fractions, presence, strict=True))
    mean = sum(fractions) / maximum(count, 1)
    square_sum = sum((fraction - mean) * (fraction - mean) * is_present for fraction, is_present in pairs)
    highest, lowest = fractions[0] * 0.0, fractions[0] * 0.0 + 1.0
    for fraction, is_present in pairs:
        highest, lowest = maximum(highest, fraction), minimum(lowest, fraction + (1 - is_present))
    return (count == 2) * (highest - lowest) + (count > 2) * 2 * sqrt(square_sum / maximum(count, 1))
