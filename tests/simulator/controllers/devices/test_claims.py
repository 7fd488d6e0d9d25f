"""The lifecycle of resource claims: creation, reservation and release."""

import random

import pytest

import berth
from berth.analysis.inputs import Inputs, read_inputs
from berth.analysis.plan.simulation import simulate_plan
from berth.api.codec import to_document
from berth.api.types.devices import ResourceClaim, ResourceSlice
from berth.api.types.nodes import Node
from berth.api.types.pods import Pod
from berth.simulator.apiserver import operations
from tests.analysis.manifests import build_deployment, build_pod, list_names
from tests.simulator.device_builders import (
    FROM_CLAIM,
    FROM_TEMPLATE,
    build_allocated_claim,
    build_claim_template,
    build_resource_claim,
    build_resource_slice,
    format_node_spec,
)
from tests.simulator.workload_builders import build_job, build_node


def simulate(files=(), cluster=(), node_count=1, device_count=1):
    inputs = read_inputs(Inputs(files=files, cluster=cluster, nodes=format_node_spec(node_count, device_count)))
    simulated = inputs.build_cluster()
    return simulated, simulate_plan(simulated, inputs.manifests)


def delete_object(cluster, object_type, key):
    operations.delete_object(cluster, cluster.store.get(object_type, key))
    cluster.run_until_idle()


def test_each_replica_gets_a_claim_and_a_device_of_its_own():
    cluster, plan = simulate([build_deployment("web", 5, **FROM_TEMPLATE), build_claim_template()], (), 2, 2)
    assert (len(plan.placements), len(plan.pending)) == (4, 1)
    assert "2 cannot allocate all claims" in plan.pending[0].message
    claims = cluster.store.get_all(ResourceClaim)
    assert len({(result.pool, result.device) for claim in claims.values() for result in claim.results}) == 4
    for pod in cluster.store.get_all(Pod).values():
        (key,) = pod.list_resource_claim_keys()
        assert key.startswith(f"{pod.key}-gpu-")
        assert list_names(claims[key].status.reserved_for) == ([pod.metadata.name] if pod.node else [])
        assert to_document(claims[key])["spec"]["devices"]["requests"][0]["exactly"]["count"] == 1


def test_deleting_a_pod_deletes_its_claim_and_frees_the_device_after_the_grace_period():
    cluster, _ = simulate([build_claim_template(), build_pod("a", **FROM_TEMPLATE), build_pod("b", **FROM_TEMPLATE)])
    start_time = cluster.now
    with cluster.rollback_scope():
        operations.delete_object(cluster, cluster.store.get(Pod, "default/a"))
        cluster.run_until_idle(until=start_time + 29)
        assert not cluster.store.get(Pod, "default/b").node
    delete_object(cluster, Pod, "default/a")
    (claim,) = cluster.store.get_all(ResourceClaim).values()
    assert list_names(claim.status.reserved_for) == ["b"]


def test_finished_pods_release_their_devices():
    job = build_job({"completions": 3, "parallelism": 3}, **FROM_TEMPLATE)
    cluster, plan = simulate([build_claim_template(), job])
    assert (len(plan.placements), plan.ok, dict(cluster.store.get_all(ResourceClaim))) == (3, True, {})


def test_a_shared_claim_is_deallocated_when_its_last_consumer_is_deleted():
    cluster, plan = simulate(
        [build_resource_claim(), build_pod("a", **FROM_CLAIM), build_pod("b", **FROM_CLAIM)], (), 2
    )
    assert len({placement.node for placement in plan.placements}) == 1
    delete_object(cluster, Pod, "default/a")
    assert list_names(cluster.store.get(ResourceClaim, "default/shared").status.reserved_for) == ["b"]
    delete_object(cluster, Pod, "default/b")
    claim = cluster.store.get(ResourceClaim, "default/shared")
    assert (claim.status.allocation, claim.metadata.finalizers) == (None, ())


