"""`fit` counts devices, and gives new nodes the devices that `--add` describes."""

import pytest

import berth
from tests.analysis.builders import build_job, build_node, build_stateful_set
from tests.analysis.device_clusters import DEVICE_CLASS, build_device_node, build_selectors
from tests.analysis.manifests import build_deployment, build_pod
from tests.simulator.device_builders import (
    DRIVER,
    FROM_CLAIM,
    FROM_TEMPLATE,
    build_claim_template,
    build_resource_claim,
)

CLUSTER = [DEVICE_CLASS, build_node("cpu-only"), *build_device_node("n1", 5, "t4"), *build_device_node("n2", 4)]
A100_FILES = [
    build_claim_template(selectors=build_selectors("model == 'a100'")),
    build_deployment("web", 13, **FROM_TEMPLATE),
]


@pytest.mark.parametrize("build_workload", [build_deployment, build_stateful_set, build_job, build_pod])
def test_devices_limit_the_replicas(build_workload):
    files = [build_claim_template(count=2), build_workload("web", **FROM_TEMPLATE)]
    (capacity,) = berth.fit(files, cluster=CLUSTER).workloads
    assert capacity.max_replicas == 4
    assert [group.nodes for group in capacity.obstacles] == [["n1", "n2"], ["cpu-only"]]
    assert "1 of 5 can be allocated: in use by pod default/web" in capacity.obstacles[0].text


def test_a_shared_claim_is_limited_to_256_pods():
    files = [build_resource_claim(), build_deployment("web", cpu="1m", **FROM_CLAIM)]
    (capacity,) = berth.fit(files, nodes=[f"pods=300,devices={DRIVER}:1", "name=cpu-only"]).workloads
    assert (capacity.max_replicas, capacity.obstacles) == (256, [])
    assert capacity.limit.endswith("status.reservedFor must have at most 256 items")


@pytest.mark.parametrize("node_spec", [f"devices={DRIVER}:4", "label=model=a100"])
def test_new_nodes_copy_the_slices_of_a_node_like_them(node_spec):
    estimate = berth.fit(A100_FILES, cluster=CLUSTER, add=node_spec)
    assert estimate.nodes_needed == 3
    assert f"New nodes have the same {DRIVER} devices as n2." in estimate.assumptions


def test_new_nodes_without_devices_do_not_help():
    estimate = berth.fit(A100_FILES, cluster=CLUSTER, add="cpu=64")
    assert estimate.nodes_needed is None
    assert any("devices=DRIVER:COUNT" in note for note in estimate.notes)


def test_new_nodes_without_a_model_get_generic_devices():
    files = [build_claim_template(), build_deployment("web", 20, **FROM_TEMPLATE)]
    assert berth.fit(files, cluster=CLUSTER, add=f"devices={DRIVER}:8").nodes_needed == 2


@pytest.mark.parametrize("extra_files", [[], [DEVICE_CLASS]])
def test_an_empty_cluster_is_sized_by_devices(extra_files):
    files = [*extra_files, build_claim_template(), build_deployment("web", 9, **FROM_TEMPLATE)]
    assert berth.fit(files, nodes="count=0", add=f"devices={DRIVER}:4").nodes_needed == 3
    assert berth.fit(files, nodes="count=0", add=f"devices={DRIVER}:4", survive="node").nodes_needed == 4
