"""The scheduling cycle for one pod: PreFilter and Filter, then Score and Reserve, or else PostFilter."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from berth.api.types.pods import Pod
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.diagnosis import count_nodes_by_message
from berth.scheduler.framework.feasible_nodes import FeasibleNodes
from berth.scheduler.framework.queueing_hints import ClusterEvent, QueueingHint
from berth.scheduler.framework.reasons import FailureReason
from berth.scheduler.framework.results import (
    PluginError,
    PostFilterResult,
    ScheduleExplanation,
    ScheduleResult,
    format_fit_error,
    format_pre_filter_rejection,
)
from berth.scheduler.framework.runtime import Framework

if TYPE_CHECKING:
    from random import Random

_ANY_EVENT = (QueueingHint(~ClusterEvent.NONE),)


def schedule_pod(framework: Framework, pod: Pod, tie_breaker: Random | None = None) -> ScheduleResult:
    """Choose a node for `pod`, changing nothing. Without `tie_breaker`, the first node by name wins a tie."""
    node_count = framework.nodes.size
    if not node_count:
        return ScheduleResult(message="no nodes available to schedule pods")
    state = framework.get_cycle_state(pod)
    if state.pre_filters and (failures := framework.run_pre_filters(pod, state)):
        if failures[0].is_gate:
            hints = framework.get_queueing_hints(pod, [failures[0].reason.plugin], state)
            return ScheduleResult(message=failures[0].message, is_gated=True, hints=hints)
        message, post_filter = (
            format_fit_error(node_count, failures[0].message),
            framework.run_post_filters(pod, None),
        )
        return _build_failure(framework, pod, state, message, post_filter, [failures[0].reason.plugin])
    try:
        feasible = _find_feasible_nodes(framework, pod, state)
        if not feasible.count:
            return _handle_no_feasible_node(framework, pod, state)
        if feasible.count == 1:  # chosen without scoring, so a scoring error cannot arise
            row = int(feasible.rejected.argmin())
        else:
            totals = framework.sum_scores(pod, state, feasible)
            row = feasible.find_best_row(totals)
            if tie_breaker is not None:
                row = int(tie_breaker.choice((feasible.mask & (totals == totals[row])).nonzero()[0]))
        reservations = (
            tuple(filter(None, [reserve(pod, row) for reserve in state.reservers])) if state.reservers else ()
        )
    except PluginError as error:
        return ScheduleResult(message=str(error), is_error=True, hints=_ANY_EVENT)
    return ScheduleResult(framework.nodes.names[row], reservations)


def explain_pod(framework: Framework, pod: Pod, *, include_reasons: bool) -> ScheduleExplanation:
    result, names = schedule_pod(framework, pod), framework.nodes.names
    reasons = _collect_reasons(framework, pod) if include_reasons else {}
    if result.node is None:
        return ScheduleExplanation(message=result.message, preemption=result.preemption, reasons=reasons)
    state = framework.get_cycle_state(pod)
    feasible = _find_feasible_nodes(framework, pod, state)
    rows = feasible.mask.nonzero()[0]
    feasible_names = [names[row] for row in rows.tolist()]
    try:
        scores_by_plugin = framework.run_scorers(pod, state, feasible)
    except PluginError:  # the only feasible node was chosen without scoring
        scores_by_plugin = {}
    columns = {plugin: np.broadcast_to(scores, len(names))[rows] for plugin, scores in scores_by_plugin.items()}
    totals = sum(columns.values(), np.zeros(len(rows), np.int64))
    best_names = [names[row] for row in rows[totals == totals.max()].tolist()]
    score_rows = zip(*(column.tolist() for column in columns.values()), strict=True) if columns else [()] * len(rows)
    scores = {
        name: dict(zip(columns, score_row, strict=True))
        for name, score_row in zip(feasible_names, score_rows, strict=True)
    }
    return ScheduleExplanation(feasible_names, best_names, scores, reasons=reasons)


def _collect_reasons(framework: Framework, pod: Pod) -> dict[str, list[FailureReason]]:
    """Return every reason on every node, not just the first."""
    nodes = framework.nodes
    common_reasons = [failure.reason for failure in framework.run_pre_filters(pod)]
    by_row = {row: list(common_reasons) for row in range(nodes.size)} if common_reasons else {}
    for result in framework.run_filters(pod):
        for row in result.rejected.nonzero()[0].tolist():
            by_row.setdefault(row, []).extend(result.explain_row(row))
    return {nodes.names[row]: list({reason.text: reason for reason in by_row[row]}.values()) for row in sorted(by_row)}


def _find_feasible_nodes(framework: Framework, pod: Pod, state: CycleState) -> FeasibleNodes:
    """If `pod` fits its nominated node, no other node is considered."""
    results = framework.run_dynamic_filters(pod, state)
    feasible = framework.find_feasible_nodes(state, results)
    if nominated_node := pod.status.nominated_node_name:
        only_nominated = framework.nodes.match_names([nominated_node])
        if (only_nominated & feasible.mask).any():
            return FeasibleNodes(~only_nominated)
    for result in results:
        if result.format_error is not None:
            framework.raise_filter_error(pod, state)
    return feasible


def _handle_no_feasible_node(framework: Framework, pod: Pod, state: CycleState) -> ScheduleResult:
    nodes, results = framework.nodes, framework.run_filters(pod, None, state)
    diagnosis = framework.diagnose_results(results, nodes.all_nodes)
    counts = count_nodes_by_message(diagnosis.nodes_by_message)
    if (
        results[0].from_pre_filter
        and (row := nodes.by_name.id_by_value.get(pod.status.nominated_node_name)) is not None
    ):
        # kube-scheduler tries the nominated node first, and names the plugin that rejected it for the other nodes too.
        rejecting_plugin = next(result.plugin for result in results if result.rejected[row])
        counts[format_pre_filter_rejection(results[0].plugin, rejecting_plugin)] = counts.pop(results[0].message, 0)
    post_filter = framework.run_post_filters(pod, diagnosis)
    plugin_names = framework.profile.filters if post_filter.depends_on_all_filters else diagnosis.failed_plugins
    return _build_failure(framework, pod, state, format_fit_error(nodes.size, counts), post_filter, plugin_names)


def _build_failure(
    framework: Framework,
    pod: Pod,
    state: CycleState,
    message: str,
    post_filter: PostFilterResult,
    failed_plugins: Iterable[str],
) -> ScheduleResult:
    preemption, hints = post_filter.preemption, framework.get_queueing_hints(pod, failed_plugins, state)
    if nominated_node := preemption.node if preemption else pod.status.nominated_node_name:
        # Retry when a victim has left that node, or when a taint there may send the pod elsewhere.
        hints += (QueueingHint(ClusterEvent.POD_REMOVED | ClusterEvent.NODE_TAINTED, nominated_node),)
    return ScheduleResult(
        message=f"{message} {post_filter.message}".rstrip(),
        preemption=preemption,
        clears_nomination=post_filter.clears_nomination,
        writes=post_filter.writes,
        hints=hints,
    )
