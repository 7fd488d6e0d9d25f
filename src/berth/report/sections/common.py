"""The sections that several reports share."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from berth.analysis.results import Eviction, FailureGroup, Finding, FindingCause, PendingGroup, StageFindings, Workload
from berth.api.disruption_reasons import (
    DELETION_BY_DEVICE_TAINT_MANAGER,
    DELETION_BY_TAINT_MANAGER,
    EVICTION_BY_EVICTION_API,
    PREEMPTION_BY_SCHEDULER,
    TERMINATION_BY_KUBELET,
)
from berth.report.blocks import (
    Block,
    ItemList,
    ListItem,
    Paragraph,
    Section,
    Span,
    Text,
    style_bad,
    style_faint,
    style_strong,
    style_warning,
)
from berth.report.formatting import format_count, format_duration, format_names
from berth.report.sections.advice import build_fix_blocks
from berth.scheduler.cache.node_table import get_natural_sort_key
from berth.scheduler.framework.results import remove_post_filter_message

_EVICTION_LABELS = {
    PREEMPTION_BY_SCHEDULER: "preempted",
    DELETION_BY_DEVICE_TAINT_MANAGER: "evicted by a device taint",
    DELETION_BY_TAINT_MANAGER: "evicted by a taint",
    EVICTION_BY_EVICTION_API: "drained",
    TERMINATION_BY_KUBELET: "evicted by the kubelet",
    "OOMKilled": "OOMKilled",
}
_MAX_FAILURE_GROUPS = 8
_MAX_EVICTIONS_PER_WORKLOAD = 3


def build_stage_sections(findings: StageFindings) -> list[Block]:
    """Return the sections for `findings` by increasing severity, so that the most severe is next to the summary."""
    return [
        build_skipped_section(findings.skipped),
        build_evictions_section(findings.evictions),
        build_findings_section(style_bad("Left without an endpoint"), findings.unserved),
        build_stuck_section(_list_stuck_beyond_pending(findings)),
        build_pending_section(findings.waiting),
    ]


def summarize_findings(findings: StageFindings) -> list[Span]:
    """Return the non-zero counts of `findings`, such as "3 pods Pending" and "1 pod preempted"."""
    evicted_uids: defaultdict[str, set[str]] = defaultdict(set)
    for eviction in findings.evictions:
        evicted_uids[_get_eviction_label(eviction.reason)].add(eviction.uid)
    counts = (
        *((len(uids), "pod", label, style_warning) for label, uids in evicted_uids.items()),
        (len(findings.pending), "pod", "Pending", style_bad),
        (len(findings.not_judged), "pod", "not evaluated", style_bad),
        (len(_list_stuck_beyond_pending(findings)), "workload", "stuck", style_bad),
        (len(findings.unserved), "Service", "left without an endpoint", style_bad),
        (len(findings.skipped) - len(findings.not_judged), "object", "skipped", style_faint),
    )
    return [apply_style(f"{format_count(count, noun)} {label}") for count, noun, label, apply_style in counts if count]


def join_sentence(parts: Sequence[str | Span]) -> Text:
    """Return `parts` separated by commas and followed by a full stop."""
    return (*[token for part in parts for token in (", ", part)][1:], ".")


def format_object_name(kind: str, key: str) -> tuple[Span, ...]:
    return style_faint(f"{kind} "), style_strong(key)


def format_workload(workload: Workload) -> tuple[Span, ...]:
    return format_object_name(workload.kind, f"{workload.namespace}/{workload.name}")


def build_pending_section(groups: Sequence[PendingGroup]) -> Section:
    """Return the Pending section. `groups` with identical reasons are adjacent, and only the first lists them."""
    groups_by_reasons: defaultdict[tuple[str, ...], list[PendingGroup]] = defaultdict(list)
    for group in groups:
        groups_by_reasons[group.message, *(failure.text for failure in group.obstacles)].append(group)
    items = [
        build_pending_item(group, omit_reasons=index > 0)
        for matching_groups in groups_by_reasons.values()
        for index, group in enumerate(matching_groups)
    ]
    return Section(style_bad("Pending"), [ItemList(items, "groups of pods")], urgent=True)


def build_pending_item(group: PendingGroup, *, omit_reasons: bool = False) -> ListItem:
    workload, pod_names = group.workload, group.pods
    title: tuple[str | Span, ...] = (*format_workload(workload), f": {format_count(len(pod_names), 'pod')}")
    if workload.kind == "Pod":
        other_count = len(pod_names) - 1
        title = (
            *format_workload(workload),
            f" and {format_count(other_count, 'equivalent pod')}" if other_count else "",
        )
    elif not omit_reasons:
        title += (style_faint(f" ({pod_names[0]}{', …' * (len(pod_names) > 1)})"),)
    reasons: list[Block] = [Paragraph(group.message)]
    if omit_reasons:
        title, reasons = (*title, style_faint(", likewise")), []
    elif group.obstacles:
        filter_message = remove_post_filter_message(group.message)
        reasons = [build_failure_list(group.obstacles), Paragraph(style_faint(f"kube-scheduler: {filter_message}"))]
    return ListItem(title, [*reasons, *build_fix_blocks(group.fixes)])


def build_failure_list(failures: Sequence[FailureGroup], max_count: int | None = _MAX_FAILURE_GROUPS) -> ItemList:
    items = [ListItem(_format_failure(failure)) for failure in failures[:max_count]]
    if omitted_count := len(failures) - len(items):
        items.append(ListItem(style_faint(f"and {format_count(omitted_count, 'rarer cause')}, which berth why lists")))
    return ItemList(items, "causes")


def build_evictions_section(evictions: Sequence[Eviction]) -> Section:
    groups: defaultdict[tuple[Workload, str], list[Eviction]] = defaultdict(list)
    for eviction in evictions:
        groups[eviction.workload, eviction.reason].append(eviction)
    items = [_build_eviction_item(group) for group in sorted(groups.values(), key=len, reverse=True)]
    only_preempted = all(reason == PREEMPTION_BY_SCHEDULER for _, reason in groups)
    return Section(
        style_warning("Preempted" if only_preempted else "Evicted"), [ItemList(items, "workloads")], urgent=True
    )


def build_stuck_section(findings: Sequence[Finding]) -> Section:
    return build_findings_section(style_bad("Stuck"), findings)


def build_findings_section(title: Text, findings: Sequence[Finding]) -> Section:
    items = [
        ListItem(
            format_object_name(finding.kind, finding.key), [Paragraph(finding.reason), *build_fix_blocks(finding.fixes)]
        )
        for finding in findings
    ]
    return Section(title, [ItemList(items, "workloads")], urgent=True)


def build_skipped_section(findings: Sequence[Finding]) -> Section:
    groups: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for finding in sorted(findings, key=lambda finding: finding.kind != "Pod"):
        groups[finding.kind, finding.reason].append(finding.key)
    items = [
        ListItem(
            (*format_object_name(kind, format_names(keys, 1)), ": ", style_bad(reason) if kind == "Pod" else reason)
        )
        for (kind, reason), keys in groups.items()
    ]
    return Section("Not modelled", [ItemList(items, "kinds")])


def build_preexisting_section(findings: StageFindings, title: str) -> Section:
    """Return a collapsed summary of the `findings` that precede the apply or the drill."""
    items = [
        ListItem((style_faint(f"{finding.kind} "), finding.key, f" was {state}: {finding.reason}"))
        for state, group in (("stuck", findings.stuck), ("without an endpoint", findings.unserved))
        for finding in group
    ]
    items += [
        ListItem(
            f"{group.workload}: {format_count(len(group.pods), 'pod')} Pending", [Paragraph(style_faint(group.message))]
        )
        for group in findings.waiting
    ]
    items += [
        ListItem(f"Pod {eviction.key} was {_get_eviction_label(eviction.reason)}") for eviction in findings.evictions
    ]
    return Section(title, [ItemList(items), *build_skipped_section(findings.skipped).blocks], collapsed=True)


def build_assumptions_section(assumptions: Sequence[str]) -> Section:
    return Section("Assumed", [ItemList([ListItem(text) for text in assumptions], "assumptions", essential=True)])


def build_notes_section(notes: Sequence[str]) -> Section:
    return Section("Notes", [ItemList([ListItem(text) for text in notes], "notes", essential=True)])


def _list_stuck_beyond_pending(findings: StageFindings) -> list[Finding]:
    """Return the stuck workloads without what the Pending and Not modelled sections already report."""
    pending_workloads = {group.workload for group in findings.waiting}
    remaining = []
    for finding in findings.stuck:
        if finding.cause is FindingCause.NOT_EVALUATED:  # its pods are already listed as not modelled
            continue
        if finding.subject not in pending_workloads:
            remaining.append(finding)
        elif not finding.details.is_only_pending:
            remaining.append(replace(finding, reason=finding.details.brief_reason))
    return remaining


def _format_failure(failure: FailureGroup) -> Text:
    nodes = failure.nodes
    if not failure.uniform:
        return style_strong(format_count(len(nodes), "node")), style_faint(f", such as {nodes[0]}"), f": {failure.text}"
    nodes_text = (
        format_names(sorted(nodes, key=get_natural_sort_key)) if len(nodes) <= 3 else format_count(len(nodes), "node")
    )
    return style_strong(nodes_text), f": {failure.text}"


def _build_eviction_item(evictions: Sequence[Eviction]) -> ListItem:
    """Return the item for `evictions`, which share a workload and a reason."""
    pod_count = len({eviction.uid for eviction in evictions})  # a pod is listed again for each OOM kill
    label = f"{format_count(pod_count, 'pod')} {_get_eviction_label(evictions[0].reason)}"
    details = [Paragraph(_format_eviction(eviction)) for eviction in evictions[:_MAX_EVICTIONS_PER_WORKLOAD]]
    if omitted_count := len(evictions) - len(details):
        details.append(Paragraph(style_faint(f"and {omitted_count:,} more")))
    return ListItem((*format_workload(evictions[0].workload), ": ", style_warning(label)), details)


def _format_eviction(eviction: Eviction) -> Text:
    delay = f" after {format_duration(eviction.at)}" if eviction.at else ""
    return f"{eviction.name} on {eviction.node}{delay}", style_faint(f": {eviction.detail}" if eviction.detail else "")


def _get_eviction_label(reason: str) -> str:
    return _EVICTION_LABELS.get(reason, "evicted")
