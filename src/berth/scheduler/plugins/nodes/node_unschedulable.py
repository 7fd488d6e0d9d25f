"""NodeUnschedulable: a cordoned node takes only pods that tolerate the cordon."""

from berth.api.types.nodes import NO_SCHEDULE, Taint, find_toleration
from berth.api.types.pods import Pod
from berth.api.well_known import UNSCHEDULABLE_TAINT
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.cache.node_info import CORDON
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import ExtensionPoint, Handle, Plugin
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult

_UNSCHEDULABLE_TAINT = Taint(UNSCHEDULABLE_TAINT, effect=NO_SCHEDULE)


class NodeUnschedulable(Plugin):
    name = "NodeUnschedulable"
    extension_points = ExtensionPoint.FILTER

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._results: BoundedCache[None, list[FilterResult]] = self.cache.taints.create_cache()

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        results = self._results[None] if self._results else self._results.put(None, self._filter_cordoned())
        if results and find_toleration(_UNSCHEDULABLE_TAINT, pod.spec.tolerations) is None:
            state.static_results += results

    def _filter_cordoned(self) -> list[FilterResult]:
        cordoned_nodes = self.cache.taints.match_taint(CORDON)
        if not self.filter_enabled or not cordoned_nodes.any():
            return []
        reasons = [FailureReason(self.name, "the node is cordoned", FailureCause.CORDON)]
        return [FilterResult(self.name, cordoned_nodes, "node(s) were unschedulable", lambda _: reasons)]
