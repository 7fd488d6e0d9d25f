"""`berth fit` counts only pods that can start, and fails whenever `plan` fails on the same cluster."""

import random

import pytest

import berth
from berth.report.drawing import draw
from tests.analysis.builders import (
    build_claim_volume,
    build_daemon_set,
    build_job,
    build_node,
    build_object,
    build_service,
    build_stateful_set,
)
from tests.analysis.manifests import build_deployment, build_pod, build_priority_class

TWO_NODES = "count=2,zones=1,cpu=4"
CLAIM = build_object(
    "v1",
    "PersistentVolumeClaim",
    "data",
    spec={"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
)
RWO_VOLUME = build_claim_volume("data")
UNSAFE_SYSCTL = {"securityContext": {"sysctls": [{"name": "kernel.msgmax", "value": "65536"}]}}


@pytest.mark.parametrize(
    ("workload", "expected_replicas", "expected_ok"),
    [
        pytest.param(build_deployment("db", 6, "1", **RWO_VOLUME), 4, False, id="more than one node holds"),
        pytest.param(build_deployment("db", 2, "1", **RWO_VOLUME), 4, True, id="both are bound to the selected node"),
        pytest.param(build_deployment("db", 1, "1", **RWO_VOLUME), 4, True, id="one replica"),
        pytest.param(build_pod("db", "1", **RWO_VOLUME), 4, True, id="bare pod"),
        pytest.param(build_daemon_set("db", **RWO_VOLUME), 1, False, id="DaemonSet"),
    ],
)
def test_read_write_once_volume_limits_replicas_to_one_node(workload, expected_replicas, expected_ok):
    result = berth.fit([workload, CLAIM], nodes=TWO_NODES)
    assert (result.workloads[0].max_replicas, result.ok) == (expected_replicas, expected_ok)
    assert "cannot also attach" in result.workloads[0].limit
    assert berth.plan([workload, CLAIM], nodes=TWO_NODES, runs=0).ok == expected_ok


@pytest.mark.parametrize(
    ("spec_fields", "expected_limit"),
    [(UNSAFE_SYSCTL, "SysctlForbidden"), ({"os": {"name": "windows"}}, "PodOSNotSupported")],
)
@pytest.mark.parametrize("kind", ["Deployment", "Pod", "Job"])
def test_pods_that_kubelets_reject_are_not_counted(kind, spec_fields, expected_limit):
    workload = {
        "Deployment": build_deployment("web", 0, **spec_fields),
        "Pod": build_pod("web", **spec_fields),
        "Job": build_job("web", **spec_fields),
    }[kind]
    [capacity] = berth.fit(workload, nodes=TWO_NODES).workloads
    assert capacity.max_replicas == 0
    assert expected_limit in capacity.limit


@pytest.mark.parametrize(
    "condition", [{"type": "Ready", "status": "False"}, {"type": "DiskPressure", "status": "True"}]
)
def test_pods_that_tolerate_an_unhealthy_node_are_not_counted_on_it(condition):
    unhealthy_node = build_node("n1")
    unhealthy_node["status"]["conditions"] = list(
        {entry["type"]: entry for entry in ({"type": "Ready", "status": "True"}, condition)}.values()
    )
    deployment = build_deployment("web", 0, "1", tolerations=[{"operator": "Exists"}])
    assert berth.fit(deployment, cluster=unhealthy_node).workloads[0].max_replicas == 0


@pytest.mark.parametrize(
    ("files", "cluster"),
    [
        pytest.param([build_deployment("db", 6, "1", **RWO_VOLUME), CLAIM], [], id="replicas exceed one node"),
        pytest.param(
            build_deployment("db", 1, "2900m", **RWO_VOLUME),
            [build_deployment("db", 1, "3", **RWO_VOLUME), CLAIM],
            id="a new node deadlocks the rollout",
        ),
    ],
)
def test_no_node_count_resolves_a_volume_conflict(files, cluster):
    result = berth.fit(files, cluster=cluster, nodes="count=1,cpu=4", add="cpu=4")
    assert (result.nodes_needed, result.ok) == (None, False)
    assert "cannot also attach" in result.shortfall.reason


@pytest.mark.parametrize("add", [None, "cpu=4"])
def test_finding_that_is_unrelated_to_capacity_fails_the_result(add):
    cluster = [build_deployment("web"), build_service("web")]
    result = berth.fit(
        [build_deployment("web"), build_service("web", "wbe")], cluster=cluster, nodes="count=1", add=add
    )
    assert ([(finding.kind, finding.cause) for finding in result.stuck], result.ok) == (
        [("Service", "selector")],
        False,
    )
    assert "✗ 1 object stuck or refused" in draw(result)


def generate_workload(rng, name):
    """The kind is seeded by `name`, so that an update keeps it."""
    spec_fields = rng.choice(
        [{}, {}, RWO_VOLUME, RWO_VOLUME, UNSAFE_SYSCTL, {"priorityClassName": "high"}, {"nodeName": "node-2"}]
    )
    cpu = rng.choice(["500m", "1", "3"])
    build_workload = random.Random(name).choice([build_deployment, build_deployment, build_stateful_set, None])
    if build_workload is None:
        return build_daemon_set(name, "500m", **spec_fields)
    return build_workload(name, rng.randint(1, 4), cpu, **spec_fields)


@pytest.mark.parametrize("seed", range(40))
def test_fit_never_passes_what_plan_fails(seed):
    rng = random.Random(seed)
    names = [f"w{seed}-{index}" for index in range(3)]
    dependencies = [CLAIM, build_priority_class("high", 9)]
    cluster = [*dependencies, generate_workload(rng, rng.choice(names))]
    files = [generate_workload(rng, name) for name in rng.sample(names, rng.randint(1, 2))]
    node_count = rng.randint(1, 3)
    plan = berth.plan(files, cluster=cluster, nodes=f"count={node_count}", runs=0)
    assert plan.ok or not berth.fit(files, cluster=cluster, nodes=f"count={node_count}").ok
    estimate = berth.fit(files, cluster=cluster, nodes=f"count={node_count}", add="cpu=4")
    assert estimate.nodes_needed != 0 or estimate.ok == plan.ok
    estimate = berth.fit(files, cluster=dependencies, nodes=f"count={node_count}", add="cpu=4")
    if estimate.ok:
        assert berth.plan(files, cluster=dependencies, nodes=f"count={node_count + estimate.nodes_needed}", runs=0).ok
