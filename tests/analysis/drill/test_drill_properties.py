"""Invariants of `berth.drill` over seeded random clusters, updates and steps.

For a longer run: python -m tests.analysis.drill.test_drill_properties FIRST_SEED LAST_SEED
"""

import random
import sys
from collections import Counter

import msgspec
import pytest

import berth
from berth.analysis.drill.scenario import ScenarioRunner
from berth.analysis.drill.simulation import simulate_drill
from berth.analysis.drill.steps import parse_step
from berth.analysis.inputs import Inputs, read_inputs
from berth.analysis.owners import list_unbound_pods
from berth.analysis.workload_diagnosis import find_stuck_workloads
from berth.api.types.pods import Pod
from berth.api.well_known import HOSTNAME_LABEL
from berth.simulator.scheduling import SchedulerController
from tests.simulator import workload_builders
from tests.simulator.cluster_builders import (
    build_disruption_budget,
    build_priority_class,
    build_service,
    build_toleration,
)
from tests.simulator.workload_builders import ZONE, wrap_in_list

KINDS = ("Deployment", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job")
OMITTABLE_KINDS = [
    *dict.fromkeys(KINDS),
    "ControllerRevision",
    "PriorityClass",
    "PersistentVolume",
    "StorageClass",
    "Namespace",
]
EVICTION_REASONS = {"PreemptionByScheduler", "DeletionByTaintManager", "EvictionByEvictionAPI", "TerminationByKubelet"}


def generate_pod_options(rng, name, nodes):
    selector = {"matchLabels": {"app": name}}
    spread = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}
    requests = {"cpu": rng.choice(["100m", "500m", "1", "2"]), "memory": rng.choice(["64Mi", "1Gi", "6Gi"])}
    extras = [
        workload_builders.build_host_anti_affinity(name),
        {"topologySpreadConstraints": [spread]},
        {"priorityClassName": "high"},
        {"ready_after": rng.choice([3, 40])},
        {
            "tolerations": [
                build_toleration(rng.choice(["repair", "node.kubernetes.io/unreachable"]), rng.choice([None, 20]))
            ]
        },
        {"terminationGracePeriodSeconds": rng.choice([0, 120])},
        {"nodeSelector": {HOSTNAME_LABEL: rng.choice(nodes)}},
        {"resources": {"limits": requests}},
    ]
    options = {"resources": {"requests": requests}, "image": f"app:{rng.randrange(3)}"}
    for extra in rng.sample(extras, rng.randrange(4)):
        options |= extra
    return options | ({"nodeName": rng.choice(nodes)} if rng.random() < 0.05 else {})


def generate_workload(rng, kind, name, nodes):
    """Immutable fields are seeded by `name`, so that an update keeps them."""
    immutable_rng, pod_options = random.Random(name), generate_pod_options(rng, name, nodes)
    if kind == "Job":
        return workload_builders.build_job({"completions": 3, "parallelism": 2}, **pod_options) | {
            "metadata": {"name": name}
        }
    spec = {"minReadySeconds": rng.choice([0, 0, 15])}
    if kind == "Deployment":
        rolling_update = rng.choice(
            [{}, {"maxSurge": 0, "maxUnavailable": 1}, {"maxSurge": "50%", "maxUnavailable": 0}]
        )
        spec["strategy"] = rng.choice(
            [{"type": "Recreate"}, *[{"type": "RollingUpdate", "rollingUpdate": rolling_update}] * 3]
        )
    if kind == "StatefulSet":
        spec |= {"serviceName": name, "podManagementPolicy": immutable_rng.choice(["OrderedReady", "Parallel"])}
        spec |= immutable_rng.choice([{}, workload_builders.build_claim_templates()])
    return workload_builders.build_workload(
        kind, name, None if kind == "DaemonSet" else rng.randrange(5), spec, **pod_options
    )


def generate_bound_pods(rng, nodes):
    """Return pods without requests, so that the input itself overcommits no node."""
    owner = rng.choice([None, ("ReplicaSet", "old-1"), ("StatefulSet", "old"), ("Rollout", "old")])
    return [
        workload_builders.build_pod(f"old-{index}", {"app": "old"}, owner, nodeName=rng.choice(nodes))
        for index in range(rng.randint(1, 3))
    ]


def generate_case(seed):
    rng = random.Random(seed)
    nodes = [f"n{index}" for index in range(rng.randint(2, 5))]
    kinds = {f"w{seed}-{index}": rng.choice(KINDS) for index in range(rng.randint(1, 4))}
    cluster = [workload_builders.build_node(name, rng.choice("abc")) for name in nodes] + [
        build_priority_class("high", 100)
    ]
    cluster += generate_bound_pods(rng, nodes) + [
        generate_workload(rng, kind, name, nodes) for name, kind in kinds.items()
    ]
    for name in [*kinds, "old"]:
        budget_spec = rng.choice([{"minAvailable": 1}, {"maxUnavailable": 1}, {"minAvailable": "50%"}])
        cluster += [build_service(name)] * (rng.random() < 0.7) + [
            build_disruption_budget(name, name, **budget_spec)
        ] * (rng.random() < 0.4)
    cluster += [workload_builders.build_quota(pods=str(rng.randint(5, 15)))] * (rng.random() < 0.2)
    files = [
        generate_workload(rng, kind, name, nodes)
        for name, kind in kinds.items()
        if kind != "Job" and rng.random() < 0.5
    ]
    step_templates = ["fail {}", "drain {}", "recover {}", "taint {} repair=yes:NoExecute", "taint {} old:NoSchedule"]
    step_templates += ["wait 70s", "use default/old-0 memory=15Gi"]
    steps = [rng.choice(step_templates).format(rng.choice(nodes)) for _ in range(rng.randint(1, 4))]
    return cluster, files, steps, rng.choice(["node", "zone", "drain"])


