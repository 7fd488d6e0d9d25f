"""Rollback and incremental counts, under random sequences of actions."""

import random

import pytest
from msgspec.structs import astuple

from berth.api.types.nodes import Taint
from berth.simulator import faults
from berth.simulator.apiserver import operations
from tests.simulator.workload_builders import (
    UNSATISFIABLE_SELECTOR,
    ClusterHarness,
    build_claim_templates,
    build_daemon_set,
    build_deployment,
    build_job,
    build_node,
    build_quota,
    build_stateful_set,
)

NODES = [build_node(f"n{index}", "abc"[index % 3]) for index in range(5)]
COUNTED_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ResourceQuota")


def run_random_action(harness, rng):
    template = {"image": f"app:{rng.randrange(3)}", "cpu": rng.choice(["100m", "1"]), "ready_after": rng.choice([0, 5])}
    template |= UNSATISFIABLE_SELECTOR if rng.random() < 0.15 else {}
    min_ready, node_name, pods = (
        {"minReadySeconds": rng.choice([0, 9])},
        rng.choice(NODES)["metadata"]["name"],
        harness.list_objects("Pod"),
    )
    surge = {
        "updateStrategy": {
            "rollingUpdate": dict(zip(("maxSurge", "maxUnavailable"), rng.sample([0, 2], 2), strict=True))
        }
    }
    match rng.randrange(11):
        case 0 | 1:
            harness.apply(build_deployment(rng.randrange(8), spec=min_ready, **template))
        case 2 | 3:
            harness.apply(build_stateful_set(rng.randrange(5), min_ready | build_claim_templates(), **template))
        case 4:
            harness.apply(build_daemon_set(min_ready | surge, **template))
        case 5:
            harness.apply(
                build_quota(pods=str(rng.randrange(5, 25))),
                build_job({"completions": 4, "parallelism": rng.randrange(3)}),
            )
        case 6 if pods:
            harness.run_action(operations.disrupt_pod, rng.choice(pods), "EvictionByEvictionAPI", "", "")
        case 7:
            harness.run_action(rng.choice([faults.fail_node, faults.recover_node]), node_name)
        case 8:
            harness.run_action(
                faults.taint_node, node_name, Taint("maintenance", "", rng.choice(["NoSchedule", "NoExecute"]))
            )
        case 9 if owners := harness.list_objects(rng.choice([*COUNTED_KINDS, "Job"])):
            harness.run_action(
                operations.delete_object, owners[0], propagation=rng.choice(["Background", "Foreground", "Orphan"])
            )


def get_state(harness):
    return sorted(map(str, harness.dump_documents())), harness.get_stuck_reasons()


def get_status_counts(harness):
    owners = (
        owner for kind in COUNTED_KINDS for owner in harness.list_objects(kind) if not owner.metadata.deletion_timestamp
    )
    return [
        (owner.key, [value for value in astuple(owner.status) if isinstance(value, int | dict)]) for owner in owners
    ]


@pytest.mark.parametrize("seed", range(25))
def test_rollback_restores_the_previous_state(seed):
    control, rolled_back = ClusterHarness(*NODES), ClusterHarness(*NODES)
    for step in range(10):
        before = get_state(rolled_back)
        with rolled_back.cluster.rollback_scope():
            rng = random.Random(f"{seed} {step} rollback")
            for _ in range(2):
                run_random_action(rolled_back, rng)
        assert get_state(rolled_back) == before
        for harness in (control, rolled_back):
            run_random_action(harness, random.Random(f"{seed} {step}"))
        assert get_status_counts(rolled_back) == get_status_counts(control)


@pytest.mark.parametrize("seed", range(25))
def test_incremental_counts_equal_those_of_a_reloaded_cluster(seed):
    harness, rng = ClusterHarness(*NODES), random.Random(seed)
    for _ in range(15):
        run_random_action(harness, rng)
    reloaded = ClusterHarness(*harness.dump_documents(), run_controllers=False)
    reloaded.cluster.now = harness.cluster.now
    reloaded.advance_clock(0)
    assert (reloaded.get_pod_changes(), get_status_counts(reloaded)) == ([], get_status_counts(harness))
