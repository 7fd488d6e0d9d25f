"""`berth.plan`: simulates `kubectl apply` until the cluster reaches steady state."""

from collections.abc import Iterable, Sequence

from msgspec.structs import asdict

from berth.analysis.inputs import Inputs, Paths, read_inputs
from berth.analysis.placement_snapshot import PlacementSnapshot
from berth.analysis.plan.results import Plan
from berth.analysis.plan.ties import check_ties
from berth.analysis.results import StageFindings
from berth.analysis.stages import (
    extract_findings,
    list_assumptions,
    simulate_apply_with_service_check,
    simulate_initial_stage,
)
from berth.api.types.pods import Pod
from berth.manifests.loader import Input, Manifest
from berth.manifests.sources import Progress
from berth.simulator.cluster import Cluster
lazy from berth.analysis.fixes.finder import add_plan_fixes
lazy from berth.analysis.lint.checks import find_lint_warnings


def plan(
    files: Paths = (),
    *,
    cluster: Paths = (),
    nodes: str | Iterable[str] = (),
    namespace: str | None = None,
    scheduler_config: Input | None = None,
    kubernetes_version: str | None = None,
    runs: int | None = None,
) -> Plan:
    """Return the placements, Pending pods and preemptions that applying `files` to `cluster` would cause.

    `files` and `cluster` each take a file, a directory, a parsed object, or a list of them. `nodes` takes node specs
    such as "count=6,zones=3,cpu=4". `runs` is the number of replays with random tie-breaks; 0 also disables the
    automatic replay of a tie-sensitive plan. `kubernetes_version`, such as "1.36", overrides BERTH_KUBERNETES_VERSION
    and the version that `cluster` reports. Invalid input raises `berth.InputError`.
    """
    inputs = Inputs(
        files=files,
        cluster=cluster,
        nodes=nodes,
        namespace=namespace,
        scheduler_config=scheduler_config,
        kubernetes_version=kubernetes_version,
    )
    return run_plan(inputs, runs=runs)


def run_plan(inputs: Inputs, progress: Progress | None = None, runs: int | None = None) -> Plan:
    """Read `inputs` and return their plan, with fixes, lint warnings and `runs` tie-break replays."""
    loaded_inputs = read_inputs(inputs, progress)
    cluster = loaded_inputs.build_cluster()
    result = simulate_plan(cluster, loaded_inputs.manifests)
    result.notes += loaded_inputs.notes
    if result.waiting or result.stuck or result.skewed:
        add_plan_fixes(result, cluster, loaded_inputs, inputs.context)
    if loaded_inputs.manifests:
        result.mistakes = find_lint_warnings(cluster, loaded_inputs.manifests)
    check_ties(result, cluster, loaded_inputs, runs)
    return result


def simulate_plan(cluster: Cluster, manifests: Sequence[Manifest] = (), *, explain: bool = True) -> Plan:
    """Bring `cluster` to steady state and apply `manifests`. Use `cluster.rollback_scope()` to undo the changes."""
    stage_result, before = simulate_initial_stage(cluster, explain=explain and not manifests), StageFindings()
    previous_pods = list(cluster.store.get_all(Pod).values()) if manifests else []
    if manifests:
        before = extract_findings(stage_result)
        stage_result = simulate_apply_with_service_check(cluster, manifests, explain=explain)
    result = Plan(
        **asdict(stage_result),
        before=before,
        kubernetes_version=cluster.release.version,
        assumptions=list_assumptions(cluster),
    )
    vars(result)["layout"] = PlacementSnapshot(
        cluster, stage_result.placements, is_after_apply=bool(manifests), previous_pods=previous_pods
    )
    return result
