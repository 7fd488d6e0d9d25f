"""Replays plans that fill a cluster on the real kube-scheduler: each placement must be on a top-scoring node.

The environment variables of reference/control_plane.py select the release.
"""

import sys

import pytest

from reference import parity, workloads
from reference.control_plane import ControlPlane
from reference.device_clusters import API_VERSION, GPU_DRIVER, DeviceCluster
from reference.oracle import Oracle
from reference.random_clusters import build_manifest
from tests.scheduler.builders import build_pod

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def oracle(kubernetes_bin):
    with ControlPlane() as control_plane:
        yield Oracle(control_plane)


def generate_small_cluster(workload):
    """Return 22 pods of `workload` and ten nodes, each with a sixteenth of its cpu and a limit of two pods."""
    objects = list(workloads.generate_objects(workload, node_count=10, pod_count=22, seed=1))
    for node in objects[:10]:
        allocatable = node["status"]["allocatable"]
        allocatable.update(cpu=str(int(allocatable["cpu"]) // 16), pods="2")
    return objects


def generate_claim_cluster():
    """Return 24 pods with claims from templates, or one shared claim, and fewer devices than they request."""
    generator = DeviceCluster("replay")
    node_names = [f"n{index}" for index in range(6)]
    objects = [generator.generate_node(name) for name in node_names]
    objects += [generator.generate_device_class("gpu", GPU_DRIVER)]
    objects += [item for name in node_names for item in generator.generate_gpu_slices(name)]
    single, pair = {"deviceClassName": "gpu"}, {"deviceClassName": "gpu", "count": 2}
    numa_constraint = {"matchAttribute": f"{GPU_DRIVER}/numa"}
    devices_by_template = {
        "single": {"requests": [{"name": "gpu", "exactly": single}]},
        "pair": {"requests": [{"name": "gpu", "exactly": pair}], "constraints": [numa_constraint]},
        "either": {
            "requests": [{"name": "gpu", "firstAvailable": [{"name": "two", **pair}, {"name": "one", **single}]}]
        },
    }
    for name, devices in devices_by_template.items():
        objects.append(build_manifest("ResourceClaimTemplate", name, API_VERSION, spec={"spec": {"devices": devices}}))
    objects.append(
        build_manifest("ResourceClaim", "shared", API_VERSION, spec={"devices": devices_by_template["single"]})
    )
    sources = [{"resourceClaimName": "shared"}, *({"resourceClaimTemplateName": name} for name in devices_by_template)]
    for index in range(24):
        objects.append(build_pod(f"p{index:02}", cpu="500m", resourceClaims=[{"name": "gpu", **sources[index % 4]}]))
    return objects


@pytest.mark.parametrize("workload", [*workloads.WORKLOADS, "claims"])
def test_every_step_agrees(workload, oracle, monkeypatch):
    monkeypatch.setenv("BERTH", f"'{sys.executable}' -m berth")
    objects = generate_claim_cluster() if workload == "claims" else generate_small_cluster(workload)
    plan = parity.run_berth("plan", objects, version=oracle.plane.version)
    assert plan["placements"] and plan["pending"]
    assert parity.find_replay_mismatches(oracle, objects, plan) == []
