"""`berth.fit`: the replica capacity of each workload, and optionally the number of nodes to add."""

from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain, islice

from msgspec.structs import replace

from berth.analysis.fit.replicas import compute_replica_capacity
from berth.analysis.fit.results import FitResult, NodeAddition, NodeEstimate
from berth.analysis.inputs import Inputs, LoadedInputs, Paths, read_inputs
from berth.analysis.isolation import suspend_endpoint_publishing, suspend_progress
from berth.analysis.results import Finding, FindingCause, StageResult
from berth.analysis.stages import list_assumptions, simulate_apply_with_service_check, simulate_initial_stage
from berth.analysis.workloads import iter_applied_objects
from berth.api.errors import InputError
from berth.api.registry import WORKLOAD_TYPES
from berth.api.types.devices import ResourceSlice
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.api.well_known import ZONE
from berth.manifests.loader import Input
from berth.manifests.node_spec import NodeGroupSpec, make_nodes, parse_node_group
from berth.manifests.sources import Progress
from berth.manifests.zones import assign_zones
from berth.simulator.cluster import Cluster
lazy from berth.analysis.fit.nodes import NodeSearch

FAILURE_DOMAINS = ("node", "zone")


def fit(
    files: Paths = (),
    *,
    add: str | Iterable[str] | None = None,
    survive: str | None = None,
    cluster: Paths = (),
    nodes: str | Iterable[str] = (),
    namespace: str | None = None,
    scheduler_config: Input | None = None,
    kubernetes_version: str | None = None,
) -> FitResult:
    """Return how many replicas of each workload in `files` can run, with the others at their specified replicas.

    With `add`, a node spec such as "cpu=8,memory=32Gi,zones=3" or a list of them, the result also has `nodes_needed`:
    the minimum number of such nodes with which every pod can start, or None. With `survive`, "node" or "zone", every
    pod must also be schedulable after any one such failure. The other arguments are those of `berth.plan`.
    """
    inputs = Inputs(
        files=files,
        cluster=cluster,
        nodes=nodes,
        namespace=namespace,
        scheduler_config=scheduler_config,
        kubernetes_version=kubernetes_version,
    )
    return run_fit(inputs, [add] if isinstance(add, str) else list(add or ()), survive)


def run_fit(inputs: Inputs, add: Iterable[str], survive: str | None, progress: Progress | None = None) -> FitResult:
    """Read `inputs` and return their capacity; a NodeEstimate if `add` has any node spec."""
    requested_groups = [(spec, parse_node_group(spec)) for spec in add]
    if survive is not None and (survive not in FAILURE_DOMAINS or not requested_groups):
        raise InputError("--survive takes node or zone, and needs --add to say which nodes to add")
    if requested_groups and inputs.nodes:
        inputs = replace(inputs, allow_no_nodes=True)  # for --nodes count=0
    loaded_inputs = read_inputs(inputs, progress)
    if not loaded_inputs.manifests and not requested_groups:
        raise InputError("nothing to fit: give workloads with -f, or ask with --add how many nodes the cluster lacks")
    cluster = loaded_inputs.build_cluster()
    with suspend_endpoint_publishing(cluster):
        cluster.run_until_idle()
        result = FitResult(workloads=[], kubernetes_version=cluster.release.version)
        if requested_groups:
            result = _estimate_nodes(cluster, loaded_inputs, requested_groups, survive)
        if loaded_inputs.manifests:
            _add_replica_capacities(result, cluster, loaded_inputs)
        else:
            result.skipped = simulate_initial_stage(cluster, explain=False).skipped
    if result.not_judged and len(result.workloads) > 1:
        result.assumptions.append("Pods that are not evaluated use no resources, so the other counts may be too high.")
    result.assumptions = list(dict.fromkeys([*list_assumptions(cluster), *result.assumptions]))
    result.notes += loaded_inputs.notes
    return result


