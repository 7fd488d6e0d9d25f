"""NodeResourcesFit: a pod fits where its requests are free. The scoring strategy ranks nodes by utilization."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from berth.api.meta.quantities import format_resource_amount
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import Amounts
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import MAX_SCORE, ExtensionPoint, Handle, Plugin, get_plugin_args
from berth.scheduler.framework.profile import PluginArgs
from berth.scheduler.framework.queueing_hints import ClusterEvent, NodeSet, QueueingHint
from berth.scheduler.framework.reasons import FailureCause, FailureReason, InsufficientResource
from berth.scheduler.framework.results import FilterResult
from berth.scheduler.plugins.devices.lister import DeviceLister
from berth.scheduler.plugins.resources.scoring import (
    DEFAULT_RESOURCES,
    Numeric,
    Operations,
    Requests,
    ResourceScorer,
    ResourceWeight,
)


class ShapePoint(PluginArgs, frozen=True):
    utilization: Annotated[int, Meta(ge=0, le=100)] = 0
    score: Annotated[int, Meta(ge=0, le=10)] = 0


class RequestedToCapacityRatio(PluginArgs, frozen=True):
    shape: tuple[ShapePoint, ...] = ()


class ScoringStrategy(PluginArgs, frozen=True):
    type: Literal["LeastAllocated", "MostAllocated", "RequestedToCapacityRatio"]
    resources: tuple[ResourceWeight, ...] = ()
    requested_to_capacity_ratio: RequestedToCapacityRatio = RequestedToCapacityRatio()


class NodeResourcesFitArgs(PluginArgs, frozen=True):
    scoring_strategy: ScoringStrategy = ScoringStrategy("LeastAllocated")
    ignored_resources: frozenset[str] = frozenset()
    ignored_resource_groups: frozenset[str] = frozenset()

    def list_scored_resources(self) -> list[str]:
        return [resource.name for resource in self.scoring_strategy.resources]

    def __post_init__(self) -> None:
        strategy = self.scoring_strategy
        utilizations = [point.utilization for point in strategy.requested_to_capacity_ratio.shape]
        if strategy.type == "RequestedToCapacityRatio" and (
            not utilizations or utilizations != sorted({*utilizations})
        ):
            raise ValueError("requestedToCapacityRatio.shape needs points in rising order of utilization")


class NodeResourcesFit(Plugin):
    name = "NodeResourcesFit"
    extension_points = ExtensionPoint.FILTER | ExtensionPoint.SCORE
    stateful_points = ExtensionPoint.FILTER
    args_type = NodeResourcesFitArgs
    lister_types = (DeviceLister,)
    requeue_events = ClusterEvent.POD_REMOVED | ClusterEvent.DEVICES_CHANGED
    reports_every_result = True

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._args = get_plugin_args(handle, self.name, NodeResourcesFitArgs)
        self._devices, strategy = handle.get_lister(DeviceLister), self._args.scoring_strategy
        self._strategy = strategy.type
        self._shape = [(point.utilization, point.score * 10) for point in strategy.requested_to_capacity_ratio.shape]
        weights = [(resource.name, resource.weight or 1) for resource in strategy.resources or DEFAULT_RESOURCES]
        self._scorer = ResourceScorer(self.nodes, self.weight, weights, self._compute_score, float(MAX_SCORE))

    def get_queueing_hints(self, pod: Pod, nodes: NodeSet | None) -> Iterator[QueueingHint]:
        yield QueueingHint(ClusterEvent.POD_REMOVED, nodes=nodes)
        if pod.spec.requests.other_resources:  # a new device class may serve one of them
            yield QueueingHint(ClusterEvent.DEVICES_CHANGED)

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        pod_requests = pod.spec.requests
        cpu, memory = pod_requests.non_zero_incoming
        if self.weight and (requests := self._scorer.get_requests(pod_requests, cpu, memory)):
            state.scorers[self.name] = partial(self._scorer.score_nodes, requests)
        if self.filter_enabled:
            state.filters.append(self.filter_nodes)

    def filter_nodes(self, pod: Pod, delta: PodDelta | None) -> Sequence[FilterResult]:
        requests, nodes = pod.spec.requests, self.nodes
        fits_everywhere = requests.cpu <= nodes.cpu.min_free and requests.memory <= nodes.memory.min_free
        if fits_everywhere and nodes.pods.min_free >= 1 and delta is None and not requests.other_resources:
            return ()
        results = []
        for resource, requested in requests.items():
            column = nodes.get_resource_column(resource)
            if not requested or (delta is None and requested <= column.min_free) or self._is_ignored(resource):
                continue
            free = column.allocatable - column.requested
            if delta is not None:
                free -= delta.sum_by_node(resource, partial(self._get_request, resource))
            rejected = free < requested
            if resource in self._devices.extended_classes:  # where a node has none, DynamicResources decides
                rejected &= column.allocatable > 0
            if np.count_nonzero(rejected):
                message = "Too many pods" if resource == "pods" else f"Insufficient {resource}"
                resolvable = (
                    resource == "pods" or requested <= column.min_allocatable or column.allocatable >= requested
                )
                explain_row = partial(self._explain_row, resource, requested, free)
                results.append(FilterResult(self.name, rejected, message, explain_row, resolvable))
            elif delta is None:
                column.recompute_min_free()
        return results

    def _compute_score(self, operations: Operations, row: int, requests: Requests, may_exceed: bool) -> Numeric:
        read, truncate, minimum, maximum, _, _ = operations
        strategy = self._strategy
        total: Numeric = None
        weight_sum: Numeric = 0
        for resource, amount in requests:
            percentage = read(resource.column.non_zero_free_x100, row) - amount
            if may_exceed:
                percentage = maximum(percentage, 0.0)
            if strategy != "LeastAllocated":
                percentage = read(resource.column.allocatable, row) * MAX_SCORE - percentage
            percentage /= read(resource.divisor, row)
            score, weight = truncate(percentage), 1 if resource.is_on_all_nodes else read(resource.is_present, row)
            if strategy == "RequestedToCapacityRatio":
                score = self._apply_shape(operations, score) * weight
                weight = minimum(score, 1)
            if resource.weight != 1:
                score, weight = score * resource.weight, weight * resource.weight
            total, weight_sum = score if total is None else total + score, weight_sum + weight
        weight_sum = max(weight_sum, 1) if type(weight_sum) is int else maximum(weight_sum, 1)
        if strategy == "RequestedToCapacityRatio":
            return (2 * total + weight_sum) // (2 * weight_sum)
        return total // weight_sum

    def _apply_shape(self, operations: Operations, utilization: Numeric) -> Numeric:
        """Interpolate the shape: each segment adds as much of its rise as `utilization` has covered."""
        score: Numeric = self._shape[0][1] + 0 * utilization
        for (start, start_score), (end, end_score) in pairwise(self._shape):
            covered = operations.maximum(operations.minimum(utilization, end), start) - start
            score = score + operations.truncate((end_score - start_score) * covered / (end - start))
        return score

    def _is_ignored(self, resource: str) -> bool:
        group, separator, _ = resource.partition("/")
        is_listed = resource in self._args.ignored_resources or group in self._args.ignored_resource_groups
        return is_listed and bool(separator) and "kubernetes.io/" not in resource

    def _explain_row(self, resource: str, requested: int, free_by_row: Amounts, row: int) -> Iterator[FailureReason]:
        allocatable, free = self.nodes.get_resource_column(resource).exact_allocatable[row], int(free_by_row[row])
        format_amount = partial(format_resource_amount, resource)
        if resource == "pods":
            text = f"the node is full: it has {allocatable - free} pods and allows {allocatable}"
        elif not allocatable:
            text = f"the pod needs {format_amount(requested)} {resource}, and the node has none"
        else:
            text = f"{resource} is {format_amount(requested - free)} short: the pod needs {format_amount(requested)}, "
            text += f"and {format_amount(max(free, 0))} of {format_amount(allocatable)} is free"
            if reserved := allocatable - self.nodes.infos[row].get_requested(resource) - free:
                text += f" after {format_amount(reserved)} kept for nominated pods"
        subject = InsufficientResource(resource, requested, free, allocatable)
        yield FailureReason(self.name, text, FailureCause.INSUFFICIENT_RESOURCE, subject)

    def _get_request(self, resource: str, pod: Pod) -> int:
        return pod.get_requests(self.cache.release).get_amount(resource)
