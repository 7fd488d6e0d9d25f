"""Runs the plugins of one profile at each extension point. It names no plugin."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from msgspec.structs import replace

from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import BoundedCache, Mask, Scores
from berth.scheduler.cache.pod_deltas import PodDelta
from berth.scheduler.framework.cycle_state import CycleState, CycleStateCache
from berth.scheduler.framework.diagnosis import Diagnosis
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.plugin import ExtensionPoint, Handle, Plugin
from berth.scheduler.framework.queueing_hints import NodeSet, QueueingHint
from berth.scheduler.framework.results import FilterResult, ObjectWrite, PluginError, PostFilterResult, PreFilterFailure


class Framework:
    def __init__(self, handle: Handle, plugin_types: Iterable[type[Plugin]]) -> None:
        self.cache, self.nodes, self.profile = handle.cache, handle.cache.nodes, (profile := handle.profile)
        self.plugins = {plugin_type.name: plugin_type(handle) for plugin_type in plugin_types}
        plugins = list(self.plugins.values())
        enabled_names = {*profile.pre_filters, *profile.filters, *profile.weights, *profile.reserves}
        enabled_plugins = [plugin for plugin in plugins if plugin.name in enabled_names]
        self._all_preparers = [plugin.prepare_pod for plugin in enabled_plugins]
        self._common_preparers = [plugin.prepare_pod for plugin in enabled_plugins if not plugin.needs_ports_or_volumes]
        # A profile cannot lift these two: the API server refuses to bind a gated pod, whatever the scheduler does.
        self._gates = [plugin.is_gated for plugin in plugins if ExtensionPoint.PRE_ENQUEUE in plugin.extension_points]
        self._support_checks = [
            plugin.get_unsupported_reason
            for plugin in plugins
            if type(plugin).get_unsupported_reason is not Plugin.get_unsupported_reason
        ]
        self._signers = [plugin for plugin in enabled_plugins if type(plugin).get_signature is not Plugin.get_signature]
        self._filter_order = {name: index for index, name in enumerate(profile.filters)}
        self._exhaustive_plugins = {plugin.name for plugin in plugins if plugin.reports_every_result}
        self._states = CycleStateCache(self.cache.pod_index)
        taints = self.cache.taints
        self._feasible_by_results: BoundedCache[tuple[FilterResult, ...], FeasibleNodes] = taints.create_cache()
        self._feasible_by_mask_key: BoundedCache[tuple[FeasibleNodes, Hashable], FeasibleNodes] = taints.create_cache()
        self._feasible_by_mask: BoundedCache[bytes, FeasibleNodes] = taints.create_cache()

    def get_plugin[SomePlugin: Plugin](self, plugin_type: type[SomePlugin]) -> SomePlugin:
        plugin = self.plugins[plugin_type.name]
        assert isinstance(plugin, plugin_type)
        return plugin

    def is_gated(self, pod: Pod) -> bool:
        for is_gated in self._gates:  # noqa: SIM110 - `any` with a generator costs more than the checks
            if is_gated(pod):
                return True
        return False

    def get_unsupported_reason(self, pod: Pod) -> str | None:
        for get_reason in self._support_checks:
            if reason := get_reason(pod):
                return reason
        return None

    def get_signature(self, pod: Pod) -> Hashable:
        """Return a value that is equal for pods that get equal results. It is valid while `pod.spec` is alive."""
        metadata = pod.metadata
        return (
            id(pod.spec),  # replicas share one spec
            metadata.namespace,
            metadata.owner_references,
            tuple(metadata.labels.items()),
            pod.status.nominated_node_name and (pod.key, pod.status.nominated_node_name),
            *[plugin.get_signature(pod) for plugin in self._signers],
        )

    def get_cycle_state(self, pod: Pod) -> CycleState:
        """The result is valid until the cache next changes."""
        state = self._states.get_state(pod)
        if state is None:
            pod_index = self.cache.pod_index
            if pod_index.is_over_budget:
                pod_index.drop_counts()
            state = CycleState(pod, pod_index)
            for prepare_pod in self._all_preparers if pod.spec.may_use_exclusive_resources else self._common_preparers:
                prepare_pod(pod, state)
            self._states.offer_state(state)
        return state

    def has_cross_node_dependency(self, pod: Pod) -> bool:
        return any(self.plugins[name].has_cross_node_dependency(pod) for name in self.profile.filters)

    def run_pre_filters(self, pod: Pod, state: CycleState | None = None) -> list[PreFilterFailure]:
        """Return every failure: gates first, then in the order of the profile."""
        pre_filters = (state or self.get_cycle_state(pod)).pre_filters
        failures = [failure for pre_filter in pre_filters if (failure := pre_filter(pod))]
        return sorted(
            failures, key=lambda failure: (not failure.is_gate, self.profile.pre_filters.index(failure.reason.plugin))
        )

    def run_filters(
        self, pod: Pod, removal: PodDelta | None = None, state: CycleState | None = None
    ) -> list[FilterResult]:
        """Return every check that some node may fail after `removal`, in the order of the profile."""
        state = state or self.get_cycle_state(pod)
        results = state.static_results + self.run_dynamic_filters(pod, state, removal)
        return sorted(results, key=lambda result: -1 if result.from_pre_filter else self._filter_order[result.plugin])

    def run_dynamic_filters(self, pod: Pod, state: CycleState, removal: PodDelta | None = None) -> list[FilterResult]:
        """Return the results that depend on other pods. A node must pass with its nominated pods, and without them."""
        results: list[FilterResult] = []
        nominated_delta = self.cache.nominator.get_delta(pod) if self.cache.nominator.pods else None
        delta = (
            removal
            if nominated_delta is None
            else nominated_delta
            if removal is None
            else removal.replace_base(nominated_delta)
        )
        for filter_nodes in state.filters:
            results += filter_nodes(pod, delta)
        if nominated_delta is not None:
            for filter_nodes in state.affinity_filters:
                results += filter_nodes(pod, removal)
        return results

    def merge_rejected(self, results: list[FilterResult]) -> Mask:
        if not results:
            return ~self.nodes.all_nodes
        rejected_nodes = results[0].rejected
        for result in results[1:]:
            rejected_nodes = rejected_nodes | result.rejected
        return rejected_nodes

    def find_feasible_nodes(self, state: CycleState, dynamic_results: list[FilterResult]) -> FeasibleNodes:
        feasible, static_results = state.static_feasible, state.static_results
        if feasible is None:
            if static_results and static_results[-1].from_pre_filter:  # it names its nodes, so nothing is shared
                return FeasibleNodes(self.merge_rejected(static_results + dynamic_results))
            cache, key = self._feasible_by_results, tuple(static_results)
            feasible = cache.get(key) or cache.put(key, self._intern_feasible(self.merge_rejected(static_results)))
            state.static_feasible = feasible
        for result in dynamic_results:
            if result.mask_key is None:
                return FeasibleNodes(feasible.rejected | self.merge_rejected(dynamic_results))
        for result in dynamic_results:
            feasible_by_mask_key, step = self._feasible_by_mask_key, (feasible, result.mask_key)
            feasible = feasible_by_mask_key.get(step) or feasible_by_mask_key.put(
                step, self._intern_feasible(feasible.rejected | result.rejected)
            )
        return feasible

    def raise_filter_error(self, pod: Pod, state: CycleState) -> None:
        """Raise PluginError if a filter fails with an error on a node that passes the filters before it."""
        examined_nodes = self.nodes.all_nodes
        for result in self.run_filters(pod, None, state):
            if result.format_error is not None and (error_nodes := examined_nodes & result.rejected).any():
                raise PluginError(result.format_error(int(error_nodes.argmax())))
            examined_nodes = examined_nodes & ~result.rejected

    def diagnose_results(self, results: list[FilterResult], nodes: Mask) -> Diagnosis:
        return Diagnosis(results, nodes, self._exhaustive_plugins)

    def run_post_filters(self, pod: Pod, diagnosis: Diagnosis | None) -> PostFilterResult:
        """Run the plugins until one finds a preemption or raises. Only if none does are their messages joined."""
        results, writes = [], tuple[ObjectWrite, ...]()
        for name in self.profile.post_filters:
            try:
                result = self.plugins[name].run_post_filter(pod, diagnosis, self)
            except PluginError as error:
                return PostFilterResult(str(error))
            if result.preemption is not None:
                return replace(result, writes=writes)
            results.append(result)
            writes += result.writes
        return PostFilterResult(
            ", ".join(result.message for result in results if result.message),
            clears_nomination=any(result.clears_nomination for result in results),
            depends_on_all_filters=any(result.depends_on_all_filters for result in results),
            writes=writes,
        )

    def run_scorers(self, pod: Pod, state: CycleState, feasible: FeasibleNodes) -> dict[str, Scores | int]:
        scores = state.constant_scores | {name: scorer(pod, feasible) for name, scorer in state.scorers.items()}
        return {name: scores[name] for name in self.profile.weights if name in scores}

    def sum_scores(self, pod: Pod, state: CycleState, feasible: FeasibleNodes) -> Scores:
        """Return the total by row, less the scores that are equal on every node. The array is read only."""
        total: Scores | None = None
        accumulator: Any = None  # the first scores belong to their plugin, so only a sum may be added to in place
        for scorer in state.scorers.values():
            scores = scorer(pod, feasible)
            if isinstance(scores, int):
                continue
            if total is None:
                total = scores
            else:
                total = accumulator = np.add(total, scores, accumulator)
        return np.zeros(self.nodes.size, np.int32) if total is None else total

    def get_queueing_hints(self, pod: Pod, plugin_names: Iterable[str], state: CycleState) -> tuple[QueueingHint, ...]:
        """Return the events that could lift the rejections of `pod` by the plugins `plugin_names`."""
        allowed_nodes = self.find_feasible_nodes(state, [])
        nodes = allowed_nodes.cache.get(NodeSet) or allowed_nodes.cache.put(
            NodeSet, NodeSet(self.nodes.by_name, allowed_nodes.rejected)
        )
        hints: dict[QueueingHint, None] = {}
        for plugin in map(self.plugins.__getitem__, plugin_names):
            for hint in plugin.get_queueing_hints(pod, nodes):
                assert hint.events in plugin.requeue_events, f"{plugin.name} does not declare {hint.events}"
                hints[hint] = None
        return tuple(hints)

    def _intern_feasible(self, rejected: Mask) -> FeasibleNodes:
        """Pods that select the same nodes by different constraints share what is computed for those nodes."""
        key = np.packbits(rejected).tobytes()
        return self._feasible_by_mask.get(key) or self._feasible_by_mask.put(key, FeasibleNodes(rejected))