def check_scenario(scenario):
    times = [eviction.at for eviction in scenario.evictions]
    assert times == sorted(times)
    assert all(time >= 0 for time in times)
    assert {eviction.reason for eviction in scenario.evictions} <= {*EVICTION_REASONS, "OOMKilled"}
    assert not [finding for finding in scenario.stuck if finding.cause == "unknown"]
    for impact in scenario.services + scenario.workloads:
        assert 0 <= impact.ready_min <= min(impact.ready_before, impact.ready_after)
        assert 0 <= impact.outage_s <= scenario.watched_s
        assert impact.ready_min == 0 or not impact.outage_s


def check_budgets(scenario, objects):
    if any(eviction.reason != "EvictionByEvictionAPI" for eviction in scenario.evictions):
        return
    budgets = {
        document["metadata"]["name"]: document["spec"]
        for document in objects
        if document["kind"] == "PodDisruptionBudget"
    }
    for impact in scenario.workloads:
        if impact.name in budgets and not scenario.stuck:
            assert impact.ready_min >= (impact.ready_before - 1 if "maxUnavailable" in budgets[impact.name] else 1)


def check_nodes(cluster):
    """Assert that no node is overcommitted and that no Pending pod is schedulable."""
    cpu, memory = Counter(), Counter()
    for pod in cluster.store.get_all(Pod).values():
        if pod.node and not pod.finished and not pod.terminating:
            cpu[pod.node] += pod.spec.requests.cpu
            memory[pod.node] += pod.spec.requests.memory
    scheduler = cluster.get_controller(SchedulerController).scheduler
    assert [pod.key for pod in list_unbound_pods(cluster.store) if scheduler.schedule_pod(pod).node] == []
    assert max(cpu.values(), default=0) <= 4000
    assert max(memory.values(), default=0) <= 16 * 2**30


def check_drill(seed):
    objects, files, steps, sweep = generate_case(seed)

    def build_inputs():
        return {"cluster": wrap_in_list(objects), "files": wrap_in_list(files) if files else ()}

    def run_drill(*texts):
        return berth.drill(texts, **build_inputs())

    sweep_result = run_drill(f"each {sweep}")
    for scenario in sweep_result.scenarios:
        check_scenario(scenario)
        if sweep == "drain":
            check_budgets(scenario, objects)
    for scenario in random.Random(seed).sample(sweep_result.scenarios, min(2, len(sweep_result.scenarios))):
        assert msgspec.to_builtins(run_drill(scenario.name).scenarios) == msgspec.to_builtins([scenario])

    loaded_inputs = read_inputs(Inputs(**build_inputs()))
    cluster = loaded_inputs.build_cluster()
    simulate_drill(cluster, [parse_step(f"each {sweep}")], loaded_inputs.manifests)
    check_nodes(cluster)
    try:
        result = run_drill(*steps)
    except berth.InputError as error:  # an earlier step deleted the pod of the `use` step
        assert "old-0" in str(error)
        return
    check_scenario(result.scenarios[0])
    scenario_after_sweep = ScenarioRunner(cluster).run([parse_step(text) for text in steps])
    assert msgspec.to_builtins(scenario_after_sweep) == msgspec.to_builtins(result.scenarios[0])
    check_nodes(cluster)


@pytest.mark.parametrize("seed", range(25))
def test_drill_terminates_is_deterministic_and_overcommits_no_node(seed):
    check_drill(seed)


def check_snapshot(seed):
    objects, files, *_ = generate_case(seed)
    harness = workload_builders.ClusterHarness(*objects)
    if files:
        harness.apply(*files)
    if any(finding.cause == "relapsing" for finding in find_stuck_workloads(harness.cluster)):
        return
    omitted_kinds = random.Random(seed).sample(OMITTABLE_KINDS, seed % 5)
    result = berth.plan(cluster=wrap_in_list(harness.dump_documents(*omitted_kinds)))
    assert (result.placements, result.evictions) == ([], [])
    for scenario in berth.drill("each drain", cluster=wrap_in_list(harness.dump_documents(*omitted_kinds))).scenarios:
        check_scenario(scenario)


@pytest.mark.parametrize("seed", range(25))
def test_partial_snapshot_of_steady_state_stays_in_steady_state(seed):
    check_snapshot(seed)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        print(seed, generate_case(seed)[2:])
        check_drill(seed)
        check_snapshot(seed)
