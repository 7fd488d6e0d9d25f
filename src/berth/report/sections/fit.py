"""The report of `berth fit`."""

from berth.analysis.fit.results import FitResult, NodeAddition, NodeEstimate, ReplicaCapacity, Shortfall
from berth.report.blocks import (
    Block,
    Cell,
    ItemList,
    ListItem,
    Paragraph,
    Report,
    Section,
    Table,
    Text,
    style_bad,
    style_faint,
    style_good,
    style_warning,
    to_spans,
)
from berth.report.formatting import format_count
from berth.report.sections.common import (
    build_assumptions_section,
    build_failure_list,
    build_pending_item,
    build_skipped_section,
    build_stuck_section,
    format_object_name,
    join_sentence,
)

_MAX_FAILURE_GROUPS = 4


def build_fit_report(fit: FitResult) -> Report:
    rows: list[list[Cell]] = [
        [
            capacity.replicas,
            "?" if capacity.max_replicas is None else capacity.max_replicas,
            _format_workload_cell(capacity),
        ]
        for capacity in fit.workloads
    ]
    title = "Capacity without any new node" if isinstance(fit, NodeEstimate) else "Capacity"
    blocks: list[Block] = [
        build_assumptions_section(fit.assumptions),
        Section(title, [Table(("Asked", "Fit", "Workload"), rows, "workloads")]),
        build_skipped_section(fit.skipped),
        build_stuck_section(fit.stuck),
    ]
    if not isinstance(fit, NodeEstimate):
        limits = [_build_limit_item(capacity) for capacity in fit.workloads if capacity.max_replicas is not None]
        blocks.append(Section("What blocks the next replica", [ItemList(limits, "workloads")]))
        return Report("berth fit", blocks, _summarize_capacity(fit), fit.ok)
    if fit.shortfall is not None:
        blocks.append(_build_shortfall_section(fit.shortfall))
    blocks.append(_build_additions_section(fit.additions))
    return Report("berth fit", blocks, _summarize_node_estimate(fit), fit.ok)


def _build_additions_section(additions: list[NodeAddition]) -> Section:
    rows: list[list[Cell]] = [
        [addition.node_count, addition.add, ", ".join(f"{zone}×{count:,}" for zone, count in addition.zones.items())]
        for addition in additions
        if addition.node_count
    ]
    return Section("Nodes to add", [Table(("Nodes", "Shape", "Zones"), rows, "shapes")])


def _format_workload_cell(capacity: ReplicaCapacity) -> Text:
    name = style_faint(f"{capacity.kind} "), capacity.key
    if capacity.max_replicas is None:
        return *name, " ", style_bad("(not evaluated)")
    return name if capacity.ok else (*name, " ", style_bad(f"({capacity.replicas - capacity.max_replicas:,} short)"))


def _build_limit_item(capacity: ReplicaCapacity) -> ListItem:
    details: list[Block] = [
        build_failure_list(capacity.obstacles, _MAX_FAILURE_GROUPS) if capacity.obstacles else Paragraph(capacity.limit)
    ]
    if capacity.preempted:
        details.append(
            Paragraph(style_warning(f"To get so far it preempts {format_count(capacity.preempted, 'pod')}."))
        )
    return ListItem((*format_object_name(capacity.kind, capacity.key), f", after {capacity.max_replicas:,}"), details)


def _summarize_capacity(fit: FitResult) -> Text:
    capacities = fit.workloads
    if (
        len(capacities) == 1
        and (capacity := capacities[0]).max_replicas is not None
        and not (fit.stuck or fit.not_judged)
    ):
        verb = "fits" if capacity.max_replicas == 1 else "fit"
        text = f"{format_count(capacity.max_replicas, 'replica')} of {capacity.key} {verb}"
        return style_good(text) if capacity.ok else style_bad(text), f"; it asks for {capacity.replicas:,}."
    unevaluated_count = sum(capacity.max_replicas is None for capacity in capacities)
    problems = []
    if insufficient_count := sum(not capacity.ok for capacity in capacities) - unevaluated_count:
        problems.append(
            style_bad(f"{insufficient_count:,} of {format_count(len(capacities), 'workload')} short of capacity")
        )
    if unevaluated_count:
        problems.append(style_bad(f"{format_count(unevaluated_count, 'workload')} not evaluated"))
    elif fit.not_judged:
        problems.append(style_bad(f"{format_count(len(fit.not_judged), 'pod')} not evaluated"))
    if fit.stuck:
        problems.append(style_bad(f"{format_count(len(fit.stuck), 'object')} stuck or refused"))
    caveat = " Each count has the other workloads beside it, as they are written." * (len(capacities) > 1)
    return *to_spans(join_sentence(problems or [style_good(f"All {len(capacities):,} workloads fit")])), caveat


def _build_shortfall_section(shortfall: Shortfall) -> Section:
    title = f"With {format_count(shortfall.nodes, 'more node')}" if shortfall.nodes else "With no new node"
    title += f", when {shortfall.failure} fails" if shortfall.failure else ""
    if not shortfall.waiting:
        return Section(title, [Paragraph(shortfall.reason)])
    items = list(map(build_pending_item, shortfall.waiting))
    return Section(f"{title}, these stay Pending", [ItemList(items, "groups of pods")])


def _summarize_node_estimate(estimate: NodeEstimate) -> Text:
    failure_clause = f", through the loss of any one {estimate.survive}" if estimate.survive else ""
    if estimate.nodes_needed is None:
        if estimate.shortfall is not None and (unevaluated_pods := estimate.shortfall.not_judged):
            return style_bad(
                "The number of nodes is unknown"
            ), f": {format_count(len(unevaluated_pods), 'pod')} not evaluated."
        return style_bad("No number of such nodes helps"), f" ({estimate.add}){failure_clause}."
    outcome = f"everything {'that berth models ' * bool(estimate.skipped)}schedules{failure_clause}."
    if estimate.stuck:
        problem = style_bad(f"{format_count(len(estimate.stuck), 'object')} stuck or refused")
        return problem, f", although {format_count(estimate.nodes_needed, 'more node')} would be enough: {outcome}"
    if not estimate.nodes_needed:
        return style_good("No node is needed"), f": {outcome}"
    node_specs = "; ".join(addition.add for addition in estimate.additions if addition.node_count)
    return style_good(f"Add {format_count(estimate.nodes_needed, 'node')}"), f" ({node_specs}) and {outcome}"