@pytest.mark.parametrize("pods", [[], [build_pod("old", nodeName="node-1", **FROM_CLAIM)]], ids=["missing", "in input"])
def test_an_input_allocation_is_kept(pods):
    dump = [build_allocated_claim("node-1", ["old"]), *pods]
    _, plan = simulate([build_claim_template(), build_resource_claim(), build_pod("new", **FROM_TEMPLATE)], dump)
    assert list_names(plan.pending) == ["new"]


def test_a_dump_of_a_simulation_is_in_steady_state():
    cluster, _ = simulate([build_claim_template(), build_deployment("web", 3, **FROM_TEMPLATE)], (), 1, 2)
    inputs = read_inputs(Inputs(cluster=[to_document(obj) for obj in cluster.store]))
    plan = simulate_plan(loaded := inputs.build_cluster())
    assert (plan.placements, len(plan.pending), plan.assumptions) == ([], 1, [])
    assert loaded.store.get_all(ResourceClaim).keys() == cluster.store.get_all(ResourceClaim).keys()


def test_a_missing_template_is_named():
    _, plan = simulate([build_pod("a", **FROM_TEMPLATE)])
    assert plan.pending[0].message == "no claim has been created from the template gpu"


def test_deleting_a_node_deletes_its_slice():
    cluster, _ = simulate(node_count=2)
    delete_object(cluster, Node, "node-1")
    assert list(cluster.store.get_all(ResourceSlice)) == ["node-2-gpu.example.com"]


def test_a_dump_without_slices_gives_no_verdict():
    dump = [build_node("n1"), build_pod("old", nodeName="n1", **FROM_TEMPLATE)]
    plan = berth.plan([build_claim_template(), build_pod("new", **FROM_TEMPLATE)], cluster=dump)
    assert (plan.pending, list_names(plan.not_judged)) == ([], ["new"])


def test_a_dump_without_claims_states_that_the_devices_count_as_free():
    _, plan = simulate(cluster=[build_pod("old", nodeName="node-1", **FROM_TEMPLATE)])
    assert "running pod default/old: their devices count as free" in plan.assumptions[0]


@pytest.mark.parametrize("value", ["4", "gpu.example.com", "GPU!:1", "a.io:0", "a.io:129", "a.io:1,devices=a.io:2"])
def test_invalid_devices_of_a_node_spec_are_an_input_error(value):
    with pytest.raises(berth.InputError, match=r": (devices|driver|the number of devices) "):
        berth.plan(nodes=f"devices={value}")


def test_slices_of_an_older_api_version_give_no_verdict():
    dump = [build_node("node-1"), build_resource_slice() | {"apiVersion": "resource.k8s.io/v1beta1"}]
    plan = berth.plan([build_claim_template(), build_pod("new", **FROM_TEMPLATE)], cluster=dump)
    assert "API version before" in plan.not_judged[0].reason


@pytest.mark.parametrize("seed", range(5))
def test_devices_are_neither_shared_nor_leaked_across_deletions_and_rollbacks(seed):
    workloads = [build_deployment("own", 9, **FROM_TEMPLATE), build_deployment("shared", 2, **FROM_CLAIM)]
    cluster, _ = simulate([build_claim_template(), build_resource_claim(), *workloads], (), 4, 2)
    store, rng = cluster.store, random.Random(seed)

    def delete_and_check(object_type, key):
        delete_object(cluster, object_type, key)
        claims = store.get_all(ResourceClaim).values()
        devices = [(result.pool, result.device) for claim in claims for result in claim.results]
        assert len(devices) == len(set(devices)) == 2 * len(store.get_all(Node))
        reservations = {
            (consumer.uid, result.pool)
            for claim in claims
            for result in claim.results
            for consumer in claim.status.reserved_for
        }
        assert reservations == {(pod.metadata.uid, pod.node) for pod in store.get_all(Pod).values() if pod.node}
        assert len(claims) == 10
        return sorted(reservations)

    for object_type in rng.sample([Pod] * 8 + [Node] * 2, 10):
        key = rng.choice(sorted(store.get_all(object_type)))
        with cluster.rollback_scope():
            expected = delete_and_check(object_type, key)
        assert delete_and_check(object_type, key) == expected