def _add_replica_capacities(result: FitResult, cluster: Cluster, loaded_inputs: LoadedInputs) -> None:
    """Apply the manifests to `cluster`, and add the capacity of each of their workloads to `result`."""
    apply_result = simulate_apply_with_service_check(cluster, loaded_inputs.manifests, explain=False)
    result.skipped = apply_result.skipped
    applied_objects = (obj for _, obj in iter_applied_objects(cluster, loaded_inputs.manifests))
    workloads = [obj for obj in applied_objects if isinstance(obj, (Pod, *WORKLOAD_TYPES))]
    if not workloads and apply_result.ok and not isinstance(result, NodeEstimate):
        raise InputError("nothing to fit: -f has no Deployment, StatefulSet, Job, pod or other workload")
    for workload in workloads:
        with nullcontext() if workload is workloads[-1] else cluster.rollback_scope():  # the last needs no rollback
            result.workloads.append(compute_replica_capacity(cluster, workload))
            result.assumptions += list_assumptions(cluster)
    if not isinstance(result, NodeEstimate):
        reported_subjects = {(capacity.kind, capacity.key) for capacity in result.workloads if not capacity.ok}
        findings = _list_plan_findings(apply_result)
        result.stuck = [finding for finding in findings if (finding.kind, finding.key) not in reported_subjects]


def _list_plan_findings(result: StageResult) -> list[Finding]:
    """Return one finding for each workload, bare pod or Service that makes `plan` fail with `result`."""
    findings = [*result.stuck, *result.unserved]
    reported_subjects = {finding.subject for finding in findings}
    for group in result.waiting:
        workload = group.workload
        names = group.pods if workload.kind == Pod.kind else [workload.name]
        for finding in (
            Finding(workload.namespace, name, workload.kind, group.message, FindingCause.UNSCHEDULABLE)
            for name in names
        ):
            if finding.subject not in reported_subjects:
                reported_subjects.add(finding.subject)
                findings.append(finding)
    return findings


def _estimate_nodes(
    cluster: Cluster,
    loaded_inputs: LoadedInputs,
    requested_groups: list[tuple[str, NodeGroupSpec]],
    survive: str | None,
) -> NodeEstimate:
    """Search for the nodes to add. `requested_groups` has each value of --add with its parsed form."""
    specs = [spec for spec, _ in requested_groups]
    result = NodeEstimate(
        workloads=[],
        nodes_needed=None,
        add="; ".join(specs),
        survive=survive,
        kubernetes_version=cluster.release.version,
    )
    existing_nodes = cluster.store.get_all(Node).values()
    zones = {node.zone for node in existing_nodes} - {""}
    groups = [assign_zones(group, existing_nodes, result.notes) for _, group in requested_groups]
    sample_nodes = make_nodes(group.with_count(min(group.zone_count, len(zones) + 1)) for group in groups)
    new_zones = {node.zone for node in sample_nodes} - {""}
    if survive == "zone" and not (zones or new_zones):
        raise InputError(f"--survive zone needs zones, but no node has the label {ZONE}")
    zonal_groups = list(map(_split_by_zone, groups))
    search = NodeSearch(cluster, loaded_inputs.manifests, list(chain(*zonal_groups)), survive, loaded_inputs.progress)
    with suspend_progress(cluster):
        counts, result.shortfall = search.find_min_counts()
        if counts is not None:
            result.stuck = _list_plan_findings(search.simulate_plan(counts))
    result.assumptions = list(search.assumptions)
    if counts is not None:
        result.nodes_needed, nodes_by_group = sum(counts), iter(search.build_nodes(counts))
        for spec, groups_of_spec in zip(specs, zonal_groups, strict=True):
            nodes = list(chain(*islice(nodes_by_group, len(groups_of_spec))))
            zone_counts = Counter(node.zone for node in nodes if node.zone)
            result.additions.append(NodeAddition(add=spec, node_count=len(nodes), zones=dict(zone_counts)))
    if result.nodes_needed != 0 and zones and (other_zones := new_zones - zones):
        result.assumptions.append(f"New nodes may go into {min(other_zones)}, where the cluster has none.")
    elif result.nodes_needed != 0 and new_zones < zones:
        advice = "" if groups[0].labelled_zone else f" For every zone, specify zones={len(zones)} in --add."
        result.assumptions.append(f"New nodes go only into {', '.join(sorted(new_zones))}.{advice}")
    if counts is None and cluster.store.get_all(ResourceSlice) and not search.adds_devices:
        result.notes.append("the new nodes have no devices for resource claims: specify devices=DRIVER:COUNT in --add")
    if survive == "zone" and not zones:
        result.notes.append("the cluster's own nodes have no zone, so only the zones of new nodes are failed")
    if any(group.count != 1 for group in groups):
        result.notes.append("the count in --add is ignored: fit computes it")
    return result


def _split_by_zone(group: NodeGroupSpec) -> list[NodeGroupSpec]:
    """Return one group for each zone, so that zones are sized independently; `group` itself if it sets `zones=`."""
    if group.zones is not None or not group.topologies:
        return [group]
    return [replace(group, topologies=(topology,)) for topology in group.topologies]
