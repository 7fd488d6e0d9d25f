"""The report of `berth why`."""

from collections import defaultdict

from berth.analysis.why.results import PodExplanation, WhyResult
from berth.report.blocks import (
    Block,
    Cell,
    ItemList,
    ListItem,
    Paragraph,
    Report,
    Section,
    Span,
    Table,
    Text,
    style_bad,
    style_faint,
    style_good,
    style_strong,
    style_warning,
    to_spans,
)
from berth.report.formatting import format_count, format_names
from berth.report.sections.advice import build_fix_blocks
from berth.report.sections.common import (
    build_assumptions_section,
    build_failure_list,
    build_stuck_section,
    join_sentence,
)
from berth.report.sections.eviction_rank import build_memory_section
from berth.scheduler.cache.node_table import get_natural_sort_key

# By Score plugin: its column title, and what a high score means.
_SCORE_COLUMNS = {
    "NodeResourcesFit": ("Resources", "room to spare, unless told to pack"),
    "NodeResourcesBalancedAllocation": ("Balance", "even use of cpu and memory"),
    "PodTopologySpread": ("Spread", "few pods of its kind"),
    "InterPodAffinity": ("Pods", "the neighbours it prefers"),
    "NodeAffinity": ("Labels", "the node labels it prefers"),
    "TaintToleration": ("Taints", "few PreferNoSchedule taints"),
    "ImageLocality": ("Images", "having its images already"),
    "VolumeBinding": ("Volumes", "volumes that fit well"),
    "DynamicResources": ("Devices", "earlier entries of firstAvailable"),
}
_NO_RESCHEDULING_NOTE = (
    "It stays where it is: Kubernetes chooses a node once, and does not move a pod when the cluster changes."
)
_MAX_UNSUMMARIZED_NODE_GROUPS = 8  # with more distinct sets of failure reasons, a summary by cause comes first


def build_why_report(result: WhyResult) -> Report:
    groups: defaultdict[int, list[PodExplanation]] = defaultdict(list)
    for pod in result.pods:  # equivalent pods share one `blockers` object
        groups[id(pod.blockers)].append(pod)
    blocks: list[Block] = [build_assumptions_section(result.assumptions), *map(build_pod_section, groups.values())]
    blocks.append(build_stuck_section(result.stuck))
    if result.left_out:
        blocks.append(
            Paragraph(style_faint(f"… and {format_count(result.left_out, 'more pod')}: name one, or add --all."))
        )
    summary = _summarize_pods(result.pods)
    if result.stuck:
        stuck_text = (
            f"{format_count(len(result.stuck), 'workload')} stuck, with pods that cannot be created or started."
        )
        summary = (*to_spans(summary), " ", style_bad(stuck_text)) if result.pods else style_bad(stuck_text)
    return Report("berth why", blocks, summary, result.ok)


def build_pod_section(equivalent_pods: list[PodExplanation]) -> Section:
    """Return the explanation of the first of `equivalent_pods`, which also names the others."""
    pod = equivalent_pods[0]
    blocks: list[Block] = [Paragraph(_format_owner_and_requests(equivalent_pods))]
    if pod.failure:
        blocks.append(Paragraph(pod.failure))
    if pod.gates:
        blocks.append(
            Paragraph(f"The scheduler will not look at it until these gates are removed: {', '.join(pod.gates)}.")
        )
    if not pod.judged:
        blocks.append(Paragraph(pod.message or ""))
    elif pod.feasible:
        blocks += _build_score_blocks(pod)
        failure_list = build_failure_list(pod.obstacles, max_count=None)
        blocks.append(Section(f"Ruled out: {format_count(len(pod.blockers), 'node')}", [failure_list]))
    else:
        if pod.node is not None:
            blocks.append(Paragraph(style_warning("If it had to be placed again, no node would take it.")))
        blocks += [*_build_failure_blocks(pod), Paragraph(style_faint(f"kube-scheduler: {pod.message}"))]
    blocks.append(build_memory_section(pod))
    if pod.preemption is not None:
        victims = ItemList([ListItem(victim) for victim in pod.preemption.victims], "pods")
        blocks.append(Section(style_warning(f"To make room on {pod.preemption.node}, it would preempt"), [victims]))
    return Section((pod.key, " ", _format_pod_state(pod)), [*blocks, *build_fix_blocks(pod.fixes)])


def _summarize_pods(pods: list[PodExplanation]) -> Text:
    if not pods:
        return "No pod is waiting for a node. Name a pod or a workload to see why it is where it is."
    if len(pods) == 1:
        return pods[0].key, " ", _format_pod_state(pods[0]), "."
    schedulable_count = sum(pod.ok for pod in pods)
    gated_count = sum(bool(pod.judged and pod.gates) for pod in pods)
    unevaluated_count = sum(not pod.judged for pod in pods)
    unschedulable_count = len(pods) - schedulable_count - gated_count - unevaluated_count
    counts = (
        (schedulable_count, "can be placed", style_good),
        (unschedulable_count, "cannot" if schedulable_count else "cannot be placed", style_bad),
        (gated_count, "gated", style_warning if schedulable_count else style_bad),
        (unevaluated_count, "not evaluated", style_bad),
    )
    parts = [apply_style(f"{count:,} {label}") for count, label, apply_style in counts if count]
    return join_sentence([f"Of {format_count(len(pods), 'pod')}", "each evaluated alone", *parts])


