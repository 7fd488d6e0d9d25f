"""The report of `berth plan`."""

from collections import Counter

from berth.analysis.plan.results import Plan
from berth.report.blocks import (
    Block,
    ItemList,
    ListItem,
    Report,
    Section,
    Span,
    Text,
    style_faint,
    style_warning,
    to_spans,
)
from berth.report.formatting import format_count
from berth.report.sections.advice import build_lint_section, build_ties_section, summarize_advice
from berth.report.sections.common import (
    build_assumptions_section,
    build_findings_section,
    build_preexisting_section,
    build_stage_sections,
    format_workload,
    join_sentence,
    summarize_findings,
)
from berth.report.sections.placement import build_devices_section, build_nodes_section, build_workloads_section


def build_plan_report(plan: Plan) -> Report:
    evicted_uids = {eviction.uid for eviction in plan.evictions}
    removed_counts = Counter(
        entry.workload for entry in plan.layout.removed_pods if entry.pod.metadata.uid not in evicted_uids
    )
    removed_items = [
        ListItem((*format_workload(workload), f": {format_count(pod_count, 'old pod')}"))
        for workload, pod_count in removed_counts.most_common()
    ]
    blocks: list[Block] = [
        build_assumptions_section(plan.assumptions),
        build_preexisting_section(plan.before, "Before the apply, and not counted against it"),
        build_workloads_section(plan.layout),
        build_devices_section(plan.layout),
        Section("Removed by a rollout or a scale-down", [ItemList(removed_items, "workloads")]),
        build_nodes_section(plan.layout),
        build_findings_section(style_warning("maxSkew exceeded"), plan.skewed),
        build_lint_section(plan.mistakes),
        *build_stage_sections(plan),
        build_ties_section(plan.ties),
    ]
    return Report("berth plan", blocks, _summarize_plan(plan, removed_counts.total()), plan.ok)


def _summarize_plan(plan: Plan, removed_count: int) -> Text:
    workload_counts = plan.layout.new_pod_counts.values()
    pod_count = sum(counts.total() for counts in workload_counts)
    node_count = len({node for counts in workload_counts for node in counts})
    parts: list[str | Span] = [f"{format_count(pod_count, 'pod')} placed on {format_count(node_count, 'node')}"]
    if not pod_count:
        parts = ["No pod placed" if not plan.ok or plan.evictions or removed_count else "No pod needs a node"]
    if pod_count and plan.ok:
        parts.append("none Pending")
    if removed_count:
        parts.append(f"{format_count(removed_count, 'old pod')} removed")
    if plan.skewed:
        parts.append(style_warning(f"{format_count(len(plan.skewed), 'workload')} over maxSkew"))
    parts += [*summarize_findings(plan), *summarize_advice(plan.mistakes, plan.ties)]
    preexisting_note = "" if plan.before.ok else " The cluster had findings of its own before."
    return *to_spans(join_sentence(parts)), style_faint(preexisting_note)
