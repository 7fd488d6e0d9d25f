"""The report of `berth drill`."""

from collections import defaultdict

from berth.analysis.drill.results import DrillResult, Impact, Scenario, TimelineEvent
from berth.api.disruption_reasons import TERMINATION_BY_KUBELET
from berth.report.blocks import (
    Block,
    Cell,
    Interval,
    ItemList,
    ListItem,
    NodeMap,
    Paragraph,
    Report,
    Section,
    Span,
    Style,
    Table,
    Text,
    Timeline,
    TimelineEntry,
    style_bad,
    style_faint,
    style_good,
    style_strong,
    style_warning,
)
from berth.report.formatting import format_count, format_duration, format_names
from berth.report.sections.advice import build_fixes_section
from berth.report.sections.common import (
    build_assumptions_section,
    build_evictions_section,
    build_pending_section,
    build_preexisting_section,
    build_skipped_section,
    build_stuck_section,
    join_sentence,
    summarize_findings,
)

_EVENT_STYLES: dict[str, Style] = {"step": "strong", "eviction": "warning", "down": "bad", "up": "good"}
# These evictions get their own section, because the timeline omits their memory figures.
_MEMORY_EVICTION_REASONS = (TERMINATION_BY_KUBELET, "OOMKilled")
_SWEEP_NOUNS = {"node": "node failure", "zone": "zone failure", "drain": "drain"}
_NODE_BOUND_KINDS = ("Pod", "DaemonSet")  # their pods are never replaced on another node


def build_drill_report(drill: DrillResult) -> Report:
    qualifier = "some pods are not evaluated" if drill.before.not_judged else "not counted against the drill"
    qualifier = qualifier if drill.apply_ok else "the apply has findings of its own"
    blocks: list[Block] = [
        build_assumptions_section(drill.assumptions),
        build_preexisting_section(drill.before, f"Before: {qualifier}"),
    ]
    if drill.sweep is None:
        scenario = drill.scenarios[0]
        blocks += [*_build_scenario_sections(scenario), NodeMap(scenario.layout)]
        summary_parts = _summarize_scenario(scenario)
    else:
        blocks += _build_sweep_sections(drill.scenarios)
        summary_parts = _summarize_sweep(drill.scenarios, _SWEEP_NOUNS[drill.sweep])
    blocks.append(build_fixes_section(drill.fixes))
    if not drill.apply_ok:
        summary_parts.append(style_bad("and the apply had findings before the drill began"))
    elif unevaluated_pods := drill.before.not_judged:
        summary_parts.append(
            style_bad(f"but the drill omits {format_count(len(unevaluated_pods), 'pod')} not evaluated")
        )
    return Report("berth drill", blocks, join_sentence(summary_parts), drill.ok)


def _build_scenario_sections(scenario: Scenario) -> list[Block]:
    outage_intervals = [
        Interval(service.key, outage.start, outage.end, upper_bound=outage.upper_bound)
        for service in scenario.services
        for outage in service.outages
    ]
    affected_services = [service for service in scenario.services if service.ready_min < service.ready_before]
    service_blocks: list[Block] = [_build_impact_table(affected_services, "Service", "Endpoints", "Services")]
    if affected_services and (unaffected_count := len(scenario.services) - len(affected_services)):
        service_blocks.append(
            Paragraph(style_faint(f"{format_count(unaffected_count, 'other Service')} lost no endpoint."))
        )
    workloads = [impact for impact in scenario.workloads if not (impact.why and impact.kind in _NODE_BOUND_KINDS)]
    unrecovered_keys = {(impact.kind, impact.key) for impact in scenario.workloads if impact.why}
    return [
        Section("Timeline", [Timeline(list(map(_build_timeline_entry, scenario.timeline)), outage_intervals)]),
        Section("Services", service_blocks),
        Section("Workloads", [_build_impact_table(workloads, "Workload", "Ready", "workloads")]),
        build_skipped_section(scenario.skipped),
        build_evictions_section(
            [eviction for eviction in scenario.evictions if eviction.reason in _MEMORY_EVICTION_REASONS]
        ),
        _build_unrecovered_section([*scenario.services, *scenario.workloads]),
        build_pending_section(scenario.waiting),
        build_stuck_section(
            [finding for finding in scenario.stuck if (finding.kind, finding.key) not in unrecovered_keys]
        ),
        _build_blocked_section(scenario),
    ]


def _build_impact_table(impacts: list[Impact], name_column: str, ready_column: str, plural_noun: str) -> Table:
    rows: list[list[Cell]] = [
        [impact.key, impact.ready_before, impact.ready_min, impact.ready_after, _format_impact(impact)]
        for impact in impacts
    ]
    return Table((name_column, ready_column, "Least", "After", "Verdict"), rows, plural_noun)


def _build_timeline_entry(event: TimelineEvent) -> TimelineEntry:
    text = f"{event.text}, over {format_duration(event.lasts)}" if event.lasts else event.text
    return TimelineEntry(event.at, Span(text, _EVENT_STYLES.get(event.kind, "plain")))