def _format_pod_state(pod: PodExplanation) -> Span:
    if not pod.judged:
        return style_bad("is not evaluated")
    if pod.node is not None and pod.failure:
        return style_bad(f"has failed on {pod.node}")
    if pod.node is not None:
        return style_good(f"is on {pod.node}")
    if pod.gates:
        return style_warning("waits for its scheduling gates")
    if len(pod.best) > 1:
        return style_good(f"would go to one of {len(pod.best):,} tied nodes")
    if pod.best:
        return style_good(f"would go to {pod.best[0]}")
    if pod.preemption is not None:
        victims_text = format_count(len(pod.preemption.victims), "pod")
        return style_warning(f"fits only by preempting {victims_text} on {pod.preemption.node}")
    return style_bad("fits on no node")


def _format_owner_and_requests(equivalent_pods: list[PodExplanation]) -> Text:
    pod, *other_pods = equivalent_pods
    owner = "It" if pod.workload.kind == "Pod" else f"It belongs to {pod.workload.kind} {pod.workload.name}, and"
    requests = [f"{resource} {amount}" for resource, amount in pod.requests.items()]
    requests += [
        f"the resource claim {entry.claim or f'{entry.name} (from the template {entry.template})'}"
        for entry in pod.claims
    ]
    suffix = f" The same goes for {format_names([other.name for other in other_pods], 2)}." if other_pods else ""
    return style_faint(f"{owner} requests {', '.join(requests) or 'nothing'}.{suffix}")


def _build_failure_blocks(pod: PodExplanation) -> list[Block]:
    """Return the failure reasons of `pod`, with nodes grouped by identical reasons and the closest to fitting first."""
    nodes_by_reasons: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for node, node_reasons in pod.blockers.items():
        nodes_by_reasons[tuple(node_reasons)].append(node)
    items = []
    for reasons, nodes in nodes_by_reasons.items():
        names = style_strong(format_names(sorted(nodes, key=get_natural_sort_key), 5))
        if len(reasons) == 1:
            items.append(ListItem((names, f": {reasons[0]}")))
        else:
            items.append(ListItem(names, [ItemList([ListItem(reason) for reason in reasons])]))
    if len(items) <= _MAX_UNSUMMARIZED_NODE_GROUPS:
        return [ItemList(items)]
    return [
        Section("By cause", [build_failure_list(pod.obstacles, max_count=None)]),
        Section("By node, the closest to fitting first", [ItemList(items, "groups of nodes")], collapsed=True),
    ]


def _build_score_blocks(pod: PodExplanation) -> list[Block]:
    """Return the feasible nodes by descending total score, with a column for each plugin whose score varies."""
    if len(pod.feasible) == 1:
        return [Paragraph(("Only ", style_strong(pod.feasible[0]), " can take it, so nothing is scored."))]
    plugins = list(dict.fromkeys(plugin for scores in pod.scores.values() for plugin in scores))
    nodes_by_scores: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for node in sorted(pod.feasible, key=lambda node: (node != pod.node, get_natural_sort_key(node))):
        nodes_by_scores[tuple(pod.scores.get(node, {}).get(plugin, 0) for plugin in plugins)].append(node)
    score_rows = sorted(nodes_by_scores, key=lambda scores: -sum(scores))
    varying_indexes = [index for index in range(len(plugins)) if len({scores[index] for scores in score_rows}) > 1]
    rows: list[list[Cell]] = [
        [sum(scores), *(scores[index] for index in varying_indexes), _format_nodes(pod, nodes_by_scores[scores])]
        for scores in score_rows
    ]
    titles, legend, constant_scores = [], [], []
    for index, plugin in enumerate(plugins):
        if index in varying_indexes:
            title, meaning = _get_score_column(plugin)
            titles.append(title)
            legend.append(f"{title} ({plugin}) rewards {meaning}.")
        elif score := score_rows[0][index]:
            constant_scores.append(f"{plugin} {score}")
    if constant_scores:
        legend.append(f"The same on every node: {', '.join(constant_scores)}.")
    notes = [Paragraph(_NO_RESCHEDULING_NOTE)] if pod.node and pod.ok and pod.node not in pod.best else []
    table = Table(("Total", *titles, "Nodes"), rows, "scores")
    return [Paragraph(_summarize_scores(pod)), *notes, table, *(Paragraph(style_faint(text)) for text in legend)]


def _get_score_column(plugin: str) -> tuple[str, str]:
    return _SCORE_COLUMNS.get(plugin, (plugin, ""))


def _format_nodes(pod: PodExplanation, nodes: list[str]) -> Text:
    names = format_names([f"{node} (here)" if node == pod.node else node for node in nodes], 3)
    return style_good(names) if nodes[0] in pod.best else names


def _summarize_scores(pod: PodExplanation) -> Text:
    """Return the highest-scoring node, its margin, and the plugin that contributes most to that margin."""
    predicate = "could take it if it were placed again" if pod.node else "can take it"
    intro = f"{format_count(len(pod.feasible), 'node')} {predicate}."
    if len(pod.best) > 1:
        return f"{intro} {len(pod.best):,} tie at the top, and kube-scheduler picks among them at random."
    best_scores = pod.scores[pod.best[0]]
    second_scores = max(
        (scores for node, scores in pod.scores.items() if node != pod.best[0]), key=lambda scores: sum(scores.values())
    )
    margin = sum(best_scores.values()) - sum(second_scores.values())
    title, _ = _get_score_column(
        max(best_scores, key=lambda plugin: best_scores[plugin] - second_scores.get(plugin, 0))
    )
    return f"{intro} ", style_strong(pod.best[0]), f" wins by {format_count(margin, 'point')}, most of all on {title}."
