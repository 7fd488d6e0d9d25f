"""Checks whether a plan depends on kube-scheduler's random tie-breaks or on the arrival order of pods."""

from collections import Counter
lazy from random import Random

from msgspec.structs import replace

from berth.analysis.inputs import LoadedInputs
from berth.analysis.plan.results import PlacementFrequency, Plan, TieBreakReplay
from berth.analysis.results import Workload
from berth.analysis.stages import find_failed_workloads, simulate_apply, simulate_initial_stage
from berth.api.errors import InputError
from berth.api.meta.objects import make_key
from berth.api.types.pods import Pod
from berth.manifests.sources import Progress
from berth.scheduler.plugins.topology.inter_pod_affinity import InterPodAffinity
from berth.scheduler.scheduler import Scheduler
from berth.simulator.cluster import Cluster
from berth.simulator.scheduling import SchedulerController
lazy from berth.analysis.isolation import suspend_endpoint_publishing

MAX_RUNS = 10_000
_MIN_AUTOMATIC_RUNS, _MAX_AUTOMATIC_RUNS = 5, 20
_MAX_AUTOMATIC_PLACEMENTS = 1500  # summed over all automatic runs
_OBJECT_LOADS_PER_PLACEMENT = 4  # loading this many objects costs about as much as placing one pod
_MAX_SAMPLED_PODS, _MAX_SAMPLED_SPECS = 64, 16
_REPLAY_SKIPPED_NOTE = "some pods barely fit, or barely do not, so ties may decide the outcome: check with --runs 20"


def check_ties(plan: Plan, cluster: Cluster, loaded_inputs: LoadedInputs, runs: int | None) -> None:
    """Set `plan.ties` from `runs` replays. If `runs` is None, replay only a plan that is tie-sensitive and small."""
    if runs is not None and not 0 <= runs <= MAX_RUNS:
        raise InputError(f"runs must be between 0 and {MAX_RUNS:,}")
    if runs is not None:
        plan.ties = _replay_plan(plan, loaded_inputs, runs, loaded_inputs.progress) if runs else None
    elif _is_tie_sensitive(plan, cluster):
        run_cost = len(plan.placements) + len(plan.pending) + len(loaded_inputs.objects) // _OBJECT_LOADS_PER_PLACEMENT
        automatic_runs = min(_MAX_AUTOMATIC_PLACEMENTS // run_cost, _MAX_AUTOMATIC_RUNS)
        if automatic_runs < _MIN_AUTOMATIC_RUNS:
            plan.notes.append(_REPLAY_SKIPPED_NOTE)
        else:
            plan.ties = replace(_replay_plan(plan, loaded_inputs, automatic_runs, None), asked=False)


def _replay_plan(plan: Plan, loaded_inputs: LoadedInputs, runs: int, progress: Progress | None) -> TieBreakReplay:
    cluster, manifests = loaded_inputs.rebuild_cluster(), loaded_inputs.manifests
    failed_in_plan = find_failed_workloads(plan)
    failure_counts: Counter[Workload] = Counter(dict.fromkeys((*failed_in_plan, *plan.layout.new_pod_counts), 0))
    clean_runs = 0
    with suspend_endpoint_publishing(cluster):
        for seed in range(runs):
            if progress is not None:
                progress(f"Replaying with random ties: {seed:,} of {runs:,}")
            with cluster.rollback_scope():
                _randomize_scheduler(cluster.get_controller(SchedulerController).scheduler, Random(seed))
                initial_result = simulate_initial_stage(cluster, explain=False)
                result = simulate_apply(cluster, manifests, explain=False) if manifests else initial_result
            failed_in_run = find_failed_workloads(result)
            failure_counts.update(failed_in_run)
            clean_runs += not (failed_in_run or result.not_judged)
            if manifests and not initial_result.placements:  # the initial stage has no ties, so it need not be repeated
                cluster.run_until_idle()
    ranked_failures = sorted(
        failure_counts.items(), key=lambda entry: (not 0 < entry[1] < runs, -entry[1], str(entry[0]))
    )
    frequencies = [
        _build_frequency(workload, runs - failure_count, runs) for workload, failure_count in ranked_failures
    ]
    outcome_varies = any(
        failure_count != runs * (workload in failed_in_plan) for workload, failure_count in ranked_failures
    )
    return TieBreakReplay(runs, clean_runs, frequencies, outcome_varies)


def _randomize_scheduler(scheduler: Scheduler, rng: Random) -> None:
    scheduler.tie_breaker = rng
    scheduler.reset_queue([pod for _, pod in sorted(scheduler.queue.pods.items())], rng)


def _build_frequency(workload: Workload, placed_runs: int, runs: int) -> PlacementFrequency:
    frequency = "always" if placed_runs == runs else "sometimes" if placed_runs else "never"
    return PlacementFrequency(workload.namespace, workload.name, workload.kind, frequency, placed_runs)


def _is_tie_sensitive(plan: Plan, cluster: Cluster) -> bool:
    """Return whether a sample has several specs or inter-pod constraints, and some pod has almost no feasible node."""
    if not plan.placements:
        return False
    keys = [make_key(group.workload.namespace, group.pods[0]) for group in plan.waiting[: _MAX_SAMPLED_SPECS // 2]]
    keys += [placement.key for placement in plan.placements[:: len(plan.placements) // _MAX_SAMPLED_PODS + 1]]
    sampled_pods = map(cluster.store.get_all(Pod).get, keys)
    pods_by_spec_id = {id(pod.spec): pod for pod in sampled_pods if pod and not _is_daemon_pod(pod)}
    pods = list(pods_by_spec_id.values())[:_MAX_SAMPLED_SPECS]
    if len(pods) == 1 and not (pods[0].spec.topology_spread_constraints or pods[0].spec.affinity_terms):
        return False
    return any(
        _is_constrained_by_other_pods(cluster.get_controller(SchedulerController).scheduler, pod) for pod in pods
    )


def _is_daemon_pod(pod: Pod) -> bool:
    return (owner := pod.metadata.controller) is not None and owner.kind == "DaemonSet"


def _is_constrained_by_other_pods(scheduler: Scheduler, pod: Pod) -> bool:
    """Return whether another replica of `pod` has at most one feasible node, and would have more without other pods."""
    replica = replace(pod, node="", key="")
    framework = scheduler.get_framework(replica)
    filter_results = framework.run_filters(replica)
    feasible_count = framework.nodes.size - int(framework.merge_rejected(filter_results).sum())
    if feasible_count > 1:
        return False
    potential_nodes = framework.nodes.all_nodes
    for result in filter_results:
        if result.plugin != InterPodAffinity.name:  # a pod that satisfies the affinity may still be scheduled
            potential_nodes = potential_nodes & (~result.rejected | result.resolvable)
    return int(potential_nodes.sum()) > feasible_count
