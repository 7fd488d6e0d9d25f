"""The sections on pod placement by workload, zone and node."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from berth.analysis.placement_snapshot import NodeUsage, PlacementSnapshot
from berth.analysis.results import Workload
from berth.report.blocks import (
    Block,
    Cell,
    Gauge,
    NodeMap,
    Paragraph,
    Section,
    Span,
    Table,
    Text,
    style_bad,
    style_faint,
)
from berth.report.formats.placement_map import format_taints, list_node_states
from berth.report.formatting import format_count, format_names
from berth.report.sections.common import format_workload
from berth.scheduler.cache.node_table import get_natural_sort_key

_MAX_UNSUMMARIZED_NODES = 24  # above this, a table of zones comes first and nodes are sorted by utilization
_MAX_ZONE_COLUMNS = 4
_MAX_BARE_POD_ROWS = 24  # above this, all pods without an owner share one row
_MIN_EXTRA_RESOURCE_UTILIZATION = 0.05
_NO_ZONE = "no zone"
_BARE_PODS = Workload("", "with no owner", "Pods")


def build_workloads_section(snapshot: PlacementSnapshot) -> Section:
    """Return the new pod counts of each workload, with a column per zone for up to `_MAX_ZONE_COLUMNS` zones."""
    zone_by_node = {usage.node.key: usage.node.zone or _NO_ZONE for usage in snapshot.nodes}
    zones = list(dict.fromkeys(zone_by_node.values()))
    zone_columns = zones if 1 < len(zones) <= _MAX_ZONE_COLUMNS else []
    namespaces = {workload.namespace for workload in snapshot.new_pod_counts}
    rows: list[list[Cell]] = []
    for workload, counts_by_node in sorted(
        _merge_bare_pods(snapshot.new_pod_counts).items(),
        key=lambda entry: (-entry[1].total(), get_natural_sort_key(str(entry[0]))),
    ):
        counts_by_zone: Counter[str] = Counter()
        for node, pod_count in counts_by_node.items():
            counts_by_zone[zone_by_node.get(node, _NO_ZONE)] += pod_count
        location = (
            _format_counts(counts_by_node) if len(counts_by_node) <= 2 else format_count(len(counts_by_node), "node")
        )
        if len(zones) > _MAX_ZONE_COLUMNS:
            zone_count = len(counts_by_zone)
            location += f" in {_format_counts(counts_by_zone) if zone_count <= 3 else format_count(zone_count, 'zone')}"
        omit_namespace = len(namespaces) == 1 or workload is _BARE_PODS
        name = workload.name if omit_namespace else f"{workload.namespace}/{workload.name}"
        zone_cells = (counts_by_zone[zone] for zone in zone_columns)
        rows.append([(style_faint(f"{workload.kind} "), name), counts_by_node.total(), *zone_cells, location])
    title: Text = ("Placed", style_faint(f" in namespace {namespaces.pop()}")) if len(namespaces) == 1 else "Placed"
    return Section(title, [Table(("Workload", "Pods", *zone_columns, "On"), rows, "workloads")])


def build_devices_section(snapshot: PlacementSnapshot) -> Section:
    """Return the devices of the new pods, with a row for each workload and driver."""
    names: defaultdict[tuple[Workload, str], list[str]] = defaultdict(list)
    for workload, devices in snapshot.new_devices.items():
        for driver, pool, device in devices:
            names[workload, driver].append(f"{pool}/{device}")
    rows: list[list[Cell]] = [
        [format_workload(workload), driver, len(devices), format_names(sorted(devices, key=get_natural_sort_key), 2)]
        for (workload, driver), devices in sorted(names.items(), key=lambda entry: (-len(entry[1]), str(entry[0])))
    ]
    return Section(
        "Devices", [Table(("Workload", "Driver", "Count", "Pool/device"), rows, "workloads")] if rows else []
    )


def build_nodes_section(snapshot: PlacementSnapshot) -> Section:
    nodes = snapshot.nodes
    resources = ["cpu", "memory", *_select_extra_resource(nodes)]
    blocks: list[Block]
    if len(nodes) <= _MAX_UNSUMMARIZED_NODES:
        blocks = [_build_nodes_table(nodes, resources, max_workloads=6)]
    else:
        changed_nodes = [usage for usage in nodes if any(pod.is_new for pod in usage.pods)]
        sorted_nodes = sorted(changed_nodes or nodes, key=lambda usage: -max(map(usage.get_utilization, resources)))
        intro = (
            f"The {format_count(len(changed_nodes), 'node')} with new pods, fullest first:"
            if changed_nodes
            else "Fullest first:"
        )
        blocks = [
            _build_zones_table(nodes, resources),
            Paragraph(style_faint(intro)),
            _build_nodes_table(sorted_nodes, resources, max_workloads=1),
        ]
    title = "Nodes", style_faint(", and how much of each is requested")
    return Section(title, [NodeMap(snapshot, blocks)] if nodes else [])


def _merge_bare_pods(pod_counts: dict[Workload, Counter[str]]) -> dict[Workload, Counter[str]]:
    owned_counts = {workload: counts for workload, counts in pod_counts.items() if workload.kind != "Pod"}
    if len(pod_counts) - len(owned_counts) <= _MAX_BARE_POD_ROWS:
        return pod_counts
    bare_counts = Counter(node for workload, counts in pod_counts.items() if workload.kind == "Pod" for node in counts)
    return owned_counts | {_BARE_PODS: bare_counts}


def _build_nodes_table(nodes: Sequence[NodeUsage], resources: list[str], max_workloads: int) -> Table:
    show_zone = len({usage.node.zone for usage in nodes}) > 1
    rows: list[list[Cell]] = [
        [
            usage.node.key,
            *[usage.node.zone] * show_zone,
            *(Gauge(usage.get_utilization(name)) if usage.get_allocatable(name) else "" for name in resources),
            len(usage.pods),
            _format_new_pods(usage, max_workloads),
        ]
        for usage in nodes
    ]
    last_column = "New pods" if any(pod.is_new for usage in nodes for pod in usage.pods) else ""
    return Table(("Node", *["Zone"] * show_zone, "CPU", "Memory", *resources[2:], "Pods", last_column), rows, "nodes")


def _build_zones_table(nodes: Sequence[NodeUsage], resources: list[str]) -> Table:
    nodes_by_zone: defaultdict[str, list[NodeUsage]] = defaultdict(list)
    for usage in nodes:
        nodes_by_zone[usage.node.zone or _NO_ZONE].append(usage)
    rows: list[list[Cell]] = [
        [
            zone,
            len(zone_nodes),
            *(Gauge(_compute_utilization(zone_nodes, resource)) for resource in resources),
            sum(len(usage.pods) for usage in zone_nodes),
            sum(pod.is_new for usage in zone_nodes for pod in usage.pods),
        ]
        for zone, zone_nodes in nodes_by_zone.items()
    ]
    return Table(("Zone", "Nodes", "CPU", "Memory", *resources[2:], "Pods", "New"), rows, "zones")


def _select_extra_resource(nodes: Sequence[NodeUsage]) -> list[str]:
    """Return the most utilized other resource, such as GPUs, if it is significant. One keeps the table narrow."""
    names = {name for usage in nodes for name in usage.requested} - {"cpu", "memory", "pods"}
    utilizations = sorted((_compute_utilization(nodes, name), name) for name in names)
    return [name for utilization, name in utilizations[-1:] if utilization >= _MIN_EXTRA_RESOURCE_UTILIZATION]


def _compute_utilization(nodes: Sequence[NodeUsage], resource: str) -> float:
    allocatable = sum(usage.get_allocatable(resource) for usage in nodes)
    return sum(usage.requested.get(resource, 0) for usage in nodes) / (allocatable or 1)


def _format_new_pods(usage: NodeUsage, max_workloads: int) -> Text:
    """Return the node's states and its new pods by workload. Without either, note whether it is tainted."""
    parts: list[str | Span] = [style_bad(f"{state} ") for state in list_node_states(usage.node)]
    if new_pod_counts := Counter(pod.workload.name for pod in usage.pods if pod.is_new):
        parts.append(_format_counts(new_pod_counts, max_workloads))
    elif not parts and format_taints(usage.node):
        parts.append(style_faint("(tainted)"))
    return tuple(parts)


def _format_counts(counts: Counter[str], max_names: int = 3) -> str:
    """Return `counts` in descending order, as in "web×3, db"."""
    names = sorted(counts, key=lambda name: (-counts[name], get_natural_sort_key(name)))
    return format_names([name if counts[name] == 1 else f"{name}×{counts[name]:,}" for name in names], max_names)
