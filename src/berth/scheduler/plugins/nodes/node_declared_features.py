"""NodeDeclaredFeatures: a pod that needs a kubelet feature is feasible only on nodes that declare it."""

from collections.abc import Iterator

import numpy as np

from berth.api.releases import Feature
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import BoundedCache
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import ExtensionPoint, Handle, Plugin
from berth.scheduler.framework.reasons import FailureCause, FailureReason
from berth.scheduler.framework.results import FilterResult


class NodeDeclaredFeatures(Plugin):
    name = "NodeDeclaredFeatures"
    extension_points = ExtensionPoint.FILTER

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._is_active = self.filter_enabled and Feature.NODE_DECLARED_FEATURES in self.cache.release
        self._results: BoundedCache[str, FilterResult] = self.nodes.create_cache()

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        for feature in pod.spec.required_node_features if self._is_active else ():
            # First in the list, because a result from PreFilter must stay last.
            state.static_results.insert(
                0, self._results.get(feature) or self._results.put(feature, self._filter_by_feature(feature))
            )

    def _filter_by_feature(self, feature: str) -> FilterResult:
        def explain_row(row: int) -> Iterator[FailureReason]:
            text = f"the pod needs the kubelet feature {feature}, which the node does not declare"
            yield FailureReason(self.name, text, FailureCause.NODE_FEATURE, feature)

        nodes = map(self.nodes.get_node, range(self.nodes.size))
        rejected_nodes = np.array([feature not in node.status.declared_features for node in nodes], bool)
        return FilterResult(self.name, rejected_nodes, "node(s) didn't match Pod's required features", explain_row)
