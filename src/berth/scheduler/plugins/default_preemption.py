"""DefaultPreemption: which lower-priority pods to evict, and on which node.

Every node is tried at once: all lower-priority pods are removed, then reprieved one rank at a time wherever the
incoming pod still fits. kube-scheduler compares a sample of a large cluster; berth compares every node.
"""

import heapq
import math
from collections import Counter
from collections.abc import Hashable
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from berth.api.disruption_reasons import PREEMPTION_BY_SCHEDULER
from berth.api.meta.objects import Condition, find_condition
from berth.api.meta.selectors import EVERYTHING, compile_selector
from berth.api.meta.timestamps import parse_timestamp
from berth.api.releases import Feature
from berth.api.types.pods import DISRUPTION_TARGET, Pod, build_disruption_target
from berth.api.types.policy import PodDisruptionBudget
from berth.scheduler.cache.arrays import Mask
from berth.scheduler.cache.cache import SchedulerCache
from berth.scheduler.cache.pod_deltas import PodDelta, PodRows
from berth.scheduler.framework.diagnosis import Diagnosis, count_nodes_by_message
from berth.scheduler.framework.lister import Lister, SelectingObjects
from berth.scheduler.framework.plugin import ExtensionPoint, FilterRunner, Handle, Plugin
from berth.scheduler.framework.results import PluginError, PostFilterResult, Preemption, format_fit_error

_NOT_HELPFUL = "Preemption is not helpful for scheduling"
_NO_VICTIMS = "No preemption victims found for incoming pod"


class BudgetLister(Lister):
    kinds = (PodDisruptionBudget,)

    def __init__(self, cache: SchedulerCache) -> None:
        super().__init__(cache)
        self.budgets: SelectingObjects[PodDisruptionBudget] = SelectingObjects()
        self.generation = 0

    def update_object(self, changed: PodDisruptionBudget, *, is_deleted: bool) -> None:
        self.budgets.set_selector(
            changed, EVERYTHING if is_deleted else compile_selector(changed.spec.selector), changed
        )
        self.generation += 1


class _PotentialVictim(NamedTuple):
    pod: Pod
    violates_budget: bool


class _Candidate(NamedTuple):
    """The preemption on one node, ordered so that the least disruptive compares lowest."""

    budget_violation_count: int
    highest_priority: int
    priority_sum: int
    victim_count: int
    negated_start_time: float
    row: int
    serial_number: int  # so that `victims` is never compared
    victims: tuple[Pod, ...]


