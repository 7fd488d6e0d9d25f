"""`berth.drill`: brings the cluster to steady state, then runs one scenario or a sweep of scenarios."""

from collections.abc import Callable, Iterable, Sequence

from berth.analysis.drill.results import DrillResult
from berth.analysis.drill.scenario import ScenarioRunner
from berth.analysis.drill.steps import NODE_FAULT_VERBS, Step, StepVerb, expand_sweep, parse_step
from berth.analysis.inputs import Inputs, Paths, read_inputs
from berth.analysis.isolation import suspend_progress
from berth.analysis.placement_snapshot import PlacementSnapshot
from berth.analysis.results import StageFindings
from berth.analysis.stages import (
    extract_findings,
    list_assumptions,
    simulate_apply_with_service_check,
    simulate_initial_stage,
)
from berth.api.errors import InputError
from berth.api.types.network import Service
from berth.api.types.nodes import Node
from berth.manifests.loader import Input, Manifest
from berth.manifests.sources import Progress
from berth.scheduler.cache.node_table import get_natural_sort_key
from berth.simulator.cluster import ASSUMPTIONS, Cluster
lazy from berth.analysis.fixes.drills import add_drill_fixes

type SweepProgress = Callable[[str, int, int], None]  # description, completed count, total count

_MAX_EXPLAINED_SCENARIOS = 50  # in a larger sweep, groups of Pending pods have no failure reasons
_MAX_SERVICE_ROWS = 50_000  # summed over all scenarios
_TIE_BREAK_ASSUMPTION = (
    "Which new pods these nodes hold may depend on ties, which kube-scheduler breaks at random. "
    "--each node, zone or drain tries every one."
)


def drill(
    steps: str | Iterable[str],
    *,
    files: Paths = (),
    cluster: Paths = (),
    nodes: str | Iterable[str] = (),
    namespace: str | None = None,
    scheduler_config: Input | None = None,
    kubernetes_version: str | None = None,
) -> DrillResult:
    """Return the outages, evictions and unrecovered workloads that `steps` would cause.

    `steps` are written as on the command line, without the dashes: "fail node-1", "drain disk=hdd",
    "taint node-2 repair=yes:NoExecute", "use shop/web memory=2Gi", "wait 5m", "recover node-1", or the sweeps
    "each node", "each zone" and "each drain". The other arguments are those of `berth.plan`.
    """
    inputs = Inputs(
        files=files,
        cluster=cluster,
        nodes=nodes,
        namespace=namespace,
        scheduler_config=scheduler_config,
        kubernetes_version=kubernetes_version,
    )
    return run_drill(inputs, [parse_step(text) for text in ([steps] if isinstance(steps, str) else steps)])


def run_drill(
    inputs: Inputs,
    steps: Sequence[Step],
    progress: Progress | None = None,
    on_sweep_progress: SweepProgress | None = None,
) -> DrillResult:
    """Read `inputs`, simulate `steps`, and search for fixes if any scenario fails."""
    if not steps:
        raise InputError("no drill step: give one, such as --fail NODE, --drain NODE or --each zone")
    if sum(step.verb is StepVerb.EACH for step in steps) > 1:
        raise InputError("a drill can have only one --each")
    loaded_inputs = read_inputs(inputs, progress, is_query=any(step.verb is StepVerb.USE for step in steps))
    cluster = loaded_inputs.build_cluster()
    result = simulate_drill(cluster, steps, loaded_inputs.manifests, inputs.default_namespace, on_sweep_progress)
    if not all(scenario.ok for scenario in result.scenarios):
        add_drill_fixes(result, cluster, steps, inputs.context)
    result.notes += loaded_inputs.notes
    return result


def simulate_drill(
    cluster: Cluster,
    steps: Sequence[Step],
    manifests: Sequence[Manifest] = (),
    namespace: str | None = None,
    on_sweep_progress: SweepProgress | None = None,
) -> DrillResult:
    """Leave `cluster` in steady state with `manifests` applied. The effects of `steps` are rolled back."""
    initial_result = simulate_initial_stage(cluster, explain=False)
    result = DrillResult(
        scenarios=[], before=extract_findings(initial_result), kubernetes_version=cluster.release.version
    )
    has_new_pods = bool(initial_result.placements)
    if manifests:
        apply_result = simulate_apply_with_service_check(cluster, manifests, explain=False)
        result.apply_ok, has_new_pods = apply_result.ok, has_new_pods or bool(apply_result.placements)
        for field in StageFindings.__struct_fields__:
            getattr(result.before, field).extend(getattr(apply_result, field))
    runner = ScenarioRunner(cluster, namespace)
    result.sweep = next((step.target for step in steps if step.verb is StepVerb.EACH), None)
    if result.sweep is not None:
        with suspend_progress(cluster):
            _run_sweep(result, runner, steps, result.sweep, on_sweep_progress)
        return result
    with cluster.rollback_scope():
        targets_nodes = any(step.verb in NODE_FAULT_VERBS for step in steps)
        if has_new_pods and targets_nodes and len(cluster.store.get_all(Node)) > 1:
            cluster.record_assumption(_TIE_BREAK_ASSUMPTION)
        scenario = runner.run(steps)
        vars(scenario)["layout"] = PlacementSnapshot(cluster, scenario.placements)
        result.scenarios, result.assumptions = [scenario], list_assumptions(cluster)
    return result


def _run_sweep(
    result: DrillResult, runner: ScenarioRunner, steps: Sequence[Step], sweep: str, on_progress: SweepProgress | None
) -> None:
    """Add to `result` one scenario for each expansion of the `each` step in `steps`."""
    cluster = runner.cluster
    nodes = sorted(cluster.store.get_all(Node).values(), key=lambda node: get_natural_sort_key(node.key))
    sweep_steps, assumptions = expand_sweep(sweep, nodes), dict.fromkeys(list_assumptions(cluster))
    explain = len(sweep_steps) <= _MAX_EXPLAINED_SCENARIOS
    include_all_services = len(sweep_steps) * len(cluster.store.get_all(Service)) <= _MAX_SERVICE_ROWS
    if not include_all_services:
        result.notes.append("each scenario of this sweep lists only the Services that it affects")
    if sweep == "zone" and (zoneless_count := sum(not node.zone for node in nodes)):
        result.notes.append(f"the nodes that have no zone ({zoneless_count:,}) are in none of the scenarios")
    for index, sweep_step in enumerate(sweep_steps):
        if on_progress is not None:
            on_progress(f"Trying each {sweep}", index, len(sweep_steps))
        with cluster.rollback_scope():
            scenario_steps = [sweep_step if step.verb is StepVerb.EACH else step for step in steps]
            scenario = runner.run(scenario_steps, explain=explain, include_all_services=include_all_services)
            result.scenarios.append(scenario)
            assumptions |= cluster.state[ASSUMPTIONS]
    result.scenarios.sort(key=lambda scenario: scenario.severity, reverse=True)
    result.assumptions = list(assumptions)
