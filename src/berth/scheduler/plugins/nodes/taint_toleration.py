"""TaintToleration: an untolerated taint rejects a node, or lowers its score if its effect is PreferNoSchedule."""

from collections.abc import Iterator
from functools import partial

from berth.api.types.nodes import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Toleration, find_toleration
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.cache.node_info import get_taints
from berth.scheduler.framework.cycle_state import CycleState, Scorer
from berth.scheduler.framework.plugin import MAX_SCORE, ExtensionPoint, Handle, NormalizedScorer, Plugin
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult

type _Prepared = tuple[list[FilterResult], Scorer | None]


class TaintToleration(Plugin):
    name = "TaintToleration"
    extension_points = ExtensionPoint.FILTER | ExtensionPoint.SCORE
    stateful_points = ExtensionPoint.SCORE
    default_weight = 3

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._prepared: BoundedCache[tuple[Toleration, ...], _Prepared] = self.cache.taints.create_cache()

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        tolerations, cache = pod.spec.tolerations, self._prepared
        results, scorer = cache.get(tolerations) or cache.put(tolerations, self._evaluate_tolerations(tolerations))
        state.static_results += results
        if scorer is not None:
            state.scorers[self.name] = scorer
        elif self.weight:
            state.constant_scores[self.name] = MAX_SCORE * self.weight

    def _evaluate_tolerations(self, tolerations: tuple[Toleration, ...]) -> _Prepared:
        rejected_nodes, explain_row = (
            self.cache.taints.match_untolerated(tolerations),
            partial(self._explain_row, tolerations),
        )
        result = FilterResult(self.name, rejected_nodes, "node(s) had untolerated taint(s)", explain_row)
        raw_scores = self.cache.taints.count_untolerated(tolerations, PREFER_NO_SCHEDULE)
        scorer = NormalizedScorer(raw_scores, self.weight, reverse=True) if self.weight and raw_scores.any() else None
        return [result] if self.filter_enabled and rejected_nodes.any() else [], scorer

    def _explain_row(self, tolerations: tuple[Toleration, ...], row: int) -> Iterator[FailureReason]:
        for taint in get_taints(self.nodes.get_node(row)):
            if taint.effect in (NO_SCHEDULE, NO_EXECUTE) and find_toleration(taint, tolerations) is None:
                yield FailureReason(self.name, f"the taint {taint} is not tolerated", FailureCause.TAINT, taint)