class DefaultPreemption(Plugin):
    """Between replicas of one preemptor, only the nodes that changed are evaluated again."""

    name = "DefaultPreemption"
    extension_points = ExtensionPoint.POST_FILTER
    lister_types = (BudgetLister,)

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._budget_lister = handle.get_lister(BudgetLister)
        self._min_priority = self.nodes.create_column(math.inf)
        self._serial_numbers = count()
        self._cached_for: tuple[Hashable, Pod] | None = None  # the pod keeps its signature valid
        self._evaluated: Mask = np.zeros(0, bool)
        self._candidates: dict[int, _Candidate] = {}
        self._candidate_heap: list[_Candidate] = []  # may hold candidates that have been discarded
        self._failed_nodes: dict[str, Mask] = {}  # by message

    def run_post_filter(self, pod: Pod, diagnosis: Diagnosis | None, runner: FilterRunner) -> PostFilterResult:
        node_count = self.nodes.size
        if reason := self._get_ineligibility_reason(pod, diagnosis):
            return PostFilterResult(f"preemption: {reason}")
        if diagnosis is None:
            return PostFilterResult(f"preemption: {format_fit_error(node_count, {_NOT_HELPFUL: node_count})}")
        self._discard_stale_candidates(pod, runner)
        resolvable_nodes = diagnosis.resolvable
        has_victims = resolvable_nodes & (self._min_priority.values < pod.priority)
        errors: list[str] = []
        if (unevaluated_nodes := has_victims & ~self._evaluated).any():
            errors = self._select_victims(pod, unevaluated_nodes, runner)
        for row in (self._evaluated & ~has_victims).nonzero()[0].tolist():
            self._discard_row(row)
        if self._candidates:
            preemption, message = self._choose_candidate(pod), ""
            if Feature.PREEMPTION_RESULT_MESSAGE in self.cache.release:
                message = f"preemption: found a potential placement for pod on node {preemption.node}, "
                message += f"preempting {len(preemption.victims)} victims"
            return PostFilterResult(message, preemption, depends_on_all_filters=True)
        if errors:
            raise PluginError(f"preemption: {errors[0]}" if len(errors) == 1 else f"preemption: [{', '.join(errors)}]")
        nodes_by_message = {
            _NOT_HELPFUL: ~resolvable_nodes,
            _NO_VICTIMS: resolvable_nodes & ~has_victims,
            **self._failed_nodes,
        }
        return PostFilterResult(
            f"preemption: {format_fit_error(node_count, count_nodes_by_message(nodes_by_message))}",
            clears_nomination=bool(pod.status.nominated_node_name),
            depends_on_all_filters=bool(has_victims.any()),  # without its victims, a node may fail a later filter
        )

    def _get_ineligibility_reason(self, pod: Pod, diagnosis: Diagnosis | None) -> str | None:
        if pod.spec.preemption_policy == "Never":
            return "not eligible due to preemptionPolicy=Never."
        info = self.cache.infos.get(pod.status.nominated_node_name)
        if diagnosis is None or info is None or info.row < 0 or not diagnosis.resolvable[info.row]:
            return None
        if any(other.priority < pod.priority and is_terminating_by_preemption(other) for other in info.pods.values()):
            return "not eligible due to a terminating pod on the nominated node."
        return None

    def _choose_candidate(self, pod: Pod) -> Preemption:
        if len(self._candidate_heap) > 2 * len(self._candidates):
            self._candidate_heap = sorted(self._candidates.values())
        while self._candidates.get((best_candidate := self._candidate_heap[0]).row) is not best_candidate:
            heapq.heappop(self._candidate_heap)
        node_name = self.nodes.names[best_candidate.row]
        nominated_pods = self.cache.nominator.list_pods_on(node_name)
        displaced_pods = tuple(other for other in nominated_pods if other.priority < pod.priority)
        return Preemption(node_name, best_candidate.victims, displaced_pods, best_candidate.budget_violation_count)

    def _discard_stale_candidates(self, pod: Pod, runner: FilterRunner) -> None:
        cache_key = (runner.get_signature(pod), self._budget_lister.generation, self.nodes.generation)
        is_cacheable = not runner.has_cross_node_dependency(pod)
        if not is_cacheable or self._cached_for is None or self._cached_for[0] != cache_key:
            self._evaluated, self._candidates = ~self.nodes.all_nodes, {}
            self._candidate_heap, self._failed_nodes = [], {}
        self._cached_for = (cache_key, pod) if is_cacheable else None
        changed_names = self.cache.pop_changed_nodes(self)
        for info in self.nodes.infos if changed_names is None else map(self.cache.infos.get, changed_names):
            if info is not None and info.row >= 0:
                priorities = [other.priority for other in info.pods.values()]
                self._min_priority.values[info.row] = min(priorities, default=math.inf)
                self._discard_row(info.row)

    def _discard_row(self, row: int) -> None:
        self._evaluated[row] = False
        self._candidates.pop(row, None)
        for nodes in self._failed_nodes.values():
            nodes[row] = False

    def _select_victims(self, pod: Pod, nodes: Mask, runner: FilterRunner) -> list[str]:
        """Record a candidate, or the reason against one, for each of `nodes`. Return the distinct filter errors."""
        by_row = {row: self._list_potential_victims(pod, row) for row in nodes.nonzero()[0].tolist()}
        pod_rows = PodRows(
            [victim.pod for victims in by_row.values() for victim in victims],
            [row for row, victims in by_row.items() for _ in victims],
        )
        ranks = np.array([rank for victims in by_row.values() for rank in range(len(victims))])
        signs = np.full(len(ranks), -1.0)
        build_removal = partial(PodDelta, self.nodes.size, pod_rows, signs)
        state = runner.get_cycle_state(pod)
        results = runner.run_filters(pod, build_removal(), state)
        nodes_by_message = runner.diagnose_results(results, nodes).nodes_by_message
        errors = {
            result.format_error(row): None
            for result in results
            if result.format_error is not None and result.message in nodes_by_message
            for row in (result.rejected & nodes_by_message[result.message]).nonzero()[0].tolist()
        }
        if errors:  # they name the claims of this pod, so the next replica must evaluate the nodes again
            self._cached_for = None
        for message, failed_nodes in nodes_by_message.items():
            self._failed_nodes[message] = self._failed_nodes.get(message, failed_nodes) | failed_nodes
        self._evaluated |= nodes
        feasible = nodes & ~runner.merge_rejected(results)
        ranks[~feasible[pod_rows.rows]] = -1
        for rank in range(ranks.max() + 1):
            reprieved = (ranks == rank).nonzero()[0]
            signs[reprieved] = 0.0
            rejected_nodes = runner.merge_rejected(runner.run_dynamic_filters(pod, state, build_removal()))
            signs[reprieved[rejected_nodes[pod_rows.rows[reprieved]]]] = -1.0
        is_removed = iter(signs.tolist())
        for row, potential_victims in by_row.items():
            victims = [victim for victim in potential_victims if next(is_removed)]
            if victims and feasible[row]:
                self._candidates[row] = _build_candidate(row, next(self._serial_numbers), victims)
                heapq.heappush(self._candidate_heap, self._candidates[row])
        return list(errors)

    def _list_potential_victims(self, pod: Pod, row: int) -> list[_PotentialVictim]:
        """Return the lower-priority pods on a node, in the order in which they may be reprieved."""
        priority, budgets = pod.priority, self._budget_lister.budgets.index
        others = [other for other in self.nodes.infos[row].pods.values() if other.priority < priority]
        others.sort(key=_get_importance_key)
        if not budgets:
            return [_PotentialVictim(other, False) for other in others]
        disruption_counts: Counter[str] = Counter()
        victims = []
        for other in others:
            metadata, violates_budget = other.metadata, False
            for budget in budgets.find_matching(metadata.namespace, metadata.labels) if metadata.labels else ():
                if metadata.name not in budget.status.disrupted_pods:
                    disruption_counts[budget.key] += 1
                    violates_budget |= disruption_counts[budget.key] > budget.status.disruptions_allowed
                if violates_budget and Feature.SINGLE_BUDGET_VIOLATION in self.cache.release:
                    break
            victims.append(_PotentialVictim(other, violates_budget))
        return sorted(victims, key=lambda victim: not victim.violates_budget)