def _format_impact(impact: Impact) -> Span:
    missing_count = impact.ready_before - impact.ready_after
    if impact.stays_down:
        return style_bad("down permanently")
    if impact.went_down:
        duration = format_duration(impact.outage_s, upper_bound=impact.outage_is_upper_bound)
        outage_text = f"down for {duration}" if impact.outage_s else "down until a container starts"
        return style_bad(f"{outage_text}, then {missing_count:,} short" if missing_count > 0 else outage_text)
    if missing_count > 0:
        return style_warning(f"stays up, {missing_count:,} short")
    if not impact.restored_at:
        return style_good("stays up")
    duration = format_duration(impact.restored_at, upper_bound=impact.restored_upper_bound)
    return style_good(f"stays up, recovered after {duration}")


def _build_unrecovered_section(impacts: list[Impact]) -> Section:
    """Return the `impacts` that remain degraded, by cause. An available Service is covered by its workload."""
    names_by_cause: defaultdict[str, list[str]] = defaultdict(list)
    for impact in impacts:
        if impact.why and (impact.stays_down or impact.kind != "Service"):
            names_by_cause[impact.failure_summary].append(f"{impact.kind} {impact.key}")
    items = [ListItem(style_strong(format_names(names)), [Paragraph(cause)]) for cause, names in names_by_cause.items()]
    return Section(style_warning("Not recovered"), [ItemList(items, "causes")])


def _build_blocked_section(scenario: Scenario) -> Section:
    keys_by_cause: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for eviction in scenario.blocked:
        keys_by_cause[eviction.node, eviction.reason].append(eviction.key)
    items = [
        ListItem((style_strong(format_names(pod_keys)), f" on {node}"), [Paragraph(reason)])
        for (node, reason), pod_keys in keys_by_cause.items()
    ]
    return Section(style_bad("The drain is blocked"), [ItemList(items, "causes")])


def _summarize_scenario(scenario: Scenario) -> list[str | Span]:
    unrecovered_services = [service for service in scenario.services if service.stays_down]
    recovered_services = [service for service in scenario.services if service.went_down and not service.stays_down]
    parts: list[str | Span] = (
        [style_bad(f"{_format_services(unrecovered_services)} down permanently")] if unrecovered_services else []
    )
    if recovered_services:
        max_outage_seconds = max(service.outage_s for service in recovered_services)
        upper_bound = len(recovered_services) > 1 or recovered_services[0].outage_is_upper_bound
        duration = format_duration(max_outage_seconds, upper_bound=upper_bound) if max_outage_seconds else "a moment"
        parts.append(style_bad(f"{_format_services(recovered_services)} down for {duration}"))
    if not parts:
        parts.append(
            style_good("No Service goes down") if scenario.services or scenario.workloads else "Nothing is affected"
        )
    if scenario.blocked:
        parts.append(style_bad(f"the drain is blocked by {format_count(len(scenario.blocked), 'pod')}"))
    return [*parts, *summarize_findings(scenario)]


def _format_services(services: list[Impact]) -> str:
    return f"Service {services[0].key}" if len(services) == 1 else format_count(len(services), "Service")


def _build_sweep_sections(scenarios: list[Scenario]) -> list[Block]:
    failed_scenarios = [scenario for scenario in scenarios if not scenario.ok]
    rows: list[list[Cell]] = [[scenario.name, _summarize_failures(scenario)] for scenario in failed_scenarios]
    scenario_names_by_workload: defaultdict[str, list[str]] = defaultdict(list)
    for scenario in scenarios:
        for impact in scenario.workloads:
            if impact.went_down and scenario.ok and impact.kind not in _NODE_BOUND_KINDS:
                scenario_names_by_workload[f"{impact.kind} {impact.key}"].append(scenario.name)
    items = [
        ListItem((style_strong(workload), f": {format_names(names, 2)}"))
        for workload, names in scenario_names_by_workload.items()
    ]
    return [
        *(Section(f"The worst: {worst.name}", _build_scenario_sections(worst)) for worst in failed_scenarios[:1]),
        Section(
            "Workloads that lose every ready pod for a while, with no Service down", [ItemList(items, "workloads")]
        ),
        Section("Single points of failure, the worst first", [Table(("Scenario", "Effect"), rows, "scenarios")]),
    ]


def _summarize_failures(scenario: Scenario) -> Text:
    return join_sentence(
        [part for part in _summarize_scenario(scenario) if isinstance(part, Span) and part.style == "bad"]
    )


def _summarize_sweep(scenarios: list[Scenario], noun: str) -> list[str | Span]:
    if all(scenario.ok for scenario in scenarios):
        return [style_good(f"Every {noun} is survived: {len(scenarios):,} tried")]
    outage_count = sum(any(service.went_down for service in scenario.services) for scenario in scenarios)
    blocked_count = sum(bool(scenario.blocked) for scenario in scenarios)
    degraded_count = sum(bool(scenario.pending or scenario.stuck or scenario.not_judged) for scenario in scenarios)
    counts = (
        (outage_count, "with a Service down"),
        (blocked_count, "blocked"),
        (degraded_count, "with pods missing afterwards"),
    )
    return [
        f"{format_count(len(scenarios), noun)} tried",
        *(style_bad(f"{count:,} {label}") for count, label in counts if count),
    ]
