"""The report of `berth resolve`."""

from berth.analysis.resolve.resolver import FORWARDED, NODATA, Resolution
from berth.analysis.resolve.traffic import Route, Traffic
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
    style_strong,
    style_warning,
)
from berth.report.formatting import format_count, format_names
from berth.report.sections.common import build_assumptions_section, build_skipped_section

_OUTCOME_LABELS = {
    "NOERROR": style_good("answered"),
    "NXDOMAIN": style_faint("no such name"),
    NODATA: style_warning("no record of this type"),
    FORWARDED: style_faint("not the cluster's: sent upstream"),
}


def build_resolve_report(result: Resolution) -> Report:
    client_clause = f" from {result.client}" if result.client else ""
    query_rows: list[list[Cell]] = [
        [name, _OUTCOME_LABELS[outcome]] for name, outcome in zip(result.tried, result.outcomes, strict=True)
    ]
    resolver_config = f"search {' '.join(result.resolver.search) or '(none)'}, ndots:{result.resolver.ndots}"
    answer_rows: list[list[Cell]] = [[answer.type, answer.value] for answer in result.answers]
    blocks: list[Block] = [
        build_assumptions_section(result.assumptions),
        Section(
            f"Names tried{client_clause}", [Table((), query_rows, "names"), Paragraph(style_faint(resolver_config))]
        ),
        Section("Answer", [Table((), answer_rows, "records")]),
    ]
    if result.service is not None and result.service.type != "ExternalName":
        blocks.append(_build_traffic_section(result.service))
    blocks.append(build_skipped_section(result.skipped))
    if result.hint:
        blocks.append(Paragraph(result.hint))
    return Report("berth resolve", blocks, _summarize_resolution(result), result.ok)


def _build_traffic_section(traffic: Traffic) -> Section:
    rows: list[list[Cell]] = [
        [
            backend.pod.name if backend.pod else "-",
            backend.address,
            backend.node or "-",
            ", ".join(map(_format_route, backend.ports)) or "any",
        ]
        for backend in traffic.backends
    ]
    names_by_reason: dict[str, list[str]] = {}
    for pod in traffic.left_out:
        names_by_reason.setdefault(pod.reason, []).append(pod.name)
    excluded_items = [
        ListItem(
            (
                style_strong(format_names(names, 2)),
                f" takes none: {reason}" if len(names) == 1 else f" take none. For each, {reason}",
            )
        )
        for reason, names in names_by_reason.items()
    ]
    blocks: list[Block] = [
        Table(("Pod", "Address", "Node", "Ports"), rows, "endpoints"),
        ItemList(excluded_items, "causes"),
    ]
    blocks += [Paragraph(style_warning(problem)) for problem in traffic.problems]
    return Section(("Traffic to Service ", style_strong(traffic.key), style_faint(f" ({traffic.type})")), blocks)


def _format_route(route: Route) -> str:
    text = f"{route.target_port}" if route.port is None else f"{route.port} → {route.target_port}"
    text += "" if route.protocol == "TCP" else f"/{route.protocol}"
    return f"{text} (node port {route.node_port})" if route.node_port and route.port else text


def _summarize_resolution(result: Resolution) -> Text:
    traffic = result.service
    if result.skipped:
        suffix = f": {format_count(len(result.skipped), 'pod')} not evaluated."
        return style_bad(f"The endpoints of {result.question} are unknown"), suffix
    if not result.answers:
        is_external = FORWARDED in result.outcomes and "." in result.question and not traffic and not result.hint
        suffix = "; berth cannot see beyond it." if is_external else "."
        return style_bad(f"{result.question} has no answer in the cluster"), suffix
    values = format_names([answer.value for answer in result.answers if answer.type == result.answers[-1].type], 2)
    prefix = (
        style_strong(result.name or ""),
        f" is {values}" if result.type != "SRV" else f" has {format_count(len(result.answers), 'record')}",
    )
    if traffic is None:
        return *prefix, "."
    if traffic.type == "ExternalName":
        return *prefix, ", an alias that leads to no Service of this cluster."
    if not traffic.known:
        return *prefix, "; the input does not say who takes the traffic."
    if not traffic.backends:
        return *prefix, ", ", style_bad("but nothing would take the traffic"), "."
    return *prefix, ", ", style_good(f"served by {format_count(len(traffic.backends), 'endpoint')}"), "."