def build_victim_condition(preemptor: Pod, timestamp: str | None = None) -> Condition:
    """Return the DisruptionTarget condition that each victim of `preemptor` gets."""
    message = f"{preemptor.spec.scheduler_name}: preempting to accommodate a higher priority pod"
    return build_disruption_target(PREEMPTION_BY_SCHEDULER, message, timestamp)


def is_terminating_by_preemption(pod: Pod) -> bool:
    target = find_condition(pod.status.conditions, DISRUPTION_TARGET) if pod.terminating else None
    return target is not None and target.status == "True" and target.reason == PREEMPTION_BY_SCHEDULER


def _build_candidate(row: int, serial_number: int, victims: list[_PotentialVictim]) -> _Candidate:
    pods = tuple(sorted([victim.pod for victim in victims], key=_get_importance_key))
    violation_count = sum(victim.violates_budget for victim in victims)
    priority_sum, start_time = sum(pod.priority + 2**31 for pod in pods), _get_importance_key(pods[0])[1]
    return _Candidate(violation_count, pods[0].priority, priority_sum, len(pods), -start_time, row, serial_number, pods)


def _get_importance_key(pod: Pod) -> tuple[int, float, str]:
    """Sort by descending priority, then by start time. A pod that has not started counts as starting last."""
    start_time = pod.status.start_time
    return -pod.priority, parse_timestamp(start_time) if start_time else math.inf, pod.key
